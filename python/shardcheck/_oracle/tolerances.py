"""How far rounding alone can move a tensor. docs/pytorch.md gives the rule in words."""

from collections.abc import Iterable

import torch
from torch import Tensor


def roundoff(types: Iterable[torch.dtype]) -> float:
    """Of the coarsest floating-point type."""
    return max((torch.finfo(t).eps / 2 for t in types if t.is_floating_point), default=0.0)


def magnitude(tensor: Tensor) -> float:
    return float(tensor.double().nan_to_num(0, 0, 0).abs().max()) if tensor.numel() else 0.0


def for_sum(scale: float, largest_scale: float, unit: float) -> float:
    """For a result of long sums that ranks add up in another order.

    A gradient that is zero in theory, as that of an attention key's bias, is all rounding. So the
    largest gradient of the step sets a floor.
    """
    is_half = unit > roundoff([torch.float32])
    return unit * (16 if is_half else 1024) * max(scale, largest_scale / 16)


def for_update(scale: float, unit: float) -> float:
    """For a few elementwise operations on inputs that both sides share exactly."""
    is_half = unit > roundoff([torch.float32])
    return unit * (2 if is_half else 32) * scale
