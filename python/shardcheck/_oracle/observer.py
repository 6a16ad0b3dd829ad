"""Follows training in the same way on the ranks and in the single process."""

import collections
import enum
import math
import re
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules.module import (
    register_module_forward_hook,
    register_module_forward_pre_hook,
)
from torch.optim import Optimizer

from .._comm import stacks
from .._comm.network import Network
from .._compat import WRAPPERS
from .._patching import wrap
from .record import NO_MOMENTS, RankRecord, moments_of

_WRAPPERS = re.compile(rf"^(module\.)+|{WRAPPERS}")
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")
DECLARED = -1  # the instance of a tensor given to shardcheck.shard
_DROPOUT_POSITION = 4  # among the arguments of scaled_dot_product_attention


class Phase(enum.Enum):
    WEIGHTS = enum.auto()  # as the forward pass uses them
    UNCLIPPED = enum.auto()
    NORM = enum.auto()
    GRADIENTS = enum.auto()  # as the optimizer gets them
    UPDATE = enum.auto()


class Observer(ABC):
    def __init__(self, network: Network, last_step: int) -> None:
        self.network = network
        self.last_step = last_step
        self.record = RankRecord()
        self.step = 1
        self.clip_count = 0  # in this step
        self.names: dict[Tensor, str] = {}
        self._modules: weakref.WeakSet[Module] = weakref.WeakSet()
        self._models = weakref.WeakKeyDictionary[Module, dict[str, Tensor]]()
        self._model_count = 0  # ever seen: the garbage collector must have no say in names
        self._weights_seen: set[int] = set()  # the models that have run in this step
        self._passes: collections.Counter[str] = collections.Counter()  # over loaders, by site

    @abstractmethod
    def observe(self, phase: Phase, tensors: dict[str, Tensor]) -> None: ...

    @abstractmethod
    def load(self, key: tuple[str, int], start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """The batches of one pass over a DataLoader. `start` makes the loader's own iterator."""

    @abstractmethod
    def declare(
        self, name: str, tensor: Tensor, step: int, shape: Sequence[int] | None, offset: int
    ) -> None: ...

    @abstractmethod
    def declare_batch(self, tensors: tuple[Tensor, ...], dp_rank: int) -> None: ...

    @abstractmethod
    def declare_reference(self, train: Callable[[Iterator[Any]], object]) -> None: ...

    @abstractmethod
    def finish(self) -> None: ...

    def install(self) -> None:
        register_module_forward_pre_hook(self._before_forward)
        register_module_forward_hook(self._after_forward, with_kwargs=True)
        clip = wrap(torch.nn.utils.clip_grad, "clip_grad_norm_", self._clip)
        torch.nn.utils.clip_grad_norm_ = clip
        wrap(torch.utils.data.DataLoader, "__iter__", self._iterate)
        for name in _DROPOUTS:
            wrap(torch.nn.functional, name, self._no_dropout)
        wrap(torch.nn.functional, "scaled_dot_product_attention", self._attention)

    def before_step(self, optimizer: Optimizer, has_closure: bool) -> None:
        parameters = _parameters_of(optimizer)
        if has_closure:
            self.record.obstacle = "the optimizer is stepped with a closure"
        elif any(p.grad is not None and p not in self.names for p in parameters):
            self.record.obstacle = "the optimizer steps tensors that are no module's parameters"
        self.record.learning_rates[self.step] = [
            float(group.get("lr") or 0) for group in optimizer.param_groups
        ]
        self._observe(Phase.GRADIENTS, self._gradients(parameters))

    def after_step(self, optimizers: list[Optimizer]) -> None:
        """`optimizers` starts with the outermost."""
        tensors = {}
        stepped = [p for p in _parameters_of(optimizers[0]) if p in self.names]
        for optimizer in optimizers:
            for parameter in (p for p in stepped if p.grad is not None):
                for key, value in optimizer.state.get(parameter, {}).items():
                    if isinstance(value, Tensor):
                        tensors[f"state.{self.names[parameter]}.{key}"] = value
        tensors |= {f"param.{self.names[p]}": p for p in stepped if p.grad is not None}
        self._observe(Phase.UPDATE, tensors)
        self.record.steps = self.step
        self.step += 1
        self.clip_count = 0
        self._weights_seen.clear()

    def _observe(self, phase: Phase, tensors: dict[str, Tensor]) -> None:
        if tensors and self.step <= self.last_step:
            with torch.no_grad():
                self.observe(phase, tensors)

    def _gradients(self, parameters: Sequence[Tensor]) -> dict[str, Tensor]:
        named = (p for p in parameters if p in self.names)
        return {f"grad.{self.names[p]}": p.grad for p in named if p.grad is not None}

    def _before_forward(self, module: Module, inputs: tuple[Any, ...]) -> None:
        if module not in self._modules:
            self._name_parameters(module)
        if module not in self._models or not torch.is_grad_enabled():
            return
        if id(module) not in self._weights_seen:
            self._weights_seen.add(id(module))
            self._observe(Phase.WEIGHTS, self._models[module])

    def _after_forward(self, module: Module, args: object, kwargs: object, output: object) -> None:
        if module in self._models and torch.is_grad_enabled() and self.step <= self.last_step:
            self.saw_pass(module, (args, kwargs), output)
        if isinstance(output, Tensor) and output.requires_grad:
            self.record.types.add(output.dtype)

    def _name_parameters(self, model: Module) -> None:
        """A model is a module that is called before any module that contains it."""
        self._modules.update(model.modules())
        prefix = f"{self._model_count + 1}:" if self._model_count else ""
        own: dict[str, Tensor] = {}
        for name, parameter in model.named_parameters():
            if parameter not in self.names:
                self.names[parameter] = prefix + _WRAPPERS.sub("", name)
                self.record.shapes[self.names[parameter]] = list(parameter.shape)
                own[f"param.{self.names[parameter]}"] = parameter
        if own:
            self._models[model] = own
            self._model_count += 1

    def saw_pass(self, model: Module, inputs: object, output: object) -> None:
        earlier = self.record.inputs.get(self.step, NO_MOMENTS)
        self.record.inputs[self.step] = moments_of(inputs, earlier)

    def _clip(
        self,
        original: Callable[..., Tensor],
        parameters: Tensor | Iterable[Tensor],
        max_norm: float,
        *a: Any,
        **k: Any,
    ) -> Tensor:
        parameters = [parameters] if isinstance(parameters, Tensor) else list(parameters)
        if math.isinf(max_norm):  # only a way to measure, perhaps a shard's part of the norm
            return original(parameters, max_norm, *a, **k)
        self.clip_count += 1
        self._observe(Phase.UNCLIPPED, self._gradients(parameters))
        norm = original(parameters, max_norm, *a, **k)
        self._observe(Phase.NORM, {"grad_norm": norm.clone()})
        return norm

    def instance(self, phase: Phase) -> int:
        """Tells apart the times at which one step sees a tensor."""
        if phase in (Phase.UNCLIPPED, Phase.NORM):
            return self.clip_count
        return 1 if phase is Phase.WEIGHTS else 0

    def _iterate(self, original: Callable[..., Iterator[Any]], loader: object) -> Iterator[Any]:
        site = stacks.describe(stacks.live_frames(sys._getframe())).get("site", "")
        self._passes[site] += 1
        return self.load((site, self._passes[site]), lambda: original(loader))

    def _no_dropout(
        self, original: object, input: Tensor, p: float = 0.5, *a: Any, **k: Any
    ) -> Tensor:
        self._note_dropout(p)
        return input

    def _attention(self, original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        if len(args) > _DROPOUT_POSITION:
            self._note_dropout(args[_DROPOUT_POSITION])
            args = (*args[:_DROPOUT_POSITION], 0.0, *args[_DROPOUT_POSITION + 1 :])
        self._note_dropout(kwargs.pop("dropout_p", 0))
        return original(*args, **kwargs)

    def _note_dropout(self, rate: float) -> None:
        if rate > 0:
            self.network.link.note("--oracle switched dropout off")


def _parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
