"""PyTorch's own wrappers, where the plain model cannot be told from what they make of it."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch import Tensor
from torch.nn import Module

from .. import _compat
from .._oracle import plain
from .._oracle.tensors import is_sharded, local_part
from .._oracle.watch.clipping import follow_scaler
from .._oracle.watch.observer import Observer
from . import watch

Original = Callable[..., Any]


def _fsdp1(module: ModuleType) -> None:
    def flatten(
        observer: Observer, original: Original, fsdp: Module, /, module: Module, *a: Any, **k: Any
    ) -> None:
        if observer.models.member(module) is None:  # or its parent is wrapping it
            observer.hand_over(module, is_owned=False)
        original(fsdp, module, *a, **k)

    def clip(
        observer: Observer, original: Original, fsdp: Module, max_norm: float, norm_type: float = 2
    ) -> Tensor:
        record = observer.clipping.note_clip(fsdp.parameters(), max_norm, norm_type)
        norm: Tensor = original(fsdp, max_norm, norm_type)
        observer.clipping.note_norm(record, norm)
        return norm

    watch(module.FullyShardedDataParallel, "__init__", flatten)
    watch(module.FullyShardedDataParallel, "clip_grad_norm_", clip)


def _stages(module: ModuleType) -> None:
    def create(observer: Observer, original: Original, stage: Any, /, *a: Any, **k: Any) -> None:
        original(stage, *a, **k)
        if type(stage.submod).__module__.startswith("torch.fx"):  # no part of the traced pipe
            observer.hand_over(stage.submod, is_owned=False)
        observer.passes.stages[id(plain.unwrapped(stage.submod))] = stage.stage_index

    def inputs_only(
        observer: Observer, original: Original, outputs: Any, gradients: Any, *a: Any, **k: Any
    ) -> Any:
        with observer.backward.watch(outputs, gradients):
            return original(outputs, gradients, *a, **k)

    watch(getattr(module, _compat.PIPELINE_STAGE_BASE), "__init__", create)
    watch(module, "stage_backward_input", inputs_only)


def _tracer(module: ModuleType) -> None:
    def create(observer: Observer, original: Original, pipe: Any, /, *a: Any, **k: Any) -> None:
        """Traced stages cannot be pickled, but every rank has them all."""
        original(pipe, *a, **k)
        with observer.aside():
            for index in range(pipe.num_stages if observer.rank == 0 else 0):
                stage = pipe.get_stage_module(index)
                observer.models.traced_stages[index] = plain.plain_copy(stage)[0]

    watch(module.Pipe, "__init__", create)


def _schedules(module: ModuleType) -> None:
    def step(observer: Observer, original: Original, schedule: Any, /, *a: Any, **k: Any) -> Any:
        weight = observer.backward.weight
        observer.backward.weight = 1 / _compat.microbatches(schedule) if schedule.scale_grads else 1
        try:
            return original(schedule, *a, **k)
        finally:
            observer.backward.weight = weight

    for kind in (module.PipelineScheduleSingle, module.PipelineScheduleMulti):
        watch(kind, "step", step)


def _dtensor(module: ModuleType) -> None:
    def from_local(
        observer: Observer, original: Original, local_tensor: Tensor, *a: Any, **k: Any
    ) -> Any:
        result, current = original(local_tensor, *a, **k), observer.passes.current
        if (
            current
            and is_sharded(result)
            and _compat.storage_id(local_part(result)) in current.input_storages
        ):
            current.record.obstacle = "the model's input is a shard of the sequence"
        return result

    module.DTensor.from_local = staticmethod(watch(module.DTensor, "from_local", from_local))


def _context_parallel(module: ModuleType) -> None:
    def enter(observer: Observer, original: Original, *a: Any, **k: Any) -> Any:
        observer.end_finished_step()
        observer.step.obstacle = "context parallelism gives each rank a part of the sequence"
        return original(*a, **k)

    watch(module, "context_parallel", enter)


AFTER_IMPORT = {
    _compat.FSDP1: _fsdp1,
    "torch.distributed.fsdp.sharded_grad_scaler": lambda m: follow_scaler(m.ShardedGradScaler),
    "torch.distributed.pipelining": _tracer,
    "torch.distributed.pipelining.stage": _stages,
    "torch.distributed.pipelining.schedules": _schedules,
    "torch.distributed.tensor": _dtensor,
    _compat.CONTEXT_PARALLEL: _context_parallel,
}
