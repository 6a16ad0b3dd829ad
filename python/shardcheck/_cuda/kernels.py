"""The arithmetic of frameworks' compiled optimizers, in plain tensor operations.

As in the kernels, it is done in at least 32 bits, and rounded once when it is stored.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

TensorLists = Sequence[Sequence[Tensor]]


def widened(*tensors: Tensor) -> list[Tensor]:
    """Flat, since kernels see memory and no shapes."""
    return [t.detach().flatten().to(torch.promote_types(t.dtype, torch.float32)) for t in tensors]


def store(*pairs: tuple[Tensor, Tensor]) -> None:
    for target, value in pairs:
        target.detach().copy_(value.view(target.shape))


def moments(grad: Tensor, mean: Tensor, square: Tensor, betas: Sequence[float]) -> list[Tensor]:
    """Advances Adam's two running means, and returns them as they were before rounding."""
    old_mean, old_square = widened(mean, square)
    new_mean = betas[0] * old_mean + (1 - betas[0]) * grad
    new_square = betas[1] * old_square + (1 - betas[1]) * grad * grad
    store((mean, new_mean), (square, new_square))
    return [new_mean, new_square]


def adam(
    tensors: Sequence[Tensor],  # the gradient, the weight and the two moments
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
    decoupled: int,
    bias_correction: int,
    decay: float,
    divisor: float = -1,  # of the gradient, if positive
) -> None:
    grad, weight = widened(*tensors[:2])
    if divisor > 0:
        grad = grad / divisor
    if decay and not decoupled:
        grad = grad + decay * weight
    mean, square = moments(grad, tensors[2], tensors[3], (beta1, beta2))
    if bias_correction:
        mean, square = mean / (1 - beta1**step), square / (1 - beta2**step)
    update = mean / (square.sqrt() + eps)
    if decay and decoupled:
        update = update + decay * weight
    store((tensors[1], weight - lr * update))


def multi_tensor_adam(chunk: int, overflow: Tensor, lists: TensorLists, *settings: Any) -> None:
    for tensors in zip(*lists, strict=True):
        adam(tensors, *settings)


def multi_tensor_l2norm(
    chunk: int, overflow: Tensor, lists: TensorLists, per_tensor: bool = False
) -> tuple[Tensor, Tensor]:
    norms = torch.stack([each.norm() for each in widened(*lists[0])])
    _flag_overflow(overflow, norms)
    return norms.norm().reshape(1), norms if per_tensor else norms[:0]


def multi_tensor_scale(chunk: int, overflow: Tensor, lists: TensorLists, scale: float) -> None:
    for value, target in zip(widened(*lists[0]), lists[1], strict=True):
        _flag_overflow(overflow, value)
        store((target, value * scale))


def _flag_overflow(overflow: Tensor, values: Tensor) -> None:
    if not values.isfinite().all():
        overflow.fill_(1)
