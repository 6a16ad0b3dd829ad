"""Random numbers from Python and NumPy, with which a script often chooses what to compute."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import importlib
import pickle
import pkgutil
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..._comm import stacks
from ..._patching import replace, wrap

if TYPE_CHECKING:
    from .observer import Observer

_PRIMITIVES = ("random", "getrandbits")  # of which Python makes all others
_NOT_DRAWS = ("seed", "get_state", "set_state", "spawn", "bit_generator")

_given = collections.deque[bytes]()


@contextlib.contextmanager
def drawing_again(draws: Iterable[bytes]) -> Iterator[None]:
    """For the replay, in a process that has been a rank."""
    _given.extend(draws)
    try:
        yield
    finally:
        _given.clear()


class _Function:
    """In place of a generator's bound method, it too is pickled, and binds to no other object."""

    def __init__(self, module: ModuleType, name: str, around: Callable[..., Any]) -> None:
        self._name = f"{module.__name__}:{name}"
        self._around, self._original = around, getattr(module, name)
        functools.update_wrapper(self, self._original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._around(self._original, *args, **kwargs)

    def __reduce__(self) -> tuple[object, ...]:
        return pkgutil.resolve_name, (self._name,)


class HostDraws:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._is_drawing = False  # one of NumPy's functions may call another

    def install(self) -> None:
        for name in _PRIMITIVES:
            replace(random, name, _Function(random, name, self._draw))
            wrap(random.Random, name, self._draw)
        if "numpy" in sys.modules:
            self._follow_numpy(importlib.import_module("numpy.random"))

    def _follow_numpy(self, module: Any) -> None:
        for name in _draws_of(module.RandomState):
            if hasattr(module, name):
                replace(module, name, _Function(module, name, self._draw))

        def copy_generator(own: Any, memo: Any) -> Any:
            return generator(copy.deepcopy(own.bit_generator, memo))

        def copy_state(own: Any, memo: Any) -> Any:
            state = own.get_state(legacy=False)
            twin = module.RandomState(getattr(module, state["bit_generator"])())
            twin.set_state(state)
            return twin

        def default_rng(original: Callable[..., Any], seed: object = None) -> Any:
            made = original(seed)
            return made if made is seed else generator(made.bit_generator)

        generator = self._follow_class(module, "Generator", copy_generator)
        self._follow_class(module, "RandomState", copy_state)
        wrap(module, "default_rng", default_rng)

    def _follow_class(self, module: Any, name: str, deep_copy: Callable[[Any, Any], Any]) -> Any:
        """NumPy's own cannot be patched, so a subclass takes its name."""
        real = getattr(module, name)

        class StandIn(type):
            def __instancecheck__(cls, instance: object) -> bool:
                return type.__instancecheck__(real if cls is kind else cls, instance)

        kind = StandIn(name, (real,), {"__module__": module.__name__, "__deepcopy__": deep_copy})
        for method in _draws_of(real):
            wrap(kind, method, self._draw)
        replace(module, name, kind)
        return kind

    def _draw(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        observer = self._observer
        is_wanted = _given or (observer.is_watching() and observer.has_begun_training())
        if not is_wanted or self._is_drawing or _is_for_pythons_library():
            return original(*args, **kwargs)
        self._is_drawing = True
        try:
            value = original(*args, **kwargs)
        finally:
            self._is_drawing = False
        if _given:
            return pickle.loads(_given.popleft())
        with contextlib.suppress(Exception):  # it may have been chosen among any objects
            packed = pickle.dumps(value)
            if observer.passes.current is not None:
                observer.passes.current.record.host_draws.append(packed)
            # A shuffle returns nothing.
            observer.randomness.note_choice(packed if value is not None else None)
        return value


def _draws_of(kind: type) -> list[str]:
    return [name for name in vars(kind) if name[0] != "_" and name not in _NOT_DRAWS]


def _is_for_pythons_library() -> bool:
    """As for the name of a temporary file."""
    frame = sys._getframe(1)
    while frame.f_back and _is_on_the_way(frame.f_code.co_filename):
        frame = frame.f_back
    return stacks.owner(frame.f_code.co_filename) == "Python"


def _is_on_the_way(file: str) -> bool:
    return file == random.__file__ or stacks.owner(file) == "shardcheck"
