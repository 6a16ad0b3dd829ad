"""Decides which launches to ask for, and whether a departure is the job's fault or the oracle's."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import socket
import traceback
from dataclasses import dataclass, field

import torch
import torch.distributed as dist

from ... import _compat
from ..._comm import wire
from ..._comm.wire import Header
from ..._cuda.devices import gpus
from ..._launch.settings import is_debugging
from .. import heap
from ..run import RANKS, Run
from ..tensors import half_names, multiple
from ..watch.observer import Observer
from ..widen import keep_fp32_epsilon
from .checker import Checker, DepartureError, Program, lead
from .comparison import Comparison
from .declared import check_declared
from .invariants import have_same_batches
from .means import Means
from .replay import PlainModels
from .rerun_comparison import RerunComparison, clips_by_hand
from .reruns import Reruns
from .tolerances import Rounding

_NOTHING = (
    "nothing could be compared: the oracle follows torch.optim optimizers and the modules that "
    "they train; declare other tensors with shardcheck.shard"
)
_ONE_BATCH = (
    "every rank ran the whole model on the same batches, so they add no data, and a missing "
    "reduction would not show; a DistributedSampler gives each its own"
)
_ONLY_REFERENCE_ARGUMENTS = (
    "one process did not train with the script's own arguments, so it had only --reference-args"
)
_CONTROLLED = {  # the parts that a script may rightly do in another way, and what is then lost
    "forward": "the plain copy of the model computes something else, in one process too",
    "gradient": "the script changes its gradients itself, in one process too",
    "weights": "the script changes its weights between the forward pass and the update",
    "clipping": "the script clips in a way of its own, in one process too",
    "update": "the optimizer does something else on whole tensors, in one process too",
    "scaler": "the script sets the loss scale or skips steps itself, in one process too",
}

Attempt = tuple[Comparison, DepartureError | None]


@dataclass
class Verdict:
    passes: list[Header] = field(default_factory=list)
    steps: list[Header] = field(default_factory=list)
    unchecked: list[Header] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # any of which makes the run inconclusive
    notes: list[str] = field(default_factory=list)
    found: bool = False

    def leave_out(self, phase: str, reason: str) -> None:
        if (row := {"phase": phase, "reason": reason}) not in self.unchecked:
            self.unchecked.append(row)


def serve(observer: Observer, connection: socket.socket) -> None:
    """Waits until the program asks, which it does if the ranks' calls were in order."""
    if not is_debugging():
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    observer.network.go_offline()
    heap.give_back_memory()
    try:
        while wire.receive(connection)[0].get("kind") != "judge":
            pass
        program, verdict = Program(connection), Verdict()
        try:
            _Judge(observer, program, verdict).decide()
        except (EOFError, ConnectionError):
            raise
        except Exception as error:
            traceback.print_exc()
            verdict.gaps.append(f"the comparison failed: {type(error).__name__}: {error}")
        program.ask("verdict", **dataclasses.asdict(verdict))
    except (EOFError, ConnectionError):  # the run is over
        pass


