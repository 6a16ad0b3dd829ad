"""ZeRO-2 by hand on one flat buffer, declared to the oracle.

shardcheck torch --nproc 4 --oracle examples/pytorch/flat_zero.py [--clip-per-shard]
"""

import sys
from collections.abc import Iterator

import shardcheck
import torch
import torch.distributed as dist
from torch import Tensor

ROWS, COLUMNS, STEPS, RATE, MAX_NORM = 7, 5, 3, 0.1, 0.5
SIZE = ROWS * COLUMNS


def gradient(weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
    weights = weights.detach().requires_grad_()
    loss = (x @ weights[:SIZE].view(ROWS, COLUMNS) - y).square().mean()
    return torch.autograd.grad(loss, weights)[0]


def clipped(grad: Tensor, norm: Tensor) -> Tensor:
    return grad * (MAX_NORM / norm).clamp(max=1)


def on_one_device(batches: Iterator[tuple[Tensor, ...]]) -> None:
    weights = torch.zeros(SIZE)
    for step, (x, y) in enumerate(batches, 1):
        grad = gradient(weights, x, y)
        shardcheck.shard("grad.weights", grad, step=step)
        norm = grad.norm()
        shardcheck.shard("grad_norm", norm, step=step)
        weights -= RATE * clipped(grad, norm)
        shardcheck.shard("param.weights", weights, step=step)


def sharded() -> None:
    rank, world = dist.get_rank(), dist.get_world_size()
    length = -(-SIZE // world)
    weights = torch.zeros(length * world)  # padded
    own = weights[rank * length :][:length]
    torch.manual_seed(rank)
    for step in range(1, STEPS + 1):
        x, y = torch.randn(4, ROWS), torch.randn(4, COLUMNS)
        shardcheck.batch(x, y, dp_rank=rank)
        grad = torch.empty(length)
        dist.reduce_scatter(grad, list(gradient(weights, x, y).split(length)), dist.ReduceOp.AVG)
        shardcheck.shard("grad.weights", grad, step=step, shape=[SIZE], offset=rank * length)
        squares = grad.square().sum()
        if "--clip-per-shard" not in sys.argv:
            dist.all_reduce(squares)
        shardcheck.shard("grad_norm", squares.sqrt(), step=step)
        own -= RATE * clipped(grad, squares.sqrt())
        dist.all_gather(list(weights.split(length)), own)
        shardcheck.shard("param.weights", weights, step=step, shape=[SIZE])


if __name__ == "__main__":
    shardcheck.reference(on_one_device)
    dist.init_process_group("nccl")
    sharded()
    dist.destroy_process_group()
