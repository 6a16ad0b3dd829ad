"""Puts the parts together, and decides where one training step ends and the next begins."""

from __future__ import annotations

import contextlib
import os
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from ... import _compat
from ..._comm.calls import Call
from ..._comm.link import ComparisonOver
from ..._comm.network import Network
from ..._launch.settings import Settings, is_debugging
from ..._patching import wrap
from .. import heap, plain
from ..journal import (
    NO_MODEL,
    Clip,
    Reduction,
    Shard,
    Step,
    Summary,
    Update,
    step_file,
    summary_file,
)
from ..run import RANKS
from ..spool import Spool
from ..tensors import half_names, has_data, is_sharded, local_part
from . import sites
from .backward import Backward
from .clipping import Clipping
from .feeds import Feeds
from .host_draws import HostDraws
from .layouts import Layouts, Piece
from .models import Model, Models, Pipeline, Whole
from .operations import Operations
from .optimizers import Optimizers
from .parameters import NewParameters
from .passes import Passes
from .provenance import Provenance
from .randomness import Randomness

_MOST_REDUCED_BYTES = 32 << 20  # that a rank keeps in a step, to say whose input was wrong


class Observer:
    def __init__(self, network: Network, settings: Settings, launch: str, rank: int) -> None:
        self.network, self.settings, self.launch, self.rank = network, settings, launch, rank
        self.spool = Spool(settings.spool)
        self.summary = Summary()
        self.step = Step()
        self.provenance = Provenance()
        self.models = Models(self.provenance)
        self.layouts = Layouts(self.spool, self.provenance, self.models)
        self.passes, self.backward = Passes(self), Backward(self)
        self.optimizers, self.randomness = Optimizers(self), Randomness(self)
        self.operations = Operations(self, mixes_types=bool(settings.widened))
        self.feeds, self.clipping = Feeds(self), Clipping(self)
        self.new_parameters = NewParameters(self)
        self.is_recording = True
        self.has_gradients = False  # in this step
        self.was_grad_enabled = False  # where `aside` was entered
        self.stops_early = bool(settings.widened)  # the script's own run goes on to its end
        self._owner = os.getpid(), threading.get_ident()
        self._pauses = 0
        self.in_this_step: set[Model] = set()
        self._reduced_bytes = 0

    def install(self) -> None:
        heap.keep_freed_memory()
        for part in (self.passes, self.backward, self.optimizers, self.randomness, self.feeds):
            part.install()
        HostDraws(self).install()
        self.clipping.install()
        self.new_parameters.install()
        wrap(Tensor, "register_hook", self._register_hook)
        wrap(Tensor, "register_post_accumulate_grad_hook", self._register_hook)
        self.network.on_start = self._note_call
        _compat.push_dispatch_mode(self.operations)

    def is_watching(self) -> bool:
        is_owner = self._owner == (os.getpid(), threading.get_ident())
        return self.is_recording and not self._pauses and is_owner

    def has_begun_training(self) -> bool:
        return bool(self.optimizers.all or self.summary.models)

    def follows_copies(self) -> bool:
        in_training = self.passes.depth or self.backward.is_running or self.optimizers.calls
        return self.new_parameters.are_settling and not in_training

    @contextlib.contextmanager
    def paused(self, pauses: bool = True) -> Iterator[None]:
        self._pauses += pauses
        try:
            yield
        finally:
            self._pauses -= pauses

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """For our own work, which no mode sees, and whose failure is not the script's."""
        if not self._pauses:
            self.was_grad_enabled = torch.is_grad_enabled()
            self.network.catch_up()  # nothing sees what is read here
        try:
            with (
                self.paused(),
                _compat.unobserved(),
                _compat.without_subclass_functions(),
                torch.no_grad(),
            ):
                yield
        except Exception as error:
            self.give_up(error)

    def give_up(self, error: Exception) -> None:
        if is_debugging():
            traceback.print_exception(error)
        what = f"{type(error).__name__}: {error}"
        self.summary.failure = f"shardcheck lost track at {sites.script_line()} ({what})"
        self.is_recording = False

    def note(self, text: str) -> None:
        self.network.link.note(text)

    # What adapters and scripts say

    def hand_over(
        self,
        module: Module,
        optimizer: object = None,
        *,
        is_owned: bool = True,
        pipeline: Pipeline | None = None,
        whole: Whole | None = None,
    ) -> Model | None:
        model = None
        if self.is_watching():
            with self.aside():
                model = self.models.adopt(module, whole)
                model.was_found = False
                model.facts.is_owned |= is_owned
                model.pipeline = pipeline or model.pipeline
                if isinstance(optimizer, Optimizer):
                    self.optimizers.hand_over(optimizer)
                self.new_parameters.are_settling = True
        return model

    def end_step(
        self,
        max_norm: float | None = None,
        norm: float | Tensor | None = None,
        skipped: bool = False,
        loss_scale: float | None = None,
    ) -> None:
        if self.is_watching():
            with self.aside():
                if max_norm is not None and max_norm > 0 and not skipped:
                    value = None if norm is None else torch.tensor(float(norm), dtype=torch.float64)
                    taken = None if value is None else self.layouts.shard(value)
                    self.step.clips.append(Clip(float(max_norm), 2.0, taken, sites.script_line()))
                self.step.skipped = bool(skipped)
                self.step.loss_scale = self.step.loss_scale if loss_scale is None else loss_scale
                self.close_step()

    def note_loss_scale(self, scale: float) -> None:
        if self.is_watching() and self.has_gradients:
            self.step.loss_scale, self.step.skipped = scale, not self.step.updates

    def declare(
        self, name: str, tensor: Tensor, step: int, shape: Sequence[int] | None, offset: int
    ) -> None:
        if offset < 0:
            raise ValueError(f"a shard cannot start at offset {offset}")
        self.summary.declared_steps = max(self.summary.declared_steps, step)
        if step > self.settings.oracle_steps:
            self.is_recording = False
            return
        with self.aside():
            shard = self.layouts.shard(tensor)
            if shape is not None or offset:
                whole = torch.Size(tensor.shape if shape is None else shape)
                values = tensor.detach().reshape(-1)[: max(whole.numel() - offset, 0)]
                shard = Shard(self.spool.put(values), tuple(whole), int(offset))
            self.summary.declared.append((name, step, shard, sites.code_line()))

    def declare_batch(self, tensors: tuple[Tensor, ...], dp_rank: int) -> None:
        if (
            max(self.summary.steps + 1, self.summary.declared_steps)
            <= self.settings.oracle_steps + 1
        ):
            with self.aside():
                self.summary.declared_batches.append((dp_rank, self.spool.pack(tensors)))

    def declare_reference(self, train: Callable[[Iterator[Any]], object]) -> None:
        """Only the rerun runs it."""

    # What the parts say

    def begin_pass(self, model: Model) -> None:
        self.new_parameters.are_settling = False
        self.summary.models.setdefault(model.number, model.facts)
        self.models.used.add(model.number)
        if model not in self.in_this_step:
            self.in_this_step.add(model)
            self.models.refresh(model)

    def note_type(self, dtype: torch.dtype) -> None:
        if dtype not in self.summary.types:
            self.summary.types.add(dtype)
            if self.launch == RANKS and (halves := half_names([dtype])):
                self.network.link.tell("widen", frames=(), types=halves)

    def forget_trial_passes(self) -> None:
        """A model that is still being built may run its parts, as to learn a size."""
        has_trained = self.has_gradients or self.summary.steps or self.optimizers.all
        is_idle = self.is_watching() and not self.passes.depth
        if is_idle and not has_trained and self.models.forget_found():
            self.step, self.in_this_step, self.summary.models = Step(), set(), {}
            self.passes.end_step()
            self.new_parameters.are_settling = True

    def begin_backward(self) -> None:
        self.has_gradients = True
        self.randomness.begin_backward()
        self.operations.writers.clear()
        if not self.optimizers.all:
            models = self.in_this_step
            weights = (local_part(p) for model in models for _, p in self.models.parameters(model))
            self.operations.weights = set(map(_compat.storage_id, weights))

    def before_update(
        self, optimizer: Optimizer, tensors: list[tuple[Tensor, list[Piece]]]
    ) -> None:
        """For the rerun."""

    def after_update(self, update: Update, tensors: list[tuple[Tensor, list[Piece]]]) -> None:
        is_unused = all(key[0] == NO_MODEL for key in update.before)
        if is_unused and all(options.get("lr") == 0 for options in update.options.values()):
            return  # it only makes the states of a model that has not run, to load them
        stepped = {key for earlier in self.step.updates for key in earlier.gradients}
        if self.has_gradients or self.step.passes:
            if stepped.isdisjoint(update.gradients) or self._is_owned(update):
                self.step.updates.append(update)
        elif self._is_owned(update):
            self.step.idle_updates.append(update)

    def needs_states(self) -> bool:
        return True

    def count_unwatched_update(self) -> None:
        if not self.is_recording and not self.summary.failure:
            self.summary.steps = max(self.summary.steps, self.settings.oracle_steps + 1)

    def end_finished_step(self) -> None:
        """A step may have several updates, so it lasts until the next pass."""
        if self.is_watching() and (self.step.updates or self.step.skipped):
            with self.aside():
                self.close_step()
        if self.stops_early and not self.is_recording:
            raise ComparisonOver

    def finish(self) -> None:
        self.stops_early, self._pauses = False, 0
        self.end_finished_step()
        self.is_recording = False
        for number, facts in self.summary.models.items():
            if self.rank > 0 and not facts.is_owned:
                with contextlib.suppress(Exception):  # the judge says so, if it needs this copy
                    facts.plain = self.spool.pack(self.models.all[number].part)
        self.spool.write(summary_file(self.launch, self.rank), self.summary)

    def _is_owned(self, update: Update) -> bool:
        return any(key[0] >= 0 and self.models.all[key[0]].facts.is_owned for key in update.before)

    def close_step(self) -> None:
        step, following = self.step, Step()
        for model in self.in_this_step:
            for path, buffer in plain.buffers(model.root):
                if has_data(buffer) and not is_sharded(buffer):
                    step.buffers[model.number, model.whole.rename(path)] = self.spool.put(buffer)
        # One framework's step leaves the gradients of another's model as they are.
        stepped = {key[0] for update in step.updates for key in update.before}
        if stepped:
            waiting = {m.number for m in self.in_this_step if m.facts.is_owned} - stepped
            following.passes = [each for each in step.passes if each.model in waiting]
            following.spare = {
                k: v for k, v in (step.spare | step.working).items() if k[0] in waiting
            }
        step.edited_at = step.edited_at or self.new_parameters.hooked_at
        step.has_optimizer = bool(self.optimizers.all)
        self.summary.steps += 1
        self.spool.write(step_file(self.launch, self.rank, self.summary.steps), step)
        self.passes.end_step()
        self.randomness.end_step()
        self.step, self.has_gradients, self._reduced_bytes = following, False, 0
        self.in_this_step = set()
        self.is_recording = self.summary.steps < self.settings.oracle_steps

    def _register_hook(self, original: Callable[..., Any], tensor: Tensor, hook: object) -> Any:
        if self.is_watching() and isinstance(tensor, torch.nn.Parameter):
            self.new_parameters.hooked_at = sites.own_line() or self.new_parameters.hooked_at
        return original(tensor, hook)

    def _note_call(self, members: Sequence[int], calls: Sequence[Call]) -> None:
        if not self.is_watching() or len(members) == 1:
            return
        for stepping in self.optimizers.calls:
            stepping.update.communicates = True
            stepping.update.reduces |= stepping.is_given_gradients(calls)
        for call in calls if self.has_gradients else ():
            if "reduce" in call.op:
                with self.aside():
                    sources = [source.tensor.reshape(-1) for source in call.sources]
                    if sources[0].numel() > 1:
                        self.note_type(sources[0].dtype)
                    self._reduced_bytes += sum(source.nbytes for source in sources)
                    fits = self._reduced_bytes <= _MOST_REDUCED_BYTES
                    values = self.spool.put(torch.cat(sources)) if fits else None
                    record = Reduction(
                        call.op, tuple(members), sites.caller_of_collective(), values
                    )
                    self.step.reductions.append(record)
