"""Three clipped AdamW steps on an MLP with ZeRO-2 sharding, checked against one process.

torchrun --nproc-per-node 4 --master-addr 127.0.0.1 zero_step.py
"""

from datetime import timedelta

import torch
import torch.distributed as dist

WIDTH, HIDDEN, BATCH, STEPS = 64, 128, 256, 3
NUMEL = 2 * WIDTH * HIDDEN + HIDDEN + WIDTH  # 16,576, a multiple of 64
MAX_NORM, LR, BETA1, BETA2, EPS, DECAY = 0.1, 1e-2, 0.9, 0.999, 1e-8, 0.01


def make_job():
    rng = torch.Generator().manual_seed(0)
    params = 0.1 * torch.randn(NUMEL, generator=rng)
    return params, torch.randn(STEPS, 2, BATCH, WIDTH, generator=rng)


def gradient(params, x, y):
    params = params.detach().requires_grad_()
    w1, b1, w2, b2 = params.split([WIDTH * HIDDEN, HIDDEN, WIDTH * HIDDEN, WIDTH])
    out = torch.tanh(x @ w1.view(WIDTH, HIDDEN) + b1) @ w2.view(HIDDEN, WIDTH) + b2
    return torch.autograd.grad((out - y).square().mean(), params)[0]


def adamw(p, g, m, v, norm_sq, step):
    g = g * (MAX_NORM / (norm_sq.sqrt() + 1e-6)).clamp(max=1.0)
    m = BETA1 * m + (1 - BETA1) * g
    v = BETA2 * v + (1 - BETA2) * g * g
    update = (m / (1 - BETA1**step)) / ((v / (1 - BETA2**step)).sqrt() + EPS)
    return p * (1 - LR * DECAY) - LR * update, m, v


def single():
    params, data = make_job()
    m = v = torch.zeros(NUMEL)
    for step, (x, y) in enumerate(data, 1):
        g = gradient(params, x, y)
        params, m, v = adamw(params, g, m, v, g.square().sum(), step)
    return params


def sharded():
    rank, world = dist.get_rank(), dist.get_world_size()
    params, data = make_job()
    shard = params.chunk(world)[rank].clone()
    m = v = torch.zeros_like(shard)
    for step, (x, y) in enumerate(data, 1):
        full = gradient(params, x.chunk(world)[rank], y.chunk(world)[rank]) / world
        g = torch.empty_like(shard)
        dist.reduce_scatter_tensor(g, full)
        norm_sq = g.square().sum()
        dist.all_reduce(norm_sq)
        shard, m, v = adamw(shard, g, m, v, norm_sq, step)
        dist.all_gather_into_tensor(params, shard)
    return params


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=timedelta(seconds=60))
    params = sharded()
    if dist.get_rank() == 0:
        print(f"max abs difference {(params - single()).abs().max():.2e}")
    dist.destroy_process_group()
