"""Runs the user's code in a type of our choice, with the random numbers that a rank drew."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ... import _compat
from ..._cuda.any_type import run_in_any_type
from ..._cuda.devices import CPU, Device
from ..._patching import replace
from ..tensors import on_cpu
from ..watch.operations import CHOICES
from ..watch.randomness import is_draw
from .near_ties import NearTies


class NotRepeatableError(Exception):
    """The reference cannot do what the ranks did."""


@dataclass(frozen=True)
class Precision:
    dtype: torch.dtype
    rounded_to: torch.dtype | None = None  # after each operation, which is quicker than using it

    def cast(self, tensor: Tensor) -> Tensor:
        if tensor.is_complex():
            return tensor.to(self.dtype.to_complex())
        return tensor.to(self.dtype) if tensor.is_floating_point() else tensor

    def round(self, tensor: Tensor) -> Tensor:
        if self.rounded_to is None or not tensor.is_floating_point() or tensor.is_sparse:
            return tensor
        rounded = tensor.to(self.rounded_to).to(tensor.dtype)
        return rounded.where(rounded.isfinite(), tensor)  # a mask's huge numbers stay finite


class Arithmetic(_compat.DispatchMode):
    supports_higher_order_operators = True

    def __init__(
        self, precision: Precision, draws: Sequence[Tensor] = (), ties: NearTies | None = None
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._precision = precision
        self.draws, self._ties = list(draws), ties
        self._by_state: dict[float, Tensor] = {}

    def _dispatch(
        self,
        op: _compat.Operator,
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if not isinstance(op, _compat.Operator) or op.is_view:
            return op(*args, **kwargs)
        written = _compat.written_arguments(op)
        args = [arg if at in written else self._convert(arg) for at, arg in enumerate(args)]
        kwargs = {key: arg if key in written else self._convert(arg) for key, arg in kwargs.items()}
        result = run_in_any_type(op, args, kwargs)
        if is_draw(op):
            result.copy_(self._draw(result))
        if self._ties is not None and op in CHOICES:
            result = self._ties.settle(args, result)
        if written:
            return result
        if isinstance(result, Tensor):
            return self._finish(result)
        return _compat.tree_map_only(Tensor, self._finish, result)

    def _convert(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._precision.cast(on_cpu(value))
        if isinstance(value, Device) and value.type == "cuda":
            return CPU
        if isinstance(value, torch.dtype) and value.is_floating_point:
            return self._precision.dtype
        return type(value)(map(self._convert, value)) if type(value) in (list, tuple) else value

    def _finish(self, result: Tensor) -> Tensor:
        return self._precision.round(self._precision.cast(result))

    def _draw(self, own: Tensor) -> Tensor:
        # A recomputation restores the generator, and so comes to the same state again.
        state = float(torch.rand((), dtype=torch.float64))
        if state not in self._by_state:
            if not self.draws or self.draws[0].shape != own.shape:
                raise NotRepeatableError("the model's random numbers cannot be drawn again")
            self._by_state[state] = self.draws.pop(0)
        return self._by_state[state]


replace(Arithmetic, "__torch_dispatch__", Arithmetic._dispatch)
