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
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from .._comm import wire
from .._comm.link import Link
from .._comm.wire import Header
from . import preload
from .children import Child, Children
from .forks import fork, fork_servers
from .settings import RerunRequest, Settings, is_debugging

if TYPE_CHECKING:
    from .rank import Runtime
    from .spawn import Body

OLDEST_TORCH, NEWEST_TORCH = (2, 8), (2, 16)  # which tools/pytorch-versions tests
TESTED_TORCH = "2.13"  # which tools/pytorch-env installs

_PROMPT_SECONDS = 0.2
# A pool of threads would not survive the fork.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_NO_COMPILER = {"TORCHDYNAMO_DISABLE": "1"}  # it would trace into the stand-ins, or the observer
_ON_THE_CPU = {**_ONE_THREAD, **_NO_COMPILER, "CUDA_VISIBLE_DEVICES": ""}
_MEETING_PLACE = ("MASTER_ADDR", "MASTER_PORT")
_OF_TORCHRUN = {
    "MASTER_ADDR": "127.0.0.1",
    "ROLE_NAME": "default",
    "TORCHELASTIC_RUN_ID": "none",
    "TORCHELASTIC_RESTART_COUNT": "0",
    "TORCHELASTIC_MAX_RESTARTS": "0",
}


class SetUpError(Exception):
    def __init__(self, text: str, bad_input: bool = False) -> None:
        super().__init__(text)
        self.answer = {"error": text, "bad_input": bad_input}


@dataclasses.dataclass(frozen=True)
class Prepared:
    settings: Settings
    runtime: Runtime
    notes: list[str] = dataclasses.field(default_factory=list)
    body: Body | None = None  # what the ranks run, in place of the script
    forker: int = 0  # the process that forks the logic pass's server


def version_notes(version: str) -> list[str]:
    if OLDEST_TORCH <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST_TORCH:
        return []
    oldest, newest = (".".join(map(str, each)) for each in (OLDEST_TORCH, NEWEST_TORCH))
    return [f"PyTorch {version} is outside the supported range, {oldest} to {newest}"]


def _set_environment(settings: Settings) -> None:
    if settings.backend in ("sim", "gloo"):
        os.environ.update(_ON_THE_CPU)
    else:
        os.environ.update(_ONE_THREAD if "OMP_NUM_THREADS" not in os.environ else {})
        os.environ.update(_NO_COMPILER if settings.oracle_steps else {})
    if settings.oracle_steps:  # faulting pages in 4 KiB at a time would take a tenth of the run
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    set_torchrun_variables(settings)


def set_torchrun_variables(settings: Settings) -> None:
    """Those that all ranks share."""
    if settings.launcher_variables:
        own = {name: os.environ[name] for name in _MEETING_PLACE if name in os.environ}
        os.environ.update(settings.launcher_variables | own)
    elif settings.as_torchrun:
        os.environ.update(_OF_TORCHRUN, MASTER_PORT=str(settings.master_port))


def _settle_backend(settings: Settings) -> Settings:
    from .._real import machine

    if settings.backend == "auto":
        settings = dataclasses.replace(settings, backend="nccl" if machine.has_gpus() else "gloo")
        _set_environment(settings)
    if settings.backend != "sim" and (obstacle := machine.obstacle(settings)):
        raise SetUpError(f"the {settings.backend} backend cannot run here: {obstacle}")
    return settings


@contextlib.contextmanager
def _trying_pytorch() -> Iterator[list[str]]:
    """Gives the notes on its version."""
    try:
        import torch
    except ImportError as error:
        raise SetUpError(
            f"{sys.executable} cannot import torch ({error}); "
            "name an interpreter that has PyTorch with --python"
        ) from error
    notes = version_notes(torch.__version__)
    try:
        yield notes
    except SetUpError:
        raise
    except Exception as error:
        tested = f"shardcheck is tested with PyTorch {TESTED_TORCH}, and relies on its internals"
        text = "; ".join([f"cannot use this PyTorch: {error!r}", *notes, tested])
        raise SetUpError(text) from error


def prepare_to_host(gpu_count: int) -> Runtime:
    """For a process that runs code of its own, and forks a server for each launch."""
    os.environ.update(_ON_THE_CPU)
    with _trying_pytorch():
        from .. import _compat

        importlib.import_module(_compat.DYNAMO)
        from .rank import Runtime

        runtime = Runtime(gpu_count)
        runtime.host()
        _compat.see_no_gpu()
    # For the harnesses that count them there.
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(gpu_count)))
    return runtime


def _fork_for_logic_pass(parent: socket.socket, first: Settings) -> None:
    """This process has PyTorch, and no framework yet that would know the real 16-bit types."""

    def prepare(own: socket.socket, sockets: list[int], settings: Settings) -> Prepared:
        return _prepare(own, dataclasses.replace(settings, sockets=sockets))

    def serve(own: socket.socket, sockets: list[int]) -> None:
        run(own, functools.partial(prepare, own, sockets))

    parent.close()
    for each in first.sockets:
        os.close(each)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for process in fork_servers(first.forker, serve):
        os.kill(process, signal.SIGKILL)  # it may be at its imports, or not lead a group yet
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process, signal.SIGKILL)
        os.waitpid(process, 0)


