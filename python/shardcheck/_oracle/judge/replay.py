"""Does a step's passes again on the plain model, with whole weights."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn import Module

from ... import _compat
from .. import plain
from ..journal import NO_MODEL, Inflow, Output, Probe, Shape
from ..run import Run
from ..spool import Blob
from ..tensors import leaves, magnitude, roundoff
from ..watch.host_draws import drawing_again
from ..watch.models import Models
from .arithmetic import Arithmetic, NotRepeatableError, Precision
from .near_ties import NearTies
from .terms import Term, Terms


class PlainModels:
    """This rank's own, and copies of the other stages'."""

    def __init__(self, ranks: Run, own: Models) -> None:
        self._ranks, self._own = ranks, own
        self._built: dict[tuple[str, int | None], Module] = {}

    def get(self, prefix: str, stage: int | None) -> Module:
        if (prefix, stage) not in self._built:
            self._built[prefix, stage] = self._build(prefix, stage)
        return self._built[prefix, stage]

    def _build(self, prefix: str, stage: int | None) -> Module:
        ranks = self._ranks
        for rank, summary in enumerate(ranks.summaries):
            for number, facts in summary.models.items():
                if (ranks.prefix(rank, number), ranks.stages.get((rank, number))) != (
                    prefix,
                    stage,
                ):
                    continue
                if rank == 0:
                    return self._own.all[number].whole.build(self._own.all[number].part)
                if stage in self._own.traced_stages:
                    return self._own.traced_stages[stage]
                if facts.plain:
                    module: Module = ranks.spool.unpack(facts.plain)
                    return module
        raise NotRepeatableError("a model that rank 0 does not have cannot be pickled")


@dataclass
class Outcome:
    gradients: dict[str, Tensor] = field(default_factory=dict)
    squares: dict[str, float] = field(default_factory=dict)  # of each term's largest element
    probes: dict[int, dict[Output, Probe]] = field(default_factory=dict)  # by the id of a term
    gradient_probes: dict[int, dict[Output, Probe]] = field(default_factory=dict)

    def add(self, name: str, term: Tensor, factor: float) -> None:
        term = term.to_dense() if term.is_sparse else term
        self.squares[name] = self.squares.get(name, 0) + (magnitude(term) * factor) ** 2
        if name in self.gradients:
            self.gradients[name].add_(term, alpha=factor)
        else:
            self.gradients[name] = term * factor

    def tie(self, copies: dict[str, str]) -> None:
        """Gives all copies of a weight the sum of their gradients."""
        for name, first in copies.items():
            if name in self.gradients:
                self.add(first, self.gradients[name], 1)
        for name, first in copies.items():
            if first in self.gradients:
                self.gradients[name] = self.gradients[first]
                self.squares[name] = self.squares[first]


class Replay:
    def __init__(self, run: Run, number: int, models: PlainModels, names: Collection[str]) -> None:
        """`names` are the parameters whose gradients are wanted."""
        self.terms = Terms(run, number)
        self._run, self._models, self._names = run, models, names
        self.copies: dict[str, str] = {}  # as `Gradients` has them
        self._weights = run.weights(number)
        self._of_modules = {
            run.name(rank, key)
            for rank, update in run.updates(number)
            for key in update.before
            if key[0] != NO_MODEL
        }

    def knows(self, name: str) -> bool:
        return name in self._of_modules

    def compute(
        self,
        precision: Precision,
        jitter: int = 0,
        only: Callable[[Term], bool] | None = None,
        probes_all: bool = False,
    ) -> Outcome:
        """With `jitter`, the weights are moved by about a rounding, to show other rounding."""
        outcome, loaded = Outcome(), dict[int, Module]()
        carried: dict[str, Tensor] = {}  # the gradients of later stages' inputs, by digest
        try:
            for group in self._groups(only):
                prefix, model = self._model(group[0])
                if id(model) not in loaded:
                    loaded[id(model)] = model
                    self._load(model, prefix, precision, jitter)
                with torch.enable_grad():
                    factor = self._pass(group, model, precision, outcome, carried, probes_all)
                for name, parameter in _named(model, prefix):
                    if parameter.grad is not None:
                        outcome.add(name, parameter.grad, factor)
                        parameter.grad = None
        except NotRepeatableError:
            raise
        except Exception as error:
            text = " ".join(str(error).split())[:200]
            raise NotRepeatableError(
                f"the plain model fails: {type(error).__name__}: {text}"
            ) from error
        finally:
            for parameter in (p for model in loaded.values() for _, p in plain.parameters(model)):
                parameter.grad, parameter.data = None, torch.empty(0)
        for rank, name, inflow in self.terms.direct if only is None else ():
            factor = self.terms.weight(inflow) * self.terms.shares.get(rank, 0)
            outcome.add(name, self._whole(inflow).to(precision.dtype), factor)
        outcome.tie(self.copies)
        return outcome

    def _groups(self, only: Callable[[Term], bool] | None) -> Iterator[list[Term]]:
        """Passes with the same inputs, as tensor-parallel ranks have, are done once."""
        groups: dict[object, list[Term]] = {}
        for term in sorted(filter(only, self.terms.all), key=lambda term: -term.stage):
            record = term.record
            draws = *record.draws, *record.host_draws
            state = draws, tuple(record.buffers.items()), repr(record.attributes)
            model = self._run.prefix(term.rank, record.model), record.path
            groups.setdefault((model, record.inputs, term.later_inputs, state), []).append(term)
        return iter(groups.values())

    def _model(self, term: Term) -> tuple[str, Module]:
        prefix = self._run.prefix(term.rank, term.record.model) or ""
        return prefix, self._models.get(
            prefix, self._run.stages.get((term.rank, term.record.model))
        )

    def _load(self, model: Module, prefix: str, precision: Precision, jitter: int) -> None:
        generator = torch.Generator().manual_seed(jitter)
        for name, parameter in _named(model, prefix):
            if (values := self._weights.get(name)) is None:
                continue
            if jitter and values.is_floating_point():
                unit = roundoff(precision.rounded_to or precision.dtype)
                noise = torch.randn(values.shape, generator=generator).double()
                values = precision.round(precision.cast(values * noise.mul_(unit).add_(1)))
            parameter.requires_grad = False
            parameter.data = precision.cast(values)
            parameter.requires_grad = name in self._names

    def _pass(
        self,
        group: list[Term],
        model: Module,
        precision: Precision,
        outcome: Outcome,
        carried: dict[str, Tensor],
        probes_all: bool,
    ) -> float:
        """Leaves the gradients in the parameters, and returns what they must be multiplied by."""
        record, spool = group[0].record, self._run.spool
        modules = dict(plain.walk(model))
        self._restore(group[0], modules, precision)
        activations: list[tuple[Blob, Tensor]] = []

        def load(blob: Blob, required: bool) -> Tensor:
            values = precision.cast(spool.get(blob))
            if not (required and self.terms.is_staged):
                return values
            activations.append((blob, values.requires_grad_()))
            return values.clone()

        args, kwargs = spool.unpack(record.inputs, load)
        if group[0].later_inputs:
            later = spool.unpack(group[0].later_inputs, load)
            pairs = itertools.zip_longest(args, later[0][: len(args)])
            args = [other if own is None else own for own, other in pairs]
            kwargs = {k: later[1].get(k) if own is None else own for k, own in kwargs.items()}
        wanted = {name for term in group for name, _ in term.record.inflows}
        paths = modules.keys() if probes_all else {name[0] for name in wanted}
        unit = roundoff(torch.float32, *self._run.types)
        ties = NearTies([spool.get(blob) for blob in record.choices], unit)
        arithmetic = Arithmetic(precision, [spool.get(blob) for blob in record.draws], ties)
        with arithmetic, drawing_again(record.host_draws), _frozen_as_used(modules.values()):
            outputs = _Outputs(modules, paths).of_call(record.path, args, kwargs)
        for term in group:
            outcome.probes[id(term)] = outputs.probes
            outcome.gradient_probes[id(term)] = outputs.gradient_probes
        factor, gradients = self._output_gradients(group, outputs.shapes, carried)
        if roots := [name for name in gradients if name in outputs.edges]:
            given = [precision.cast(gradients[name]) for name in roots]
            with arithmetic:
                torch.autograd.backward([outputs.edges[name] for name in roots], given)
        for blob, leaf in activations:
            if leaf.grad is not None:
                carried[blob.digest] = leaf.grad * factor + carried.get(blob.digest, 0)
        return factor

    def _restore(self, term: Term, modules: dict[str, Module], precision: Precision) -> None:
        for name, blob in term.record.buffers.items():
            path, _, attribute = name.rpartition(".")
            if path in modules and not isinstance(getattr(modules[path], attribute, 0), int):
                setattr(modules[path], attribute, precision.cast(self._run.spool.get(blob)))
        for (path, attribute), value in term.record.attributes.items():
            if path in modules:
                vars(modules[path])[attribute] = value

    def _output_gradients(
        self, group: list[Term], shapes: dict[Output, Shape], carried: dict[str, Tensor]
    ) -> tuple[float, dict[Output, Tensor]]:
        """They keep the size that they had on the ranks, on which underflow depends."""
        first = group[0].record.inflows[0][1]
        unit = self.terms.weight(first, group[0].stage) / first.parts * group[0].share * len(group)
        unit = unit or 1.0
        gradients: dict[Output, Any] = collections.defaultdict(int)
        replaced: dict[Output, Tensor] = {}
        for term in group:
            for name, inflow in term.record.inflows:
                if shapes.get(name) != inflow.shard.shape:
                    raise NotRepeatableError("the loss is taken from a shard of the model's output")
                output = term.record.outputs.get(name[2]) if name[0] == term.record.path else None
                if output is not None and output.digest in carried:
                    replaced[name] = carried.pop(output.digest) / unit
                weight = self.terms.weight(inflow, term.stage) * term.share / unit
                whole = self._whole(inflow)
                gradients[name] += (
                    whole.to(torch.promote_types(whole.dtype, torch.float64)) * weight
                )
        return unit, gradients | replaced

    def _whole(self, inflow: Inflow) -> Tensor:
        """With zeros for what other ranks hold."""
        shard = dataclasses.replace(inflow.shard, partial=None)
        tensor = self._run.join([(0, shard)])
        return tensor.whole() if tensor.held else torch.zeros(shard.shape)


@contextlib.contextmanager
def _frozen_as_used(modules: Iterable[Module]) -> Iterator[None]:
    """A forward pass may move frozen weights, as a momentum encoder's. The ranks' had moved."""

    def restore(kept: Iterable[tuple[Tensor, Tensor]], *_: object) -> None:
        for weight, values in kept:
            weight.data = values.clone()

    with contextlib.ExitStack() as hooks:
        for module in modules:
            frozen = (each for each in module.parameters(recurse=False) if not each.requires_grad)
            if kept := [(weight, weight.detach().clone()) for weight in frozen]:
                hook = functools.partial(restore, kept)
                hooks.enter_context(module.register_forward_pre_hook(hook))
                hooks.callback(hook)
        yield


def _named(model: Module, prefix: str) -> list[tuple[str, Tensor]]:
    first_names: dict[int, tuple[str, Tensor]] = {}
    for path, parameter in plain.parameters(model):
        first_names.setdefault(id(parameter), (prefix + path, parameter))
    return list(first_names.values())


class _Outputs:
    """Of the modules at `paths`, as they were returned: they may be changed in place later."""

    def __init__(self, modules: dict[str, Module], paths: Collection[str]) -> None:
        self._modules = modules
        self._paths = {id(modules[path]): path for path in reversed(modules) if path in paths}
        self._calls = collections.Counter[str]()
        self.shapes: dict[Output, Shape] = {}
        self.edges: dict[Output, GradientEdge] = {}
        self.probes: dict[Output, Probe] = {}
        self.gradient_probes: dict[Output, Probe] = {}

    def of_call(self, root: str, args: Any, kwargs: Any) -> _Outputs:
        with contextlib.ExitStack() as hooks:
            for path in self._paths.values():
                hooks.enter_context(self._modules[path].register_forward_hook(self._keep))
            self._modules[root](*args, **kwargs)
        return self

    def _keep(self, module: Module, inputs: object, output: object) -> None:
        path = self._paths[id(module)]
        for place, leaf in leaves(output):
            name = path, self._calls[path], place
            self.shapes[name] = tuple(leaf.shape)
            if leaf.requires_grad:
                self.edges[name] = get_gradient_edge(leaf)
            if leaf.is_floating_point():
                _probe(self.probes, name, leaf)
                if leaf.grad_fn is not None:
                    leaf.register_hook(functools.partial(_probe, self.gradient_probes, name))
        self._calls[path] += 1


def _probe(probes: dict[Output, Probe], name: Output, tensor: Tensor | None) -> None:
    if tensor is not None:
        with _compat.unobserved():
            probes[name] = Probe.of(tensor)
