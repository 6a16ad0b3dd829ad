"""The ranks against the same script as one process, which shows the script's own mistakes."""

import dataclasses
import functools
import statistics
from itertools import permutations

import torch
from torch import Tensor

from ..._comm.wire import Header
from ..run import Run, Sharded
from ..tensors import magnitude, multiple
from . import origins, tolerances
from .arithmetic import NotRepeatableError
from .checker import Checker, Claim, DepartureError, Evidence, lead
from .gradients import Gradients
from .means import Means
from .optimizer_set_up import check_optimizers
from .replay import Replay
from .replay_comparison import last_first
from .tolerances import Rounding
from .updates import as_sharded, by_optimizer, states_of

RERUN = "rerun"
_OUTLIER = 16  # times the usual error


def clips_by_hand(run: Run, other: Run, number: int) -> bool:
    """Whether `run` changes its gradients where `other` is seen to clip them."""
    if number > other.step_count or not any(step.clips for step in other.steps(number)):
        return False
    steps = run.steps(number)
    return any(step.edited_at for step in steps) and not any(step.clips for step in steps)


class RerunComparison:
    def __init__(self, ranks: Run, single: Run, checker: Checker, means: Means) -> None:
        self._ranks, self._single, self._checker = ranks, single, checker
        # A script may use autocast on one mesh and not on another.
        self._means = dataclasses.replace(means, rounding=Rounding.of(ranks.types | single.types))
        facts = [facts for summary in ranks.summaries for facts in summary.models.values()]
        self._coupling = next((each.couples_samples for each in facts if each.couples_samples), "")
        self._is_owned = any(each.is_owned for each in facts)
        self._ties = {n: first for n, first in single.ties().items() if n not in ranks.ties()}
        self.compared: set[int] = set()
        self.updated: set[int] = set()
        self.reason = ""  # for a step that was left out

    def check(self, last: int) -> None:
        for number in range(1, min(last, self._single.step_count) + 1):
            theirs, own = self._ranks.steps(number)[0], self._single.steps(number)[0]
            if own.has_other_data:
                self.reason = f"from step {number} one process could not be given the ranks' data"
                return
            if theirs.skipped or own.skipped:
                continue
            if not self._has_same_weights(number):
                self.reason = f"in step {number} one process could not be given the ranks' weights"
                return
            if self._check_gradients(number):
                self.compared.add(number)
                self._check_buffers(number)
                check_optimizers(self._ranks, self._single, number)
                self._check_update(number)

    def _has_same_weights(self, number: int) -> bool:
        theirs, own = self._ranks.weights(number), self._single.weights(number)
        return all(
            magnitude(theirs[name] - own[name])
            <= 2 * self._means.rounding.unit * magnitude(own[name])
            for name in theirs.keys() & own.keys()
            if theirs[name].is_floating_point() and not theirs[name].equal(own[name])
        )

    def _excuse(self, number: int) -> str:
        """Why the two may rightly differ, though not by one factor."""
        steps = [*self._ranks.steps(number), *self._single.steps(number)]
        if any(step.is_random or step.chosen != steps[0].chosen for step in steps):
            return "the training draws random numbers"
        if steps[-1].was_padded:
            return "one process pads the samples further, and the padding counts"
        routing = {kind for summary in self._ranks.summaries for kind in summary.routing}
        if "capacity" in routing or (routing and not self._has_same_batches(number)):
            return "the model routes tokens to experts, batch by batch"
        if self._coupling and self._is_owned:
            return f"{self._coupling} works on each rank's own batch"
        return ""

    def _has_same_batches(self, number: int) -> bool:
        theirs, own = (
            {b for step in run.steps(number) for each in step.passes for b in each.data.values()}
            for run in (self._ranks, self._single)
        )
        return theirs == own

    def _check_gradients(self, number: int) -> bool:
        theirs, own = Gradients(self._ranks, number), Gradients(self._single, number)
        if not theirs.masters:
            return False
        if any(update.reduces for _, update in self._ranks.updates(number)):
            self.reason = "the optimizer reduces the gradients itself"
            return False
        site = self._ranks.steps(number)[0].site
        hidden = {name for each in by_optimizer(self._ranks, number) for name in each.hidden}
        tables = [("grad", theirs.unclipped, own.unclipped)]
        if theirs.clips or own.clips:
            tables.append(("clipped_grad", theirs.final, own.final))
        if any(clips_by_hand(a, b, number) for a, b in permutations([self._ranks, self._single])):
            del tables[0]  # which one side does not show
        for phase, found, table in tables:
            expected = table | {
                n: table[first] for n, first in self._ties.items() if first in table
            }
            claims = [
                Claim(
                    f"{phase}.{n}", number, found.get(n) or theirs.missing(n), t.whole(), site=site
                )
                for n, t in expected.items()
                if n in theirs.masters and n not in hidden
            ]
            self._set_tolerances(number, claims)
            if excuse := self._excuse(number):
                beyond = [c for c in claims if c.error > c.tolerance]
                if beyond and not self._is_beyond_excuse(number, beyond, len(claims)):
                    self.reason = excuse
                    return False
            if wrong := self._checker.wrong(claims, RERUN):
                wrong = last_first(wrong, len(claims))
                if phase == "clipped_grad" or any(s.edited_at for s in self._ranks.steps(number)):
                    wrong = _outlier_first(wrong)
                explain = functools.partial(self._explain, number, wrong[0])
                raise DepartureError("rerun", number, wrong, explain)
        return True

    def _is_beyond_excuse(self, number: int, claims: list[Claim], count: int) -> bool:
        """Where chance or padding counts, it does more than weight the replicas' gradients."""
        if _is_one_factor(claims, count):
            return True
        largest = max(claims, key=lambda claim: _expected(claim).numel())
        if not self._single.steps(number)[0].was_padded or not largest.name.startswith("grad."):
            return False
        leads = _with_terms(self._ranks, number, self._means, largest, []).leads
        return any(each["kind"] == "uneven" for each in leads)

    def _set_tolerances(self, number: int, claims: list[Claim]) -> None:
        rounding = self._means.rounding
        names = [claim.name.partition(".")[2] for claim in claims]
        for claim in claims:
            claim.tolerance = 2 * rounding.of_sum(
                magnitude(_expected(claim)), len(self._ranks.ranks)
            )

        @functools.cache
        def replayed() -> tuple[Replay, dict[str, Tensor]]:
            replay = Replay(self._ranks, number, self._means.models, names)
            return replay, replay.compute(rounding.exact).gradients

        def error_of(draw: int) -> list[Tensor | None]:
            """Twice the replay's, since both runs round."""
            replay, exact = replayed()
            own = replay.compute(rounding.own, draw).gradients
            sizes = [(magnitude(_expected(c)), magnitude(exact[n])) for c, n in pairs if n in exact]
            scale = 2 * max(a for a, _ in sizes) / (max(b for _, b in sizes) or 1)
            return [(own[n] - exact[n]) * scale if n in own and n in exact else None for n in names]

        pairs = list(zip(claims, names, strict=True))
        try:
            if "forward" in self._means.off:
                raise NotRepeatableError
            tolerances.measure(claims, error_of, rounding.unit)
        except NotRepeatableError:
            largest = max((magnitude(_expected(claim)) for claim in claims), default=0)
            for claim in claims:
                size = magnitude(_expected(claim))
                claim.tolerance = tolerances.without_replay(size, largest, rounding.unit)
                if rounding.half is None and size > largest / 16 and claim.tensor.is_covered():
                    tolerances.hold_to_scale(claim, 128 * rounding.unit)

    def _explain(self, number: int, claim: Claim) -> Evidence:
        leads: list[Header] = [lead("rerun")]
        name = claim.name.partition(".")[2]
        leads += origins.writers(self._ranks, number, "grad", name)
        masters = self._ranks.stepped(number, lambda update: update.before)
        for pair in self._ties.items():
            if name in pair and masters.keys() >= {*pair}:
                text = f"one process ties {pair[0]} to {pair[1]}, but they are two tensors"
                holders = sorted({each.rank for n in pair for each in masters[n].held})
                leads.append(lead("option_differs", text, ranks=holders))
        if self._coupling and not _is_one_factor([claim], 1):
            leads.append(lead("coupled", self._coupling))
        elif claim.name.startswith("grad."):
            return _with_terms(self._ranks, number, self._means, claim, leads)
        return Evidence(leads)

    def _check_buffers(self, number: int) -> None:
        if self._excuse(number) or self._coupling:
            return
        ranks, own, spool = self._ranks, self._single.steps(number)[0], self._ranks.spool
        found: dict[str | None, dict[int, Tensor]] = {}
        for rank, step in enumerate(ranks.steps(number)):
            for key, blob in step.buffers.items():
                found.setdefault(ranks.name(rank, key), {})[rank] = spool.get(blob)
        start = {(e.model, path): b for e in reversed(own.passes) for path, b in e.buffers.items()}
        claims = []
        for key, blob in own.buffers.items():
            copies = found.get(name := self._single.name(0, key), {})
            fits = copies and all(each.shape == blob.shape for each in copies.values())
            # A buffer that is updated once for each pass counts the passes.
            same_passes = len(own.passes) == len(ranks.steps(number)[0].passes)
            if (
                fits
                and same_passes
                and blob.dtype.is_floating_point
                and start.get(key, blob) != blob
            ):
                expected = spool.get(blob)
                slack = tolerances.without_replay(magnitude(expected), 0, self._means.rounding.unit)
                claims.append(
                    Claim(f"buffer.{name}", number, Sharded.of(copies), expected, slack, own.site)
                )
        if wrong := self._checker.wrong(claims, RERUN):
            raise DepartureError("rerun", number, wrong, lambda: Evidence([lead("rerun")]))

    def _check_update(self, number: int) -> None:
        """Of optimizers that communicate. The one process was given their gradients."""
        ranks, single = self._ranks, self._single
        updates = [
            (r, u) for r, u in ranks.updates(number) if u.communicates and u.kind is u.recipe.kind
        ]
        if not updates or self._is_owned:
            return
        own = single.stepped(number, lambda update: update.after)
        before = single.stepped(number, lambda update: update.before)
        own_states = states_of(
            single, [(0, update.states_after) for _, update in single.updates(number)]
        )
        states = states_of(ranks, [(rank, update.states_after) for rank, update in updates])
        claims, site = [], updates[0][1].site
        for name, state in states.items():
            for part, value in state.items():
                found, other = as_sharded(value), as_sharded(own_states.get(name, {}).get(part))
                if found and other and found.shape == other.shape and found.is_covered():
                    slack = number * tolerances.for_few_operations(
                        magnitude(other.whole()), found.dtype
                    )
                    claims.append(
                        Claim(
                            f"state.{name}.{part}", number, found, other.whole(), slack, site, True
                        )
                    )
        for name, found in ranks.gather((rank, update.after) for rank, update in updates).items():
            if name in own:
                expected, previous = own[name].whole(), before[name].whole()
                slack = tolerances.for_few_operations(magnitude(expected), found.dtype)
                if self._means.rounding.half:
                    slack += self._means.rounding.of_sum(magnitude(expected - previous))
                claims.append(
                    Claim(f"param.{name}", number, found, expected, slack, site, False, previous)
                )
        if wrong := self._checker.wrong(claims, RERUN):
            raise DepartureError("rerun", number, wrong, lambda: Evidence([lead("rerun")]))
        self.updated.add(number)


