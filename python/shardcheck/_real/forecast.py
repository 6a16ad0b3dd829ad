"""Which call is due next, going by the last time that the same calls led up to this point.

A rank that makes the call that is due need not wait for the program's leave. Partners that have
agreed so far have one forecast, so if they disagree now, one of them departs from it and does wait.
"""

import collections
import enum

from .._comm.wire import Header

_REMEMBERED_CALLS = 128
_MOST_CONTEXTS = 100_000


class Fit(enum.IntEnum):
    DUE = 0
    UNKNOWN = 1  # every partner asks, so the first may go ahead
    DEPARTS = 2  # partners may go ahead unasked, so this must wait for them


class Forecast:
    def __init__(self) -> None:
        self._recent = collections.deque[int](maxlen=_REMEMBERED_CALLS)
        self._due: dict[int, int | None] = {}  # by the calls before; None once it has varied

    def advance(self, call: Header) -> Fit:
        # Only what partners share: a root has other buffers, and all_to_all's sizes may differ.
        is_uneven, is_transfer = call["op"] == "all_to_all", call["op"] in ("send", "recv")
        size = 0 if is_uneven else max(call["input"], call["output"])
        kind = () if is_transfer else (call["op"], call["reduce_op"], call["peer"])
        own, context = hash((call["dtype"], size, kind)), hash(tuple(self._recent))
        self._recent.append(own)
        if len(self._due) == _MOST_CONTEXTS:
            self._due.clear()
        is_new, due = context not in self._due, self._due.setdefault(context, own)
        if due is not None and due != own:
            self._due[context] = None
            return Fit.DEPARTS
        return Fit.UNKNOWN if is_new or due is None or is_uneven else Fit.DUE
