"""Sees every tensor operation: passes labels on, picks the generator, and watches for races."""

import functools
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage

from .. import _compat
from .._comm.network import Network
from .._patching import replace, wrap
from .any_type import run_in_any_type
from .devices import HOST, PINNED, Place, gpus, is_gpu, label, place_in, storage_of
from .generators import drawing_on_cuda
from .host_arrays import watched
from .placement import request
from .streams import streams

# These look at shapes and types, never at values.
_IMITATORS = frozenset(
    """empty_like zeros_like ones_like full_like rand_like randn_like randint_like new_empty
    new_empty_strided new_zeros new_ones new_full""".split()  # noqa: SIM905
).union([_compat.ZEROS_LIKE_FOR_FORWARD_AD])
_IDLE_OPS = frozenset(
    """view_as expand_as reshape_as set_ is_same_size is_set_to is_pinned
    record_stream""".split()  # noqa: SIM905
).union(_compat.SHAPE_ONLY_OPS)
# Collectives reach the process group, which does its own checking.
_CALLS = ("c10d", _compat.FUNCTIONAL_COLLECTIVES)
_COPIES = ("copy_", _compat.COPY_EACH)
_TAKES_HOST_TENSORS = re.compile("copy_$|index|padded|ctc|split")


class _Argument(NamedTuple):
    position: int
    name: str
    is_written: bool


class _Facts(NamedTuple):
    name: str
    arguments: list[_Argument]  # its tensors
    uses_values: bool
    makes_tensors: bool
    draws: bool
    holds_host: bool  # until its result is known
    may_mix: bool


class _Use(NamedTuple):
    tensor: Tensor
    is_written: bool
    storage: UntypedStorage | None
    place: Place


@functools.cache
def _facts(op: _compat.Operator) -> _Facts | None:
    """None if it neither uses nor makes any memory."""
    if not isinstance(op, _compat.Operator) or op.namespace == "profiler":
        return None
    name = op.overloadpacket.__name__
    if name in _IDLE_OPS or op.is_view or torch.Tag.inplace_view in op.tags:
        return None
    written = _compat.written_arguments(op)
    arguments = [
        _Argument(position, argument.name, argument.name in written)
        for position, argument in enumerate(_compat.arguments_of(op))
        if "Tensor" in str(argument.type)
    ]
    needs_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags}
    return _Facts(
        name,
        arguments,
        uses_values=name not in _IMITATORS and op.namespace not in _CALLS,
        makes_tensors=not written or _compat.returns_new_tensors(op),
        draws=torch.Tag.nondeterministic_seeded in op.tags,
        holds_host=bool(needs_values),
        may_mix=bool(_TAKES_HOST_TENSORS.search(name)) or op.namespace != "aten",
    )


def _uses(facts: _Facts, args: Sequence[object], kwargs: dict[str, object]) -> list[_Use]:
    uses = []
    for position, name, is_written in facts.arguments:
        value = args[position] if position < len(args) else kwargs.get(name)
        for item in value if isinstance(value, list | tuple) else (value,):
            if isinstance(item, Tensor):
                storage = storage_of(item)
                uses.append(_Use(item, is_written, storage, place_in(storage)))
    return uses


def _run(op: _compat.Operator, args: Sequence[object], kwargs: dict[str, object]) -> object:
    """A subclass's `__torch_function__` has had its turn, and must not get a second."""
    with _compat.without_subclass_functions():
        return run_in_any_type(op, args, kwargs)


def _subclasses(types: Sequence[type[Tensor]]) -> set[str]:
    return {kind.__name__ for kind in types if kind.__torch_dispatch__ is not _compat.NO_DISPATCH}


def _touch(network: Network, facts: _Facts, uses: list[_Use]) -> None:
    if network.in_flight and facts.uses_values:
        for use in uses:
            network.touch(use.tensor, use.is_written)


def run_and_touch(
    network: Network,
    op: _compat.Operator,
    types: Sequence[type[Tensor]],
    args: Sequence[object],
    kwargs: dict[str, object],
) -> object:
    """For a dispatch mode. The network finds the races with its calls."""
    if not gpus.are_in_use and not network.in_flight:
        return _run(op, args, kwargs)
    subclasses = _subclasses(types)
    if subclasses and not subclasses & _compat.TENSORS_WITHOUT_DATA:
        return NotImplemented  # such as DTensor, whose own operations then come here
    if not subclasses and (facts := _facts(op)) is not None:
        _touch(network, facts, _uses(facts, args, kwargs))
    return _run(op, args, kwargs)


def _waits_for_gpu(facts: _Facts, uses: list[_Use], args: Sequence[object]) -> bool:
    """Whether an operation on a GPU holds the host until the current stream has run it."""
    if facts.name in _COPIES:
        on_host = [use for use in uses if not is_gpu(use.place)]
        is_asynchronous = len(args) > 2 and args[2]
        to_pageable = any(use.is_written and use.place == HOST for use in on_host)
        return bool(on_host) and (not is_asynchronous or to_pageable)
    if facts.uses_values and request.place is not None and uses:
        return request.blocks and is_gpu(request.place) != is_gpu(uses[0].place)
    if "index" in facts.name:  # by a mask, or by indices that must be copied first
        return any(u.tensor.dtype == torch.bool or u.place == HOST for u in uses[1:])
    return facts.holds_host