def _prepare(parent: socket.socket, settings: Settings) -> Prepared:
    _set_environment(settings)
    if settings.own_hash_seed:
        os.environ.pop("PYTHONHASHSEED", None)
    try:
        shlex.split(settings.reference_arguments)
    except ValueError as error:
        text = f"--reference-args {settings.reference_arguments}: {str(error).lower()}"
        raise SetUpError(text, bad_input=True) from error
    with _trying_pytorch() as notes:
        from .. import _compat

        settings = _settle_backend(settings)
        if preload.will_import_dynamo(settings):
            importlib.import_module(_compat.DYNAMO)
            if settings.oracle_steps:
                _compat.require_dtensor()  # to fail here, and not in a rank
        from .rank import Runtime

        if forker := settings.forker and fork(lambda: _fork_for_logic_pass(parent, settings)):
            os.close(settings.forker)
        runtime = Runtime(settings.gpu_count, settings)
    sys.path.insert(0, str(Path.cwd() if settings.is_module else settings.script_path.parent))
    sys.argv = [settings.script, *settings.arguments]  # some frameworks parse it on import
    for module in settings.preload:
        try:
            importlib.import_module(module)
        except Exception as error:
            raise SetUpError(f"--preload {module}: {error!r}", bad_input=True) from error
    # They may start CUDA or threads, which a fork would lose; and a lone rank gains nothing.
    if settings.backend != "nccl" and not settings.launcher_variables:
        preload.import_frameworks(settings)
    if settings.oracle_steps:
        from .._files import prepare_forks

        prepare_forks()
    return Prepared(settings, runtime, notes, forker=forker)


class _Server:
    def __init__(self, control: socket.socket, prepared: Prepared) -> None:
        self._control = control
        self._settings, self._runtime, self._body = (
            prepared.settings,
            prepared.runtime,
            prepared.body,
        )
        self._sockets = list(self._settings.sockets)  # of processes that are still to be forked
        self._selector = selectors.PollSelector()
        self._children = Children(self._selector)

    def serve(self, parent: socket.socket) -> None:
        """Until its `parent` or rank 0's program closes its socket."""
        for each in {self._control, parent}:
            self._selector.register(each, selectors.EVENT_READ)
        try:
            while True:
                self._children.show_prompt()
                for key, _ in self._selector.select(_PROMPT_SECONDS if os.isatty(0) else None):
                    if key.data is None:
                        asker = parent if key.fileobj is parent else self._control
                        request = wire.receive(asker)[0]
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
        if self._settings.oracle_steps and not Path(request["scratch"]).is_dir():
            text = f"rank {self._settings.ranks[0]} does not see rank 0's {request['scratch']}"
            return {"errors": [f"{text}; for --oracle, set TMPDIR to a folder that all share"]}
        is_own = not self._settings.control  # or its arguments would come from the network
        rerun = RerunRequest(**request["rerun"]) if request.get("rerun") and is_own else None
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
        link = Link(socket.socket(fileno=own))
        self._runtime.run(self._settings, link, rank, rerun, self._body)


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


def _serve(
    parent: socket.socket, prepare: Callable[[Settings], Prepared], clean_up: contextlib.ExitStack
) -> None:
    settings = Settings(**wire.receive(parent)[0])
    control = socket.socket(fileno=settings.control) if settings.control else parent
    is_first, is_extra = 0 in settings.ranks, bool(settings.scratch)
    if (settings.oracle_steps or settings.backend != "sim") and is_first and not is_extra:
        # Here, since this process outlives a program that is interrupted.
        settings = dataclasses.replace(settings, scratch=tempfile.mkdtemp(prefix="shardcheck-"))
        clean_up.callback(shutil.rmtree, settings.scratch, ignore_errors=True)
    for stream in (1, 2) if is_extra and not is_debugging() else ():
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    for file in (sys.stdout, sys.stderr):
        file.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    gc.disable()  # collecting during the imports only costs time
    try:
        with contextlib.nullcontext() if is_first else _silence():  # the first shows the same
            prepared = prepare(settings)
    except SetUpError as error:
        wire.send(control, error.answer)
        return
    if prepared.forker:  # whose processes write to the scratch folder
        clean_up.callback(os.waitpid, prepared.forker, 0)
        clean_up.callback(parent.close)  # first: it ends when the program does
    gc.freeze()  # or each rank's collector would touch, and so copy, every page
    gc.enable()
    sys.stdout.flush()
    ready = {"notes": prepared.notes, "scratch": settings.scratch}
    wire.send(control, ready | {"backend": prepared.settings.backend})
    _Server(control, prepared).serve(parent)


def run(parent: socket.socket, prepare: Callable[[Settings], Prepared]) -> NoReturn:
    """Serves one launch, as the leader of a process group."""
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as clean_up:
        _serve(parent, prepare, clean_up)
    os.killpg(os.getpid(), signal.SIGKILL)  # this process, and whatever the ranks started
    os._exit(1)


def main(parent_descriptor: int) -> None:
    sys.path.append(sys.path.pop(0))  # the folder of this package
    parent = socket.socket(fileno=parent_descriptor)
    run(parent, functools.partial(_prepare, parent))
