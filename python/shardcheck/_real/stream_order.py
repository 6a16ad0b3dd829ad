"""Which calls a real CUDA stream has waited for. Its host goes on, but its later calls cannot.

Waits between streams are not seen, so this knows only a part of the order, and never too much.
"""

import collections
from collections.abc import Iterable

import torch

from .._comm.calls import Communicator
from .._comm.wire import Header

# NCCL may finish any other call before all of its partners have come.
_NEVER_BUFFERED = frozenset(
    ("recv", "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier")
)


def needs_its_partners(calls: Iterable[Header]) -> bool:
    return all(call["op"] in _NEVER_BUFFERED for call in calls)


class StreamOrder:
    def __init__(self) -> None:
        # By stream, then by communicator: the last work is enough, as it ran behind the others.
        self._awaited = collections.defaultdict[object, dict[int, int]](dict)

    def hold(self, communicator: Communicator, work: int) -> None:
        """The current stream waits for it."""
        self._awaited[torch.cuda.current_stream()][id(communicator)] = work

    def ahead_of(self, communicator: Communicator) -> list[int]:
        """The work of other communicators that a call made now would run behind."""
        awaited = self._awaited[torch.cuda.current_stream()]
        return [work for other, work in awaited.items() if other != id(communicator)]
