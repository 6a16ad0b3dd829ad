"""Lightning starts its own ranks unless torchrun has. Here they are simulated either way."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._launch.spawn import launcher
from .._patching import wrap

Original = Callable[..., Any]


def _ask_for_ranks(processes: int, nodes: int) -> None:
    if launcher.is_alone and processes * nodes > 1:
        launcher.run_again_as(processes, nodes)


def _scripts(module: ModuleType) -> None:
    def launch(original: Original, own: Any, /, *args: Any, **kwargs: Any) -> Any:
        _ask_for_ranks(own.num_processes, own.num_nodes)
        return original(own, *args, **kwargs)

    wrap(module._SubprocessScriptLauncher, "launch", launch)


def _functions(module: ModuleType) -> None:
    def launch(_: Original, own: Any, function: Original, /, *args: Any, **kwargs: Any) -> Any:
        _ask_for_ranks(own._strategy.num_processes, own._strategy.num_nodes)
        kwargs.pop("trainer", None)
        return function(*args, **kwargs)

    wrap(module._MultiProcessingLauncher, "launch", launch)


def _devices(module: ModuleType) -> None:
    def as_many_as_asked(original: Original, gpus: list[int], *args: Any, **kwargs: Any) -> Any:
        return gpus if launcher.is_alone else original(gpus, *args, **kwargs)

    wrap(module, "_sanitize_gpu_ids", as_many_as_asked)


_FABRIC = ("lightning.fabric", "lightning_fabric")
_ALL = (*_FABRIC, "lightning.pytorch", "pytorch_lightning")

AFTER_IMPORT = {
    **{f"{package}.strategies.launchers.subprocess_script": _scripts for package in _ALL},
    **{f"{package}.strategies.launchers.multiprocessing": _functions for package in _ALL},
    **{f"{package}.utilities.device_parser": _devices for package in _FABRIC},
}
