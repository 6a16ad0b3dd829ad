"""Handles to calls in flight, and the futures that follow from them."""

from collections.abc import Callable
from functools import partial

import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from .. import _compat
from .._patching import wrap
from .network import Network


class Work(dist.Work):
    def __init__(self, network: Network, numbers: list[int], outputs: list[Tensor]) -> None:
        super().__init__()
        self.numbers = numbers  # all on one group, so the last completes after the others
        self._network = network
        self._outputs = outputs
        self._future: Future[list[Tensor]] | None = None

    def wait(self, timeout: object = None) -> bool:
        for number in self.numbers:
            self._network.wait(number)
        return True

    def synchronize(self) -> None:
        self.wait()

    block_current_stream = synchronize

    def is_completed(self) -> bool:
        return all(self._network.poll(number) for number in self.numbers)

    def is_success(self) -> bool:
        return True

    def exception(self) -> None:
        return None

    def result(self) -> list[Tensor]:
        return self._outputs

    def get_future(self) -> Future[list[Tensor]]:
        if self._future is not None:
            return self._future
        future = self._future = Future()
        self._network.call_after(max(self.numbers, default=-1), lambda: self._resolve(future))
        # DDP waits for its futures in C++, unseen, in the last callback of the backward pass.
        if _compat.current_autograd_node() is not None:
            _compat.queue_autograd_callback(self.synchronize)
        elif _compat.current_graph_task_id() != -1:
            self.wait()
        return self._future

    def _resolve(self, future: Future[list[Tensor]]) -> None:
        self.wait()
        future.set_result(self._outputs)


def drive_futures(network: Network) -> None:
    """No thread completes calls in the background, so whoever needs a future has to."""
    is_done = _compat.Future.done

    def drive(original: Callable[..., object], future: Future[object], *, polls: bool) -> object:
        network.run_callbacks_until(lambda: is_done(future), polls)
        return original(future)

    wrap(_compat.Future, "wait", partial(drive, polls=False))
    wrap(_compat.Future, "done", partial(drive, polls=True))