class _Judge:
    def __init__(self, observer: Observer, program: Program, verdict: Verdict) -> None:
        _compat.drop_dispatch_modes()
        gpus.hold_everything, gpus.on_first_use = gpus.are_in_use, lambda: None
        keep_fp32_epsilon()
        torch.set_grad_enabled(False)
        settings = self._settings = observer.settings
        if not dist.is_initialized():  # or a model that would communicate might quietly not
            dist.init_process_group("gloo", rank=0, world_size=settings.world_size)
        self._program, self._verdict = program, verdict
        self._ranks = ranks = Run(observer.spool, RANKS, settings.world_size)
        models = PlainModels(ranks, observer.models)
        rounding = Rounding.of(ranks.types)
        examples, is_on_gpus = observer.optimizers.examples, settings.backend == "nccl"
        self._means = Means(models, examples, rounding, bool(settings.widened), is_on_gpus)
        self._reruns = Reruns(program, settings, ranks)
        self._checker = Checker(program)
        self._wants_rerun = True

    def decide(self) -> None:
        ranks, verdict, limit = self._ranks, self._verdict, self._settings.oracle_steps
        if max(max(s.steps, s.declared_steps) for s in ranks.summaries) > limit:
            verdict.notes.append(
                f"only the first {limit} steps were compared; --oracle-steps raises that"
            )
        logic = None
        if failure := next((s.failure for s in ranks.summaries if s.failure), ""):
            verdict.gaps.append(failure)
        elif any(summary.declared for summary in ranks.summaries):
            self._compare_declared()
        elif not ranks.step_count:
            verdict.gaps.append(self._unequal_steps() or _NOTHING)
        else:
            logic, first = self._logic_pass()
            if logic and logic.found:
                self._checker = Checker(self._program)
            else:
                self._compare(first)
        name = "logic" if self._settings.widened else "script"
        verdict.passes = [{"name": name, "phases": list(self._checker.rows.values())}]
        if logic is not None:
            verdict.passes += logic.passes
            verdict.unchecked = logic.unchecked + [
                r for r in verdict.unchecked if r not in logic.unchecked
            ]
            verdict.notes += [note for note in logic.notes if note not in verdict.notes]
            verdict.steps, verdict.gaps = verdict.steps or logic.steps, logic.gaps

    def _logic_pass(self) -> tuple[Verdict | None, Attempt | None]:
        """Its verdict, if it is due and runs; and this pass's attempt, if made meanwhile."""
        halves = half_names(self._ranks.types)
        if not halves or self._settings.widened:
            return None, None
        first, answer = None, self._program.ask("logic", widened=halves)
        if answer.get("meanwhile"):
            with contextlib.suppress(Exception):  # it comes again, unless that pass has a finding
                first = self._attempt()
            answer = self._program.ask("await_logic")
        logic = Verdict(**answer["verdict"]) if answer.get("verdict") else None
        if logic is None or not (logic.found or any(each["phases"] for each in logic.passes)):
            failure = logic.gaps[0] if logic and logic.gaps else answer.get("failure")
            reason = f"the script does not run with {halves[0]} widened to float64 ({failure})"
            self._verdict.leave_out("errors smaller than 16-bit rounding", reason)
            return None, first
        self._wants_rerun = False
        return logic, first

    def _compare_declared(self) -> None:
        single, steps = self._reruns.run, dict[int, Header]()
        assert single is not None
        try:
            gap = check_declared(self._ranks, single, self._checker, steps)
        except DepartureError as departure:
            self._report(departure)
        else:
            if self._reruns.failure:
                gap = (
                    "the script does not run as a single process, so the comparison is not "
                    "complete; declare a function for it with shardcheck.reference "
                    f"({self._reruns.failure})"
                )
            self._verdict.gaps += [gap] if gap else []
        self._verdict.steps = list(steps.values())

    def _attempt(self) -> Attempt:
        self._checker = Checker(self._program)
        comparison = Comparison(self._ranks, self._checker, self._means)
        return comparison, _first_departure(comparison, self._ranks.step_count)

    def _compare(self, first: Attempt | None) -> None:
        ranks, verdict = self._ranks, self._verdict
        if self._wants_rerun:
            self._reruns.begin()
        while True:
            (comparison, departure), first = first or self._attempt(), None
            verdict.steps = list(comparison.summaries.values())
            if departure is None or self._unequal_steps():
                break
            doubt = self._doubt(departure, comparison)
            if not doubt:
                break
            if departure.part not in _CONTROLLED:
                verdict.gaps.append(doubt)
                return
            self._means.off[departure.part] = doubt
        if gap := self._unequal_steps():
            verdict.gaps.append(gap)
            return
        last = departure.step if departure else ranks.step_count
        rerun = None
        wanted = departure is None or (comparison.unreplayed and departure.claims[0].step > 0)
        # A norm that counts a tied weight once is wrong if the stages' gradients were not summed.
        doubts_ties = departure is not None and departure.part == "clipping" and bool(ranks.stages)
        if self._wants_rerun and (wanted or doubts_ties) and (single := self._reruns.run):
            rerun = RerunComparison(ranks, single, self._checker, self._means)
            earlier = _first_departure(rerun, last)
            if earlier and (wanted or earlier.claims[0].name.startswith("grad.")):
                departure = earlier
            verdict.notes += [_ONLY_REFERENCE_ARGUMENTS] * self._reruns.dropped_arguments
        if departure is not None:
            self._report(departure)
        else:
            self._tell_what_is_left_out(comparison, rerun)

    def _doubt(self, departure: DepartureError, comparison: Comparison) -> str:
        """Why a departure may be none. A run as one process is the control."""
        part, claims = departure.part, departure.claims
        edited_at = self._edited_at(departure.step) if part in ("gradient", "clipping") else ""
        if part == "replicas" and not comparison.is_owned:
            if self._reruns.run is not None or self._are_replicas():
                return ""
            return (
                f"nothing could be compared: the ranks hold different values of {claims[0].name}, "
                f"as they do with hand-made shards, and {self._reruns.failure}; declare what to "
                "compare with shardcheck.shard"
            )
        if part not in _CONTROLLED or (comparison.is_owned and part != "forward" and not edited_at):
            return ""
        single = self._reruns.run if edited_at and part == "gradient" else None
        if single and clips_by_hand(self._ranks, single, departure.step):
            return f"the ranks clip in a way of their own, at {edited_at}"
        single = None if self._ranks.stages else self._reruns.run
        if single is None:
            if edited_at and _all_by_one_factor(departure, len(claims)):
                return f"the script scales its gradients itself, at {edited_at}"
            return ""
        means = dataclasses.replace(
            self._means, rounding=Rounding.of(single.types), off=dict(self._means.off)
        )
        while other := _first_departure(
            Comparison(single, Checker(self._program, counts=False), means),
            min(departure.step, single.step_count),
        ):
            if other.part == part or {other.part, part} == {"forward", "gradient"}:
                return _CONTROLLED[other.part] + (f", at {edited_at}" if edited_at else "")
            if other.part not in _CONTROLLED or other.part in means.off:
                break
            means.off[other.part] = _CONTROLLED[other.part]
        return ""

    def _edited_at(self, number: int) -> str:
        if any(summary.is_a_framework for summary in self._ranks.summaries):
            return ""
        return next((step.edited_at for step in self._ranks.steps(number) if step.edited_at), "")

    def _are_replicas(self) -> bool:
        """Ranks that agree on every gradient have reduced them."""
        gradients = self._ranks.stepped(1, lambda update: update.gradients).values()
        return all(tensor.is_covered() and not tensor.spread() for tensor in gradients)

    def _unequal_steps(self) -> str:
        counts = [min(s.steps, self._settings.oracle_steps) for s in self._ranks.summaries]
        fewest, most = min(counts), max(counts)
        if fewest == most:
            return ""
        return (
            f"rank {counts.index(fewest)} took {fewest} optimizer steps and rank "
            f"{counts.index(most)} took {most}, so their training cannot be compared"
        )

    def _report(self, departure: DepartureError) -> None:
        leads = [lead("logic_pass", ", ".join(self._settings.widened))] * self._means.is_logic_pass
        if departure.part == "gradient" and (site := self._edited_at(departure.step)):
            leads.insert(0, lead("edited", site=site))
        self._program.report(departure, leads)
        self._verdict.found = True

    def _tell_what_is_left_out(self, comparison: Comparison, rerun: RerunComparison | None) -> None:
        verdict = self._verdict
        taken = {n for n, step in comparison.summaries.items() if not step["skipped"]}
        compared, updated = (rerun.compared, rerun.updated) if rerun else (set(), set())
        why_not = (rerun and rerun.reason) or self._reruns.failure or "one process took fewer steps"
        if not taken:
            verdict.gaps.append("every step was skipped for overflow; raise --oracle-steps")
        if have_same_batches(self._ranks):
            verdict.notes.append(_ONE_BATCH)
        for number, reason in comparison.unreplayed.items():
            verdict.leave_out("gradients, by replay", reason)
            if number not in compared and not verdict.gaps:
                verdict.gaps.append(f"the gradients of step {number} were not compared")
        if self._wants_rerun and taken - compared:
            hint = "; --reference-args may help" * ("does not train" in why_not)
            verdict.leave_out("the script's own batches, loss and hooks", why_not + hint)
            if comparison.adds_replicas and not compared:
                reason = (
                    "the gradients are their sum, which is right only if the loss allows for it"
                )
                verdict.leave_out("the mean over the replicas", reason)
            if self._settings.reference_arguments and not verdict.gaps:
                verdict.gaps.append("the run with --reference-args could not be compared")
        for number, reason in comparison.unstepped.items():
            if number not in updated:
                verdict.leave_out("states and updates", reason)
                if not verdict.gaps:
                    verdict.gaps.append(f"the update of step {number} was not compared")
        for part, phase in (
            ("weights", "working weights"),
            ("clipping", "norm"),
            ("scaler", "loss scale"),
        ):
            if part in self._means.off:
                verdict.leave_out(phase, self._means.off[part])


def _first_departure(comparison: Comparison | RerunComparison, last: int) -> DepartureError | None:
    try:
        comparison.check(last)
    except DepartureError as departure:
        return departure
    return None


def _all_by_one_factor(departure: DepartureError, count: int) -> bool:
    factors = [
        multiple(claim.tensor.whole(), claim.expected)
        for claim in departure.claims
        if claim.expected is not None and claim.tensor.is_covered() and not claim.tensor.spread()
    ]
    return len(factors) == count > 1 and max(factors) - min(factors) <= 1e-3 * max(factors)
