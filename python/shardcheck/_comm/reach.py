"""Whether a thread's code can lead to torch.distributed. In doubt it can."""

import functools
import threading
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType

from .._launch.preload import FRAMEWORKS
from . import stacks

_CLASSES = ("ProcessGroup", "Store", "Work", "DistributedDataParallel")
_CALLS = frozenset(
    """all_gather all_gather_into_tensor all_gather_object all_reduce all_to_all all_to_all_single
    allreduce backward barrier batch_isend_irecv broadcast broadcast_object_list irecv isend
    monitored_barrier reduce_scatter reduce_scatter_tensor store""".split()  # noqa: SIM905
)


def may_communicate(thread: threading.Thread, innermost: FrameType) -> bool:
    pending: list[object] = [*vars(thread).values()]
    for frame, _ in traceback.walk_stack(innermost):
        if _is_distributed(str(frame.f_globals.get("__name__"))):
            return True
        if _is_users(frame.f_code):
            pending += [*frame.f_locals.values(), *_named_in(frame.f_code, frame.f_globals)]
            pending += _methods_named(frame.f_code, frame.f_locals.get("self"))
    seen = {}  # keeps them alive, so that their ids stay their own
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            if _communicates(value):
                return True
            pending += _leads_to(value)
    return False


def _communicates(value: object) -> bool:
    if isinstance(value, ModuleType):
        return _is_distributed(value.__name__)
    if isinstance(value, FunctionType):
        return _is_distributed(value.__module__ or "")
    if isinstance(value, CodeType):
        return not _CALLS.isdisjoint(value.co_names) or "distributed" in value.co_names
    return any(kind.__name__ in _CLASSES for kind in type(value).__mro__)


def _leads_to(value: object) -> Iterator[object]:
    if isinstance(value, tuple):  # such as the thread's arguments
        yield from value
    elif isinstance(value, functools.partial):
        yield from (value.func, *value.args)
    elif isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
        yield from (value.__func__, *_methods_named(value.__func__.__code__, value.__self__))
    elif isinstance(value, FunctionType) and _is_users(value.__code__):
        yield from _named_in(value.__code__, value.__globals__)
        for cell in value.__closure__ or ():
            try:
                yield cell.cell_contents
            except ValueError:  # it has no value yet
                continue


def _named_in(code: CodeType, names: dict[str, object]) -> Iterator[object]:
    yield code
    yield from (names[name] for name in code.co_names if name in names)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _named_in(inner, names)


def _methods_named(code: CodeType, owner: object) -> list[object]:
    fields = getattr(owner, "__dict__", {})
    return [fields.get(name, getattr(type(owner), name, None)) for name in code.co_names]


def _is_users(code: CodeType) -> bool:
    """A framework's counts too, since it is written for distributed training."""
    file = code.co_filename
    return stacks.owner(file) == "user" and stacks.library_of(file) in ("", *FRAMEWORKS)


def _is_distributed(module: str) -> bool:
    return module.startswith(("torch.distributed", "deepspeed.comm"))
