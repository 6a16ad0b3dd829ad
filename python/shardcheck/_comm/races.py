"""Shows the accesses to a GPU's memory to the order of its streams, and reports those that race."""

import itertools
import sys
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from torch import Tensor, UntypedStorage

from .._cuda.devices import PINNED, gpus, is_gpu, place_in, storage_of
from .._cuda.order import Conflict, Memory, Queue
from .._cuda.streams import Stream, streams
from .._patching import wrap
from . import stacks
from .link import Link
from .memory import Extent

_MOST_RACES = 100  # that a rank reports


class _Site(NamedTuple):
    op: str
    trace: stacks.Trace
    work: int | None


class _Allocation(Memory):
    """Lives on its storage, and so ends with it."""

    def __del__(self) -> None:
        self.free()

    def free(self) -> None:
        is_in_use = bool(streams.order.unfinished(self))
        streams.order.free(self, stacks.trace(sys._getframe()) if is_in_use else None)


def _allocation(storage: UntypedStorage) -> _Allocation:
    found: _Allocation | None = vars(storage).get("shardcheck_memory")
    if found is None:  # so it is from before there was a second stream, or of unknown origin
        home = streams.default.queue if vars(storage).get("shardcheck_is_early") else None
        found = vars(storage)["shardcheck_memory"] = _Allocation(home)
    return found


class Races:
    def __init__(
        self, link: Link, in_flight: Container[int], on_free: Callable[[UntypedStorage], None]
    ) -> None:
        self._link = link
        self._in_flight, self._on_free = in_flight, on_free
        self._numbers = itertools.count()
        self._reported: set[object] = set()

    def install(self) -> None:
        gpus.on_allocation = self._allocate
        wrap(Tensor, "record_stream", self._record_stream)
        wrap(UntypedStorage, "resize_", self._resize)

    def access(
        self,
        tensor: Tensor,
        queue: Queue,
        writes: bool,
        op: str,
        work: int | None = None,
        keeps_memory: bool = False,
    ) -> None:
        storage = storage_of(tensor)
        if storage is None or not tensor.numel():
            return
        site = _Site(op, stacks.trace(sys._getframe(1)), work)
        conflict = streams.order.access(
            _allocation(storage), queue, Extent.of(tensor), writes, site, keeps_memory
        )
        # The network reports the races with calls that nothing has waited for.
        if conflict is not None and conflict.earlier.site.work not in self._in_flight:
            self._report(conflict, queue, writes, op)

    def is_being_written(self, tensor: Tensor) -> bool:
        """Whether it is pinned, and the host must wait for a stream before it reads it."""
        storage, order = storage_of(tensor), streams.order
        if storage is None or place_in(storage) != PINNED:
            return False
        return bool(order.access(_allocation(storage), order.host, Extent.of(tensor), False, None))

    def _report(self, conflict: Conflict, queue: Queue, writes: bool, op: str) -> None:
        earlier = conflict.earlier
        frames = stacks.traced_frames(earlier.site.trace)
        if frames in self._reported or len(self._reported) == _MOST_RACES:
            return
        self._reported.add(frames)
        freed_at = conflict.freed_at and stacks.traced_frames(conflict.freed_at)
        # A script cannot name a communicator's stream, but it can the one that waited for the call.
        first = (
            streams.following(earlier.queue, earlier.time) if earlier.site.work else earlier.queue
        )
        self._link.tell(
            "stream_race",
            number=next(self._numbers),
            earlier=self._link.number_stack(frames),
            freed_at=freed_at and self._link.number_stack(freed_at),
            on_host=queue is streams.order.host,
            uses=[
                {"stream": first.name, "op": earlier.site.op, "writes": earlier.writes},
                {"stream": queue.name, "op": op, "writes": writes},
            ],
        )

    def _allocate(self, storage: UntypedStorage) -> None:
        if not streams.are_several:
            vars(storage)["shardcheck_is_early"] = True
        elif not streams.is_pytorchs_choice():
            streams.order.allocate(_allocation(storage), streams.current().queue)

    def _record_stream(self, _: Callable[..., None], tensor: Tensor, stream: Stream) -> None:
        if (storage := storage_of(tensor)) is not None:
            _allocation(storage).recorded.add(stream.queue)

    def _resize(self, original: Callable[..., Any], storage: UntypedStorage, size: int) -> Any:
        if is_gpu(place_in(storage)) and size != storage.nbytes():
            if not size:
                self._on_free(storage)
                _allocation(storage).free()
            elif not storage.nbytes():
                self._allocate(storage)
        return original(storage, size)
