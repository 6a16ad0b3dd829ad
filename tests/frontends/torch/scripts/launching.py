"""launching.py NAME: scripts that start their own ranks, or that look at how they were started."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def gathered(value):
    dist.all_gather_object(values := [None] * dist.get_world_size(), value)
    return values


def surroundings():
    dist.init_process_group("gloo")
    names = ("RANK", "LOCAL_RANK", "GROUP_RANK", "LOCAL_WORLD_SIZE", "WORLD_SIZE", "MASTER_PORT")
    objects = [torch.nn.Identity() for _ in range(16)]
    seen = {
        "numbers": [int(os.environ[name]) for name in names] + [torch.cuda.device_count()],
        "hash": hash("a"),
        "order": [objects.index(each) for each in set(objects)],
        "input": sys.stdin.read(),
        "arguments": sys.argv[2:],
    }
    Path("seen.json").write_text(json.dumps(gathered(seen)))


def worker(rank, size, results, stray):
    assert "RANK" not in os.environ
    dist.init_process_group("nccl", rank=rank, world_size=size)
    dist.all_reduce(total := torch.ones(1, device=rank))
    if rank == stray:
        dist.barrier()  # stray
    results.put(total.item())


def spawn(stray=None):
    Path("output").mkdir()  # fails if it runs twice
    results = mp.get_context("spawn").SimpleQueue()
    for size in (torch.cuda.device_count(), 3):
        mp.spawn(worker, (size, results, stray), nprocs=size)
        print("totals", [results.get() for _ in range(size)])


def spawn_a_hang():
    spawn(stray=1)


def train(rank, size):
    dist.init_process_group("nccl", rank=rank, world_size=size)
    model = torch.nn.Linear(4, 2).to(rank)
    wrapped = torch.nn.parallel.DistributedDataParallel(model, [rank])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        (model if "--bug" in sys.argv else wrapped)(
            torch.randn(3, 4, device=rank)
        ).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def spawn_training():
    mp.spawn(train, (torch.cuda.device_count(),), nprocs=torch.cuda.device_count())


def heartbeat():
    def beat():
        while True:
            print("alive")
            time.sleep(0.2)

    dist.init_process_group("gloo")
    threading.Thread(target=beat, daemon=True).start()
    dist.recv(torch.ones(1), 1 - dist.get_rank())


def slow_but_busy():
    dist.init_process_group("gloo")
    for _ in range(6):
        print("loading")
        time.sleep(0.3)
    Path("ninja").symlink_to("/bin/sleep")
    subprocess.run(["./ninja", "2"], check=True)
    dist.barrier()


def needs_a_gpu():
    dist.init_process_group("nccl")
    if dist.get_rank() == 0:
        torch.cuda.CUDAGraph()  # needs a GPU
    dist.barrier()


def no_calls():
    torch.ones(1)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
