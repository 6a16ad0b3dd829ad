"""Correct FSDP2 training with clipping: a small language model on text with few common words."""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler

p = argparse.ArgumentParser()
p.add_argument("--vocab", type=int, default=2048)
p.add_argument("--no-clip", action="store_true")
a = p.parse_args()

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(0)
model = nn.Sequential(
    nn.Embedding(a.vocab, 256), nn.LayerNorm(256), nn.Linear(256, a.vocab, bias=False)
).cuda()
fully_shard(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
data = torch.randint(20, (8, 17))
for rows in DataLoader(data, batch_size=2, sampler=DistributedSampler(data)):
    rows = rows.cuda()
    logits = model(rows[:, :-1])
    nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten()).backward()
    if not a.no_clip:
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
