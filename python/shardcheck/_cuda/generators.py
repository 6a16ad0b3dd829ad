"""CUDA's random generators, for which the CPU's stands in.

Nothing says which device a draw was meant for, so there is one stream of numbers. A CUDA seed must
then leave it alone, or it would change weights that are drawn on the CPU. The exception is a script
that seeds and at once reads the state, as the trackers of tensor parallelism do: it keeps streams
of its own, and swaps them in and out.
"""

import torch
from torch import Tensor


class Generators:
    def __init__(self) -> None:
        self._seeded: tuple[int, Tensor] | None = None  # a seed, and the state that it met

    def manual_seed(self, seed: int) -> None:
        self._seeded = int(seed), torch.get_rng_state()

    def initial_seed(self) -> int:
        return self._seeded[0] if self._seeded else torch.initial_seed()

    def get_state(self, device: object = None) -> Tensor:
        if self._seeded and torch.equal(self._seeded[1], torch.get_rng_state()):
            torch.default_generator.manual_seed(self._seeded[0])
        self._seeded = None
        return torch.get_rng_state()

    def set_state(self, new_state: Tensor, device: object = None) -> None:
        self._seeded = None
        torch.set_rng_state(new_state)
