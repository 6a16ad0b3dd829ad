"""Sees every tensor operation, and shows it to whoever needs it at that point of a step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ... import _compat
from ..._cuda.any_type import run_in_any_type
from ..._patching import replace
from ..tensors import local_part
from . import sites
from .layouts import Piece
from .randomness import is_draw, may_draw_inside

if TYPE_CHECKING:
    from .observer import Observer

_NORMS = ("linalg_vector_norm", _compat.NORM_OF_EACH)
CHOICES = (torch.ops.aten.topk.default, torch.ops.aten.argmax.default)
_LONG_SUM = 1024  # elements
_LONG_SIDE = 128  # of a product that takes much longer than converting its matrices


def _writes(op: _compat.Operator) -> bool:
    return 0 in _compat.written_arguments(op)


def _routing(op: _compat.Operator, args: Sequence[Any]) -> tuple[str, ...]:
    """A token chooses along its row. Counting or choosing down a column ranks the tokens."""
    if op is torch.ops.aten.topk.default:
        return ("capacity" if args[0].dim() > 1 and tuple(args[2:3]) == (0,) else "choice",)
    is_count = op is torch.ops.aten.cumsum.default and args[0].dim() > 1 and args[1] == 0
    return ("capacity",) * is_count


class Operations(_compat.DispatchMode):
    supports_higher_order_operators = True

    def __init__(self, observer: Observer, mixes_types: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._observer = observer
        self._mixes_types = mixes_types
        self.shortens_products = False  # of the backward pass, from fp64 to fp32
        self.writers: dict[int, tuple[str, str]] = {}  # by storage: any code's line, the script's
        self.weights: set[int] = set()  # storages, of a script that has no optimizer

    def note_writer(self, phase: str, pieces: list[Piece], tensor: Tensor) -> None:
        local, step = local_part(tensor), self._observer.step
        if local.layout == torch.strided and (lines := self.writers.get(_compat.storage_id(local))):
            if phase != "grad" or all(clip.before is None or not clip.norm for clip in step.clips):
                step.writers |= {
                    (phase, piece.key): lines[0] for piece in pieces
                }  # before clipping
            if phase == "grad" and lines[1]:
                step.edited_at = lines[1]

    def _dispatch(self, *args: Any, **kwargs: Any) -> object:
        with _compat.without_subclass_functions():  # they have had their turn
            return self._watch(*args, **kwargs)

    def _watch(
        self,
        op: _compat.Operator,
        types: Sequence[type[Tensor]],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        observer, kwargs = self._observer, kwargs or {}
        if not observer.is_watching() and not self._mixes_types:
            return op(*args, **kwargs)
        subclasses = {t.__name__ for t in types if t.__torch_dispatch__ is not _compat.NO_DISPATCH}
        if subclasses & _compat.TENSORS_WITHOUT_DATA or not isinstance(op, _compat.Operator):
            return op(*args, **kwargs)
        if subclasses:
            return NotImplemented  # such as DTensor, whose own operations then come here
        if not observer.is_watching():
            return self._run(op, args, kwargs)
        if self.weights and _writes(op) and not observer.backward.is_running:
            self._notice_update(args[0])
        if op is torch.ops.aten.native_dropout.default and args[0].is_cuda and args[2]:
            return observer.randomness.drop_as_on_the_cpu(*args[:2])
        if may_draw_inside(op) and args and isinstance(args[0], Tensor):
            with observer.randomness.noticing_draws(op, args[0]):
                result = self._run(op, args, kwargs)
        else:
            result = self._run(op, args, kwargs)
        if is_draw(op):
            if type(result) is Tensor and not result.is_meta:
                with observer.aside():
                    result = observer.randomness.drew(op, result, is_in_place=_writes(op))
        elif observer.follows_copies():
            with observer.aside():
                observer.provenance.follow(op, args, kwargs, result)
        if observer.passes.current is not None:
            observer.summary.routing.update(_routing(op, args))
            if op in CHOICES and args[0].is_floating_point() and not args[0].is_meta:
                with observer.aside():
                    indices = result if isinstance(result, Tensor) else result[1]
                    observer.passes.current.record.choices.append(observer.spool.put(indices))
        elif not observer.has_gradients:
            return result
        elif not observer.backward.is_running and not op.is_view:
            self._note_written(args[0] if _writes(op) else result)
        if isinstance(result, Tensor) and (
            observer.passes.current or observer.backward.is_running or observer.optimizers.calls
        ):
            observer.note_type(result.dtype)
        return result

    def _run(self, op: _compat.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if op.overloadpacket.__name__ in _NORMS and "out" not in kwargs:
            return _accurate_norm(op, args, kwargs)
        if self.shortens_products and op is torch.ops.aten.mm.default and _is_worth_fp32(*args):
            return op(args[0].float(), args[1].float()).double()
        try:
            return run_in_any_type(op, args, kwargs) if self._mixes_types else op(*args, **kwargs)
        except RuntimeError:
            if not self._mixes_types:
                raise
        # Autocast would have given these one type.
        kept = int(_writes(op))
        rest, kwargs = _compat.tree_map_only(Tensor, _widened, (args[kept:], kwargs))
        return run_in_any_type(op, (*args[:kept], *rest), kwargs)

    def _notice_update(self, target: Tensor | list[Tensor]) -> None:
        first = target[0] if isinstance(target, list) else target
        if first.layout == torch.strided and _compat.storage_id(first) in self.weights:
            self.weights = set()
            with self._observer.aside():
                self._observer.optimizers.step_by_hand()

    def _note_written(self, written: Any) -> None:
        lines = sites.code_line(), sites.own_line()
        for tensor in written if isinstance(written, list | tuple) else [written]:
            if type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided:
                earlier = self.writers.get(_compat.storage_id(tensor), ("", ""))
                self.writers[_compat.storage_id(tensor)] = lines[0], lines[1] or earlier[1]


# Set afterwards, as for the race watch.
replace(Operations, "__torch_dispatch__", Operations._dispatch)


def _is_worth_fp32(a: Tensor, b: Tensor) -> bool:
    """Never in a forward pass, even a recomputed one, where a rounding can flip a ReLU."""
    node = type(_compat.current_autograd_node()).__name__
    is_backward = node in _compat.BACKWARD_OF_PRODUCTS and not torch.is_grad_enabled()
    is_long = min(*a.shape, *b.shape) >= _LONG_SIDE
    return is_backward and is_long and a.dtype == b.dtype == torch.float64


def _widened(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.dtype == torch.float32 else tensor


def _accurate_norm(op: _compat.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A GPU sums in a tree. The CPU's running sum in fp32 loses up to 2e-4 of a large norm."""
    inputs = args[0] if isinstance(args[0], list) else [args[0]]
    given = kwargs.get("dtype") or next((a for a in args if isinstance(a, torch.dtype)), None)
    if any(not t.is_floating_point() for t in inputs) or all(t.numel() < _LONG_SUM for t in inputs):
        return op(*args, **kwargs)
    rest = [each for each in args[1:] if not isinstance(each, torch.dtype)]
    norms = op(args[0], *rest, **kwargs | {"dtype": torch.float64})
    if isinstance(norms, Tensor):
        return norms.to(given or inputs[0].dtype)
    return [norm.to(given or each.dtype) for norm, each in zip(norms, inputs, strict=True)]
