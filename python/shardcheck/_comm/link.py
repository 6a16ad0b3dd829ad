"""One rank's connection to the C++ program, shared by all its threads."""

import itertools
import os
import select
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from . import stacks, threads, wire
from .wire import Header

Answer = tuple[Header, bytearray]

_LOOK_AROUND_MS = 50
_LAST_THREAD_NUMBER = 255


class ComparisonOver(BaseException):
    """Ends an extra launch of the script, which has gone as far as the oracle needs."""


def _never() -> bool:
    return False


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self.step = 0  # labels every message
        # Sees each answer before its thread does, in the order of arrival.
        self.on_answer: Callable[[Header, bytearray], None] = lambda header, payload: None
        self._connection = connection
        self._process = os.getpid()
        self._readable = select.poll()
        self._readable.register(connection, select.POLLIN)
        self._sending = threading.RLock()
        self._stack_numbers: dict[stacks.Frames, int] = {}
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
        self, kind: str, payload: bytes = b"", frames: stacks.Frames | None = None, **fields: Any
    ) -> None:
        """Sends a message that has no answer, labelled with `frames` or else the caller's stack."""
        if os.getpid() != self._process:
            return  # a DataLoader's worker
        if frames is None:
            frames = stacks.live_frames(sys._getframe(1))
        with self._sending:
            if frames not in self._stack_numbers:
                self._send({"kind": "stack", **stacks.describe(frames)})
                self._stack_numbers[frames] = len(self._stack_numbers) + 1
            number = min(len(self._thread_numbers), _LAST_THREAD_NUMBER)
            thread = self._thread_numbers.setdefault(threading.current_thread(), number)
            origin = {"stack": self._stack_numbers[frames], "step": self.step, "thread": thread}
            self._send({"kind": kind, **origin, **fields}, payload)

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

    def ask(
        self, kind: str, payload: bytes = b"", unless: Callable[[], bool] = _never, **fields: Any
    ) -> Answer:
        """Blocks for the answer, which is empty if another thread makes `unless` true first."""
        if os.getpid() != self._process:
            raise RuntimeError("a child process cannot use its rank's process groups or store")
        with self._state:
            ticket = next(self._tickets)
        alone = len(sys._current_frames()) == 1 and not unless()
        self.tell(kind, payload, ticket=ticket, alone=alone, **fields)
        with self._state:
            self._waiting[threading.get_ident()] = (ticket, unless)
        try:
            answer = self._await(ticket)
            if answer[0].get("over"):
                raise ComparisonOver
            return answer
        finally:
            with self._state:
                del self._waiting[threading.get_ident()]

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
                if self._readable.poll(_LOOK_AROUND_MS):
                    self._read_answer()
                else:
                    self._look_around()
            finally:
                with self._state:
                    self._has_reader = False
                    self._state.notify_all()

    def _read_answer(self) -> None:
        try:
            header, payload = wire.receive(self._connection)
        except (EOFError, ConnectionError):
            os._exit(1)  # the run is over
        self.on_answer(header, payload)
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
        parked = None if answered or needless else threads.parked_positions(waiting)
        # A thread that was only passing through is somewhere else on the second look.
        if parked is not None and parked == self._parked:
            self._send({"kind": "idle", "answers": self._answer_count})
        self._parked = parked

    def _send(self, header: Header, payload: bytes = b"") -> None:
        with self._sending:
            try:
                wire.send(self._connection, header, payload)
            except ConnectionError:
                os._exit(1)
