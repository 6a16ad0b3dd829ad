"""Follows the steps of torch.optim optimizers, and the batches of loaders, to label calls."""

import weakref
from collections.abc import Callable
from typing import Any

from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .. import _compat
from .._comm.link import Link
from .._patching import wrap


class Steps:
    """One optimizer may step another, as ZeRO's do. Only the outermost counts."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._depth = 0
        self._counts: weakref.WeakKeyDictionary[Optimizer, int] = weakref.WeakKeyDictionary()

    def install(self) -> None:
        wrap(Optimizer, "__init__", self._create)
        wrap(_compat.LoaderIterator, "__next__", self._load)
        register_optimizer_step_pre_hook(self._before)
        register_optimizer_step_post_hook(self._after)

    def _create(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        self._link.step = max(self._link.step, 1)
        original(*args, **kwargs)

    def _load(self, original: Callable[..., object], iterator: object) -> object:
        self._link.batch = 0  # and stays so at the loader's end
        batch = original(iterator)
        self._link.batch = _compat.batches_given(iterator)
        return batch

    def _before(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        self._depth += 1

    def _after(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        self._depth -= 1
        if self._depth > 0:
            return
        # A rank may have several optimizers, each stepped once in a training step.
        self._counts[optimizer] = self._counts.get(optimizer, 1) + 1
        self._link.step = max(self._link.step, self._counts[optimizer])
