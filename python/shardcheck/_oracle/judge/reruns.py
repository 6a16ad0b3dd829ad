"""Launches the script as one process, until a launch has the ranks' model and data."""

import functools
import shlex
from collections.abc import Iterator

from ..._comm.wire import Header
from ..._launch.settings import Settings
from .. import heap
from ..run import Run
from .checker import Program


def merged_arguments(own: list[str], given: list[str]) -> list[str]:
    """Each option of `given` takes the place of the script's own of that name."""

    def options(words: list[str]) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {"": []}
        name = ""
        for word in words:
            if word.startswith("-") and not word[1:2].isdigit():
                name = word.partition("=")[0]
            elif not name and "=" in word:  # as Hydra has them
                groups.setdefault(word.partition("=")[0], []).append(word)
                continue
            groups.setdefault(name, []).append(word)
        return {name: group for name, group in groups.items() if group or not name}

    merged = options(own) | {name: group for name, group in options(given).items() if group}
    return [word for group in merged.values() for word in group]


def _request(index: int, arguments: list[str], batches: str) -> Header:
    return {"launch": f"rerun-{index}-{batches}", "arguments": arguments, "batches": batches}


class Reruns:
    def __init__(self, program: Program, settings: Settings, ranks: Run) -> None:
        self._program, self._settings, self._ranks = program, settings, ranks
        self.failure = ""  # why there is no run, or none with the ranks' data
        self.dropped_arguments = False  # the script's own

    def begin(self) -> None:
        """Starts the launch that `run` tries first, so that it works beside the judge."""
        self._program.ask("begin_rerun", request=_request(0, next(self._arguments()), "joined"))

    @functools.cached_property
    def run(self) -> Run | None:
        """One with the ranks' data if there is any, or else one that at least trained."""
        heap.give_back_memory()
        found, has_trained = None, False
        for index, arguments in enumerate(self._arguments()):
            if has_trained:  # so other arguments would only make it another job
                break
            self.dropped_arguments = index > 0
            ways = ["joined"]
            for batches in ways:
                request = _request(index, arguments, batches)
                failure = self._program.ask("rerun", request=request).get("failure", "")
                run = Run(self._ranks.spool, request["launch"], 1)
                failure = failure or run.summaries[0].failure
                if any(summary.declared for summary in self._ranks.summaries):
                    self.failure = failure
                    return run
                has_trained |= run.step_count > 0
                if not run.step_count:
                    self.failure = self.failure or (
                        f"the script does not train as one process ({failure or 'it took no step'})"
                    )
                elif difference := self._other_model(run):
                    self.failure = f"one process has another model than the ranks: {difference}"
                    break
                elif run.steps(1)[0].has_other_data:
                    self.failure = "one process could not be given the ranks' data"
                    found = found or run
                else:
                    self.failure = failure and f"one process failed ({failure})"
                    return run
                if batches == "joined":
                    ways += ["in_turn"] * run.summaries[0].was_fed
                    # Other arguments may cut the same data into other batches.
                    ways += ["own"] * bool(run.step_count and self._settings.reference_arguments)
        return found

    def _arguments(self) -> Iterator[list[str]]:
        own, text = self._settings.arguments, self._settings.reference_arguments
        yield (merged := merged_arguments(own, shlex.split(text)))
        if text and merged != shlex.split(text):
            yield shlex.split(text)  # the script's own may have a flag that one process refuses

    def _other_model(self, run: Run) -> str:
        """Empty if it is the same."""

        def shapes(each: Run) -> dict[str, object]:
            tensors = each.gather(enumerate(step.working for step in each.steps(1)))
            tensors |= each.stepped(1, lambda update: update.gradients)
            return {name: t.shape if t.same_shape else None for name, t in tensors.items()}

        theirs, own = shapes(self._ranks), shapes(run)
        if lacking := theirs.keys() - run.weights(1).keys() - run.ties().keys():
            return f"it has no {min(lacking)}"
        shared = theirs.keys() & own.keys()  # a model may leave out a module for some batches
        if unlike := [name for name in shared if theirs[name] != own[name]]:
            return f"{min(unlike)} has another shape"
        return "" if shared else "it uses other parameters"
