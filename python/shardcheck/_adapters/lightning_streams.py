"""Lightning builds DDP on a new stream and never waits for it, which its users cannot mend."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._cuda.devices import gpus
from .._cuda.streams import streams
from .._patching import wrap

_NOTE = "Lightning builds DDP on a stream that nothing waits for; that race is not reported"


def _between_waits(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    had_several = streams.are_several
    streams.synchronize()
    result = original(*args, **kwargs)
    streams.synchronize()
    if streams.are_several and not had_several:
        gpus.note(_NOTE)
    return result


def _patch(method: str) -> Callable[[ModuleType], object]:
    return lambda module: wrap(module.DDPStrategy, method, _between_waits)


ON_A_GPU: dict[str, object] = {}
AFTER_IMPORT = {
    "lightning.fabric.strategies.ddp": _patch("setup_module"),
    "lightning_fabric.strategies.ddp": _patch("setup_module"),
    "lightning.pytorch.strategies.ddp": _patch("_setup_model"),
    "pytorch_lightning.strategies.ddp": _patch("_setup_model"),
}
