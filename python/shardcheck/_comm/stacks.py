"""Python stacks as a finding shows them: the user's frames in full, and libraries' folded."""

import functools
import itertools
import linecache
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import CodeType, FrameType, TracebackType

from .._launch.preload import FRAMEWORKS
from . import guards
from .wire import Header

Frame = tuple[str, int, str]  # file, line, function
Frames = tuple[Frame, ...]  # outermost first
Trace = list[tuple[CodeType, int]]  # innermost first, by instruction: quicker to take than frames

_MOST_ROWS = 16
_START, _INTO_LIBRARY = "run_as_rank", "call_library"
_HARNESS = re.compile(r"/(_pytest|pluggy|unittest)/")
_OWN_FOLDER = str(Path(__file__).parents[1]) + os.sep
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_WRAPPER = re.compile(r"\w*(wrapper|wrapped|decorat)\w*|inner")
_WRAPPER_FILE = re.compile(r"/(typing_extensions\.py|deepspeed/comm/\w+\.py)$")


def live_frames(frame: FrameType) -> Frames:
    return _frames(traceback.walk_stack(frame))[::-1]


def trace(frame: FrameType | None) -> Trace:
    found = []
    while frame is not None:
        found.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return found


def traced_frames(taken: Trace) -> Frames:
    def line_of(code: CodeType, instruction: int) -> int:
        return next((line or 0 for _, end, line in code.co_lines() if instruction < end), 0)

    return tuple((code.co_filename, line_of(code, at), code.co_name) for code, at in taken[::-1])


def traceback_frames(entry: TracebackType | None) -> Frames:
    return _frames(traceback.walk_tb(entry))


def _frames(walk: Iterable[tuple[FrameType, int]]) -> Frames:
    return tuple((each.f_code.co_filename, line or 0, each.f_code.co_name) for each, line in walk)


def dumped_frames(dump: str) -> list[Frames]:
    """One stack for each thread in the output of faulthandler."""
    threads = (_DUMPED_FRAME.findall(thread) for thread in dump.split("\n\n"))
    return [
        tuple((file, int(line), name) for file, line, name in reversed(found))
        for found in threads
        if found
    ]


def describe(frames: Sequence[Frame]) -> Header:
    from .. import _compat  # the server imports this module before PyTorch

    # A rank that was forked from a test still has its parent's frames.
    starts = [
        at
        for at, frame in enumerate(frames)
        if frame[2] == _START and owner(frame[0]) == "shardcheck"
    ]
    frames = frames[max(starts, default=0) :]
    shown = [frame for frame in frames if owner(frame[0]) != "shardcheck"]
    while shown and shown[-1][0] == _compat.OPERATOR_FILE:  # it says nothing of the call
        shown.pop()
    if not shown:
        return {"frames": []}
    outside = [at for at, frame in enumerate(shown) if owner(frame[0]) == "user"]
    own = [at for at in outside if not library_of(shown[at][0])]
    # Beneath the user's line, the last that a framework does anything of its own in.
    workers = [at for at in outside if at > max(own, default=-1) and not _is_wrapper(shown[at])]
    site = shown[(own or workers or outside or [-1])[-1]]
    subject = "" if site[2] == "<module>" else site[2]
    if own and workers:
        subject = f"{_line(shown[workers[-1]])} in {shown[workers[-1]][2]}"
    whole = {*own, *workers[-1:]} if own else {*workers}
    rows = []
    for whose, group in itertools.groupby(
        range((own or outside or [0])[0], len(shown)),
        key=lambda at: "" if at in whole else library_of(shown[at][0]) or owner(shown[at][0]),
    ):
        run = [shown[at] for at in group]
        rows += [_folded(whose, run)] if whose else [_row(frame) for frame in run]
    if len(rows) > _MOST_ROWS:
        rows[2 : 3 - _MOST_ROWS] = [f"[{len(rows) - _MOST_ROWS + 1} more frames]"]
    is_guarded = any(guards.is_for_some_ranks(*shown[at][:2]) for at in own)
    return {"site": _line(site), "subject": subject, "frames": rows, "is_guarded": is_guarded}


def is_in_library(frames: Sequence[Frame]) -> bool:
    """Whether a real rank has reported a call, and the library has not returned from it."""
    return any(name == _INTO_LIBRARY and owner(file) == "shardcheck" for file, _, name in frames)


def is_harness(file: str) -> bool:
    """Whether it is ours, or a part of what runs tests."""
    return owner(file) == "shardcheck" or bool(_HARNESS.search(file))


def innermost_line(frame: FrameType) -> str:
    """Whoever's it is, unless it is ours or a wrapper's."""
    frames = [f for f in live_frames(frame) if owner(f[0]) != "shardcheck" and not _is_wrapper(f)]
    return _line(frames[-1]) if frames else "an unknown line"


def _is_wrapper(frame: Frame) -> bool:
    return bool(_WRAPPER_FILE.search(frame[0]) or _WRAPPER.fullmatch(frame[2]))


def _line(frame: Frame) -> str:
    return f"{short_name(frame[0])}:{frame[1]}"


def _row(frame: Frame) -> str:
    file, line, function = frame
    return f"{_line(frame)} in {function}: {linecache.getline(file, line).strip()}"


def _folded(whose: str, frames: list[Frame]) -> str:
    count = "1 frame" if len(frames) == 1 else f"{len(frames)} frames"
    return f"[{count} in {whose}, ending in {frames[-1][2]}]"


@functools.cache
def owner(file: str) -> str:
    if file.startswith(_OWN_FOLDER) or file == "<string>":
        return "shardcheck"
    if file.startswith(folder := sys.modules["torch"].__path__[0] + os.sep):
        from .. import _compat

        return "user" if file.startswith(folder + _compat.DISTRIBUTED_TESTS) else "torch"
    in_library = file.startswith(sysconfig.get_path("stdlib") + os.sep) and "-packages" not in file
    return "Python" if in_library or file.startswith("<frozen") else "user"


@functools.cache
def short_name(file: str) -> str:
    """From the nearest folder that modules are imported from."""
    path = Path(file)
    roots = [Path(entry) for entry in sys.path if entry and path.is_relative_to(entry)]
    return str(path.relative_to(max(roots, key=lambda root: len(root.parts)))) if roots else file


@functools.cache
def is_users(file: str) -> bool:
    return owner(file) == "user" and not library_of(file) and not file.startswith("<")


@functools.cache
def library_of(file: str) -> str:
    """The installed package that it is a part of, or the framework, which may be a checkout."""
    package = Path(short_name(file)).parts[0].removesuffix(".py")
    is_library = "-packages" + os.sep in file or package in FRAMEWORKS
    return package if is_library and owner(file) == "user" else ""
