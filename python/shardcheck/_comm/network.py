"""One rank's calls in flight. Inputs are taken when a call starts; results land at the wait."""

import itertools
import threading
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._compat import id_of_storage, storage_id, unobserved
from .._cuda.devices import is_gpu, place_of
from .._cuda.order import Clock, Queue
from .._cuda.streams import streams
from . import threads
from .calls import Call, Communicator, Flight, Place, places_of
from .claims import Claims, was_disturbed
from .link import Link
from .memory import Extent
from .races import Races
from .wire import Header, Reader

_IN_PLACE = ("all_reduce", "broadcast", "reduce")
_OWN_RESULT = (*_IN_PLACE, "all_gather", "reduce_scatter")  # in a group of one


class Network:
    is_real = False

    def __init__(self, link: Link, rank: int, keeps_inputs: bool, watches_streams: bool) -> None:
        self.link, self.rank = link, rank
        self._keeps_inputs = keeps_inputs  # to find out at the wait whether they changed
        self.in_flight: dict[int, Flight] = {}
        self.races = Races(link, self.in_flight, self._free) if watches_streams else None
        self.on_start: Callable[[Sequence[int], Sequence[Call]], None] | None = None
        self.has_nccl = self.has_gloo = False
        self.is_ahead = False  # some stream has waited for work that is still in flight
        self.is_offline = False
        self.is_alone = False  # the oracle's rerun, whose calls are not compared
        self.allows_buffering = False
        self._numbers = itertools.count()
        self._starting = threading.RLock()  # work must be sent in the order of its numbers
        self._claims = Claims()
        self._callbacks: dict[int, Callable[[], None]] = {}
        self._claiming = threading.RLock()
        link.on_answer = self._land
        streams.after_host_wait = lambda: self.catch_up(streams.order.host)
        streams.before_device_wait = self._complete_all_on_gpu
        streams.calls_are_over = self._are_over

    def declare_group(self, by_everyone: bool = False, **fields: Any) -> int:
        """Returns the group's number."""
        with self._starting:
            number = next(self._numbers)
            self.link.tell("group", group=number, work=number, by_everyone=by_everyone, **fields)
        if by_everyone and not self.is_offline:
            self.link.ask("wait", works=[number])
        return number

    def connect(self, members_by_name: dict[str, list[int]], **fields: Any) -> None:
        """Holds the host until the members of each connection have all come to it."""
        connections = [
            {"name": name, "members": sorted(members)}
            for name, members in members_by_name.items()
            if len(members) > 1
        ]
        if connections and not self.is_offline:
            self.await_peers(connections=connections, **fields)

    def await_peers(self, **fields: Any) -> None:
        self.link.ask("connect", **fields)

    def start(
        self,
        communicator: Communicator,
        calls: Sequence[Call],
        blocks: bool = False,
        waits: bool = False,
        **fields: Any,
    ) -> Flight:
        """A call that `blocks` runs on the current stream. If it `waits`, that is done here."""
        if self.is_alone:
            calls = [Call(c.op) if c.op in _OWN_RESULT and c.is_in_place() else c for c in calls]
        fields |= {"group": communicator.number, "calls": [call.header() for call in calls]}
        places = list(places_of(calls))
        if self.is_offline:
            return self._start_alone(communicator, calls)
        if self.on_start:
            self.on_start(communicator.members, calls)
        if self._claims.by_storage:
            self._await_tangled(places)
        is_on_gpu = not communicator.holds_host or _uses_gpu(places)
        stream = streams.current().queue if is_on_gpu else streams.order.host
        with self._starting:
            if self.is_ahead:
                fields["after"] = [flight.number for flight in self._awaited_by(stream)]
            work = next(self._numbers)
            flight = Flight(work, communicator, {}, places)
            if communicator.is_nccl or streams.are_several or not waits:
                self._enqueue(flight, calls, stream, blocks)
            inputs = [place.buffer.read() for place in places if not place.is_target]
            if self._keeps_inputs and not waits:
                sources = (place for place in places if not place.is_target)
                for place, sent in zip(sources, inputs, strict=True):
                    place.checksum = zlib.crc32(sent)
            is_one_message = waits and threads.is_alone()
            # Nothing can touch its buffers before it has landed.
            is_lone = is_one_message and not self.in_flight and len(calls) == 1
            self.in_flight[work] = flight
            fields |= {"work": work, "overlaps": None if is_lone else self._claim(flight)}
            if is_one_message:
                self.link.ask("post", inputs, **fields, **self._wait_for(flight))
            else:
                self.link.tell("post", inputs, **fields)
        if is_one_message:
            if is_lone and work in self.in_flight:  # the host was let past it after all
                self._claim(flight)
            self._follow(flight)
        elif waits:
            self.wait(flight)
        return flight

    def start_buffered(self, communicator: Communicator, send: Call) -> Flight:
        """The send is over at once, since the program has its data."""
        flight = self.start(communicator, [send])
        with self._claiming:
            if self.in_flight.pop(flight.number, None):
                self._claims.remove(flight)
        return flight

    def go_offline(self) -> None:
        """The other ranks have ended, so only groups of one go on working."""
        self.is_offline = True
        self.in_flight.clear()

    def wait(self, flight: Flight, holds_host: bool = False) -> None:
        if flight.number in self.in_flight:
            with self._claiming:
                disturbed = any(was_disturbed(place, flight) for place in flight.places)
            if disturbed:
                self.link.tell("race", work=flight.number, writes=True)
            self.link.ask("wait", **self._wait_for(flight, holds_host))
        self._follow(flight, holds_host)

    def poll(self, flight: Flight) -> bool:
        if flight.number in self.in_flight:
            self.link.ask("wait", works=[flight.number], polls=True)
        if is_over := flight.number not in self.in_flight:
            streams.order.host.wait(flight.done)
        self._run_callbacks()
        return is_over

    def catch_up(self, queue: Queue | None = None) -> None:
        """Lands the work that a stream, by default the current one, has waited for."""
        if self.is_ahead:
            for flight in self._awaited_by(queue or streams.current().queue):
                self._await_data(flight)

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
        """Reports a race if a call that nothing has waited for has a claim on its memory."""
        if (
            tensor.layout == torch.strided
            and (storage := storage_id(tensor)) in self._claims.by_storage
        ):
            self._touch(storage, Extent.of(tensor), writes)

    def _free(self, storage: torch.UntypedStorage) -> None:
        """A call holds on to its tensors, which does not stop resize_(0)."""
        self._touch(id_of_storage(storage), Extent(0, storage.nbytes()), True)

    def _touch(self, storage: int, extent: Extent, writes: bool) -> None:
        for flight, _ in self._claims.conflicts(storage, extent, writes):
            if self.is_ahead and _is_awaited(flight, streams.current().queue):
                self._await_data(flight, would_go_on=True)
            else:
                self.link.tell("race", work=flight.number, writes=writes)

    def _start_alone(self, communicator: Communicator, calls: Sequence[Call]) -> Flight:
        if len(communicator.members) > 1:
            raise RuntimeError(f"it communicates, by {calls[0].op}")
        for call in calls:
            for source, target in zip(call.sources, call.targets, strict=False):
                target.write(bytearray(source.read()))
        return Flight(next(self._numbers), communicator, {}, [])

    def _enqueue(self, flight: Flight, calls: Sequence[Call], stream: Queue, blocks: bool) -> None:
        """A communicator's work runs in order, on whichever stream."""
        communicator = flight.communicator
        runs_here = blocks and communicator.is_nccl
        queue, other = stream, communicator.queue
        if not runs_here:
            queue, other = other, queue
        queue.wait(other.record())
        # PyTorch holds on to the tensors of work that runs on a stream of its own.
        is_kept = not runs_here or streams.is_pytorchs_choice()
        is_idle = len(communicator.members) == 1 and calls[0].op in _IN_PLACE
        for place in flight.places if streams.are_several and not is_idle else ():
            tensor, op = place.buffer.tensor, calls[place.call].op
            if self.races and is_gpu(place_of(tensor)):
                self.races.access(tensor, queue, place.is_target, op, flight.number, is_kept)
        if runs_here:
            other.wait(queue.record())
        flight.done = communicator.queue.record()

    def _wait_for(self, flight: Flight, holds_host: bool = False) -> Header:
        if holds_host or not flight.communicator.is_nccl:
            return {"works": [flight.number]}
        has_other_queues = streams.are_several or self.has_gloo
        return {
            "works": [flight.number],
            "holds_a_stream": True,
            "has_other_queues": has_other_queues,
        }

    def _follow(self, flight: Flight, holds_host: bool = False) -> None:
        """Puts what comes next behind the work. The host may have been let past it."""
        self.is_ahead |= flight.number in self.in_flight
        streams.current().queue.wait(flight.done)
        if holds_host or flight.communicator.holds_host:
            streams.hold_host(flight.done)
        if self._callbacks:
            self._run_callbacks()

    def _await_data(self, flight: Flight, would_go_on: bool = False) -> None:
        """Operations run at once here, so the host waits where a GPU's stream would."""
        if flight.number in self.in_flight:
            self.link.ask("wait", works=[flight.number], would_go_on=would_go_on)

    def _awaited_by(self, queue: Queue) -> list[Flight]:
        return [flight for flight in list(self.in_flight.values()) if _is_awaited(flight, queue)]

    def _complete_all_on_gpu(self) -> None:
        for flight in list(self.in_flight.values()):
            communicator = flight.communicator
            if communicator.is_nccl or (_uses_gpu(flight.places) and not communicator.holds_host):
                self.wait(flight, holds_host=True)

    def _are_over(self, clock: Clock) -> bool:
        probe = Queue("")
        probe.wait(clock)
        return not self.is_ahead or all(map(self.poll, self._awaited_by(probe)))

    def _await_tangled(self, places: list[Place]) -> None:
        """The program can pass a result on to a later call only as ranges of bytes."""
        for source in (place.buffer for place in places if not place.is_target):
            for flight, held in self._claims.conflicts(source.storage, source.extent, writes=False):
                with unobserved():
                    tangled = held.buffer.shared_range(source) is None
                if tangled:
                    self._await_data(flight)

    def _claim(self, flight: Flight) -> list[Header]:
        with self._claiming:
            return self._claims.add(flight)

    def _land(self, answer: Header, results: Reader) -> None:
        with self._claiming:
            for work in answer.get("landed", ()):
                if (flight := self.in_flight.get(work)) is None:  # a group's creation
                    continue
                for place in flight.places:
                    if place.is_target:
                        place.buffer.receive(results)
                if self._claims.by_storage:
                    self._claims.remove(flight)
                flight.places = []
                del self.in_flight[work]
            self.is_ahead &= bool(self.in_flight)

    def _run_callbacks(self) -> None:
        for work in list(self._callbacks):
            if work not in self.in_flight and (callback := self._callbacks.pop(work, None)):
                callback()


def _uses_gpu(places: list[Place]) -> bool:
    return any(is_gpu(place_of(place.buffer.tensor)) for place in places)


def _is_awaited(flight: Flight, by: Queue) -> bool:
    queue = flight.communicator.queue
    return flight.communicator.is_nccl and streams.order.is_over(queue, flight.done[queue], by)
