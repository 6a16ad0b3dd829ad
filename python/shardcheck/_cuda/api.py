"""The functions of torch.cuda, as a script sees them. PyTorch itself still sees no GPU."""

import contextlib
import os
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.cuda.nccl
from torch.amp import GradScaler

from .. import _compat
from .._patching import called_by_torch, replace, wrap
from .generators import Generators

_STREAMS = "CUDA streams and events do nothing, so a missing wait between streams is not found"
_SEEDS = "CUDA's random generators are not simulated: all random numbers come from the CPU's"
_MEMORY = "torch.cuda reports no memory in use"
_AUTOCAST = 'autocast("cuda") runs as autocast("cpu"), which casts a different set of operations'
_COMPILE = "torch.compile is switched off: the script runs eagerly"

_NAME, _CAPABILITY, _TOTAL_MEMORY = "simulated GPU", (8, 0), 80 << 30
_NCCL_VERSION = (2, 27, 3)


class Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._time = 0.0

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: "Event") -> float:
        return (end._time - self._time) * 1000

    def query(self) -> bool:
        return True

    def wait(self, other: object = None) -> None:
        """There is never anything to wait for."""

    synchronize = wait


class Stream(contextlib.nullcontext[None]):
    cuda_stream = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    query = Event.query
    wait_event = wait_stream = synchronize = Event.wait


class _Api:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self.current = 0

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

    def set_device(self, device: torch.device | str | int) -> None:
        self.current = device if isinstance(device, int) else torch.device(device).index or 0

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
    api, cuda = _Api(warn), torch.cuda
    for owner in (cuda, torch.accelerator):
        api.constant(owner, "is_available is_initialized is_bf16_supported", True)
        api.constant(owner, "init synchronize empty_cache ipc_collect", None)
        api.answer(owner, "device_count", lambda: int(os.getenv("WORLD_SIZE", device_count)))
        api.answer(owner, "set_device set_device_index set_device_idx", api.set_device)
        api.answer(owner, "current_device current_device_index", lambda: api.current)
        api.constant(owner, "current_stream default_stream", Stream(), _STREAMS)
        api.constant(owner, "stream", contextlib.nullcontext(), _STREAMS)
        api.constant(owner, "set_stream", None, _STREAMS)
        api.constant(owner, "memory_allocated max_memory_allocated", 0, _MEMORY)
        api.constant(owner, "memory_reserved max_memory_reserved", 0, _MEMORY)
        api.constant(owner, "reset_peak_memory_stats reset_max_memory_allocated", None)
    api.constant(cuda, "memory_cached max_memory_cached", 0, _MEMORY)
    api.constant(cuda, "memory_summary", "", _MEMORY)
    api.constant(cuda, "reset_max_memory_cached set_per_process_memory_fraction", None)
    api.constant(torch.accelerator, "current_accelerator", torch.device("cuda"))
    replace(cuda, "Stream", _warning_when_made(Stream, warn))
    replace(cuda, "Event", Event)
    wrap(cuda.device, "__init__", lambda _, context, device: setattr(context, "idx", -1))

    _install_generators(api, device_count)

    major, minor = _CAPABILITY
    properties = SimpleNamespace(name=_NAME, major=major, minor=minor, total_memory=_TOTAL_MEMORY)
    api.constant(cuda, "get_device_properties", properties)
    api.constant(cuda, "get_device_name", _NAME)
    api.constant(cuda, "get_device_capability", _CAPABILITY)
    api.constant(cuda, "mem_get_info", (_TOTAL_MEMORY, _TOTAL_MEMORY), _MEMORY)
    api.constant(cuda, "memory_stats", {}, _MEMORY)
    api.constant(cuda, "is_current_stream_capturing", False)
    cuda.nccl.version = lambda: _NCCL_VERSION  # PyTorch logs it whenever the backend is nccl
    api.constant(cuda.nvtx, "range_push range_pop mark", 0)
    api.constant(cuda.nvtx, "range", contextlib.nullcontext())

    wrap(torch.autocast, "__init__", api.autocast)
    wrap(GradScaler, "__init__", _scale_on_the_cpu)
    wrap(torch, "compile", api.compile)


def _install_generators(api: _Api, device_count: int) -> None:
    generators = Generators()
    get, put = generators.get_state, generators.set_state
    for owner in (torch.cuda, torch.cuda.random):
        api.answer(owner, "manual_seed manual_seed_all", generators.manual_seed, _SEEDS)
        api.constant(owner, "seed seed_all", None, _SEEDS)
        api.answer(owner, "initial_seed", generators.initial_seed, _SEEDS)
        api.answer(owner, "get_rng_state", get, _SEEDS)
        api.answer(owner, "set_rng_state", put, _SEEDS)
        api.answer(owner, "get_rng_state_all", lambda: [get()] * torch.cuda.device_count(), _SEEDS)
        api.answer(owner, "set_rng_state_all", lambda new_states: put(new_states[0]), _SEEDS)
    replace(torch.cuda, "default_generators", (torch.default_generator,) * device_count)
    api.constant(torch.cuda, _compat.CUDA_LAZY_INIT, None)
    api.answer(torch.cuda, _compat.CUDA_LAZY_CALL, lambda function, **_: function())
    wrap(torch.random, "fork_rng", lambda original, devices=None, *a, **k: original([], *a, **k))


def _scale_on_the_cpu(
    original: Callable[..., None], scaler: GradScaler, device: object = None, *a: Any, **k: Any
) -> None:
    original(scaler, "cpu", *a, **k)


def _warning_when_made(base: type[Stream], warn: Callable[[str], None]) -> type:
    def initialise(stream: Stream, *args: Any, **kwargs: Any) -> None:
        base.__init__(stream)
        warn(_STREAMS)

    return type(base.__name__, (base,), {"__init__": initialise})
