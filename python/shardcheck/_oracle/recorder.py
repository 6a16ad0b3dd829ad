"""On a rank: sends its shards to the C++ program."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor

from .observer import DECLARED, Observer, Phase
from .shards import Shard, flat_shard, shard_of


class Recorder(Observer):
    def observe(self, phase: Phase, tensors: dict[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            self._send(name, self.instance(phase), self.step, shard_of(tensor))

    def load(self, key: tuple[str, int], start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        kept = self.record.loader_batches[key] = list[bytes]()

        def keep(batch: Any) -> Any:
            if self.step <= self.last_step and self.record.declared_steps <= self.last_step:
                kept.append(pickle.dumps(batch))
            return batch

        return map(keep, start())

    def declare(
        self, name: str, tensor: Tensor, step: int, shape: Sequence[int] | None, offset: int
    ) -> None:
        self.record.declared_steps = max(self.record.declared_steps, step)
        if step <= self.last_step:
            whole = shape is None and offset == 0
            shard = shard_of(tensor) if whole else flat_shard(tensor, shape or tensor.shape, offset)
            self._send(name, DECLARED, step, shard)

    def declare_batch(self, tensors: tuple[Tensor, ...], dp_rank: int) -> None:
        if max(self.step, self.record.declared_steps) <= self.last_step:
            copies = tuple(tensor.detach().clone() for tensor in tensors)
            self.record.declared_batches.append((dp_rank, pickle.dumps(copies)))

    def declare_reference(self, train: Callable[[Iterator[Any]], object]) -> None:
        """Only the single process runs it."""

    def finish(self) -> None:
        if max(self.record.steps, self.record.declared_steps) > self.last_step:
            self.network.link.note(
                f"only the first {self.last_step} steps were compared; --oracle-steps raises that"
            )
        self.record.types |= self.network.reduced_types
        self.network.link.tell("record", pickle.dumps(self.record))

    def _send(self, name: str, instance: int, step: int, shard: Shard) -> None:
        place = {"shape": shard.shape, "starts": shard.starts, "at_step": step}
        self.network.link.tell("shard", shard.payload(), (), name=name, instance=instance, **place)
