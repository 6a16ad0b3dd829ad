"""A step's gradients as the ranks had them before clipping, the norm, and the clipping."""

import functools
import math
import statistics
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..journal import Clip, Shard, Shards
from ..run import Held, Run, Sharded
from ..tensors import HALF_TYPES, magnitude, multiple, roundoff
from . import tolerances
from .checker import Claim

_EPSILON = 1e-6  # which PyTorch and every framework here add to the norm


def coefficient(norm: float, max_norm: float) -> float:
    return min(max_norm / (norm + _EPSILON), 1.0)


def norm_of(tensors: Collection[Tensor], norm_type: float = 2) -> float:
    norms = [torch.linalg.vector_norm(each, norm_type, dtype=torch.float64) for each in tensors]
    return float(torch.linalg.vector_norm(torch.stack(norms), norm_type)) if norms else 0.0


@dataclass
class Clipping:
    """One clip, on all ranks."""

    first: Clip
    names: set[str] = field(default_factory=set)
    norm: Sharded | None = None
    before: dict[str, Sharded] | None = None
    only_on: list[int] = field(default_factory=list)  # ranks, if some others do not clip

    def coefficient(self, rank: int) -> float:
        """That a rank should have clipped by, given the norm that it took."""
        own = [each for each in (self.norm.held if self.norm else ()) if each.rank == rank]
        return coefficient(float(own[0].values), self.first.max_norm) if own else 1.0


