"""Lets FSDP, which sees only the CPU, treat its tensors as it would on a GPU."""

import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .. import _compat
from .._cuda import devices
from .._cuda.devices import gpus
from .._patching import replace, wrap

Original = Callable[..., Any]

_PACKAGE = "torch.distributed.fsdp"


def _wrap_everywhere(name: str, around: Callable[..., Any]) -> None:
    """Which of FSDP's modules import a function differs between releases."""
    for path, module in list(sys.modules.items()):
        if path.startswith(_PACKAGE) and name in vars(module):
            wrap(module, name, around)


def _move_in_place(tensors: Iterable[Tensor], device: torch.device) -> None:
    """FSDP would move them, if it did not take them to be there."""
    if gpus.is_disguise(device):
        for tensor in tensors:
            if not tensor.is_meta and not devices.is_gpu(devices.place_of(tensor)):
                devices.label(
                    devices.storage_of(tensor), gpus.place_named(device) or 0, is_new=True
                )


def _with_the_cpu(original: Original, *args: Any, **kwargs: Any) -> None:
    call = inspect.signature(original).bind(*args, **kwargs)
    given, module = call.arguments.get("device_id"), call.arguments["module"]
    place = gpus.place_named("cuda" if given is None else given)
    device = gpus.disguise(place or 0) if devices.is_gpu(place) else devices.CPU
    call.arguments["device_id"] = device
    if getattr(call.arguments.get("cpu_offload"), "offload_params", False):
        gpus.allow_mixing()  # it takes the offloaded shards to be on the device already
    if given is not None:
        own = (*module.parameters(), *module.buffers())
        _move_in_place((t for t in own if type(t) in (Tensor, torch.nn.Parameter)), device)
    original(*call.args, **call.kwargs)


def _compute_device(
    original: Original, module: object, ignored: object, given: Any, *a: Any, **k: Any
) -> Any:
    return given if gpus.is_disguise(given) else original(module, ignored, given, *a, **k)


def _fsdp1(package: ModuleType) -> None:
    wrap(package.FullyShardedDataParallel, "__init__", _with_the_cpu)
    replace(sys.modules[_compat.FSDP_SET_UP], _compat.FSDP_DEVICE_CHECK, lambda states: None)
    wrap(sys.modules[_compat.FSDP_SET_UP], _compat.FSDP_COMPUTE_DEVICE, _compute_device)
    # It would free the gathered weights, having made no copy of them.
    replace(sys.modules[_compat.FSDP_FLAT].FlatParamHandle, "to_cpu", lambda _: nullcontext())
    _wrap_everywhere(
        _compat.FSDP_RECORD_STREAM, lambda _, tensor, stream: tensor.record_stream(stream)
    )


def _device_of_mesh(original: Original, mesh: Any) -> Any:
    return gpus.disguise(gpus.current) if gpus.is_disguise(mesh.device_type) else original(mesh)


def _move_states(
    original: Original, params: list[Tensor], buffers: list[Tensor], device: Any
) -> None:
    _move_in_place(params + buffers, device)
    original(params, buffers, device)


def _default_mesh(original: Original, device_type: str, *args: Any, **kwargs: Any) -> Any:
    """Without a mesh it takes the accelerator, which a script for NCCL has."""
    uses_cuda = gpus.are_in_use or "nccl" in torch.distributed.get_backend()
    return original("cuda" if uses_cuda else device_type, *args, **kwargs)


def _fsdp2(package: ModuleType) -> None:
    _wrap_everywhere("init_device_mesh", _default_mesh)
    _wrap_everywhere(_compat.FSDP2_DEVICE, _device_of_mesh)
    _wrap_everywhere(_compat.FSDP2_MOVER, _move_states)


def _both(package: ModuleType) -> None:
    _fsdp1(package)
    _fsdp2(package)


ON_A_GPU: dict[str, object] = {}
AFTER_IMPORT = {_PACKAGE: _both}
