"""Takes a wrong gradient apart, by running the step's passes again on each replica's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .._compat import tree_leaves, tree_map_only
from .record import Moments, moments_of, same_moments
from .shards import shard_of

_MOST_KEPT_BYTES = 256 << 20


@dataclass
class _Pass:
    model: nn.Module
    inputs: Any  # positional and keyword arguments
    autocast: torch.dtype | None
    output_gradients: dict[int, Tensor] = field(default_factory=dict)  # by leaf


class Passes:
    """The forward passes of one step."""

    def __init__(self) -> None:
        self._passes: list[_Pass] = []
        self._kept_bytes = 0

    def add(self, model: nn.Module, inputs: object, output: object) -> None:
        autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        inputs = tree_map_only(Tensor, lambda t: t.detach().requires_grad_(t.requires_grad), inputs)
        self._passes.append(_Pass(model, inputs, autocast))
        for index, leaf in enumerate(tree_leaves(output)):
            if isinstance(leaf, Tensor) and leaf.grad_fn is not None:
                leaf.register_hook(partial(self._keep, self._passes[-1], index))

    def _keep(self, forward: _Pass, index: int, gradient: Tensor | None) -> None:
        if gradient is not None:
            self._kept_bytes += gradient.numel() * gradient.element_size()
            if self._kept_bytes <= _MOST_KEPT_BYTES:
                forward.output_gradients[index] = gradient.clone()

    def contributions(self, parameter: Tensor, replicas: Sequence[Moments]) -> list[Tensor]:
        """To the parameter's gradient: that of each replica, then that of each microbatch.

        Empty unless equal parts of the batch are the replicas' data. Gradients are overwritten.
        """
        passes = [forward for forward in self._passes if forward.output_gradients]
        count = len(replicas)
        for index, moments in enumerate(replicas):
            rows = [_rows(forward.inputs, index, count) for forward in self._passes]
            if not passes or not same_moments(moments_of(rows), moments):
                return []
        replays = [_replay(each, i, count, parameter) for each in passes for i in range(count)]
        terms = torch.stack(replays).view(len(passes), count, -1)
        return [*terms.sum(0), *terms.sum(1)]


def _rows(tree: Any, index: int, count: int) -> Any:
    return tree_map_only(Tensor, lambda t: t.tensor_split(count)[index] if t.dim() else t, tree)


def _replay(forward: _Pass, index: int, count: int, parameter: Tensor) -> Tensor:
    args, kwargs = _rows(forward.inputs, index, count)
    gradients = _rows(forward.output_gradients, index, count)
    # The gradient of any other output would count what a loss among them has sent back already.
    losses = {leaf: gradient for leaf, gradient in gradients.items() if gradient.dim() == 0}
    gradients = losses or gradients
    parameter.grad = None
    with torch.enable_grad():
        with torch.autocast("cpu", forward.autocast, enabled=forward.autocast is not None):
            outputs = tree_leaves(forward.model(*args, **kwargs))
        torch.autograd.backward([outputs[leaf] for leaf in gradients], list(gradients.values()))
    term = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    return shard_of(term).values.to(torch.float64, copy=True).flatten()
