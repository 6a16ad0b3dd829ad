"""The fork server: imports PyTorch once, then forks ranks when the C++ program asks."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import importlib
import os
import re
import selectors
import shlex
import shutil
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from .._comm import wire
from .._comm.link import Link
from .._comm.wire import Header
from . import preload
from .children import Child, Children
from .settings import RerunRequest, Settings, is_debugging

if TYPE_CHECKING:
    from .rank import Runtime

OLDEST_TORCH, NEWEST_TORCH = (2, 8), (2, 16)  # which tools/pytorch-versions tests
TESTED_TORCH = "2.13"  # which tools/pytorch-env installs

_PROMPT_SECONDS = 0.2
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",  # a pool of threads would not survive the fork
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "TORCHDYNAMO_DISABLE": "1",  # it would trace into the simulated process group
}
_OF_TORCHRUN = {
    "MASTER_ADDR": "127.0.0.1",
    "ROLE_NAME": "default",
    "TORCHELASTIC_RUN_ID": "none",
    "TORCHELASTIC_RESTART_COUNT": "0",
    "TORCHELASTIC_MAX_RESTARTS": "0",
}


class _SetUpError(Exception):
    def __init__(self, text: str, bad_input: bool = False) -> None:
        super().__init__(text)
        self.answer = {"error": text, "bad_input": bad_input}


def version_notes(version: str) -> list[str]:
    if OLDEST_TORCH <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST_TORCH:
        return []
    oldest, newest = (".".join(map(str, each)) for each in (OLDEST_TORCH, NEWEST_TORCH))
    return [f"PyTorch {version} is outside the supported range, {oldest} to {newest}"]


def _prepare(settings: Settings) -> tuple[Runtime, list[str]]:
    os.environ.update(_ENVIRONMENT)
    if settings.as_torchrun:
        os.environ.update(_OF_TORCHRUN, MASTER_PORT=str(settings.master_port))
    if settings.own_hash_seed:
        del os.environ["PYTHONHASHSEED"]
    try:
        shlex.split(settings.reference_arguments)
    except ValueError as error:
        text = f"--reference-args {settings.reference_arguments}: {str(error).lower()}"
        raise _SetUpError(text, bad_input=True) from error
    try:
        import torch
    except ImportError as error:
        raise _SetUpError(
            f"{sys.executable} cannot import torch ({error}); "
            "name an interpreter that has PyTorch with --python"
        ) from error
    notes = version_notes(torch.__version__)
    try:
        from .. import _compat

        if preload.will_import_dynamo(settings):
            importlib.import_module(_compat.DYNAMO)
            if settings.oracle_steps:
                _compat.require_dtensor()  # to fail here, and not in a rank
        from .rank import Runtime

        runtime = Runtime(settings)
    except Exception as error:
        tested = f"shardcheck is tested with PyTorch {TESTED_TORCH}, and relies on its internals"
        text = "; ".join([f"cannot use this PyTorch: {error!r}", *notes, tested])
        raise _SetUpError(text) from error
    sys.path.insert(0, str(Path.cwd() if settings.is_module else settings.script_path.parent))
    sys.argv = [settings.script, *settings.arguments]  # some frameworks parse it on import
    for module in settings.preload:
        try:
            importlib.import_module(module)
        except Exception as error:
            raise _SetUpError(f"--preload {module}: {error!r}", bad_input=True) from error
    preload.import_frameworks(settings)
    return runtime, notes


class _Server:
    def __init__(self, control: socket.socket, settings: Settings, runtime: Runtime) -> None:
        self._control = control
        self._settings = settings
        self._runtime = runtime
        self._sockets = list(settings.sockets)  # of processes that are still to be forked
        self._selector = selectors.PollSelector()
        self._children = Children(self._selector)

    def serve(self) -> None:
        self._selector.register(self._control, selectors.EVENT_READ)
        try:
            while True:
                self._children.show_prompt()
                for key, _ in self._selector.select(_PROMPT_SECONDS if os.isatty(0) else None):
                    if key.data is None:
                        request = wire.receive(self._control)[0]
                        wire.send(self._control, self._answer(request))
                    elif not key.data.copy():
                        self._selector.unregister(key.fd)
        finally:
            self._children.end()

    def _answer(self, request: Header) -> Header:
        if request["kind"] == "exits":
            return {"exits": self._children.exits()}
        if request["kind"] == "stacks":
            return {"stacks": self._children.stacks()}
        if request["kind"] == "keep_judge":
            return {"alive": [0] * self._children.keep_only_judge()}
        if request["kind"] == "activity":
            return {"activity": [self._children.activity()]}
        self._settings = dataclasses.replace(self._settings, scratch=request["scratch"])
        rerun = RerunRequest(**request["rerun"]) if request.get("rerun") else None
        is_quiet = bool(rerun or self._settings.widened) and not is_debugging()
        try:
            for rank in [0] if rerun else self._settings.ranks:
                own = self._sockets.pop(0)
                main = functools.partial(self._become_rank, rank, own, rerun)
                self._children.add(Child(rank, is_quiet, main))
                os.close(own)
        except OSError as error:
            return {"errors": [f"cannot start the ranks: {error}; try a smaller --nproc"]}
        return {}

    def _become_rank(self, rank: int, own: int, rerun: RerunRequest | None) -> None:
        self._control.close()
        for other in self._sockets:
            os.close(other)
        os.set_inheritable(own, False)
        preload.tell_rank(rank)
        self._runtime.run(self._settings, Link(socket.socket(fileno=own)), rank, rerun)


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    kept = {stream: os.dup(stream) for stream in (1, 2)}
    with Path(os.devnull).open("wb") as nowhere:
        for stream in kept:
            os.dup2(nowhere.fileno(), stream)
    try:
        yield
    finally:
        sys.stdout.flush()
        for stream, copy in kept.items():
            os.dup2(copy, stream)
            os.close(copy)


def _serve(control: socket.socket, clean_up: contextlib.ExitStack) -> None:
    settings = Settings(**wire.receive(control)[0])
    is_first = 0 in settings.ranks
    if settings.oracle_steps and not settings.scratch and is_first:
        # Here, since this process outlives a program that is interrupted.
        settings = dataclasses.replace(settings, scratch=tempfile.mkdtemp(prefix="shardcheck-"))
        clean_up.callback(shutil.rmtree, settings.scratch, ignore_errors=True)
    if settings.widened:
        clean_up.callback(shutil.rmtree, settings.spool, ignore_errors=True)
        for stream in () if is_debugging() else (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    for file in (sys.stdout, sys.stderr):
        file.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    gc.disable()  # collecting during the imports only costs time
    try:
        with contextlib.nullcontext() if is_first else _silence():  # the first shows the same
            runtime, notes = _prepare(settings)
    except _SetUpError as error:
        wire.send(control, error.answer)
        return
    gc.freeze()  # or each rank's collector would touch, and so copy, every page
    gc.enable()
    sys.stdout.flush()
    wire.send(control, {"notes": notes, "scratch": settings.scratch})
    _Server(control, settings, runtime).serve()


def main(control_descriptor: int) -> None:
    sys.path.append(sys.path.pop(0))  # the folder of this package
    control = socket.socket(fileno=control_descriptor)
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as clean_up:
        _serve(control, clean_up)
    os.killpg(os.getpid(), signal.SIGKILL)  # this process, and whatever the ranks started
