"""One module for each training framework, which `install` finds by itself.

Its `AFTER_IMPORT` says, for modules of the framework, what to do once the script imports them. It
must not import the framework itself, which may be absent. One that stands in for a GPU has an
`ON_A_GPU` too, which takes its place on a real one.
"""

import functools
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
misfits: list[str] = []  # why an adapter could not be applied


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for patch in _after_import[self.name]:
            _apply(patch, module)


def _apply(patch: Callable[[ModuleType], None], module: ModuleType) -> None:
    try:
        patch(module)
    except AttributeError as error:  # the script itself may run all the same
        misfits.append(f"shardcheck does not know this version of {module.__name__} ({error})")


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _after_import else None
        if spec is not None and spec.origin is not None:
            spec.loader = _Loader(name, spec.origin)
        return spec


def install(has_gpus: bool) -> None:
    for found in pkgutil.iter_modules(__path__, f"{__name__}."):
        adapter = importlib.import_module(found.name)
        patches = adapter.AFTER_IMPORT
        for name, patch in (getattr(adapter, "ON_A_GPU", patches) if has_gpus else patches).items():
            _after_import.setdefault(name, []).append(patch)
            if name in sys.modules:  # a part of PyTorch
                _apply(patch, sys.modules[name])
    sys.meta_path.insert(0, _Finder())


def watch(owner: object, name: str, around: Callable[..., Any]) -> Callable[..., Any]:
    """Under --oracle, makes `owner.name(...)` call `around(observer, original, ...)`.

    If `around` fails and `original` does not, the comparison ends and the script goes on.
    """

    def either(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        observer, results, is_inside = shardcheck._observer, [], False
        if observer is None or not observer.is_watching():
            return original(*args, **kwargs)

        @functools.wraps(original)
        def followed(*a: Any, **k: Any) -> Any:
            nonlocal is_inside
            is_inside = True
            results.append(original(*a, **k))
            is_inside = False
            return results[-1]

        try:
            return around(observer, followed, *args, **kwargs)
        except Exception as error:
            if is_inside:
                raise
            observer.give_up(error)
        return results[-1] if results else original(*args, **kwargs)

    return wrap(owner, name, either)
