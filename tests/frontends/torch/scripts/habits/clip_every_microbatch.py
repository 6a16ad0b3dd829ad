"""FSDP2 with accumulation to a fixed global batch. --bug clips after every microbatch."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn import functional
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BUG = "--bug" in sys.argv
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
data = TensorDataset(torch.randn(64, 8), torch.randn(64, 4))
loader = DataLoader(data, batch_size=4, sampler=DistributedSampler(data, shuffle=False))
accumulate = 1 if "--one-batch" in sys.argv else 16 // (4 * world)
if "--one-batch" in sys.argv:
    loader = DataLoader(
        data, batch_size=16 // world, sampler=DistributedSampler(data, shuffle=False)
    )
model = fully_shard(
    nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4)),
    mesh=init_device_mesh("cpu", (world,)),
)
opt = torch.optim.AdamW(model.parameters(), lr=0.01)
for i, (x, y) in enumerate(loader, 1):
    (functional.mse_loss(model(x), y) / accumulate).backward()
    if BUG or i % accumulate == 0:
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    if i % accumulate == 0:
        opt.step()
        opt.zero_grad()
dist.destroy_process_group()
