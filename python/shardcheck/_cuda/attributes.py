"""What a tensor tells the script of its device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh

from .. import _compat
from .._patching import called_by_torch, replace, wrap
from . import devices
from .devices import CPU, PINNED, gpus, is_asked_by_pytorch, is_gpu, place_of

Original = Callable[..., Any]

_TYPE_NAMES = "BFloat16 Bool Byte Char Double Float Half Int Long Short".split()  # noqa: SIM905
_REAL_DEVICE: Any = Tensor.device


def _real_device(tensor: Tensor) -> torch.device:
    with _compat.without_subclass_functions():
        device: torch.device = _REAL_DEVICE.__get__(tensor)
    return device


def _gpu_of(tensor: Tensor) -> int | None:
    place = place_of(tensor) if gpus.are_in_use and _real_device(tensor) == CPU else None
    return place if is_gpu(place) else None


def _device(tensor: Tensor) -> torch.device:
    real = _real_device(tensor)
    if not gpus.are_in_use or real != CPU:
        return real
    place = place_of(tensor)
    if place is None:
        return devices.UNKNOWN
    if place < 0:
        return real
    return gpus.disguise(place) if is_asked_by_pytorch() else devices.Device("cuda", place)


def _is_cuda(tensor: Tensor) -> bool:
    return not is_asked_by_pytorch() and _gpu_of(tensor) is not None


def _is_cpu(tensor: Tensor) -> bool:
    return _real_device(tensor) == CPU and (is_asked_by_pytorch() or _gpu_of(tensor) is None)


def _get_device(original: Original, tensor: Tensor) -> int:
    index = None if called_by_torch() else _gpu_of(tensor)
    return int(original(tensor)) if index is None else index


def _type(original: Original, tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Frameworks sort tensors by these names, and pass over those that they do not know."""
    if dtype is None:
        name = original(tensor)
        shows_gpu = _gpu_of(tensor) is not None and not called_by_torch()
        return name.replace("torch.", "torch.cuda.") if shows_gpu else name
    if isinstance(dtype, torch.dtype):
        return original(tensor, dtype, *args, **kwargs)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    result = original(tensor, name.replace(".cuda", ""), *args, **kwargs)
    if ".cuda" in name:
        return result if _gpu_of(result) is not None else result.cuda()
    return result if called_by_torch() else result.cpu()


def _typed_tensor(name: str) -> type:
    """Such as torch.cuda.FloatTensor."""
    on_cpu = getattr(torch, name)

    class Kind(type):
        def __call__(cls, *args: Any, device: object = None, **kwargs: Any) -> Any:
            return on_cpu(*args, **kwargs).cuda(device)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, on_cpu) and _gpu_of(instance) is not None

    return Kind(name, (), {"__module__": "torch.cuda", "dtype": on_cpu.dtype, "is_cuda": True})


def _set_default_type(original: Original, kind: Any) -> None:
    name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
    original(name.replace(".cuda", ""))
    torch.set_default_device("cuda" if ".cuda" in name else None)


def _show_mesh_type() -> None:
    real: Any = vars(DeviceMesh).get("device_type")

    def device_type(mesh: DeviceMesh) -> str:
        name: str = real.fget(mesh)
        return "cuda" if name is devices.CUDA_TYPE and not is_asked_by_pytorch() else name

    if isinstance(real, property):  # a plain attribute in older releases
        replace(DeviceMesh, "device_type", property(device_type))


def install() -> None:
    replace(Tensor, "device", property(_device))
    replace(Tensor, "is_cuda", property(_is_cuda))
    replace(Tensor, "is_cpu", property(_is_cpu))
    wrap(Tensor, "get_device", _get_device)
    wrap(Tensor, "is_pinned", lambda _, tensor, *args, **kwargs: place_of(tensor) == PINNED)
    wrap(Tensor, "type", _type)
    for name in _TYPE_NAMES:
        replace(torch.cuda, f"{name}Tensor", _typed_tensor(f"{name}Tensor"))
    wrap(torch, "set_default_tensor_type", _set_default_type)
    _show_mesh_type()
