"""Steps the user's own optimizer class on whole tensors, from the ranks' weights and gradients."""

import collections
import copy
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..._comm import stacks
from ..._cuda.devices import gpus
from ..._patching import is_pytorchs
from ..journal import Recipe, States, Update
from ..run import Run, Sharded
from ..tensors import magnitude, roundoff
from . import tolerances
from .arithmetic import Arithmetic, NotRepeatableError, Precision
from .checker import Claim

State = dict[str, Any]
_Results = dict[str, tuple[Tensor, State]]  # of a step: each weight, with its state
_KERNEL_OPTIONS = ("fused", "foreach", "capturable")

# For optimizers that a framework applies in two halves, by class name. The function is given a
# group's options, a gradient and its state, and returns what `step` should see as the gradient.
FIRST_HALVES: dict[str, tuple[str, Callable[[dict[str, Any], Tensor, State], Tensor]]] = {}


def states_of(run: Run, tables: list[tuple[int, States]]) -> dict[str, State]:
    """A state is a `Sharded`, each rank's number, or None if its layout is unknown."""
    found: dict[str, dict[str, list[tuple[int, Any]]]] = {}
    for rank, table in tables:
        for key, state in table.items():
            for part, value in state.items() if (name := run.name(rank, key)) else ():
                found.setdefault(str(name), {}).setdefault(part, []).append((rank, value))

    def joined(values: list[tuple[int, Any]]) -> object:
        if any(value is None for _, value in values):
            return None
        if isinstance(values[0][1], list) and all(hasattr(v, "place") for v in values[0][1]):
            return run.join([(rank, shard) for rank, shards in values for shard in shards])
        return dict(values)

    return {name: {part: joined(v) for part, v in state.items()} for name, state in found.items()}


def identity_of(state: State) -> object:
    return {k: v.identity if isinstance(v, Sharded) else repr(v) for k, v in state.items()}


def as_sharded(value: object) -> Sharded | None:
    if not isinstance(value, dict):
        return value if isinstance(value, Sharded) and value.held else None
    if not all(isinstance(each, Tensor | int | float) for each in value.values()):
        return None
    return Sharded.of({rank: torch.tensor(float(each)) for rank, each in value.items()})


@dataclass
class Stepped:
    """The tensors that one optimizer stepped, on all ranks."""

    recipe: Recipe
    first: Update
    options: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def hidden(self) -> set[str]:
        """Those whose gradient the framework has already changed when it steps."""
        option, _ = FIRST_HALVES.get(self.recipe.kind.__name__, ("", None))
        return {name for name, options in self.options.items() if options.get(option)}

    def parts(self) -> list["Stepped"]:
        """PyTorch's optimizers step each tensor by itself, so one at a time need be in memory."""
        if not self.recipe.kind.__module__.startswith("torch.optim."):
            return [self]
        return [replace(self, options={name: own}) for name, own in self.options.items()]

    @property
    def site(self) -> str:
        """Of the class that the ranks stepped with."""
        code = getattr(inspect.unwrap(getattr(self.first.kind, "step", repr)), "__code__", None)
        return f"{stacks.short_name(code.co_filename)}:{code.co_firstlineno}" if code else ""


def by_optimizer(run: Run, number: int) -> list[Stepped]:
    found: dict[object, Stepped] = {}
    votes = collections.defaultdict[str, list[dict[str, Any]]](list)
    for rank, update in run.updates(number):
        kind = update.recipe.kind, repr(update.recipe.attributes.get("defaults"))
        stepped = found.setdefault(kind, Stepped(update.recipe, update))
        if update.obstacle or update.communicates:
            stepped.first = update
        for key in update.gradients:
            if name := run.name(rank, key):
                votes[name].append(update.options.get(key, {}))
                # A rank that differs from the others is at fault, whichever it is.
                ballots = list(map(repr, votes[name]))
                stepped.options[name] = votes[name][ballots.index(max(ballots, key=ballots.count))]
    return [stepped for stepped in found.values() if stepped.options]


