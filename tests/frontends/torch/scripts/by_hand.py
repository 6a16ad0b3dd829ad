"""Data, tensor and pipeline parallelism in a script's own code, with a few ways to go wrong."""

import argparse

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("way")
parser.add_argument("--bug")
parser.add_argument("--stages", type=int, default=2)
parser.add_argument("--rows", type=int, default=3, help="in a microbatch")
args = parser.parse_args()
dist.init_process_group("nccl")
RANK, WORLD = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
DATA = TensorDataset(torch.randn(16, 8), torch.randn(16, 8))


class Squash(nn.Module):
    def forward(self, x):
        if args.bug == "forward" and dist.get_rank() == 1:
            return x.sigmoid()
        if args.bug == "backward" and dist.get_rank() == 1:
            return x.tanh().detach() + x - x.detach()
        return x.tanh()


class Sign(torch.optim.Optimizer):
    """One that shardcheck has never heard of."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 1e-2})

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            trend = self.state[weight].setdefault("trend", torch.zeros_like(weight))
            trend.lerp_(weight.grad, 0.2 if (args.bug, dist.get_rank()) == ("state", 1) else 0.1)
            weight -= self.defaults["lr"] * trend / trend.norm()


def make_model():
    return nn.Sequential(nn.Linear(8, 8), Squash(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))


def gradients(model):
    loader = DataLoader(DATA, 4, sampler=DistributedSampler(DATA, shuffle=False))
    for x, y in loader:
        model.zero_grad()
        reduction = "sum" if args.bug == "summed_loss" else "mean"
        nn.functional.mse_loss(model(x), y, reduction=reduction).backward()
        for weight in model.parameters():
            dist.all_reduce(weight.grad, dist.ReduceOp.AVG)
        yield


def own_optimizer():
    optimizer = Sign((model := make_model()).parameters())
    for _ in gradients(model):
        optimizer.step()


def no_optimizer():
    for _ in gradients(model := make_model()):
        for weight in model.parameters():
            weight.data -= 0.1 * weight.grad


def batch_norm():
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in gradients(model):
        optimizer.step()


def accumulation():
    """A step has 8 rows, which microbatches of 3 do not divide."""
    optimizer = torch.optim.SGD((model := make_model()).parameters(), lr=0.1)
    steps = torch.arange(16).view(2, 8)
    parts = [part.tolist() for step in steps for part in step.split(args.rows)]
    count = len(parts) // len(steps)
    for index, (x, y) in enumerate(DataLoader(DATA, batch_sampler=parts), 1):
        share = 1 / count if args.bug == "mean_of_means" else len(x) / 8
        (nn.functional.mse_loss(model(x), y) * share).backward()
        if index % count == 0:
            optimizer.step()
            optimizer.zero_grad()


def pipeline():
    assert args.stages == WORLD
    model = make_model()
    stage = model if WORLD == 1 else model[:2] if RANK == 0 else model[2:]
    optimizer = torch.optim.AdamW(stage.parameters())
    for x, y in DataLoader(DATA, 8):
        if RANK > 0:
            dist.recv(x := torch.empty(8, 8), 0)
        output = stage(x.requires_grad_(RANK > 0))
        if RANK < WORLD - 1:
            dist.send(output.detach(), 1)
            dist.recv(gradient := torch.empty(8, 8), 1)
            output.backward(gradient)
        else:
            size = 2 if args.bug == "loss_by_stages" and WORLD > 1 else 1
            (nn.functional.mse_loss(output, y) / size).backward()
        if RANK > 0:
            dist.send(x.grad * (2 if args.bug == "sent_twice" else 1), 0)
        optimizer.step()
        optimizer.zero_grad()


globals()[args.way]()
dist.destroy_process_group()
