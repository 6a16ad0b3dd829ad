"""A process group that turns PyTorch's calls into the simulator's, by its backend's rules."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._compat import unobserved, with_private_methods
from .._cuda.devices import CPU, is_gpu, place_of
from .backends import Backend, Gloo, Need
from .calls import Call
from .memory import Buffer
from .network import Network
from .work import Work, every_wait_blocks

Tensors = list[Tensor]

_OP_NAMES = {op.value: name for name, op in dist.ReduceOp.RedOpType.__members__.items()}
_REDUCE_OPS = {"SUM": "sum", "AVG": "avg", "MAX": "max", "MIN": "min", "PRODUCT": "prod"}


class BadRankError(ValueError):
    """A root or peer outside the group. It is a finding unless the script catches it."""

    def __init__(self, group: "Group", op: str, rank: int) -> None:
        super().__init__(f"Global rank {rank} is not part of the group of ranks {group.members}")
        self.call = {"group": group.backends[0].communicator.number, "op": op, "peer": rank}


def _buffers(backend: Backend, tensors: Sequence[Tensor], need: Need) -> list[Buffer]:
    return [backend.buffer(tensor, need) for tensor in tensors]


def _are_even(pieces: Sequence[Tensor]) -> bool:
    return all(piece.numel() == pieces[0].numel() for piece in pieces)


@with_private_methods
class Group(dist.ProcessGroup):
    """Has only those overloads that scripts reach, and so departs from PyTorch's stubs."""

    def __init__(
        self, network: Network, backends: list[Backend], members: list[int], rank: int, asked: str
    ) -> None:
        super().__init__(rank, len(members))  # type: ignore[call-arg]
        self.backends = backends  # that for the CPU, then that for CUDA; or one for both
        self.members = members  # global ranks, by group rank
        self.splits = 0
        self.network = network
        self._asked = asked
        self._name = self._description = ""
        self._waits_block = every_wait_blocks()
        self._awaited = Work(network, [])  # for a call that blocks, of which NCCL returns none
        # The simulator sorts a group's members, whereas a script may number them in any order.
        self._sorted_places = sorted(range(len(members)), key=members.__getitem__)
        self._batch: tuple[dict[Backend, list[Call]], Work] | None = None

    # Collectives

    def allreduce(  # type: ignore[override]
        self, tensors: Tensors | Tensor, opts: object = None, need: Need = Need.CONTIGUOUS
    ) -> Work:
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        backend = self.backend_for(tensors)
        if not backend.is_nccl and any(each.is_sparse for each in tensors):
            self._give_up("a sparse all_reduce", "run it with --backend gloo")
        buffers = _buffers(backend, tensors, need)
        calls = [self._reduction(backend, "all_reduce", [each], [each], opts) for each in buffers]
        return self._start(backend, calls, tensors, opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: object = None) -> Work:
        return self.allreduce(
            tensors, opts, Need.DENSE if self.backend_for(tensors).is_nccl else Need.COPIED
        )

    def reduce(self, tensors: Tensors, opts: dist.ReduceOptions) -> Work:  # type: ignore[override]
        backend = self.backend_for(tensors)
        buffers = _buffers(backend, tensors, Need.CONTIGUOUS)
        call = self._reduce_to(backend, opts.rootRank, buffers, buffers, opts)
        return self._start(backend, [call], tensors, opts)

    def broadcast(self, tensors: Tensors | Tensor, opts: dist.BroadcastOptions | int = 0) -> Work:  # type: ignore[override]
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        root = opts if isinstance(opts, int) else opts.rootRank
        backend = self.backend_for(tensors)
        call = self._broadcast_from(root, _buffers(backend, tensors, Need.CONTIGUOUS))
        return self._start(backend, [call], tensors, opts)

    def allgather(self, outputs: Any, inputs: Any, opts: object = None) -> Work:
        if isinstance(inputs, Tensor):
            outputs, inputs = [outputs], [inputs]
        backend, calls = self.backend_for(inputs), []
        for pieces, own in zip(outputs, inputs, strict=True):
            backend.buffer(own, Need.CONTIGUOUS)  # checked, and then copied like the pieces
            targets = self._one_each(backend, pieces, Need.COPIED)
            if _are_even(pieces):
                calls.append(Call("all_gather", [Buffer(own)], self._sorted(targets)))
                continue
            if isinstance(backend, Gloo):
                raise ValueError("ProcessGroupGloo::allgather: the tensors differ in size")
            with torch.no_grad():
                pieces[self.rank()].copy_(own)
            calls += [self._broadcast_from(root, [each]) for root, each in enumerate(targets)]
        return self._start(backend, calls, [piece for pieces in outputs for piece in pieces], opts)

    def allgather_coalesced(
        self, outputs: list[Tensors], inputs: Tensors, opts: object = None
    ) -> Work:
        if self.backend_for(inputs).is_nccl:
            raise NotImplementedError("ProcessGroupNCCL does not support allgather_coalesced")
        return self.allgather([list(pieces) for pieces in zip(*outputs, strict=True)], inputs)

    def all_gather_single(self, output: Tensor, own: Tensor, opts: object = None) -> Work:
        return self.all_gather_single_coalesced([output], [own], opts, Need.CONTIGUOUS)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: object = None, need: Need = Need.UNCHECKED
    ) -> Work:
        backend = self.backend_for(inputs + outputs)
        calls = [
            Call("all_gather", [backend.buffer(own, need)], self._cut(backend.buffer(whole, need)))
            for whole, own in zip(outputs, inputs, strict=True)
        ]
        return self._start(backend, calls, outputs, opts)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: object = None) -> Work:  # type: ignore[override]
        backend, calls = self.backend_for(outputs + inputs[0]), []
        for output, pieces in zip(outputs, inputs, strict=True):
            backend.buffer(output, Need.CONTIGUOUS)  # checked, and then copied like the pieces
            sources, own = self._one_each(backend, pieces, Need.COPIED), [Buffer(output)]
            if _are_even(pieces):
                calls.append(
                    self._reduction(backend, "reduce_scatter", self._sorted(sources), own, opts)
                )
            else:
                calls += [
                    self._reduce_to(backend, i, [each], own, opts) for i, each in enumerate(sources)
                ]
        return self._start(backend, calls, outputs, opts)

    def reduce_scatter_single(self, output: Tensor, whole: Tensor, opts: object = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [whole], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: object = None
    ) -> Work:
        backend = self.backend_for(inputs + outputs)
        sources, targets = (_buffers(backend, side, Need.UNCHECKED) for side in (inputs, outputs))
        calls = [
            self._reduction(backend, "reduce_scatter", self._cut(whole), [own], opts)
            for own, whole in zip(targets, sources, strict=True)
        ]
        return self._start(backend, calls, outputs, opts)

    def alltoall(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: object = None
    ) -> Work:
        backend = self.backend_for([*inputs, *outputs])
        sources, targets = (
            self._sorted(self._one_each(backend, side, Need.CONTIGUOUS))
            for side in (inputs, outputs)
        )
        counts = {
            "send_counts": [buffer.tensor.numel() for buffer in sources],
            "recv_counts": [buffer.tensor.numel() for buffer in targets],
        }
        if len({count for side in counts.values() for count in side}) == 1:
            counts = {}
        call = Call("all_to_all", sources, targets, counts=counts)
        return self._start(backend, [call], list(outputs), opts)

    def all_to_all_single(
        self,
        output: Tensor,
        whole: Tensor,
        out_rows: list[int],
        in_rows: list[int],
        opts: object = None,
    ) -> Work:
        _buffers(self.backend_for([whole, output]), [whole, output], Need.CONTIGUOUS)
        work = self.alltoall(self._rows(output, out_rows), self._rows(whole, in_rows), opts)
        if work is not self._awaited:
            work.result()[:] = [output]
        return work

    def barrier(self, opts: object = None) -> Work:
        is_for_cuda = getattr(opts, "device_ids", None) or self.bound_device_id is not None
        backend = self.backends[-1 if is_for_cuda else 0]
        work = Work(self.network, [], holds_host=True)
        work.flights.append(backend.start([Call("barrier")], batched=False))
        return work

    def meet_to_split(self) -> None:
        self.splits += 1
        self.network.wait(self.backends[-1].start_split(), holds_host=True)

    def monitored_barrier(self, timeout: object = None, wait_all_ranks: bool = False) -> None:
        self.barrier().wait()

    # Sends and receives. NCCL makes gather and scatter from a batch of them.

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._start_transfer("send", tensors, peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._start_transfer("recv", tensors, peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        if isinstance(self.backend_for(tensors), Gloo):
            self._give_up("a receive from any source", "give recv a src")
        raise RuntimeError("NCCL cannot receive from any source; give recv a src")

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: dist.GatherOptions) -> Work:  # type: ignore[override]
        return self._fan("gather", inputs[0], outputs, opts)

    def gather_single(self, output: Tensor, own: Tensor, opts: dist.GatherOptions) -> Work:
        is_root = opts.rootRank == self.rank()
        pieces = (
            [piece.view(own.shape) for piece in self._rows(output.view(-1), None)]
            if is_root
            else []
        )
        return self.gather([pieces], [own], opts)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: dist.ScatterOptions) -> Work:  # type: ignore[override]
        return self._fan("scatter", outputs[0], inputs, opts)

    @property
    def is_in_batch(self) -> bool:
        return self._batch is not None

    def start_batch(self, device: object = None) -> None:
        self._batch = ({}, Work(self.network, [], self._waits_block))

    def end_batch(self, device: object = None) -> Work:
        if self._batch is None:
            raise RuntimeError("no batch has been started on this group")
        (transfers, work), self._batch = self._batch, None
        for backend, calls in transfers.items():
            work.flights += backend.start_all(calls, batched=True)
        return work

    # Names that differ between versions of PyTorch.

    allgather_into_tensor_coalesced = all_gather_single_coalesced  # type: ignore[assignment]
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced  # type: ignore[assignment]
    alltoall_base = all_to_all_single  # type: ignore[assignment]

    # What PyTorch would ask of the backend behind a group.

    def name(self) -> str:
        return self._asked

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
        return [CPU]

    def backend_on(self, device: object) -> SimpleNamespace:
        return SimpleNamespace(name=self.name, supports_coalescing=True, supports_splitting=False)

    def backend_for(self, tensors: Sequence[Tensor]) -> Backend:
        on_gpu = (each.is_cuda or is_gpu(place_of(each)) for each in tensors)
        is_for_cuda = len(self.backends) > 1 and any(on_gpu)
        return self.backends[is_for_cuda]

    def _start(self, backend: Backend, calls: list[Call], outputs: Tensors, opts: object) -> Work:
        blocks = self._batch is None and not getattr(opts, "asyncOp", True)
        flights = [backend.start([call], batched=False, blocks=blocks) for call in calls]
        if blocks and not self._waits_block:
            return self._awaited
        work = self._batch[1] if self._batch else Work(self.network, outputs, self._waits_block)
        work.flights += flights
        return work

    def _start_transfer(self, op: str, tensors: Tensors, peer: int, tag: int) -> Work:
        backend = self.backend_for(tensors)
        call = self._transfer(op, backend.buffer(tensors[0], Need.DENSE), peer)
        if self._batch is not None:
            backend.add_to_batch(call)
            self._batch[0].setdefault(backend, []).append(call)
            return self._batch[1]
        work = Work(self.network, tensors, self._waits_block)
        work.flights += backend.start_all([call], batched=False, tag=tag)
        return work

    def _give_up(self, what: str, way_round: str) -> None:
        link = self.network.link
        link.give_up(f"{what}, at {link.site()}, works on Gloo but is not simulated; {way_round}")

    def _global_rank(self, op: str, group_rank: int) -> int:
        if 0 <= group_rank < self.size():
            return self.members[group_rank]
        if group_rank in self.members:
            raise ValueError(f"{op}: a group of {self.size()} has no group rank {group_rank}")
        raise BadRankError(self, op, group_rank)

    def _reduction(
        self,
        backend: Backend,
        op: str,
        sources: list[Buffer],
        targets: list[Buffer],
        options: object,
    ) -> Call:
        given: Any = getattr(options, "reduceOp", options)
        name = "SUM" if given is None else _OP_NAMES[getattr(given, "op", given).value]
        if name == "PREMUL_SUM":
            name, sources = "SUM", [each.scaled(given.__getstate__()[1]) for each in sources]
        if name not in _REDUCE_OPS:
            if isinstance(backend, Gloo):
                self._give_up(f"ReduceOp.{name}", "gather the values and combine them")
            raise ValueError(f"NCCL cannot reduce with ReduceOp.{name}")
        if name == "SUM" and sources[0].tensor.dtype == torch.bool:
            name = "MAX"
        for buffer in {*sources, *targets}:
            buffer.prepare_to_reduce()
        return Call(op, sources, targets, _REDUCE_OPS[name])

    def _broadcast_from(self, root: int, buffers: list[Buffer]) -> Call:
        sides = (buffers, []) if root == self.rank() else ([], buffers)
        return Call("broadcast", *sides, peer=self._global_rank("broadcast", root))

    def _reduce_to(
        self,
        backend: Backend,
        root: int,
        sources: list[Buffer],
        targets: list[Buffer],
        opts: object,
    ) -> Call:
        call = self._reduction(
            backend, "reduce", sources, targets if root == self.rank() else [], opts
        )
        call.peer = self._global_rank("reduce", root)
        return call

    def _transfer(self, op: str, buffer: Buffer, peer: int) -> Call:
        sides = ([buffer], []) if op == "send" else ([], [buffer])
        return Call(op, *sides, peer=self._global_rank(op, peer))

    def _fan(self, name: str, own: Tensor, lists: list[Tensors], opts: Any) -> Work:
        op, root_op = ("send", "recv") if name == "gather" else ("recv", "send")
        root = opts.rootRank
        pieces = lists[0] if root == self.rank() else []
        backend = self.backend_for([own, *pieces])
        buffer = backend.buffer(own, Need.CONTIGUOUS if name == "gather" else Need.UNCHECKED)
        calls = [self._transfer(op, buffer, root)]
        if root == self.rank():
            buffers = self._one_each(backend, pieces, Need.UNCHECKED)
            for index, piece in enumerate(pieces if backend.is_nccl or backend.holds_host else ()):
                if piece.shape != own.shape:
                    raise ValueError(
                        f"ProcessGroup{backend.name}::{name}: invalid tensor size at index {index} "
                        f"(expected {tuple(own.shape)}, got {tuple(piece.shape)})"
                    )
            calls += [self._transfer(root_op, each, place) for place, each in enumerate(buffers)]
            if buffer.overlaps(buffers[root]):
                del calls[root + 1], calls[0]  # its own piece is already in place
        work = Work(self.network, pieces if name == "gather" else [own], self._waits_block)
        if calls:
            work.flights.append(backend.start(calls, batched=True, blocks=not opts.asyncOp))
        return work

    def _one_each(self, backend: Backend, pieces: Sequence[Tensor], need: Need) -> list[Buffer]:
        if len(pieces) != self.size():
            raise ValueError(f"{len(pieces)} tensors were given for a group of {self.size()} ranks")
        return _buffers(backend, pieces, need)

    def _sorted(self, pieces: list[Buffer]) -> list[Buffer]:
        return [pieces[place] for place in self._sorted_places]

    def _cut(self, whole: Buffer) -> list[Buffer]:
        if self.members == sorted(self.members):
            return [whole]
        with unobserved():
            flat = whole.tensor.view(-1)
        return self._sorted([Buffer(piece) for piece in self._rows(flat, None)])

    def _rows(self, whole: Tensor, rows: Sequence[int] | None) -> Tensors:
        plain = Buffer(whole).tensor
        if not rows and len(plain) % self.size() != 0:
            raise ValueError(f"{len(plain)} rows do not divide among {self.size()} ranks")
        with unobserved():
            return list(plain.split(list(rows or [len(plain) // self.size()] * self.size())))