def _expected(claim: Claim) -> Tensor:
    assert claim.expected is not None
    return claim.expected


def _outlier_first(wrong: list[Claim]) -> list[Claim]:
    """Through the norm, one wrong gradient makes all others a little wrong."""
    shares = [claim.error / claim.tolerance if claim.tolerance else 0 for claim in wrong]
    at = shares.index(max(shares))
    is_outlier = shares[at] > _OUTLIER * statistics.median(shares)
    return [wrong[at], *wrong[:at], *wrong[at + 1 :]] if is_outlier else wrong


def _is_one_factor(claims: list[Claim], count: int) -> bool:
    """Whether most tensors are the same multiple of what they should be."""
    pairs = [(claim.tensor.whole().double(), _expected(claim).double(), claim) for claim in claims]
    largest = max(pairs, key=lambda pair: magnitude(pair[1]))
    factor = multiple(largest[0], largest[1])
    fits = (magnitude(a - factor * b) <= max(factor, 1) * claim.tolerance for a, b, claim in pairs)
    return 2 * len(claims) > count and all(fits)


def _with_terms(
    ranks: Run, number: int, means: Means, claim: Claim, leads: list[Header]
) -> Evidence:
    """The replay's terms may explain the difference too."""
    name = claim.name.partition(".")[2]
    try:
        replay = Replay(ranks, number, means.models, {name})
        terms = origins.contributions(replay, means.rounding, name, _expected(claim))
    except NotRepeatableError:
        return Evidence(leads)
    replicas, expected = terms.sum(1), _expected(claim).flatten().double()
    if 1 < len(replicas) < len(expected) // 4 and not replay.terms.is_staged:
        shares = torch.linalg.lstsq(replicas.T, expected[:, None]).solution[:, 0]
        fits = magnitude(shares @ replicas - expected) <= claim.tolerance
        if fits and float(shares.max() - shares.min()) > 1e-3 * magnitude(shares):
            text = ", ".join(f"{share:.3g}" for share in shares / shares.sum())
            leads.append(lead("uneven", text))
    return Evidence(leads, replay.terms.replica_of_rank, [*replicas, *terms.sum(0)])