class _Operations(_compat.DispatchMode):
    supports_higher_order_operators = True

    def __init__(self, network: Network) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.network = network

    def _dispatch(
        self,
        op: _compat.Operator,
        types: Sequence[type[Tensor]],
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if not gpus.are_in_use or _subclasses(types) or (facts := _facts(op)) is None:
            return run_and_touch(self.network, op, types, args, kwargs)
        uses = _uses(facts, args, kwargs)
        is_ahead = self.network.is_ahead and any(is_gpu(use.place) for use in uses)
        if is_ahead and _waits_for_gpu(facts, uses, args):
            self.network.catch_up()  # a GPU's host would stop here too
        _touch(self.network, facts, uses)

        source = self._source(facts, uses)
        place = source if request.place is None else request.place
        if facts.draws and is_gpu(place):
            with drawing_on_cuda():
                result = _run(op, args, kwargs)
        else:
            result = _run(op, args, kwargs)
        made = _label(facts, uses, result, place)
        self._keep_order(
            facts, (uses if facts.uses_values else []) + made, is_gpu(source) or is_gpu(place)
        )
        if uses and (is_gpu(source) or is_gpu(place)) and _waits_for_gpu(facts, uses, args):
            streams.current().synchronize()
        return result

    def _source(self, facts: _Facts, uses: list[_Use]) -> Place:
        places = [use.place for use in uses if use.place is not None]
        if not places:  # autograd makes the gradients that no operation gave
            return None if uses or _compat.current_autograd_node() is None else gpus.current
        if (place := max(places)) < 0:
            return HOST
        if (
            min(places) < 0
            and not facts.may_mix
            and any(use.place in (HOST, PINNED) and use.tensor.dim() for use in uses)
        ):
            gpus.note_mixing(f"a CPU tensor meets a CUDA tensor in {facts.name}")
        return place

    def _keep_order(self, facts: _Facts, uses: list[_Use], is_on_gpu: bool) -> None:
        name = "a copy" if facts.name in _compat.COPIES else facts.name
        for tensor, is_written, _, place in uses:
            _note_access(self.network, tensor, place, is_written, name, is_on_gpu)


def _note_access(
    network: Network, tensor: Tensor, place: Place, writes: bool, op: str, is_on_gpu: bool
) -> None:
    if network.races and (place == PINNED or (streams.are_several and is_gpu(place))):
        queue = streams.current().queue if is_on_gpu else streams.order.host
        network.races.access(tensor, queue, writes, op, keeps_memory=streams.is_pytorchs_choice())


def _label(facts: _Facts, uses: list[_Use], result: object, place: Place) -> list[_Use]:
    """Labels the results that have none. Returns the new ones that hold values."""
    if place is None:
        return []
    for use in uses:
        if use.is_written and use.place is None and is_gpu(place):
            label(use.storage, place, is_new=False)
    made = []
    results = result if isinstance(result, list | tuple) else (result,)
    for tensor in results if facts.makes_tensors else ():
        if isinstance(tensor, Tensor) and place_in(storage := storage_of(tensor)) is None:
            label(storage, place, is_new=True)
            if "empty" not in facts.name:
                made.append(_Use(tensor, True, storage, place))
    return made


# Set afterwards: PyTorch guards what the class body defines, and so imports Dynamo, which is slow.
replace(_Operations, "__torch_dispatch__", _Operations._dispatch)


_modes: list[_Operations] = []  # one at most


def is_watching() -> bool:
    return bool(_modes)


def watch(network: Network) -> None:
    """Stays on for good, beneath the script's own modes: autograd keeps the modes it began with."""
    if _modes:  # in a fork of a process that has used a GPU
        _modes[0].network = network
        return
    mode = _Operations(network)
    _modes.append(mode)

    def in_new_thread(bootstrap: Callable[..., None], thread: threading.Thread) -> None:
        _compat.push_dispatch_mode(mode)
        try:
            bootstrap(thread)
        finally:
            _compat.pop_dispatch_mode(None)

    def read_directly(method: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if type(tensor).__torch_dispatch__ is _compat.NO_DISPATCH and _compat.is_observed():
            network = mode.network
            place = place_in(storage_of(tensor)) if gpus.are_in_use else None
            if is_gpu(place):
                network.catch_up()
            if network.in_flight:
                network.touch(tensor, writes=False)
            name = method.__name__.strip("_")
            note = functools.partial(
                _note_access, network, tensor, place, False, name, is_gpu(place)
            )
            if name == "numpy" and network.races and network.races.is_being_written(tensor):
                return watched(method(tensor, *args, **kwargs), note)
            note()
            if is_gpu(place):
                if name == "numpy" and not kwargs.get("force"):
                    gpus.note_mixing("numpy() is called on a CUDA tensor")
                streams.current().synchronize()
        return method(tensor, *args, **kwargs)

    _compat.push_dispatch_mode_beneath(mode)
    wrap(threading.Thread, "_bootstrap_inner", in_new_thread)
    for name in ("tolist", "numpy", "__repr__", "__reduce_ex__"):
        wrap(Tensor, name, read_directly)
