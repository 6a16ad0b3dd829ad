"""The functions of torch.cuda, as a script sees them. PyTorch itself still sees no GPU."""

import collections
import contextlib
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import torch
import torch.cuda.nccl
from torch.amp import GradScaler
from torch.nn.attention import SDPBackend

from .. import _compat
from .._comm import stacks
from .._patching import called_by_torch, wrap, wrap_builtin
from . import attributes, batch_norm, flash_attention, generators, placement, streams
from .devices import gpus

_MEMORY = "torch.cuda counts only the memory of live tensors, and knows no peak or cache"
_AUTOCAST = 'autocast("cuda") runs as autocast("cpu"), which casts a different set of operations'
_COMPILE = "torch.compile is switched off: the script runs eagerly"

_NAME, _CAPABILITY, _TOTAL_MEMORY = "simulated GPU", (8, 0), 80 << 30
_PROPERTIES = {  # of an A100
    **dict.fromkeys(("name", "gcnArchName", "uuid"), _NAME),
    **dict.fromkeys(("is_integrated", "is_multi_gpu_board"), 0),
    **dict.fromkeys(("pci_bus_id", "pci_device_id", "pci_domain_id"), 0),
    "major": _CAPABILITY[0],
    "minor": _CAPABILITY[1],
    "total_memory": _TOTAL_MEMORY,
    "multi_processor_count": 108,
    "max_threads_per_block": 1024,
    "max_threads_per_multi_processor": 2048,
    "regs_per_multiprocessor": 1 << 16,
    "warp_size": 32,
    "L2_cache_size": 40 << 20,
    "clock_rate": 1_410_000,
    "memory_clock_rate": 1_593_000,
    "memory_bus_width": 5120,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 163 << 10,
    "shared_memory_per_multiprocessor": 164 << 10,
}
_NCCL_VERSION, _CUDA_VERSION = (2, 27, 3), "12.8"
_VERSION_CHECKERS = ("torch.nn.parallel.", "transformers.")


class _Version(ModuleType):
    @property
    def cuda(self) -> str | None:
        """A library that is told of one looks for its compiled kernels."""
        frame = sys._getframe(1)
        only_checks = frame.f_globals.get("__name__", "").startswith(_VERSION_CHECKERS)
        is_for_script = only_checks or stacks.is_users(frame.f_code.co_filename)
        return vars(self)["cuda"] or (_CUDA_VERSION if is_for_script else None)


