"""Where a rank's elements lie in the whole tensor."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from .. import _compat
from .._comm import memory


@dataclass
class Shard:
    """Runs of equal length in the flattened whole."""

    values: Tensor
    shape: list[int]
    starts: list[int]

    def payload(self) -> bytes:
        return memory.read(self.values.detach().to(torch.float64))


def local_part(tensor: Tensor) -> Tensor:
    return _compat.waited(getattr(tensor, _compat.LOCAL_TENSOR, tensor))


def flat_shard(tensor: Tensor, shape: Sequence[int], offset: int) -> Shard:
    if offset < 0:
        raise ValueError(f"a shard cannot start at offset {offset}")
    values = tensor.detach().reshape(-1)[: max(math.prod(shape) - offset, 0)]
    return Shard(values, [int(size) for size in shape], [int(offset)] if values.numel() else [])


def shard_of(tensor: Tensor) -> Shard:
    """Of a DTensor, or of a plain tensor, which is taken to be whole."""
    if not hasattr(tensor, "placements"):
        return flat_shard(tensor.to_dense() if tensor.is_sparse else tensor, tensor.shape, 0)
    from torch.distributed.tensor import DTensor, Replicate

    tensor = cast(DTensor, tensor)
    if any(place.is_partial() for place in tensor.placements):
        summed = [Replicate() if place.is_partial() else place for place in tensor.placements]
        tensor = cast(DTensor, tensor.detach()).redistribute(placements=summed)
    shape, local = list(tensor.shape), local_part(tensor)
    _, corner = _compat.local_box_finder()(shape, tensor.device_mesh, tensor.placements)
    return Shard(local, shape, _starts(shape, local.shape, corner) if local.numel() else [])


def _starts(shape: Sequence[int], box: Sequence[int], corner: Sequence[int]) -> list[int]:
    last_cut = max((dim for dim, size in enumerate(box) if size != shape[dim]), default=0)
    strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    first = sum(int(index) * stride for index, stride in zip(corner, strides, strict=True))
    return [
        first + sum(index * stride for index, stride in zip(row, strides, strict=False))
        for row in itertools.product(*map(range, box[:last_cut]))
    ]
