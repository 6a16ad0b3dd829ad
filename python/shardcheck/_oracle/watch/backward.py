"""Backward passes: the gradients that enter the models from the loss.

The loss may be any code, so it is not replayed. Its part of the autograd graph is walked instead,
and the gradient is caught on each edge that leads from it into a pass, or straight to a parameter.
"""

from __future__ import annotations

import bisect
import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, Node

from ... import _compat
from ..._patching import wrap
from ..journal import Inflow, Loss, Output, Shard, Shards
from ..tensors import is_dtensor, local_part
from . import sites
from .passes import Edge, OpenPass, edge_of

if TYPE_CHECKING:
    from .observer import Observer

Catch = Callable[[Tensor], None]


class Backward:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._declared: dict[Edge, tuple[float, float | None]] = {}
        self.weight = 1.0  # of a loss that nobody declares
        self.is_running = False

    def install(self) -> None:
        wrap(torch.autograd, "backward", self._backward)
        wrap(torch.autograd, "grad", self._grad)

    def declare(self, loss: Tensor, weight: float, tokens: float | None = None) -> None:
        if edge := edge_of(loss):
            self._declared.setdefault(edge, (weight, tokens))

    @contextlib.contextmanager
    def watch(self, roots: Sequence[Any], gradients: Sequence[Any] | None) -> Iterator[None]:
        observer = self._observer
        if not observer.is_watching() or _compat.current_graph_task_id() != -1:
            yield
            return
        observer.end_finished_step()
        with contextlib.ExitStack() as hooks:
            with observer.aside():
                observer.begin_backward()
                self._set_hooks(roots, gradients or [None] * len(roots), hooks)
            self.is_running = True
            try:
                yield
            finally:
                self.is_running = False

    def _backward(
        self,
        original: Callable[..., None],
        tensors: Any,
        grad_tensors: Any = None,
        *a: Any,
        **k: Any,
    ) -> None:
        gradients = [grad_tensors] if isinstance(grad_tensors, Tensor) else grad_tensors
        is_one = isinstance(tensors, GradientEdge) or not isinstance(tensors, Sequence)
        with self.watch([tensors] if is_one else tensors, gradients):
            original(tensors, grad_tensors, *a, **k)

    def _grad(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        observer = self._observer
        if kwargs.get("create_graph") and observer.is_watching() and not observer.passes.current:
            observer.step.obstacle = f"the loss depends on a gradient, at {sites.code_line()}"
        return original(*args, **kwargs)

    def _set_hooks(
        self, roots: Sequence[Any], gradients: Sequence[Any], hooks: contextlib.ExitStack
    ) -> None:
        loss = Loss(sites.script_line(), self.weight)
        self._observer.step.site = loss.site
        walk = _Walk(self._observer, loss, self._declared)
        for root, gradient in zip(roots, gradients, strict=True):
            node = root.node if isinstance(root, GradientEdge) else getattr(root, "grad_fn", None)
            if node is not None:
                for catch in walk.cross(None, node, root.output_nr):
                    catch(
                        torch.ones(root.shape, dtype=root.dtype) if gradient is None else gradient
                    )
        while walk.pending:
            node = walk.pending.pop()
            owner = walk.owner(node)
            catches = [
                (slot, catch)
                for slot, (target, number) in enumerate(node.next_functions)
                if target is not None
                for catch in walk.cross(owner, target, number)
            ]
            if catches:
                hooks.callback(node.register_hook(partial(self._catch, catches)).remove)

    def _catch(self, catches: list[tuple[int, Catch]], gradients: Any, received: object) -> None:
        with self._observer.aside():
            for slot, catch in catches:
                if gradients[slot] is not None:
                    catch(gradients[slot])


class _Walk:
    def __init__(
        self, observer: Observer, loss: Loss, declared: dict[Edge, tuple[float, float | None]]
    ) -> None:
        self.pending: list[Node] = []
        self._observer = observer
        self._loss = loss
        self._declared = declared
        self._innermost: Edge | None = None  # of the declared losses that the walk has met
        self._starts = [each.nodes.start for each in observer.passes.open]
        self._seen: set[Node] = set()

    def owner(self, node: Node) -> OpenPass | None:
        number = _compat.sequence_number(node)
        index = bisect.bisect(self._starts, number) - 1
        found = self._observer.passes.open[index] if index >= 0 else None
        return found if found and number in found.nodes else None

    def cross(self, source: OpenPass | None, node: Node, output: int) -> Iterator[Catch]:
        """Follows an edge from `source`'s part of the graph. Yields who wants its gradient."""
        edge, target = (_compat.sequence_number(node), output), self.owner(node)
        if source is not None and target is not source and edge not in source.inputs:
            return  # it leads to the weights, which the replay reaches by itself
        if edge in self._declared and (self._innermost is None or edge <= self._innermost):
            self._innermost = edge
            self._loss.weight, self._loss.tokens = self._declared[edge]
            yield partial(self._at_loss, edge)
        if hasattr(node, "variable"):
            yield partial(self._at_parameter, node.variable)
        elif target is not None and target is not source:
            record = self._observer.passes.joined(target)
            if edge in target.outputs:
                yield partial(self._at_output, target, target.outputs[edge])
            else:
                record.obstacle = "the loss uses a tensor from inside a module that none returns"
        if node not in self._seen and (target is None or any(target.inputs)):
            self._seen.add(node)
            self.pending.append(node)

    def _at_loss(self, edge: Edge, gradient: Tensor) -> None:
        if edge == self._innermost:
            self._loss.scale = float(local_part(gradient).double().mean())

    def _at_output(self, target: OpenPass, name: Output, gradient: Tensor) -> None:
        inflow = self._inflow(self._observer.layouts.shard(gradient), gradient)
        target.record.inflows.append((name, inflow))

    def _at_parameter(self, parameter: Tensor, gradient: Tensor) -> None:
        observer, shards = self._observer, Shards()
        observer.layouts.add(shards, observer.layouts.find(parameter) or [], gradient)
        for key, (shard, *_) in shards.items():
            if not is_dtensor(gradient) and shard.values.shape != (math.prod(shard.shape),):
                observer.step.obstacle = f"the loss uses a shard of {key[1]} outside its module"
            observer.step.direct.append((key, self._inflow(shard, gradient)))

    def _inflow(self, shard: Shard, gradient: Any) -> Inflow:
        parts = 1
        for axis, place in enumerate(gradient.placements if is_dtensor(gradient) else ()):
            if not place.is_replicate() and not place.is_partial("avg"):
                parts *= gradient.device_mesh.size(axis)
        return Inflow(shard, parts, self._loss)
