"""Stands in for ColossalAI's compiled optimizers."""

from types import ModuleType, SimpleNamespace
from typing import Any

from .._cuda import kernels
from .._patching import replace


class _CpuAdam:
    def __init__(self, *settings: Any) -> None:
        self._decoupled = settings[-1]  # each step gives the rest again

    def step(self, step: int, *arguments: Any) -> None:
        lr, beta1, beta2, eps, decay, corrects, weight, grad, mean, square, divisor = arguments
        tensors, decoupled = (grad, weight, mean, square), self._decoupled
        kernels.adam(tensors, lr, beta1, beta2, eps, step, decoupled, corrects, decay, divisor)


def _without_compiling(module: ModuleType) -> None:
    cpu = SimpleNamespace(CPUAdamOptimizer=_CpuAdam)
    fused = SimpleNamespace(
        multi_tensor_adam=kernels.multi_tensor_adam,
        multi_tensor_l2norm=kernels.multi_tensor_l2norm,
        multi_tensor_scale=kernels.multi_tensor_scale,
    )
    replace(module.CPUAdamLoader, "load", lambda *_, **__: cpu)
    replace(module.FusedOptimizerLoader, "load", lambda *_, **__: fused)


STANDS_IN = True
AFTER_IMPORT = {"colossalai.kernel.kernel_loader": _without_compiling}
