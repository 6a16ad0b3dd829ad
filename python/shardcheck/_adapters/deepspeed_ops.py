"""Stands in for the compiled operations behind DeepSpeed's FusedAdam, CPU Adam and FusedLamb."""

import math
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor

from .._cuda import kernels
from .._oracle.twins import with_plain_form
from .._patching import wrap


class _CpuAdam:
    def __init__(self) -> None:
        self._decoupled: dict[int, bool] = {}

    def create_adam(self, optimizer: int, *settings: Any) -> None:
        *_, self._decoupled[optimizer], _should_log = settings  # each step gives the rest again

    def destroy_adam(self, optimizer: int) -> None:
        """Keeps the entry, which a copy of the optimizer shares."""

    def adam_update(self, optimizer: int, step: int, *arguments: Any) -> None:
        lr, beta1, beta2, eps, decay, corrects, weight, grad, *moments = arguments
        tensors, decoupled = (grad, weight, *moments), self._decoupled[optimizer]
        kernels.adam(tensors, lr, beta1, beta2, eps, step, decoupled, corrects, decay)


def _lamb(param: Tensor, copy: Tensor, mean: Tensor, square: Tensor, grad: Tensor, *a: Any) -> Any:
    lr, beta1, beta2, most, least, eps, divisor, step, eps_is_outside, corrects, decay = a
    weight, grad = kernels.widened(param, grad)
    mean, square = kernels.moments(grad / divisor, mean, square, (beta1, beta2))
    root = square.sqrt() + eps if eps_is_outside else (square + eps).sqrt()
    update = mean / root + decay * weight
    trust = weight.new_ones(1)
    if weight.any() and update.any():
        trust *= (weight.norm() / update.norm()).clamp(least, most)
    if corrects:
        lr *= math.sqrt(1 - beta2**step) / (1 - beta1**step)
    weight = weight - lr * trust * update
    kernels.store(*((target, weight) for target in (param, copy) if target.numel()))
    return trust


_OPERATIONS = {
    "cpu_adam": _CpuAdam(),
    "fused_adam": SimpleNamespace(multi_tensor_adam=kernels.multi_tensor_adam),
    "fused_lamb": SimpleNamespace(lamb=_lamb),
}


def _load(original: Callable[..., object], builder: Any, *args: Any, **kwargs: Any) -> object:
    return _OPERATIONS.get(builder.name) or original(builder, *args, **kwargs)


def _without_probing(kind: Any) -> None:
    """Each builder is asked on import, and fails on a PyTorch that has no CUDA version."""
    kind.is_compatible = lambda builder, *_, **__: builder.name in _OPERATIONS


def _without_compiling(module: ModuleType) -> None:
    wrap(module.OpBuilder, "load", _load)
    module.CUDAOpBuilder.__init_subclass__ = classmethod(_without_probing)
    vars(module)["installed_cuda_version"] = lambda name="": (12, 8)  # there is no nvcc to ask


def _without_nvml(module: ModuleType) -> None:
    """It would ask the machine's own GPUs, which the script is not on, for their free memory."""
    module.CUDA_Accelerator._init_pynvml = lambda _: None


def _load_both(original: Callable[..., object], builder: Any, *args: Any, **kwargs: Any) -> object:
    return with_plain_form(original(builder, *args, **kwargs), _OPERATIONS.get(builder.name))


_BUILDER = "deepspeed.ops.op_builder.builder"
AFTER_IMPORT = {
    _BUILDER: _without_compiling,
    "deepspeed.accelerator.cuda_accelerator": _without_nvml,
}
ON_A_GPU = {_BUILDER: lambda module: wrap(module.OpBuilder, "load", _load_both)}
