"""timed_steps.py ddp|fsdp2 WIDTH: prints the mean time of a training step on Gloo, in seconds."""

import os
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

LAYERS, ROWS, STEPS, WARM_UP = 8, 512, 70, 10

dist.init_process_group("gloo")
width = int(sys.argv[2])
model: nn.Module = nn.Sequential(
    *(nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.GELU()) for _ in range(LAYERS))
)
if sys.argv[1] == "ddp":
    model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
else:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model.children(), model):
        fully_shard(module, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters())
times = []
for _ in range(STEPS):
    started = time.perf_counter()
    loss = model(torch.randn(ROWS, width)).square().mean()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    dist.all_reduce(loss.detach())
    times.append(time.perf_counter() - started)
if dist.get_rank() == 0:
    print(f"step {statistics.mean(times[WARM_UP:])}", flush=True)
dist.barrier()
os._exit(0)  # Gloo's threads may abort an interpreter that is shutting down
