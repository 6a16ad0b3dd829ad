"""Tensors as bytes, and the memory that they share."""

import ctypes

import torch
from torch import Tensor

from .._compat import storage_id, unobserved, waited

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


def read(tensor: Tensor) -> bytes:
    with unobserved():
        dense = tensor.contiguous()
    return ctypes.string_at(dense.data_ptr(), dense.nbytes) if dense.numel() else b""


def from_bytes(data: memoryview | bytearray, dtype: torch.dtype) -> Tensor:
    return torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)


class Region:
    """The memory of a tensor, as it is now."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.storage = storage_id(tensor)
        width = tensor.element_size()
        reach = sum(
            (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        self.begin = int(tensor.storage_offset()) * width
        self.end: int = self.begin + ((reach + 1) * width if tensor.numel() else 0)

    def overlaps(self, other: "Region") -> bool:
        if self.storage != other.storage or max(self.begin, other.begin) >= min(
            self.end, other.end
        ):
            return False
        if self.tensor.is_contiguous() and other.tensor.is_contiguous():
            return True
        # Strided views can interleave without touching.
        start = min(self.begin, other.begin)
        with unobserved():
            marks = torch.zeros(max(self.end, other.end) - start, dtype=torch.bool)
            self._bytes_in(marks, start).fill_(True)
            return bool(other._bytes_in(marks, start).any())

    def _bytes_in(self, marks: Tensor, start: int) -> Tensor:
        width = self.tensor.element_size()
        strides = [step * width for step in self.tensor.stride()]
        return marks.as_strided([*self.tensor.shape, width], [*strides, 1], self.begin - start)


class Buffer(Region):
    """A tensor that a call reads or writes."""

    def __init__(self, tensor: Tensor) -> None:
        if tensor.layout != torch.strided or tensor.device.type != "cpu":
            raise TypeError(f"cannot communicate a {tensor.layout} tensor on {tensor.device}")
        tensor = waited(tensor)
        if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            raise TypeError(f"a process group takes plain tensors, not a {type(tensor).__name__}")
        with unobserved():
            # As on a GPU, the call keeps this memory if the script points the tensor elsewhere.
            alias = tensor.data
            if alias.is_complex():
                alias = torch.view_as_real(alias)
            elif alias.dtype not in _WIRE_TYPES and alias.element_size() == 1:
                alias = alias.view(torch.uint8)
        if alias.dtype not in _WIRE_TYPES:
            raise TypeError(f"NCCL does not support {alias.dtype}")
        super().__init__(alias)
        if self.is_freed():
            raise RuntimeError("the tensor given to this call has had its storage freed")
        self.wire_name, self._wire_type = _WIRE_TYPES[alias.dtype]
        self.wire_size = alias.numel() * self._wire_type.itemsize

    def is_freed(self) -> bool:
        return self.end > max(self.begin, int(self.tensor.untyped_storage().nbytes()))

    def read(self) -> bytes:
        with unobserved():
            return read(self.tensor.to(self._wire_type))

    def write(self, data: memoryview) -> None:
        with unobserved(), torch.inference_mode():
            self.tensor.copy_(from_bytes(data, self._wire_type).view(self.tensor.shape))

    def shared_range(self, other: "Buffer") -> tuple[int, int, int] | None:
        """Of overlapping buffers: the offset in each, and the size, if one range says it all."""
        mine, theirs = self.tensor, other.tensor
        if mine.dtype == theirs.dtype and mine.is_set_to(theirs):
            return 0, 0, self.wire_size
        if all(b.tensor.is_contiguous() and b.wire_size == b.end - b.begin for b in (self, other)):
            begin = max(self.begin, other.begin)
            return begin - self.begin, begin - other.begin, min(self.end, other.end) - begin
        return None
