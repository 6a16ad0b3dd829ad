"""A real rank's calls, as the program is told of them. The library moves the data."""

import collections
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch.distributed as dist

from .. import _compat
from .._comm import stacks, threads
from .._comm.calls import Call, Communicator, Flight, Place, places_of
from .._comm.link import Link
from .._comm.network import Network
from .._comm.wire import Header
from .._cuda.streams import streams
from .forecast import Fit, Forecast
from .stream_order import StreamOrder, needs_its_partners

_MOST_DESCRIPTIONS = 10_000  # sizes that follow the data never come again

_Post = tuple[Communicator, Header]


class _Caller(threading.local):
    # The calls of the method that Python is in. None if C++ calls, which then waits unseen.
    flights: list[Flight] | None = None
    posts: list[_Post] | None = None  # of the call that is being described


class WatchedNetwork(Network):
    is_real = True

    def __init__(self, link: Link, rank: int, watches_races: bool) -> None:
        super().__init__(link, rank, keeps_inputs=False, watches_streams=False)
        self.watches_races = watches_races
        self.caller = _Caller()
        self.on_offline: Callable[[], None] = lambda: None
        # Gloo's groups that stand in for NCCL's, and their works, which must keep NCCL's order.
        self.stand_ins: set[int] = set()
        self._of_transfers: set[int] = set()
        self._ordered: dict[int, dist.Work] = {}
        self._forecasts = collections.defaultdict[object, Forecast](Forecast)
        self._dropped: list[int] = []  # works whose handle the script has let go of
        self._descriptions: dict[Hashable, list[_Post]] = {}
        self._stream_order = StreamOrder()
        self._unbuffered: set[int] = set()  # NCCL's work in flight that needs its partners
        streams.before_device_wait = self.complete_all_on_gpu
        streams.keep_order = False

    def declare_group(self, by_everyone: bool = False, **fields: Any) -> int:
        self._descriptions.clear()  # a first group of NCCL changes the others' records
        with self._starting:
            number = next(self._numbers)
            self.link.tell("group", group=number, work=number, by_everyone=by_everyone, **fields)
        if fields.get("twin_of") in self.stand_ins:
            self._of_transfers.add(number)
        if by_everyone:
            self.link.tell("wait", works=[number])
        return number

    def await_peers(self, **fields: Any) -> None:
        self.link.tell("connect", **_origin(), **fields)

    def describe_once(self, likeness: Hashable, describe: Callable[[], None]) -> None:
        """A call that blocks, while no other is in flight, has no buffers to be followed."""
        caller = self.caller
        if likeness is None or self.in_flight or self.on_start or self.is_offline:
            return describe()
        key = likeness, caller.flights is None
        if (posts := self._descriptions.get(key)) is not None:
            for communicator, fields in posts:
                with self._starting:
                    self._post(communicator, next(self._numbers), fields)
            return None
        posts = caller.posts = []
        try:
            describe()
        finally:
            caller.posts = None
        if len(self._descriptions) == _MOST_DESCRIPTIONS:
            self._descriptions.clear()
        if all(fields["is_awaited"] and not fields["overlaps"] for _, fields in posts):
            self._descriptions[key] = posts
        return None

    def start(
        self,
        communicator: Communicator,
        calls: Sequence[Call],
        blocks: bool = False,
        waits: bool = False,
        **fields: Any,
    ) -> Flight:
        """Never returns if the calls disagree with their partners' and are not the ones due."""
        if self.is_offline:
            return self._start_alone(communicator, calls)
        fields |= {"group": communicator.number, "calls": [call.header() for call in calls]}
        is_awaited = blocks or self.caller.flights is None
        stands_in = communicator.number in self.stand_ins
        places = list(places_of(calls)) if self.in_flight or not is_awaited else []
        if stands_in:
            self._await_shared(communicator, places)
        if self.on_start:
            self.on_start(communicator.members, calls)
        with self._starting:
            flight = Flight(next(self._numbers), communicator, {}, places)
            overlaps = self._claim(flight) if places else []
            fields |= {"is_awaited": is_awaited, "overlaps": overlaps * self.watches_races}
            if communicator.is_nccl and needs_its_partners(fields["calls"]):
                self._unbuffered.add(flight.number)
                fields["holds_its_stream"] = blocks
            self._post(communicator, flight.number, fields)
            self.in_flight[flight.number] = flight
        if self.caller.posts is not None:
            self.caller.posts.append((communicator, fields))
        while self._dropped:
            self._release(self._dropped.pop())
        if is_awaited:
            self.landed(flight)
        if self.caller.flights is not None:
            self.caller.flights.append(flight)
        return flight

    def attach(self, flights: Sequence[Flight], work: dist.Work) -> None:
        for flight in flights:
            if flight.number not in self.in_flight:
                continue
            if flight.communicator.number in self.stand_ins | self._of_transfers:
                self._ordered[flight.number] = work
            else:
                weakref.finalize(work, self._dropped.append, flight.number).atexit = False

    def wait(self, flight: Flight, holds_host: bool = False) -> None:
        """Says that the rank is about to wait in the library."""
        if flight.number in self.in_flight:
            if self.watches_races and any(place.buffer.is_freed() for place in flight.places):
                self.link.tell("race", work=flight.number, writes=True)
            self.link.tell("wait", works=[flight.number], **_origin())
            self.landed(flight)

    def hold_stream(self, flight: Flight) -> None:
        if flight.number in self._unbuffered:
            self._stream_order.hold(flight.communicator, flight.number)

    def landed(self, flight: Flight) -> None:
        """Ends its claims, and those of the collectives that it ran behind."""
        communicator = flight.communicator
        keeps_order = communicator.is_nccl or communicator.number in self.stand_ins
        for earlier in list(self.in_flight.values()) if keeps_order else ():
            if earlier.communicator is communicator and earlier.number < flight.number:
                self._finish(earlier)
        self._release(flight.number)

    def complete_all_on_gpu(self) -> None:
        for flight in list(self.in_flight.values()):
            if flight.communicator.is_nccl or flight.number in self._ordered:
                self.link.tell("wait", works=[flight.number], **_origin())
                self._finish(flight)

    def go_offline(self) -> None:
        super().go_offline()
        self.on_offline()

    def _post(self, communicator: Communicator, work: int, fields: Header) -> None:
        fit = max([self._fit(communicator, call) for call in fields["calls"]])
        send = self.link.tell if fit is Fit.DUE else self.link.ask
        after = self._stream_order.ahead_of(communicator) if communicator.is_nccl else []
        departs = fit is Fit.DEPARTS
        send("post", work=work, works=[work], departs=departs, after=after, **_origin() | fields)
        if fields.get("holds_its_stream"):
            self._stream_order.hold(communicator, work)

    def _fit(self, communicator: Communicator, call: Header) -> Fit:
        is_transfer = call["op"] in ("send", "recv")
        is_empty = not call["input"] + call["output"]
        if is_empty and not is_transfer and call["op"] not in ("barrier", "all_to_all"):
            return Fit.DUE  # it has no partners
        sequence = (call["op"], call["peer"]) if is_transfer else None
        return self._forecasts[communicator.number, sequence].advance(call)

    def _await_shared(self, communicator: Communicator, places: list[Place]) -> None:
        """NCCL runs a group's calls one after another. Gloo runs two at a time."""
        for place in places:
            buffer = place.buffer
            for other, _ in self._claims.conflicts(buffer.storage, buffer.extent, place.is_target):
                if other.communicator is communicator and other.number in self._ordered:
                    self.link.tell("wait", works=[other.number], **_origin())
                    self._finish(other)

    def _finish(self, flight: Flight) -> None:
        if (work := self._ordered.pop(flight.number, None)) is not None:
            work.wait()
        self._release(flight.number)

    def _release(self, number: int) -> None:
        with self._claiming:
            self._ordered.pop(number, None)
            self._unbuffered.discard(number)
            if (flight := self.in_flight.pop(number, None)) is not None:
                self._claims.remove(flight)
                flight.places = []


def _origin() -> Header:
    """CUDA's backward pass has a thread of its own, whose stack says nothing of the script."""
    main, origin = threading.main_thread().ident, {"has_company": threads.has_company()}
    if threading.get_ident() == main or _compat.current_graph_task_id() == -1:
        return origin
    caller = stacks.live_frames(sys._current_frames()[main or 0])
    return origin | {"frames": caller + stacks.live_frames(sys._getframe(1)), "thread": 0}
