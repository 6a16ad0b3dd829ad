"""Correct DDP training with one everyday feature each, for a comparison with one process."""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

p = argparse.ArgumentParser()
p.add_argument("feature", choices=["none", "drop_path", "lstm_dropout", "resume", "get_total_norm"])
p.add_argument("--checkpoint", default="last.pt", help="for resume; must not exist at first")
p.add_argument("--bug", action="store_true", help="the gradients are summed over ranks")
a = p.parse_args()

gpu = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if gpu else torch.device("cpu")
dist.init_process_group("nccl" if gpu else "gloo")
torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.LSTM(8, 8, 2, batch_first=True, dropout=0.2 * (a.feature == "lstm_dropout"))
        self.head = nn.Linear(8, 2)

    def forward(self, x):
        branch = self.body(x)[0]
        if a.feature == "drop_path":  # stochastic depth, as in most vision transformers
            branch = branch * branch.new_empty(len(x), 1, 1).bernoulli_(0.8) / 0.8
        return self.head((x + branch).mean(1))


model = nn.parallel.DistributedDataParallel(Net().to(device))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
if a.feature == "resume" and Path(a.checkpoint).exists():  # as any job that can be pre-empted
    saved = torch.load(a.checkpoint, map_location=device)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
data = TensorDataset(torch.randn(24, 3, 8), torch.randn(24, 2))
for x, y in DataLoader(data, batch_size=4, sampler=DistributedSampler(data)):
    loss = nn.functional.mse_loss(model(x.to(device)), y.to(device))
    (loss * dist.get_world_size() if a.bug else loss).backward()
    if a.feature == "get_total_norm":  # the two halves of clip_grad_norm_
        norm = nn.utils.get_total_norm([w.grad for w in model.parameters()])
        nn.utils.clip_grads_with_norm_(model.parameters(), 0.1, norm)
    else:
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    optimizer.zero_grad()
if a.feature == "resume" and dist.get_rank() == 0:
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, a.checkpoint)
dist.destroy_process_group()
