"""Which elements of which whole tensors a rank's tensor holds."""

import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..journal import NO_MODEL, Key, Shape, Shard, Shards
from ..spool import Blob, Spool
from ..tensors import box_indices, is_dtensor, local_part, narrowed
from .models import Models
from .provenance import Provenance, Selection


@dataclass
class Piece:
    key: Key
    shape: Shape  # of the whole tensor
    local: Selection  # in the rank's tensor, flattened
    place: int | Blob  # as a shard's


class Layouts:
    def __init__(self, spool: Spool, provenance: Provenance, models: Models) -> None:
        self._spool = spool
        self._provenance = provenance
        self._models = models
        self._traces = weakref.WeakKeyDictionary[torch.UntypedStorage, dict[object, list[Piece]]]()
        self._traced_at = (0, 0)
        self._boxes: dict[object, int | Blob] = {}
        self._strangers = WeakIdKeyDictionary()
        self._stranger_count = 0

    def find(self, tensor: Tensor, key: Key | None = None) -> list[Piece] | None:
        """None if the tensor is no model's. `key` is what its module calls it."""
        key = key or self._models.key_of(tensor)
        if key is None or tuple(tensor.shape) != self._models.shape(key):
            return self._trace(local_part(tensor))
        if self._models.all[key[0]].facts.is_owned and not is_dtensor(tensor):
            # A shard of a padded tensor may have the shape of the whole.
            traced = self._trace(tensor)
            if traced is not None and not (traced and all(_in_place(p, key) for p in traced)):
                return traced
        return [self._all_of(tensor, key)]

    def of_stepped(self, tensor: Tensor) -> list[Piece]:
        """An optimizer's tensor that is no model's is taken to be whole, and gets a number."""
        if (pieces := self.find(tensor)) is None and tensor not in self._strangers:
            for model in self._models.all:
                self._models.refresh(model)
            pieces = self.find(tensor)
        if pieces is not None or not tensor.numel():
            return pieces or []
        if tensor not in self._strangers:
            self._stranger_count += 1
            self._strangers[tensor] = NO_MODEL, f"tensor{self._stranger_count}"
        return [self._all_of(tensor, self._strangers[tensor])]

    def add(
        self, shards: Shards, pieces: list[Piece], values: Tensor, narrow: bool = False
    ) -> None:
        """Stores `values`, which are laid out as the tensor that `pieces` are of."""
        if is_dtensor(values) and len(pieces) == 1 and tuple(values.shape) == pieces[0].shape:
            shards.setdefault(pieces[0].key, []).append(self.shard(values))
            return
        local = local_part(values).detach()
        flat = (local.to_dense() if local.is_sparse else local).reshape(-1)
        flat = narrowed(flat) if narrow else flat
        for piece in pieces:
            shard = Shard(self._spool.put(flat[piece.local]), piece.shape, piece.place)
            if shard not in shards.setdefault(piece.key, []):
                shards[piece.key].append(shard)

    def fill(self, tensor: Tensor, piece: Piece, whole: Tensor) -> None:
        """Writes a whole tensor's values to their place in `tensor`."""
        local = local_part(tensor).data  # which autograd does not watch
        flat = local.reshape(-1)
        if isinstance(piece.place, Blob):
            values = whole.flatten()[self._spool.get(piece.place)]
        else:
            values = whole.flatten()[piece.place :][: flat[piece.local].numel()]
        flat[piece.local] = values.to(flat.dtype)
        if not local.is_contiguous():
            local.copy_(flat.view(local.shape))

    def shard(self, tensor: Any) -> Shard:
        """Of a DTensor, or of a plain tensor, which is taken to be whole."""
        values = self._spool.put(local_part(tensor).detach().reshape(-1))
        partial = None
        if is_dtensor(tensor) and (sums := [p for p in tensor.placements if p.is_partial()]):
            mesh = tensor.device_mesh
            own = zip(tensor.placements, mesh.get_coordinate(), strict=True)
            ranks = mesh.mesh[tuple(slice(None) if p.is_partial() else at for p, at in own)]
            reduction: str | float = getattr(sums[0], "norm_type", None) or sums[0].reduce_op
            partial = tuple(ranks.flatten().tolist()), reduction
        return Shard(values, tuple(tensor.shape), self._box(tensor), partial)

    def _all_of(self, tensor: Tensor, key: Key) -> Piece:
        return Piece(key, tuple(tensor.shape), slice(None), self._box(tensor))

    def _box(self, tensor: Any) -> int | Blob:
        if not is_dtensor(tensor):
            return 0
        layout = tensor.shape, tensor.device_mesh, tensor.placements
        if layout not in self._boxes:
            self._boxes[layout] = self._place(box_indices(tensor))
        return self._boxes[layout]

    def _place(self, indices: Selection) -> int | Blob:
        if isinstance(indices, slice):
            return int(indices.start)
        if bool((indices.diff() == 1).all()):
            return int(indices[0]) if len(indices) else 0
        return self._spool.put(indices)

    def _trace(self, tensor: Tensor) -> list[Piece] | None:
        if not self._provenance.knows(tensor):
            return None
        if self._traced_at != (now := (self._provenance.changes, len(self._models.all))):
            self._traces.clear()
            self._traced_at = now
        traces = self._traces.setdefault(tensor.untyped_storage(), {})
        view = tensor.storage_offset(), tensor.shape, tensor.stride()
        if view not in traces:
            traces[view] = []
            for origin, local, elements in self._provenance.trace(tensor):
                if origin not in self._models.targets:
                    del traces[view]
                    return None
                key, indices = self._models.targets[origin]
                place = self._place(elements if indices is None else indices[elements])
                traces[view].append(Piece(key, self._models.shape(key), local, place))
        return traces[view]


def _in_place(piece: Piece, key: Key) -> bool:
    return piece.key == key and isinstance(piece.local, slice) and piece.local.start == piece.place
