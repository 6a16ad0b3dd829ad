"""CUDA's random generator, which is a second one of the CPU's kind."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .. import _compat
from .._patching import called_by_torch, replace, replace_class, wrap
from .devices import CPU, Device, gpus, is_asked_by_pytorch, is_gpu, place_of

_MOST_GPUS = 16  # that a script may name on its own

_CpuGenerator = torch.Generator


class _CudaGenerator(torch.Generator):
    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return CPU if is_asked_by_pytorch() else Device("cuda", gpus.current)


def _new_generator(device: object = "cpu") -> torch.Generator:
    return _CudaGenerator() if is_gpu(gpus.place_named(device)) else _CpuGenerator()


cuda_generator = _CudaGenerator()
_swapping = threading.RLock()


def generator_of(tensor: Tensor) -> torch.Generator:
    return cuda_generator if is_gpu(place_of(tensor)) else torch.default_generator


@contextlib.contextmanager
def drawing_on_cuda() -> Iterator[None]:
    """Many kernels take no generator, so the default one is lent the state of CUDA's."""
    default = torch.default_generator
    with _swapping:
        own = default.get_state()
        default.set_state(cuda_generator.get_state())
        try:
            yield
        finally:
            cuda_generator.set_state(default.get_state())
            default.set_state(own)


def _get_both(original: Callable[[], Tensor]) -> Tensor:
    """PyTorch sees no GPU, so what it keeps for a recomputation must cover both generators."""
    state = original()
    if called_by_torch():
        vars(state)["cuda_state"] = cuda_generator.get_state()
    return state


def _set_both(original: Callable[[Tensor], None], new_state: Tensor) -> None:
    original(new_state)
    if (cuda_state := vars(new_state).get("cuda_state")) is not None:
        cuda_generator.set_state(cuda_state)


@contextlib.contextmanager
def _fork(devices: Any = None, enabled: bool = True, *args: Any, **kwargs: Any) -> Iterator[None]:
    spares_cuda = devices is not None and not list(devices)
    forked = [torch.default_generator] + [cuda_generator] * (not spares_cuda) if enabled else []
    states = [generator.get_state() for generator in forked]
    try:
        yield
    finally:
        for generator, state in zip(forked, states, strict=True):
            generator.set_state(state)


def _fork_rng(_: Callable[..., Any], devices: Any = None, *args: Any, **kwargs: Any) -> Any:
    return _fork(None if called_by_torch() else devices, *args, **kwargs)


def _manual_seed(seed: int) -> None:
    cuda_generator.manual_seed(int(seed))


def _set_state(new_state: Tensor, device: object = None) -> None:
    cuda_generator.set_state(new_state)


def install(device_count: int) -> None:
    answers: dict[str, Callable[..., object]] = {
        "manual_seed manual_seed_all": _manual_seed,
        "seed seed_all": lambda: _manual_seed(cuda_generator.seed()),
        "initial_seed": cuda_generator.initial_seed,
        "get_rng_state": lambda device=None: cuda_generator.get_state(),
        "set_rng_state": _set_state,
        "get_rng_state_all": lambda: [cuda_generator.get_state()] * gpus.count,
        "set_rng_state_all": lambda new_states: _set_state(next(iter(new_states))),
    }
    for names, answer in answers.items():
        for name in names.split():
            for owner in (torch.cuda, torch.cuda.random):
                replace(owner, name, answer)
    replace(torch.cuda, "default_generators", (cuda_generator,) * max(device_count, _MOST_GPUS))
    replace(torch.cuda, _compat.CUDA_LAZY_CALL, lambda function, **_: function())
    torch.get_rng_state = wrap(torch.random, "get_rng_state", _get_both)
    torch.set_rng_state = wrap(torch.random, "set_rng_state", _set_both)
    replace_class(torch, "Generator", _new_generator)
    wrap(torch.random, "fork_rng", _fork_rng)
