"""wrong.py NAME: one mistake each, on 4 ranks. Tests find lines by their comments."""

import concurrent.futures
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
RANK = dist.get_rank()


def skipped_call():
    """An idle pool of threads must not keep the deadlock from being declared."""
    pool = concurrent.futures.ThreadPoolExecutor(1)
    pool.submit(int).result()
    pairs = [dist.new_group(ranks, group_desc="dp") for ranks in ([0, 1], [2, 3])]
    for step in range(6):
        if (RANK, step) != (2, 4):
            dist.all_reduce(torch.ones(8), group=pairs[RANK // 2])  # skipped
        dist.all_reduce(torch.ones(1))  # went on


def races():
    x = torch.ones(8)
    work = dist.all_reduce(x, async_op=True)  # result read
    if RANK == 1:
        x[2:4].sum()  # the read
    work.wait()

    work = dist.all_gather([torch.empty(8) for _ in range(4)], x, async_op=True)  # input written
    if RANK == 2:
        x.mul_(1)
    work.wait()

    work = dist.broadcast(x, 0, async_op=True)  # listed
    if RANK in (0, 3):
        x.tolist()
    work.wait()

    array = x.numpy()
    work = dist.reduce(x, 1, async_op=True)  # written through NumPy
    if RANK == 0:
        array[0] = 7
    work.wait()

    other = dist.new_group()
    work = dist.all_reduce(x, async_op=True)  # given to another group
    dist.all_reduce(x if RANK == 3 else torch.ones(8), group=other)
    work.wait()

    def in_backward(gradient):
        work = dist.all_reduce(x, async_op=True)  # in a hook
        scaled = gradient * x
        work.wait()
        return scaled

    weight = torch.ones(8, requires_grad=True)
    weight.register_hook(in_backward)
    weight.sum().backward()


def breakdowns():
    """Each rank but the last goes wrong in a way of its own."""
    group = dist.new_group([0, 2])
    if RANK == 0:
        dist.broadcast(torch.ones(1), src=1, group=group)  # group rank
    if RANK == 1:
        {}["missing"]  # raises
    if RANK == 2:
        os.kill(os.getpid(), signal.SIGSEGV)  # crashes
    dist.barrier()


def store_cycle():
    store = dist.distributed_c10d._get_default_store()
    if RANK == 0:
        store.get("address")  # too early
    dist.barrier()
    store.set("address", "here")


def file_polling():
    Path(f"process-{os.getpid()}").touch()
    while RANK == 0 and not Path("never").exists():
        time.sleep(0.01)  # polls
    dist.barrier()  # behind the poll


globals()[sys.argv[1]]()
