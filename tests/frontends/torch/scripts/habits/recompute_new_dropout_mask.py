"""Activation recomputation with dropout. --bug draws another mask when it recomputes."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BUG = "--bug" in sys.argv
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.3), nn.Tanh(), nn.Linear(16, 4))

    def forward(self, x):
        if "--no-recompute" in sys.argv:
            return self.block(x)
        return checkpoint(self.block, x, use_reentrant=False, preserve_rng_state=not BUG)


data = TensorDataset(torch.randn(64, 8), torch.randn(64, 4))
loader = DataLoader(data, batch_size=8 // world, sampler=DistributedSampler(data, shuffle=False))
model = DistributedDataParallel(Net())
opt = torch.optim.AdamW(model.parameters(), lr=0.01)
for x, y in loader:
    functional.mse_loss(model(x), y).backward()
    opt.step()
    opt.zero_grad()
dist.destroy_process_group()
