"""Tells an error that only says "there is no GPU here" from one of the script's own."""

import re

from .._comm.link import IN_A_CHILD

_KERNEL_PACKAGES = """amp_C apex causal_conv1d cuda cupy deep_ep deep_gemm flash_attn\\w* flashinfer
    fused_\\w+ grouped_gemm liger_kernel mamba_ssm pynvml transformer_engine\\w* triton
    xformers""".split()  # noqa: SIM905
_PLAIN_PYTORCH = "switch on the script's plain PyTorch path for it"
# What the error says, what the script needs, and the way round.
_LIMITS = (
    (r"stand-in for flash_attn|from 'flash_attn", "a part of flash_attn", _PLAIN_PYTORCH),
    (
        rf"No module named '({'|'.join(_KERNEL_PACKAGES)})['.]",
        "a package of GPU kernels",
        _PLAIN_PYTORCH,
    ),
    (
        r"dummy base class (CUDAGraph|MemPool)|CUDA ?[Gg]raph|capturable",
        "CUDA graphs",
        "switch them off",
    ),
    (
        r"FlexAttention|flex_attention.*(CPU|cpu)",
        "FlexAttention's kernels",
        "use scaled_dot_product_attention",
    ),
    (
        r"active drivers|cannot be accessed from Triton|[Tt]riton.*(driver|cpu tensor)",
        "a Triton kernel",
        _PLAIN_PYTORCH,
    ),
    (r"CUDA_HOME|nvcc|libcu\w+\.so|libnvidia", "a compiled CUDA extension", _PLAIN_PYTORCH),
    (
        r"ProcessGroupNCCL'|No backend type associated|[Ss]ymmetric.?[Mm]emory",
        "a part of NCCL's backend",
        "use the plain calls of torch.distributed",
    ),
    (
        r"not compiled with CUDA|not linked with support for cuda|no NVIDIA driver|No CUDA GPUs|"
        r"dummy base class|attribute '\w*cuda_\w+'|from the '(CUDA|CPU)' backend|ATen_cuda|"
        r"could not create a primitive|not implemented for '(Half|BFloat16|Float8\w+)'|"
        r"Cannot access accelerator|CUDA (driver )?error: |CUDA driver|requires CUDA support",
        "an operation that PyTorch has only for GPUs",
        _PLAIN_PYTORCH,
    ),
    (r"nvidia-ml-py|pynvml does not|NVMLError", "a GPU's sensors", "leave that reading out"),
    (IN_A_CHILD, "processes of its own as ranks", "start them with torch.multiprocessing.spawn"),
)


def explain(failure: str, site: str) -> str | None:
    for pattern, need, way_round in _LIMITS:
        if re.search(pattern, failure):
            what = f"the script needs {need} at {site}, which is not simulated"
            return f"{what} ({failure}); {way_round}"
    return None
