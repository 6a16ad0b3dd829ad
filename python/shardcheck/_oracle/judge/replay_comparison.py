"""A step's outputs and gradients against the replay's."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NoReturn

import torch
from torch import Tensor

from ..._comm.wire import Header
from ..journal import Output
from ..run import Run, Sharded
from ..tensors import magnitude, multiple
from . import origins, tolerances
from .arithmetic import NotRepeatableError
from .checker import Checker, Claim, DepartureError, Evidence
from .gradients import Gradients, coefficient, norm_of
from .means import Means
from .replay import Outcome, Replay

REPLAY = "replay"

Hidden = dict[str, tuple[Tensor, Tensor]]  # gradients that no rank shows: exact, and as they round
_Place = tuple[int, Output, slice | int]  # a term's id, its output, and the part of that probe


def last_first(claims: list[Claim], count: int) -> list[Claim]:
    """Errors travel backwards, so the last wrong gradient is nearest to the cause."""
    return claims if len(claims) == count else claims[::-1]


class ReplayComparison:
    def __init__(self, run: Run, checker: Checker, means: Means, is_owned: bool) -> None:
        self._run, self._checker, self._means = run, checker, means
        self.factor = 1.0 if is_owned else None  # on the mean over the replicas
        self._tries_fp32 = means.rounding.half is None  # which takes half the time of fp64

    def check(self, number: int, gradients: Gradients, hidden: set[str], summary: Header) -> Hidden:
        """Raises NotRepeatableError if the step cannot be replayed. Puts the loss in `summary`."""
        run, rounding = self._run, self._means.rounding
        if reason := self._means.off.get("forward") or self._means.off.get("gradient"):
            raise NotRepeatableError(reason)
        steps = run.steps(number)
        frozen = {run.name(rank, key) for rank, step in enumerate(steps) for key in step.frozen}
        names = [n for n in gradients.masters if n in gradients.final or n not in frozen]
        replay = Replay(run, number, self._means.models, set(names) - frozen)
        replay.copies = gradients.copies
        if strangers := [name for name in gradients.final if not replay.knows(name)]:
            raise NotRepeatableError(f"the optimizer steps {strangers[0]}, which is no module's")
        if self._tries_fp32 and not hidden:
            self._tries_fp32 = self._holds_in_fp32(number, gradients, replay, names, summary)
            if self._tries_fp32:
                return {}
        exact = replay.compute(rounding.exact)
        if not _is_finite(exact.gradients.values()):
            self._explain_nan(number, gradients)
        self._check_outputs(number, replay, exact, summary)
        claims, factor = self._gradient_claims(number, gradients, replay, exact, names)
        expected = {n: c.expected for n, c in claims.items() if c.expected is not None}
        claims = {name: claim for name, claim in claims.items() if name not in hidden}

        def error_of(draw: int) -> list[Tensor]:
            own = replay.compute(rounding.own, draw)
            return [_scaled(own, n, c.tensor, factor) - expected[n] for n, c in claims.items()]

        tolerances.measure(list(claims.values()), error_of, rounding.unit)
        if wrong := self._checker.wrong(claims.values(), REPLAY):
            wrong = _as_clipping(last_first(wrong, len(claims)), gradients, expected)
            explain = partial(self._explain, number, replay, wrong[0])
            raise DepartureError("gradient", number, wrong, explain)
        rough = replay.compute(rounding.own) if hidden else exact
        return {n: (expected[n], _scaled(rough, n, gradients.masters[n], factor)) for n in hidden}

    def _holds_in_fp32(
        self, number: int, gradients: Gradients, replay: Replay, names: list[str], summary: Header
    ) -> bool:
        """What holds here would hold against fp64, whose tolerance allows for this one's error."""
        try:
            own = replay.compute(self._means.rounding.own)
        except NotRepeatableError:
            return False
        outputs = [claim for claim, _ in self._output_claims(number, replay, own)]
        if not _is_finite(own.gradients.values()) or not all(c.is_close() for c in outputs):
            return False
        claims = self._gradient_claims(number, gradients, replay, own, names)[0].values()
        if not all(claim.is_close() and tolerances.has_scale(claim) for claim in claims):
            return False
        _note_loss(outputs, summary)
        self._checker.require("forward", number, outputs, REPLAY)
        self._checker.require("gradient", number, list(claims), REPLAY)
        return True

    def _gradient_claims(
        self, number: int, gradients: Gradients, replay: Replay, outcome: Outcome, names: list[str]
    ) -> tuple[dict[str, Claim], float]:
        factor = self.factor = self.factor or _reduction(gradients, replay, outcome)
        expected = {n: _scaled(outcome, n, gradients.masters[n], factor) for n in names}
        gradients.undo_unreported_clips(expected)
        claims, site = {}, self._run.steps(number)[0].site
        for name, values in expected.items():
            size = max(magnitude(values), factor * outcome.squares.get(name, 0) ** 0.5)
            found = gradients.unclipped.get(name) or gradients.missing(name)
            slack = self._means.rounding.of_sum(size, len(replay.terms.all))
            claims[name] = Claim(f"grad.{name}", number, found, values, slack, site)
        return claims, factor

    def _explain_nan(self, number: int, gradients: Gradients) -> NoReturn:
        """The plain model's gradients are not finite either."""
        wrong = [n for n, t in gradients.final.items() if not _is_finite(h.values for h in t.held)]
        if not wrong:
            raise NotRepeatableError("the plain model's are not finite, as for a dropped batch")
        steps = self._run.steps(number)
        ranks = [rank for rank, step in enumerate(steps) if step.has_nan()]
        fault = {"fault": "not_finite", "name": f"grad.{wrong[0]}", "site": steps[0].site}
        raise DepartureError("not finite", number, fault=fault | {"ranks": ranks})

    def _output_claims(
        self, number: int, replay: Replay, outcome: Outcome
    ) -> Iterator[tuple[Claim, _Place]]:
        for term in replay.terms.all:
            for name in dict.fromkeys(name for name, _ in term.record.inflows):
                theirs, own = term.record.probes.get(name), outcome.probes[id(term)].get(name)
                if theirs is None or own is None or theirs.shape != own.shape:
                    continue
                phase, part = ("output", slice(None)) if own.shape else ("loss", 0)
                found, expected = Sharded.of({term.rank: theirs.values()[part]}), own.values()[part]
                slack = self._means.rounding.of_sum(magnitude(expected))
                site = term.record.inflows[0][1].loss.site
                yield Claim(phase, number, found, expected, slack, site), (id(term), name, part)

    def _check_outputs(self, number: int, replay: Replay, exact: Outcome, summary: Header) -> None:
        rounding, placed = self._means.rounding, list(self._output_claims(number, replay, exact))
        claims = [claim for claim, _ in placed]

        def error_of(draw: int) -> list[Tensor]:
            own = replay.compute(rounding.own, draw).probes
            return [
                (own[t][n].values() - exact.probes[t][n].values())[part]
                for _, (t, n, part) in placed
            ]

        tolerances.measure(claims, error_of, rounding.unit, holds_scale=False)
        _note_loss(claims, summary)
        if wrong := self._checker.wrong(claims, REPLAY):
            explain = partial(origins.explain, self._run, replay, rounding, wrong[0])
            raise DepartureError("forward", number, wrong[:1], explain)

    def _explain(self, number: int, replay: Replay, claim: Claim) -> Evidence:
        evidence = origins.explain(self._run, replay, self._means.rounding, claim)
        evidence.leads += origins.writers(self._run, number, "grad", claim.name.partition(".")[2])
        return evidence


