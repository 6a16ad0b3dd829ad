"""The logic pass: the job's 16-bit types are float64, and it takes the same branches."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _compat
from .._patching import wrap
from .tensors import HALF_TYPES

_OTHER_NAMES = {"bfloat16": ("bfloat16",), "float16": ("float16", "half")}
_TYPE_NAMES = {"bfloat16": "BFloat16", "float16": "Half"}


def widen(types: Sequence[str]) -> None:
    """Call it before any framework is imported, since they keep types in their tables."""
    _compat.cache_storage_types()
    for name in types:
        assert name in HALF_TYPES
        for alias in _OTHER_NAMES[name]:
            setattr(torch, alias, torch.float64)
        setattr(Tensor, _OTHER_NAMES[name][-1], Tensor.double)
    wrap(Tensor, "type", functools.partial(_type, _TYPE_NAMES[types[0]]))
    wrap(torch.autocast, "__init__", _without_autocast)
    keep_fp32_epsilon()


def _type(
    half: str, original: Callable[..., Any], tensor: Tensor, dtype: Any = None, *a: Any, **k: Any
) -> Any:
    """Frameworks sort tensors by the names of their types, and refuse that of float64."""
    if dtype is None:
        return original(tensor).replace("Double", half)
    dtype = dtype.replace(half, "Double") if isinstance(dtype, str) else dtype
    return original(tensor, dtype, *a, **k)


def _without_autocast(
    original: Callable[..., None], context: torch.autocast, device_type: str, *a: Any, **k: Any
) -> None:
    original(context, device_type, enabled=False)


def keep_fp32_epsilon() -> None:
    """RMSNorm takes its default from the type that it computes in."""

    def rms_norm(
        original: Callable[..., Tensor],
        input: Tensor,
        normalized_shape: Sequence[int],
        weight: Tensor | None = None,
        eps: float | None = None,
    ) -> Tensor:
        eps = torch.finfo(torch.float32).eps if eps is None else eps
        return original(input, normalized_shape, weight, eps)

    wrap(torch.nn.functional, "rms_norm", rms_norm)
