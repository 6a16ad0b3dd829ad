"""A model as its author wrote it: without wrappers, without PyTorch's parallelism, without data."""

import contextlib
import copy
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from .. import _compat
from .tensors import has_data, local_part, on_cpu


def unwrapped(module: Module) -> Module:
    for kind in type(module).__mro__:
        if kind.__module__.startswith("torch.") and kind.__name__ in _compat.WRAPPERS:
            return unwrapped(getattr(module, _compat.WRAPPERS[kind.__name__]))
    return module


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


def walk(root: Module, path: str = "") -> Iterator[tuple[str, Module]]:
    """As `named_modules`, with shared modules under each of their names, and no wrappers."""
    root = unwrapped(root)
    yield path, root
    for name, child in _compat.children_of(root).items():
        if child is not None:
            yield from walk(child, join(path, name))


def parameters(root: Module) -> Iterator[tuple[str, Parameter]]:
    for path, module in walk(root):
        for name, parameter in _compat.parameters_of(module).items():
            if parameter is not None:
                yield join(path, name), parameter


def buffers(root: Module, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for path, module in walk(root, prefix):
        for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
            yield join(path, name), buffer


def plain_copy(
    root: Module, known: Mapping[int, Any] | None = None
) -> tuple[Module, dict[int, Any]]:
    """Also returns each module's and parameter's copy, by id. `known` is that of earlier copies."""
    copies = dict(known or {})
    modules = [m for m in _reachable(root, copies) if m is unwrapped(m)]
    for module in modules:
        copies[id(module)] = object.__new__(_own_class(module))
        for parameter in module.parameters(recurse=False):
            copies.setdefault(id(parameter), Parameter(torch.empty(0), parameter.requires_grad))
    memo = dict(copies)
    for module in modules:
        for child in module.children():
            memo[id(child)] = copies[id(unwrapped(child))]
        for buffer in module.buffers(recurse=False):
            values = on_cpu(local_part(buffer)).clone() if has_data(buffer) else torch.empty(0)
            memo[id(buffer)] = values
    for module in modules:
        for name, value in vars(module).items():
            if name in _compat.HOOK_TABLES:
                value = type(value)((k, h) for k, h in value.items() if not _is_parallelism(h))
            elif _is_parallelism(value):
                continue
            with contextlib.suppress(Exception):  # what cannot be copied is shared
                value = copy.deepcopy(value, memo)
            vars(copies[id(module)])[name] = value
    return copies[id(unwrapped(root))], copies


def _reachable(root: Module, known: Mapping[int, object]) -> list[Module]:
    found: dict[int, Module] = {}
    pending = [root]
    while pending:
        module = pending.pop()
        if id(module) not in found and id(module) not in known:
            found[id(module)] = module
            pending += module.children()
    return list(found.values())


def _own_class(module: Module) -> type:
    """`fully_shard` and `replicate` put a class of theirs in front of the module's."""
    kind = type(module)
    while len(kind.__bases__) == 2 and kind.__bases__[0].__module__.startswith("torch.distributed"):
        kind = kind.__bases__[1]
    return kind


def _is_parallelism(value: object) -> bool:
    """Whether it is a hook or a state that torch.distributed or a compiler put on a module."""
    if isinstance(value, dict):
        return any(isinstance(state, _compat.ComposableState) for state in value.values())
    if isinstance(value, functools.partial):
        value = value.func
    owner = getattr(value, "__module__", None) if callable(value) else None
    return isinstance(owner, str) and owner.startswith("torch.distributed")
