"""One module for each training framework, which `install` finds by itself.

Its `AFTER_IMPORT` says, for modules of the framework, what to do once the script imports them. It
must not import the framework itself, which may be absent.
"""

import importlib
import pkgutil
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

import shardcheck

from .._patching import wrap

_after_import: dict[str, list[Callable[[ModuleType], None]]] = {}


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for patch in _after_import[self.name]:
            patch(module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _after_import else None
        if spec is not None and spec.origin is not None:
            spec.loader = _Loader(name, spec.origin)
        return spec


def install() -> None:
    for adapter in pkgutil.iter_modules(__path__, f"{__name__}."):
        for name, patch in importlib.import_module(adapter.name).AFTER_IMPORT.items():
            _after_import.setdefault(name, []).append(patch)
            if name in sys.modules:  # a part of PyTorch
                patch(sys.modules[name])
    sys.meta_path.insert(0, _Finder())


def watch(owner: object, name: str, around: Callable[..., Any]) -> Callable[..., Any]:
    """Under --oracle, makes `owner.name(...)` call `around(observer, original, ...)`."""

    def either(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if shardcheck._observer is None or not shardcheck._observer.is_watching():
            return original(*args, **kwargs)
        return around(shardcheck._observer, original, *args, **kwargs)

    return wrap(owner, name, either)
