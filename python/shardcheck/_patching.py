"""Replaces functions of PyTorch."""

import functools
import sys
from collections.abc import Callable
from typing import Any


def replace(owner: object, name: str, value: object) -> None:
    """Fails if there is no such name, since nothing would then use `value`."""
    getattr(owner, name)
    setattr(owner, name, value)


def wrap(owner: object, name: str, around: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `owner.name(...)` call `around(original, ...)`. Returns the new function."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, replacement)
    return replacement


def called_by_torch() -> bool:
    """Whether the nearest caller outside this package is PyTorch itself."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("shardcheck."):
        frame = frame.f_back
    return bool(frame.f_globals.get("__name__", "").partition(".")[0] == "torch")
