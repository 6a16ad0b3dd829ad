"""Tells the program which of DDP's parameters a backward pass left without a gradient."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from .. import _compat
from .._patching import wrap
from .link import Link

# Taken before the oracle wraps it.
_register_hook: Callable[..., object] = Tensor.register_post_accumulate_grad_hook


class UnusedParameters:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._names = weakref.WeakKeyDictionary[DistributedDataParallel, list[str]]()
        self._reached = weakref.WeakKeyDictionary[DistributedDataParallel, set[str]]()
        self._told: list[str] = []
        self._is_due = False

    def install(self) -> None:
        wrap(DistributedDataParallel, "forward", self._forward)

    def _forward(self, original: Callable[..., Any], model: Any, /, *a: Any, **k: Any) -> Any:
        expects_all = not model.find_unused_parameters and not model.static_graph
        if expects_all and torch.is_grad_enabled() and model.require_backward_grad_sync:
            if model not in self._names:
                self._watch(model)
            self._reached[model] = set()
        return original(model, *a, **k)

    def _watch(self, model: DistributedDataParallel) -> None:
        self._names[model] = []
        for name, parameter in model.module.named_parameters():
            if (
                parameter.requires_grad
                and parameter.is_leaf
                and name not in model.parameters_to_ignore
            ):
                self._names[model].append(name)
                _register_hook(parameter, functools.partial(self._reach, weakref.ref(model), name))

    def _reach(self, owner: Callable[[], Any], name: str, parameter: Tensor) -> None:
        if (model := owner()) is not None and model in self._reached:
            self._reached[model].add(name)
            if not self._is_due:  # ahead of the callbacks in which DDP's reductions are awaited
                self._is_due = True
                _compat.queue_autograd_callback(self._tell)

    def _tell(self) -> None:
        self._is_due = False
        unused = [
            name
            for model, reached in self._reached.items()
            for name in self._names[model]
            if reached and name not in reached
        ]
        if unused != self._told:
            self._told = unused
            self._link.tell("unused", frames=(), parameters=unused)
