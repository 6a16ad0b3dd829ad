"""Tensors as bytes, and the memory that they share."""

import copy
import ctypes
from typing import NamedTuple

import torch
from torch import Tensor

from .._compat import count_owners, storage_id, unobserved, waited
from .wire import Header, Reader

# The simulator's name for each type, and the type in which its values travel.
_WIRE_TYPES = {
    torch.float64: ("fp64", torch.float64),
    torch.float32: ("fp32", torch.float32),
    torch.bfloat16: ("bf16", torch.bfloat16),
    torch.float16: ("fp16", torch.float16),
    torch.int64: ("int64", torch.int64),
    torch.int32: ("int32", torch.int32),
    torch.int16: ("int32", torch.int32),
    torch.int8: ("int32", torch.int32),
    torch.uint8: ("uint8", torch.uint8),
    torch.bool: ("uint8", torch.bool),
}
_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)  # which NCCL can reduce


def raw_bytes(dense: Tensor) -> memoryview:
    """Valid while `dense` lives."""
    if not dense.numel():
        return memoryview(b"")
    return memoryview((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())).cast("B")


def is_dense(tensor: Tensor) -> bool:
    """Whether its elements fill a range of memory, in whatever order."""
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride != expected:
            return not tensor.numel()
        expected *= size
    return True


class Extent(NamedTuple):
    """The bytes of its storage that a tensor covers."""

    begin: int
    end: int
    shape: tuple[int, ...] = ()  # these two in bytes, and only if it has gaps
    strides: tuple[int, ...] = ()

    @classmethod
    def of(cls, tensor: Tensor) -> "Extent":
        width = tensor.element_size()
        begin = int(tensor.storage_offset()) * width
        if tensor.is_contiguous() or is_dense(tensor):
            return cls(begin, begin + tensor.numel() * width)
        shape, strides = (*tensor.shape, width), (*(step * width for step in tensor.stride()), 1)
        reach = sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
        return cls(begin, begin + reach + 1, shape, strides)

    def overlaps(self, other: "Extent") -> bool:
        if max(self.begin, other.begin) >= min(self.end, other.end):
            return False
        if not self.shape and not other.shape:
            return True
        # Strided views can interleave without touching.
        start = min(self.begin, other.begin)
        with unobserved():
            marks = torch.zeros(max(self.end, other.end) - start, dtype=torch.bool, device="cpu")
            self._bytes_in(marks, start).fill_(True)
            return bool(other._bytes_in(marks, start).any())

    def _bytes_in(self, marks: Tensor, start: int) -> Tensor:
        shape, strides = self.shape or (self.end - self.begin,), self.strides or (1,)
        return marks.as_strided(shape, strides, self.begin - start)


class Buffer:
    """A tensor that a call reads or writes. If `is_raw`, the call sees no strides."""

    def __init__(self, tensor: Tensor, is_raw: bool = False) -> None:
        if type(tensor) is not Tensor:
            tensor = waited(tensor)
            if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
                raise TypeError(
                    f"a process group takes plain tensors, not a {type(tensor).__name__}"
                )
        if tensor.layout != torch.strided or tensor.is_meta:
            raise TypeError(f"cannot communicate a {tensor.layout} tensor on {tensor.device}")
        self.given = tensor
        self.layout: Header = {}
        self.factor: Tensor | float | None = None  # by which it is multiplied on its way out
        with unobserved():
            # As on a GPU, the call keeps this memory if the script points the tensor elsewhere.
            alias = tensor.data
            if is_raw and alias.dim() > 1:
                kept = [at for at, size in enumerate(alias.shape) if size > 1]
                self.layout = {
                    "shape": [alias.size(at) for at in kept],
                    "strides": [alias.stride(at) for at in kept],
                }
            if is_raw and not alias.is_contiguous():
                alias = alias.as_strided([alias.numel()], [1])
            if alias.is_complex():
                alias = torch.view_as_real(alias)
            elif alias.dtype not in _WIRE_TYPES and alias.element_size() == 1:
                alias = alias.view(torch.uint8)
        if alias.dtype not in _WIRE_TYPES:
            raise TypeError(f"NCCL does not support {alias.dtype}")
        self.tensor, self.count, self.extent = alias, alias.numel(), Extent.of(alias)
        self._memory = alias.untyped_storage()
        self.storage = storage_id(alias)
        if self.is_freed():
            raise RuntimeError("the tensor given to this call has had its storage freed")
        self._travel_as(*_WIRE_TYPES[alias.dtype])

    def scaled(self, factor: Tensor | float) -> "Buffer":
        twin = copy.copy(self)
        twin.factor, twin._is_as_on_wire = factor, False
        return twin

    def prepare_to_reduce(self) -> None:
        if self.given.dtype in _FLOAT8:
            with unobserved():
                self.tensor = self.tensor.view(self.given.dtype)
            self._travel_as("fp16", torch.float16)

    def overlaps(self, other: "Buffer") -> bool:
        return self.storage == other.storage and self.extent.overlaps(other.extent)

    def is_same_as(self, other: "Buffer") -> bool:
        is_plain = self._is_as_on_wire and other._is_as_on_wire
        return is_plain and (self.storage, self.extent) == (other.storage, other.extent)

    def is_freed(self) -> bool:
        return self.extent.end > max(self.extent.begin, self._memory.nbytes())

    def is_abandoned(self) -> bool:
        """Whether the script has pointed the tensor elsewhere, and only this keeps its memory."""
        return storage_id(self.given) != self.storage and count_owners(self.tensor) == 1

    def read(self) -> bytes | memoryview:
        """May be the tensor's own memory."""
        if self._is_as_on_wire:
            return raw_bytes(self.tensor)
        with unobserved():
            values = self.tensor if self.factor is None else self.tensor * self.factor
            dense = values.to(self._wire_type).contiguous()
        return bytes(raw_bytes(dense))

    def write(self, data: bytearray) -> None:
        if data:
            with unobserved(), torch.inference_mode():
                values = torch.frombuffer(data, dtype=self._wire_type)
                self.tensor.copy_(values.view(self.tensor.shape))

    def receive(self, reader: Reader) -> None:
        if self.is_freed():
            reader.read(self.wire_size)
        elif self._is_as_on_wire and self.wire_size:
            reader.read_into(raw_bytes(self.tensor))
        else:
            self.write(bytearray(reader.read(self.wire_size)))

    def shared_range(self, other: "Buffer") -> tuple[int, int, int] | None:
        """Of overlapping buffers: the offset in each, and the size, if one range says it all."""
        mine, theirs = self.tensor, other.tensor
        if other.factor is None and mine.dtype == theirs.dtype and mine.is_set_to(theirs):
            return 0, 0, self.wire_size
        if self._is_as_on_wire and other._is_as_on_wire:
            one, two = self.extent, other.extent
            begin = max(one.begin, two.begin)
            return begin - one.begin, begin - two.begin, min(one.end, two.end) - begin
        return None

    def _travel_as(self, name: str, wire_type: torch.dtype) -> None:
        self.wire_name, self._wire_type = name, wire_type
        self.wire_size = self.count * wire_type.itemsize
        is_wide_enough = self.wire_size == self.extent.end - self.extent.begin
        self._is_as_on_wire = is_wide_enough and self.factor is None and self.tensor.is_contiguous()
