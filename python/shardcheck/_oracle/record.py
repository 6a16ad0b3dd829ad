"""What the single process must know of a rank in order to do the same training."""

import math
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._compat import tree_leaves
from .shards import local_part

Moments = tuple[float, float, float]  # count, sum and sum of squares
NO_MOMENTS: Moments = (0.0, 0.0, 0.0)


@dataclass
class RankRecord:
    loader_batches: dict[tuple[str, int], list[bytes]] = field(default_factory=dict)  # by pass
    declared_batches: list[tuple[int, bytes]] = field(default_factory=list)  # with their dp_rank
    shapes: dict[str, list[int]] = field(default_factory=dict)
    inputs: dict[int, Moments] = field(default_factory=dict)  # of the models, by step
    learning_rates: dict[int, list[float]] = field(default_factory=dict)  # by step
    types: set[torch.dtype] = field(default_factory=set)  # that were computed or reduced in
    steps: int = 0
    declared_steps: int = -1  # the last step given to shardcheck.shard
    obstacle: str = ""  # why its optimizer steps cannot be compared


def moments_of(inputs: object, earlier: Moments = NO_MOMENTS) -> Moments:
    """Sums that do not depend on how a batch was split, to tell if two runs had one batch."""
    count, total, squares = earlier
    for leaf in tree_leaves(inputs):
        if isinstance(leaf, Tensor) and not leaf.requires_grad:
            values = local_part(leaf).double().nan_to_num(0, 0, 0)
            count += values.numel()
            total += float(values.sum())
            squares += float(values.square().sum())
    return count, total, squares


def same_moments(own: Moments, other: Sequence[float]) -> bool:
    slack = 1e-6 * math.sqrt(own[0] * own[2])  # a sum can cancel to nothing
    pairs = zip(own, other, strict=True)
    return all(math.isclose(a, b, rel_tol=1e-6, abs_tol=slack) for a, b in pairs)


def join(parts: Sequence[Any]) -> Any:
    """The batch of one process, from those of the data-parallel ranks."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, Tensor):
        return torch.cat(list(parts)) if first.dim() else first
    if isinstance(first, Mapping):
        return type(first)({key: join([part[key] for part in parts]) for key in first})  # type: ignore[call-arg]
    if not isinstance(first, list | tuple):
        return first
    if not any(isinstance(item, Tensor | Mapping | list | tuple) for item in first):
        return [item for part in parts for item in part]
    fields = [join(column) for column in zip(*parts, strict=True)]
    return first._make(fields) if hasattr(first, "_make") else type(first)(fields)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor):
        return bool(a.shape == b.shape and (a.eq(b) | a.isnan() & b.isnan()).all())
    if isinstance(a, Mapping):
        return all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return pickle.dumps(a) == pickle.dumps(b)


def joined_pass(records: Sequence[RankRecord], key: tuple[str, int]) -> list[Any]:
    """Ranks that loaded the same batches, as tensor-parallel ones do, count once."""
    streams: list[list[Any]] = []
    for record in records:
        stream = [pickle.loads(batch) for batch in record.loader_batches.get(key, [])]
        if stream and not any(_same(stream, other) for other in streams):
            streams.append(stream)
    return [join(parts) for parts in zip(*streams, strict=False)]


def joined_declarations(records: Sequence[RankRecord]) -> list[Any]:
    count = max(len(record.declared_batches) for record in records)
    batches = []
    for index in range(count):
        parts = dict(r.declared_batches[index] for r in records if index < len(r.declared_batches))
        batches.append(join([pickle.loads(parts[dp_rank]) for dp_rank in sorted(parts)]))
    return batches
