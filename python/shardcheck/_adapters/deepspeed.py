"""DeepSpeed: ZeRO, the pipeline engine, mixtures of experts, and Muon."""

import copy
import functools
import inspect
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from .._oracle import plain
from .._oracle.judge.updates import FIRST_HALVES
from .._oracle.watch.models import Pipeline, Whole
from .._oracle.watch.observer import Observer
from . import watch

Original = Callable[..., Any]


def _without_shared_memory(module: ModuleType) -> None:
    """No simulator would see those collectives."""
    vars(module)["build_shm_op"] = lambda: None


def _engine(module: ModuleType) -> None:
    norms: list[Any] = []  # that the engine took itself, and does not keep

    def create(observer: Observer, original: Original, engine: Any, /, *a: Any, **k: Any) -> None:
        given = inspect.signature(original).bind(engine, *a, **k).arguments
        model, pipeline = given["model"], None
        if hasattr(model, "forward_funcs"):
            grid = model.mpu()
            ends = grid.get_stage_id() == 0, grid.get_stage_id() == model.num_stages - 1
            pipeline = Pipeline(lambda: (grid.get_data_parallel_id(), *ends))
        observer.hand_over(model, given.get("optimizer"), pipeline=pipeline, whole=_whole(model))
        original(engine, *a, **k)

    def forward(observer: Observer, original: Original, engine: Any, /, *a: Any, **k: Any) -> Any:
        observer.backward.weight = 1 / engine.gradient_accumulation_steps()
        return original(engine, *a, **k)

    def backward(
        observer: Observer, original: Original, engine: Any, loss: Tensor, *a: Any, **k: Any
    ) -> Any:
        divides = k.get("scale_wrt_gas", a[-1] if len(a) > 1 else True)
        weight = 1 / engine.gradient_accumulation_steps() if divides else 1
        observer.backward.declare(loss, weight)
        return original(engine, loss, *a, **k)

    def clip(observer: Observer, original: Original, /, *a: Any, **k: Any) -> Any:
        norms[:] = [original(*a, **k)]
        return norms[0]

    def step(observer: Observer, original: Original, engine: Any, /, *a: Any, **k: Any) -> None:
        scale, skips = _loss_scale(engine), engine.skipped_steps
        norms.clear()
        original(engine, *a, **k)
        norm = norms[0] if norms else engine.get_global_grad_norm()
        if type(engine.optimizer).__name__ == "FP16_UnfusedOptimizer" and norm and scale:
            norm = norm / scale
        skipped = engine.skipped_steps > skips
        observer.end_step(engine.gradient_clipping(), norm, skipped, _loss_scale(engine))

    engine = module.DeepSpeedEngine
    for name, around in {"__init__": create, "forward": forward, "backward": backward}.items():
        watch(engine, name, around)
    if hasattr(engine, "scale"):
        watch(engine, "scale", backward)
    watch(engine, "_take_model_step", step)
    watch(module, "clip_grad_norm_", clip)


def _loss_scale(engine: Any) -> float | None:
    if not engine.fp16_enabled():
        return None
    owner = getattr(engine.optimizer, "loss_scale_config", engine.optimizer)
    return float(owner.cur_scale)


class _AllLayers(nn.Module):
    """A PipelineModule of one stage, under the names that the stages give their layers."""

    def __init__(self, specs: list[Any]) -> None:
        super().__init__()
        self.tied_modules = nn.ModuleDict()
        self.calls = []
        for index, spec in enumerate(specs):
            layer = spec
            if hasattr(spec, "tied_weight_attr"):
                if spec.key not in self.tied_modules:
                    self.tied_modules[spec.key] = spec.build()
                layer = self.tied_modules[spec.key]
                layer = functools.partial(spec.forward_fn, layer) if spec.forward_fn else layer
            elif isinstance(spec, nn.Module) or hasattr(spec, "typename"):
                layer = spec if isinstance(spec, nn.Module) else spec.build()
                self.add_module(str(index), layer)
            self.calls.append(layer)

    def forward(self, inputs: Any) -> Any:
        for call in self.calls:
            inputs = call(inputs)
        return inputs


def _expert_layers(model: nn.Module) -> dict[str, Any]:
    return {path: each for path, each in plain.walk(model) if type(each).__name__ == "MOELayer"}


def _whole(model: Any) -> Whole:
    layers = _expert_layers(model)

    def rename(path: str) -> str:
        match = re.match(r"(.*)\.experts\.deepspeed_experts\.(\d+)(.*)", path)
        if not match or match[1] not in layers:
            return path
        layer = layers[match[1]]
        # The groups do not exist yet. By default a group is of consecutive data-parallel ranks.
        rank = (
            model.mpu().get_data_parallel_id()
            if hasattr(model, "mpu")
            else torch.distributed.get_rank()
        )
        index = rank % layer.ep_size * layer.num_local_experts + int(match[2])
        return f"{match[1]}.experts.deepspeed_experts.{index}{match[3]}"

    def build(part: nn.Module) -> nn.Module:
        if hasattr(model, "forward_funcs"):
            part = plain.plain_copy(_AllLayers(model._layer_specs))[0]
        for layer in _expert_layers(part).values():
            experts, count = (
                layer.experts.deepspeed_experts,
                layer.ep_size * layer.num_local_experts,
            )
            experts.extend(copy.deepcopy(experts[0]) for _ in range(count - len(experts)))
            # Older releases exchange tokens even within one rank.
            alone = torch.distributed.new_group([0], use_local_synchronization=True)
            layer.ep_size, layer.ep_group, layer.gate.ep_group = 1, alone, None
            layer.num_local_experts = layer.experts.num_local_experts = count
        return part

    return Whole(build, rename)


def _orthogonalise(options: dict[str, Any], gradient: Tensor, state: dict[str, Any]) -> Tensor:
    momentum = state.setdefault("momentum_buffer", torch.zeros_like(gradient))
    method = {"ns_method": options["ns_method"]} if "ns_method" in options else {}
    muon = sys.modules["deepspeed.runtime.zero.muon.original_muon"]
    update: Tensor = muon.muon_update(gradient, momentum, options["momentum"], **method)
    return update.reshape(gradient.shape)


FIRST_HALVES["MuonWithAuxAdam"] = "use_muon", _orthogonalise

AFTER_IMPORT = {"deepspeed.comm.torch": _without_shared_memory, "deepspeed.runtime.engine": _engine}
