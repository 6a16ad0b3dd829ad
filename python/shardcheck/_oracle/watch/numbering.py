"""The numbers of a flat buffer's elements, as runs. Most buffers have a run for each parameter."""

import bisect
import itertools
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

NUMBER = torch.int32  # 0 is no weight

Run = tuple[int, int]  # its length and first number; it counts up, unless it is of zeros


class Runs:
    """It never changes, so buffers may share one."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._runs: list[Run] = []
        for length, first in runs:
            if self._runs and first == _advanced(self._runs[-1][1], self._runs[-1][0]):
                self._runs[-1] = self._runs[-1][0] + length, self._runs[-1][1]
            elif length:
                self._runs.append((length, first))
        self._starts = [0, *itertools.accumulate(length for length, _ in self._runs)]

    @staticmethod
    def of(numbers: Tensor) -> "Runs":
        flat = numbers.reshape(-1)
        if not len(flat):
            return Runs(())
        breaks = (flat[1:] != flat[:-1] + (flat[:-1] != 0)).nonzero().flatten() + 1
        starts = [0, *breaks.tolist()]
        lengths = (stop - start for start, stop in itertools.pairwise([*starts, len(flat)]))
        return Runs(zip(lengths, flat[starts].tolist(), strict=True))

    @staticmethod
    def joined(parts: Iterable["Runs"]) -> "Runs":
        return Runs(run for part in parts for run in part._runs)

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[tuple[slice, int]]:
        """Where each run lies, and its first number."""
        for start, (length, first) in zip(self._starts, self._runs, strict=False):
            yield slice(start, start + length), first

    def part(self, start: int, stop: int) -> "Runs":
        """With zeros beyond the end."""
        found = []
        for at in range(bisect.bisect(self._starts, start) - 1, len(self._runs)):
            low, high = max(start, self._starts[at]), min(stop, self._starts[at + 1])
            if low >= high:
                break
            found.append((high - low, _advanced(self._runs[at][1], low - self._starts[at])))
        return Runs([*found, (max(stop - max(start, len(self)), 0), 0)])

    def with_part(self, start: int, part: "Runs") -> "Runs":
        return Runs.joined((self.part(0, start), part, self.part(start + len(part), len(self))))

    def spelt_out(self) -> Tensor:
        numbers = torch.zeros(len(self), dtype=NUMBER)
        for place, first in self:
            if first:
                torch.arange(first, first + place.stop - place.start, out=numbers[place])
        return numbers


def _advanced(first: int, count: int) -> int:
    return first and first + count
