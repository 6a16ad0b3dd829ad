"""The journals of one launch, read together: tensors get their names, and shards are joined."""

import collections
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from .journal import (
    NO_MODEL,
    Key,
    Pass,
    Shape,
    Shard,
    Shards,
    Step,
    Summary,
    Update,
    step_file,
    summary_file,
)
from .spool import Blob, Spool
from .tensors import largest_gap, magnitude

RANKS = "ranks"  # the name of their launch

Declarations = dict[tuple[str, int], list[tuple[int, Shard]]]  # by name and step: rank and shard


@dataclass
class Held:
    rank: int
    values: Tensor
    place: int | Tensor = 0  # as a shard's
    identity: object = None  # equal for equal values in one place

    @property
    def key(self) -> object:
        return self.identity or id(self)

    @property
    def where(self) -> slice | Tensor:
        place = self.place
        return slice(place, place + len(self.values)) if isinstance(place, int) else place


@dataclass
class Sharded:
    """One tensor, on all ranks."""

    shape: Shape
    held: list[Held]
    same_shape: bool = True

    @staticmethod
    def of(values: dict[int, Tensor]) -> "Sharded":
        """From each rank's whole copy."""
        held = [Held(rank, each.reshape(-1)) for rank, each in values.items()]
        return Sharded(tuple(next(iter(values.values())).shape), held)

    @property
    def dtype(self) -> torch.dtype:
        return self.held[0].values.dtype

    @property
    def identity(self) -> frozenset[object]:
        return frozenset(each.identity for each in self.held)

    def distinct(self) -> list[Held]:
        return list({each.key: each for each in reversed(self.held)}.values())

    def is_covered(self) -> bool:
        size, places = math.prod(self.shape), [each.where for each in self.distinct()]
        ranges = sorted((each.start, each.stop) for each in places if isinstance(each, slice))
        ends = [each.stop if isinstance(each, slice) else int(each.max()) + 1 for each in places]
        if any(end > size or not self.same_shape for end in ends):
            return False
        if len(ranges) == len(places):
            reached = 0
            for start, stop in ranges:
                reached = max(reached, stop) if start <= reached else reached
            return reached == size
        marks = torch.zeros(size, dtype=torch.bool)
        for place in places:
            marks[place] = True
        return bool(marks.all())

    def whole(self, from_last: bool = False) -> Tensor:
        """Each element from its lowest holder, or else its highest; 0 if it has none."""
        distinct = self.distinct()
        is_lone = len(distinct) == 1 and isinstance(distinct[0].place, int)
        if is_lone and len(distinct[0].values) == math.prod(self.shape):
            return distinct[0].values.view(self.shape)
        whole = torch.zeros(math.prod(self.shape), dtype=self.dtype)
        for each in self.held if from_last else reversed(self.held):
            whole[each.where] = each.values.to(self.dtype)
        return whole.view(self.shape)

    def distances(self, other: Tensor) -> list[float]:
        """The most by which each of `held` differs from a whole tensor; infinite for a NaN."""
        flat = other.reshape(-1)
        gaps = {each.key: largest_gap(each.values, flat[each.where]) for each in self.distinct()}
        return [gaps[each.key] for each in self.held]

    def distance(self, other: Tensor) -> float:
        return max(self.distances(other), default=0.0)

    def spread(self) -> float:
        """The most by which two copies of an element differ."""
        if sum(len(each.values) for each in self.distinct()) <= math.prod(self.shape):
            return 0.0
        flat = self.whole().reshape(-1)
        return max(magnitude(each.values - flat[each.where]) for each in self.distinct())

    def divided(self, divisor: Callable[[int], float]) -> "Sharded":
        """By a number that depends on the rank."""
        if all(divisor(each.rank) == 1 for each in self.held):
            return self
        done: dict[object, Tensor] = {}
        held = []
        for each in self.held:
            identity = each.key, divisor(each.rank)
            if identity not in done:
                done[identity] = each.values.double() / divisor(each.rank)
            held.append(Held(each.rank, done[identity], each.place, identity))
        return Sharded(self.shape, held, self.same_shape)


def prefix_of(ordinal: int) -> str:
    return f"{ordinal + 1}:" if ordinal else ""


