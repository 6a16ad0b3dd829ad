"""Keeps DeepSpeed from compiling its shared-memory collectives, which no simulator would see."""

from types import ModuleType


def _without_shared_memory(module: ModuleType) -> None:
    vars(module)["build_shm_op"] = lambda: None


AFTER_IMPORT = {"deepspeed.comm.torch": _without_shared_memory}
