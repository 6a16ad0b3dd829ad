"""NumPy's view of pinned memory. Making one reads nothing, so its copy may still be under way."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _compat

_LOOK_AT_NO_VALUE = frozenset(("shape", "dtype", "ndim", "size", "nbytes", "strides", "flags"))
_READERS = """__getitem__ __iter__ __contains__ __bool__ __int__ __index__ __float__ __repr__
    __str__ __format__ __copy__ __deepcopy__ __reduce_ex__""".split()  # noqa: SIM905


def watched(array: Any, on_read: Callable[[], None]) -> Any:
    """What is computed from the result is a plain array."""
    view = array.view(_watched_type(array.__class__))
    view.__on_read__ = on_read
    return view


@functools.cache
def _watched_type(ndarray: Any) -> type:
    def read(array: Any) -> Any:
        vars(array).get("__on_read__", int)()
        return ndarray.view(array, ndarray)

    def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        args, kwargs = _compat.tree_map_only(kind, read, (args, kwargs))
        return function(*args, **kwargs)

    def attribute(array: Any, name: str) -> Any:
        if name in _LOOK_AT_NO_VALUE or name.startswith("__"):
            return ndarray.__getattribute__(array, name)
        return getattr(read(array), name)

    members: dict[str, object] = {
        "__getattribute__": attribute,
        "__array_ufunc__": lambda _, ufunc, how, *a, **k: call(getattr(ufunc, how), *a, **k),
        "__array_function__": lambda _, function, types, a, k: call(function, *a, **k),
    }
    for name in _READERS:
        members[name] = lambda array, *a, name=name: getattr(read(array), name)(*a)
    kind: type = type("ndarray", (ndarray,), members)
    return kind
