"""Finds the use of a tensor before the wait for its call.

Looking at every operation would slow a real job, so this looks only while a call is in flight.
"""

import threading
from collections.abc import Sequence

from torch import Tensor

from .. import _compat
from .._cuda import operations
from .._cuda.devices import gpus
from .._patching import replace
from .network import WatchedNetwork


class EarlyAccess(_compat.DispatchMode):
    supports_higher_order_operators = True

    def __init__(self, network: WatchedNetwork) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._network = network
        self._is_on = False

    def update(self) -> None:
        """Only where the stack of modes is the script's own: autograd keeps one of its own."""
        network = self._network
        # The stand-ins for CUDA see every operation anyway.
        is_due = bool(network.in_flight) and network.watches_races and not gpus.are_in_use
        if is_due == self._is_on or threading.current_thread() is not threading.main_thread():
            return
        if _compat.current_graph_task_id() == -1:
            (_compat.push_dispatch_mode_beneath if is_due else _compat.remove_dispatch_mode)(self)
            self._is_on = is_due

    def _dispatch(
        self,
        op: _compat.Operator,
        types: Sequence[type[Tensor]],
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        return operations.run_and_touch(self._network, op, types, args, kwargs or {})


replace(EarlyAccess, "__torch_dispatch__", EarlyAccess._dispatch)
