"""The bytes that calls in flight read and write."""

import zlib
from collections.abc import Iterator

from .._compat import unobserved
from .calls import Flight, Place
from .memory import Extent
from .wire import Header


class Claims:
    def __init__(self) -> None:
        self.by_storage: dict[int, dict[int, list[tuple[Flight, Place]]]] = {}  # then by work

    def add(self, flight: Flight) -> list[Header]:
        """Returns the overlaps with other calls. The program knows which of them are races."""
        overlaps = []
        for place in flight.places:
            buffer = place.buffer
            for other, held in self.conflicts(buffer.storage, buffer.extent, place.is_target):
                if other is not flight or held.call != place.call:
                    overlaps.append({"work": other.number, **_overlap(held, place)})
                    held.checksum = place.checksum = None  # a result may rightly land there
            claims = self.by_storage.setdefault(buffer.storage, {})
            claims.setdefault(flight.number, []).append((flight, place))
        return overlaps

    def remove(self, flight: Flight) -> None:
        for storage in {place.buffer.storage for place in flight.places} & self.by_storage.keys():
            del self.by_storage[storage][flight.number]
            if not self.by_storage[storage]:
                del self.by_storage[storage]

    def conflicts(
        self, storage: int, extent: Extent, writes: bool
    ) -> Iterator[tuple[Flight, Place]]:
        for claims in list(self.by_storage.get(storage, {}).values()):
            for flight, place in claims:
                if (writes or place.is_target) and place.buffer.extent.overlaps(extent):
                    yield flight, place


def _overlap(held: Place, place: Place) -> Header:
    reads_result = held.is_target and not place.is_target
    with unobserved():
        shared = held.buffer.shared_range(place.buffer) if reads_result else None
    if shared is None:
        return {"writes": place.is_target}
    return {
        "from_call": held.call,
        "to_call": place.call,
        "from": held.offset + shared[0],
        "to": place.offset + shared[1],
        "size": shared[2],
    }


def was_disturbed(place: Place, flight: Flight) -> bool:
    """Finds the writes that no tensor operation made, such as those through NumPy."""
    buffer = place.buffer
    if buffer.is_freed() or (not flight.communicator.is_nccl and buffer.is_abandoned()):
        return True
    return place.checksum is not None and place.checksum != zlib.crc32(buffer.read())
