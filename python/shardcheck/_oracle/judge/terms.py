"""A step's gradient as a sum: which passes count, and how much."""

import collections
import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

from ..journal import Inflow, Loss, Pass, Step
from ..run import Run
from .arithmetic import NotRepeatableError


@dataclass
class Term:
    rank: int
    record: Pass
    stage: int
    microbatch: int
    share: float = 0.0  # of the rank, in the mean
    later_inputs: bytes = b""  # of a pipeline's last stage, which may have the labels


class Terms:
    def __init__(self, run: Run, number: int) -> None:
        steps = run.steps(number)
        for step in steps:
            if step.obstacle:
                raise NotRepeatableError(step.obstacle)
        self.all = [term for rank in run.ranks for term in _terms_of(run, steps, rank)]
        if not self.all:
            raise NotRepeatableError("no gradient was seen to enter a module")
        for term in self.all:
            if term.record.obstacle:
                raise NotRepeatableError(term.record.obstacle)
        self.is_staged = any(term.stage for term in self.all)
        last = max(term.stage for term in self.all)
        self._losses = {id(i.loss): i.loss for t in self.all for _, i in t.record.inflows}
        self._scale = next(t for t in self.all if t.stage == last).record.inflows[0][1].loss.scale
        self._tokens = sum(loss.tokens or 0 for loss in self._losses.values())
        holders = collections.defaultdict(set)
        for term in self.all:
            holders[term.stage].add(term.rank)
        for term in self.all:
            term.share = 1 if self._tokens else 1 / len(holders[term.stage])
        self.shares = {term.rank: term.share for term in self.all}
        self.direct = [
            (rank, name, inflow)
            for rank, step in enumerate(steps)
            for key, inflow in step.direct
            if (name := run.name(rank, key))
        ]
        self.replica_of_rank = _replicas(steps, self.all)
        self.replica_count = len({self.replica_of_rank[rank] for rank in holders[last]})
        self._last = last

    def weight(self, inflow: Inflow, stage: int | None = None) -> float:
        """What a gradient counts for, as it was caught, before the mean over ranks."""
        loss: Loss = inflow.loss
        scale = loss.scale if stage in (None, self._last) else self._scale
        if not scale or not math.isfinite(scale):
            raise NotRepeatableError(f"the gradient of the loss at {loss.site} is {scale}")
        return inflow.parts * loss.weight / scale / (self._tokens or 1)


def _terms_of(run: Run, steps: list[Step], rank: int) -> Iterator[Term]:
    lasts = 0
    losses: dict[int, int] = {}
    for record in steps[rank].passes:
        later_inputs = b""
        if record.position is not None:
            if not record.position[2]:
                continue
            record, later_inputs = _through_all_stages(steps, record, lasts), record.inputs
            lasts += 1
        if record.inflows:
            microbatch = losses.setdefault(id(record.inflows[0][1].loss), len(losses))
            yield Term(rank, record, run.stage(rank, record) or 0, microbatch, 0, later_inputs)


def _through_all_stages(steps: list[Step], last: Pass, index: int) -> Pass:
    """The pass of the whole model: from the first stage's inputs to the last's outputs."""
    assert last.position is not None
    if last.position[1]:
        return last
    whole = dataclasses.replace(last, inputs=b"", buffers={}, attributes={}, choices=[])
    whole.host_draws = []  # of one stage only
    for step in steps:
        own = [p for p in step.passes if p.position and p.position[0] == last.position[0]]
        firsts = [each for each in own if each.position and each.position[1]]
        if index < len(firsts):
            whole.inputs, whole.data = firsts[index].inputs, firsts[index].data
            whole.obstacle = firsts[index].obstacle
        for each in own:
            whole.buffers = each.buffers | whole.buffers
            whole.attributes = each.attributes | whole.attributes
            whole.choices += each.choices
            if each.draws:
                raise NotRepeatableError("the stages of the pipeline draw random numbers")
    if not whole.inputs:
        raise NotRepeatableError("the pipeline's first stage ran fewer microbatches than its last")
    return whole


def _replicas(steps: list[Step], terms: list[Term]) -> list[int]:
    """Ranks that were given the same inputs are one replica."""
    seen: dict[object, int] = {}
    replicas = []
    for rank, step in enumerate(steps):
        own = tuple((t.record.inputs, *t.record.draws) for t in terms if t.rank == rank)
        position = next((each.position for each in step.passes if each.position), None)
        replicas.append(seen.setdefault(position[0] if position else own, len(seen)))
    return replicas
