"""The steps of torch.optim optimizers, in which every framework here ends."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.weak import WeakIdKeyDictionary

from ... import _compat
from ..._comm.calls import Call
from ..._patching import wrap
from ..journal import Key, Recipe, Shards, States, Update
from ..tensors import is_dtensor, local_part
from . import sites
from .layouts import Piece

if TYPE_CHECKING:
    from .observer import Observer

_SCHEDULED = ("lr", "betas", "momentum")
# Of `step`. Fused optimizers unscale by themselves, and may be handed their gradients.
_KNOWN_ARGUMENTS = ("closure", "div_scale", "scale", "grads", "output_params", "grad_norms")
_NOT_OPTIONS = ("params", "param_names")
_NOT_ATTRIBUTES = ("param_groups", "state", "step", "zero_grad", "grad_scale", "found_inf")


@dataclass
class _Call:
    optimizer: Optimizer
    update: Update
    tensors: list[tuple[Tensor, list[Piece]]]
    evaluations: int = 0  # of its closure
    inner: set[Key] | None = None  # what the optimizers that it stepped have taken care of

    def is_given_gradients(self, calls: Sequence[Call]) -> bool:
        """Whether a reduction is of gradients that still differ, and not of a few statistics."""
        gradients = (local_part(t.grad) for t, _ in self.tensors if t.grad is not None)
        storages = {_compat.storage_id(each) for each in gradients if not each.is_sparse}
        sources = [source for call in calls if "reduce" in call.op for source in call.sources]
        total = sum(local_part(tensor).numel() for tensor, _ in self.tensors)
        return any(each.storage in storages or each.tensor.numel() >= total > 1 for each in sources)


def _is_data(value: object) -> bool:
    if isinstance(value, list | tuple | set):
        return all(map(_is_data, value))
    if isinstance(value, dict):
        return _is_data(list(value.items()))
    if isinstance(value, Tensor):
        return value.numel() == 1 and not value.requires_grad
    return value is None or isinstance(value, bool | int | float | str | torch.dtype)


def _data(values: dict[str, Any], without: Iterable[str]) -> dict[str, Any]:
    kept = {name: v for name, v in values.items() if name not in without and _is_data(v)}
    return dict(_compat.tree_map_only(Tensor, Tensor.clone, kept))


class Optimizers:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self.calls: list[_Call] = []  # one optimizer may step another
        self.all = WeakIdKeyDictionary()  # whether each was loaded since its last step
        self.examples: dict[type, dict[str, Any]] = {}  # attributes that no journal can hold
        self._handed_over: dict[Key, tuple[Recipe, dict[str, Any], list[dict[str, Any]]]] = {}

    def install(self) -> None:
        register_optimizer_step_pre_hook(self._before)
        register_optimizer_step_post_hook(self._after)
        wrap(Optimizer, "__init__", self._create)
        wrap(Optimizer, "load_state_dict", self._load)

    def hand_over(self, optimizer: Optimizer) -> None:
        """The reference is this optimizer, whatever a framework makes of it."""
        groups = [_data(group, _NOT_OPTIONS) for group in optimizer.param_groups]
        for group, options in zip(optimizer.param_groups, groups, strict=True):
            for key in filter(None, map(self._observer.models.key_of, group["params"])):
                self._handed_over[key] = self._recipe(optimizer), options, groups

    def step_by_hand(self) -> None:
        """The script is about to change weights without an optimizer."""
        observer = self._observer
        update = Update(object, Recipe(object, {}), sites.script_line())
        update.obstacle = "the script updates its weights without a torch.optim optimizer"
        models = [observer.models.all[number] for number in observer.summary.models]
        parameters = {p: None for model in models for _, p in observer.models.parameters(model)}
        self._note_inputs(update, [(p, observer.layouts.of_stepped(p)) for p in parameters])
        observer.step.updates.append(update)

    def _recipe(self, optimizer: Optimizer) -> Recipe:
        own = vars(optimizer).items()
        kept = {k: v for k, v in own if k not in _NOT_ATTRIBUTES and not k.endswith("hooks")}
        self.examples[type(optimizer)] = kept
        return Recipe(type(optimizer), _data(kept, ()))

    def _create(
        self, original: Callable[..., None], self_: Optimizer, /, *a: Any, **k: Any
    ) -> None:
        original(self_, *a, **k)
        self.all[self_] = False

    def _load(self, original: Callable[..., None], self_: Optimizer, /, *a: Any, **k: Any) -> None:
        self.all[self_] = True
        original(self_, *a, **k)

    def _before(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = _Call(optimizer, Update(object, Recipe(object, {}), ""), [])
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        is_super = any(each.optimizer is optimizer for each in self.calls)
        if not is_super and callable(closure) and not self.calls:
            self._observer.end_finished_step()
        self.calls.append(call)
        if is_super:
            return None
        if not callable(closure):
            self._begin(call, kwargs)
            return None

        def evaluate() -> object:
            calls, self.calls = self.calls, []
            try:
                with self._observer.paused(call.evaluations > 0):
                    return closure()
            finally:
                self.calls = calls
                call.evaluations += 1
                if call.evaluations == 1:
                    self._begin(call, kwargs)

        return args[:1] + args[2:], kwargs | {"closure": evaluate}

    def _begin(self, call: _Call, kwargs: dict[str, Any]) -> None:
        observer, optimizer = self._observer, call.optimizer
        if not observer.is_watching() or getattr(optimizer, "found_inf", False):
            return
        with observer.aside():
            update = call.update = Update(
                type(optimizer), self._recipe(optimizer), sites.script_line()
            )
            update.was_loaded, self.all[optimizer] = self.all.get(optimizer, False), False
            given = kwargs.get("scale" if kwargs.get("grads") else "div_scale", -1)
            divisor = getattr(optimizer, "grad_scale", None) or given
            update.divisor = float(divisor) if divisor > 0 else 1.0
            if extra := [k for k, v in kwargs.items() if v and k not in _KNOWN_ARGUMENTS]:
                update.obstacle = f"{type(optimizer).__name__}.step is given {extra[0]}"
            for group in optimizer.param_groups:
                options = _data(group, _NOT_OPTIONS)
                for tensor in group["params"]:
                    call.tensors.append((tensor, observer.layouts.of_stepped(tensor)))
                    for piece in call.tensors[-1][1]:
                        update.options[piece.key] = self._options(update, piece.key, options)
                        if tensor.grad is None and not tensor.requires_grad:
                            observer.step.frozen.add(piece.key)
            self._note_inputs(update, call.tensors)
            if handed := _compat.tree_leaves(kwargs.get("grads") or []):
                update.gradients = {}
                for (_, pieces), gradient in zip(call.tensors, handed, strict=True):
                    observer.layouts.add(update.gradients, pieces, gradient)
            update.states_before = self._states(call)
            observer.before_update(optimizer, call.tensors)

    def _options(self, update: Update, key: Key, live: dict[str, Any]) -> dict[str, Any]:
        """A script may change any option, but a framework must not move a tensor between groups."""
        if key not in self._handed_over:
            return live
        recipe, own, groups = self._handed_over[key]
        if recipe.kind is not update.recipe.kind:
            update.recipe = recipe
        others = [*groups, recipe.attributes.get("defaults", {})]
        kept = {
            name: value
            for name, value in own.items()
            if name not in _SCHEDULED and any(g.get(name) == live.get(name) for g in others)
        }
        return own | live | kept

    def _note_inputs(self, update: Update, tensors: list[tuple[Tensor, list[Piece]]]) -> None:
        update.gradients = self.gradients(tensors)
        for tensor, pieces in tensors:
            self._observer.layouts.add(update.before, pieces, tensor)

    def gradients(self, tensors: Iterable[tuple[Tensor, list[Piece]]]) -> Shards:
        shards: Shards = {}
        for tensor, pieces in tensors:
            if tensor.grad is not None:
                self._observer.layouts.add(shards, pieces, tensor.grad)
                self._observer.operations.note_writer("grad", pieces, tensor.grad)
        return shards

    def _states(self, call: _Call) -> States:
        layouts, states = self._observer.layouts, States()
        for tensor, pieces in call.tensors if self._observer.needs_states() else ():
            is_whole = len(pieces) == 1 and tuple(tensor.shape) == pieces[0].shape
            for name, value in call.optimizer.state.get(tensor, {}).items():
                shards: Shards = {}
                if isinstance(value, Tensor) and value.dim() > 0:
                    if value.shape == tensor.shape and is_dtensor(value) == is_dtensor(tensor):
                        layouts.add(shards, pieces, value)
                    elif is_whole and is_dtensor(value) == is_dtensor(tensor):
                        shards[pieces[0].key] = [layouts.shard(value)]
                    self._observer.operations.note_writer(f"state.{name}", pieces, value)
                    value = None
                elif isinstance(value, Tensor):
                    value = local_part(value).clone()
                for piece in pieces:
                    own = states.setdefault(piece.key, {})
                    if piece.key not in shards:
                        own[name] = value if _is_data(value) else None
                    elif isinstance(earlier := own.setdefault(name, []), list):
                        earlier += shards[piece.key]
        return states

    def _after(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        call, observer = self.calls.pop(), self._observer
        update = call.update
        if call.inner is not None:
            # What a wrapper does besides, such as a broadcast, shows in the next working weights.
            own = set() if update.communicates else update.gradients.keys() - call.inner
            call.tensors = [(t, ps) for t, ps in call.tensors if any(p.key in own for p in ps)]
            for table in (update.options, update.gradients, update.before, update.states_before):
                for key in table.keys() - own:
                    del table[key]
        if self.calls and (call.tensors or call.inner is not None):
            self.calls[-1].inner = {
                *(self.calls[-1].inner or ()),
                *(call.inner or ()),
                *update.before,
            }
        if not call.tensors:
            if not self.calls and not observer.is_watching():
                observer.count_unwatched_update()
            return
        with observer.aside():
            for tensor, pieces in call.tensors:
                observer.layouts.add(update.after, pieces, tensor)
                observer.operations.note_writer("param", pieces, tensor)
            update.states_after = self._states(call)
            if call.evaluations > 1:
                update.obstacle = f"{type(optimizer).__name__} evaluates its closure more than once"
            observer.after_update(update, call.tensors)
