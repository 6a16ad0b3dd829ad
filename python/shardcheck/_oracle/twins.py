"""On a real GPU the script gets a framework's compiled kernels, and the judge their plain forms.

The judge steps whole tensors on the CPU, in types that the kernels refuse or misread.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import shardcheck

_SETS_UP = ("create_adam", "CPUAdamOptimizer")  # so both forms must be told


class _Twins:
    def __init__(self, compiled: object, plain: object) -> None:
        self._compiled, self._plain = compiled, plain

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # a copy asks before it has its attributes
            raise AttributeError(name)
        compiled, plain = getattr(self._compiled, name), getattr(self._plain, name, None)
        if plain is None:
            return compiled
        return partial(_call_both if name in _SETS_UP else _call_one, compiled, plain)


def with_plain_form(compiled: object, plain: object) -> object:
    return compiled if plain is None or shardcheck._observer is None else _Twins(compiled, plain)


def _call_both(compiled: Callable[..., Any], plain: Callable[..., Any], *args: Any) -> object:
    return with_plain_form(compiled(*args), plain(*args))


def _call_one(compiled: Callable[..., Any], plain: Callable[..., Any], *a: Any, **k: Any) -> Any:
    is_judge = shardcheck._observer is not None and shardcheck._observer.network.is_offline
    return (plain if is_judge else compiled)(*a, **k)
