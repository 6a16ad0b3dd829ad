"""Where a script's data comes from: loaders, and random numbers."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sized
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler, WeightedRandomSampler
from torch.utils.weak import WeakIdKeyDictionary

from ... import _compat
from ..._patching import wrap
from ..journal import Sampling
from . import sites

if TYPE_CHECKING:
    from .observer import Observer

END = b""  # of a pass over a loader


class Feeds:
    """Writes them down, each under its place in the script."""

    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self._passes: collections.Counter[object] = collections.Counter()
        self._keys = WeakIdKeyDictionary()  # of iterators
        self._datasets: dict[object, dict[int, object]] = {}  # by place, then by id
        self._samplings = WeakIdKeyDictionary()

    def install(self) -> None:
        wrap(_compat.LoaderIterator, "__next__", self._next)
        wrap(_compat.LoaderIterator, _compat.NEXT_INDICES, self._next_indices)
        wrap(DataLoader, "__len__", self._length)

    def batch(self, key: object, load: Callable[[], object], iterator: object) -> object:
        try:
            batch = load()
        except StopIteration:
            self.observer.summary.feeds.setdefault(key, []).append(END)
            raise
        if sampling := self._samplings.get(iterator):
            sampling.feed = key
        self._keep(key, batch)
        return batch

    def length(self, key: object, own: int) -> int:
        self._keep(key, own)
        return own

    def draw(self, op: str, values: Tensor, may_grow: bool) -> Tensor:
        self._keep(self.draw_key(op), values)
        return values

    def draw_key(self, op: str) -> object:
        return "draw", op, sites.script_stack()[:1], self.observer.was_grad_enabled

    def _keep(self, key: object, value: object) -> None:
        with self.observer.aside():
            try:
                packed = self.observer.spool.pack(value)
            except OSError:
                raise
            except Exception:  # the rerun then has other data, and is not used
                return
            self.observer.summary.feeds.setdefault(key, []).append(packed)

    def _numbered(self, kind: str) -> object:
        place = kind, sites.script_stack()
        self._passes[place] += 1
        return *place, self._passes[place]

    def _next(self, original: Callable[..., object], iterator: object) -> object:
        if not self.observer.is_watching():
            return original(iterator)

        def load() -> object:
            with self.observer.paused():  # what a dataset draws is a part of its batch
                return original(iterator)

        if iterator not in self._keys:
            if not self.observer.summary.models:  # what was drawn so far has made the data
                self.observer.randomness.forget_choices()
            self._keys[iterator] = self._numbered("batch")
        try:
            return self.batch(self._keys[iterator], load, iterator)
        except StopIteration:
            del self._keys[iterator]
            self._samplings.pop(iterator, None)
            raise

    def _length(self, original: Callable[..., int], loader: DataLoader[Any]) -> int:
        own = original(loader)
        if not self.observer.is_watching():
            return own
        place = sites.script_stack()  # a trainer asks all its loaders from one line of the script
        datasets = self._datasets.setdefault(place, {})
        datasets[id(loader.dataset)] = loader.dataset
        return self.length(("length", place, list(datasets).index(id(loader.dataset))), own)

    def _next_indices(self, original: Callable[..., Any], iterator: object) -> Any:
        indices = original(iterator)
        if self.observer.is_recording and isinstance(indices, list):
            if iterator not in self._samplings:
                self._samplings[iterator] = self._sampling(iterator)
            if self._samplings[iterator] and all(isinstance(i, int) for i in indices):
                self._samplings[iterator].batches.append(list(indices))
        return indices

    def _sampling(self, iterator: object) -> Sampling | None:
        dataset, sampler = _compat.loader_parts(iterator)
        if not isinstance(dataset, Sized) or not isinstance(sampler, Sized):
            return None
        try:
            inner = getattr(sampler, "sampler", None)
            is_partition = not isinstance(inner, RandomSampler | WeightedRandomSampler)
            share = None
            if isinstance(inner, DistributedSampler):
                share = getattr(inner, "rank", 0), getattr(inner, "num_replicas", 1)
            sampling = Sampling(
                sites.script_line(), len(dataset), len(sampler), is_partition, share
            )
        except TypeError:  # of an iterable dataset
            return None
        self.observer.summary.samplings[self._numbered("sampling")] = sampling
        return sampling
