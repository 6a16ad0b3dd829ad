"""The script as one process, which is given the ranks' data and weights.

Each step thus starts from the ranks' own inputs, and rounding does not build up.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.distributed import device_mesh
from torch.optim import Optimizer

from ..._comm.link import ComparisonOver
from ..._comm.network import Network
from ..._launch.settings import RerunRequest, Settings
from ..._patching import wrap
from .. import plain
from ..batches import join, same_data
from ..journal import NO_MODEL, Update
from ..run import RANKS, Declarations, Run, prefix_of
from ..tensors import has_data, local_part
from .layouts import Piece
from .models import Model
from .observer import Observer
from .ranks_feeds import RanksFeeds


class Rerun(Observer):
    def __init__(self, network: Network, settings: Settings, request: RerunRequest) -> None:
        super().__init__(network, settings, request.launch, 0)
        self.feeds = self._fed = RanksFeeds(self, request.batches)
        self.stops_early = True
        self._ordinals: dict[int, int] = {}  # by family

    @functools.cached_property
    def ranks(self) -> Run:
        """Read late, since that imports the optimizer's module, which the script should do."""
        return Run(self.spool, RANKS, self.settings.world_size)

    @functools.cached_property
    def _declarations(self) -> Declarations:
        return self.ranks.declarations()

    def install(self) -> None:
        super().install()
        self.network.is_alone = True
        # It does all the ranks' work by itself, and its tolerances are those of fp32 anyway.
        self.operations.shortens_products = bool(self.settings.widened)
        device_mesh.init_device_mesh = dist.init_device_mesh = wrap(
            device_mesh, "init_device_mesh", _mesh_of_one
        )

    def declare(
        self, name: str, tensor: Tensor, step: int, shape: Sequence[int] | None, offset: int
    ) -> None:
        if step > self.settings.oracle_steps:
            raise ComparisonOver
        whole = tensor.detach()
        if shape is not None and whole.numel() > math.prod(shape):
            whole = whole.view(-1)[: math.prod(shape)]  # without its padding
        super().declare(name, whole, step, None, 0)
        if (shards := self._declarations.get((name, step))) and not whole.is_sparse:
            with self.aside():
                theirs, own = self.ranks.join(shards), local_part(whole).data
                if math.prod(theirs.shape) == own.numel() and theirs.is_covered():
                    own.copy_(theirs.whole().view(own.shape))

    def declare_batch(self, tensors: tuple[Tensor, ...], dp_rank: int) -> None:
        """The ranks' batches count, not this process's own."""

    def declare_reference(self, train: Callable[[Iterator[Any]], object]) -> None:
        declared = (summary.declared_batches for summary in self.ranks.summaries)
        batches = (dict(filter(None, parts)) for parts in itertools.zip_longest(*declared))
        train(iter([join([self.spool.unpack(b[rank]) for rank in sorted(b)]) for b in batches]))
        raise ComparisonOver

    def begin_pass(self, model: Model) -> None:
        is_new, is_first = model.number not in self.summary.models, model not in self.in_this_step
        super().begin_pass(model)
        self._ordinals.setdefault(model.facts.family, len(self._ordinals))
        if not is_first or not self._follows():
            return
        weights = self.ranks.weights(self._number())
        weights |= self._stepped(lambda update: update.before)
        # Frozen weights that the script moves, as a momentum encoder's, go on moving by themselves.
        tensors = [p for _, p in self.models.parameters(model) if p.requires_grad or is_new]
        if is_new:  # so its weights have had no other values yet, wherever they were copied to
            tensors += self.provenance.copies()
        for tensor in tensors:
            pieces = self.layouts.find(tensor) or [] if has_data(tensor) else []
            self._take(tensor, [piece for piece in pieces if piece.key[0] == model.number], weights)
        self._take_buffers(model)

    def before_update(
        self, optimizer: Optimizer, tensors: list[tuple[Tensor, list[Piece]]]
    ) -> None:
        """An optimizer that communicates can only be held against its own run as one process."""
        if not self._follows():
            return
        theirs = [(r, u) for r, u in self.ranks.updates(self._number()) if u.communicates]
        gradients = self.ranks.gather((rank, update.gradients) for rank, update in theirs)
        wholes = {name: tensor.whole() for name, tensor in gradients.items() if tensor.is_covered()}
        options = {self.ranks.name(r, k): o for r, u in theirs for k, o in u.options.items()}
        layouts = {id(tensor): pieces for tensor, pieces in tensors}
        for group in optimizer.param_groups:
            for tensor in (each for each in group["params"] if each.grad is not None):
                self._take(tensor.grad, layouts[id(tensor)], wholes)
                for piece in layouts[id(tensor)]:
                    if "lr" in (own := options.get(self._name(piece), {})):
                        group["lr"] = own["lr"]

    def after_update(self, update: Update, tensors: list[tuple[Tensor, list[Piece]]]) -> None:
        super().after_update(update, tensors)
        if self._follows() and self.has_gradients:
            masters = self._stepped(lambda update: update.after)
            for tensor, pieces in tensors:
                self._take(tensor, pieces, masters)

    def needs_states(self) -> bool:
        """A framework's are held against the reference optimizer alone."""
        return not any(f.is_owned for each in self.ranks.summaries for f in each.models.values())

    def close_step(self) -> None:
        if self._follows():
            self.step.has_other_data = not self._has_ranks_data()
        is_last = self._follows() and self._number() == self.ranks.step_count
        is_last |= self.step.has_other_data
        super().close_step()
        self.is_recording &= not is_last

    def _has_ranks_data(self) -> bool:
        steps, own = self.ranks.steps(self._number()), self.step.passes
        if same_data([each for step in steps for each in step.passes], own, self.spool):
            return True
        # Replicas may have an input in common, such as noise from one seed.
        replicas = self._fed.replicas
        theirs = [each for rank in replicas for each in steps[rank].passes]
        return len(replicas) > 1 and same_data(theirs, own, self.spool, counts_copies=True)

    def begin_backward(self) -> None:
        super().begin_backward()
        self.step.was_padded |= self._fed.was_padded

    def forget_trial_passes(self) -> None:
        super().forget_trial_passes()
        if not self.models.all:
            self._ordinals.clear()

    def _number(self) -> int:
        return self.summary.steps + 1

    def _follows(self) -> bool:
        return not self._declarations and self._number() <= self.ranks.step_count

    def _stepped(self, table: Callable[[Update], Any]) -> dict[str, Tensor]:
        tensors = self.ranks.stepped(self._number(), table)
        return {name: tensor.whole() for name, tensor in tensors.items() if tensor.is_covered()}

    def _prefix(self, model: int) -> str:
        family = NO_MODEL if model == NO_MODEL else self.models.all[model].facts.family
        return prefix_of(self._ordinals.get(family, 0))

    def _name(self, piece: Piece) -> str:
        return self._prefix(piece.key[0]) + piece.key[1]

    def _take(self, tensor: Tensor, pieces: list[Piece], wholes: dict[str, Tensor]) -> None:
        for piece in pieces:
            whole = wholes.get(self._name(piece))
            if whole is not None and whole.shape == piece.shape:
                self.layouts.fill(tensor, piece, whole)

    def _take_buffers(self, model: Model) -> None:
        blobs = {
            self.ranks.name(rank, (each.model, path)): blob
            for rank, step in reversed(list(enumerate(self.ranks.steps(self._number()))))
            for each in reversed(step.passes)
            for path, blob in each.buffers.items()
        }
        for path, buffer in plain.buffers(model.root):
            blob = blobs.get(self._prefix(model.number) + model.whole.rename(path))
            if blob and blob.shape == local_part(buffer).shape and has_data(buffer):
                local_part(buffer).data.copy_(self.spool.get(blob))


def _mesh_of_one(original: Callable[..., Any], device_type: str, mesh_shape: Any, **k: Any) -> Any:
    return original(device_type, (1,) * len(mesh_shape), **k)
