"""torchtitan's own trainer on its debug model. Other arguments are torchtitan's.

Its wheel has no tokenizer and no data, so this makes a little of both.
"""

import argparse
import os
import random
from pathlib import Path

from datasets import Dataset
from planting import scale_gradient
from tokenizers import Tokenizer, models, pre_tokenizers
from torchtitan.config import ConfigManager
from torchtitan.hf_datasets import DatasetConfig
from torchtitan.hf_datasets.text_datasets import DATASETS
from torchtitan.tools.logging import init_logger
from torchtitan.train import Trainer

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--precision", default="bf16", choices=["fp32", "bf16"])
parser.add_argument("--scale-gradient", type=float, default=1.0)
args, torchtitans = parser.parse_known_args()

words = [f"w{number}" for number in range(2048)]
tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "w0"))
tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
assets = Path(f"tokenizer-{os.environ['RANK']}")
assets.mkdir(exist_ok=True)
tokenizer.save(str(assets / "tokenizer.json"))
texts = [" ".join(random.Random(row).choices(words, k=40)) for row in range(64)]
DATASETS["words"] = DatasetConfig("", lambda _: Dataset.from_dict({"t": texts}), lambda s: s["t"])


arguments = [
    *("--model.name=llama3", "--model.flavor=debugmodel", f"--model.hf_assets_path={assets}"),
    *("--training.dataset=words", "--training.steps=2", "--training.seq_len=16"),
    *("--training.local_batch_size=2", "--lr_scheduler.warmup_steps=1", "--metrics.log_freq=1"),
    "--debug.seed=0",
    "--training.mixed_precision_param=" + {"fp32": "float32", "bf16": "bfloat16"}[args.precision],
    *torchtitans,
]
init_logger()
trainer = Trainer(ConfigManager().parse_args(arguments))
scale_gradient(trainer.model_parts[-1].norm, args.scale_gradient)
trainer.train()
trainer.close()
