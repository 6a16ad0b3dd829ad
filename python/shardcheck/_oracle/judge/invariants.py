"""What must hold of any training, whatever one device would compute."""

import itertools
import math

import torch

from ..journal import Sampling
from ..run import Run, Sharded
from ..tensors import roundoff
from .checker import Checker, Claim, DepartureError
from .updates import State, as_sharded, identity_of, states_of

REPLICAS, ITSELF = "replicas", "itself"  # what these are held against


def check_samples(run: Run, checker: Checker) -> None:
    """Loaders that each plan a share of one dataset must not draw the same samples."""
    for key in run.summaries[0].samplings:
        own = {r: s.samplings[key] for r, s in enumerate(run.summaries) if key in s.samplings}
        first = own[0]
        if len(own) == len(run.ranks):
            _check_shares(own)
        # The last batch may be padded with samples from the start.
        drawn = {r: [i for b in s.batches[: s.planned - 1] for i in b] for r, s in own.items()}
        replicas = {
            tuple(indices[: min(map(len, drawn.values()))]): r
            for r, indices in reversed(drawn.items())
        }
        size = len(first.batches[0]) if first.batches else 0
        is_share = abs(first.planned * size * len(replicas) - first.dataset_size) < size * len(
            replicas
        )
        if len(replicas) < 2 or not is_share or len({s.dataset_size for s in own.values()}) > 1:
            continue
        if any(len(set(indices)) < len(indices) for indices in replicas) or not first.is_partition:
            continue
        for a, b in itertools.combinations(sorted(replicas.values()), 2):
            if shared := set(drawn[a]) & set(drawn[b]):
                fault = {"fault": "samples", "ranks": [a, b], "site": first.site}
                raise DepartureError("samples", 1, fault=fault | {"count": len(shared)})
        checker.count("samples", REPLICAS)


def _check_shares(samplings: dict[int, Sampling]) -> None:
    """Ranks may have one share, as tensor-parallel ones do, but then none may be left over."""
    shares = [each.share for each in samplings.values() if each.share]
    if len(shares) < len(samplings) or not len({*shares}) < shares[0][1] <= len(shares):
        return
    for a, b in itertools.combinations(samplings, 2):
        drawn = [{index for batch in samplings[r].batches for index in batch} for r in (a, b)]
        if shares[a] == shares[b] and (shared := drawn[0] & drawn[1]):
            fault = {"fault": "samples", "ranks": [a, b], "site": samplings[a].site}
            raise DepartureError("samples", 1, fault=fault | {"count": len(shared)})


def have_same_batches(run: Run) -> bool:
    """Of ranks that each run the whole model. It is wasteful, and not wrong."""
    if len(run.ranks) == 1 or run.stages:
        return False
    for number in range(1, run.step_count + 1):
        if len({tuple(each.inputs for each in step.passes) for step in run.steps(number)}) > 1:
            return False
    working = run.gather(enumerate(step.working for step in run.steps(1))).values()
    return bool(working) and all(
        len(each.held) == len(run.ranks) and len(each.held[0].values) == math.prod(each.shape)
        for each in working
    )


def check_recomputation(run: Run, number: int, checker: Checker) -> None:
    steps = run.steps(number)
    if ranks := [rank for rank, step in enumerate(steps) if step.redrawn_at]:
        fault = {"fault": "recomputation", "ranks": ranks, "site": steps[ranks[0]].redrawn_at}
        raise DepartureError("recomputation", number, fault=fault)
    if any(step.recomputed_draws for step in steps):
        checker.count("recomputation", ITSELF)


def check_scaler(run: Run, number: int, checker: Checker, can_overflow: bool) -> None:
    steps = run.steps(number)
    scales = {r: step.loss_scale for r, step in enumerate(steps) if step.loss_scale is not None}
    if not scales and not any(step.skipped for step in steps):
        return
    site = steps[0].site
    skips = Sharded.of({rank: torch.tensor(float(s.skipped)) for rank, s in enumerate(steps)})
    claims = [Claim("overflow", number, skips, site=site, sameness="decision")]
    can_overflow |= any(step.has_nan() for step in steps)  # which no wider type cures
    if not can_overflow and scales and max(scales.values()) < 2**64:
        claims = [Claim("overflow", number, skips, torch.tensor(0.0), site=site)]
    if scales:
        found = Sharded.of({rank: torch.tensor(scale) for rank, scale in scales.items()})
        claims.append(Claim("loss_scale", number, found, site=site, sameness="decision"))
        last = run.steps(number - 1)[min(scales)].loss_scale if number > 1 else None
        if last is not None:  # it may only fall after an overflow, and only rise without one
            expected = (min if steps[0].skipped else max)(last, scales[min(scales)])
            claims.append(Claim("loss_scale", number, found, torch.tensor(expected), site=site))
    for claim in claims:
        checker.require("scaler", number, [claim], REPLICAS)


