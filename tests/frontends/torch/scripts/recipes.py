"""recipes.py RECIPE [BUG]: well-known ways to train, each of which is awkward for the oracle."""

import copy
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import pipelining
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

RECIPE, BUG = [*sys.argv[1:], None][:2]
dist.init_process_group("gloo")
RANK, WORLD = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
DATA = TensorDataset(torch.randn(24, 8), torch.randn(24, 8))


def make_layers():
    return nn.Sequential(nn.Linear(8, 16), nn.Dropout(), nn.Tanh(), nn.Linear(16, 8))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = make_layers()
        if RECIPE == "temperature":
            self.temperature = nn.Parameter(torch.tensor(1.5))
        if RECIPE == "momentum_encoder":
            self.follower = copy.deepcopy(self.layers).requires_grad_(False)

    def drop_path(self, x):
        return self.layers(x) * x.new_empty(len(x), 1).bernoulli_(0.7)

    def forward(self, x):
        if RECIPE == "temperature":
            return self.layers(x) / self.temperature
        if RECIPE == "momentum_encoder":
            for own, led in zip(self.layers.parameters(), self.follower.parameters(), strict=True):
                led.data = 0.5 * led.data + 0.5 * own.data
            return self.layers(x) * self.follower(x)
        if RECIPE == "recomputed_drop_path":
            return x + checkpoint(self.drop_path, x, use_reentrant=False)
        return self.layers(x)


def data_parallel():
    if RECIPE == "strict_export":
        torch.export.export(Chain(), (torch.zeros(4, 8),), strict=True)
    model = Model() if BUG == "undivided" else DistributedDataParallel(Model())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    torch.manual_seed(RANK)
    for x, y in DataLoader(DATA, 4, sampler=DistributedSampler(DATA)):
        mixed = x.lerp(x.flip(0), 0.1 * (RANK + 1)) if RECIPE == "mixup" else x
        reduction = "sum" if BUG == "summed_loss" else "mean"
        loss = nn.functional.mse_loss(model(mixed), y, reduction=reduction)
        if RECIPE == "gradient_edge":
            torch.autograd.backward(torch.autograd.graph.get_gradient_edge(loss), torch.ones(()))
        else:
            loss.backward()
        for weight in model.parameters() if BUG == "undivided" else ():
            dist.all_reduce(weight.grad)
        optimizer.step()
        optimizer.zero_grad()
        if BUG != "one_scheduler" or RANK == 0:
            schedule.step()


class Chain(nn.Module):
    """PyTorch 2.8 cannot cut a Sequential."""

    def __init__(self):
        super().__init__()
        self.first, self.dropout, self.bend, self.last = make_layers()

    def forward(self, x):
        return self.last(self.bend(self.dropout(self.first(x))))


def traced_pipeline():
    cuts = {"bend": pipelining.SplitPoint.BEGINNING} if WORLD > 1 else {}
    pipe = pipelining.pipeline(Chain(), (torch.zeros(4, 8),), split_spec=cuts)
    stage = pipe.build_stage(RANK, torch.device("cpu"))
    schedule = pipelining.ScheduleGPipe(stage, 2, loss_fn=nn.functional.mse_loss)
    optimizer = torch.optim.AdamW(stage.submod.parameters())
    for x, y in DataLoader(DATA, 8):
        schedule.step(*([x] if stage.is_first else []), target=y if stage.is_last else None)
        if BUG == "local_norm":
            nn.utils.clip_grad_norm_(stage.submod.parameters(), 0.01)
        optimizer.step()
        optimizer.zero_grad()


traced_pipeline() if RECIPE == "traced_pipeline" else data_parallel()
dist.destroy_process_group()
