"""Dropout is switched off. Other random numbers are written down, to be used again."""

from __future__ import annotations

import contextlib
import functools
import inspect
import zlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ... import _compat
from ..._cuda.generators import generator_of
from ..._patching import wrap, wrap_builtin
from ..spool import identify
from . import sites

if TYPE_CHECKING:
    from .observer import Observer

_DROPOUTS = "dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout"
_DROPOUT_POSITION = 4  # among the arguments of scaled_dot_product_attention
_DRAWS = frozenset(
    """bernoulli binomial cauchy exponential geometric log_normal multinomial normal poisson rand
    rand_like randint randint_like randn randn_like random randperm uniform""".split()  # noqa: SIM905
).union(_compat.INNER_DRAWS)


@functools.cache
def is_draw(op: _compat.Operator) -> bool:
    return op.overloadpacket.__name__.removesuffix("_") in _DRAWS


@functools.cache
def may_draw_inside(op: _compat.Operator) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags and not is_draw(op)


def _identity(values: Tensor) -> object:
    """Of a draw that has just been made. Two small masks may well be equal."""
    return identify(values), identify(generator_of(values).get_state())


class Randomness:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._drawn: list[set[str]] = [set(), set()]  # digests: of the last step, and of this
        self._replaced: dict[object, Tensor] = {}  # what this step's passes were fed in their place
        self._chosen, self._is_random = 0, False  # as a step's, since the last backward pass

    def install(self) -> None:
        for name in _DROPOUTS.split():
            wrap(torch.nn.functional, name, self._no_dropout)
        wrap(torch.nn.functional, "scaled_dot_product_attention", self._attention)
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
            wrap_builtin(_compat.KERNELS_OF_LAYERS, name, self._recurrence)

    def note_choice(self, value: bytes | None = None) -> None:
        """Of a random number that the rerun is not given. Without `value`, none is its like."""
        self._is_random |= value is None
        self._chosen = zlib.crc32(value or b"", self._chosen)

    def begin_backward(self) -> None:
        """Only now is it known which step they were drawn for."""
        step = self._observer.step
        if self._chosen:
            step.chosen = zlib.crc32(self._chosen.to_bytes(4, "big"), step.chosen)
        step.is_random |= self._is_random
        self.forget_choices()

    def forget_choices(self) -> None:
        self._chosen, self._is_random = 0, False

    @contextlib.contextmanager
    def noticing_draws(self, op: _compat.Operator, like: Tensor) -> Iterator[None]:
        """Around a kernel that may draw without showing it, as RReLU's does."""
        with _compat.unobserved():
            before = generator_of(like).get_state()
        yield
        with self._observer.aside():
            if not generator_of(like).get_state().equal(before):
                self.note_choice()
                if current := self._observer.passes.current:
                    current.record.obstacle = f"{op.name()} draws random numbers out of sight"

    def end_step(self) -> None:
        self._drawn, self._replaced = [self._drawn[1], set()], {}

    def drew(self, op: _compat.Operator, values: Tensor, is_in_place: bool) -> Tensor:
        observer = self._observer
        if observer.backward.is_running or observer.optimizers.calls:
            if self._replaced and (fed := self._replaced.get(_identity(values))) is not None:
                values = values.copy_(fed) if is_in_place else fed.clone()  # in a recomputation
            self._remember(values)
            for call in observer.optimizers.calls:
                call.update.obstacle = "the optimizer draws random numbers"
            return values
        if observer.has_begun_training():  # earlier ones start the weights
            fed = observer.feeds.draw(op.name(), values, may_grow=not is_in_place)
            if fed is not values:
                self._replaced[_identity(values)] = fed.clone()
            values = values.copy_(fed) if is_in_place and fed is not values else fed
            self._remember(values)
            if observer.passes.current is not None:
                observer.passes.current.record.draws.append(observer.spool.put(values))
        return values

    def drop_as_on_the_cpu(self, values: Tensor, rate: float) -> tuple[Tensor, Tensor]:
        """For dropout that bypasses torch.nn.functional. CUDA's kernel would not show its draw."""
        kept = torch.empty_like(values).bernoulli_(1 - rate)
        with self._observer.aside():
            self.drew(torch.ops.aten.bernoulli_.float, kept, is_in_place=True)
        return values * (kept / (1 - rate)), kept.bool()

    def _remember(self, values: Tensor) -> None:
        observer, digest = self._observer, identify(values).digest
        if not observer.backward.is_running:
            self._drawn[1].add(digest)
        elif observer.was_grad_enabled:  # so a forward pass is being done again
            observer.step.recomputed_draws += 1
            if not any(digest in drawn for drawn in self._drawn):
                observer.step.redrawn_at = observer.step.redrawn_at or sites.script_line()

    def _no_dropout(self, original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        call = inspect.signature(original).bind(*args, **kwargs)
        call.apply_defaults()
        given = call.arguments
        if not given["training"] or not given["p"] or not isinstance(given["input"], Tensor):
            return original(*args, **kwargs)
        self._leave_out(given["p"], given["input"])
        return given["input"] if given["inplace"] else given["input"].clone()

    def _attention(self, original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        query = args[0] if args else kwargs["query"]
        if len(args) > _DROPOUT_POSITION:
            self._leave_out(args[_DROPOUT_POSITION], query)
            args = (*args[:_DROPOUT_POSITION], 0.0, *args[_DROPOUT_POSITION + 1 :])
        self._leave_out(kwargs.pop("dropout_p", 0), query)
        return original(*args, **kwargs)

    def _recurrence(self, original: Callable[..., Any], values: Tensor, *args: Any) -> Any:
        """Its one float is the rate, and whether it trains comes next."""
        at = next((at for at, each in enumerate(args) if isinstance(each, float)), None)
        if at is None:
            return original(values, *args)
        self._leave_out(args[at] * args[at + 1], values)
        return original(values, *args[:at], 0.0, *args[at + 1 :])

    def _leave_out(self, rate: float, values: Tensor) -> None:
        """Still draws, to learn whether a recomputation would have had the same mask."""
        if rate > 0:
            self._observer.note("--oracle switched dropout off")
            if self._observer.is_watching() and not _compat.is_tracing():
                with self._observer.aside():
                    self._remember(
                        torch.rand(2, dtype=torch.float64, generator=generator_of(values))
                    )
