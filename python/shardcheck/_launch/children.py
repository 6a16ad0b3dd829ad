"""The fork server's processes: their output, their stacks and their ends."""

import contextlib
import ctypes
import faulthandler
import os
import selectors
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from .._comm.stacks import describe, dumped_frames, is_in_library
from .._comm.wire import Header

_DUMP_SIGNAL = signal.SIGVTALRM  # scripts often claim SIGUSR1 and SIGUSR2
_DUMP_SECONDS = 5
_SET_PARENT_DEATH_SIGNAL = 1  # of prctl
_LONGEST_LINE = 1 << 16
_PROMPT_SECONDS = 0.15
_COMPILERS = frozenset(
    "as cc1 cc1plus cicc clang clang++ collect2 ld ninja nvcc ptxas rustc".split()  # noqa: SIM905
)


def _is_compiling(process: int) -> bool:
    """Whether it or any process below it is a compiler."""
    with contextlib.suppress(OSError):  # it may have just ended
        if Path(f"/proc/{process}/comm").read_text().strip() in _COMPILERS:
            return True
        lists = Path(f"/proc/{process}/task").glob("*/children")
        return any(
            _is_compiling(int(child)) for each in lists for child in each.read_text().split()
        )
    return False


class Output:
    """Copies a pipe to one of this process's streams, a line at a time with the rank in front."""

    def __init__(self, rank: int, stream: int | None) -> None:
        self.source, self.sink = os.pipe()
        os.set_blocking(self.source, False)
        self._prefix = f"[rank{rank}] ".encode()
        self._stream = stream
        self._rest = b""
        self.last_written = time.monotonic()

    def copy(self) -> bool:
        """Returns whether the pipe is still open."""
        try:
            block = os.read(self.source, _LONGEST_LINE)
        except BlockingIOError:
            return True
        if block:
            self.last_written = time.monotonic()
        *lines, self._rest = (self._rest + block).split(b"\n")
        self._write(lines)
        if not block or len(self._rest) >= _LONGEST_LINE:
            self.flush()
        return bool(block)

    def flush(self) -> None:
        self._write([self._rest] if self._rest else [])
        self._rest = b""

    def _write(self, lines: list[bytes]) -> None:
        text = b"".join(self._prefix + line + b"\n" for line in lines)
        with contextlib.suppress(OSError):  # a closed pipe must not stop the run
            while text and self._stream is not None:
                text = text[os.write(self._stream, text) :]


class Child:
    def __init__(self, rank: int, is_quiet: bool, main: Callable[[], None]) -> None:
        self.rank = rank
        self.outputs = [Output(rank, None if is_quiet else stream) for stream in (1, 2)]
        self._dump = tempfile.TemporaryFile()  # noqa: SIM115
        self._process: int | None = os.fork()
        if self._process == 0:
            self._live(main)
        for output in self.outputs:
            os.close(output.sink)

    def _live(self, main: Callable[[], None]) -> NoReturn:
        try:
            if sys.platform == "linux":
                ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
            for stream, output in enumerate(self.outputs, 1):
                os.dup2(output.sink, stream)
                os.close(output.sink)
            # Unlike a handler in Python, this works in a thread that is stuck in C++.
            faulthandler.enable(self._dump)
            faulthandler.register(_DUMP_SIGNAL, self._dump)
            main()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def reap(self) -> Header | None:
        """Reports the end of the process, once."""
        if self._process is None:
            return None
        process, status = os.waitpid(self._process, os.WNOHANG)
        if process == 0:
            return None
        self._process = None
        code = os.waitstatus_to_exitcode(status)
        failure = f"exited with status {code}" if code > 0 else ""
        if code < 0:
            failure = f"killed by signal {-code} ({signal.strsignal(-code)})"
        ending = {"rank": self.rank, "failure": failure, "aborted": code == -signal.SIGABRT}
        return {**next(reversed(self.stacks()), {}), **ending}

    def send(self, number: int) -> bool:
        if self._process is not None:
            os.kill(self._process, number)
        return self._process is not None

    def kill(self) -> None:
        if self._process is not None:
            os.kill(self._process, signal.SIGKILL)
            os.waitpid(self._process, 0)
            self._process = None

    def stacks(self) -> list[Header]:
        """Of each thread, as last dumped."""
        dump = os.pread(self._dump.fileno(), 1 << 20, 0).decode(errors="replace")
        return [
            {"rank": self.rank, "is_in_library": is_in_library(frames), **describe(frames)}
            for frames in dumped_frames(dump)
        ]

    def forget_stacks(self) -> None:
        self._dump.truncate(0)
        os.lseek(self._dump.fileno(), 0, os.SEEK_SET)  # the process writes at the same offset


class Children:
    def __init__(self, selector: selectors.BaseSelector) -> None:
        self._selector = selector
        self._all: list[Child] = []
        self._judge: Child | None = None

    def add(self, child: Child) -> None:
        self._all.append(child)
        for output in child.outputs:
            self._selector.register(output.source, selectors.EVENT_READ, output)

    def exits(self) -> list[Header]:
        return [report for child in self._all if (report := child.reap())]

    def activity(self) -> Header:
        latest = max(output.last_written for child in self._all for output in child.outputs)
        return {
            "quiet_seconds": time.monotonic() - latest,
            "is_compiling": _is_compiling(os.getpid()),
        }

    def show_prompt(self) -> None:
        """A line that rank 0 has left unfinished may be a question to someone at the terminal."""
        for child in self._all[:1] if os.isatty(0) else ():
            if time.monotonic() - child.outputs[0].last_written > _PROMPT_SECONDS:
                child.outputs[0].flush()

    def stacks(self) -> list[Header]:
        running = [child for child in self._all if child.send(_DUMP_SIGNAL)]
        deadline = time.monotonic() + _DUMP_SECONDS
        before, stacks = None, list[Header]()
        while time.monotonic() < deadline:
            time.sleep(0.05)
            before, stacks = stacks, [stack for child in running for stack in child.stacks()]
            if stacks == before and len({stack["rank"] for stack in stacks}) == len(running):
                break
        for child in running:
            child.forget_stacks()
        return stacks

    def keep_only_judge(self) -> bool:
        """Rank 0 of the first launch lives on to compare. Returns whether it does."""
        if self._judge is None:
            self._judge = self._all.pop(0)
        self._end_launch()
        return self._judge.reap() is None and self._judge.send(0)

    def end(self) -> None:
        self._all += [self._judge] if self._judge else []
        self._end_launch()

    def _end_launch(self) -> None:
        for child in self._all:
            child.kill()
            for output in child.outputs:
                output.copy()
                output.flush()
        self._all = []