def check_step_is_taken(run: Run, number: int, checker: Checker) -> None:
    """Of a step without an overflow, in which no optimizer was seen to work."""
    if number == run.step_count or not any(step.has_optimizer for step in run.steps(number)):
        return
    site, before, after = run.steps(number)[0].site, run.weights(number), run.weights(number + 1)
    if before and all(name in after and after[name].equal(old) for name, old in before.items()):
        skips = Sharded.of(dict.fromkeys(run.ranks, torch.tensor(1.0)))
        claim = Claim("overflow", number, skips, torch.tensor(0.0), site=site)
        checker.require("unstepped", number, [claim], ITSELF)


def unmoved_claims(
    number: int, left: dict[str, Sharded], masters: dict[str, Sharded]
) -> list[Claim]:
    """Of copies that the last update `left` equal, and that some ranks have changed since."""
    claims = []
    for name in (name for name in masters if name in left):
        old, new = left[name], masters[name]
        if old.is_covered() and new.is_covered() and new.spread() and not old.spread():
            claim = Claim(f"param.{name}", number - 1, new, sameness="inputs", is_local=True)
            claim.expected = old.whole() if 0 in new.distances(old.whole()) else None
            claims.append(claim)
    return claims


def working_claims(run: Run, number: int, masters: dict[str, Sharded]) -> list[Claim]:
    """The weights that a forward pass uses are what the step before left."""
    steps, claims = run.steps(number), []
    for name, working in run.gather(enumerate(step.working for step in steps)).items():
        if name in masters and masters[name].is_covered() and working.is_covered():
            master = masters[name]
            coarser = max(master.dtype, *(h.values.dtype for h in working.held), key=roundoff)
            for each in working.held:
                each.values = each.values.to(coarser)
            slack = master.spread() and master.spread() + roundoff(coarser) * 2
            expected = master.whole().to(coarser)
            claims.append(Claim(f"working_param.{name}", number - 1, working, expected, slack))
    return claims


class Checkpoints:
    """An optimizer that is loaded beside the weights of an earlier step has that step's states."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._left_by: dict[object, tuple[int, str]] = {}  # a weight's step and name

    def note(self, number: int, after: dict[str, Sharded]) -> None:
        for name, tensor in after.items():
            self._left_by[name.rpartition(":")[2], tensor.identity] = number, name

    def claims(
        self, number: int, masters: dict[str, Sharded], states: dict[str, State]
    ) -> list[Claim]:
        run, claims = self._run, []
        loaded = [(rank, update) for rank, update in run.updates(number) if update.was_loaded]
        saved_by_step: dict[int, dict[str, State]] = {}
        for name in run.gather((rank, update.before) for rank, update in loaded):
            source = self._left_by.get((name.rpartition(":")[2], masters[name].identity))
            if source is None:
                continue
            if source[0] not in saved_by_step:
                tables = [(rank, update.states_after) for rank, update in run.updates(source[0])]
                saved_by_step[source[0]] = states_of(run, tables)
            saved = saved_by_step[source[0]].get(source[1], {})
            for part, value in saved.items():
                if (old := as_sharded(value)) is None or not old.is_covered():
                    continue
                found = as_sharded(states.get(name, {}).get(part))
                found = found or old.divided(lambda _: float("inf"))  # a lost state starts from 0
                site = loaded[0][1].site
                claims.append(
                    Claim(
                        f"state.{name}.{part}", number - 1, found, old.whole(), old.spread(), site
                    )
                )
        return claims


def untouched_claims(run: Run, number: int, masters: dict[str, Sharded]) -> list[Claim]:
    """A framework that steps its optimizer to make the states must not move the weights."""
    idle = [(r, u) for r, step in enumerate(run.steps(number)) for u in step.idle_updates]
    before = run.gather((rank, update.before) for rank, update in idle)
    after = run.gather((rank, update.after) for rank, update in idle)
    return [
        Claim(f"param.{name}", number - 1, after[name], tensor.whole(), 0, idle[0][1].site, True)
        for name, tensor in before.items()
        if name in masters
        and after[name].identity == masters[name].identity
        and tensor.is_covered()
    ]


def states_before(run: Run, number: int) -> dict[str, State]:
    """Without what such a step has done to them."""
    states = states_of(run, [(rank, update.states_before) for rank, update in run.updates(number)])
    idle = [(r, u) for r, step in enumerate(run.steps(number)) for u in step.idle_updates]
    earlier = states_of(run, [(rank, update.states_before) for rank, update in idle])
    for name, state in states_of(run, [(r, update.states_after) for r, update in idle]).items():
        if identity_of(states.get(name, {})) == identity_of(state):
            states[name] = earlier.get(name, {})
    return states
