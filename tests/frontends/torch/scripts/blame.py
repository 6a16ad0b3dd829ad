"""blame.py NAME: one rank of a DDP job goes its own way."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

BUG = sys.argv[1]
dist.init_process_group("gloo")
RANK = dist.get_rank()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.branch = nn.BatchNorm1d(4), nn.Linear(4, 4)

    def forward(self, x, branches=True):
        return self.branch(self.stem(x)) if branches else self.stem(x)


model = nn.parallel.DistributedDataParallel(Net())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for index, x in enumerate(DataLoader(torch.randn(20, 4), batch_size=4)):
    goes_astray = (RANK, index) == (1, 2)
    if BUG == "skips" and goes_astray:
        continue
    model(x, not (BUG == "unused" and goes_astray)).sum().backward()
    if BUG == "extra" and goes_astray:
        dist.all_reduce(torch.ones(1))  # extra
    optimizer.step()
    dist.all_reduce(torch.ones(3))
if BUG == "validates" and RANK == 0:
    with torch.no_grad():
        model(torch.ones(2, 4))  # alone
if BUG == "sizes":
    dist.all_gather_into_tensor(torch.empty(2 * (1 + RANK)), torch.ones(1 + RANK))  # sizes
dist.barrier()
