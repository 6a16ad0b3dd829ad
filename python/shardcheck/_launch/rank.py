"""The life of one forked process: set up, run the script, report how it ended."""

import atexit
import contextlib
import gc
import io
import os
import runpy
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path

import torch

import shardcheck

from .. import _adapters, _files
from .._comm import races, stacks, threads, work
from .._comm.distributed import Distributed
from .._comm.group import BadRankError
from .._comm.link import ComparisonOver, Link
from .._comm.network import Network
from .._comm.store import STORE_TIMED_OUT
from .._cuda import api, placement
from .._oracle.judge import verdict
from .._oracle.run import RANKS
from .._oracle.watch.observer import Observer
from .._oracle.watch.rerun import Rerun
from .._oracle.widen import widen
from .settings import RerunRequest, Settings
from .steps import Steps


class Runtime:
    """What the fork server prepares for every rank."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._distributed = Distributed()
        self._distributed.install()
        self._early_warnings: list[str] = []  # those from before the fork
        self._warn: Callable[[str], None] = self._early_warnings.append
        placement.Placement(lambda text: self._warn(text)).install()
        api.install(settings.world_size, lambda text: self._warn(text))
        if settings.widened:
            widen(settings.widened)
        _adapters.install()

    def run(self, link: Link, rank: int, rerun: RerunRequest | None) -> None:
        settings = self._settings
        script = settings.script_path
        _set_environment(rank, 1 if rerun else settings.world_size)
        _reseed()
        if settings.oracle_steps:
            _guard_files(settings, rerun)
        observer = self._connect(link, rank, rerun)
        error = _run_script(settings, script, rerun.arguments if rerun else settings.arguments)
        if error is None:
            threads.join_all()
        if observer is not None:
            observer.summary.failure = next(iter(_adapters.misfits), observer.summary.failure)
            observer.finish()
        if error is None:
            atexit._run_exitfuncs()
        _flush_files()
        is_over = isinstance(error, ComparisonOver)
        _report_end(link, None if is_over else error, is_over)
        if observer is not None and rank == 0 and not rerun:
            verdict.serve(observer, link.release())

    def _connect(self, link: Link, rank: int, rerun: RerunRequest | None) -> Observer | None:
        settings = self._settings
        is_first_launch = not rerun and not settings.widened
        network = self._distributed.network = Network(link, keeps_inputs=is_first_launch)
        self._warn = link.note
        for text in self._early_warnings:
            link.note(text)
        work.drive_futures(network)
        Steps(link).install()
        if settings.watch_races and is_first_launch:
            races.watch(network)
        if settings.oracle_steps:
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
        _files.keep_originals(originals)
        return
    private = Path(f"{settings.spool}-{rerun.launch if rerun else RANKS}-files")
    private.mkdir(exist_ok=True)
    _files.isolate(originals, private)
    os.environ.update(WANDB_MODE="disabled", COMET_MODE="disabled")  # or they would log each launch


def _set_environment(rank: int, world_size: int) -> None:
    for name in ("RANK", "LOCAL_RANK", "ROLE_RANK"):
        os.environ[name] = str(rank)
    for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"):
        os.environ[name] = str(world_size)


def _reseed() -> None:
    """Forked ranks share their random state, which would hide a missing broadcast."""
    torch.default_generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


def _run_script(settings: Settings, script: Path, arguments: list[str]) -> BaseException | None:
    sys.argv = [settings.script, *arguments]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        if settings.is_module:
            runpy._run_module_as_main(settings.script)  # type: ignore[attr-defined]
        else:
            main.__file__ = str(script)
            source = Path(main.__file__).read_bytes()
            exec(compile(source, main.__file__, "exec", dont_inherit=True), vars(main))
    except ComparisonOver as over:
        return over
    except SystemExit as leaving:
        return leaving if leaving.code else None
    except BaseException as error:
        scripts_part = error.__traceback__ and error.__traceback__.tb_next
        traceback.print_exception(type(error), error, scripts_part)
        return error
    return None


def _flush_files() -> None:
    """The process ends without Python's own clean-up, which is slow after importing PyTorch."""
    buffered = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    for file in [sys.stdout, sys.stderr, *(o for o in gc.get_objects() if type(o) in buffered)]:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            file.flush()


def _report_end(link: Link, error: BaseException | None, is_over: bool) -> None:
    if error is None:
        link.tell("end", frames=(), is_over=is_over)
        return
    frames = stacks.traceback_frames(error.__traceback__)
    if isinstance(error, SyntaxError) and error.filename:
        frames += ((error.filename, error.lineno or 0, "<module>"),)
    if isinstance(error, BadRankError):
        link.tell("reject", b"", frames, **error.call)
    text = _describe(error)
    failure = f"{text} (from {_describe(error.__cause__)})" if error.__cause__ else text
    link.tell("end", frames=frames, failure=failure, store_timed_out=STORE_TIMED_OUT in text)


def _describe(error: BaseException) -> str:
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
