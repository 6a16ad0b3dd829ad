"""Megatron-Core, whose models are born as shards. The plain model is built anew, on one rank."""

import copy
import functools
import inspect
import os
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Module

from .._oracle import plain
from .._oracle.journal import Shape
from .._oracle.tensors import indices_of_box
from .._oracle.watch.models import Pipeline, Whole
from .._oracle.watch.observer import Observer
from . import watch

Original = Callable[..., Any]

_ARGUMENTS = "shardcheck_arguments"
_ON_ONE_RANK = {
    **dict.fromkeys(("tensor_model_parallel_size", "pipeline_model_parallel_size"), 1),
    **dict.fromkeys(("expert_model_parallel_size", "expert_tensor_parallel_size"), 1),
    **dict.fromkeys(("virtual_pipeline_model_parallel_size", "pipeline_model_parallel_layout")),
    **dict.fromkeys(("num_layers_in_first_pipeline_stage", "num_layers_in_last_pipeline_stage")),
    "account_for_embedding_in_pipeline_split": False,
    "account_for_loss_in_pipeline_split": False,
    "sequence_parallel": False,
    "gradient_accumulation_fusion": False,
    "defer_embedding_wgrad_compute": False,
    "deallocate_pipeline_outputs": False,
    "perform_initialization": False,
    "recompute_granularity": None,
}
_WHOLE_MODEL = {"pre_process": True, "post_process": True, "vp_stage": None, "pg_collection": None}


def _state() -> Any:
    return sys.modules["megatron.core.parallel_state"]


def _keep_arguments(module: ModuleType) -> None:
    def new(kind: type, *args: Any, **kwargs: Any) -> object:
        made: object = object.__new__(kind)
        vars(made)[_ARGUMENTS] = lambda: (args, kwargs)  # a function is not copied
        return made

    module.MegatronModule.__new__ = staticmethod(new)


def _take(observer: Observer, module: Any) -> None:
    while type(module).__name__ in ("DistributedDataParallel", "Float16Module"):
        module = module.module
    if observer.models.member(module) or _ARGUMENTS not in vars(module):
        return
    ends = getattr(module, "pre_process", True), getattr(module, "post_process", True)
    replica = _state().get_data_parallel_rank()
    whole = Whole(lambda _: _rebuilt(module), continues=bool(getattr(module, "vp_stage", None)))
    with observer.aside():
        whole.rename, whole.cuts = _renamer(module), _cuts(module)
    model = observer.hand_over(module, pipeline=Pipeline(lambda: (replica, *ends)), whole=whole)
    if model and module.config.context_parallel_size > 1:
        model.obstacle = "context parallelism gives each rank a part of the sequence"
    if model and any(_has_loss(module.config, name) for name in _SIDE_LOSSES):
        model.obstacle = "the model adds losses of its own in the backward pass"


_SIDE_LOSSES = ("moe_aux_loss_coeff", "moe_z_loss_coeff", "mtp_num_layers")


def _has_loss(config: object, name: str) -> bool:
    value = getattr(config, name, None)
    return any(value) if isinstance(value, list) else bool(value)


def _renamer(model: Any) -> Callable[[str], str]:
    """Each stage counts its layers from 0, and each rank its experts."""
    numbers = {}
    for path, module in plain.walk(model):
        if re.search(r"layers\.\d+$", path) and hasattr(module, "layer_number"):
            numbers[path] = vars(module)["layer_number"] - 1
        for local, index in enumerate(getattr(module, "local_expert_indices", ())):
            numbers[f"{path}.experts.local_experts.{local}"] = index
    is_tied = getattr(model, "share_embeddings_and_output_weights", False)

    def rename(path: str) -> str:
        if is_tied and path == "output_layer.weight":
            return "embedding.word_embeddings.weight"
        parts = path.split(".")
        return ".".join(str(numbers.get(".".join(parts[: i + 1]), p)) for i, p in enumerate(parts))

    return rename


