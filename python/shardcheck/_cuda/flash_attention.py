"""FlashAttention's functions in plain tensor operations, for a script that imports them itself.

Libraries look for the package and do without it, so they are not shown this.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from itertools import pairwise
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._comm import stacks


def flash_attn_func(
    q: Tensor,  # batch, position, head, feature
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    deterministic: bool = False,
    **others: Any,
) -> Tensor:
    if asked := [name for name, value in others.items() if isinstance(value, Tensor) or value]:
        raise NotImplementedError(f"the stand-in for flash_attn has no {asked[0]}")
    # The last query is level with the last key.
    queries = torch.arange(k.size(1) - q.size(1), k.size(1), device=q.device)
    ahead = torch.arange(k.size(1), device=q.device) - queries[:, None]
    left, right = window_size[0], 0 if causal else window_size[1]
    seen = ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    mixed = functional.scaled_dot_product_attention(
        q, k, v, attn_mask=seen, dropout_p=dropout_p, scale=softmax_scale, enable_gqa=True
    )
    return mixed.transpose(1, 2).contiguous()


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    q, k, v = qkv.unbind(2)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    k, v = kv.unbind(2)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    bounds = zip(pairwise(cu_seqlens_q.tolist()), pairwise(cu_seqlens_k.tolist()), strict=True)
    parts = [(q[None, a:b], k[None, c:d], v[None, c:d]) for (a, b), (c, d) in bounds]
    return torch.cat([flash_attn_func(*part, *args, **kwargs)[0] for part in parts])


def apply_rotary_emb(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    cos, sin = (each[: x.size(1), None] for each in (cos, sin))
    turned, rest = x[..., : 2 * cos.size(-1)], x[..., 2 * cos.size(-1) :]
    first, second = (turned[..., ::2], turned[..., 1::2]) if interleaved else turned.chunk(2, -1)
    halves = [first * cos - second * sin, first * sin + second * cos]
    turned = torch.stack(halves, -1 if interleaved else -2).flatten(-2)
    return torch.cat([turned.to(x.dtype), rest], -1)


def layer_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    *,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    is_rms_norm: bool = False,
    return_dropout_mask: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    if return_dropout_mask:
        raise NotImplementedError("the stand-in for flash_attn has no return_dropout_mask")
    total = functional.dropout(x, dropout_p).to(torch.promote_types(x.dtype, torch.float32))
    total = total if residual is None else total + residual
    centred = total if is_rms_norm else total - total.mean(-1, keepdim=True)
    scaled = centred * (centred.square().mean(-1, keepdim=True) + eps).rsqrt() * weight
    result = (scaled if bias is None else scaled + bias).to(x.dtype)
    return (result, total if residual_in_fp32 else total.to(x.dtype)) if prenorm else result


_ATTENTION = (
    flash_attn_func,
    flash_attn_qkvpacked_func,
    flash_attn_kvpacked_func,
    flash_attn_varlen_func,
)
_MODULES: dict[str, Sequence[Any]] = {
    "flash_attn": _ATTENTION,
    "flash_attn.flash_attn_interface": _ATTENTION,
    "flash_attn.layers": (),
    "flash_attn.layers.rotary": (apply_rotary_emb,),
    "flash_attn.ops": (),
    "flash_attn.ops.triton": (),
    "flash_attn.ops.triton.layer_norm": (layer_norm_fn,),
}


class _Importer:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        files = (file for file, _, _ in reversed(stacks.live_frames(sys._getframe(1))))
        importer = next((file for file in files if stacks.owner(file) != "Python"), "")
        found = PathFinder.find_spec("flash_attn")
        is_scripts_own = found and found.origin and not stacks.library_of(found.origin)
        if not stacks.is_users(importer) or is_scripts_own:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """A plain one."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update({each.__name__: each for each in _MODULES[module.__name__]})


def install() -> None:
    sys.meta_path.insert(0, _Importer())
