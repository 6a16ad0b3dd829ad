"""Stands in for ColossalAI's compiled optimizers, and for its second random generator."""

from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor

from .._cuda import kernels
from .._patching import replace, wrap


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


def _as_on_a_gpu(module: ModuleType) -> None:
    """For bf16 gradients HybridAdam's CPU branch drops `div_scale`, which holds the clipping."""

    def step(
        original: Callable[..., Any], optimizer: Any, closure: Any = None, div_scale: float = -1
    ) -> Any:
        optimizer.shardcheck_divisor = div_scale
        return original(optimizer, closure, div_scale)

    def update(optimizer: Any, weight: Tensor, grad: Tensor, *arguments: Any) -> None:
        mean, square, lr, beta1, beta2, eps, decay, *_, decoupled = arguments
        group, param = next(
            (group, param)
            for group in optimizer.param_groups
            for param in group["params"]
            if optimizer.state.get(param, {}).get("exp_avg") is mean
        )
        count, corrects = optimizer.state[param]["step"], group["bias_correction"]
        settings = (lr, beta1, beta2, eps, count, decoupled, corrects, decay)
        kernels.adam((grad, weight, mean, square), *settings, optimizer.shardcheck_divisor)

    wrap(module.HybridAdam, "step", step)
    replace(module.HybridAdam, "torch_adam_update", update)


def _with_one_generator(module: ModuleType) -> None:
    """Forking it twice, as the device's and as the CPU's, would restore the wrong state."""
    wrap(module.Randomizer, "fork_rng", lambda original, randomizer, *_, **__: original(randomizer))


AFTER_IMPORT = {
    "colossalai.shardformer.layer.utils": _with_one_generator,
    "colossalai.kernel.kernel_loader": _without_compiling,
    "colossalai.nn.optimizer.hybrid_adam": _as_on_a_gpu,
}