def _cuts(model: Any) -> dict[str, tuple[Shape, Tensor]]:
    """A checkpoint has to know each piece's place, SwiGLU's halves included."""
    described, cuts = model.sharded_state_dict(), {}
    for path, parameter in plain.parameters(model):
        entry = described[path]
        indices = torch.empty(parameter.shape, dtype=torch.int64)
        for piece in entry.build() if hasattr(entry, "build") else [entry]:
            shape, corner = (
                x[piece.prepend_axis_num :] for x in (piece.global_shape, piece.global_offset)
            )
            offset = piece.data.storage_offset() - entry.data.storage_offset()
            view = indices.as_strided(piece.data.shape, piece.data.stride(), offset)
            view.copy_(indices_of_box(shape, corner, view.shape).view(view.shape))
        if tuple(shape) != tuple(parameter.shape):
            cuts[path] = tuple(shape), indices.flatten()
    return cuts


def _rebuilt(model: Any) -> Module:
    state = _state()
    state.destroy_model_parallel()
    dist.destroy_process_group()
    os.environ["WORLD_SIZE"] = "1"
    dist.init_process_group("nccl", rank=0, world_size=1)
    state.initialize_model_parallel(1, 1)
    sys.modules["megatron.core.tensor_parallel.random"].model_parallel_cuda_manual_seed(0)
    args, kwargs = vars(model)[_ARGUMENTS]()
    call = inspect.signature(type(model).__init__).bind(None, *args, **kwargs)
    for name, value in call.arguments.items():
        if hasattr(value, "tensor_model_parallel_size"):
            call.arguments[name] = copy.copy(value)
            vars(call.arguments[name]).update(_ON_ONE_RANK)
        elif name in _WHOLE_MODEL:
            call.arguments[name] = _WHOLE_MODEL[name]
        elif getattr(value, "layer_specs", None):  # of this stage's layers
            layers = value.layer_specs[:1] * model.config.num_layers
            call.arguments[name] = type(value)(layers, value.layer_norm)
    whole: Module = type(model)(*call.args[1:], **call.kwargs)
    return whole


def _wrapper(module: ModuleType) -> None:
    def create(observer: Observer, original: Original, /, *a: Any, **k: Any) -> None:
        _take(observer, inspect.signature(original).bind(*a, **k).arguments["module"])
        original(*a, **k)

    watch(module.DistributedDataParallel, "__init__", create)


def _schedules(module: ModuleType) -> None:
    def forward_step(observer: Observer, original: Original, /, *a: Any, **k: Any) -> Any:
        call = inspect.signature(original).bind(*a, **k)
        given = call.arguments
        users_step, count = given["forward_step_func"], given["num_microbatches"]
        _take(observer, given["model"])

        def declaring(loss_func: Original, *args: Any, **kwargs: Any) -> Any:
            outputs = loss_func(*args, **kwargs)
            if isinstance(outputs, tuple) and len(outputs) == 2:
                observer.backward.declare(outputs[0], 1 / count)
            elif isinstance(outputs, tuple) and given["config"].calculate_per_token_loss:
                observer.backward.declare(outputs[0], 1, float(outputs[1]))
            elif isinstance(outputs, tuple):
                observer.backward.declare(outputs[0], 1 / count / max(float(outputs[1]), 1))
            return outputs

        def step(*args: Any, **kwargs: Any) -> Any:
            output, loss_func = users_step(*args, **kwargs)
            return output, loss_func and functools.partial(declaring, loss_func)

        given["forward_step_func"] = step
        return original(*call.args, **call.kwargs)

    def backward(observer: Observer, original: Original, output: Tensor, gradient: Any) -> None:
        with observer.backward.watch([output], [gradient]):
            original(output, gradient)

    watch(module, "forward_step", forward_step)
    watch(module, "custom_backward", backward)


def _optimizers(module: ModuleType) -> None:
    stepping = []

    def step(observer: Observer, original: Original, optimizer: Any) -> Any:
        stepping.append(optimizer)
        try:
            result = original(optimizer)
        finally:
            stepping.pop()
        if not stepping:
            config = optimizer.config
            scale = float(optimizer.get_loss_scale()) if config.fp16 else None
            observer.end_step(config.clip_grad, result[1], not result[0], scale)
        return result

    for name in ("MixedPrecisionOptimizer", "FP32Optimizer", "ChainedOptimizer"):
        watch(getattr(module, name), "step", step)


AFTER_IMPORT = {
    "megatron.core.transformer.module": _keep_arguments,
    "megatron.core.distributed.distributed_data_parallel": _wrapper,
    "megatron.core.pipeline_parallel.schedules": _schedules,
    "megatron.core.optimizer.optimizer": _optimizers,
}
