"""A process group that turns PyTorch's calls into the simulator's, as the NCCL backend would."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._compat import unobserved, with_private_methods
from .memory import Buffer
from .network import Call, Network
from .work import Work

Tensors = list[Tensor]

_REDUCE_OPS = {"SUM": "sum", "AVG": "avg", "MAX": "max", "MIN": "min", "PRODUCT": "prod"}


class BadRankError(ValueError):
    """A root or peer outside the group. It is a finding unless the script catches it."""

    def __init__(self, group: "Group", op: str, rank: int) -> None:
        super().__init__(f"Global rank {rank} is not part of the group of ranks {group.members}")
        self.call = {"group": group.number, "op": op, "peer": rank}


def _buffers(tensors: Sequence[Tensor]) -> list[Buffer]:
    return [Buffer(tensor) for tensor in tensors]


def _reduction(op: str, sources: list[Buffer], targets: list[Buffer], options: object) -> Call:
    given: Any = getattr(options, "reduceOp", options)
    name = "SUM" if given is None else getattr(given, "op", given).name
    if name == "PREMUL_SUM":
        factor = given.__getstate__()[1]
        return Call(op, _buffers([source.tensor * factor for source in sources]), targets)
    if name not in _REDUCE_OPS:
        raise ValueError(f"NCCL cannot reduce with ReduceOp.{name}")
    if name == "SUM" and sources[0].tensor.dtype == torch.bool:
        name = "MAX"
    return Call(op, sources, targets, _REDUCE_OPS[name])


@with_private_methods
class Group(dist.ProcessGroup):
    """Has only those overloads that scripts reach, and so departs from PyTorch's stubs."""

    def __init__(
        self, network: Network, number: int, members: list[int], rank: int, backend: str
    ) -> None:
        super().__init__(rank, len(members))  # type: ignore[call-arg]
        self.number = number
        self.members = members  # global ranks, by group rank
        self._network = network
        self._backend = backend
        self._name = self._description = ""
        # The simulator sorts a group's members, whereas a script may number them in any order.
        self._sorted_places = sorted(range(len(members)), key=members.__getitem__)
        self._batch: tuple[list[Call], Work] | None = None

    # Collectives

    def allreduce(self, tensors: Tensors | Tensor, opts: object = None) -> Work:  # type: ignore[override]
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        calls = [_reduction("all_reduce", [each], [each], opts) for each in _buffers(tensors)]
        return self._start(calls, tensors)

    def reduce(self, tensors: Tensors, opts: dist.ReduceOptions) -> Work:  # type: ignore[override]
        buffers = _buffers(tensors)
        return self._start([self._reduce_to(opts.rootRank, buffers, buffers, opts)], tensors)

    def broadcast(self, tensors: Tensors | Tensor, opts: dist.BroadcastOptions | int = 0) -> Work:  # type: ignore[override]
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        root = opts.rootRank if isinstance(opts, dist.BroadcastOptions) else opts
        return self._start([self._broadcast_from(root, _buffers(tensors))], tensors)

    def allgather(self, outputs: Any, inputs: Any, opts: object = None) -> Work:
        if isinstance(inputs, Tensor):
            outputs, inputs = [outputs], [inputs]
        calls = []
        for pieces, own in zip(outputs, inputs, strict=True):
            targets = self._one_each(pieces)
            if all(piece.numel() == pieces[0].numel() for piece in pieces):
                calls.append(Call("all_gather", [Buffer(own)], self._sorted(targets)))
                continue
            with torch.no_grad():
                pieces[self.rank()].copy_(own)
            calls += [self._broadcast_from(root, [each]) for root, each in enumerate(targets)]
        return self._start(calls, [piece for pieces in outputs for piece in pieces])

    def allgather_coalesced(
        self, outputs: list[Tensors], inputs: Tensors, opts: object = None
    ) -> Work:
        return self.allgather([list(pieces) for pieces in zip(*outputs, strict=True)], inputs)

    def all_gather_single(self, output: Tensor, own: Tensor, opts: object = None) -> Work:
        return self.all_gather_single_coalesced([output], [own])

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: object = None
    ) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        calls = [Call("all_gather", [Buffer(own)], self._cut(whole)) for whole, own in pairs]
        return self._start(calls, outputs)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: object = None) -> Work:  # type: ignore[override]
        calls = []
        for own, pieces in zip(_buffers(outputs), inputs, strict=True):
            sources = self._one_each(pieces)
            if all(piece.numel() == pieces[0].numel() for piece in pieces):
                calls.append(_reduction("reduce_scatter", self._sorted(sources), [own], opts))
            else:
                calls += [self._reduce_to(i, [each], [own], opts) for i, each in enumerate(sources)]
        return self._start(calls, outputs)

    def reduce_scatter_single(self, output: Tensor, whole: Tensor, opts: object = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [whole], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: object = None
    ) -> Work:
        calls = [
            _reduction("reduce_scatter", self._cut(whole), [Buffer(own)], opts)
            for own, whole in zip(outputs, inputs, strict=True)
        ]
        return self._start(calls, outputs)

    def alltoall(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: object = None
    ) -> Work:
        sources, targets = (self._sorted(self._one_each(side)) for side in (inputs, outputs))
        counts = {
            "send_counts": [buffer.tensor.numel() for buffer in sources],
            "recv_counts": [buffer.tensor.numel() for buffer in targets],
        }
        if len({count for side in counts.values() for count in side}) == 1:
            counts = {}
        return self._start([Call("all_to_all", sources, targets, counts=counts)], list(outputs))

    def all_to_all_single(
        self,
        output: Tensor,
        whole: Tensor,
        out_rows: list[int],
        in_rows: list[int],
        opts: object = None,
    ) -> Work:
        work = self.alltoall(self._rows(output, out_rows), self._rows(whole, in_rows))
        work.result()[:] = [output]
        return work

    def barrier(self, opts: object = None) -> Work:
        return self._start([Call("barrier")], [])

    def monitored_barrier(self, timeout: object = None, wait_all_ranks: bool = False) -> None:
        self.barrier().wait()

    # Sends and receives. NCCL makes gather and scatter from a batch of them.

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._start([self._transfer("send", tensors[0], peer)], tensors)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._start([self._transfer("recv", tensors[0], peer)], tensors)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        raise RuntimeError("NCCL cannot receive from any source; give recv a src")

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: dist.GatherOptions) -> Work:  # type: ignore[override]
        return self._fan("send", inputs[0], "recv", outputs, opts.rootRank)

    def gather_single(self, output: Tensor, own: Tensor, opts: dist.GatherOptions) -> Work:
        is_root = opts.rootRank == self.rank()
        return self.gather([self._rows(output.view(-1), None)] if is_root else [], [own], opts)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: dist.ScatterOptions) -> Work:  # type: ignore[override]
        return self._fan("recv", outputs[0], "send", inputs, opts.rootRank)

    def start_batch(self, device: object = None) -> None:
        self._batch = ([], Work(self._network, [], []))

    def end_batch(self, device: object = None) -> Work:
        if self._batch is None:
            raise RuntimeError("no batch has been started on this group")
        (transfers, work), self._batch = self._batch, None
        if transfers:
            work.numbers.append(self._network.start(self.number, transfers, batched=True))
        return work

    # Names that differ between versions of PyTorch.

    allreduce_coalesced = allreduce
    allgather_into_tensor_coalesced = all_gather_single_coalesced  # type: ignore[assignment]
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced  # type: ignore[assignment]
    alltoall_base = all_to_all_single  # type: ignore[assignment]

    # What PyTorch would ask of the backend behind a group.

    def name(self) -> str:
        return self._backend

    def getBackendName(self) -> str:  # noqa: N802
        return "shardcheck"  # for C++, which would look for a real backend behind "gloo"

    def getGroupName(self) -> str:  # noqa: N802
        return self._name

    def getGroupDesc(self) -> str:  # noqa: N802
        return self._description

    def set_names(self, name: str, description: str) -> None:
        self._name, self._description = name, description

    @property
    def backend_devices(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def backend_on(self, device: object) -> SimpleNamespace:
        return SimpleNamespace(name=self.name, supports_coalescing=True, supports_splitting=False)

    def _start(self, calls: list[Call], outputs: Tensors) -> Work:
        work = Work(self._network, [], outputs) if self._batch is None else self._batch[1]
        for call in calls:
            if self._batch is not None and call.op in ("send", "recv"):
                self._batch[0].append(call)
            else:
                work.numbers.append(self._network.start(self.number, [call]))
        return work

    def _global_rank(self, op: str, group_rank: int) -> int:
        if 0 <= group_rank < self.size():
            return self.members[group_rank]
        if group_rank in self.members:
            raise ValueError(f"{op}: a group of {self.size()} has no group rank {group_rank}")
        raise BadRankError(self, op, group_rank)

    def _broadcast_from(self, root: int, buffers: list[Buffer]) -> Call:
        sides = (buffers, []) if root == self.rank() else ([], buffers)
        return Call("broadcast", *sides, peer=self._global_rank("broadcast", root))

    def _reduce_to(
        self, root: int, sources: list[Buffer], targets: list[Buffer], opts: object
    ) -> Call:
        call = _reduction("reduce", sources, targets if root == self.rank() else [], opts)
        call.peer = self._global_rank("reduce", root)
        return call

    def _transfer(self, op: str, tensor: Tensor, peer: int) -> Call:
        sides = ([Buffer(tensor)], []) if op == "send" else ([], [Buffer(tensor)])
        return Call(op, *sides, peer=self._global_rank(op, peer))

    def _fan(self, op: str, own: Tensor, root_op: str, lists: list[Tensors], root: int) -> Work:
        calls = [self._transfer(op, own, root)]
        pieces = lists[0] if root == self.rank() else []
        if root == self.rank():
            places = range(len(self._one_each(pieces)))
            calls += [self._transfer(root_op, pieces[place], place) for place in places]
            if Buffer(own).overlaps(Buffer(pieces[root])):
                del calls[root + 1], calls[0]  # its own piece is already in place
        numbers = [self._network.start(self.number, calls, batched=True)] if calls else []
        return Work(self._network, numbers, pieces if op == "send" else [own])

    def _one_each(self, pieces: Sequence[Tensor]) -> list[Buffer]:
        if len(pieces) != self.size():
            raise ValueError(f"{len(pieces)} tensors were given for a group of {self.size()} ranks")
        return _buffers(pieces)

    def _sorted(self, pieces: list[Buffer]) -> list[Buffer]:
        return [pieces[place] for place in self._sorted_places]

    def _cut(self, whole: Tensor) -> list[Buffer]:
        if self.members == sorted(self.members):
            return [Buffer(whole)]
        return self._sorted(_buffers(self._rows(whole.view(-1), None)))

    def _rows(self, whole: Tensor, rows: Sequence[int] | None) -> Tensors:
        plain = Buffer(whole).tensor
        if not rows and len(plain) % self.size() != 0:
            raise ValueError(f"{len(plain)} rows do not divide among {self.size()} ranks")
        with unobserved():
            return list(plain.split(list(rows or [len(plain) // self.size()] * self.size())))
