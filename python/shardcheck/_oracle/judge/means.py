"""What a comparison works with."""

from dataclasses import dataclass, field
from typing import Any

from .replay import PlainModels
from .tolerances import Rounding


@dataclass
class Means:
    models: PlainModels
    examples: dict[type, dict[str, Any]]
    rounding: Rounding
    is_logic_pass: bool
    has_real_kernels: bool
    off: dict[str, str] = field(default_factory=dict)  # parts that do not fit this script, and why
