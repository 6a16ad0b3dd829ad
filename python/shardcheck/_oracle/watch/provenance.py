"""Finds where a framework puts each weight, by following the copies that it makes.

Every element of every parameter gets a number. An operation that only moves data is done again on
those numbers, so a flat buffer or a shard tells which elements it holds, in any type, and the
weights themselves are left alone.
"""

import bisect
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ... import _compat
from ..tensors import on_cpu

_NUMBER = torch.int32  # 0 is no weight


@dataclass(frozen=True)
class Origin:
    """A parameter as it was made. Its elements are numbered from `first`."""

    first: int
    shape: torch.Size


@dataclass
class _Marks:
    dtype: torch.dtype
    numbers: Tensor | Origin  # an Origin fills the storage, in order


Selection = slice | Tensor


class Provenance:
    def __init__(self) -> None:
        self._marks = weakref.WeakKeyDictionary[torch.UntypedStorage, _Marks]()
        self._origins: list[Origin] = []
        self._made_as = WeakIdKeyDictionary()  # parameters, which may give up their data
        self.changes = 0

    def knows(self, tensor: Tensor) -> bool:
        marks = self._marks.get(tensor.untyped_storage()) if _is_plain(tensor) else None
        return marks is not None and marks.dtype == tensor.dtype

    def number(self, parameter: Tensor) -> Origin:
        last = self._origins[-1] if self._origins else Origin(0, torch.Size([0]))
        origin = Origin(last.first + last.shape.numel() + 1, parameter.shape)  # no run spans two
        if origin.first + parameter.numel() > torch.iinfo(_NUMBER).max:
            raise OverflowError("the script makes over two billion weights")
        self._origins.append(origin)
        self._made_as[parameter] = origin
        self._mark(parameter, origin)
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
        if isinstance(numbers, Origin):
            yield numbers, slice(0, tensor.numel()), slice(0, tensor.numel())
            return
        flat = numbers.reshape(-1)
        if not len(flat):
            return
        breaks = (flat[1:] != flat[:-1] + (flat[:-1] != 0)).nonzero().flatten() + 1
        starts = [0, *breaks.tolist()]
        runs: dict[int, list[slice]] = {}
        firsts = [origin.first for origin in self._origins]
        for start, stop, number in zip(
            starts, [*starts[1:], len(flat)], flat[starts].tolist(), strict=True
        ):
            if number:
                runs.setdefault(bisect.bisect(firsts, number) - 1, []).append(slice(start, stop))
        for index, own in runs.items():
            origin, span = self._origins[index], slice(own[0].start, own[-1].stop)
            elements = flat[span].long() - origin.first
            if len(own) == 1:
                yield origin, span, slice(int(elements[0]), int(elements[-1]) + 1)
                continue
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

    def _numbers(self, tensor: Tensor) -> Tensor | Origin:
        marks = self._marks[tensor.untyped_storage()]
        if isinstance(marks.numbers, Origin) and _fills(tensor, marks.numbers.shape.numel()):
            return marks.numbers
        return self._view(tensor, marks)

    def _spelt_out(self, tensor: Tensor) -> Tensor:
        if not self.knows(tensor):
            return torch.zeros(tensor.shape, dtype=_NUMBER)
        return _as_tensor(self._numbers(tensor)).reshape(tensor.shape)

    def _mark(self, tensor: Tensor, numbers: Tensor | Origin, is_fresh: bool = False) -> None:
        """Fresh numbers are nobody else's, and need no copy."""
        if not _is_plain(tensor) or not tensor.numel() or not tensor.is_floating_point():
            return
        self.changes += 1
        storage = tensor.untyped_storage()
        if _fills(tensor, storage.nbytes() // tensor.itemsize) and (
            isinstance(numbers, Origin) or (is_fresh and _fills(numbers, tensor.numel()))
        ):
            flat = numbers if isinstance(numbers, Origin) else numbers.view(-1)
            self._marks[storage] = _Marks(tensor.dtype, flat)
            return
        if not self.knows(tensor):
            self._marks[storage] = _Marks(tensor.dtype, torch.zeros(0, dtype=_NUMBER))
        values, target = _as_tensor(numbers), self._view(tensor, self._marks[storage])
        may_overlap = _compat.storage_id(values) == _compat.storage_id(target)
        target.copy_((values.clone() if may_overlap else values).reshape(tensor.shape))

    def _view(self, tensor: Tensor, marks: _Marks) -> Tensor:
        numbers = _as_tensor(marks.numbers)
        missing = tensor.untyped_storage().nbytes() // tensor.itemsize - len(numbers)
        marks.numbers = torch.constant_pad_nd(numbers, (0, missing)) if missing > 0 else numbers
        return marks.numbers.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _tensors(value: object) -> list[Tensor]:
    return [leaf for leaf in _compat.tree_leaves(value) if isinstance(leaf, Tensor)]


def _as_tensor(numbers: Tensor | Origin) -> Tensor:
    if isinstance(numbers, Tensor):
        return numbers
    return torch.arange(numbers.first, numbers.first + numbers.shape.numel(), dtype=_NUMBER)


def _fills(tensor: Tensor, size: int) -> bool:
    return tensor.is_contiguous() and not tensor.storage_offset() and tensor.numel() == size


def _is_plain(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and type(tensor).__torch_dispatch__ is _compat.NO_DISPATCH
