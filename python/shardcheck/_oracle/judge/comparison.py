"""One run against the replay, the reference optimizer and the invariants, phase by phase."""

import math
from functools import partial
from typing import NoReturn

from ..._comm.wire import Header
from ..run import Run, Sharded
from ..tensors import magnitude
from . import invariants, origins, tolerances
from .arithmetic import NotRepeatableError
from .checker import Checker, Claim, DepartureError, Evidence, lead
from .gradients import Gradients
from .invariants import ITSELF, REPLICAS
from .means import Means
from .replay_comparison import Hidden, ReplayComparison, value_pair
from .updates import Reference, Stepped, by_optimizer, states_of

OPTIMIZER, GRADIENTS, MASTERS = "optimizer", "gradients", "masters"


class Comparison:
    def __init__(self, run: Run, checker: Checker, means: Means) -> None:
        self._run, self._checker, self._means = run, checker, means
        self._reference = Reference(means.examples, means.has_real_kernels)
        self._checkpoints = invariants.Checkpoints(run)
        self._started: set[str] = set()
        self._left: dict[str, Sharded] = {}  # the masters, by the last update
        self._replicas_agree = True  # bit for bit, in every tensor so far
        self.is_owned = any(f.is_owned for s in run.summaries for f in s.models.values())
        self._replayed = ReplayComparison(run, checker, means, self.is_owned)
        self.unreplayed: dict[int, str] = {}  # steps, and why
        self.unstepped: dict[int, str] = {}
        self.summaries: dict[int, Header] = {}

    @property
    def adds_replicas(self) -> bool:
        return self._replayed.factor not in (None, 1)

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
            elif not step.skipped:
                invariants.check_step_is_taken(self._run, number, self._checker)
                reason = "no torch.optim optimizer was stepped"
                self.unreplayed[number] = self.unstepped[number] = reason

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
        claims = invariants.unmoved_claims(number, self._left, masters)
        if wrong := self._checker.wrong(claims, ITSELF):
            self._report_move(number, wrong)
        claims = invariants.working_claims(run, number, masters)
        for claim in claims:
            claim.site = site
        self._require("weights", number, claims, MASTERS)

    def _report_move(self, number: int, claims: list[Claim]) -> NoReturn:
        tensor, name = claims[0].tensor, claims[0].name.partition(".")[2]
        gaps = tensor.distances(self._left[name].whole())
        ranks = {each.rank for each, gap in zip(tensor.held, gaps, strict=True) if gap}
        writers = origins.writers(self._run, number, "working", name, ranks)
        for claim in claims:
            claim.site = writers[0]["site"] if writers else self._run.steps(number)[0].site
        raise DepartureError("moved", number, claims, lambda: Evidence([lead("moved"), *writers]))

    def _check_gradients(self, number: int, gradients: Gradients, stepped: list[Stepped]) -> Hidden:
        hidden = {name for each in stepped for name in each.hidden}
        if any(each.first.reduces for each in stepped):
            self.unreplayed[number] = "the optimizer reduces the gradients itself"
            return {}
        try:
            return self._replayed.check(number, gradients, hidden, self.summaries[number])
        except NotRepeatableError as error:
            self.unreplayed[number] = str(error)
        self._check_replicas(number, gradients, hidden)
        return {}

    def _check_replicas(self, number: int, gradients: Gradients, hidden: set[str]) -> None:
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

    def _check_clipping(self, number: int, gradients: Gradients, hidden: Hidden) -> None:
        exact = {name: pair[0] for name, pair in hidden.items()}
        for claim in gradients.norm_claims(exact, self._means.rounding.unit):
            if claim.name == "grad_norm" and claim.expected is not None:
                pair = value_pair(float(claim.expected), float(claim.tensor.whole()))
                self.summaries[number]["grad_norm"] = pair
            self._require("clipping", number, [claim], GRADIENTS)
        leads = [
            lead("option_differs", "gradients are clipped only", ranks=clip.only_on)
            for clip in gradients.clips
            if clip.only_on
        ]
        claims = [] if "clipping" in self._means.off else gradients.clipped_claims()
        if wrong := self._checker.wrong(claims, GRADIENTS):
            raise DepartureError("clipping", number, wrong, lambda: Evidence(leads))

    def _check_update(
        self,
        number: int,
        gradients: Gradients,
        stepped: list[Stepped],
        hidden: Hidden,
    ) -> None:
        run, masters = self._run, gradients.masters
        before = invariants.states_before(run, number)
        if wrong := self._checker.wrong(self._checkpoints.claims(number, masters, before), ITSELF):
            raise DepartureError("resume", number, wrong, lambda: Evidence([lead("loaded")]))
        after = run.stepped(number, lambda update: update.after)
        self._left |= after
        self._checkpoints.note(number, after)
        states = states_of(
            run, [(rank, update.states_after) for rank, update in run.updates(number)]
        )
        self._replicas_agree &= not any(tensor.spread() for tensor in gradients.final.values())
        for each in stepped:
            try:
                if reason := self._means.off.get("update") or _obstacle(each, hidden):
                    raise NotRepeatableError(reason)
                by_part = (
                    claim
                    for part in each.parts()
                    for claim in self._reference.claims(
                        number,
                        part,
                        (masters, after),
                        (before, states),
                        _given(part, gradients, hidden),
                    )
                )
                wrong = self._checker.wrong(by_part, OPTIMIZER)
                wrong.sort(key=lambda claim: claim.name.startswith("param."))  # states come first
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
        leads += origins.unequal_options(self._run, number, name, stepped.options[name])
        return Evidence(leads + origins.writers(self._run, number, phase, name))


def _given(stepped: Stepped, gradients: Gradients, hidden: Hidden) -> Hidden:
    """Two roundings of each gradient that the optimizer should have had."""
    clipped, final = math.prod(clip.coefficient(0) for clip in gradients.clips), gradients.final
    return {
        name: (hidden[name][0] * clipped, hidden[name][1] * clipped)
        if name in hidden
        else (final[name].whole(), final[name].whole(from_last=True))
        for name in stepped.options
    }


def _obstacle(stepped: Stepped, hidden: Hidden) -> str:
    kind = stepped.recipe.kind
    if stepped.first.communicates and kind is stepped.first.kind:
        return f"{kind.__name__} communicates, and has no form for whole tensors"
    if stepped.hidden - hidden.keys():
        return f"{kind.__name__} needs the gradients of the replay"
    return stepped.first.obstacle
