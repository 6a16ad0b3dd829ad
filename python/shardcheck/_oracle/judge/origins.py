"""Where a wrong value arose: in which module, or in whose input to which collective."""

import collections
import functools
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import Tensor

from ..._comm.wire import Header
from ..journal import Output, Probe, Reduction
from ..run import Run
from ..tensors import magnitude, multiple
from .arithmetic import NotRepeatableError
from .checker import Claim, Evidence, lead
from .replay import Replay
from .terms import Term
from .tolerances import Rounding

_WINDOW = 16  # consecutive elements, by which a gradient is recognised in a bucket
_TELLING_SIZE = 4


def explain(run: Run, replay: Replay, rounding: Rounding, claim: Claim) -> Evidence:
    """Of a gradient or an output that is not the replay's."""
    assert claim.expected is not None
    evidence = Evidence()
    if claim.tensor.shape != claim.expected.shape or not claim.tensor.is_covered():
        return evidence
    size = magnitude(claim.expected) or 1.0
    # Whatever causes the error is not much smaller than it.
    least = max(min(claim.tensor.distance(claim.expected) / size, 1) / 16, claim.tolerance / size)
    name = claim.name.partition(".")[2]
    try:
        evidence.leads += _module_leads(run, replay, rounding, name, least)
        if claim.name.startswith("grad.") and not replay.terms.is_staged:
            terms = contributions(replay, rounding, name, claim.expected)
            evidence.replica_of_rank = replay.terms.replica_of_rank
            evidence.terms = [*terms.sum(1), *terms.sum(0)]
            evidence.leads += _Collectives(run, claim, terms, replay.terms.replica_of_rank).leads()
    except NotRepeatableError:  # the finding stands without them
        pass
    return evidence


def writers(
    run: Run, number: int, phase: str, name: str, ranks: Collection[int] = ()
) -> list[Header]:
    """The line that last wrote to a tensor, if one was seen to."""
    return [
        lead("last_written", site=site)
        for rank, step in enumerate(run.steps(number))
        for (own, key), site in step.writers.items()
        if site and own == phase and run.name(rank, key) == name and (rank in ranks or not ranks)
    ][:1]


def unequal_options(run: Run, number: int, name: str, usual: dict[str, Any]) -> list[Header]:
    """As when only one rank steps its scheduler."""
    return [
        lead("option_differs", f"{option} is {value}, not {usual[option]},", ranks=[rank])
        for rank, update in run.updates(number)
        for key, own in update.options.items()
        if run.name(rank, key) == name
        for option, value in own.items()
        if repr(usual.get(option, value)) != repr(value)
    ][:1]


def _departs(own: Probe, other: Probe | None, least: float) -> bool | None:
    if other is None or other.shape != own.shape:
        return None  # as for a shard of an activation
    return not float((own.values() - other.values()).abs().max()) <= least * magnitude(
        other.values()
    )


def _module_leads(
    run: Run, replay: Replay, rounding: Rounding, name: str, least: float
) -> Iterator[Header]:
    outcome = replay.compute(rounding.exact, probes_all=True)
    forward: dict[Output, set[int]] = {}
    backward: dict[Output, set[int]] = {}
    compared = False
    for term in replay.terms.all:
        theirs = term.record.probes
        probes = outcome.probes[id(term)]
        if first := next((n for n in theirs if _departs(theirs[n], probes.get(n), least)), None):
            forward.setdefault(first, set()).add(term.rank)
        own = name.removeprefix(run.prefix(term.rank, term.record.model) or "").rpartition(".")[0]
        verdicts = _gradient_verdicts(term, outcome.gradient_probes[id(term)], own, least)
        compared |= bool(verdicts)
        # The error must reach the weight's module. A partial sum among tp ranks does not.
        if departed := list(_while_departing(verdicts)):
            backward.setdefault(departed[-1], set()).add(term.rank)
    for kind, found in (("output_departs", forward), ("gradient_departs", backward)):
        if found:
            (path, *_), ranks = next(iter(found.items()))
            yield lead(kind, path, ranks=sorted(ranks))
            return
    if compared:
        yield lead("modules_agree", name.rpartition(".")[0])


def _gradient_verdicts(
    term: Term, probes: dict[Output, Probe], path: str, least: float
) -> list[tuple[Output, bool]]:
    """From the module at `path` to the loss."""
    theirs = term.record.gradient_probes
    order = [name for name in term.record.probes if name in theirs]
    start = next((index for index, name in enumerate(order) if name[0] == path), len(order))
    verdicts = [(name, _departs(theirs[name], probes.get(name), least)) for name in order[start:]]
    return [(name, verdict) for name, verdict in verdicts if verdict is not None]


def _while_departing(verdicts: list[tuple[Output, bool]]) -> Iterator[Output]:
    for name, departs in verdicts:
        if not departs:
            return
        yield name


