"""The rules of the backend that a group asks for: what it refuses, and what queues behind what."""

import enum
import sys

import torch
from torch import Tensor

from .._cuda import devices
from .._cuda.streams import streams
from .calls import Call, Communicator, Flight
from .memory import Buffer, is_dense
from .network import Network

_LAST_THREAD, _SPARE_THREADS = 255, 128  # of the numbers that the program gives a rank's threads
_BUFFER_BYTES = 4 << 20  # NCCL_BUFFSIZE's default
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_WITHOUT_NCCL_TYPE = {torch.int16: "Short"}
_BETWEEN_PAIRS = ("send", "recv", "all_to_all")
_WRAPPERS = ("shardcheck.", "torch.distributed.", "typing_extensions")


class Need(enum.Enum):
    """What ProcessGroupNCCL asks of a tensor's memory. It moves that raw, or else a copy."""

    CONTIGUOUS = enum.auto()
    DENSE = enum.auto()
    UNCHECKED = enum.auto()
    COPIED = enum.auto()


class Backend:
    """The simulator's own rules, for a job that asks only for Gloo and stands in for a GPU job."""

    name = "NCCL"
    is_nccl = holds_host = False
    stands_in = False  # it is real Gloo's, where the script asked for NCCL

    def __init__(self, network: Network, number: int, members: list[int], title: str) -> None:
        self._network = network
        self._title = title
        self._twins: dict[str, Communicator] = {}
        self.communicator = self._communicator(number, members, "")

    def buffer(self, tensor: Tensor, need: Need) -> Buffer:
        return Buffer(tensor)

    def start(
        self, calls: list[Call], *, batched: bool, blocks: bool = False, tag: int = 0
    ) -> Flight:
        return self._post(self.communicator, calls, batched=batched, blocks=blocks)

    def start_all(
        self, calls: list[Call], *, batched: bool, blocks: bool = False, tag: int = 0
    ) -> list[Flight]:
        """Of sends and receives, which may be allowed NCCL's buffer."""
        if not self._network.allows_buffering or self.holds_host:
            return [self.start(calls, batched=batched, blocks=blocks, tag=tag)]
        # A rank's transfers to itself pair within their batch.
        is_small = [_fits_the_buffer(call) and call.peer != self._network.rank for call in calls]
        small = [call for call, fits in zip(calls, is_small, strict=True) if fits]
        large = [call for call, fits in zip(calls, is_small, strict=True) if not fits]
        flights = [self._start_small(call) for call in small]
        flights += [self.start(large, batched=batched, tag=tag)] if large else []
        for flight in flights if blocks else ():
            self._network.wait(flight)
        return flights

    def add_to_batch(self, call: Call) -> None:
        """The batch starts later."""

    def start_split(self) -> Flight:
        """A split is a collective of the parent."""
        return self.start([Call("barrier")], batched=False)

    def _start_small(self, call: Call) -> Flight:
        """Each direction has a buffer, so neither waits for the other."""
        goes_up = (call.op == "send") == (self._network.rank < call.peer)
        communicator = self._twin(f"buffered {'up' if goes_up else 'down'}")
        if call.op == "send":
            return self._network.start_buffered(communicator, call)
        return self._network.start(communicator, [call])

    def _post(
        self, communicator: Communicator, calls: list[Call], *, batched: bool, blocks: bool
    ) -> Flight:
        # Beside NCCL it shares no GPU, and so no order of launching, with any other group.
        own_order = {"thread": _LAST_THREAD - communicator.number % _SPARE_THREADS}
        fields = own_order if self._network.has_nccl and not self.stands_in else {}
        return self._network.start(communicator, calls, blocks, blocks, batched=batched, **fields)

    def _communicator(self, number: int, members: list[int], use: str) -> Communicator:
        queue = streams.new_queue(f"the stream of {self._title}{use}")
        return Communicator(number, members, queue, self.is_nccl, self.holds_host)

    def _twin(self, purpose: str, use: str = "") -> Communicator:
        if purpose not in self._twins:
            first = self.communicator
            number = self._network.declare_group(twin_of=first.number, purpose=purpose)
            self._twins[purpose] = self._communicator(number, first.members, use)
        return self._twins[purpose]


class Gloo(Backend):
    """Beside NCCL. Transfers match by tag, and neither direction waits for the other."""

    name = "Gloo"
    holds_host = True

    def buffer(self, tensor: Tensor, need: Need) -> Buffer:
        if need is Need.DENSE and not tensor.is_contiguous():
            raise RuntimeError("ProcessGroupGloo::send and recv take a contiguous tensor")
        return Buffer(tensor)

    def start(
        self, calls: list[Call], *, batched: bool, blocks: bool = False, tag: int = 0
    ) -> Flight:
        communicator, call = self.communicator, calls[0]
        if call.op in ("send", "recv") and not batched:
            goes_up = (call.op == "send") == (self._network.rank < call.peer)
            communicator = self._twin(f"tag {tag} {'up' if goes_up else 'down'}")
        return self._post(communicator, calls, batched=batched, blocks=blocks)


