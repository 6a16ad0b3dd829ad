"""One run against the replay, the reference optimizer and the invariants, phase by phase."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._comm.wire import Header
from ..run import Run, Sharded
from ..tensors import magnitude, multiple
from . import invariants, origins, tolerances
from .arithmetic import NotRepeatableError
from .checker import Checker, Claim, DepartureError, Evidence, lead
from .gradients import Gradients, coefficient, norm_of
from .invariants import ITSELF, REPLICAS
from .replay import Outcome, PlainModels, Replay
from .tolerances import Rounding
from .updates import Reference, Stepped, by_optimizer, states_of

REPLAY, OPTIMIZER, GRADIENTS, MASTERS = "replay", "optimizer", "gradients", "masters"


@dataclass
class Means:
    """What a comparison works with."""

    models: PlainModels
    examples: dict[type, dict[str, Any]]
    rounding: Rounding
    is_logic_pass: bool
    off: dict[str, str] = field(default_factory=dict)  # parts that do not fit this script, and why


def last_first(claims: list[Claim], count: int) -> list[Claim]:
    """Errors travel backwards, so the last wrong gradient is nearest to the cause."""
    return claims if len(claims) == count else claims[::-1]


class Comparison:
    def __init__(self, run: Run, checker: Checker, means: Means) -> None:
        self._run, self._checker, self._means = run, checker, means
        self._reference = Reference(means.examples)
        self._checkpoints = invariants.Checkpoints(run)
        self._started: set[str] = set()
        self._replicas_agree = True  # bit for bit, in every tensor so far
        self.is_owned = any(f.is_owned for s in run.summaries for f in s.models.values())
        self.sums_replicas = False  # and does not average them
        self.unreplayed: dict[int, str] = {}  # steps, and why
        self.unstepped: dict[int, str] = {}
        self.summaries: dict[int, Header] = {}

    def check(self, last: int) -> None:
        """Raises DepartureError at the first phase that is wrong."""
        invariants.check_samples(self._run, self._checker)
        for number in range(1, last + 1):
            step = self._run.steps(number)[0]
            summary = {"step": number, "loss_scale": step.loss_scale, "skipped": step.skipped}
            self.summaries[number] = summary
            gradients = Gradients(self._run, number)
            self._check_weights(number, gradients.masters)
            invariants.check_recomputation(self._run, number, self._checker)
            if "scaler" not in self._means.off:
                can_overflow = not self._means.is_logic_pass
                invariants.check_scaler(self._run, number, self._checker, can_overflow)
            if not step.skipped and gradients.masters:
                stepped = by_optimizer(self._run, number)
                hidden = self._check_gradients(number, gradients, stepped)
                self._check_clipping(number, gradients, hidden)
                self._check_update(number, gradients, stepped, hidden)

    def _require(self, part: str, number: int, claims: list[Claim], reference: str) -> None:
        if part not in self._means.off:
            self._checker.require(part, number, claims, reference)

    def _check_weights(self, number: int, masters: dict[str, Sharded]) -> None:
        run, site = self._run, self._run.steps(number)[0].site
        working = run.gather(enumerate(step.working for step in run.steps(number)))
        new = {n: t for n, t in (working | masters).items() if n not in self._started}
        self._started |= new.keys()
        starts = [
            Claim(f"param.{name}", number - 1, tensor, site=site, sameness="start")
            for name, tensor in new.items()
            if name in masters or tensor.is_covered()
        ]
        self._require("replicas", number, starts, REPLICAS)
        if wrong := self._checker.wrong(invariants.untouched_claims(run, number, masters), ITSELF):
            raise DepartureError("idle", number, wrong, lambda: Evidence([lead("idle_step")]))
        claims = invariants.working_claims(run, number, masters)
        for claim in claims:
            claim.site = site
        self._require("weights", number, claims, MASTERS)

    def _check_gradients(
        self, number: int, gradients: Gradients, stepped: list[Stepped]
    ) -> dict[str, tuple[Tensor, Tensor]]:
        """Returns the gradients that cannot be seen on the ranks: exact, and as they round."""
        run, rounding = self._run, self._means.rounding
        steps = run.steps(number)
        frozen = {run.name(rank, key) for rank, step in enumerate(steps) for key in step.frozen}
        names = [
            name for name in gradients.masters if name in gradients.final or name not in frozen
        ]
        hidden = {name for each in stepped for name in each.hidden}
        try:
            if reason := self._means.off.get("forward") or self._means.off.get("gradient"):
                raise NotRepeatableError(reason)
            if any(each.first.reduces for each in stepped):
                raise NotRepeatableError("the optimizer reduces the gradients itself")
            replay = Replay(run, number, self._means.models, set(names) - frozen)
            if strangers := [name for name in gradients.final if not replay.knows(name)]:
                raise NotRepeatableError(
                    f"the optimizer steps {strangers[0]}, which is no module's"
                )
            exact = replay.compute(rounding.exact)
            self._check_outputs(number, replay, exact)
            factor = self._reduction(gradients, replay, exact)
            expected = {n: _scaled(exact, n, gradients.masters[n], factor) for n in names}
            gradients.undo_unreported_clips(expected)
            claims = []
            for name in (name for name in names if name not in hidden):
                size = max(magnitude(expected[name]), factor * exact.squares.get(name, 0) ** 0.5)
                found = gradients.unclipped.get(name) or gradients.missing(name)
                slack = rounding.of_sum(size, len(replay.terms.all))
                claims.append(
                    Claim(f"grad.{name}", number, found, expected[name], slack, steps[0].site)
                )

            def error_of(draw: int) -> Iterator[Tensor]:
                own = replay.compute(rounding.own, draw)
                for claim in claims:
                    name = claim.name.partition(".")[2]
                    yield _scaled(own, name, claim.tensor, factor) - expected[name]

            tolerances.measure(claims, lambda draw: list(error_of(draw)), rounding.unit)
            rough = replay.compute(rounding.own) if hidden else exact
        except NotRepeatableError as error:
            self.unreplayed[number] = str(error)
            self._check_replicas(number, gradients, hidden, stepped)
            return {}
        if wrong := self._checker.wrong(claims, REPLAY):
            wrong = _as_clipping(last_first(wrong, len(claims)), gradients, expected)
            explain = partial(self._explain_gradient, number, replay, wrong[0])
            raise DepartureError("gradient", number, wrong, explain)
        return {n: (expected[n], _scaled(rough, n, gradients.masters[n], factor)) for n in hidden}

    def _reduction(self, gradients: Gradients, replay: Replay, exact: Outcome) -> float:
        """A script may divide its loss by the replicas and add up. Only the rerun can tell."""
        count = replay.terms.replica_count
        if self.is_owned or count == 1:
            return 1.0
        if not self.summaries.keys() - self.unreplayed.keys() - {max(self.summaries)}:
            factors = sorted(
                multiple(tensor.whole(), exact.gradients[name])
                for name, tensor in gradients.unclipped.items()
                if name in exact.gradients and tensor.is_covered()
            )
            self.sums_replicas = bool(factors) and abs(factors[len(factors) // 2] / count - 1) < 0.1
        return count if self.sums_replicas else 1.0

    def _check_outputs(self, number: int, replay: Replay, exact: Outcome) -> None:
        rounding, claims, places = self._means.rounding, [], []
        for term in replay.terms.all:
            for name in dict.fromkeys(name for name, _ in term.record.inflows):
                theirs, own = term.record.probes.get(name), exact.probes[id(term)].get(name)
                if theirs is None or own is None or theirs.shape != own.shape:
                    continue
                part = slice(None) if own.shape else 0
                found, expected = Sharded.of({term.rank: theirs.values()[part]}), own.values()[part]
                slack, site = (
                    rounding.of_sum(magnitude(expected)),
                    term.record.inflows[0][1].loss.site,
                )
                claims.append(
                    Claim("output" if own.shape else "loss", number, found, expected, slack, site)
                )
                places.append((id(term), name, part))

        def error_of(draw: int) -> list[Tensor]:
            own = replay.compute(rounding.own, draw).probes
            return [
                (own[t][n].values() - exact.probes[t][n].values())[part] for t, n, part in places
            ]

        tolerances.measure(claims, error_of, rounding.unit, holds_scale=False)
        if losses := [claim for claim in claims if claim.name == "loss"]:
            oracle = sum(float(claim.expected or 0) for claim in losses) / len(losses)
            actual = sum(float(claim.tensor.whole()) for claim in losses) / len(losses)
            self.summaries[number]["loss"] = _pair(oracle, actual)
        if wrong := self._checker.wrong(claims, REPLAY):
            explain = partial(origins.explain, self._run, replay, rounding, wrong[0])
            raise DepartureError("forward", number, wrong[:1], explain)

    def _explain_gradient(self, number: int, replay: Replay, claim: Claim) -> Evidence:
        evidence = origins.explain(self._run, replay, self._means.rounding, claim)
        evidence.leads += self._writers(number, "grad", claim.name.partition(".")[2])
        return evidence

    def _writers(self, number: int, phase: str, name: str) -> list[Header]:
        run = self._run
        return [
            lead("last_written", site=site)
            for rank, step in enumerate(run.steps(number))
            for (own, key), site in step.writers.items()
            if site and own == phase and run.name(rank, key) == name
        ][:1]

    def _check_replicas(
        self, number: int, gradients: Gradients, hidden: set[str], stepped: list[Stepped]
    ) -> None:
        if any(each.first.reduces for each in stepped):
            return
        wholes = {n: t.whole() for n, t in gradients.unclipped.items() if n not in hidden}
        largest, unit = max(map(magnitude, wholes.values()), default=0), self._means.rounding.unit
        claims = [
            Claim(
                f"grad.{name}",
                number,
                tensor,
                site=self._run.steps(number)[0].site,
                sameness="reduced",
            )
            for name, whole in wholes.items()
            if (tensor := gradients.unclipped[name]).spread()
            > tolerances.without_replay(magnitude(whole), largest, unit)
        ]
        self._require("replicas", number, claims, REPLICAS)

    def _check_clipping(
        self, number: int, gradients: Gradients, hidden: dict[str, tuple[Tensor, Tensor]]
    ) -> None:
        exact = {name: pair[0] for name, pair in hidden.items()}
        for claim in gradients.norm_claims(exact, self._means.rounding.unit):
            if claim.name == "grad_norm" and claim.expected is not None:
                pair = _pair(float(claim.expected), float(claim.tensor.whole()))
                self.summaries[number]["grad_norm"] = pair
            self._require("clipping", number, [claim], GRADIENTS)
        self._require("clipping", number, list(gradients.clipped_claims()), GRADIENTS)

    def _check_update(
        self,
        number: int,
        gradients: Gradients,
        stepped: list[Stepped],
        hidden: dict[str, tuple[Tensor, Tensor]],
    ) -> None:
        run, masters = self._run, gradients.masters
        before = invariants.states_before(run, number)
        if wrong := self._checker.wrong(self._checkpoints.claims(number, masters, before), ITSELF):
            raise DepartureError("resume", number, wrong, lambda: Evidence([lead("loaded")]))
        after = run.stepped(number, lambda update: update.after)
        self._checkpoints.note(number, after)
        states = states_of(
            run, [(rank, update.states_after) for rank, update in run.updates(number)]
        )
        self._replicas_agree &= not any(tensor.spread() for tensor in gradients.final.values())
        clipped = math.prod(clip.coefficient(0) for clip in gradients.clips)
        for each in stepped:
            try:
                if reason := self._means.off.get("update") or _obstacle(each, hidden):
                    raise NotRepeatableError(reason)
                given = {
                    name: (hidden[name][0] * clipped, hidden[name][1] * clipped)
                    if name in hidden
                    else (
                        gradients.final[name].whole(),
                        gradients.final[name].whole(from_last=True),
                    )
                    for name in each.options
                }
                weights = masters, after
                wrong = self._checker.wrong(
                    self._reference.claims(number, each, weights, (before, states), given), OPTIMIZER
                )
            except NotRepeatableError as error:
                self.unstepped[number] = str(error)
                continue
            if wrong:
                explain = partial(self._explain_update, number, each, wrong[0])
                raise DepartureError("update", number, wrong, explain)
        if self._replicas_agree and after:
            site = stepped[0].first.site if stepped else ""
            claims = [
                Claim(f"param.{n}", number, t, site=site, sameness="inputs")
                for n, t in after.items()
            ]
            self._require("replicas", number, claims, REPLICAS)

    def _explain_update(self, number: int, stepped: Stepped, claim: Claim) -> Evidence:
        phase, _, name = claim.name.partition(".")
        if phase == "state":
            name, _, part = name.rpartition(".")
            phase = f"state.{part}"
        leads = [lead("optimizer", stepped.first.kind.__name__, stepped.site)]
        return Evidence(leads + self._writers(number, phase, name))


def _obstacle(stepped: Stepped, hidden: dict[str, tuple[Tensor, Tensor]]) -> str:
    kind = stepped.recipe.kind
    if stepped.first.communicates and kind is stepped.first.kind:
        return f"{kind.__name__} communicates, and has no form for whole tensors"
    if stepped.hidden - hidden.keys():
        return f"{kind.__name__} needs the gradients of the replay"
    return stepped.first.obstacle


def _scaled(outcome: Outcome, name: str, like: Sharded, factor: float) -> Tensor:
    gradient = outcome.gradients.get(name, torch.zeros(()).expand(like.shape))
    return gradient if factor == 1 else gradient * factor


def _pair(oracle: float, actual: float) -> Header:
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
