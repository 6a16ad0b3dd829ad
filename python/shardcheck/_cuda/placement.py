"""Turns every request for a CUDA device into one for the CPU."""

import copyreg
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed import device_mesh
from torch.types import Device

from .. import _compat
from .._patching import called_by_torch, replace, wrap
from . import batch_norm

_FACTORIES = """arange as_tensor asarray empty empty_like empty_strided eye full full_like linspace
    logspace normal ones ones_like rand rand_like randint randint_like randn randn_like randperm
    scalar_tensor tensor tril_indices triu_indices zeros zeros_like""".split()  # noqa: SIM905
_METHODS = ("new", "new_empty", "new_full", "new_ones", "new_tensor", "new_zeros")
_TYPED_TENSORS = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long")

ON_THE_CPU = (
    "CUDA tensors live on the CPU: their .device is cpu, .cuda() and .cpu() make no copy, and "
    "mixing devices is no error"
)


def is_cuda(device: object) -> bool:
    if isinstance(device, str):
        return device.startswith("cuda")
    return type(device) is int or (isinstance(device, torch.device) and device.type == "cuda")


class Placement:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._cuda_was_asked_for = False

    def device(self, device: Device) -> Device:
        if not is_cuda(device):
            return device
        self._cuda_was_asked_for = True
        self._warn(ON_THE_CPU)
        return "cpu" if isinstance(device, str) else torch.device("cpu")

    def install(self) -> None:
        _compat.device_constructors()  # caches the functions that it will be shown
        for name in _FACTORIES:
            operator = _compat.find_jit_builtin(getattr(torch, name))
            _compat.register_jit_builtin(wrap(torch, name, self._create), operator)
        for name in _METHODS:
            wrap(Tensor, name, self._create)
        for name in _TYPED_TENSORS:
            setattr(torch.cuda, f"{name}Tensor", getattr(torch, f"{name}Tensor"))
        wrap(Tensor, "to", self._move)
        wrap(torch.nn.Module, "to", self._move)
        wrap(Tensor, "type", self._type)
        wrap(Tensor, "cuda", lambda _, tensor, *args, **kwargs: tensor.to("cuda"))
        wrap(Tensor, "pin_memory", lambda _, tensor, *args, **kwargs: tensor.clone())
        wrap(Tensor, "record_stream", lambda _, tensor, stream: None)
        replace(Tensor, "is_cuda", property(self._is_cuda))
        wrap(torch, "load", self._load)
        wrap(_compat.DeviceContext, "__init__", self._redirect("device"))
        wrap(device_mesh.DeviceMesh, "__init__", self._redirect("device_type"))
        wrap(torch.nn.parallel.DistributedDataParallel, "__init__", _without_device_ids)
        self._replace_classes()
        batch_norm.install()

    def _redirect(self, parameter: str) -> Callable[..., Any]:
        """A wrapper for a function that takes a device as `parameter`."""

        def around(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            call = inspect.signature(original).bind(*args, **kwargs)
            call.apply_defaults()
            call.arguments[parameter] = self.device(call.arguments[parameter])
            return original(*call.args, **call.kwargs)

        return around

    def _create(self, original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        if "device" in kwargs:
            kwargs["device"] = self.device(kwargs["device"])
        kwargs.pop("pin_memory", None)
        return original(*args, **kwargs)

    def _move(self, original: Callable[..., Tensor], tensor: Tensor, *a: Any, **k: Any) -> Tensor:
        return self._create(original, tensor, *map(self.device, a[:1]), *a[1:], **k)

    def _type(
        self, original: Callable[..., Any], tensor: Tensor, dtype: Any = None, *a: Any, **k: Any
    ) -> Any:
        """Frameworks sort tensors by these names, and pass over those that they do not know."""
        if isinstance(dtype, str) and dtype.startswith("torch.cuda."):
            self.device("cuda")
            dtype = dtype.replace(".cuda", "")
        if dtype is not None:
            return original(tensor, dtype, *a, **k)
        name = original(tensor)
        if self._cuda_was_asked_for and tensor.is_cpu and not called_by_torch():
            return name.replace("torch.", "torch.cuda.")
        return name

    def _is_cuda(self, tensor: Tensor) -> bool:
        if self._cuda_was_asked_for and not called_by_torch():
            self._warn("Tensor.is_cuda is False, so code that tests it takes its CPU branch")
        return False

    def _load(
        self, original: Callable[..., Any], f: object, map_location: Any = None, *a: Any, **k: Any
    ) -> Any:
        keeps = map_location is not None and not isinstance(map_location, dict)
        return original(f, self.device(map_location) if keeps else "cpu", *a, **k)

    def _replace_classes(self) -> None:
        generator, device = torch.Generator, torch.device
        _stand_in(generator, lambda device="cpu": generator(self.device(device)))

        def make_device(*args: Any, **kwargs: Any) -> torch.device:
            is_index = len(args) == 1 and isinstance(args[0], int)
            return device("cuda", *args) if is_index else device(*args, **kwargs)

        _stand_in(device, make_device)
        _compat.register_jit_builtin(torch.device, "aten::device")
        copyreg.pickle(device, lambda each: (torch.device, (str(each),)))


def _stand_in(real: type, make: Callable[..., object]) -> None:
    """Replaces a class of C++, which cannot be patched, by one whose instances `make` makes."""

    class StandIn(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return make(*args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is real

        def __hash__(cls) -> int:
            return hash(real)

    replace(torch, real.__name__, StandIn(real.__name__, (), {"__module__": "torch"}))


def _without_device_ids(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    call = inspect.signature(original).bind(*args, **kwargs)
    call.arguments.update(device_ids=None, output_device=None)
    original(*call.args, **call.kwargs)
