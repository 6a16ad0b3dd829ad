"""The processes between pytest and a test's ranks.

A spawned process knows nothing of what earlier tests did. So ranks descend from a template: a fork
of pytest that has imported the tests, and never runs one.
"""

import atexit
import contextlib
import dataclasses
import gc
import os
import pickle
import socket
import sys
import tempfile
import weakref
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from .._comm import threads
from .._launch import server
from .._launch.forks import fork, fork_servers
from .._launch.rank import Runtime
from .._launch.settings import Settings
from .._launch.spawn import pickled
from .ranks import TestRanks

_NO_LOGIC_PASS = "it needs the frameworks imported anew, which a test cannot have"


class Ends(NamedTuple):
    """The descriptors of one launch."""

    requests: int  # on which the program asks for servers
    stdout: int
    stderr: int
    endings: int  # a file, for TestRanks
    alive: int  # closed once every server has ended


@dataclasses.dataclass(frozen=True)
class Job:
    function: Callable[[int], object]  # of a rank
    gpu_count: int
    as_torchrun: bool
    inherits: bool  # the test has asked for forks of itself
    environment: dict[str, str] = dataclasses.field(default_factory=lambda: dict(os.environ))
    folder: str = dataclasses.field(default_factory=os.getcwd)
    path: list[str] = dataclasses.field(default_factory=lambda: list(sys.path))


class Template:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._jobs, far_end = socket.socketpair()
        with far_end:
            self._process = fork(partial(self._serve, far_end))

    def close(self) -> None:
        self._jobs.shutdown(socket.SHUT_RDWR)  # which a test's own forks cannot hold up
        self._jobs.close()
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._process, 0)

    def start(self, job: Job, ends: Ends) -> int | None:
        """The process to reap, if it had to be a fork of this one."""
        call = None
        if not job.inherits:
            with contextlib.suppress(Exception):  # whatever a __reduce__ raises
                call = partial(_call_pickled, pickled(job.function))
        if call is None:
            return fork(partial(_host, self._runtime, job, ends))
        with tempfile.TemporaryFile() as file:
            pickle.dump(dataclasses.replace(job, function=call), file)
            file.seek(0)
            socket.send_fds(self._jobs, [b"j"], [file.fileno(), *ends])
        return None

    def _serve(self, jobs: socket.socket) -> None:
        self._jobs.close()
        while descriptors := socket.recv_fds(jobs, 1, 1 + len(Ends._fields))[1]:
            with os.fdopen(descriptors[0], "rb") as file:
                job, ends = pickle.load(file), Ends(*descriptors[1:])
            host = fork(partial(_host, self._runtime, job, ends))
            for each in ends:
                os.close(each)
            os.waitpid(host, 0)


def _call_pickled(function: bytes, rank: int) -> None:
    pickle.loads(function)(rank)


def _host(runtime: Runtime, job: Job, ends: Ends) -> None:
    """Forks the servers that the program asks for, until it has ended."""
    _leave_pytest(job, ends)
    runtime.leave_groups()
    ranks = TestRanks(job.function, job.gpu_count, ends.endings)

    def prepare(sockets: list[int], settings: Settings) -> server.Prepared:
        if settings.widened:
            raise server.SetUpError(_NO_LOGIC_PASS, bad_input=True)
        settings = dataclasses.replace(settings, sockets=sockets)
        if settings.spawned:  # by a test that is itself on ranks
            return server.Prepared(settings, runtime)
        if not job.as_torchrun:
            settings = dataclasses.replace(settings, as_torchrun=False, spawned="by a test")
        server.set_torchrun_variables(settings)
        return server.Prepared(settings, runtime, body=ranks)

    def serve(own: socket.socket, sockets: list[int]) -> None:
        os.close(ends.alive)
        server.run(own, partial(prepare, sockets))

    for process in fork_servers(ends.requests, serve):
        os.waitpid(process, 0)


_captures: list[object] = []  # pytest's streams, which must not be closed


def _leave_pytest(job: Job, ends: Ends) -> None:
    for stream, source in enumerate((os.open(os.devnull, os.O_RDONLY), ends.stdout, ends.stderr)):
        os.dup2(source, stream)
    _captures.extend((sys.stdin, sys.stdout, sys.stderr))
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout, sys.stderr = (os.fdopen(each, "w", closefd=False) for each in (1, 2))
    os.environ.clear()
    os.environ.update(job.environment)
    os.chdir(job.folder)
    sys.path[:] = job.path
    # Or a rank would remove pytest's folders as it ends.
    atexit._clear()
    weakref.finalize._registry.clear()  # type: ignore[attr-defined]
    gc.freeze()
    threads.forget_others()
    torch.set_num_threads(1)  # a pool of threads has not survived the fork
