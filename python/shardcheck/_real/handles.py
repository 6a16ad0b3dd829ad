"""Follows the works that Python is given: the script may use their buffers once it has waited."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from .. import _compat
from .._comm.calls import Flight
from .._comm.group import Group
from .._patching import wrap
from .early_access import EarlyAccess
from .network import WatchedNetwork
from .operators import call_library

Original = Callable[..., Any]


class Handles:
    def __init__(self, shadow_of: Callable[[dist.ProcessGroup], Group | None]) -> None:
        self._shadow_of = shadow_of
        self._flights = weakref.WeakKeyDictionary[dist.Work, list[Flight]]()
        # Receives that cannot be recorded until they know their source.
        self._from_anyone = weakref.WeakKeyDictionary[dist.Work, tuple[Group, Any, int]]()

    def connect(self, network: WatchedNetwork) -> None:
        self._network, self._early_access = network, EarlyAccess(network)
        for owner in (torch.cuda, torch.accelerator):
            wrap(owner, "synchronize", self._synchronize)

    def install(self) -> None:
        for name in _compat.GROUP_METHODS:
            if hasattr(dist.ProcessGroup, name):
                wrap(dist.ProcessGroup, name, self._call)
        wrap(dist.ProcessGroup, "recv_anysource", self._receive_from_anyone)
        wrap(dist.ProcessGroup, _compat.START_BATCH, self._start_batch)
        wrap(dist.ProcessGroup, _compat.END_BATCH, self._end_batch)
        for name in ("wait", "synchronize", "block_current_stream"):
            if hasattr(dist.Work, name):
                wrap(dist.Work, name, self._wait)
        wrap(dist.Work, "get_future", self._give_future)
        wrap(dist.Work, "is_completed", self._poll)
        wrap(dist.Reducer, _compat.JOIN_WORK_SETTER, self._hand_to_reducer)

    def _call(self, original: Original, /, *args: Any, **kwargs: Any) -> Any:
        caller = self._network.caller
        outer, flights = caller.flights, list[Flight]()
        caller.flights = flights
        try:
            work = original(*args, **kwargs)
        finally:
            caller.flights = outer
        if work is None:
            for flight in flights:
                self._network.hold_stream(flight)
                self._network.wait(flight)
        elif flights:
            self._flights[work] = flights
            self._network.attach(flights, work)
        self._early_access.update()
        return work

    def _start_batch(self, original: Original, group: dist.ProcessGroup, device: object) -> None:
        original(group, device)
        if (shadow := self._shadow_of(group)) and shadow.backends[-1].is_nccl:
            shadow.start_batch()

    def _end_batch(self, original: Original, group: dist.ProcessGroup, device: object) -> Any:
        def end() -> Any:
            if (shadow := self._shadow_of(group)) and shadow.backends[-1].is_nccl:
                self._network.caller.flights[:] = shadow.end_batch().flights  # type: ignore[index]
            return call_library(partial(original, group, device))

        return self._call(end)

    def _receive_from_anyone(
        self, original: Original, group: dist.ProcessGroup, tensors: Any, tag: int
    ) -> Any:
        work = original(group, tensors, tag)
        if shadow := self._shadow_of(group):
            self._from_anyone[work] = shadow, tensors, tag
        return work

    def _wait(self, original: Original, work: dist.Work, /, *args: Any, **kwargs: Any) -> Any:
        for flight in self._flights.get(work, ()):
            self._network.hold_stream(flight)
        self._announce_wait(work)
        result = original(work, *args, **kwargs)
        if self._from_anyone and (receive := self._from_anyone.pop(work, None)):
            shadow, tensors, tag = receive
            shadow.recv(tensors, _compat.source_of(work), tag)
        return result

    def _give_future(self, original: Original, work: dist.Work) -> Any:
        self._announce_wait(work)
        return original(work)

    def _hand_to_reducer(
        self, original: Original, reducer: object, work: dist.Work, *a: Any
    ) -> None:
        self._announce_wait(work)
        original(reducer, work, *a)

    def _announce_wait(self, work: dist.Work) -> None:
        for flight in self._flights.pop(work, ()) if self._network.in_flight else ():
            self._network.wait(flight)
        self._early_access.update()

    def _poll(self, original: Original, work: dist.Work) -> Any:
        if is_over := original(work):
            self._announce_wait(work)
        return is_over

    def _synchronize(self, original: Original, *args: Any, **kwargs: Any) -> None:
        self._network.complete_all_on_gpu()
        self._early_access.update()
        original(*args, **kwargs)
