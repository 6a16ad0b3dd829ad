"""Handles to calls in flight, and the futures that follow from them."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .._patching import wrap
from .network import Network


class Work(dist.Work):  # type: ignore[misc]
    def __init__(self, network: Network, numbers: list[int], outputs: list[torch.Tensor]) -> None:
        super().__init__()
        self.numbers = numbers  # all on one group, so the last completes after the others
        self._network = network
        self._outputs = outputs
        self._future: Any = None

    def wait(self, timeout: object = None) -> bool:
        for number in self.numbers:
            self._network.wait(number)
        return True

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return all(self._network.poll(number) for number in self.numbers)

    def is_success(self) -> bool:
        return True

    def exception(self) -> None:
        return None

    def result(self) -> list[torch.Tensor]:
        return self._outputs

    def get_future(self) -> Any:
        if self._future is not None:
            return self._future
        self._future = torch.futures.Future()
        self._network.call_after(max(self.numbers, default=-1), self._resolve)
        # DDP waits for its futures in C++, unseen, in the last callback of the backward pass.
        if torch._C._current_autograd_node() is not None:
            torch.autograd.Variable._execution_engine.queue_callback(self.wait)
        elif torch._C._current_graph_task_id() != -1:
            self.wait()
        return self._future

    def _resolve(self) -> None:
        self.wait()
        self._future.set_result(self._outputs)


def drive_futures(network: Network) -> None:
    """No thread completes calls in the background, so whoever needs a future has to."""
    is_done = torch._C.Future.done

    def wait(original: Callable[..., Any], future: Any) -> Any:
        network.run_callbacks_until(lambda: is_done(future))
        return original(future)

    def done(original: Callable[..., Any], future: Any) -> Any:
        network.run_callbacks_until(lambda: is_done(future), polls=True)
        return original(future)

    wrap(torch._C.Future, "wait", wait)
    wrap(torch._C.Future, "done", done)
