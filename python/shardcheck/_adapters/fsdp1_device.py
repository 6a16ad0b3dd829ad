"""Lets FullyShardedDataParallel, which insists on an accelerator, compute on the CPU."""

import inspect
import sys
from collections.abc import Callable
from contextlib import nullcontext
from types import ModuleType
from typing import Any

import torch

from .. import _compat
from .._patching import replace, wrap

_PACKAGE = "torch.distributed.fsdp"


def _with_the_cpu(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    call = inspect.signature(original).bind(*args, **kwargs)
    device = call.arguments.get("device_id")
    # Where a tensor lands is the CPU, and asking for it notes that CUDA was wanted.
    call.arguments["device_id"] = torch.empty(0, device="cuda" if device is None else device).device
    original(*call.args, **call.kwargs)


def _on_the_cpu(package: ModuleType) -> None:
    wrap(package.FullyShardedDataParallel, "__init__", _with_the_cpu)
    replace(sys.modules[_compat.FSDP_SET_UP], _compat.FSDP_DEVICE_CHECK, lambda states: None)
    # It would free the gathered weights, having made no copy of them.
    replace(sys.modules[_compat.FSDP_FLAT].FlatParamHandle, "to_cpu", lambda _: nullcontext())


AFTER_IMPORT = {_PACKAGE: _on_the_cpu}
