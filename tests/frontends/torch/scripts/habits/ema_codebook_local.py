"""A codebook kept as a running mean in a buffer. --bug updates it from the rank's own batch."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BUG = "--bug" in sys.argv
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.decode = nn.Linear(8, 3), nn.Linear(3, 4)
        self.register_buffer("codes", torch.randn(4, 3))

    def forward(self, x):
        z = self.encode(x)
        with torch.no_grad():
            choice = functional.one_hot(torch.cdist(z, self.codes).argmin(1), 4).float()
            nearest = choice @ self.codes
            totals = choice.T @ functional.pad(z, (0, 1), value=1)
            if not BUG:
                dist.all_reduce(totals)
            self.codes += (
                0.1 * (totals[:, :3] - totals[:, 3:] * self.codes) / totals[:, 3:].clamp(min=1)
            )
        return self.decode(z + (nearest - z).detach())


data = TensorDataset(torch.randn(64, 8), torch.randn(64, 4))
loader = DataLoader(data, batch_size=8 // world, sampler=DistributedSampler(data, shuffle=False))
model = DistributedDataParallel(Net())
opt = torch.optim.AdamW(model.parameters(), lr=0.01)
for x, y in loader:
    functional.mse_loss(model(x), y).backward()
    opt.step()
    opt.zero_grad()
dist.destroy_process_group()
