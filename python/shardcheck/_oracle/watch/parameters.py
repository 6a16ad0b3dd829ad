"""Parameters as they are made: their numbers, and whether the comparison has room for them."""

from __future__ import annotations

import shutil
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.nn import Module, Parameter, UninitializedParameter
from torch.nn.modules.module import (
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)

from ... import _compat
from ..._patching import wrap
from ..tensors import is_dtensor

if TYPE_CHECKING:
    from .observer import Observer

# For each weight, in a 16-bit job. docs/performance.md has the measurements.
_JUDGE_BYTES, _RANK_BYTES, _DISK_BYTES_A_STEP = 140, 36, 50


class NewParameters:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._count = 0  # of weights that are alive
        self.are_settling = False  # a framework may still be copying them
        self.hooked_at = ""  # the script's line that put a gradient hook on one

    def install(self) -> None:
        register_module_parameter_registration_hook(self._register)
        register_module_module_registration_hook(lambda *_: self._observer.forget_trial_passes())
        wrap(Parameter, "__deepcopy__", self._copy)
        wrap(Module, "load_state_dict", self._load)

    def _register(self, module: Module, name: str, parameter: Parameter) -> None:
        if self._is_fresh(parameter) and not self._observer.provenance.knows(parameter):
            self._number(parameter)

    def _copy(self, original: Callable[..., Parameter], source: Parameter, memo: Any) -> Parameter:
        is_first_copy = id(source) not in memo
        copy = original(source, memo)
        if is_first_copy and self._is_fresh(copy):
            self._number(copy)
        return copy

    def _load(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Weights from another model must not bring their numbers along."""
        were_settling, self.are_settling = self.are_settling, False
        try:
            return original(*args, **kwargs)
        finally:
            self.are_settling |= were_settling

    def _is_fresh(self, parameter: Tensor) -> bool:
        observer = self._observer
        in_training = observer.passes.depth or _compat.current_graph_task_id() != -1
        is_real = not isinstance(parameter, UninitializedParameter) and not is_dtensor(parameter)
        # One that was partitioned is empty, and is registered again when it is tied.
        return observer.is_watching() and not in_training and is_real and parameter.numel() > 0

    def _number(self, parameter: Parameter) -> None:
        self.are_settling = True
        self._count += parameter.numel()
        weakref.finalize(parameter, self._forget, parameter.numel()).atexit = False
        self._check_room()
        with self._observer.aside():
            self._observer.provenance.number(parameter)

    def _forget(self, count: int) -> None:
        self._count -= count

    def _check_room(self) -> None:
        settings = self._observer.settings
        memory = self._count * (_JUDGE_BYTES + _RANK_BYTES * settings.world_size)
        disk = self._count * _DISK_BYTES_A_STEP * settings.oracle_steps
        model = f"a model of {self._count / 1e6:,.0f} million weights or more"
        if 0 < settings.memory < memory:
            self._observer.network.link.refuse(
                f"--oracle needs {memory / 2**30:.1f} GiB of memory for {model} on "
                f"{settings.world_size} ranks, and {settings.memory / 2**30:.1f} GiB are free; "
                "give it fewer layers, a smaller hidden size or vocabulary, or fewer ranks"
            )
        if disk > 2**28 and disk > (free := shutil.disk_usage(settings.scratch).free):
            self._observer.network.link.refuse(
                f"--oracle needs {disk / 2**30:.1f} GiB of disk for {settings.oracle_steps} steps "
                f"of {model}, and {free / 2**30:.1f} GiB are free; lower --oracle-steps, shrink "
                "the model, or set TMPDIR to a larger disk"
            )
