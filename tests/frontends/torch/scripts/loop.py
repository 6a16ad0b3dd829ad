"""loop.py HABIT...: one DDP loop, with things that people add to theirs."""

import copy
import pickle
import random
import sys

import numpy
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils import clip_grad_norm_, parametrizations
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, DistributedSampler

HABITS = set(sys.argv[1:])
dist.init_process_group("nccl")
RANK, WORLD = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(RANK)
torch.manual_seed(0)
SEED = 0 if "one_seed" in HABITS else RANK
COINS = {
    "python": random.random,
    "own_python": random.Random(SEED).random,
    "numpy": lambda: numpy.random.uniform(),
    "own_numpy": None,  # these three are the model's
    "numpy_state": None,
    "numpy_generator": None,
    "torch": lambda: torch.rand(1).item(),
}
coin = next((COINS[name] for name in HABITS & COINS.keys()), None)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(16, 8)
        self.body = nn.LazyLinear(8) if "lazy" in HABITS else nn.Linear(8, 8)
        if HABITS & {"lazy", "trial_pass"}:
            self.body(torch.zeros(1, 8))
        if "spectral_norm" in HABITS:
            parametrizations.spectral_norm(self.body)
        if "lstm" in HABITS:
            self.lstm = nn.LSTM(8, 8, 2, batch_first=True, dropout=0.5)
        self.bend = nn.RReLU() if "rrelu" in HABITS else nn.Tanh()
        self.head = nn.Linear(8, 16)
        self.generator = numpy.random.default_rng(SEED)
        if "numpy_state" in HABITS:
            self.generator = numpy.random.RandomState(SEED)
            assert isinstance(pickle.loads(pickle.dumps(self.generator)), numpy.random.RandomState)
            assert copy.deepcopy(self.generator).rand() == self.generator.rand()
        if "numpy_generator" in HABITS:
            self.generator = numpy.random.Generator(numpy.random.PCG64(SEED))

    def forward(self, tokens, noise):
        x = self.bend(self.body(self.embedding(tokens) + noise))
        if "lstm" in HABITS:
            x = self.lstm(x)[0]
        if "chosen_inside" in HABITS:
            x = x * (2 if (coin or self.generator.random)() < 0.5 else 1)
        if "padding_counts" in HABITS:
            x = x + x.mean(1, keepdim=True)
        if "histogram" in HABITS:
            x = x / (1 + tokens.histc(16, 0, 15)[tokens, None] * 0)
        return self.head(x)


def batches():
    lengths = torch.randint(2, 9, (24,)).tolist() if "padded" in HABITS else [6] * 24
    rows = [torch.randint(1, 16, (length,)) for length in lengths]
    sampler = DistributedSampler(rows, rank=0 if "one_share" in HABITS else None)
    return DataLoader(
        rows,
        4,
        sampler=None if "no_sampler" in HABITS else sampler,
        collate_fn=lambda rows: pad_sequence(rows, batch_first=True),
    )


def loss_of(logits, tokens):
    total = nn.functional.cross_entropy(logits.mT, tokens, ignore_index=0, reduction="sum")
    count = tokens.count_nonzero()
    if "summed_loss" in HABITS:
        return total
    if "mean_of_means" in HABITS:
        return total / count
    dist.all_reduce(count)
    return total * WORLD / count


plain, loader = Model().cuda(), batches()
model = nn.parallel.DistributedDataParallel(plain)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
scaler = torch.amp.GradScaler(init_scale=64, enabled="scaler" in HABITS)
for seed in (random.seed, numpy.random.seed, torch.manual_seed):
    seed(SEED)
for step, batch in enumerate(loader):
    tokens = labels = batch.cuda()
    if "flip" in HABITS and coin() < 0.5:
        tokens = tokens.flip(1)
    if "one_rank_moves" in HABITS and (RANK, step) == (0, 1):
        plain.body.weight.data.mul_(0.9)  # moves
    noise = torch.zeros((), device="cuda")
    if "noise" in HABITS:
        noise = torch.randn(len(tokens), 1, 8, device="cuda")
    if "bad_batch" in HABITS and step == 1:
        noise = noise + (torch.nan if RANK == WORLD - 1 else 0)
    with torch.autocast("cuda", enabled=scaler.is_enabled()):
        scaler.scale(loss_of(model(tokens, noise), labels)).backward()
    if HABITS & {"one_rank_logs", "one_rank_clips"} and RANK == 0:
        clip_grad_norm_(model.parameters(), 1e9 if "one_rank_logs" in HABITS else 0.01)
    if "clips" not in HABITS or clip_grad_norm_(model.parameters(), 0.1).isfinite():
        scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
if "lstm" in HABITS:
    torch.jit.script(plain.lstm)
if "python" in HABITS:
    holder = type("Transform", (), {"draw": pickle.loads(pickle.dumps(random.random))})
    assert holder().draw() < 1
dist.destroy_process_group()