def contributions(replay: Replay, rounding: Rounding, name: str, like: Tensor) -> Tensor:
    """By replica and microbatch."""
    replicas = replay.terms.replica_of_rank
    places = {(replicas[term.rank], term.microbatch) for term in replay.terms.all}
    terms = torch.zeros(max(replicas) + 1, max(m for _, m in places) + 1, like.numel()).double()

    def is_at(place: tuple[int, int], term: Term) -> bool:
        return (replicas[term.rank], term.microbatch) == place

    for place in places:
        outcome = replay.compute(rounding.exact, only=functools.partial(is_at, place))
        if name in outcome.gradients:
            terms[place] = outcome.gradients[name].flatten()
    return terms


class _Collectives:
    """Looks for each replica's contribution in what its ranks gave to each reduction."""

    def __init__(self, run: Run, claim: Claim, terms: Tensor, replicas: list[int]) -> None:
        assert claim.expected is not None
        self._run, self._claim, self._replicas = run, claim, replicas
        expected = claim.expected.flatten()
        worst = max(claim.tensor.held, key=lambda h: magnitude(h.values - expected[h.where]))
        indices = torch.arange(len(expected))[worst.where]
        errors = (worst.values - expected[worst.where]).nan_to_num(1e30).abs()
        start = min(int(errors.argmax()), max(len(indices) - _WINDOW, 0))
        window = indices[start : start + _WINDOW]
        window = window[: int((window - window[0] == torch.arange(len(window))).sum())]
        self._found = worst.values[start : start + len(window)].double()
        own = terms[:, :, window]
        self._patterns = [own.sum(1), *(own.unbind(1) if own.shape[1] > 1 else ())]
        self._slack = claim.tolerance / (magnitude(expected[window]) or 1.0)

    def leads(self) -> Iterator[Header]:
        last = None
        for inputs in self._reductions() if len(self._found) >= _TELLING_SIZE else ():
            factors = self._factors(inputs)
            if factors is None:
                continue
            last = next(iter(inputs.values()))
            if wrong := self._odd_ones(factors):
                right = next(factor for rank, factor in factors.items() if rank not in wrong)
                factor = (factors[wrong[0]] or 0) / (right or 1)
                yield lead("input_wrong", last.op, last.site, ranks=wrong, number=factor)
                return
        if last is not None:
            yield lead("inputs_agree", last.op, last.site)

    def _reductions(self) -> Iterator[dict[int, Reduction]]:
        calls: dict[object, dict[int, Reduction]] = {}
        for rank, step in enumerate(self._run.steps(self._claim.step)):
            counts = collections.Counter[object]()
            for each in step.reductions:
                counts[each.members] += 1
                calls.setdefault((each.members, counts[each.members]), {})[rank] = each
        for inputs in calls.values():
            sizes = {each.values and each.values.shape for each in inputs.values()}
            is_across_replicas = len({self._replicas[rank] for rank in inputs}) == len(inputs) > 1
            if is_across_replicas and len(sizes) == 1 and None not in sizes:
                yield inputs

    def _factors(self, inputs: dict[int, Reduction]) -> dict[int, float | None] | None:
        """How many times its contribution each input is, if any of them is a multiple of it."""
        values = {r: self._run.spool.get(e.values).double() for r, e in inputs.items() if e.values}
        for patterns in self._patterns:
            own = {rank: patterns[self._replicas[rank]] for rank in values}
            starts = (self._find(values[rank], own[rank]) for rank in values)
            if (start := next((each for each in starts if each is not None), None)) is not None:
                return {
                    r: self._fit(v[start : start + len(own[r])], own[r]) for r, v in values.items()
                }
        return None

    def _fit(self, values: Tensor, pattern: Tensor) -> float | None:
        factor = multiple(values, pattern)
        fits = magnitude(values - factor * pattern) <= 4 * self._slack * magnitude(values)
        return factor if fits and (factor or not magnitude(pattern)) else None

    def _find(self, values: Tensor, pattern: Tensor) -> int | None:
        if len(values) < len(pattern) or int(pattern.count_nonzero()) < _TELLING_SIZE:
            return None
        peak = int(pattern.abs().argmax())
        starts = values[peak : len(values) - len(pattern) + peak + 1].nonzero()[:, 0]
        for offset, ratio in enumerate((pattern / pattern[peak]).tolist()):
            own = values[starts + offset] / values[starts + peak]
            starts = starts[(own - ratio).abs() <= min(4 * self._slack, 0.05)]
        return int(starts[0]) if len(starts) else None

    def _odd_ones(self, factors: dict[int, float | None]) -> list[int]:
        """The ranks whose input is not like the others'."""
        known = {rank: factor for rank, factor in factors.items() if factor}
        sides = [
            [rank for rank, other in known.items() if abs(other / factor - 1) <= 2 * self._slack]
            for factor in known.values()
        ]
        largest = [side for side in sides if len(side) == max(map(len, sides))]
        if len({tuple(side) for side in largest}) > 1:
            # Among equals, the right ones count once in the result.
            shares = torch.linalg.lstsq(self._patterns[0].T, self._found[:, None]).solution[:, 0]
            once = (shares - 1).abs() <= 4 * self._slack
            largest = [side for side in largest if once[self._replicas[side[0]]]]
            if len({tuple(side) for side in largest}) != 1:
                return []
        silent = [rank for rank, factor in factors.items() if factor == 0]  # with nothing to give
        return sorted(factors.keys() - largest[0] - set(silent)) if largest else []
