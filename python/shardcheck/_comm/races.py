"""Shows the network every tensor operation that runs while a call is in flight."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .._patching import wrap
from .network import Network

# These look at shapes and types, never at values.
_BLIND_OPS = frozenset(
    """empty_like zeros_like ones_like full_like rand_like randn_like randint_like new_empty
    new_empty_strided new_zeros new_ones new_full view_as expand_as reshape_as _unsafe_view set_
    is_same_size is_set_to is_pinned record_stream _has_compatible_shallow_copy_type
    _has_same_storage_numel _new_zeros_with_same_feature_meta""".split()  # noqa: SIM905
)
# Functional collectives reach the process group, which does its own checking.
_BLIND_NAMESPACES = frozenset({"_c10d_functional", "c10d", "prim", "profiler"})
_WITHOUT_DATA = frozenset({"FakeTensor", "FunctionalTensor"})
_PLAIN = torch.Tensor.__torch_dispatch__


@functools.cache
def _accesses(op: Any) -> list[tuple[int, str, bool]]:
    """The position and name of each argument whose values `op` uses, and whether it writes them."""
    if not hasattr(op, "_schema") or op.namespace in _BLIND_NAMESPACES:
        return []
    if op.overloadpacket.__name__ in _BLIND_OPS or torch.Tag.inplace_view in op.tags:
        return []
    return [
        (position, argument.name, argument.alias_info is not None)
        for position, argument in enumerate(op._schema.arguments)
        if "Tensor" in str(argument.type)
        and (argument.alias_info is None or argument.alias_info.is_write)
    ]


class _RaceWatch(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, network: Network) -> None:
        super().__init__()
        self._network = network

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the guard would import Dynamo, which takes seconds

    def _dispatch(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._network.in_flight:
            return op(*args, **kwargs)
        subclasses = {kind.__name__ for kind in types if kind.__torch_dispatch__ is not _PLAIN}
        if subclasses & _WITHOUT_DATA:
            return op(*args, **kwargs)
        if subclasses:
            return NotImplemented  # such as DTensor, whose own operations then come here
        for position, name, writes in _accesses(op):
            value = args[position] if position < len(args) else kwargs.get(name)
            for item in value if isinstance(value, list | tuple) else (value,):
                if isinstance(item, torch.Tensor):
                    self._network.touch(item, writes)
        return op(*args, **kwargs)


# Set afterwards, since some versions add the guard to whatever the class body defines.
_RaceWatch.__torch_dispatch__ = _RaceWatch._dispatch


def watch(network: Network) -> None:
    """Stays on for good, beneath the script's own modes: autograd keeps the modes it began with."""
    mode = _RaceWatch(network)

    def in_new_thread(bootstrap: Callable[..., None], thread: threading.Thread) -> None:
        torch._C._push_on_torch_dispatch_stack(mode)
        try:
            bootstrap(thread)
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    def read_directly(method: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if network.in_flight and type(tensor).__torch_dispatch__ is _PLAIN:
            network.touch(tensor, writes=False)
        return method(tensor, *args, **kwargs)

    torch._C._push_on_torch_dispatch_stack(mode)
    wrap(threading.Thread, "_bootstrap_inner", in_new_thread)
    for name in ("tolist", "numpy", "__repr__", "__reduce_ex__"):
        wrap(torch.Tensor, name, read_directly)
