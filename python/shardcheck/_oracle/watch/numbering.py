"""The numbers of a flat buffer's elements, as runs. Most buffers have a run for each parameter."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

NUMBER = torch.int32  # 0 is no weight

Run = tuple[int, int]  # its length and first number; it counts up, unless it is of zeros
Span = tuple[slice, int | None]  # with its first number, if it is one run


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
        """Only the runs next to it are looked at: a buffer may be filled in thousands of parts."""
        stop = start + len(part)
        low = max(min(bisect.bisect_left(self._starts, start), len(self._runs)) - 1, 0)
        high = min(bisect.bisect(self._starts, stop), len(self._runs))
        begin, end = self._starts[low], self._starts[high]
        new = Runs.joined((self.part(begin, start), part, self.part(stop, end)))
        new._runs = self._runs[:low] + new._runs + self._runs[high:]
        inner = [begin + each for each in new._starts]
        new._starts = self._starts[:low] + inner + self._starts[high + 1 :]
        return new

    def spelt_out(self) -> Tensor:
        numbers = torch.zeros(len(self), dtype=NUMBER)
        for place, first in self:
            if first:
                torch.arange(first, first + place.stop - place.start, out=numbers[place])
        return numbers


def spans(numbers: Tensor | Runs, firsts: Sequence[int]) -> dict[int, Span]:
    """Where the numbers from each of `firsts` to the next lie, by its index, in their order."""
    if isinstance(numbers, Tensor):
        return _spans_in_tensor(numbers, firsts)
    found: dict[int, Span] = {}
    for place, number in numbers:
        if number and (index := bisect.bisect(firsts, number) - 1) in found:
            found[index] = slice(found[index][0].start, place.stop), None
        elif number:
            found[index] = place, number
    return found


def _spans_in_tensor(flat: Tensor, firsts: Sequence[int]) -> dict[int, Span]:
    """A transposed weight has a run for each element, which are too many for a loop."""
    if not len(flat):
        return {}
    breaks = (flat[1:] != flat[:-1] + (flat[:-1] != 0)).nonzero().flatten() + 1
    edges = torch.cat([breaks.new_zeros(1), breaks, breaks.new_full([1], len(flat))])
    owners = torch.bucketize(flat[edges[:-1]], torch.tensor(firsts, dtype=NUMBER), right=True) - 1
    owners, runs = owners.sort(stable=True)
    indices, counts = owners.unique_consecutive(return_counts=True)
    found: dict[int, Span] = {}
    for index, own in zip(indices.tolist(), runs.split(counts.tolist()), strict=True):
        if index >= 0:
            place = slice(int(edges[own[0]]), int(edges[own[-1] + 1]))
            found[index] = place, int(flat[place.start]) if len(own) == 1 else None
    return dict(sorted(found.items(), key=lambda item: item[1][0].start))


def _advanced(first: int, count: int) -> int:
    return first and first + count
