"""The life of one forked process: set up, run the script, report how it ended."""

import atexit
import contextlib
import gc
import io
import os
import runpy
import socket
import sys
import traceback
import types
from collections.abc import Callable
from functools import partial
from pathlib import Path

import shardcheck

from .. import _adapters, _files
from .._comm import stacks, threads, work
from .._comm.distributed import Distributed
from .._comm.group import BadRankError
from .._comm.link import ComparisonOver, Link
from .._comm.network import Network
from .._comm.store import STORE_TIMED_OUT
from .._comm.unused import UnusedParameters
from .._cuda import api, limits, operations
from .._cuda.devices import gpus
from .._oracle.judge import verdict
from .._oracle.run import RANKS
from .._oracle.watch.observer import Observer
from .._oracle.watch.rerun import Rerun
from .._oracle.widen import widen
from .._real import machine, nccl_on_gloo
from .._real.groups import RealDistributed, is_network_error
from .._real.network import WatchedNetwork
from . import environment
from .settings import RerunRequest, Settings
from .spawn import Body, Launch, launcher
from .steps import Steps


class Runtime:
    """What the fork server prepares for every rank."""

    def __init__(self, gpu_count: int, settings: Settings | None = None) -> None:
        """Without `settings`, for simulated ranks."""
        backend = settings.backend if settings else "sim"
        self._distributed = (
            RealDistributed(settings) if settings and backend != "sim" else Distributed()
        )
        self._distributed.install()
        self._early_warnings: list[str] = []  # those from before the fork
        self._warn: Callable[[str], None] = self._early_warnings.append
        launcher.install()
        if backend != "nccl":
            api.install(gpu_count, lambda text: self._warn(text))
        if settings and settings.widened:
            widen(settings.widened)
        _adapters.install(has_gpus=backend == "nccl")

    def host(self) -> None:
        """Lets this process, which is no rank, use the GPUs and groups of one."""
        link = Link(socket.socket(socket.AF_UNIX))
        link.release().close()
        network = Network(link, 0, keeps_inputs=False, watches_streams=False)
        network.go_offline()
        self._distributed.connect_alone(network)
        self._warn = lambda text: None
        gpus.on_first_use = partial(operations.watch, network)

    def leave_groups(self) -> None:
        """In a fork of the host, which stands for a new process."""
        self._distributed.leave_groups()
        gpus.start_afresh()

    def run(
        self,
        settings: Settings,
        link: Link,
        rank: int,
        rerun: RerunRequest | None,
        launch: Body | None,
    ) -> None:
        script = settings.script_path  # before an extra launch has its own view of the files
        if launch is None and settings.spawned and not rerun:
            launch = Launch.read(settings.spawned)
        given = (
            environment.torchrun_variables(settings, rank, bool(rerun))
            if settings.as_torchrun and not settings.launcher_variables
            else {}
        )
        os.environ.update(given | dict(launch.environment if launch else {}))
        gpus.count = 1 if rerun else launch.gpu_count if launch else settings.gpu_count
        if settings.backend != "sim":
            machine.prepare(settings, rank)
        environment.take_standard_input(rank == 0 and not rerun)
        environment.reseed()
        environment.shift_addresses(rank)
        # Again, since the script's imports free memory in the same order on every rank.
        self._distributed.on_joining = partial(environment.shift_addresses, rank)
        if settings.oracle_steps:
            _guard_files(settings, rerun)
        observer = self._connect(settings, link, rank, rerun)
        launcher.connect(link, settings, rank, bool(rerun), given)
        launcher.await_turn()
        arguments = rerun.arguments if rerun else settings.arguments
        error = _outcome(
            link,
            settings.backend != "sim",
            partial(launch.run, rank, bool(rerun))
            if launch
            else partial(_run_script, settings, script, arguments),
        )
        if error is None:
            threads.join_all()
        if observer is not None:
            observer.summary.failure = next(iter(_adapters.misfits), observer.summary.failure)
            observer.finish()
        if error is None:
            atexit._run_exitfuncs()
        _flush_files()
        is_over = isinstance(error, ComparisonOver)
        _report_end(link, None if is_over else error, is_over, settings.backend)
        if observer is not None and rank == 0 and not rerun:
            verdict.serve(observer, link.release())
        elif settings.backend != "sim":
            link.await_end()  # or its peers' libraries would fail, and hide where they wait

    def _connect(
        self, settings: Settings, link: Link, rank: int, rerun: RerunRequest | None
    ) -> Observer | None:
        is_first_launch = not rerun and not settings.widened
        watches_races = settings.watch_races and is_first_launch
        is_real = settings.backend != "sim"
        network = (
            WatchedNetwork(link, rank, watches_races)
            if is_real
            else Network(link, rank, is_first_launch, watches_races)
        )
        network.allows_buffering = settings.allow_buffering and not is_real
        self._distributed.connect(network, settings, bool(rerun))
        self._warn = link.note
        for text in self._early_warnings:
            link.note(text)
        if settings.backend == "nccl" and watches_races:
            link.note("races between streams are looked for only with --backend sim")
        if not is_real:
            work.drive_futures(network)
        Steps(link).install()
        if is_first_launch:
            UnusedParameters(link).install()
        if network.races:
            network.races.install()
        if (watches_races and not is_real) or gpus.are_in_use or operations.is_watching():
            operations.watch(network)
        else:
            gpus.on_first_use = partial(operations.watch, network)
        is_only_a_launcher = not settings.as_torchrun and not settings.spawned
        if settings.oracle_steps and not is_only_a_launcher:
            shardcheck._observer = (
                Rerun(network, settings, rerun)
                if rerun
                else Observer(network, settings, RANKS, rank)
            )
            shardcheck._observer.install()
        return shardcheck._observer


