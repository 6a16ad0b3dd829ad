"""causes.py BUG: data parallelism with two microbatches, and a bug whose cause can be named."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BUG = sys.argv[1]
dist.init_process_group("gloo")
RANK, WORLD = dist.get_rank(), dist.get_world_size()


class WithLoss(nn.Module):
    """Returns its loss beside its logits, as the models of transformers do."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))

    def forward(self, x, labels):
        logits = self.layers(x)
        return {"logits": logits, "loss": nn.functional.mse_loss(logits, labels)}


def average(gradient):
    if BUG == "own_order":  # no bug: each rank adds the others' gradients to its own
        parts = [torch.empty_like(gradient) for _ in range(WORLD)]
        dist.all_gather(parts, gradient)
        gradient.copy_(sum(parts[RANK:] + parts[:RANK]))
    else:
        gradient *= 3 if (BUG, RANK) == ("one_counts_thrice", 2) else 1
        dist.all_reduce(gradient)
    gradient /= WORLD


torch.manual_seed(0)
data = TensorDataset(torch.randn(64, 8), torch.randn(64, 4))
loader = DataLoader(data, 4, sampler=DistributedSampler(data, shuffle=False))
model = WithLoss()
wrapped = DistributedDataParallel(model) if BUG == "bypassed" else None
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for index, (x, y) in enumerate(loader):
    if BUG == "cleared_early" and WORLD > 1:
        optimizer.zero_grad()
    output = model(x, labels=y)
    loss = output["loss"] if BUG != "bypassed" else nn.functional.mse_loss(output["logits"], y)
    loss.backward()
    if index % 2 == 0:
        continue
    if wrapped is None:
        for parameter in model.parameters():
            average(parameter.grad)
    if RANK == 1:
        optimizer.param_groups[0]["lr"] *= {"no_update": 0, "rate_drifts": 1 + 1e-5}.get(BUG, 1)
    if (BUG, RANK, index) != ("last_step_skipped", 1, len(loader) - 1):
        optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