class _Api:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn

    def answer(
        self, owner: object, names: str, reply: Callable[..., Any], warning: str = ""
    ) -> None:
        def around(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if called_by_torch():
                return original(*args, **kwargs)
            if warning:
                self._warn(warning)
            return reply(*args, **kwargs)

        for name in names.split():
            if hasattr(owner, name):
                wrap(owner, name, around)

    def constant(self, owner: object, names: str, value: object, warning: str = "") -> None:
        self.answer(owner, names, lambda *args, **kwargs: value, warning)

    def autocast(
        self,
        original: Callable[..., None],
        context: torch.autocast,
        device_type: str,
        dtype: torch.dtype | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if device_type == "cuda":
            if args[0] if args else kwargs.get("enabled", True):
                self._warn(_AUTOCAST)
            device_type, dtype = "cpu", dtype or torch.float16  # the CPU's default is bfloat16
        original(context, device_type, dtype, *args, **kwargs)

    def compile(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not called_by_torch():
            self._warn(_COMPILE)
        return original(*args, **kwargs)


def install(device_count: int, warn: Callable[[str], None]) -> None:
    gpus.count, gpus.note = device_count, warn
    for part in (placement, attributes, streams, batch_norm, flash_attention):
        part.install()
    generators.install(device_count)
    api, cuda = _Api(warn), torch.cuda
    for owner in (cuda, torch.accelerator):
        api.constant(owner, "is_available is_initialized is_bf16_supported", True)
        api.constant(owner, "init empty_cache ipc_collect", None)
        api.answer(owner, "device_count", lambda: gpus.count)
        api.answer(owner, "set_device set_device_index set_device_idx", gpus.choose)
        api.answer(owner, "current_device current_device_index", lambda: gpus.current)
        api.answer(owner, "memory_allocated max_memory_allocated", gpus.bytes_in_use, _MEMORY)
        api.answer(owner, "memory_reserved max_memory_reserved", gpus.bytes_in_use, _MEMORY)
        api.constant(owner, "reset_peak_memory_stats reset_max_memory_allocated", None)
    api.answer(cuda, "memory_cached max_memory_cached", gpus.bytes_in_use, _MEMORY)
    api.constant(cuda, "memory_summary", "", _MEMORY)
    api.constant(cuda, "reset_max_memory_cached reset_accumulated_memory_stats", None)
    api.constant(cuda, "set_per_process_memory_fraction", None)
    api.constant(torch.accelerator, "current_accelerator", torch.device("cuda"))
    api.constant(cuda, _compat.CUDA_LAZY_INIT, None)
    wrap(cuda.device, "__init__", _name_device)
    wrap(cuda.device, "__enter__", _enter_device)
    wrap(
        cuda.device,
        "__exit__",
        lambda _, context, *error: setattr(gpus, "current", context.prev_idx),
    )

    api.constant(cuda, "get_device_properties", SimpleNamespace(**_PROPERTIES))
    api.constant(cuda, "get_device_name", _NAME)
    api.constant(cuda, "get_device_capability", _CAPABILITY)
    api.constant(cuda, "mem_get_info", (_TOTAL_MEMORY, _TOTAL_MEMORY), _MEMORY)
    api.answer(cuda, "memory_stats", lambda device=None: collections.defaultdict(int), _MEMORY)
    api.constant(cuda.memory, _compat.CUDA_MEMORY_HISTORY, None, _MEMORY)
    api.constant(cuda, "can_device_access_peer", True)
    api.constant(cuda, "is_current_stream_capturing", False)
    wrap(cuda.CUDAGraph, "__new__", _refuse_graph)
    torch.version.__class__ = _Version
    cuda.nccl.version = lambda: _NCCL_VERSION  # PyTorch logs it whenever the backend is nccl
    api.constant(cuda.nvtx, "range_push range_pop mark", 0)
    api.constant(cuda.nvtx, "range", contextlib.nullcontext())
    api.constant(torch.autograd.profiler, "emit_nvtx", contextlib.nullcontext())
    api.constant(cuda.profiler, "start stop", None)
    api.constant(cuda.profiler, "profile", contextlib.nullcontext())
    api.constant(cuda, "cudart", SimpleNamespace(cudaProfilerStart=int, cudaProfilerStop=int))
    wrap(torch.futures.Future, "__init__", lambda original, future, devices=None: original(future))

    wrap(torch.autocast, "__init__", api.autocast)
    for name in ("is_autocast_enabled", "get_autocast_dtype"):
        wrap_builtin(torch, name, _for_cuda_autocast)
    wrap(torch.nn.attention, "sdpa_kernel", _with_plain_attention)
    for name in ("custom_fwd", "custom_bwd"):
        wrap(torch.amp, name, _for_cpu_autocast)
    wrap(GradScaler, "__init__", _scale_on_the_cpu)
    wrap(torch, "compile", api.compile)


def _refuse_graph(*args: object, **kwargs: object) -> NoReturn:
    """A build with CUDA would blame the driver."""
    raise RuntimeError("there is no GPU for a CUDA graph")


def _scale_on_the_cpu(
    original: Callable[..., None], scaler: GradScaler, device: object = None, *a: Any, **k: Any
) -> None:
    original(scaler, "cpu", *a, **k)


def _for_cuda_autocast(original: Callable[..., Any], device_type: str = "cuda") -> Any:
    return original("cpu" if device_type == "cuda" else device_type)


def _for_cpu_autocast(original: Callable[..., Any], *args: Any, device_type: str, **k: Any) -> Any:
    return original(*args, device_type="cpu" if device_type == "cuda" else device_type, **k)


def _with_plain_attention(original: Callable[..., Any], backends: Any, *a: Any, **k: Any) -> Any:
    """The CPU has none of the kernels that a script may insist on."""
    chosen = backends if isinstance(backends, list) else [backends]
    return original([*chosen, *[SDPBackend.MATH] * (SDPBackend.MATH not in chosen)], *a, **k)


def _enter_device(_: Callable[..., None], context: Any) -> None:
    context.prev_idx = gpus.current
    if context.idx >= 0:
        gpus.current = context.idx


def _name_device(_: Callable[..., None], context: Any, device: object) -> None:
    place = device if isinstance(device, int) else gpus.place_named(device)
    context.idx = -1 if place is None else place
