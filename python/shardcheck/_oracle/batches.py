"""The batch of one process, from those of the data-parallel ranks."""

import math
import pickle
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .journal import Pass
from .spool import Spool

_IGNORED_LABEL = -100


def join(parts: Sequence[Any]) -> Any:
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, Tensor):
        return torch.cat(list(parts)) if first.dim() else first
    if isinstance(first, Mapping):
        if "attention_mask" in first:
            parts = _padded(parts)
        return type(first)({key: join([part[key] for part in parts]) for key in first})  # type: ignore[call-arg]
    if not isinstance(first, list | tuple):
        return first
    if not any(isinstance(item, Tensor | Mapping | list | tuple) for item in first):
        return [item for part in parts for item in part]
    fields = [join(column) for column in zip(*parts, strict=True)]
    return first._make(fields) if hasattr(first, "_make") else type(first)(fields)


def _padded(parts: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Text is padded to the longest row of its own batch."""
    padded = [dict(part) for part in parts]
    for key, first in parts[0].items():
        if isinstance(first, Tensor) and first.dim() == 2 and not first.is_floating_point():
            length = max(part[key].shape[1] for part in parts)
            filler = _IGNORED_LABEL if key == "labels" else 0
            for part in padded:
                part[key] = torch.constant_pad_nd(
                    part[key], (0, length - part[key].shape[1]), filler
                )
    return padded


def same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor):
        return bool(a.shape == b.shape and (a.eq(b) | a.isnan() & b.isnan()).all())
    if isinstance(a, Mapping):
        return all(same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return pickle.dumps(a) == pickle.dumps(b)


def same_data(
    ranks: Iterable[Pass], single: Iterable[Pass], spool: Spool, counts_copies: bool = False
) -> bool:
    """Whether two runs gave their models one batch, however they split it."""
    wanted, found = (_moments(each, spool, counts_copies) for each in (ranks, single))
    return all(any(_close(own, other) for other, _ in found) for own, varies in wanted if varies)


def _moments(
    passes: Iterable[Pass], spool: Spool, counts_copies: bool
) -> list[tuple[tuple[float, float, float], bool]]:
    """Of each input: its sums, and whether it differs between passes, as a mask does not."""
    firsts = (each for each in passes if not each.position or each.position[1])
    calls = [(each.path, tuple(each.data.items())) for each in firsts if not each.obstacle]
    inputs: dict[tuple[str, str], list[Any]] = {}
    for path, data in calls if counts_copies else set(calls):
        for place, blob in data:
            if blob.shape:
                inputs.setdefault((path, place), []).append(blob)
    moments = []
    for blobs in inputs.values():
        flat = torch.cat([spool.get(blob).reshape(-1) for blob in blobs])
        flat = torch.view_as_real(flat) if flat.is_complex() else flat
        # Padding adds nothing.
        values = flat.double().nan_to_num(0, 0, 0).masked_fill(flat == _IGNORED_LABEL, 0)
        sums = float(values.count_nonzero()), float(values.sum()), float(values.square().sum())
        moments.append((sums, len(blobs) == 1 or len(set(blobs)) > 1))
    return moments


def _close(own: Sequence[float], other: Sequence[float]) -> bool:
    slack = 1e-6 * math.sqrt(own[0] * own[2])  # a sum can cancel to nothing
    pairs = zip(own, other, strict=True)
    return all(math.isclose(a, b, rel_tol=1e-6, abs_tol=slack) for a, b in pairs)
