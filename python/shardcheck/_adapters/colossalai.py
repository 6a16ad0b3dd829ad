"""ColossalAI's Booster, with any of its plugins."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch.distributed as dist
from torch import Tensor

from .._oracle.watch.models import Pipeline
from .._oracle.watch.observer import Observer
from . import watch

Original = Callable[..., Any]


def _boost(observer: Observer, original: Original, booster: Any, /, *a: Any, **k: Any) -> Any:
    given = inspect.signature(original).bind(booster, *a, **k).arguments
    plugin, pipeline = booster.plugin, None
    if stages := getattr(plugin, "stage_manager", None):
        replica = dist.get_rank(getattr(plugin, "mixed_dp_group", plugin.dp_group))
        pipeline = Pipeline(
            lambda: (replica, stages.is_first_stage(), stages.is_last_stage()), ("stage_index",)
        )
    # With PyTorch's own wrappers the script clips, and may do more.
    is_owned = not type(plugin).__name__.startswith(("Torch", "NoneType"))
    observer.hand_over(given["model"], given.get("optimizer"), is_owned=is_owned, pipeline=pipeline)
    boosted = original(booster, *a, **k)
    if is_owned and boosted[1] is not None:
        kind = type(boosted[1])
        if "is_watched" not in vars(kind):
            kind.is_watched = True
            watch(kind, "backward", _backward)
            watch(kind, "step", _step)
    return boosted


def _backward(
    observer: Observer, original: Original, optimizer: Any, loss: Tensor, *a: Any, **k: Any
) -> Any:
    observer.backward.declare(loss, 1)
    return original(optimizer, loss, *a, **k)


def _first(owner: object, *names: str) -> Any:
    return next((vars(owner)[name] for name in names if name in vars(owner)), None)


def _step(observer: Observer, original: Original, optimizer: Any, /, *a: Any, **k: Any) -> Any:
    mixin = _first(optimizer, "mixed_precision_mixin", "mixed_precision", "mix_precision_mixin")
    scale = getattr(mixin, "loss_scale", None)
    result = original(optimizer, *a, **k)
    if getattr(optimizer, "require_grad_sync", True) and observer.has_gradients:
        max_norm, norm = _first(optimizer, "_clip_grad_norm", "max_norm"), None
        if max_norm and (norm := optimizer.get_grad_norm()) is not None:
            norm = norm / (scale or 1)
        skipped = not observer.step.updates
        observer.end_step(max_norm, norm, skipped, getattr(mixin, "loss_scale", None))
    return result


def _execute_pipeline(observer: Observer, original: Original, /, *a: Any, **k: Any) -> Any:
    call = inspect.signature(original).bind(*a, **k)
    criterion, schedule = call.arguments["criterion"], a[0].plugin.scheduler

    def declaring(*args: Any, **kwargs: Any) -> Tensor:
        loss: Tensor = criterion(*args, **kwargs)
        count = getattr(schedule, "num_microbatches", None) or schedule.num_microbatch
        observer.backward.declare(loss, 1 / count)
        return loss

    call.arguments["criterion"] = declaring
    return original(*call.args, **call.kwargs)


def _booster(module: ModuleType) -> None:
    watch(module.Booster, "boost", _boost)
    watch(module.Booster, "execute_pipeline", _execute_pipeline)


AFTER_IMPORT = {"colossalai.booster.booster": _booster}