class Nccl(Backend):
    """Its communicator, under `name`, is made on first use, or with the group if it is eager."""

    is_nccl = True

    def __init__(
        self,
        network: Network,
        number: int,
        members: list[int],
        title: str,
        name: str,
        is_eager: bool,
    ) -> None:
        super().__init__(network, number, members, title)
        self._name, self._is_eager = name, is_eager
        self._connected: set[str] = set()
        self._has_all_ways = False

    def buffer(self, tensor: Tensor, need: Need) -> Buffer:
        if tensor.is_sparse:
            raise ValueError("Tensors must be CUDA and dense")
        if name := _WITHOUT_NCCL_TYPE.get(tensor.dtype):
            raise TypeError(
                f"Input tensor data type is not supported for NCCL process group: {name}"
            )
        if need is not Need.COPIED and not tensor.is_contiguous():
            self._check_layout(tensor, need)
        buffer = Buffer(tensor, is_raw=need is not Need.COPIED)
        storage = buffer.tensor.untyped_storage()
        if (place := devices.place_in(storage)) is None:
            if devices.gpus.are_in_use:
                devices.label(storage, devices.gpus.current, is_new=False)
        elif place < 0:
            devices.gpus.note_mixing("a CPU tensor is given to an NCCL group")
        return buffer

    def start(
        self, calls: list[Call], *, batched: bool, blocks: bool = False, tag: int = 0
    ) -> Flight:
        call, name, network = calls[0], self._name, self._network
        is_lone = call.op in ("send", "recv") and not batched
        communicator, members = self.communicator, self.communicator.members
        if is_lone and not self._is_eager:
            members = sorted({network.rank, call.peer})
            pair = ":".join(str(self.communicator.members.index(rank)) for rank in members)
            communicator = self._pair(call.peer)
            name = f"{name}/{pair}"
        is_made = self._is_eager or (is_lone and network.allows_buffering)
        is_new = not is_made and name not in self._connected
        connections = self._new_connections(name, calls)
        # A batch of one queues behind everything else on its group.
        fields = {"batched": batched or (is_lone and self._is_eager), "is_lone": is_lone}
        is_first = is_new or bool(connections)
        flight = network.start(communicator, calls, blocks, blocks and not is_first, **fields)
        if is_first:
            is_surprise = not blocks and _is_meant_to_return()
            about = {"group": communicator.number, "works": [flight.number], "op": call.op}
            if is_new:
                self._connected.add(name)
                rule = "first_transfer" if is_lone else "first_use"
                network.connect({name: members}, rule=rule * is_surprise, **about)
            rule = "first_transfer" if call.op in _BETWEEN_PAIRS else "first_use"
            network.connect(connections, rule=rule * is_surprise, **about)
            if blocks:
                network.wait(flight)
        return flight

    def add_to_batch(self, call: Call) -> None:
        """PyTorch makes the communicator here, so a real rank may never reach the batch's end."""
        if self._network.is_real and not self._is_eager and self._name not in self._connected:
            group = self.communicator
            self._network.connect(
                {self._name: group.members}, group=group.number, op=call.op, rule="first_use"
            )

    def start_split(self) -> Flight:
        """The ranks meet outside the communicator's connections, and make none."""
        return self._network.start(self.communicator, [Call("barrier")])

    def _new_connections(self, name: str, calls: list[Call]) -> dict[str, list[int]]:
        """Those that NCCL makes on their first use, each with the ranks that shake hands on it."""
        own, members, op = self._network.rank, self.communicator.members, calls[0].op
        if self._network.allows_buffering:  # small transfers then bypass this, so nothing is known
            ways = []
        elif op in ("send", "recv"):
            ways = [(own, call.peer) if call.op == "send" else (call.peer, own) for call in calls]
        elif op == "all_to_all" and not self._has_all_ways:
            self._has_all_ways = True
            ways = [way for peer in members for way in ((own, peer), (peer, own))]
        else:
            ways = []
        needed = {f"{name}/{source}>{target}": sorted({source, target}) for source, target in ways}
        if op == "barrier" or (op not in _BETWEEN_PAIRS and _size_of(calls[0])):
            needed[f"{name}/ring of {members[0]}"] = members  # the parts of a split share a name
        new = {each: ranks for each, ranks in needed.items() if each not in self._connected}
        self._connected.update(new)
        return new

    def _pair(self, peer: int) -> Communicator:
        """The program keeps a lane for each peer, so one group of its serves for all pairs."""
        key, shared = f"pair {peer}", self._twin("pairs")
        if key not in self._twins:
            self._twins[key] = self._communicator(
                shared.number, shared.members, f" for rank {peer}"
            )
        return self._twins[key]

    def _check_layout(self, tensor: Tensor, need: Need) -> None:
        layout = _CHANNELS_LAST.get(tensor.dim())
        if layout is not None and tensor.is_contiguous(memory_format=layout):
            return
        if need is Need.CONTIGUOUS:
            raise ValueError("Tensors must be contiguous")
        if need is Need.DENSE and not is_dense(tensor):
            raise ValueError("Tensors for P2P must be non-overlapping and dense")
        if need is Need.UNCHECKED:
            link = self._network.link
            link.note(
                f"the tensor at {link.site()} is not contiguous, and NCCL moves its raw memory"
            )


def _fits_the_buffer(call: Call) -> bool:
    return _size_of(call) <= _BUFFER_BYTES


def _size_of(call: Call) -> int:
    return sum(each.wire_size for each in call.sources + call.targets)


def _is_meant_to_return() -> bool:
    """Whether the script made this call as one that does not block: by isend, and not by send."""
    frame, names = sys._getframe(1), []
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_WRAPPERS):
        if frame.f_globals["__name__"].endswith("distributed_c10d"):
            names.append(frame.f_code.co_name)
        if frame.f_code.co_name.endswith("batch_isend_irecv"):
            return True
        frame = frame.f_back
    return bool(names) and not {"send", "recv", "barrier"} & {*names}
