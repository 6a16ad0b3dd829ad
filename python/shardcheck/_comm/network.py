"""One rank's calls in flight. Inputs are taken when a call starts; results land at the wait."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .._compat import storage_id, unobserved
from .link import Link
from .memory import Buffer, Region
from .wire import Header


@dataclass
class Call:
    """Its input is `sources` end to end, and its result is spread over `targets`."""

    op: str
    sources: list[Buffer] = field(default_factory=list)
    targets: list[Buffer] = field(default_factory=list)
    reduce_op: str = "sum"
    peer: int = 0  # or the root; a global rank
    counts: Header = field(default_factory=dict)  # of an uneven all_to_all

    def header(self) -> Header:
        types = {buffer.tensor.dtype: buffer.wire_name for buffer in self.sources + self.targets}
        if len(types) > 1:
            raise TypeError(f"the tensors of one {self.op} differ in type: {list(types)}")
        return {
            "op": self.op,
            "dtype": next(iter(types.values()), "fp32"),
            "input": sum(buffer.tensor.numel() for buffer in self.sources),
            "output": sum(buffer.tensor.numel() for buffer in self.targets),
            "reduce_op": self.reduce_op,
            "peer": self.peer,
            **self.counts,
        }


@dataclass
class _Place:
    """A buffer within its work."""

    buffer: Buffer
    call: int
    offset: int
    is_target: bool
    sent: bytes | None = None  # of a source that must not change


def _places(calls: Sequence[Call]) -> Iterator[_Place]:
    for index, call in enumerate(calls):
        for buffers, is_target in ((call.sources, False), (call.targets, True)):
            offset = 0
            for buffer in buffers:
                yield _Place(buffer, index, offset, is_target)
                offset += buffer.wire_size


class Network:
    def __init__(self, link: Link, keeps_inputs: bool = True) -> None:
        self.link = link
        self._keeps_inputs = keeps_inputs  # to find out at the wait whether they changed
        self.in_flight: dict[int, list[_Place]] = {}  # by work
        self.on_start: Callable[[Sequence[int], Sequence[Call]], None] = lambda members, calls: None
        self._members: dict[int, list[int]] = {}  # by group
        self._is_offline = False
        self._numbers = itertools.count()
        self._starting = threading.RLock()  # work must be sent in the order of its numbers
        self._claims: dict[int, dict[int, list[_Place]]] = {}  # by storage, then by work
        self._callbacks: dict[int, Callable[[], None]] = {}
        self._claiming = threading.RLock()
        link.on_answer = self._land

    def declare_group(self, by_everyone: bool, **fields: Any) -> int:
        """Returns the group's number."""
        with self._starting:
            number = next(self._numbers)
            self._members[number] = fields["members"]
            self.link.tell("group", group=number, work=number, by_everyone=by_everyone, **fields)
        if by_everyone and not self._is_offline:
            self.link.ask("wait", works=[number])
        return number

    def start(self, group: int, calls: Sequence[Call], batched: bool = False) -> int:
        """Starts one collective, or a batch of sends and receives. Returns the work's number."""
        headers = [call.header() for call in calls]
        places = list(_places(calls))
        if self._is_offline:
            return self._start_alone(group, calls)
        self.on_start(self._members[group], calls)
        self._await_tangled(places)
        with self._starting:
            work = next(self._numbers)
            inputs = [b"" if place.is_target else place.buffer.read() for place in places]
            for place, sent in zip(places, inputs, strict=True) if self._keeps_inputs else ():
                place.sent = None if place.is_target else sent
            payload = b"".join(filter(None, inputs))
            overlaps = self._claim(work, places)
            fields = {"group": group, "calls": headers, "batched": batched, "overlaps": overlaps}
            self.link.tell("post", payload, None, work=work, **fields)
        return work

    def go_offline(self) -> None:
        """The other ranks have ended, so only groups of one go on working."""
        self._is_offline = True
        self.in_flight.clear()

    def _start_alone(self, group: int, calls: Sequence[Call]) -> int:
        if len(self._members[group]) > 1:
            raise RuntimeError(f"it communicates, by {calls[0].op}")
        for call in calls:
            for source, target in zip(call.sources, call.targets, strict=False):
                target.write(memoryview(bytearray(source.read())))
        return next(self._numbers)

    def wait(self, work: int) -> None:
        with self._claiming:
            disturbed = any(map(_was_disturbed, self.in_flight.get(work, ())))
        if disturbed:
            self.link.tell("race", work=work, writes=True)
        if work in self.in_flight:
            self.link.ask("wait", works=[work])
        self._run_callbacks()

    def poll(self, work: int) -> bool:
        if work in self.in_flight:
            self.link.ask("wait", works=[work], polls=True)
        self._run_callbacks()
        return work not in self.in_flight

    def call_after(self, work: int, callback: Callable[[], None]) -> None:
        self._callbacks[work] = callback
        self._run_callbacks()

    def run_callbacks_until(self, done: Callable[[], bool], polls: bool = False) -> None:
        """Completes work that has a callback, until `done` or until none is left."""
        while not done() and (works := list(self._callbacks)):
            self.link.ask("wait", unless=done, works=works, polls=polls)
            self._run_callbacks()
            if polls:
                return

    def touch(self, tensor: torch.Tensor, writes: bool) -> None:
        """Reports a race if a call in flight has a claim on the tensor's memory."""
        if tensor.layout == torch.strided and storage_id(tensor) in self._claims:
            for work, _ in self._conflicts(Region(tensor), writes):
                self.link.tell("race", work=work, writes=writes)

    def _conflicts(self, region: Region, writes: bool) -> Iterator[tuple[int, _Place]]:
        for work, places in list(self._claims.get(region.storage, {}).items()):
            for place in places:
                if (writes or place.is_target) and place.buffer.overlaps(region):
                    yield work, place

    def _await_tangled(self, places: list[_Place]) -> None:
        """The program can pass a result on to a later call only as ranges of bytes."""
        for source in (place.buffer for place in places if not place.is_target):
            for work, held in self._conflicts(source, writes=False):
                with unobserved():
                    tangled = held.buffer.shared_range(source) is None
                if tangled:
                    self.wait(work)

    def _claim(self, work: int, places: list[_Place]) -> list[Header]:
        """Returns the overlaps with other calls. The program knows which of them are races."""
        overlaps = []
        with self._claiming, unobserved():
            self.in_flight[work] = places
            for place in places:
                for other, held in self._conflicts(place.buffer, place.is_target):
                    if other != work or held.call != place.call:
                        overlaps.append({"work": other, **_overlap(held, place)})
                        held.sent = place.sent = None  # a result may rightly land there
                claims = self._claims.setdefault(place.buffer.storage, {})
                claims.setdefault(work, []).append(place)
        return overlaps

    def _land(self, answer: Header, payload: bytearray) -> None:
        results = memoryview(payload)
        with self._claiming:
            for work in answer.get("landed", ()):
                places = self.in_flight.get(work, [])
                for buffer in (place.buffer for place in places if place.is_target):
                    if not buffer.is_freed():
                        buffer.write(results[: buffer.wire_size])
                    results = results[buffer.wire_size :]
                for storage in {place.buffer.storage for place in places}:
                    del self._claims[storage][work]
                    if not self._claims[storage]:
                        del self._claims[storage]
                self.in_flight.pop(work, None)

    def _run_callbacks(self) -> None:
        for work in list(self._callbacks):
            if work not in self.in_flight and (callback := self._callbacks.pop(work, None)):
                callback()


def _overlap(held: _Place, place: _Place) -> Header:
    reads_result = held.is_target and not place.is_target
    shared = held.buffer.shared_range(place.buffer) if reads_result else None
    if shared is None:
        return {"writes": place.is_target}
    return {
        "from_call": held.call,
        "to_call": place.call,
        "from": held.offset + shared[0],
        "to": place.offset + shared[1],
        "size": shared[2],
    }


def _was_disturbed(place: _Place) -> bool:
    """Finds the writes that no tensor operation made, such as those through NumPy."""
    return place.buffer.is_freed() or (place.sent is not None and place.sent != place.buffer.read())
