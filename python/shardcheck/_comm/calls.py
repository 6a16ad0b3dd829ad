"""Calls, the communicators that they are made on, and their buffers while they are in flight."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .._cuda.order import Clock, Queue
from .memory import Buffer
from .wire import Header


@dataclass(slots=True)
class Call:
    """Its input is `sources` end to end, and its result is spread over `targets`."""

    op: str
    sources: list[Buffer] = field(default_factory=list)
    targets: list[Buffer] = field(default_factory=list)
    reduce_op: str = "sum"
    peer: int = 0  # or the root; a global rank
    counts: Header = field(default_factory=dict)  # of an uneven all_to_all

    def is_in_place(self) -> bool:
        """Whether each target is its source, so that in a group of one nothing would change."""
        if len(self.sources) != len(self.targets):
            return self.op == "broadcast"
        pairs = zip(self.sources, self.targets, strict=True)
        return all(target.is_same_as(source) for source, target in pairs)

    def header(self) -> Header:
        buffers = self.sources + self.targets
        types = {buffer.tensor.dtype: buffer.wire_name for buffer in buffers}
        if len(types) > 1:
            raise TypeError(f"the tensors of one {self.op} differ in type: {list(types)}")
        return {
            "op": self.op,
            "dtype": next(iter(types.values()), "fp32"),
            "input": sum([buffer.count for buffer in self.sources]),
            "output": sum([buffer.count for buffer in self.targets]),
            "reduce_op": self.reduce_op,
            "peer": self.peer,
            **self.counts,
            **(buffers[0].layout if len({*buffers}) == 1 else {}),
        }


@dataclass(slots=True)
class Communicator:
    """One of the program's groups, as this rank uses it."""

    number: int
    members: list[int]
    queue: Queue
    is_nccl: bool = False  # so a wait holds the current stream, and not the host
    holds_host: bool = False  # and every stream with it


@dataclass(slots=True)
class Place:
    """A buffer within its work."""

    buffer: Buffer
    call: int
    offset: int
    is_target: bool
    checksum: int | None = None  # of a source that must not change


@dataclass(slots=True)
class Flight:
    """One collective, or one batch of sends and receives."""

    number: int
    communicator: Communicator
    done: Clock
    places: list[Place]  # until it lands
    has_future: bool = False


def places_of(calls: Sequence[Call]) -> Iterator[Place]:
    for index, call in enumerate(calls):
        for buffers, is_target in ((call.sources, False), (call.targets, True)):
            offset = 0
            for buffer in buffers:
                yield Place(buffer, index, offset, is_target)
                offset += buffer.wire_size
