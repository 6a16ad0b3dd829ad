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

from .. import _adapters
from .._comm import races, stacks, threads, work
from .._comm.distributed import Distributed
from .._comm.group import BadRankError
from .._comm.link import Link
from .._comm.network import Network
from .._comm.store import STORE_TIMED_OUT
from .._cuda import api, placement
from .._oracle.observer import Observer
from .._oracle.recorder import Recorder
from .._oracle.single import ComparisonOver, SingleProcess
from .settings import Settings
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
        _adapters.install()

    def run(self, link: Link, rank: int, is_reference: bool) -> None:
        _set_environment(rank, 1 if is_reference else self._settings.world_size)
        _reseed()
        observer = self._connect(link, is_reference)
        error = _run_script(self._settings)
        if error is None:
            threads.join_all()
            if observer is not None:
                observer.finish()
            atexit._run_exitfuncs()
        _flush_files()
        _report_end(link, error)

    def _connect(self, link: Link, is_reference: bool) -> Observer | None:
        network = self._distributed.network = Network(link)
        self._warn = link.note
        for text in self._early_warnings:
            link.note(text)
        work.drive_futures(network)
        observer = None
        if steps := self._settings.oracle_steps:
            observer = (SingleProcess if is_reference else Recorder)(network, steps)
            observer.install()
            shardcheck._observer = observer
        Steps(link, observer).install()
        if self._settings.watch_races and not is_reference:
            races.watch(network)
        return observer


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


def _run_script(settings: Settings) -> BaseException | None:
    sys.argv = [settings.script, *settings.arguments]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        if settings.is_module:
            runpy._run_module_as_main(settings.script)  # type: ignore[attr-defined]
        else:
            main.__file__ = str(settings.script_path)
            source = Path(main.__file__).read_bytes()
            exec(compile(source, main.__file__, "exec", dont_inherit=True), vars(main))
    except ComparisonOver:
        pass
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


def _report_end(link: Link, error: BaseException | None) -> None:
    if error is None:
        link.tell("end", frames=())
        return
    frames = stacks.traceback_frames(error.__traceback__)
    if isinstance(error, SyntaxError) and error.filename:
        frames += ((error.filename, error.lineno or 0, "<module>"),)
    if isinstance(error, BadRankError):
        link.tell("reject", b"", frames, **error.call)
    text = " ".join(str(error).split())
    failure = f"{type(error).__name__}: {text}" if text else type(error).__name__
    link.tell("end", frames=frames, failure=failure, store_timed_out=STORE_TIMED_OUT in text)
