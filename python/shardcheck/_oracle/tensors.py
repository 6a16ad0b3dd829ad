"""Small things to know about tensors, on both sides of the comparison."""

import dataclasses
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _compat

# Taken before the logic pass makes their names mean float64.
HALF_TYPES = {"bfloat16": torch.bfloat16, "float16": torch.float16}
_IN_CACHE = 1 << 16  # elements


def half_names(types: Container[torch.dtype]) -> list[str]:
    return [name for name, dtype in HALF_TYPES.items() if dtype in types]


def local_part(tensor: Tensor) -> Tensor:
    return _compat.waited(getattr(tensor, _compat.LOCAL_TENSOR, tensor))


def on_cpu(tensor: Tensor) -> Tensor:
    """For a real GPU's. Our own code is never told of a simulated one."""
    return tensor.cpu() if tensor.is_cuda else tensor


def is_dtensor(tensor: Tensor) -> bool:
    return hasattr(tensor, _compat.LOCAL_TENSOR)


def is_sharded(tensor: Any) -> bool:
    """Whether this rank holds less than the whole value."""
    return is_dtensor(tensor) and any(
        not place.is_replicate() and tensor.device_mesh.size(axis) > 1
        for axis, place in enumerate(tensor.placements)
    )


def replicated(tensor: Any) -> Tensor:
    """Of a DTensor. It communicates."""
    whole: Tensor = type(tensor).from_local(tensor.full_tensor(), tensor.device_mesh)
    return whole


def has_data(tensor: Tensor) -> bool:
    local = getattr(tensor, _compat.LOCAL_TENSOR, tensor)
    if type(local).__name__ in _compat.TENSORS_WITHOUT_DATA or local.is_meta:
        return False
    if local.layout != torch.strided or type(local).__torch_dispatch__ is not _compat.NO_DISPATCH:
        return True
    return not local.numel() or local.untyped_storage().nbytes() > 0


def leaves(value: object, path: str = "") -> Iterator[tuple[str, Tensor]]:
    """The tensors in a module's inputs or outputs, each with its place there."""
    if isinstance(value, Tensor):
        yield path, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}.{index}")
    elif dataclasses.is_dataclass(value) or isinstance(value, torch.distributions.Distribution):
        yield from leaves(getattr(value, "__dict__", None), path)


def roundoff(*types: torch.dtype) -> float:
    """Of the coarsest floating-point type."""
    return max((torch.finfo(t).eps / 2 for t in types if t.is_floating_point), default=0.0)


def magnitude(tensor: Tensor) -> float:
    """The largest finite element, without its sign."""
    if not tensor.numel():
        return 0.0
    low, high = map(float, tensor.aminmax())
    if high - low < float("inf"):
        return max(abs(low), abs(high))
    return float(tensor.nan_to_num(0, 0, 0).abs().max())


def long_norm(flat: Tensor) -> float:
    """Summed in fp64, a piece at a time: PyTorch would first widen the whole."""
    pieces = (each.double() for each in flat.split(_IN_CACHE))
    return math.sqrt(sum(float(each.dot(each)) for each in pieces))


def largest_gap(a: Tensor, b: Tensor) -> float:
    """Infinite if either is not finite."""
    if not a.numel():
        return 0.0
    # The difference of two numbers that are close is exact, unless their type is narrow.
    wide = a.dtype if a.dtype == b.dtype == torch.float32 else torch.float64
    gap = 0.0
    for x, y in zip(a.split(_IN_CACHE), b.split(_IN_CACHE), strict=True):
        low, high = map(float, (x.to(wide) - y.to(wide)).aminmax())
        gap = max(gap, -low, high) if high - low < math.inf else math.inf
    return gap


def narrowed(flat: Tensor) -> Tensor:
    """In fp32, if it is in fp64 and that loses nothing."""
    if flat.dtype != torch.float64:
        return flat
    narrow = flat.float()
    return flat if largest_gap(narrow, flat) else narrow


def multiple(values: Tensor, basis: Tensor) -> float:
    """The multiple of `basis` that is nearest to `values`."""
    along = length = 0.0
    for x, y in zip(*(each.flatten().split(_IN_CACHE) for each in (values, basis)), strict=True):
        wide = y.double()
        along, length = along + float(x.double().dot(wide)), length + float(wide.dot(wide))
    return along / max(length, 1e-300)


def box_indices(tensor: Any) -> Tensor:
    """Where the local elements of a DTensor lie in the flattened whole.

    PyTorch's own offsets are not FSDP2's where it cuts an uneven tensor-parallel shard.
    """
    mesh, kept = tensor.device_mesh, [torch.arange(size) for size in tensor.shape]
    cuts = {axis: place for axis, place in enumerate(tensor.placements) if hasattr(place, "dim")}
    strided = [axis for axis, place in cuts.items() if hasattr(place, "split_factor")]
    for axis in [*sorted(cuts.keys() - strided), *reversed(strided)]:  # those cut what others left
        dim, count = cuts[axis].dim, mesh.size(axis)
        done = math.prod(mesh.size(a) for a, place in cuts.items() if a > axis and place.dim == dim)
        groups = kept[dim].chunk(max(getattr(cuts[axis], "split_factor", 1) // done, 1))
        own = mesh.get_coordinate()[axis]
        parts = [part for group in groups for part in group.chunk(count)[own : own + 1]]
        kept[dim] = torch.cat([kept[dim][:0], *parts])
    return _flat_indices(tensor.shape, kept)


def indices_of_box(shape: Sequence[int], corner: Sequence[int], box: Sequence[int]) -> Tensor:
    ranges = zip(corner, box, strict=True)
    return _flat_indices(shape, [torch.arange(start, start + length) for start, length in ranges])


def _flat_indices(shape: Sequence[int], kept: Sequence[Tensor]) -> Tensor:
    indices = torch.zeros((), dtype=torch.int64)
    for size, along in zip(shape, kept, strict=True):
        indices = indices[..., None] * size + along
    return indices.flatten()
