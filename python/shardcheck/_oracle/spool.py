"""Tensors on disk, each under a digest of its bytes, so that equal ones are stored once."""

import contextlib
import fcntl
import hashlib
import importlib
import io
import marshal
import os
import pickle
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .._comm.memory import raw_bytes
from .tensors import is_sharded, local_part, on_cpu

_BLOCK = 1 << 18  # bytes, which stay in the cache
_SAMPLES, _SAMPLE_BYTES = 64, 64


@dataclass(frozen=True)
class Blob:
    digest: str
    dtype: torch.dtype
    shape: tuple[int, ...]


def _dense(tensor: Tensor) -> Tensor:
    tensor = on_cpu(local_part(tensor).detach())
    return (tensor.to_dense() if tensor.is_sparse else tensor).resolve_conj().contiguous()


def _digest(data: bytes | memoryview) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def _digest_of_sample(data: memoryview) -> str:
    starts = range(0, len(data), len(data) // _SAMPLES | 1)
    return f"{len(data)}-" + _digest(b"".join(data[at : at + _SAMPLE_BYTES] for at in starts))


def identify(tensor: Tensor) -> Blob:
    """Equal for equal tensors, and to what `Spool.pack` makes of them. It stores nothing."""
    dense = _dense(tensor)
    return Blob(_digest(raw_bytes(dense)), dense.dtype, tuple(dense.shape))


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def put(self, tensor: Tensor) -> Blob:
        """Equal tensors get equal blobs, in every process, and no others do.

        Comparing is much quicker than hashing. So the first large tensor with a given sample is
        named after that, and only one that differs from it elsewhere is hashed whole.
        """
        dense = _dense(tensor)
        data = raw_bytes(dense)
        if len(data) > _BLOCK and self._claim(name := _digest_of_sample(data), data):
            return Blob(name, dense.dtype, tuple(dense.shape))
        return self.put_identified(dense)

    def put_identified(self, tensor: Tensor) -> Blob:
        dense = _dense(tensor)
        blob = identify(dense)
        with contextlib.suppress(FileExistsError), (self._folder / blob.digest).open("xb") as file:
            file.write(raw_bytes(dense))
        return blob

    def get(self, blob: Blob) -> Tensor:
        """Writing to the result does not change the file."""
        size = torch.Size(blob.shape).numel()
        if not size:
            return torch.empty(blob.shape, dtype=blob.dtype)
        file = str(self._folder / blob.digest)
        return torch.from_file(file, size=size, dtype=blob.dtype).view(blob.shape)

    def pack(self, value: object) -> bytes:
        """Pickles `value`, with its tensors as blobs."""
        file = io.BytesIO()
        _Pickler(file, self).dump(value)
        return file.getvalue()

    def unpack(self, packed: bytes, load: Callable[[Blob, bool], Tensor] | None = None) -> Any:
        """`load` is given each tensor's blob, and whether it required a gradient."""
        spool, loaded = self, dict[int, Tensor]()

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                try:
                    return super().find_class(module, name)
                except AttributeError:
                    return _Undefined

            def persistent_load(self, entry: tuple[int, Blob, bool, bool]) -> Tensor:
                number, blob, required, is_parameter = entry
                if number not in loaded:
                    tensor = load(blob, required) if load else spool.get(blob)
                    loaded[number] = (
                        torch.nn.Parameter(tensor, required) if is_parameter else tensor
                    )
                return loaded[number]

        return Unpickler(io.BytesIO(packed)).load()

    def write(self, name: str, value: object) -> None:
        (self._folder / name).write_bytes(self.pack(value))

    def read(self, name: str) -> Any:
        """None if there is no such file."""
        file = self._folder / name
        return self.unpack(file.read_bytes()) if file.exists() else None

    def _claim(self, name: str, data: memoryview) -> bool:
        """Whether the file holds `data`, now or from before."""
        with (self._folder / name).open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # replicas come with the same data at the same time
            if not file.seek(0, os.SEEK_END):
                file.write(data)
                return True
            fcntl.flock(file, fcntl.LOCK_UN)
            file.seek(0)
            blocks = (data[at : at + _BLOCK] for at in range(0, len(data), _BLOCK))
            return all(file.read(_BLOCK).startswith(block) for block in blocks)


class _Undefined:
    """In place of a class that the reader's run of the script has not come to."""


class _Pickler(pickle.Pickler):
    """Also takes lambdas and local classes, since the reader has run the same script."""

    def __init__(self, file: io.BytesIO, spool: Spool) -> None:
        super().__init__(file)
        self._spool = spool
        self._tensors: dict[int, tuple[int, Tensor]] = {}

    def persistent_id(self, value: object) -> object:
        if not isinstance(value, Tensor):
            return None
        if is_sharded(value):
            raise pickle.PicklingError("a sharded DTensor has no value on one rank")
        number, _ = self._tensors.setdefault(id(value), (len(self._tensors), value))
        is_parameter = isinstance(value, torch.nn.Parameter)
        return number, self._spool.put_identified(value), value.requires_grad, is_parameter

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, type | types.FunctionType) or "<" not in value.__qualname__:
            return NotImplemented
        if isinstance(value, type):
            return _local_class, (value.__mro__[1], value.__module__, value.__qualname__)
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        code = marshal.dumps(value.__code__)
        return _local_function, (code, value.__globals__["__name__"], value.__defaults__, cells)


def _local_class(base: type, module: str, name: str) -> type:
    kinds: list[type] = base.__subclasses__()
    return next((k for k in kinds if (k.__module__, k.__qualname__) == (module, name)), _Undefined)


def _local_function(code: bytes, module: str, defaults: Any, cells: list[object]) -> object:
    names = vars(sys.modules.get(module) or importlib.import_module(module))
    closure = tuple(map(types.CellType, cells))
    return types.FunctionType(marshal.loads(code), names, None, defaults, closure)
