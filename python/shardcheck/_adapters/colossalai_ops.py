"""Stands in for ColossalAI's compiled optimizers."""

from collections.abc import Callable
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

from .._cuda import kernels
from .._oracle.twins import with_plain_form
from .._patching import replace, wrap


class _CpuAdam:
    def __init__(self, *settings: Any) -> None:
        self._decoupled = settings[-1]  # each step gives the rest again

    def step(self, step: int, *arguments: Any) -> None:
        lr, beta1, beta2, eps, decay, corrects, weight, grad, mean, square, divisor = arguments
        tensors, decoupled = (grad, weight, mean, square), self._decoupled
        kernels.adam(tensors, lr, beta1, beta2, eps, step, decoupled, corrects, decay, divisor)


_BY_LOADER = {
    "CPUAdamLoader": SimpleNamespace(CPUAdamOptimizer=_CpuAdam),
    "FusedOptimizerLoader": SimpleNamespace(
        multi_tensor_adam=kernels.multi_tensor_adam,
        multi_tensor_l2norm=kernels.multi_tensor_l2norm,
        multi_tensor_scale=kernels.multi_tensor_scale,
    ),
}


def _without_compiling(module: ModuleType) -> None:
    for loader, plain in _BY_LOADER.items():
        replace(getattr(module, loader), "load", lambda *_, plain=plain, **__: plain)


def _load_both(plain: object, original: Callable[..., object], *a: Any, **k: Any) -> object:
    return with_plain_form(original(*a, **k), plain)


def _beside_the_compiled(module: ModuleType) -> None:
    for loader, plain in _BY_LOADER.items():
        wrap(getattr(module, loader), "load", partial(_load_both, plain))


_LOADERS = "colossalai.kernel.kernel_loader"
AFTER_IMPORT, ON_A_GPU = {_LOADERS: _without_compiling}, {_LOADERS: _beside_the_compiled}
