"""A small regression model under DeepSpeed: dense, as a pipeline, or with experts."""

import argparse
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.moe.layer import MoE
from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer
from deepspeed.pipe import PipelineModule
from torch import Tensor, nn
from torch.utils.data import TensorDataset

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
STEPS, ROWS, WIDTH = 3, 8, 16


class Experts(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        expert = nn.Linear(WIDTH, WIDTH)
        self.moe = MoE(WIDTH, expert, num_experts=2, ep_size=2, min_capacity=ROWS, use_rts=False)

    def forward(self, x: Tensor) -> Any:
        return self.moe(x)[0]


def criterion(output: Tensor, target: Tensor) -> Tensor:
    return nn.functional.mse_loss(output.float(), target)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", choices=["dense", "pipeline", "experts"], default="dense")
parser.add_argument("--stage", type=int, default=0)
parser.add_argument("--precision", choices=DTYPES, default="fp32")
parser.add_argument("--optimizer", choices=["AdamW", "SGD", "Muon"], default="AdamW")
parser.add_argument("--accumulate", type=int, default=1)
parser.add_argument("--clip", type=float, default=0.0)
parser.add_argument("--offload", action="store_true", help="keep the optimizer on the CPU")
parser.add_argument("--fp32-gradients", action="store_true", help="accumulate them in fp32")
parser.add_argument("--own-scaling", action="store_true", help="divide the loss here")
parser.add_argument("--own-boundary", action="store_true", help="count the micro-batches here")
args = parser.parse_args()

config: dict[str, Any] = {
    "train_micro_batch_size_per_gpu": ROWS,
    "gradient_accumulation_steps": 1 if args.own_boundary else args.accumulate,
    "gradient_clipping": args.clip,
    "optimizer": {"type": args.optimizer, "params": {"lr": 1e-2}},
    "bf16": {"enabled": args.precision == "bf16"},
    "fp16": {"enabled": args.precision == "fp16", "initial_scale_power": 8},
    "zero_optimization": {"stage": args.stage, "reduce_bucket_size": 2000},
}
if args.offload:
    config["zero_optimization"]["offload_optimizer"] = {"device": "cpu"}
if args.fp32_gradients:
    config["data_types"] = {"grad_accum_dtype": "fp32"}

deepspeed.init_distributed()
torch.manual_seed(0)
middle = Experts() if args.model == "experts" else nn.Linear(WIDTH, WIDTH)
layers = [nn.Linear(8, WIDTH), nn.Tanh(), middle, nn.Tanh(), nn.Linear(WIDTH, 4)]
if args.model == "pipeline":
    model = PipelineModule(layers, num_stages=2, loss_fn=criterion)
else:
    model = nn.Sequential(*layers)
parameters = list(model.parameters())
if args.model == "experts":
    group = {"params": parameters, "name": "all"}
    parameters = split_params_into_different_moe_groups_for_optimizer(group)

replicas = dist.get_world_size() // (2 if args.model == "pipeline" else 1)
count = STEPS * args.accumulate * ROWS * replicas
data = TensorDataset(torch.randn(count, 8).to(DTYPES[args.precision]), torch.randn(count, 4))
engine, _, loader, _ = deepspeed.initialize(
    model=model, model_parameters=parameters, training_data=data, config=config
)

if args.model == "pipeline":
    for _ in range(STEPS):
        engine.train_batch()
else:
    for index, (x, y) in enumerate(loader, 1):
        is_last = index % args.accumulate == 0
        if args.own_boundary:
            engine.set_gradient_accumulation_boundary(is_last)
        loss = criterion(engine(x.to(engine.device)), y.to(engine.device))
        if args.own_scaling:
            engine.backward(loss / args.accumulate, scale_wrt_gas=False)
        else:
            engine.backward(loss)
        if is_last or not args.own_boundary:
            engine.step()
