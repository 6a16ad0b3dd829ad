"""Neighbouring stages both send before they receive.

torchrun --nproc-per-node 4 --master-addr 127.0.0.1 send_send.py [--bug]
"""

import sys
from datetime import timedelta

import torch
import torch.distributed as dist

TIMEOUT = timedelta(seconds=10)


def run(bug):
    rank = dist.get_rank()
    peer = rank ^ 1
    dist.barrier()
    outgoing, incoming = torch.full((16,), float(rank)), torch.empty(16)
    if bug or rank < peer:
        dist.send(outgoing, dst=peer)
        dist.recv(incoming, src=peer)
    else:
        dist.recv(incoming, src=peer)
        dist.send(outgoing, dst=peer)
    print(f"rank {rank}: got {int(incoming[0])} (expected {peer})")


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=TIMEOUT)
    run(bug="--bug" in sys.argv)
    dist.destroy_process_group()
