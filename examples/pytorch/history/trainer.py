"""A tiny language model under transformers' Trainer, on padded rows of different lengths."""

import argparse
import tempfile
from typing import Any

import torch
import transformers as hf
from torch import Tensor

VOCABULARY, LENGTH, IGNORED = 64, 16, -100


def padded_row() -> dict[str, Tensor]:
    tokens = torch.randint(VOCABULARY, (LENGTH,))
    mask = torch.arange(LENGTH) < torch.randint(3, LENGTH + 1, ())
    labels = tokens.masked_fill(~mask, IGNORED)
    return {"input_ids": tokens, "attention_mask": mask.long(), "labels": labels}


def make_model(name: str) -> Any:
    sizes: dict[str, Any] = {"vocab_size": VOCABULARY, "use_cache": False}
    if name == "bart":
        for half in ("encoder", "decoder"):
            sizes |= {f"{half}_layers": 1, f"{half}_attention_heads": 4, f"{half}_ffn_dim": 64}
        return hf.BartForConditionalGeneration(hf.BartConfig(d_model=32, **sizes))
    sizes |= {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 4}
    return hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(name, **sizes))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", choices=["llama", "mixtral", "bart"], default="llama")
parser.add_argument("--bf16", action="store_true")
parser.add_argument("--accumulate", type=int, default=2)
parser.add_argument("--batch", type=int, default=2, help="rows in a micro-batch")
parser.add_argument("--deepspeed", action="store_true", help="ZeRO-2 in place of DDP")
parser.add_argument("--average-tokens", action="store_true", help="count tokens over all ranks")
args = parser.parse_args()

hf.set_seed(0)
model = make_model(args.model)
rows = [padded_row() for _ in range(24)]

options: dict[str, Any] = {"bf16": args.bf16}
if args.average_tokens:
    options["average_tokens_across_devices"] = True
if args.deepspeed:
    options["deepspeed"] = {
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "gradient_clipping": "auto",
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 20000},
    }
with tempfile.TemporaryDirectory() as folder:
    arguments = hf.TrainingArguments(
        output_dir=folder,
        per_device_train_batch_size=args.batch,
        gradient_accumulation_steps=args.accumulate,
        num_train_epochs=1,
        learning_rate=1e-3,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **options,
    )
    hf.Trainer(model=model, args=arguments, train_dataset=rows).train()
