"""Shows the network every tensor operation that runs while a call is in flight."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _compat
from .._patching import replace, wrap
from .network import Network

# These look at shapes and types, never at values.
_BLIND_OPS = frozenset(
    """empty_like zeros_like ones_like full_like rand_like randn_like randint_like new_empty
    new_empty_strided new_zeros new_ones new_full view_as expand_as reshape_as set_ is_same_size
    is_set_to is_pinned record_stream""".split()  # noqa: SIM905
).union(_compat.SHAPE_ONLY_OPS)
# Functional collectives reach the process group, which does its own checking.
_BLIND_NAMESPACES = frozenset({_compat.FUNCTIONAL_COLLECTIVES, "c10d", "prim", "profiler"})


@functools.cache
def _accesses(op: _compat.Operator) -> list[tuple[int, str, bool]]:
    """The position and name of each argument whose values `op` uses, and whether it writes them."""
    if not (arguments := _compat.arguments_of(op)) or op.namespace in _BLIND_NAMESPACES:
        return []
    if op.overloadpacket.__name__ in _BLIND_OPS or torch.Tag.inplace_view in op.tags:
        return []
    return [
        (position, argument.name, argument.alias_info is not None)
        for position, argument in enumerate(arguments)
        if "Tensor" in str(argument.type)
        and (argument.alias_info is None or argument.alias_info.is_write)
    ]


def _run(op: _compat.Operator, args: Sequence[object], kwargs: dict[str, object]) -> object:
    """A subclass's `__torch_function__` has had its turn, and must not get a second."""
    with _compat.without_subclass_functions():
        return op(*args, **kwargs)


class _RaceWatch(_compat.DispatchMode):
    supports_higher_order_operators = True

    def __init__(self, network: Network) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._network = network

    def _dispatch(
        self,
        op: _compat.Operator,
        types: Sequence[type[Tensor]],
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if not self._network.in_flight:
            return _run(op, args, kwargs)
        subclasses = {
            kind.__name__ for kind in types if kind.__torch_dispatch__ is not _compat.NO_DISPATCH
        }
        if subclasses & _compat.TENSORS_WITHOUT_DATA:
            return _run(op, args, kwargs)
        if subclasses:
            return NotImplemented  # such as DTensor, whose own operations then come here
        for position, name, writes in _accesses(op):
            value = args[position] if position < len(args) else kwargs.get(name)
            for item in value if isinstance(value, list | tuple) else (value,):
                if isinstance(item, Tensor):
                    self._network.touch(item, writes)
        return _run(op, args, kwargs)


# Set afterwards: PyTorch guards what the class body defines, and so imports Dynamo, which is slow.
replace(_RaceWatch, "__torch_dispatch__", _RaceWatch._dispatch)


def watch(network: Network) -> None:
    """Stays on for good, beneath the script's own modes: autograd keeps the modes it began with."""
    mode = _RaceWatch(network)

    def in_new_thread(bootstrap: Callable[..., None], thread: threading.Thread) -> None:
        _compat.push_dispatch_mode(mode)
        try:
            bootstrap(thread)
        finally:
            _compat.pop_dispatch_mode(None)

    def read_directly(method: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if network.in_flight and type(tensor).__torch_dispatch__ is _compat.NO_DISPATCH:
            network.touch(tensor, writes=False)
        return method(tensor, *args, **kwargs)

    _compat.push_dispatch_mode(mode)
    wrap(threading.Thread, "_bootstrap_inner", in_new_thread)
    for name in ("tolist", "numpy", "__repr__", "__reduce_ex__"):
        wrap(Tensor, name, read_directly)
