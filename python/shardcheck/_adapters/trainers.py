"""Libraries that drive the frameworks: accelerate and so Trainer, Lightning, and torchtitan."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch.nn import Module

from .._oracle.watch.observer import Observer
from .._oracle.watch.rerun import Rerun
from .._patching import wrap
from . import watch

Original = Callable[..., Any]


def _taking(observer: Observer, original: Original, owner: Any, /, *a: Any, **k: Any) -> Any:
    """Before a library puts its casts and wrappers around the model's `forward`."""
    for model in (each for each in (*a, *k.values()) if isinstance(each, Module)):
        if any(parameter.requires_grad for parameter in model.parameters()):
            observer.hand_over(model, is_owned=False)
    return original(owner, *a, **k)


def _accelerate(module: ModuleType) -> None:
    watch(module.Accelerator, "prepare_model", _taking)


def _on_one_device(observer: Observer, original: Original, /, *a: Any, **k: Any) -> None:
    original(*a, **k | ({"devices": 1, "num_nodes": 1} if isinstance(observer, Rerun) else {}))


def _fabric(module: ModuleType) -> None:
    for name in ("setup", "setup_module"):
        watch(module.Fabric, name, _taking)
    watch(module.Fabric, "__init__", _on_one_device)


def _trainer(module: ModuleType) -> None:
    watch(module.Trainer, "__init__", _on_one_device)


def _lightning(module: ModuleType) -> None:
    def keep_out(
        observer: Observer, original: Original, model: Module, /, *a: Any, **k: Any
    ) -> None:
        original(model, *a, **k)
        observer.models.holders.add(type(model))  # its `forward` is redirected to `training_step`

    watch(module.LightningModule, "__init__", keep_out)


def _torchtitan(module: ModuleType) -> None:
    def validate(observer: Observer, original: Original, degrees: Any) -> None:
        if isinstance(observer, Rerun):
            vars(degrees).update(dict.fromkeys(_DEGREES, 1))
        original(degrees)

    watch(module.ParallelDims, "__post_init__", validate)


def _torchtitan_arguments(module: ModuleType) -> None:
    """Its default is `sys.argv` as it was on import, which may have been before the fork."""

    def parse(original: Original, manager: object, args: list[str] | None = None) -> Any:
        return original(manager, sys.argv[1:] if args is None else args)

    wrap(module.ConfigManager, "parse_args", parse)


_DEGREES = ("dp_replicate", "dp_shard", "cp", "tp", "pp", "ep", "etp")

AFTER_IMPORT = {
    "accelerate.accelerator": _accelerate,
    "lightning.fabric.fabric": _fabric,
    "lightning_fabric.fabric": _fabric,
    "lightning.pytorch.core.module": _lightning,
    "pytorch_lightning.core.module": _lightning,
    "lightning.pytorch.trainer.trainer": _trainer,
    "pytorch_lightning.trainer.trainer": _trainer,
    "torchtitan.distributed.parallel_dims": _torchtitan,
    "torchtitan.config.manager": _torchtitan_arguments,
}