class Run:
    def __init__(self, spool: Spool, launch: str, world_size: int) -> None:
        self.spool, self._launch = spool, launch
        self.ranks = range(world_size)
        self.summaries: list[Summary] = [
            spool.read(summary_file(launch, rank)) or Summary() for rank in self.ranks
        ]
        self.types = {dtype for summary in self.summaries for dtype in summary.types}
        self.steps = functools.lru_cache(2)(self._read_steps)
        self.step_count = 0  # that every rank wrote down
        self.stages: dict[tuple[int, int], int] = {}  # of a rank's model, if it is a stage
        self._linked: dict[int, int] = {}  # by rank, in a pipeline that was written by hand
        used = collections.defaultdict[tuple[int, int], set[str]](set)
        while all(steps := self.steps(self.step_count + 1)):
            self.step_count += 1
            self._linked |= _linked_stages(steps)
            for rank, step in enumerate(steps):
                for each in step.passes:
                    if (stage := self.stage(rank, each)) is not None:
                        self.stages.setdefault((rank, each.model), stage)
                for model, name in step.working:
                    used[rank, model].add(name)
        self._used = dict(used)
        self._prefixes = self._name_models()

    def stage(self, rank: int, each: Pass) -> int | None:
        return self._linked.get(rank) if each.stage is None else each.stage

    def prefix(self, rank: int, model: int) -> str | None:
        """What a model's names begin with. None for one that has never run."""
        return "" if model == NO_MODEL else self._prefixes.get((rank, model))

    def name(self, rank: int, key: Key) -> str | None:
        prefix = self.prefix(rank, key[0])
        return None if prefix is None else prefix + key[1]

    def ties(self) -> dict[str, str]:
        """The name of a tied parameter, by each other name that it might have had."""
        return {
            prefix + other: prefix + name
            for rank, summary in enumerate(self.summaries)
            for model, facts in summary.models.items()
            if (prefix := self.prefix(rank, model)) is not None
            for other, name in facts.ties.items()
        }

    def gather(self, tables: Iterable[tuple[int, Shards]]) -> dict[str, Sharded]:
        found: dict[str, list[tuple[int, Shard]]] = {}
        for rank, table in tables:
            for key, shards in table.items():
                if name := self.name(rank, key):
                    found.setdefault(name, []).extend((rank, shard) for shard in shards)
        joined = {name: self.join(shards) for name, shards in found.items() if shards}
        return {name: tensor for name, tensor in joined.items() if tensor.held}

    def join(self, shards: list[tuple[int, Shard]]) -> Sharded:
        held = []
        for rank, shard in shards:
            if not math.prod(shard.values.shape):
                continue
            values, identity = self.spool.get(shard.values), (shard.values.digest, shard.place)
            if shard.partial is not None:
                terms = [other for _, other in shards if other.partial == shard.partial]
                parts = torch.stack([self.spool.get(term.values) for term in terms])
                values = _reduced(parts.double(), shard.partial[1]).to(values.dtype)
                identity = ("".join(term.values.digest for term in terms), shard.place)
            place = self.spool.get(shard.place) if isinstance(shard.place, Blob) else shard.place
            held.append(Held(rank, values, place, identity))
        return Sharded(shards[0][1].shape, held, len({shard.shape for _, shard in shards}) == 1)

    def declarations(self) -> Declarations:
        declared: Declarations = {}
        for rank, summary in enumerate(self.summaries):
            for name, step, shard, _ in summary.declared:
                declared.setdefault((name, step), []).append((rank, shard))
        return declared

    def updates(self, number: int) -> Iterator[tuple[int, Update]]:
        for rank, step in enumerate(self.steps(number)):
            yield from ((rank, update) for update in step.updates)

    def stepped(self, number: int, table: Callable[[Update], Shards]) -> dict[str, Sharded]:
        return self.gather((rank, table(update)) for rank, update in self.updates(number))

    def weights(self, number: int) -> dict[str, Tensor]:
        """As the forward passes of a step had them."""
        steps = self.steps(number)
        weights: dict[str, Sharded] = {}
        for tensors in (
            self.gather(enumerate(step.spare for step in steps)),
            self.stepped(number, lambda update: update.before),
            self.gather(enumerate(step.working for step in steps)),
        ):
            weights |= {name: tensor for name, tensor in tensors.items() if tensor.is_covered()}
        return {name: tensor.whole() for name, tensor in weights.items()}

    def _read_steps(self, number: int) -> list[Step]:
        steps: list[Step] = [
            self.spool.read(step_file(self._launch, r, number)) for r in self.ranks
        ]
        for rank, step in enumerate(steps):
            if step is not None and any(own == rank for own, _ in self.stages):
                _drop_other_stages(step)
        return steps

    def _name_models(self) -> dict[tuple[int, int], str]:
        """Stages keep their names, as parts of one model, unless two of them share one."""
        holders = collections.defaultdict(set)
        for owner in self.stages:
            for name in self._used.get(owner, ()):
                holders[name].add(self.stages[owner])
        clash = any(len(stages) > 1 for stages in holders.values())
        prefixes = {}
        for rank, summary in enumerate(self.summaries):
            ordinals: dict[object, int] = {}
            for model, facts in summary.models.items():
                stage = self.stages.get((rank, model))
                family = facts.family if stage is None else "pipeline"
                prefix = prefix_of(ordinals.setdefault(family, len(ordinals)))
                prefixes[rank, model] = prefix + f"stage{stage}." * (clash and stage is not None)
        self.steps.cache_clear()
        return prefixes


def _drop_other_stages(step: Step) -> None:
    """A rank may keep the whole model in its optimizer, and run one stage of it."""
    for update in step.updates:
        for key in update.before.keys() - step.working.keys() - update.gradients.keys():
            for table in (update.before, update.after, update.options, update.states_after):
                table.pop(key, None)


def _linked_stages(steps: list[Step]) -> dict[int, int]:
    """A rank is a later stage if an input of its model is an output of another rank's."""
    makers = collections.defaultdict(set)
    for rank, step in enumerate(steps):
        for each in step.passes:
            for blob in each.outputs.values():
                makers[blob.digest].add(rank)
    earlier: dict[int, set[int]] = {}
    for rank, step in enumerate(steps):
        for blob in (blob for each in step.passes for blob in each.activations.values()):
            if makers[blob.digest] and rank not in makers[blob.digest]:
                earlier.setdefault(rank, set()).update(makers[blob.digest])
    stages = {rank: 0 for ranks in earlier.values() for rank in ranks if rank not in earlier}
    for _ in earlier:
        for rank, ranks in earlier.items():
            if known := ranks & stages.keys():
                stages.setdefault(rank, stages[min(known)] + 1)
    return stages


def _reduced(parts: Tensor, op: str | float) -> Tensor:
    if isinstance(op, str):
        reduce = {"sum": torch.sum, "avg": torch.mean, "max": torch.amax, "min": torch.amin}[op]
        return reduce(parts, dim=0)  # type: ignore[no-any-return, operator]
    return torch.linalg.vector_norm(parts, op, dim=0)  # type: ignore[no-any-return]
