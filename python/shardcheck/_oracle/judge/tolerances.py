"""How far rounding alone can move a tensor. docs/pytorch-oracle.md gives the rules in words."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..tensors import HALF_TYPES, magnitude, multiple, roundoff
from .arithmetic import Precision
from .checker import Claim

FP32 = roundoff(torch.float32)
_MOST_DRAWS = 8
_OF_SCALE = 32  # roundings
_MARGIN = 4  # over the largest error that the reference itself was seen to make


@dataclass(frozen=True)
class Rounding:
    """That of a run."""

    half: torch.dtype | None  # the coarsest 16-bit type that it used

    @staticmethod
    def of(types: Iterable[torch.dtype]) -> "Rounding":
        return Rounding(max(set(types) & {*HALF_TYPES.values()}, key=roundoff, default=None))

    @property
    def unit(self) -> float:
        return roundoff(self.half or torch.float32)

    @property
    def exact(self) -> Precision:
        """Next to which the run's own rounding is all that shows."""
        return Precision(torch.float32 if self.half else torch.float64)

    @property
    def own(self) -> Precision:
        return Precision(torch.float32, self.half)

    def of_sum(self, size: float, terms: int = 1) -> float:
        """A 16-bit product is summed in fp32 and rounded once; one in fp32 rounds all along."""
        return ((8 if self.half else 32) + 2 * math.sqrt(terms)) * self.unit * size


def for_few_operations(size: float, dtype: torch.dtype) -> float:
    """On inputs that both sides share exactly."""
    unit = roundoff(dtype)
    return unit * (2 if unit > FP32 else 32) * size


def for_fp32_betas(options: Mapping[str, Any]) -> float:
    """A GPU's kernel holds each beta in fp32. This is the relative error of 1 - beta."""
    betas = [float(beta) for beta in options.get("betas") or () if beta is not None]
    return max((FP32 / (1 - beta) for beta in betas if beta < 1), default=0)


def without_replay(size: float, largest: float, unit: float) -> float:
    """For long sums whose rounding cannot be measured.

    A gradient that is zero in theory, as that of an attention key's bias, is all rounding. So the
    largest gradient of the step sets a floor.
    """
    return unit * (16 if unit > FP32 else 1024) * max(size, largest / 16)


def measure(
    claims: Sequence[Claim],
    error_of: Callable[[int], Sequence[Tensor | None]],
    unit: float,
    holds_scale: bool = True,
) -> None:
    """Widens the tolerances that are exceeded, by the reference's own error in the run's types.

    `error_of(draw)` gives one for each claim, and other errors for each draw.
    """
    expected = [torch.zeros(0) if claim.expected is None else claim.expected for claim in claims]
    bases = [claim.tolerance for claim in claims]
    errors = {i: c.error for i, c in enumerate(claims) if c.tensor.shape == expected[i].shape}
    noise, slant = dict.fromkeys(errors, 0.0), dict.fromkeys(errors, 0.0)
    for draw in range(_MOST_DRAWS):
        beyond = [i for i, error in errors.items() if claims[i].tolerance < error < math.inf]
        if not beyond:
            break
        drawn, largest = error_of(draw), max(map(magnitude, expected))
        for index in beyond:
            if (error := drawn[index]) is None:
                continue
            noise[index] = max(noise[index], magnitude(error))
            slant[index] = max(slant[index], abs(multiple(error, expected[index])))
            claims[index].tolerance = bases[index] + _MARGIN * noise[index]
            if magnitude(expected[index]) <= max(noise[index], unit * unit * largest):
                claims[index].tolerance += 16 * unit * largest  # it is zero in theory
            elif unit <= FP32 and holds_scale:
                allowed = _OF_SCALE * unit + _MARGIN * slant[index]
                hold_to_scale(claims[index], allowed, noise[index])


def has_scale(claim: Claim) -> bool:
    """Whether `measure` would leave its scale alone, were `expected` the reference in fp32."""
    assert claim.expected is not None
    if not claim.error:
        return True
    excess = claim.tensor.whole().flatten() - claim.expected.flatten()
    return abs(multiple(excess, claim.expected)) <= _OF_SCALE * FP32


def hold_to_scale(claim: Claim, allowed: float, noise: float = 0.0) -> None:
    """Rounding does not line up with a tensor, so its scale is surer than its elements."""
    assert claim.expected is not None
    found, expected = claim.tensor.whole().double(), claim.expected.double()
    excess, length = multiple(found, expected) - 1, float(expected.norm())
    rest = found - (1 + excess) * expected
    scatter = max(float(rest.norm()) / math.sqrt(rest.numel()), noise)
    if length and abs(excess) > allowed + 6 * scatter / length:
        claim.tolerance = min(claim.tolerance, abs(excess) * magnitude(expected) / 2)
