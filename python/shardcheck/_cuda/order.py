"""Happens-before among a GPU's streams, by vector clocks. It knows nothing of PyTorch.

Work runs at once, in the order of its launch. Two accesses to the same bytes race if one is a write
and no chain of waits leads from the earlier to the later.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

Clock = dict["Queue", int]  # how far each queue has got


class Extent(Protocol):
    def overlaps(self, other: Any, /) -> bool: ...


class Queue:
    """A stream, or the host."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.clock: Clock = {self: 0}
        self.freed: tuple[Conflict, ...] = ()  # uses that may outlast memory of its pool

    def record(self) -> Clock:
        """What must be over for all its work so far to be over."""
        self.clock[self] += 1
        return self.clock.copy()

    def wait(self, clock: Clock) -> None:
        for queue, time in clock.items():
            if time > self.clock.get(queue, 0):
                self.clock[queue] = time


class Access(NamedTuple):
    queue: Queue
    time: int  # of the queue's next record
    extent: Extent
    writes: bool
    site: Any
    keeps_memory: bool  # from being reused until it is over


class Conflict(NamedTuple):
    earlier: Access
    freed_at: Any = None  # if the later access is to the memory's next owner


class Memory:
    """One allocation. `home` is the stream to whose pool it returns, if that is known."""

    def __init__(self, home: Queue | None) -> None:
        self.home = home
        self.recorded: set[Queue] = set()  # by record_stream
        self.inherited: tuple[Conflict, ...] = ()
        # For each queue, the latest read and write of each extent, oldest first.
        self.accesses: dict[Queue, dict[tuple[Extent, bool], Access]] = {}


class Order:
    def __init__(self) -> None:
        self.host = Queue("the host")

    def is_over(self, queue: Queue, time: int, before: Queue) -> bool:
        """Whether work of `queue` ends before whatever is launched on `before` from now on."""
        return queue is before or time <= self._known(queue, before)

    def access(
        self,
        memory: Memory,
        queue: Queue,
        extent: Extent,
        writes: bool,
        site: object,
        keeps_memory: bool = False,
    ) -> Conflict | None:
        """Notes an access, and returns one that it races with."""
        conflict = self._conflict(memory, queue, extent, writes)
        if queue is not self.host:  # which is done before it launches anything else
            own = memory.accesses.setdefault(queue, {})
            own.pop((extent, writes), None)
            time = queue.clock[queue] + 1
            own[extent, writes] = Access(queue, time, extent, writes, site, keeps_memory)
        return conflict

    def allocate(self, memory: Memory, home: Queue) -> None:
        """It may be any that has returned to the pool, which waits for no other stream."""
        if home.freed:
            home.freed = tuple(each for each in home.freed if self._may_run(each.earlier, home))
        memory.home, memory.inherited = home, home.freed

    def unfinished(self, memory: Memory) -> list[Access]:
        """The uses that would outlast `memory` if it were freed now."""
        if (home := memory.home) is None:
            return []
        latest = (
            next((each for each in reversed(accesses.values()) if not each.keeps_memory), None)
            for queue, accesses in memory.accesses.items()
            if queue is not home and queue not in memory.recorded
        )
        return [access for access in latest if access and self._may_run(access, home)]

    def free(self, memory: Memory, site: object) -> None:
        if memory.home is not None:
            unfinished = self.unfinished(memory)
            # A queue runs in order, so its latest use stands for its earlier ones.
            older = [c for c in memory.home.freed if not any(_outlasts(a, c) for a in unfinished)]
            memory.home.freed = (*older, *(Conflict(access, site) for access in unfinished))
        memory.accesses, memory.recorded, memory.inherited = {}, set(), ()

    def _known(self, queue: Queue, to: Queue) -> int:
        return max(to.clock.get(queue, 0), self.host.clock.get(queue, 0))

    def _may_run(self, access: Access, beside: Queue) -> bool:
        return not self.is_over(access.queue, access.time, beside)

    def _conflict(
        self, memory: Memory, queue: Queue, extent: Extent, writes: bool
    ) -> Conflict | None:
        for other, accesses in memory.accesses.items():
            if other is not queue:
                known = self._known(other, queue)
                for earlier in reversed(accesses.values()):
                    if earlier.time <= known:
                        break
                    if (writes or earlier.writes) and extent.overlaps(earlier.extent):
                        return Conflict(earlier)
        for inherited in memory.inherited if writes else ():
            if self._may_run(inherited.earlier, queue):
                return inherited
        return None


def _outlasts(access: Access, freed: Conflict) -> bool:
    return access.queue is freed.earlier.queue and access.time >= freed.earlier.time
