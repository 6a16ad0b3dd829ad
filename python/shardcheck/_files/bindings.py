"""Reaches the names that were bound before the patches, as by `from os import remove`."""

import importlib
import io
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any

_unconcerned: set[str] = set()  # modules


def survey(functions: Iterable[object]) -> None:
    """Notes the modules that have none of `functions`. A fork would copy every page to find out."""
    concerned = {name for name, _ in _holders(set(map(id, functions)))}
    _unconcerned.update(sys.modules.keys() - concerned)


def rebind(new: dict[int, Callable[..., Any]]) -> None:
    """`new` has each replacement under the id of its original."""
    for _, names in _holders(new.keys()):
        names.update({n: new[id(value)] for n, value in names.items() if id(value) in new})
    # Depending on the release, these keep functions of `os` in classes and in default arguments.
    for module in map(importlib.import_module, ("pathlib", "glob", "tempfile")):
        for owner in [each for each in vars(module).values() if isinstance(each, type)]:
            for name, member in list(vars(owner).items()):
                function = member.__func__ if isinstance(member, staticmethod) else member
                if id(function) in new:
                    setattr(owner, name, staticmethod(new[id(function)]))
                elif isinstance(function, types.FunctionType) and function.__defaults__:
                    function.__defaults__ = tuple(new.get(id(d), d) for d in function.__defaults__)


def _holders(ids: Set[int]) -> Iterator[tuple[str, dict[str, Any]]]:
    native = (sys.modules["posix"], sys.modules[io.FileIO.__module__])
    for name in sys.modules.keys() - _unconcerned:
        module = sys.modules.get(name)
        if issubclass(type(module), types.ModuleType) and module not in native:
            names = object.__getattribute__(module, "__dict__")  # which wakes no lazy module
            if not ids.isdisjoint(map(id, names.values())):
                yield name, names
