"""Calls that NCCL takes and Gloo does not, as calls that it does. For a script written for CUDA."""

import re
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import distributed_c10d as c10d

from .. import _compat
from .._cuda.devices import CPU
from .._patching import wrap

Original = Callable[..., Any]

_REFUSAL = re.compile(
    r"[Gg]loo (does not|doesn't) (support|implement)|Cannot use .* with Gloo|"
    r"getFuture not implemented|Invalid scalar type|ProcessGroupGloo::"
)

# Of the works of groups that stand in for NCCL's.
_outputs = weakref.WeakKeyDictionary[dist.Work, list[Tensor]]()
_awaited = weakref.WeakSet[dist.Work]()


def limit_in(failure: str, site: str) -> str | None:
    if not _REFUSAL.search(failure):
        return None
    return f"Gloo refuses the call at {site}, which NCCL may take ({failure}); use --backend sim"


def install(stands_in: Callable[[dist.ProcessGroup], bool]) -> None:
    def adapt(names: tuple[str, ...], around: Original) -> None:
        def either(original: Original, group: dist.ProcessGroup, /, *a: Any, **k: Any) -> Any:
            return around(original, group, *a, **k) if stands_in(group) else original(group, *a, **k)

        for name in names:
            if hasattr(dist.ProcessGroup, name):
                wrap(dist.ProcessGroup, name, either)

    adapt(("allreduce",), _all_reduce)
    adapt(("allgather",), _all_gather)
    adapt(_compat.GATHER_INTO_ONE, _flat)
    adapt(_compat.REDUCE_FROM_ONE, _reduce_scatter)
    adapt(("barrier",), _barrier)
    adapt((_compat.START_BATCH,), lambda *_: None)
    adapt((_compat.END_BATCH,), _end_batch)
    adapt(tuple(_compat.GROUP_METHODS), _note_work)
    wrap(dist.Work, "wait", _wait_once)
    wrap(dist.Work, "get_future", _future)

    def batch(original: Original, p2p_op_list: list[dist.P2POp]) -> Any:
        works = original(p2p_op_list)
        is_nccls = stands_in(p2p_op_list[0].group or _compat.default_group())
        return [_Batch(works)] if is_nccls else works

    dist.batch_isend_irecv = wrap(c10d, "batch_isend_irecv", batch)


class _Batch(dist.Work):
    """NCCL gives one work for a batch."""

    def __init__(self, works: list[dist.Work]) -> None:
        super().__init__()
        self._works = works

    def wait(self, timeout: object = None) -> bool:
        return all([work.wait() for work in self._works])


def _premultiplied(options: Any) -> Tensor | float | None:
    """The factor of a PREMUL_SUM, which becomes a SUM."""
    op = getattr(options, "reduceOp", None)
    if op is None or op.op != dist.ReduceOp.RedOpType.PREMUL_SUM:
        return None
    factor: Tensor | float = op.__getstate__()[1]
    options.reduceOp = dist.ReduceOp.SUM
    return factor


def _all_reduce(original: Original, group: object, tensors: Any, *a: Any, **k: Any) -> Any:
    if a and (factor := _premultiplied(a[0])) is not None:
        with _compat.unobserved():
            tensors[0].data.mul_(factor)
    return original(group, tensors, *a, **k)


def _flat(original: Original, group: object, output: Tensor, own: Tensor, *a: Any, **k: Any) -> Any:
    """NCCL counts only elements."""
    return original(group, output.data.view(-1), own.data.reshape(-1), *a, **k)


def _reduce_scatter(
    original: Original, group: object, output: Tensor, whole: Tensor, *a: Any, **k: Any
) -> Any:
    if a and (factor := _premultiplied(a[0])) is not None:
        whole = whole * factor
    return _flat(original, group, output, whole, *a, **k)


def _all_gather(original: Original, group: Any, outputs: Any, inputs: Any, *a: Any, **k: Any) -> Any:
    if isinstance(inputs, Tensor) or all(each.shape == inputs[0].shape for each in outputs[0]):
        return original(group, outputs, inputs, *a, **k)
    with torch.no_grad():
        outputs[0][group.rank()].copy_(inputs[0].view_as(outputs[0][group.rank()]))
    return [group.broadcast(piece, root) for root, piece in enumerate(outputs[0])][-1]


def _barrier(original: Original, group: object, *args: Any, **kwargs: Any) -> Any:
    return original(group, opts=_on_the_cpu(*args, **kwargs))


def _on_the_cpu(opts: object = None) -> dist.BarrierOptions:
    options = dist.BarrierOptions()
    options.device = CPU
    return options


def _end_batch(original: Original, group: Any, device: object) -> Any:
    """Its calls have started one by one, and its work must stand for them all."""
    torch.cuda.synchronize()
    return _Batch([])


def _note_work(original: Original, group: object, /, *args: Any, **kwargs: Any) -> Any:
    work = original(group, *args, **kwargs)
    _outputs[work] = _compat.tree_leaves(args[:1])
    return work


def _wait_once(original: Original, work: dist.Work, /, *args: Any, **kwargs: Any) -> Any:
    """A second wait for one of Gloo's transfers never ends."""
    if work in _awaited:
        return True
    if work in _outputs:
        _awaited.add(work)
    return original(work, *args, **kwargs)


def _future(original: Original, work: dist.Work) -> Any:
    """NCCL's is complete at once, and what follows it runs on the spot."""
    if work not in _outputs:
        return original(work)
    work.wait()
    return _complete(_outputs[work])


def _complete(outputs: list[Tensor]) -> torch.futures.Future[list[Tensor]]:
    future = torch.futures.Future[list[Tensor]]()
    future.set_result(outputs)
    return future
