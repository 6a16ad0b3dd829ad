"""Lines of the user's script, and of the frameworks beneath it."""

import re
import sys
from collections.abc import Iterator
from types import FrameType

from ..._comm import stacks
from ..._launch.spawn import run_as_rank

_COLLECTIVE = re.compile(r"(all_)?reduce_?(scatter)?_?(tensor|fn)?|\w*wrapper|wrapped_fn")
_MACHINERY = (
    *("torch.amp", "torch.distributed.fsdp", "torch.distributed.pipelining", "torch.optim"),
    *("torch.nn.parallel", "torch.nn.utils.clip_grad"),
)


def _is_script(frame: FrameType) -> bool:
    return stacks.is_users(frame.f_code.co_filename)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code is not run_as_rank.__code__:
        yield frame
        frame = frame.f_back


def _name(frame: FrameType | None) -> str:
    return f"{stacks.short_name(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""


def _outside_torch() -> FrameType | None:
    return next((f for f in _frames() if stacks.owner(f.f_code.co_filename) == "user"), None)


def script_line() -> str:
    """The innermost line of the user's own files, or else of an installed package."""
    own = next((f for f in _frames() if _is_script(f)), None)
    return _name(own or _outside_torch())


def code_line() -> str:
    """The innermost line outside PyTorch."""
    return _name(_outside_torch())


def caller_of_collective() -> str:
    """As `code_line`, above a framework's own functions for collectives."""
    outside = [f for f in _frames() if stacks.owner(f.f_code.co_filename) == "user"]
    callers = (f for f in outside if not _COLLECTIVE.fullmatch(f.f_code.co_name))
    return _name(next(callers, None))


def own_line() -> str:
    """The caller's line, if the user's own file called PyTorch, with nothing of its machinery."""
    for frame in _frames():
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
        if stacks.owner(file) == "user" or module.startswith(_MACHINERY):
            return _name(frame) if _is_script(frame) else ""
    return ""


def script_stack() -> tuple[tuple[str, int], ...]:
    """Tells a place in the script from every other, at any world size. Innermost first."""
    return tuple((f.f_code.co_filename, f.f_lasti) for f in _frames() if _is_script(f))
