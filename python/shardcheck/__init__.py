"""What a script can tell `shardcheck torch --oracle` that it cannot see for itself.

Without `--oracle`, and under torchrun, these calls do nothing. See docs/pytorch-oracle.md.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module
    from torch.optim import Optimizer

    from ._oracle.watch.observer import Observer

__all__ = ["batch", "end_step", "hand_over", "loss", "reference", "shard"]

_observer: Observer | None = None


def hand_over(model: Module, optimizer: Optimizer | None = None) -> None:
    """Declares that a framework is about to take the plain model, and perhaps its optimizer.

    Gradients are then held to the mean over the replicas.
    """
    if _observer is not None:
        _observer.hand_over(model, optimizer)
        _observer.summary.is_a_framework = True


def loss(value: Tensor, weight: float = 1.0) -> None:
    """Declares the loss before a framework scales it, and how much it should count in the step."""
    if _observer is not None:
        _observer.backward.declare(value, weight)


def end_step(
    *,
    max_norm: float | None = None,
    norm: float | Tensor | None = None,
    skipped: bool = False,
    loss_scale: float | None = None,
) -> None:
    """Declares that a framework has finished a training step, or `skipped` it for overflow.

    `max_norm` is the limit that it should have clipped to, `norm` the unscaled norm that it took,
    and `loss_scale` the scale for the next step.
    """
    if _observer is not None:
        _observer.end_step(max_norm, norm, skipped, loss_scale)


def shard(
    name: str, tensor: Tensor, *, step: int, shape: Sequence[int] | None = None, offset: int = 0
) -> None:
    """Declares that `tensor` now holds the elements of `name` from `offset` on, when flattened.

    `shape` is that of the whole tensor, by default `tensor`'s own. Elements past its end are taken
    for padding. Steps count from 1; step 0 is the start.

    In the single process, `tensor` is the whole of what the ranks should hold. If they do, it is
    overwritten with their values, so that rounding does not build up from step to step.
    """
    if _observer is not None:
        _observer.declare(name, tensor, step, shape, offset)


def batch(*tensors: Tensor, dp_rank: int) -> None:
    """Declares this rank's part of the next batch. Parts are joined along dimension 0."""
    if _observer is not None:
        _observer.declare_batch(tensors, dp_rank)


def reference(train: Callable[[Iterator[tuple[Tensor, ...]]], object]) -> None:
    """Declares the same training on one device. `train` is given the joined batches.

    The single process runs the script up to this call, runs `train`, and stops.
    """
    if _observer is not None:
        _observer.declare_reference(train)
