"""What makes a forked process as much its own as one that torchrun starts."""

import contextlib
import fcntl
import os
import random
import sys
import termios

import torch

from .._cuda.generators import cuda_generator
from .settings import Settings

_LARGEST_SMALL_OBJECT = 512  # bytes, in Python's allocator
_MOST_KEPT = 64  # blocks of each size
_clutter: list[object] = []


def torchrun_variables(settings: Settings, rank: int, is_alone: bool) -> dict[str, str]:
    """Those that differ between ranks."""
    size, nodes = (1, 1) if is_alone else (settings.world_size, settings.nodes)
    node, local_rank = divmod(rank, size // nodes)
    numbers = {
        **dict.fromkeys(("RANK", "ROLE_RANK"), rank),
        **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), size),
        "LOCAL_RANK": local_rank,
        "LOCAL_WORLD_SIZE": size // nodes,
        "GROUP_RANK": node,
        "GROUP_WORLD_SIZE": nodes,
    }
    return {name: str(number) for name, number in numbers.items()}


def reseed() -> None:
    """Forked ranks share their random state, which would hide a missing broadcast."""
    torch.default_generator.seed()
    cuda_generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


def shift_addresses(rank: int) -> None:
    """A set of objects is in the order of their addresses, which forks would share."""
    choices = random.Random(rank)
    for size in range(0, _LARGEST_SMALL_OBJECT, 16):
        blocks = [bytes(size + 2) for _ in range(2 * _MOST_KEPT)]
        choices.shuffle(blocks)
        _clutter.append(blocks[: 7 * rank % _MOST_KEPT])
        while blocks:  # the allocator hands them out again in this order, reversed
            blocks.pop()


def take_standard_input(reads: bool) -> None:
    if not reads:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    elif os.isatty(0):
        # A process outside the terminal's foreground may read from it only as a stranger.
        with contextlib.suppress(OSError):
            fcntl.ioctl(0, termios.TIOCNOTTY)
