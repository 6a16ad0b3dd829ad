"""ColossalAI 0.5.0 hangs if a pipeline stage has nothing to train and gradients are clipped.

shardcheck torch --nproc 4 --preload colossalai.booster \
    examples/pytorch/colossalai_frozen_stage.py [--train-all]
"""

import sys

import colossalai
import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import HybridParallelPlugin
from transformers import LlamaConfig, LlamaForCausalLM

colossalai.launch_from_torch()
config = LlamaConfig(
    vocab_size=128,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    use_cache=False,
)
model = LlamaForCausalLM(config)
if "--train-all" not in sys.argv:
    for name, parameter in model.named_parameters():
        parameter.requires_grad = name.startswith(("model.embed_tokens.", "model.layers.0."))

plugin = HybridParallelPlugin(
    tp_size=2, pp_size=2, zero_stage=1, max_norm=1.0, precision="bf16", num_microbatches=2
)
booster = Booster(plugin=plugin)
model, optimizer, *_ = booster.boost(model, torch.optim.AdamW(model.parameters(), lr=1e-3))

for _ in range(3):
    tokens = torch.randint(config.vocab_size, (4, 8), device="cuda")
    batch = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "labels": tokens}
    booster.execute_pipeline(iter([batch]), model, lambda output, _: output.loss, optimizer)
    optimizer.step()
    optimizer.zero_grad()
