"""In the single process: has each tensor compared with the ranks' shards, then takes their values.

Each phase thus starts from the ranks' own inputs, and rounding does not build up.
"""

import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import device_mesh
from torch.nn import Module
from torch.optim import Optimizer

from .._comm import memory
from .._patching import wrap
from . import tolerances
from .contributions import Passes
from .observer import DECLARED, Observer, Phase
from .record import NO_MOMENTS, Moments, RankRecord, joined_declarations, joined_pass, same_moments
from .shards import local_part, shard_of

_DECLARE = "declare what to compare with shardcheck.shard"


class ComparisonOver(BaseException):
    """Ends the script."""


class SingleProcess(Observer):
    def install(self) -> None:
        super().install()
        device_mesh.init_device_mesh = dist.init_device_mesh = wrap(
            device_mesh, "init_device_mesh", _mesh_of_one
        )
        answer, payload = self.network.link.ask("records")
        self._ranks: list[RankRecord] = []
        for size in answer["sizes"]:
            self._ranks.append(pickle.loads(payload[:size]))
            del payload[:size]
        self._types = {dtype for record in self._ranks for dtype in record.types}
        self._follows_steps = all(record.declared_steps < 0 for record in self._ranks)
        most_steps = max((record.steps for record in self._ranks), default=0)
        self._steps_due = min(most_steps, self.last_step)
        self._adopted: set[str] = set()
        self._step_passes = Passes()
        self._over = False

    def observe(self, phase: Phase, tensors: dict[str, Tensor]) -> None:
        if not self._follows_steps or self.step > self._steps_due:
            return
        self._check_that_steps_compare()
        wholes = {name: shard_of(tensor).values for name, tensor in tensors.items()}
        largest = max(map(tolerances.magnitude, wholes.values()))
        departs = False
        for name in tensors:
            terms = self._terms(phase, name, wholes[name], largest)
            answer = self._compare(tensors[name], may_pause=not departs, **terms)
            if answer.get("departs") and not departs and phase not in (Phase.WEIGHTS, Phase.UPDATE):
                self._check_that_data_was_the_same()
            if answer.get("paused"):
                tensors = {key: tensor.clone() for key, tensor in tensors.items()}
                self._compare_with_contributions(tensors[name], terms)
            departs |= bool(answer.get("departs"))
        if departs:
            self._stop()

    def saw_pass(self, model: Module, inputs: object, output: object) -> None:
        super().saw_pass(model, inputs, output)
        if self._follows_steps:
            self._step_passes.add(model, inputs, output)

    def before_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        # Scripts often scale the rate by the world size, or schedule it by the loader's length.
        rates = self._ranks[0].learning_rates.get(self.step, [])
        if self._follows_steps and len(rates) == len(optimizer.param_groups):
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                if float(group.get("lr") or 0) != rate:
                    self.network.link.note("the single process took the ranks' learning rate")
                    group["lr"] = rate
        super().before_step(optimizer, has_closure)

    def after_step(self, optimizers: list[Optimizer]) -> None:
        super().after_step(optimizers)
        self._step_passes = Passes()
        if self._follows_steps and self.step > self._steps_due:
            self._check_that_all_ranks_stepped()
            self._stop()

    def load(self, key: tuple[str, int], start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        try:
            batches = joined_pass(self._ranks, key)
        except (RuntimeError, TypeError, ValueError) as error:
            self._give_up(f"the ranks' batches at {key[0]} cannot be joined: {error}")
        return iter(batches) if batches else start()

    def declare(
        self, name: str, tensor: Tensor, step: int, shape: Sequence[int] | None, offset: int
    ) -> None:
        if step > self.last_step:
            self._stop()
        whole = tensor.detach()
        if shape is not None and whole.numel() > math.prod(shape):
            whole = whole.view(-1)[: math.prod(shape)]  # without its padding
        tolerance = self._tolerance(shard_of(whole).values, name.startswith(("param", "state")))
        terms = {"at_step": step, "shown_step": step, "tolerance": tolerance, "adopts": step == 0}
        answer = self._compare(whole, name=name, instance=DECLARED, required=True, **terms)
        if answer.get("departs"):
            self._stop()

    def declare_batch(self, tensors: tuple[Tensor, ...], dp_rank: int) -> None:
        """The ranks' batches count, not this process's own."""

    def declare_reference(self, train: Callable[[Iterator[Any]], object]) -> None:
        train(iter(joined_declarations(self._ranks)))
        raise ComparisonOver

    def finish(self) -> None:
        if self._follows_steps and not self._over and self.record.steps < self._steps_due:
            taken = f"{self.record.steps} of the ranks' {self._steps_due} steps"
            self.network.link.tell("doubt", text=f"the single process took {taken}")

    def _terms(self, phase: Phase, name: str, whole: Tensor, largest: float) -> dict[str, Any]:
        terms: dict[str, Any] = {
            "name": name,
            "instance": self.instance(phase),
            "at_step": self.step,
            "shown_step": self.step,
            "required": phase in (Phase.GRADIENTS, Phase.UPDATE),
            "is_local": phase is Phase.UPDATE,
            "tolerance": self._tolerance(whole, phase in (Phase.WEIGHTS, Phase.UPDATE), largest),
        }
        if phase is Phase.WEIGHTS:  # they are what the step before left
            terms |= {"shown_step": self.step - 1, "adopts": name not in self._adopted}
            self._adopted.add(name)
        if phase is Phase.GRADIENTS and self.clip_count > 0:
            terms["clipped"] = True
        return terms

    def _tolerance(self, whole: Tensor, is_update: bool, largest: float = 0.0) -> float:
        scale = tolerances.magnitude(whole)
        if is_update:
            return tolerances.for_update(scale, tolerances.roundoff([whole.dtype]))
        unit = tolerances.roundoff({*self._types, *self.record.types, whole.dtype})
        return tolerances.for_sum(scale, largest, unit)

    def _compare(self, tensor: Tensor, more: bytes = b"", /, **terms: Any) -> dict[str, Any]:
        whole = shard_of(tensor)
        answer, values = self.network.link.ask(
            "compare", whole.payload() + more, shape=whole.shape, **terms
        )
        if values and not tensor.is_sparse:
            own = local_part(tensor).data
            own.copy_(memory.from_bytes(values, torch.float64).view(own.shape))
        return answer

    def _compare_with_contributions(self, gradient: Tensor, terms: dict[str, Any]) -> None:
        parameter = next(p for p, name in self.names.items() if f"grad.{name}" == terms["name"])
        replicas = list(dict.fromkeys(self._inputs_of_ranks()))
        try:
            parts = self._step_passes.contributions(parameter, replicas)
        except Exception:  # the model need not take part of a batch; the finding stands without it
            parts = []
        replica_of_rank = [replicas.index(moments) for moments in self._inputs_of_ranks()]
        more = b"".join(map(memory.read, parts))
        self._compare(gradient, more, replica_of_rank=replica_of_rank, **terms)

    def _inputs_of_ranks(self) -> list[Moments]:
        return [record.inputs.get(self.step, NO_MOMENTS) for record in self._ranks]

    def _check_that_steps_compare(self) -> None:
        for rank, record in enumerate(self._ranks):
            if record.obstacle:
                self._give_up(f"nothing could be compared: {record.obstacle}; {_DECLARE}")
            for name, shape in self.record.shapes.items():
                if record.shapes.get(name) != shape or record.shapes != self._ranks[0].shapes:
                    self._give_up(
                        f"nothing could be compared: the model of rank {rank} is not that of the "
                        f"single process, as with pipeline stages or hand-made shards; {_DECLARE}"
                    )

    def _check_that_all_ranks_stepped(self) -> None:
        """A rank that leaves out a step has nothing to compare in it, or counts the rest wrong."""
        counts = [record.steps for record in self._ranks]
        fewest, most = min(counts), max(counts)
        if fewest < self._steps_due:
            self._give_up(
                f"rank {counts.index(fewest)} took {fewest} optimizer steps and rank "
                f"{counts.index(most)} took {most}, so their training cannot be compared"
            )

    def _check_that_data_was_the_same(self) -> None:
        joined = [sum(column) for column in zip(*set(self._inputs_of_ranks()), strict=True)]
        if not same_moments(self.record.inputs.get(self.step, NO_MOMENTS), joined):
            self._check_that_all_ranks_stepped()
            self._give_up(
                f"in step {self.step} the single process was not given the ranks' data, so their "
                "gradients cannot be compared; load it with a DataLoader, or declare it with "
                "shardcheck.batch and shardcheck.reference"
            )

    def _give_up(self, text: str) -> NoReturn:
        self.network.link.tell("doubt", text=text)
        self._stop()

    def _stop(self) -> NoReturn:
        self._over = True
        raise ComparisonOver


def _mesh_of_one(original: Callable[..., Any], device_type: str, mesh_shape: Any, **k: Any) -> Any:
    return original(device_type, (1,) * len(mesh_shape), **k)
