"""SyncBatchNorm, whose kernels exist only for GPUs. It makes the same calls as there."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from .. import _compat
from .._patching import replace


class _SumOverRanks(torch.autograd.Function):
    """Of statistics whose last element is a count, and so has no gradient."""

    @staticmethod
    def forward(context: Any, own: Tensor, group: dist.ProcessGroup | None) -> Tensor:
        context.group = group
        parts = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
        dist.all_gather(parts, own, group)
        return torch.stack(parts).sum(0)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor, None]:
        total = grads[0][:-1].clone()
        dist.all_reduce(total, group=context.group)
        return nn.functional.pad(total, (0, 1)), None


def _forward(layer: nn.SyncBatchNorm, input: Tensor) -> Tensor:
    group = layer.process_group
    if not (layer.training and dist.is_initialized() and dist.get_world_size(group) > 1):
        return nn.BatchNorm1d.forward(layer, input)
    rows = input.movedim(1, -1).double()  # a difference of sums needs the digits
    flat = rows.flatten(0, -2)
    own = torch.cat([flat.sum(0), flat.square().sum(0), flat.new_tensor([len(flat)])])
    total = _SumOverRanks.apply(own, group)  # type: ignore[no-untyped-call]
    count = total[-1].detach()
    mean, square = (total[:-1] / count).chunk(2)
    variance = square - mean.square()
    _track(layer, mean.detach(), variance.detach() * count / (count - 1))
    rows = (rows - mean) * (variance + layer.eps).rsqrt()
    if layer.weight is not None:
        rows = rows * layer.weight
    if layer.bias is not None:
        rows = rows + layer.bias
    return torch.empty_like(input).copy_(rows.movedim(-1, 1))


def _track(layer: Any, mean: Tensor, variance: Tensor) -> None:
    if layer.track_running_stats:
        layer.num_batches_tracked += 1
        share = 1 / int(layer.num_batches_tracked) if layer.momentum is None else layer.momentum
        for running, value in ((layer.running_mean, mean), (layer.running_var, variance)):
            running.lerp_(value.to(running.dtype), share)


def install() -> None:
    replace(nn.SyncBatchNorm, "forward", _forward)
    replace(nn.parallel.DistributedDataParallel, _compat.DDP_BATCH_NORM_CHECK, lambda *_: None)
