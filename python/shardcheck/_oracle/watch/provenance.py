"""Finds where a framework puts each weight, by following the copies that it makes.

Every element of every parameter gets a number. An operation that only moves data is done again on
those numbers, so a flat buffer or a shard tells which elements it holds, in any type, and the
weights themselves are left alone.
"""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ... import _compat
from ..tensors import on_cpu
from .numbering import NUMBER, Runs, spans


@dataclass(frozen=True)
class Origin:
    """A parameter as it was made. Its elements are numbered from `first`."""

    first: int
    shape: torch.Size


@dataclass
class _Marks:
    dtype: torch.dtype
    numbers: Tensor | Runs  # spelt out once anything but a range of them is used


Selection = slice | Tensor


class Provenance:
    def __init__(self) -> None:
        self._marks = weakref.WeakKeyDictionary[torch.UntypedStorage, _Marks]()
        self._origins: list[Origin] = []
        self._firsts: list[int] = []  # of each origin
        self._made_as = WeakIdKeyDictionary()  # parameters, which may give up their data
        self.changes = 0

    def knows(self, tensor: Tensor) -> bool:
        marks = self._marks.get(tensor.untyped_storage()) if _is_plain(tensor) else None
        return marks is not None and marks.dtype == tensor.dtype

    def number(self, parameter: Tensor) -> Origin:
        last = self._origins[-1] if self._origins else Origin(0, torch.Size([0]))
        origin = Origin(last.first + last.shape.numel() + 1, parameter.shape)  # no run spans two
        if origin.first + parameter.numel() > torch.iinfo(NUMBER).max:
            raise OverflowError("the script makes over two billion weights")
        self._origins.append(origin)
        self._firsts.append(origin.first)
        self._made_as[parameter] = origin
        self._mark(parameter, Runs([(parameter.numel(), origin.first)]))
        return origin

    def origin_of(self, parameter: Tensor) -> Origin | None:
        """If the parameter holds all of one, in order, or did before it was partitioned."""
        if not parameter.numel():
            made_as: Origin | None = self._made_as.get(parameter)
            return made_as
        match list(self.trace(parameter)) if self.knows(parameter) else []:
            case [(origin, slice() as local, slice())] if (
                local.stop - local.start == parameter.numel() == origin.shape.numel()
            ):
                return origin
        return None

    def trace(self, tensor: Tensor) -> Iterator[tuple[Origin, Selection, Selection]]:
        """For each origin in the flattened tensor: which elements, and which of the origin's."""
        numbers = self._numbers(tensor)
        numbers = numbers.reshape(-1) if isinstance(numbers, Tensor) else numbers
        for index, (span, number) in spans(numbers, self._firsts).items():
            origin = self._origins[index]
            if number is not None:
                start = number - origin.first
                yield origin, span, slice(start, start + span.stop - span.start)
                continue
            elements = _span_of(numbers, span).long() - origin.first
            held = (elements >= 0) & (elements < origin.shape.numel())
            yield origin, span if held.all() else held.nonzero()[:, 0] + span.start, elements[held]

    def copies(self) -> Iterator[Tensor]:
        """Every storage that holds weights, as a flat tensor."""
        for storage, marks in list(self._marks.items()):
            if storage.device.type == "cpu" and storage.nbytes():
                yield torch.empty(0, dtype=marks.dtype).set_(storage)

    def follow(self, op: _compat.Operator, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        name = op.overloadpacket.__name__
        if name == "copy_":
            self._copy(args[1], args[0])
        elif name == _compat.COPY_EACH:
            for target, source in zip(args[0], args[1], strict=True):
                self._copy(source, target)
        elif name in _compat.COPIES or (name == "empty_like" and args[0].is_meta):
            self._copy(args[0], result)
        elif name in _compat.REARRANGEMENTS and any(map(self.knows, _tensors(args[0]))):
            if name == "cat" and (runs := self._end_to_end(args[0])) is not None:
                self._mark(result, runs)
                return
            sources = _compat.tree_map_only(Tensor, self._spelt_out, args[0])
            rest = args[1:2] if name == "constant_pad_nd" else args[1:]
            rest = _compat.tree_map_only(Tensor, on_cpu, rest)
            options = {key: value for key, value in kwargs.items() if key != "out"}
            numbers = op.overloadpacket(sources, *rest, **options)
            targets = _tensors(kwargs.get("out", result))
            for target, own in zip(targets, _tensors(numbers), strict=True):
                self._mark(target, own, is_fresh=True)

    def _copy(self, source: object, target: Tensor) -> None:
        """Other values, such as a checkpoint's, leave a place what it was."""
        if isinstance(source, Tensor) and self.knows(source) and source.numel() == target.numel():
            self._mark(target, self._numbers(source))

    def _numbers(self, tensor: Tensor) -> Tensor | Runs:
        if not self.knows(tensor):
            return Runs([(tensor.numel(), 0)])
        marks = self._marks[tensor.untyped_storage()]
        if isinstance(marks.numbers, Runs) and tensor.is_contiguous():
            start = int(tensor.storage_offset())
            return marks.numbers.part(start, start + tensor.numel())
        return self._view(tensor, marks)

    def _end_to_end(self, tensors: list[Tensor]) -> Runs | None:
        """Of flat tensors, if none of their numbers is spelt out."""
        parts = [self._numbers(each) for each in tensors if each.dim() == 1]
        runs = [part for part in parts if isinstance(part, Runs)]
        return Runs.joined(runs) if len(runs) == len(tensors) else None

    def _spelt_out(self, tensor: Tensor) -> Tensor:
        return _as_tensor(self._numbers(tensor)).reshape(tensor.shape)

    def _mark(self, tensor: Tensor, numbers: Tensor | Runs, is_fresh: bool = False) -> None:
        """Fresh numbers are nobody else's, and need no copy."""
        if not _is_plain(tensor) or not tensor.numel() or not tensor.is_floating_point():
            return
        self.changes += 1
        storage = tensor.untyped_storage()
        if _fills(tensor, storage.nbytes() // tensor.itemsize) and (
            isinstance(numbers, Runs) or (is_fresh and _fills(numbers, tensor.numel()))
        ):
            flat = numbers if isinstance(numbers, Runs) else numbers.view(-1)
            self._marks[storage] = _Marks(tensor.dtype, flat)
            return
        if not self.knows(tensor):
            self._marks[storage] = _Marks(tensor.dtype, Runs(()))
        marks = self._marks[storage]
        if isinstance(numbers, Runs) and isinstance(marks.numbers, Runs) and tensor.is_contiguous():
            marks.numbers = marks.numbers.with_part(int(tensor.storage_offset()), numbers)
            return
        values, target = _as_tensor(numbers), self._view(tensor, marks)
        may_overlap = _compat.storage_id(values) == _compat.storage_id(target)
        target.copy_((values.clone() if may_overlap else values).reshape(tensor.shape))

    def _view(self, tensor: Tensor, marks: _Marks) -> Tensor:
        numbers = _as_tensor(marks.numbers)
        missing = tensor.untyped_storage().nbytes() // tensor.itemsize - len(numbers)
        marks.numbers = torch.constant_pad_nd(numbers, (0, missing)) if missing > 0 else numbers
        return marks.numbers.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _tensors(value: object) -> list[Tensor]:
    return [leaf for leaf in _compat.tree_leaves(value) if isinstance(leaf, Tensor)]


def _as_tensor(numbers: Tensor | Runs) -> Tensor:
    return numbers if isinstance(numbers, Tensor) else numbers.spelt_out()


def _span_of(numbers: Tensor | Runs, span: slice) -> Tensor:
    if isinstance(numbers, Tensor):
        return numbers[span]
    return numbers.part(span.start, span.stop).spelt_out()


def _fills(tensor: Tensor, size: int) -> bool:
    return tensor.is_contiguous() and not tensor.storage_offset() and tensor.numel() == size


def _is_plain(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and type(tensor).__torch_dispatch__ is _compat.NO_DISPATCH