class Gradients:
    def __init__(self, run: Run, number: int) -> None:
        self._number, self._is_staged = number, bool(run.stages)
        updates = list(run.updates(number))
        divisors = {rank: update.divisor for rank, update in updates}
        self.masters = run.stepped(number, lambda update: update.before)
        self.final = {  # as the optimizer has them
            name: self._with_zeros(name, tensor.divided(divisors.__getitem__))
            for name, tensor in run.stepped(number, lambda update: update.gradients).items()
        }
        self.clips = list(self._clips(run, [step.clips for step in run.steps(number)]))
        self.unclipped = dict(self.final)
        for clip in self.clips:
            for name in clip.names & self.final.keys():
                if clip.before is None:
                    self.unclipped[name] = self.final[name].divided(clip.coefficient)
                else:
                    self.unclipped[name] = self._with_zeros(name, clip.before[name])

    @functools.cached_property
    def copies(self) -> dict[str, str]:
        """The first name of each further copy of a weight that a pipeline's stages share.

        Equal weights may be clones of a layer. Only a reduction makes their gradients equal too.
        """
        first: dict[object, str] = {}
        copies = {}
        for name, tensor in self.unclipped.items() if self._is_staged else ():
            if name in self.masters and tensor.is_covered() and self.masters[name].is_covered():
                gradient = tensor.whole()
                other = first.setdefault((tensor.shape, size := magnitude(gradient)), name)
                is_like = size and other != name and gradient.equal(self.unclipped[other].whole())
                if is_like and self.masters[name].whole().equal(self.masters[other].whole()):
                    copies[name] = other
        return copies

    def missing(self, name: str) -> Sharded:
        """The gradient of a tensor that has none."""
        master = self.masters[name]
        held = [Held(each.rank, torch.zeros(len(each.values)), each.place) for each in master.held]
        return Sharded(master.shape, held)

    def undo_unreported_clips(self, expected: dict[str, Tensor]) -> None:
        """Without the norm that a framework took, only the gradients' common factor tells."""
        for clip in self.clips:
            names = clip.names & expected.keys()
            is_active = norm_of([expected[name] for name in names]) > clip.first.max_norm
            if clip.before is None and clip.norm is None and is_active:
                factor = statistics.median(
                    multiple(self.final[name].whole(), expected[name])
                    for name in names
                    if magnitude(expected[name])
                )
                for name in names if factor > 0 else ():
                    self.unclipped[name] = self.final[name].divided(lambda _: factor)  # noqa: B023

    def norm_claims(self, hidden: dict[str, Tensor], unit: float) -> Iterator[Claim]:
        """`hidden` are the reference's gradients, where the ranks' cannot be seen."""
        for clip in self.clips:
            seen = clip.before or self.unclipped
            names = [name for name in clip.names if self.copies.get(name) not in clip.names]
            wholes = [hidden[n] if n in hidden else seen[n].whole() for n in names]
            norm, found = norm_of(wholes, clip.first.norm_type), clip.norm
            name = "grad_norm"
            if found is None:
                name, norm = "clipped_grad_norm", norm * coefficient(norm, clip.first.max_norm)
                clipped = torch.tensor(norm_of([self.final[n].whole() for n in clip.names]))
                found = Sharded.of({0: clipped.double()})
            own = unit if hidden.keys() & clip.names else self._unit(clip, unit)
            # Each tensor's norm is rounded, and then their sum.
            slack = tolerances.Rounding(None).of_sum(norm, len(wholes)) + 4 * own * norm
            unequal = (seen[n].spread() * math.prod(seen[n].shape) ** 0.5 for n in clip.names)
            slack += math.hypot(*unequal)
            expected = torch.tensor(norm, dtype=torch.float64).view(found.shape)
            yield Claim(name, self._number, found, expected, slack, clip.first.site)

    def clipped_claims(self) -> Iterator[Claim]:
        last = {name: clip for clip in self.clips for name in clip.names & self.final.keys()}
        for name, tensor in self.final.items():
            if (clip := last.get(name)) and clip.before is not None and clip.norm is not None:
                before = self.unclipped[name]
                factor = clip.coefficient(clip.norm.held[0].rank)
                expected = before.whole().double() * factor
                unit = max(roundoff(tensor.dtype, clip.norm.dtype), tolerances.FP32)
                unequal = clip.norm.spread() / (magnitude(clip.norm.whole()) + _EPSILON)
                slack = (8 * unit + unequal) * magnitude(expected)
                slack += before.spread() + _smallest(tensor.dtype)
                site, previous = clip.first.site, before.whole()
                yield Claim(
                    f"clipped_grad.{name}",
                    self._number,
                    tensor,
                    expected,
                    slack,
                    site,
                    True,
                    previous,
                )

    def _unit(self, clip: Clipping, unit: float) -> float:
        """A norm is taken in 16 bits only where the gradients, or the norm itself, are such."""
        if unit <= tolerances.FP32:
            return unit
        tables = [[tensor.whole() for tensor in (clip.before or self.final).values()]]
        tables += [[clip.norm.whole()]] if clip.norm else []
        for half in HALF_TYPES.values():
            if any(all(each.to(half).eq(each).all() for each in table) for table in tables):
                return unit
        return tolerances.FP32

    def _with_zeros(self, name: str, tensor: Sharded) -> Sharded:
        """An owner without a gradient has one of zeros."""
        holders = {each.rank for each in tensor.held}
        if name not in self.masters or holders >= {each.rank for each in self.masters[name].held}:
            return tensor
        zeros = [each for each in self.missing(name).held if each.rank not in holders]
        return Sharded(tensor.shape, sorted(tensor.held + zeros, key=lambda each: each.rank))

    def _clips(self, run: Run, by_rank: list[list[Clip]]) -> Iterator[Clipping]:
        for own in _matched(by_rank):
            clip = Clipping(own[0][1], set(self.final))
            norms: list[tuple[int, Shard]] = [(rank, each.norm) for rank, each in own if each.norm]
            clip.norm = run.join(norms) if norms else None
            absent = set(run.ranks) - {rank for rank, _ in own}
            clip.only_on = [rank for rank, _ in own if absent]
            if clip.first.before is not None:
                tables: list[tuple[int, Shards]] = [(rank, each.before or {}) for rank, each in own]
                clip.names = set(run.gather(tables))
                tables += [(r, u.gradients) for r, u in run.updates(self._number) if r in absent]
                gathered = run.gather(sorted(tables, key=lambda table: table[0]))
                clip.before = {name: t for name, t in gathered.items() if name in clip.names}
            only_measures = absent and norms and all(clip.coefficient(r) == 1 for r, _ in norms)
            if clip.names and not only_measures and not self._was_discarded(clip):
                yield clip

    def _was_discarded(self, clip: Clipping) -> bool:
        """A script may drop a batch whose norm is not finite, and go on to the next."""
        if clip.before is None or clip.norm is None or clip.norm.whole().isfinite().all():
            return False
        was_finite = all(each.whole().isfinite().all() for each in clip.before.values())
        return not was_finite and all(t.whole().isfinite().all() for t in self.final.values())


def _matched(by_rank: list[list[Clip]]) -> list[list[tuple[int, Clip]]]:
    """In their order, or else by their lines: one rank may clip once more, to log the norm."""
    are_as_many = len({len(clips) for clips in by_rank}) == 1
    matched: dict[object, list[tuple[int, Clip]]] = {}
    for rank, clips in sorted(enumerate(by_rank), key=lambda own: -len(own[1])):
        places = ["" if are_as_many else clip.site for clip in clips]
        for index, clip in enumerate(clips):
            key = places[index], places[:index].count(places[index])
            matched.setdefault(key, []).append((rank, clip))
    return [sorted(own, key=lambda each: each[0]) for own in matched.values()]


def _smallest(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).smallest_normal * torch.finfo(dtype).eps
