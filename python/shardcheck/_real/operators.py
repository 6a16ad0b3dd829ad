"""Sees each call in PyTorch's dispatcher, which those from Python and from C++ all pass through.

The call is made first on the group's shadow: the simulator's group, which here only describes it.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _compat
from .._comm.group import BadRankError, Group
from .likeness import likeness
from .network import WatchedNetwork

_KINDS = dist.ReduceOp.RedOpType
# A call's record has no name for these. On truth values the bitwise ones do the same.
_RECORDED_AS = {"PREMUL_SUM": "SUM", "BAND": "MIN", "BOR": "MAX", "BXOR": "SUM"}
_REDUCTIONS = {
    kind.value: getattr(_KINDS, _RECORDED_AS.get(name, name))
    for name, kind in _KINDS.__members__.items()
}


def call_library(run: Callable[[], Any]) -> Any:
    """Its frame shows, in a dump of the stack, that the library holds the host."""
    return run()


class Operators:
    def __init__(self, shadow_of: Callable[[dist.ProcessGroup], Group | None]) -> None:
        self._shadow_of = shadow_of
        self._library = torch.library.Library("c10d", "IMPL")

    def connect(self, network: WatchedNetwork) -> None:
        self._network = network

    def install(self) -> None:
        for name, method in _compat.COLLECTIVE_OPERATORS.items():
            if hasattr(torch.ops.c10d, name):
                op = getattr(torch.ops.c10d, name).default
                names = [argument.name for argument in _compat.arguments_of(op)]
                _compat.see_before_backend(self._library, op, partial(self._see, method, names))

    def _see(
        self, method: str, names: list[str], args: tuple[Any, ...], run: Callable[[], Any]
    ) -> Any:
        given = dict(zip(names, args, strict=False))
        data = args[: names.index("process_group")]
        shadow = self._shadow_of(dist.ProcessGroup.unbox(given["process_group"]))
        if shadow is None:
            return run()
        like = None if shadow.is_in_batch else likeness(method, data, given)
        try:
            self._network.describe_once(
                like and (id(shadow), like), partial(_describe, shadow, method, data, given)
            )
        except BadRankError:
            raise
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            if shadow.network.is_offline:
                raise
            refusal = str(error)
        else:
            refusal = ""
        result = call_library(run)  # which should refuse such a call too, in its own words
        if refusal:
            link = shadow.network.link
            link.give_up(f"the call at {link.site()} cannot be recorded ({refusal})")
        return result


def _describe(shadow: Group, method: str, data: tuple[Any, ...], given: dict[str, Any]) -> None:
    options = SimpleNamespace(asyncOp=given.get("async_op", True), rootRank=given.get("root_rank"))
    options.reduceOp = _REDUCTIONS[given["reduce_op"].op()] if "reduce_op" in given else None
    if method == "barrier":
        work = shadow.barrier(SimpleNamespace(device_ids=[0] * data[0].is_cuda))
        if not options.asyncOp:  # NCCL's then waits inside the call
            work.wait()
    elif method in ("send", "recv"):
        getattr(shadow, method)(*data, given.get("dst", given.get("src")), given["tag"])
    elif method == "all_to_all_single":
        rows = given["output_split_sizes"], given["input_split_sizes"]
        shadow.all_to_all_single(data[0], data[1], *rows, options)
    elif method == "allreduce":
        shadow.allreduce([_as_dense(tensor) for tensor in data[0]], options)
    else:
        getattr(shadow, method)(*data, options)


def _as_dense(tensor: Tensor) -> Tensor:
    """Ranks must agree on a sparse tensor's shape, and not on its entries."""
    if not tensor.is_sparse:
        return tensor
    return torch.empty((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)
