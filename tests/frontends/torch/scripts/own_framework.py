"""own_framework.py [BUG]: a small ZeRO that has no adapter, with the public hooks."""

import sys

import shardcheck
import torch
import torch.distributed as dist
from torch import nn

BUG = sys.argv[1] if len(sys.argv) > 1 else None
MAX_NORM, SCALE, MICROBATCHES = 0.05, 64.0, 2
dist.init_process_group("nccl")
RANK, WORLD = dist.get_rank(), dist.get_world_size()


class Engine:
    """bf16 weights, a shard of the fp32 masters, and a loss scale."""

    def __init__(self, model):
        shardcheck.hand_over(model)
        self.weights = list(model.parameters())
        self.master = nn.Parameter(self.flat(self.weights).chunk(WORLD)[RANK].clone())
        self.optimizer = torch.optim.AdamW([self.master], lr=1e-2)
        self.model = model.bfloat16()

    def flat(self, tensors):
        whole = torch.cat([tensor.detach().float().flatten() for tensor in tensors])
        return nn.functional.pad(whole, (0, -len(whole) % WORLD))

    def backward(self, loss):
        shardcheck.loss(loss, 1 / MICROBATCHES)
        (loss * SCALE / (1 if BUG == "undivided" else MICROBATCHES)).backward()

    def step(self):
        gradient = torch.empty_like(self.master)
        dist.reduce_scatter_tensor(gradient, self.flat(weight.grad for weight in self.weights))
        gradient /= WORLD * SCALE
        square = gradient.square().sum()
        if BUG != "local_norm":
            dist.all_reduce(square)
        self.master.grad = gradient * (MAX_NORM / (square.sqrt() + 1e-6)).clamp(max=1)
        if BUG != "no_step":
            self.optimizer.step()
        self.model.zero_grad()
        whole = torch.empty(WORLD * len(self.master))
        dist.all_gather_into_tensor(whole, self.master.detach())
        for weight in self.weights:
            if BUG != "stale" or weight is not self.weights[-1]:
                weight.data.copy_(whole[: weight.numel()].view_as(weight))
            whole = whole[weight.numel() :]
        shardcheck.end_step(max_norm=MAX_NORM, norm=square.sqrt(), loss_scale=SCALE)


torch.manual_seed(0)
engine = Engine(nn.Sequential(nn.Linear(7, 13), nn.Tanh(), nn.Linear(13, 3)))
data = torch.Generator().manual_seed(1 + RANK)
for _ in range(3):
    for _ in range(MICROBATCHES):
        x, y = torch.randn(5, 7, generator=data), torch.randn(5, 3, generator=data)
        engine.backward(nn.functional.mse_loss(engine.model(x.bfloat16()).float(), y))
    engine.step()
dist.destroy_process_group()
