"""Python stacks as a finding shows them: the user's frames in full, and PyTorch's folded."""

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
from types import FrameType, TracebackType

from .wire import Header

Frame = tuple[str, int, str]  # file, line, function
Frames = tuple[Frame, ...]  # outermost first

_MOST_ROWS = 16
_OWN_FOLDER = str(Path(__file__).parents[1]) + os.sep
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


def live_frames(frame: FrameType) -> Frames:
    return _frames(traceback.walk_stack(frame))[::-1]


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
    shown = [frame for frame in frames if owner(frame[0]) != "shardcheck"]
    users = [frame for frame in shown if owner(frame[0]) == "user"]
    if users:
        shown = shown[shown.index(users[0]) :]
    rows = []
    for whose, group in itertools.groupby(shown, key=lambda frame: owner(frame[0])):
        run = list(group)
        rows += [_row(frame) for frame in run] if whose == "user" else [_folded(whose, run)]
    if len(rows) > _MOST_ROWS:
        rows[2 : 3 - _MOST_ROWS] = [f"[{len(rows) - _MOST_ROWS + 1} more frames]"]
    if not shown:
        return {"frames": []}
    file, line, function = (users or shown)[-1]
    return {
        "site": f"{short_name(file)}:{line}",
        "function": "" if function == "<module>" else function,
        "frames": rows,
    }


def _row(frame: Frame) -> str:
    file, line, function = frame
    return f"{short_name(file)}:{line} in {function}: {linecache.getline(file, line).strip()}"


def _folded(whose: str, frames: list[Frame]) -> str:
    count = "1 frame" if len(frames) == 1 else f"{len(frames)} frames"
    return f"[{count} in {whose}, ending in {frames[-1][2]}]"


@functools.cache
def owner(file: str) -> str:
    if file.startswith(_OWN_FOLDER) or file == "<string>":
        return "shardcheck"
    if file.startswith(sys.modules["torch"].__path__[0] + os.sep):
        return "torch"
    in_library = file.startswith(sysconfig.get_path("stdlib") + os.sep) and "-packages" not in file
    return "Python" if in_library or file.startswith("<frozen") else "user"


@functools.cache
def short_name(file: str) -> str:
    """From the nearest folder that modules are imported from."""
    path = Path(file)
    roots = [Path(entry) for entry in sys.path if entry and path.is_relative_to(entry)]
    return str(path.relative_to(max(roots, key=lambda root: len(root.parts)))) if roots else file
