"""What PyTorch does to gradients before the step: clipping, and loss scaling."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.amp import GradScaler

import shardcheck

from ... import _compat
from ..._patching import wrap
from ..journal import Clip
from ..tensors import is_sharded, replicated
from . import sites

if TYPE_CHECKING:
    from .observer import Observer

_EPSILON_NOTE = (
    "PyTorch before 2.10 adds clipping's epsilon to each rank's part of a DTensor's norm; "
    "--oracle added it once"
)


class Clipping:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._norm_type = 2.0

    def install(self) -> None:
        follow_scaler(GradScaler)
        utils = torch.nn.utils
        utils.get_total_norm = wrap(utils.clip_grad, _compat.TOTAL_NORM, self._total_norm)
        utils.clip_grads_with_norm_ = wrap(utils.clip_grad, _compat.CLIP_BY_NORM, self._clip)

    def note_clip(self, parameters: Iterable[Tensor], max_norm: float, kind: float) -> Clip | None:
        """Call it before the gradients change, and give the result its norm."""
        observer = self._observer
        if not observer.is_watching() or math.isinf(max_norm):  # only a way to measure
            return None
        clip = Clip(float(max_norm), float(kind), None, sites.script_line(), {})
        with observer.aside():
            tensors = ((each, observer.layouts.of_stepped(each)) for each in parameters)
            clip.before = observer.optimizers.gradients(tensors)
            if any(clip.before.keys() & (other.before or {}) for other in observer.step.clips):
                observer.step.edited_at = clip.site
            observer.step.clips.append(clip)
        return clip

    def note_norm(self, clip: Clip | None, norm: Tensor) -> None:
        if clip is not None:
            with self._observer.aside():
                clip.norm = self._observer.layouts.shard(norm)

    def _total_norm(
        self, original: Callable[..., Tensor], tensors: Any, norm_type: float = 2, *a: Any, **k: Any
    ) -> Tensor:
        self._norm_type = norm_type
        return original(tensors, norm_type, *a, **k)

    def _clip(
        self,
        original: Callable[..., None],
        parameters: Tensor | Iterable[Tensor],
        max_norm: float,
        total_norm: Tensor,
        *a: Any,
        **k: Any,
    ) -> None:
        parameters = [parameters] if isinstance(parameters, Tensor) else list(parameters)
        self.note_norm(self.note_clip(parameters, max_norm, self._norm_type), total_norm)
        if is_sharded(total_norm) and torch.__version__ < "2.10":  # or it would hide all else
            self._observer.note(_EPSILON_NOTE)
            total_norm = replicated(total_norm)
        original(parameters, max_norm, total_norm, *a, **k)


def follow_scaler(kind: type[GradScaler]) -> None:
    def scale(original: Callable[..., Any], scaler: GradScaler, outputs: Any) -> Any:
        if (
            (watcher := shardcheck._observer)
            and scaler.is_enabled()
            and isinstance(outputs, Tensor)
        ):
            watcher.backward.declare(outputs, watcher.backward.weight)
        return original(scaler, outputs)

    def update(original: Callable[..., None], scaler: GradScaler, *a: Any, **k: Any) -> None:
        original(scaler, *a, **k)
        if (watcher := shardcheck._observer) and scaler.is_enabled():
            watcher.note_loss_scale(scaler.get_scale())

    wrap(kind, "scale", scale)
    wrap(kind, "update", update)
