"""One rank's connection to the C++ program, shared by all its threads."""

import contextlib
import itertools
import os
import select
import socket
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

from . import stacks, threads, wire
from .wire import Header

Answer = tuple[Header, memoryview]

IN_A_CHILD = "a child process cannot use its rank's process groups or store"

_LOOK_AROUND_MS = 50
_LAST_THREAD_NUMBER = 255


class ComparisonOver(BaseException):
    """Ends an extra launch of the script, which has gone as far as the oracle needs."""


def _never() -> bool:
    return False


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self.step = self.batch = 0  # label every message
        self.outermost: FrameType | None = None  # the frames beneath it are always the same
        # Sees each answer before its thread does, in order, and may take its payload.
        self.on_answer: Callable[[Header, wire.Reader], None] = lambda header, payload: None
        self._connection = connection
        self._reader = wire.Reader(connection)
        self._process = os.getpid()
        self._readable = select.poll()
        self._readable.register(connection, select.POLLIN)
        self._sending = threading.RLock()
        self._stack_numbers: dict[stacks.Frames, int] = {}
        self._traces: dict[tuple[int, ...], tuple[int, stacks.Trace]] = {}  # keeps their ids in use
        self._thread_numbers: dict[threading.Thread, int] = {}
        self._notes: set[str] = set()

        self._state = threading.Condition()
        self._tickets = itertools.count(1)
        self._waiting: dict[int, tuple[int, Callable[[], bool]]] = {}  # by thread
        self._answers: dict[int, Answer] = {}
        self._answer_count = 0
        self._has_reader = False
        self._parked: set[threads.Position] | None = None

    def tell(
        self,
        kind: str,
        payload: wire.Parts = (),
        frames: stacks.Frames | None = None,
        **fields: Any,
    ) -> None:
        """Sends a message that has no answer, labelled with `frames` or else the caller's stack."""
        if not self.is_owner():
            return
        with self._sending:
            stack = self._number_own_stack() if frames is None else self.number_stack(frames)
            number = min(len(self._thread_numbers), _LAST_THREAD_NUMBER)
            thread = self._thread_numbers.setdefault(threading.current_thread(), number)
            origin = {"stack": stack, "step": self.step, "batch": self.batch, "thread": thread}
            # The program reads a field that is absent as zero or empty.
            given = {name: value for name, value in (origin | fields).items() if value}
            self._send({"kind": kind, **given}, payload)

    def is_owner(self) -> bool:
        """A DataLoader's worker is not."""
        return os.getpid() == self._process

    def number_stack(self, frames: stacks.Frames) -> int:
        with self._sending:
            if frames not in self._stack_numbers and self.is_owner():
                self._send({"kind": "stack", **stacks.describe(frames)})
                self._stack_numbers[frames] = len(self._stack_numbers) + 1
            return self._stack_numbers.get(frames, 0)

    def site(self) -> str:
        """The script's line that is running."""
        return str(stacks.describe(stacks.live_frames(sys._getframe(1))).get("site"))

    def give_up(self, text: str) -> NoReturn:
        """Ends the run as inconclusive: the script needs what is not simulated."""
        self.tell("limit", frames=(), text=text)
        os._exit(1)

    def note(self, text: str) -> None:
        """Adds a line to the result."""
        if text not in self._notes:
            self._notes.add(text)
            self.tell("note", frames=(), text=text)

    def refuse(self, text: str) -> NoReturn:
        """Ends the whole run with exit status 3."""
        self.tell("refuse", frames=(), text=text)
        os._exit(1)

    def release(self) -> socket.socket:
        """Hands the connection over. Nothing more is sent on it from here."""
        self._process = 0
        return self._connection

    def await_end(self) -> None:
        """Until the program has gone, or has this process killed."""
        with contextlib.suppress(OSError):
            while self._connection.recv(1):
                pass

    def ask(
        self,
        kind: str,
        payload: wire.Parts = (),
        unless: Callable[[], bool] = _never,
        **fields: Any,
    ) -> Answer:
        """Blocks for the answer, which is empty if another thread makes `unless` true first."""
        if not self.is_owner():
            raise RuntimeError(IN_A_CHILD)
        ticket = next(self._tickets)
        alone = threads.is_alone() and not unless()
        self.tell(kind, payload, ticket=ticket, alone=alone, **fields)
        if alone:
            while ticket not in self._answers:
                self._read_answer()
            answer = self._answers.pop(ticket)
        else:
            with self._state:
                self._waiting[threading.get_ident()] = (ticket, unless)
            try:
                answer = self._await(ticket)
            finally:
                with self._state:
                    del self._waiting[threading.get_ident()]
        if answer[0].get("over"):
            raise ComparisonOver
        return answer

    def _number_own_stack(self) -> int:
        innermost = sys._getframe(3)
        frame: FrameType | None = innermost
        places: list[int] = []
        while frame is not None and frame is not self.outermost:
            places += (id(frame.f_code), frame.f_lasti)
            frame = frame.f_back
        if (known := self._traces.get(key := tuple(places))) is None:
            trace = stacks.trace(innermost)
            known = self._traces[key] = self.number_stack(stacks.traced_frames(trace)), trace
        return known[0]

    def _await(self, ticket: int) -> Answer:
        """One waiting thread at a time reads for all."""
        while True:
            with self._state:
                self._state.wait_for(lambda: ticket in self._answers or not self._has_reader)
                if ticket in self._answers:
                    self._waiting[threading.get_ident()] = (ticket, lambda: True)
                    return self._answers.pop(ticket)
                self._has_reader = True
            try:
                if self._reader.buffered or self._readable.poll(_LOOK_AROUND_MS):
                    self._read_answer()
                else:
                    self._look_around()
            finally:
                with self._state:
                    self._has_reader = False
                    self._state.notify_all()

    def _read_answer(self) -> None:
        try:
            header = self._reader.header()
            self.on_answer(header, self._reader)
            payload = self._reader.read(self._reader.payload_left)
        except (EOFError, ConnectionError):
            os._exit(1)  # the run is over
        with self._state:
            self._answers[header["ticket"]] = (header, payload)
            self._answer_count += 1
        self._parked = None

    def _look_around(self) -> None:
        """Tells the program if this rank cannot go on without an answer."""
        with self._state:
            waiting = dict(self._waiting)
            answered = bool(self._answers)
        needless = [ticket for ticket, unless in waiting.values() if unless()]
        for ticket in needless:
            self.tell("cancel", frames=(), ticket=ticket)
        parked = (
            None
            if answered or needless
            else threads.parked_positions(waiting, self._thread_numbers)
        )
        # A thread that was only passing through is somewhere else on the second look.
        if parked is not None and parked == self._parked:
            self._send({"kind": "idle", "answers": self._answer_count})
        self._parked = parked

    def _send(self, header: Header, payload: wire.Parts = ()) -> None:
        with self._sending:
            try:
                wire.send(self._connection, header, *payload)
            except ConnectionError:
                os._exit(1)
