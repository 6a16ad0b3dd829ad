"""The ranks' batches and random numbers, as the rerun is given them."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ... import _compat
from ..batches import join, same
from ..run import Run
from .feeds import END, Feeds

if TYPE_CHECKING:
    from .rerun import Rerun


class RanksFeeds(Feeds):
    """Gives the replicas' batches joined, or in turn, for a script that then accumulates more."""

    def __init__(self, rerun: Rerun, batches: str) -> None:
        super().__init__(rerun)
        self._rerun = rerun
        self._batches = batches
        self._streams: dict[object, Iterator[list[bytes]]] = {}
        self.replicas: list[int] = []  # a rank of each, once a loader has told them apart
        self.was_padded = False  # some batch so far
        self._given = collections.Counter[object]()  # batches, by key

    @property
    def _ranks(self) -> Run:
        return self._rerun.ranks

    def batch(self, key: object, load: Callable[[], object], iterator: object) -> object:
        parts = self._next_parts(key, finds_replicas=True)
        if not parts:
            return load()
        if END in parts:
            raise StopIteration
        self._given[key] += 1
        try:
            return join([self._ranks.spool.unpack(part) for part in parts])
        except (RuntimeError, ValueError):  # each is padded in its own way
            if (indices := self._indices(key, self._given[key] - 1)) is None:
                raise
        self.was_padded = True
        with self.observer.paused():
            return _compat.collated(iterator, indices)

    def _indices(self, key: object, number: int) -> list[int] | None:
        """Of the samples in each replica's batch."""
        summaries = (self._ranks.summaries[rank] for rank in self.replicas)
        samplings = [s for each in summaries for s in each.samplings.values() if s.feed == key]
        batches = [each.batches[number] for each in samplings if number < len(each.batches)]
        is_whole = len(batches) == len(self.replicas)
        return [index for batch in batches for index in batch] if is_whole else None

    def length(self, key: object, own: int) -> int:
        theirs = self._ranks.summaries[0].feeds.get(key)
        return self._ranks.spool.unpack(theirs[0]) if theirs and self._batches == "joined" else own

    def draw(self, op: str, values: Tensor, may_grow: bool) -> Tensor:
        step, in_pass = self.observer.step, self.observer.passes.current is not None
        fed = self._joined_draws(op, values, may_grow, in_pass)
        # What is drawn before the first pass shows in its inputs.
        step.is_random |= in_pass or (fed is values and bool(step.passes))
        if fed is values and may_grow:  # but not if it only moves them about, as a flip does
            self.observer.randomness.note_choice()
        return fed

    def _joined_draws(self, op: str, values: Tensor, may_grow: bool, in_pass: bool) -> Tensor:
        is_fed = not in_pass or self._batches == "joined"
        packed = self._next_parts(self.draw_key(op)) if is_fed else []
        parts = [self._ranks.spool.unpack(part).to(values.dtype) for part in packed]
        if not parts:
            return values
        if parts[0].shape == values.shape and all(same(parts[0], part) for part in parts):
            return parts[0].clone()  # type: ignore[no-any-return]
        if parts[0].shape == values.shape and values.dim() and may_grow:
            is_batch = not in_pass and not self.replicas
            return torch.cat(parts) if is_batch else values
        if all(p.dim() == values.dim() and p.shape == parts[0].shape for p in parts):
            joins = (torch.cat(parts, dim) for dim in range(values.dim()))
            return next((joined for joined in joins if joined.shape == values.shape), values)
        return values

    def _next_parts(self, key: object, finds_replicas: bool = False) -> list[bytes]:
        if self._batches == "own":
            return []
        if key not in self._streams:
            streams = {
                r: s.feeds[key] for r, s in enumerate(self._ranks.summaries) if key in s.feeds
            }
            ranks = [rank for rank in self.replicas if rank in streams]
            if finds_replicas or not ranks:
                ranks = self._distinct(streams)
            if finds_replicas and len(ranks) > len(self.replicas):
                self.replicas = ranks
            self.observer.summary.was_fed |= len(ranks) > 1
            rounds = (list(parts) for parts in zip(*(streams[r] for r in ranks), strict=False))
            turns = ([part] for parts in rounds for part in parts)
            self._streams[key] = turns if self._batches == "in_turn" else rounds
        return next(self._streams[key], [])

    def _distinct(self, streams: dict[int, list[bytes]]) -> list[int]:
        """Ranks that were fed alike, as tensor-parallel ones are, count once."""
        unpack, ranks = self._ranks.spool.unpack, list[int]()

        def alike(a: bytes, b: bytes) -> bool:
            return a == b or (END not in (a, b) and same(unpack(a), unpack(b)))

        for rank, stream in streams.items():
            if not any(all(map(alike, stream, streams[other])) for other in ranks):
                ranks.append(rank)
        return ranks
