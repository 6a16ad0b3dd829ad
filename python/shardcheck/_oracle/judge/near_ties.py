"""Rounding decides between two experts that score almost alike, so the replay follows the rank."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_NEAR = 32  # roundings of a row's largest score


@dataclass(frozen=True)
class NearTies:
    choices: Sequence[Tensor]  # all that the rank made in this pass
    unit: float

    def settle(self, args: Sequence[Any], result: Any) -> Any:
        """`result` is that of topk or argmax. A choice that is clearly worse is not followed."""
        is_topk = not isinstance(result, Tensor)
        scores, own = args[0], result[1] if is_topk else result
        dim = (*args[2:3], -1)[0] if is_topk else (*args[1:2], None)[0]
        alike = [each for each in self.choices if each.shape == own.shape]
        if dim is None or not alike or not own.dim() or not scores.is_floating_point():
            return result
        theirs = max(alike, key=lambda each: int(each.eq(own).sum()))
        if theirs.equal(own) or int(theirs.max()) >= scores.shape[dim]:
            return result
        a, b = (x if x.dim() == scores.dim() else x.unsqueeze(dim) for x in (own, theirs))
        regret = (scores.gather(dim, a) - scores.gather(dim, b)).abs().amax(dim, keepdim=True)
        size = scores.nan_to_num(0, 0, 0).abs().amax(dim, keepdim=True)
        chosen = torch.where(regret <= _NEAR * self.unit * size, b, a)
        return (scores.gather(dim, chosen), chosen) if is_topk else chosen.view(own.shape)