class Reference:
    def __init__(self, examples: dict[type, dict[str, Any]], has_real_kernels: bool) -> None:
        """`examples` are the attributes of this process's own optimizers."""
        self._examples, self._has_real_kernels = examples, has_real_kernels
        self._own: dict[str, State] = {}  # `...` where the ranks' state was right, and is used
        self._left: dict[str, object] = {}  # the identity of the ranks' states after the last step

    def is_continued(self, name: str, before: State) -> bool:
        return name in self._own and self._left[name] == identity_of(before)

    def claims(
        self,
        number: int,
        stepped: Stepped,
        weights: tuple[dict[str, Sharded], dict[str, Sharded]],
        states: tuple[dict[str, State], dict[str, State]],
        gradients: dict[str, tuple[Tensor, Tensor]],
    ) -> list[Claim]:
        """Weights and states are before and after. Of each gradient there are two roundings."""
        start = {name: weights[0][name].whole() for name in stepped.options}
        given = {name: self._state(name, states[0].get(name, {}), stepped) for name in start}
        rough = self._step(stepped, start, given, {n: gradients[n][1] for n in start}, None)
        against = partial(self._claims, number, stepped, weights, states[1], (start, given), rough)
        if not stepped.hidden:
            claims = list(against(rough))
            if not any(claim.error for claim in claims):
                return claims  # against fp64 they would hold by the error that is allowed for
        try:
            wide = Precision(torch.float64)
            exact = self._step(stepped, start, given, {n: gradients[n][0] for n in start}, wide)
        except NotRepeatableError:  # some take nothing but fp32
            exact = rough
        return list(against(exact))

    def _claims(
        self,
        number: int,
        stepped: Stepped,
        weights: tuple[dict[str, Sharded], dict[str, Sharded]],
        states: dict[str, State],
        inputs: tuple[dict[str, Tensor], dict[str, State]],
        rough: _Results,
        exact: _Results,
    ) -> Iterator[Claim]:
        start, given = inputs
        site, shared = stepped.first.site, _shared_counters(given, exact)
        for name, (_, own) in exact.items():
            theirs = states.get(name, {})
            self._own[name], self._left[name] = own | shared, identity_of(theirs)
            for part, value in own.items() if name not in stepped.hidden else ():
                found = as_sharded(theirs.get(part))
                if found is None or part in shared or not isinstance(value, Tensor | int | float):
                    continue
                expected = torch.as_tensor(value)
                is_elementwise = _is_elementwise(expected, start[name], part)
                if found.shape != expected.shape or not (is_elementwise or expected % 1 == 0):
                    continue  # a lone fraction may be a statistic of the shard
                other = torch.as_tensor(rough[name][1].get(part, value))
                size = magnitude(expected)
                slack = tolerances.for_few_operations(size, found.dtype)
                slack += 4 * _lost(other, expected) + torch.finfo(found.dtype).tiny
                if is_elementwise:
                    slack += self._kernel_error(stepped, name) * size
                    self._own[name][part] = ...
                before = given[name].get(part)
                previous = before if isinstance(before, Tensor) else None
                yield Claim(
                    f"state.{name}.{part}", number, found, expected, slack, site, True, previous
                )
        for name, (expected, _) in exact.items():
            found = weights[1][name]
            slack = 2 * roundoff(found.dtype) * magnitude(expected)
            change = magnitude(expected - start[name])
            slack += tolerances.for_few_operations(change, found.dtype)
            slack += self._kernel_error(stepped, name) * change
            slack += 4 * _lost(rough[name][0], expected) + weights[0][name].spread()
            yield Claim(f"param.{name}", number, found, expected, slack, site, True, start[name])

    def _kernel_error(self, stepped: Stepped, name: str) -> float:
        """PyTorch's optimizers work out their factors in Python, unless they are fused."""
        options = stepped.options[name]
        is_plain = is_pytorchs(stepped.first.kind.__module__) and not options.get("fused")
        return tolerances.for_fp32_betas(options) if self._has_real_kernels and not is_plain else 0

    def _state(self, name: str, theirs: State, stepped: Stepped) -> State:
        def taken(part: str) -> object:
            value = theirs.get(part)
            if value is None:
                raise NotRepeatableError(f"the layout of the state {part} of {name} is unknown")
            return value.whole() if isinstance(value, Sharded) else next(iter(value.values()))

        if name in stepped.hidden:
            return self._own.get(name, {})
        if self.is_continued(name, theirs):
            return {k: taken(k) if own is ... else own for k, own in self._own[name].items()}
        return {part: taken(part) for part in theirs}

    def _step(
        self,
        stepped: Stepped,
        weights: dict[str, Tensor],
        states: dict[str, State],
        gradients: dict[str, Tensor],
        precision: Precision | None,
    ) -> _Results:
        """In the tensors' own types, or else in `precision`."""
        tensors, groups = {}, dict[str, dict[str, Any]]()
        for name, options in stepped.options.items():
            dtype = precision.dtype if precision else weights[name].dtype
            tensor = tensors[name] = torch.nn.Parameter(weights[name].to(dtype, copy=True))
            tensor.grad = gradients[name].to(dtype, copy=True)
            plain = options | {key: False for key in _KERNEL_OPTIONS if key in options}
            groups.setdefault(repr(options), {**copy.deepcopy(plain), "params": []})
            groups[repr(options)]["params"].append(tensor)
        try:
            optimizer = self._optimizer(stepped.recipe, list(groups.values()))
            for name, tensor in tensors.items():
                optimizer.state[tensor] = {
                    part: _copied(value, tensor, part) for part, value in states[name].items()
                }
            with Arithmetic(precision) if precision else torch.no_grad(), torch.no_grad():
                for name in stepped.hidden:
                    first_half, tensor = (
                        FIRST_HALVES[stepped.recipe.kind.__name__][1],
                        tensors[name],
                    )
                    assert tensor.grad is not None
                    tensor.grad = first_half(
                        stepped.options[name], tensor.grad, optimizer.state[tensor]
                    )
                with gpus.holding_nothing():  # an offloaded optimizer insists on the CPU
                    optimizer.step()
        except Exception as error:
            what = f"{stepped.recipe.kind.__name__} fails on whole tensors"
            raise NotRepeatableError(f"{what}: {type(error).__name__}: {error}") from error
        return {name: (each.detach(), optimizer.state[each]) for name, each in tensors.items()}

    def _optimizer(self, recipe: Recipe, groups: list[dict[str, Any]]) -> Optimizer:
        """Its constructor's arguments are unknown, and may be a framework's."""
        kind = type(recipe.kind.__name__, (recipe.kind,), {"__del__": lambda self: None})
        optimizer: Optimizer = object.__new__(kind)
        attributes = self._examples.get(recipe.kind, {}) | copy.deepcopy(recipe.attributes)
        vars(optimizer).update(attributes)
        Optimizer.__init__(optimizer, groups, attributes.get("defaults", {}))
        return optimizer


def _lost(rough: Tensor, exact: Tensor) -> float:
    return 0.0 if rough is exact else magnitude(rough - exact)


def _shared_counters(before: dict[str, State], after: _Results) -> State:
    """DeepSpeed's FusedAdam counts a group's steps in the state of whichever tensor comes last."""
    gains = collections.defaultdict[str, dict[bool, int]](dict)
    for name, (_, state) in after.items():
        for part, count in state.items():
            if isinstance(count, int):
                gains[part][count > before[name].get(part, 0)] = count
    return {part: counts[True] for part, counts in gains.items() if len(counts) == 2}


def _is_elementwise(state: Tensor, weight: Tensor, part: str) -> bool:
    """A weight may itself be a lone number, as a temperature is."""
    return state.dim() > 0 or (not weight.dim() and part != "step")


def _copied(value: object, weight: Tensor, part: str) -> object:
    if not isinstance(value, Tensor):
        return copy.deepcopy(value)
    if not _is_elementwise(value, weight, part) or not value.is_floating_point():
        return value.clone()
    dtype = weight.dtype
    # A state that is finer or coarser than its weight stays so in the run's own types.
    return value.to(dtype if torch.float64 in (dtype, value.dtype) else value.dtype, copy=True)
