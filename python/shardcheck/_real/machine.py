"""What real ranks need of this machine, and the environment that keeps them to it."""

import os

import torch
import torch.distributed as dist

from .._launch.settings import Settings

# NCCL refuses two ranks on one GPU only if they are also on one host.
_BETWEEN_HOSTS = {
    "NCCL_NET": "Socket",
    **dict.fromkeys(("NCCL_IB_DISABLE", "NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE"), "1"),
    **dict.fromkeys(("NCCL_NVLS_ENABLE", "NCCL_MNNVL_ENABLE"), "0"),
}


def has_gpus() -> bool:
    """Counting them does not start CUDA, which would not survive the fork."""
    return dist.is_nccl_available() and torch.cuda.device_count() > 0


def obstacle(settings: Settings) -> str:
    if settings.backend == "gloo":
        return "" if dist.is_gloo_available() else "this build of PyTorch lacks Gloo"
    if not dist.is_nccl_available():
        return f"PyTorch {torch.__version__} was built without NCCL; use --backend gloo"
    count = torch.cuda.device_count()
    if not count:
        return "PyTorch sees no GPU; use --backend gloo"
    wanted = settings.world_size // settings.nodes
    if wanted > count and not settings.launcher_variables:
        return (
            f"{wanted} ranks on a node need as many GPUs, and PyTorch sees {count}; "
            f"to share them, give --nnodes {settings.world_size} --nproc 1"
        )
    return ""


def prepare(settings: Settings, rank: int) -> None:
    """For each rank, before its script runs."""
    if settings.nodes == 1 or not settings.launcher_variables:
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo")
    if settings.backend != "nccl":
        return
    if settings.nodes > 1 and not settings.launcher_variables:
        node = rank // (settings.world_size // settings.nodes)
        os.environ.update(_BETWEEN_HOSTS, NCCL_HOSTID=f"shardcheck-node-{node}")
    if settings.oracle_steps:
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # it rounds as no type on the CPU does
        torch.backends.cudnn.enabled = False  # nor do its LSTMs, and it hides their dropout
        torch.autograd.set_multithreading_enabled(False)  # the observer follows one thread