def _guard_files(settings: Settings, rerun: RerunRequest | None) -> None:
    originals = Path(settings.scratch, "originals")
    if not rerun and not settings.widened:
        _files.keep_originals(originals, settings.spool)
        return
    private = Path(f"{settings.spool}-{rerun.launch if rerun else RANKS}-files")
    private.mkdir(exist_ok=True)
    _files.isolate(originals, private, settings.spool)
    os.environ.update(WANDB_MODE="disabled", COMET_MODE="disabled")  # or they would log each launch


def _run_script(settings: Settings, script: Path, arguments: list[str]) -> None:
    sys.argv = [settings.script, *arguments]
    main = sys.modules["__main__"] = sys.modules["__mp_main__"] = types.ModuleType("__main__")
    if settings.is_module:
        runpy._run_module_as_main(settings.script)  # type: ignore[attr-defined]
    else:
        main.__file__ = str(script)
        source = Path(main.__file__).read_bytes()
        exec(compile(source, main.__file__, "exec", dont_inherit=True), vars(main))


def _outcome(link: Link, is_real: bool, run: Callable[[], None]) -> BaseException | None:
    link.outermost = sys._getframe()
    try:
        run()
    except ComparisonOver as over:
        return over
    except SystemExit as leaving:
        return leaving if leaving.code else None
    except BaseException as error:
        entry = error.__traceback__
        while entry and stacks.owner(entry.tb_frame.f_code.co_filename) == "shardcheck":
            entry = entry.tb_next
        if not (is_real and is_network_error(_describe(error))):  # it would bury the cause
            traceback.print_exception(type(error), error, entry)
        return error
    return None


def _flush_files() -> None:
    """The process ends without Python's own clean-up, which is slow after importing PyTorch."""
    buffered = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    for file in [sys.stdout, sys.stderr, *(o for o in gc.get_objects() if type(o) in buffered)]:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            file.flush()


def _report_end(link: Link, error: BaseException | None, is_over: bool, backend: str) -> None:
    if error is None:
        link.tell("end", frames=(), is_over=is_over)
        return
    frames = stacks.traceback_frames(error.__traceback__)
    if isinstance(error, SyntaxError) and error.filename:
        frames += ((error.filename, error.lineno or 0, "<module>"),)
    if isinstance(error, BadRankError):
        link.tell("reject", (), frames, **error.call)
    text = _describe(error)
    failure = f"{text} (from {_describe(error.__cause__)})" if error.__cause__ else text
    if backend != "sim" and is_network_error(failure):
        link.tell("network_error", frames=frames, text=failure)
        return
    site = stacks.describe(frames).get("site", "an unknown line")
    limit = None if backend == "nccl" else limits.explain(failure, site)
    if limit := limit or (nccl_on_gloo.limit_in(failure, site) if backend == "gloo" else None):
        link.tell("limit", frames=(), text=limit)
    link.tell("end", frames=frames, failure=failure, store_timed_out=STORE_TIMED_OUT in text)


def _describe(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
