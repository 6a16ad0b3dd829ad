"""Forward passes: what went into them, and the weights that they used."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_hook

from ... import _compat
from ..._patching import replace, wrap
from .. import plain
from ..journal import Output, Pass, Probe, Shards, Step
from ..spool import identify
from ..tensors import has_data, is_sharded, leaves, local_part
from .models import Model

if TYPE_CHECKING:
    from .observer import Observer

Edge = tuple[int, int]  # the sequence number of an autograd node, and which of its outputs
_SETTINGS = (bool, int, float, str)


def edge_of(tensor: Tensor) -> Edge | None:
    node = tensor.grad_fn
    return None if node is None else (_compat.sequence_number(node), tensor.output_nr)


@dataclass
class OpenPass:
    """A pass, with its part of the autograd graph."""

    record: Pass
    step: Step
    nodes: range
    inputs: set[Edge | None]
    input_storages: set[int]
    outputs: dict[Edge, Output] = field(default_factory=dict)
    calls: collections.Counter[str] = field(default_factory=collections.Counter)


class Passes:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self.current: OpenPass | None = None
        self.open: list[OpenPass] = []  # those that a backward pass may yet reach
        self.depth = 0  # of module calls, whether recorded or not
        self.stages: dict[int, int] = {}  # by the id of a stage's module
        self._weighed: set[int] = set()  # the modules that have been called in this step
        self._first_attributes: dict[tuple[int, str, str], object] = {}
        self._hooks = contextlib.ExitStack()

    def install(self) -> None:
        self._hook_modules()
        wrap(torch.export, "export", self._export)

    def end_step(self) -> None:
        self._weighed.clear()
        self.open = [each for each in self.open if each.step is self._observer.step]

    def joined(self, source: OpenPass) -> Pass:
        """The record of a pass in this step, which may be later than the one that it ran in."""
        step = self._observer.step
        if source.step is not step:
            for key, shards in (source.step.spare | source.step.working).items():
                step.spare.setdefault(key, shards)
            source.record, source.step = dataclasses.replace(source.record, inflows=[]), step
            step.passes.append(source.record)
        return source.record

    def _hook_modules(self) -> None:
        self._hooks.callback(replace, Module, "__call__", Module.__call__)
        wrap(Module, "__call__", self._call)
        # A global hook runs before a module's own, so gathered weights are still there.
        self._hooks.enter_context(register_module_forward_hook(self._after_forward))

    def _export(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A strict one fails on either of our hooks."""
        self._hooks.close()
        try:
            return original(*args, **kwargs)
        finally:
            self._hook_modules()

    def _call(self, original: Callable[..., Any], module: Module, /, *a: Any, **k: Any) -> Any:
        observer = self._observer
        if not observer.is_watching() or _compat.current_graph_task_id() != -1:
            return original(module, *a, **k)
        began = False
        if self.current is None and torch.is_grad_enabled():
            observer.end_finished_step()
            with observer.aside():
                began = observer.is_recording and self._begin(module, a, k)
        self.depth += 1
        try:
            output = original(module, *a, **k)
            if self.current is not None:
                with observer.aside():
                    self._note_output(self.current, module, output)
                    if began:
                        self._end(self.current, module, output)
            return output
        finally:
            self.depth -= 1
            if began:
                self.current = None

    def _begin(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        observer = self._observer
        if not all(has_data(leaf) for _, leaf in leaves((args, kwargs))) or _compat.is_tracing():
            return False
        if (member := observer.models.find(module)) is None:
            return False
        model, path = member
        prefix = f"{path}." if path else ""
        if type(module) in observer.models.holders or not any(
            n.startswith(prefix) for n in model.names
        ):
            return False
        observer.begin_pass(model)
        record = Pass(model.number, model.whole.rename(path), stage=self.stages.get(id(module)))
        record.obstacle = model.obstacle
        if model.pipeline is not None:
            record.position = model.pipeline.position()
            kwargs = {k: v for k, v in kwargs.items() if k not in model.pipeline.internal}
        inputs = dict(leaves((args, kwargs)))
        for place, leaf in inputs.items():
            (record.activations if leaf.requires_grad else record.data)[place] = identify(leaf)
        try:
            record.inputs = observer.spool.pack((args, kwargs))
        except Exception as error:
            record.obstacle = f"the inputs of {type(module).__name__} cannot be stored: {error}"
        self._note_state(record, model, module, path)
        first = _compat.next_sequence_number()
        edges = {edge_of(leaf) for leaf in inputs.values()}
        dense = (local_part(leaf) for leaf in inputs.values() if leaf.layout == torch.strided)
        storages = set(map(_compat.storage_id, dense))
        self.current = OpenPass(record, observer.step, range(first, first), edges, storages)
        return True

    def _note_state(self, record: Pass, model: Model, root: Module, prefix: str) -> None:
        """What the script may have changed since the plain copy was made."""
        for path, buffer in plain.buffers(root, prefix):
            if has_data(buffer) and not is_sharded(buffer):
                record.buffers[model.whole.rename(path)] = self._observer.spool.put(buffer)
        for path, module in plain.walk(root, prefix):
            for name, value in vars(module).items():
                if not isinstance(value, _SETTINGS):
                    continue
                key = model.number, path, name
                if self._first_attributes.setdefault(key, value) != value or name == "training":
                    record.attributes[model.whole.rename(path), name] = value

    def _after_forward(self, module: Module, inputs: object, output: object) -> None:
        if self.current is not None and id(module) not in self._weighed:
            self._weighed.add(id(module))
            with self._observer.aside():
                if member := self._observer.models.member(module):
                    self._note_weights(self._observer.step.working, module, *member)

    def _note_weights(self, into: Shards, module: Module, model: Model, path: str) -> None:
        layouts, step = self._observer.layouts, self._observer.step
        for name in model.own_names.get(path, ()):
            weight, key = getattr(module, name, None), model.key(plain.join(path, name))
            if key and isinstance(weight, Tensor) and weight.numel() and has_data(weight):
                if into is step.spare and (key in step.working or key in step.spare):
                    continue
                pieces = layouts.find(weight, key) or []
                # In the logic pass they are mostly the masters, whose files they can then share.
                layouts.add(into, pieces, weight, narrow=True)
                self._observer.operations.note_writer("working", pieces, weight)
                if isinstance(weight, torch.nn.Parameter) and not weight.requires_grad:
                    step.frozen.add(key)

    def _note_output(self, current: OpenPass, module: Module, output: object) -> None:
        member = self._observer.models.member(module)
        if member is None or member[0].number != current.record.model:
            return
        path, record = member[0].whole.rename(member[1]), current.record
        for place, leaf in leaves(output):
            name = path, current.calls[path], place
            if edge := edge_of(leaf):
                current.outputs[edge] = name  # an outer module's name for it wins
            # Looking at the result of a collective would wait for it sooner than the script does.
            if edge and not is_sharded(leaf) and not _compat.is_pending(leaf) and _is_real(leaf):
                record.probes[name] = Probe.of(local_part(leaf))
                leaf.register_hook(partial(self._note_gradient, record, name))
        current.calls[path] += 1

    def _note_gradient(self, record: Pass, name: Output, gradient: Tensor | None) -> None:
        if gradient is not None and not is_sharded(gradient) and not _compat.is_pending(gradient):
            with self._observer.aside():
                record.gradient_probes[name] = Probe.of(local_part(gradient))

    def _end(self, current: OpenPass, root: Module, output: object) -> None:
        observer = self._observer
        current.nodes = range(current.nodes.start, _compat.next_sequence_number())
        for place, leaf in leaves(output):
            if leaf.requires_grad and current.record.position is None:
                current.record.outputs[place] = identify(leaf)
        if member := observer.models.member(root):
            for path, module in plain.walk(root, member[1]):
                if id(module) not in self._weighed:
                    self._note_weights(observer.step.spare, module, member[0], path)
        observer.step.passes.append(current.record)
        self.open.append(current)


def _is_real(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.layout == torch.strided and not tensor.is_nested
