"""Silences Megatron's warning that the CPU's generator moved, which here is CUDA's too."""

import logging
from types import ModuleType


def _without_the_warning(module: ModuleType) -> None:
    logger = logging.getLogger(module.__name__)
    logger.addFilter(lambda record: "CPU RNG state changed" not in record.getMessage())


AFTER_IMPORT = {"megatron.core.tensor_parallel.random": _without_the_warning}
