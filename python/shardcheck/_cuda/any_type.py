"""Operations in types for which the CPU has no kernel. Mixtures of experts use both."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _compat


def run_in_any_type(op: _compat.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if op is torch.ops.aten.histc.default and not args[0].is_floating_point():  # as CUDA's does
        return op(args[0].double(), *args[1:], **kwargs).to(args[0].dtype)
    if op is _compat.GROUPED_PRODUCT and args[0].dtype == torch.float64:  # for the oracle
        return _grouped_product(*args[:3])
    return op(*args, **kwargs)


def _grouped_product(a: Tensor, b: Tensor, ends: Tensor | None = None) -> Tensor:
    """`ends` cuts a matrix beside a stack into groups, or the inner size of two matrices."""
    if ends is None:
        return a.bmm(b)
    groups = list(itertools.starmap(slice, itertools.pairwise([0, *ends.tolist()])))
    if a.dim() == b.dim():
        return torch.stack([a[:, group].mm(b[group]) for group in groups])
    result = a.new_zeros(a.shape[-2], b.shape[-1])
    for index, group in enumerate(groups):
        if a.dim() == 2:
            result[group] = a[group].mm(b[index])
        else:
            result[:, group] = a[index].mm(b[:, group])
    return result
