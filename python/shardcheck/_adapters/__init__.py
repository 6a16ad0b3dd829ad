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

_after_import: dict[str, Callable[[ModuleType], None]] = {}


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _after_import[self.name](module)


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
        _after_import.update(importlib.import_module(adapter.name).AFTER_IMPORT)
    for name in _after_import.keys() & sys.modules.keys():  # parts of PyTorch
        _after_import[name](sys.modules[name])
    sys.meta_path.insert(0, _Finder())
