"""An interleaved pipeline of cloned layers, or with --pp 1 the whole model."""

import argparse
import copy

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, ScheduleInterleaved1F1B

parser = argparse.ArgumentParser()
parser.add_argument("--pp", type=int)
parser.add_argument("--habits", nargs="*", default=[])
args = parser.parse_args()
HABITS, LAYERS, IS_WHOLE = set(args.habits), 4, args.pp == 1
dist.init_process_group("nccl")
RANK = dist.get_rank()
torch.cuda.set_device(RANK)
torch.manual_seed(0)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, layer = nn.Embedding(16, 8), nn.Linear(8, 8)
        self.layers = nn.ModuleDict({str(i): copy.deepcopy(layer) for i in range(LAYERS)})
        self.head = nn.Linear(8, 16, bias=False)
        if "other_model" in HABITS and IS_WHOLE:
            self.layers["0"] = nn.Linear(8, 8, bias=False)
        if "tied" in HABITS:
            self.head.weight = self.embedding.weight

    def forward(self, x):
        x = self.embedding(x) if self.embedding else x
        for layer in self.layers.values():
            x = x + layer(x).tanh()
        return self.head(x) if self.head else x


def part(index):
    model = copy.deepcopy(whole)
    model.layers = nn.ModuleDict({str(index): model.layers[str(index)]})
    model.embedding = model.embedding if index == 0 else None
    model.head = model.head if index == LAYERS - 1 else None
    return model


def clip(weights, counted):
    squares = sum(weight.grad.square().sum() for weight in counted)
    dist.all_reduce(squares)
    if ("whole_clips_by_hand" if IS_WHOLE else "stages_clip_by_hand") in HABITS:
        for weight in weights:
            weight.grad.mul_((0.1 / (squares.sqrt() + 1e-6)).clamp(max=1))
    else:
        nn.utils.clip_grads_with_norm_(weights, 0.1, squares.sqrt())


whole, loss_of = Model().cuda(), nn.functional.cross_entropy
parts = {0: whole} if IS_WHOLE else {index: part(index) for index in range(RANK, LAYERS, args.pp)}
if not IS_WHOLE:
    stages = [PipelineStage(each, i, LAYERS, torch.device("cuda")) for i, each in parts.items()]
    schedule = ScheduleInterleaved1F1B(stages, 2, loss_of)
weights = [weight for each in parts.values() for weight in each.parameters()]
lr = 0.01 * (args.pp if "lr_by_world" in HABITS else 1)
optimizer = torch.optim.AdamW(parts[RANK].parameters() if "one_chunk" in HABITS else weights, lr)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
for tokens, labels in torch.randint(16, (3, 2, 8)).cuda():
    counted = weights
    if IS_WHOLE:
        loss_of(whole(tokens), labels).backward()
    elif RANK == 0:
        schedule.step(tokens)
    else:
        schedule.step(target=labels)
    if "tied" in HABITS and not IS_WHOLE:
        tied = parts[0].embedding.weight if RANK == 0 else parts[LAYERS - 1].head.weight
        if "no_sum" not in HABITS:
            dist.all_reduce(tied.grad, dist.ReduceOp.AVG if "mean" in HABITS else dist.ReduceOp.SUM)
        if RANK > 0 and "counted_twice" not in HABITS:
            counted = [weight for weight in weights if weight is not tied]
    if "one_scaled" in HABITS and RANK == 1:
        parts[1].layers["1"].bias.grad.mul_(1.1)
    if "one_chunk" not in HABITS:
        clip(weights, counted)
    optimizer.step()
    if IS_WHOLE or RANK > 0 or "last_schedules" not in HABITS:
        scheduler.step()
    for weight in weights:
        weight.grad = None
dist.destroy_process_group()