def _note_loss(claims: list[Claim], summary: Header) -> None:
    if losses := [claim for claim in claims if claim.name == "loss"]:
        oracle = sum(float(claim.expected or 0) for claim in losses) / len(losses)
        actual = sum(float(claim.tensor.whole()) for claim in losses) / len(losses)
        summary["loss"] = value_pair(oracle, actual)


def _is_finite(tensors: Iterable[Tensor]) -> bool:
    """A sum is quicker than a look at each element, which decides only if that overflows."""
    return all(each.sum().isfinite() or each.isfinite().all() for each in tensors)


def _reduction(gradients: Gradients, replay: Replay, exact: Outcome) -> float:
    """A script may divide its loss by the replicas and add up. Only the rerun can tell."""
    count = replay.terms.replica_count
    factors = sorted(
        multiple(tensor.whole(), exact.gradients[name])
        for name, tensor in gradients.unclipped.items()
        if count > 1 and name in exact.gradients and tensor.is_covered()
    )
    return count if factors and abs(factors[len(factors) // 2] / count - 1) < 0.1 else 1.0


def _scaled(outcome: Outcome, name: str, like: Sharded, factor: float) -> Tensor:
    gradient = outcome.gradients.get(name, torch.zeros(()).expand(like.shape))
    return gradient if factor == 1 else gradient * factor


def value_pair(oracle: float, actual: float) -> Header:
    return {"oracle": oracle, "actual": actual} if math.isfinite(oracle + actual) else {}


def _as_clipping(
    wrong: list[Claim], gradients: Gradients, expected: dict[str, Tensor]
) -> list[Claim]:
    """If a framework took the right norm, then all gradients are wrong through its clipping."""
    for clip in gradients.clips:
        if clip.before is not None or clip.norm is None or len(wrong) < len(expected):
            continue
        norm = norm_of(list(expected.values()))
        factor = coefficient(norm, clip.first.max_norm)
        slack = math.hypot(*(c.tolerance * math.prod(c.tensor.shape) ** 0.5 for c in wrong))
        if factor < 1 and clip.norm.distance(torch.tensor([norm], dtype=torch.float64)) <= slack:
            names = [claim.name.partition(".")[2] for claim in wrong]
            return [
                Claim(f"clipped_grad.{n}", c.step, gradients.final[n], expected[n] * factor,
                      c.tolerance * factor, clip.first.site, previous=expected[n])
                for n, c in zip(names, wrong, strict=True)
            ]  # fmt: skip
    return wrong
