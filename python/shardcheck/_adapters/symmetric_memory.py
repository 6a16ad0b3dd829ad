"""Symmetric memory is not simulated, but set-up code may choose its backend and never use it."""

from types import ModuleType

from .._compat import SYMMETRIC_MEMORY

ON_A_GPU: dict[str, object] = {}


def _accept_any_backend(module: ModuleType) -> None:
    vars(module)["set_backend"] = lambda name: None


AFTER_IMPORT = {SYMMETRIC_MEMORY: _accept_any_backend}
