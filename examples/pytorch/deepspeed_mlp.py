"""A small regression model under DeepSpeed's ZeRO stages. See docs/framework-defects.md."""

import argparse
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from torch import nn

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--stage", type=int, default=2)
parser.add_argument("--precision", choices=DTYPES, default="fp32")
parser.add_argument("--optimizer", choices=["adamw", "adafactor", "muon"], default="adamw")
parser.add_argument("--accumulate", type=int, default=1)
parser.add_argument("--clip", type=float, default=0.1)
parser.add_argument("--scale-window", type=int, default=1000)
parser.add_argument("--scale-power", type=int, default=8)
parser.add_argument("--no-contiguous", action="store_true")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()

deepspeed.init_distributed()
torch.manual_seed(0)
model = nn.Sequential(
    nn.Linear(13, 31), nn.LayerNorm(31), nn.Tanh(), nn.Linear(31, 18), nn.Tanh(), nn.Linear(18, 5)
)
config: dict[str, Any] = {
    "train_micro_batch_size_per_gpu": 8,
    "gradient_accumulation_steps": args.accumulate,
    "gradient_clipping": args.clip,
    "bf16": {"enabled": args.precision == "bf16"},
    "fp16": {
        "enabled": args.precision == "fp16",
        "initial_scale_power": args.scale_power,
        "loss_scale_window": args.scale_window,
    },
    "zero_allow_untested_optimizer": args.optimizer == "adafactor",
    "zero_optimization": {
        "stage": args.stage,
        "contiguous_gradients": not args.no_contiguous,
        "reduce_scatter": args.optimizer != "muon",
        "reduce_bucket_size": 2000,
        "allgather_bucket_size": 2000,
        "stage3_param_persistence_threshold": 0,
    },
}
if args.optimizer == "muon":
    config["optimizer"] = {"type": "Muon", "params": {"lr": 0.02, "torch_adam": True}}
    parameters = model.parameters()
    engine, *_ = deepspeed.initialize(model=model, model_parameters=parameters, config=config)
else:
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    kind = torch.optim.AdamW if args.optimizer == "adamw" else torch.optim.Adafactor
    engine, *_ = deepspeed.initialize(model=model, optimizer=kind(groups, lr=1e-2), config=config)

data = torch.Generator().manual_seed(100 + dist.get_rank())
for _ in range(args.steps * args.accumulate):
    x = torch.randn(8, 13, generator=data).to(engine.device, DTYPES[args.precision])
    y = torch.randn(8, 5, generator=data).to(engine.device)
    engine.backward(nn.functional.mse_loss(engine(x).float(), y))
    engine.step()
