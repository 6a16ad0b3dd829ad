"""FSDP1 with clipping. --bug uses the plain utility, which sees only this rank's shards."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.nn import functional
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BUG = "--bug" in sys.argv
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
data = TensorDataset(torch.randn(64, 8), torch.randn(64, 4))
loader = DataLoader(data, batch_size=8 // world, sampler=DistributedSampler(data, shuffle=False))
net = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))
model = FullyShardedDataParallel(net, device_id=torch.device("cpu"), use_orig_params=True)
opt = torch.optim.AdamW(model.parameters(), lr=0.01)
for x, y in loader:
    functional.mse_loss(model(x), y).backward()
    if BUG:
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    else:
        model.clip_grad_norm_(0.1)
    opt.step()
    opt.zero_grad()
dist.destroy_process_group()
