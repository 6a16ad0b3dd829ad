"""Puts simulated groups and stores behind torch.distributed, whichever backend is asked for."""

import inspect
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from .. import _compat
from .._cuda.devices import Device, gpus
from .._launch.settings import Settings
from .._patching import replace, wrap
from .backends import Gloo
from .creation import GroupMaker
from .group import BadRankError, Group
from .memory import Buffer
from .network import Network
from .store import Store
from .work import give_join_count

_NCCL_TIMEOUT = timedelta(minutes=10)  # which a build without NCCL lacks
# The call that each function of PyTorch makes with its root or peer.
_OP_OF_FUNCTION = (
    ("send", "send"),
    ("recv", "recv"),
    ("gather", "send"),
    ("scatter", "recv"),
    ("reduce", "reduce"),
)


class ProcessGroupNCCL:
    """For a build without it. Its options tune NCCL, and change no rule."""

    NCCLConfig = SimpleNamespace

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream, self.config = is_high_priority_stream, SimpleNamespace()

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise NotImplementedError("'ProcessGroupNCCL' cannot be made directly")


class Distributed:
    """Installed before the fork, so that preloaded modules import the replacements."""

    def __init__(self) -> None:
        self._kept: list[object] = []  # C++ holds these without keeping their Python side alive
        self._device: torch.device | None = None  # given to the call that is making a group
        self._is_alone = False  # the process is no rank, so PyTorch's own backends serve it
        self.on_joining: Callable[[], None] = lambda: None  # the world

    def connect(self, network: Network, settings: Settings, is_rerun: bool) -> None:
        """For each rank, before its script runs."""
        self.network, self._settings = network, settings
        self._world_size = 1 if is_rerun else settings.world_size
        self._was_spawned = bool(settings.spawned) and not is_rerun
        self._maker, self._is_alone = GroupMaker(network), False

    def connect_alone(self, network: Network) -> None:
        """Only a group of one on NCCL is simulated then."""
        self.network, self._maker, self._is_alone = network, GroupMaker(network), True

    def leave_groups(self) -> None:
        if dist.is_initialized():
            self._kept += _compat.groups_in_use()  # whose threads this process could not join
            dist.destroy_process_group()

    def install(self) -> None:
        wrap(c10d, _compat.GROUP_MAKER, self._any_group)
        wrap(c10d, _compat.GROUP_RANK_FINDER, self._group_rank)
        dist.rendezvous = wrap(c10d, "rendezvous", self._any_rendezvous)
        self._pretend_to_have_nccl()
        wrap(dist.Reducer, _compat.JOIN_WORK_SETTER, give_join_count)
        replace(dist, "TCPStore", self._tcp_store_class())
        dist.batch_isend_irecv = wrap(c10d, "batch_isend_irecv", self._batch_isend_irecv)
        dist.split_group = wrap(c10d, "split_group", self._split_group)

    def _pretend_to_have_nccl(self) -> None:
        c10d.is_nccl_available = dist.is_nccl_available = lambda: True
        c10d.default_pg_nccl_timeout = c10d.default_pg_nccl_timeout or _NCCL_TIMEOUT
        vars(dist).setdefault("ProcessGroupNCCL", ProcessGroupNCCL)
        _compat.supply_tensor_hash(lambda tensors: zlib.crc32(Buffer(tensors[0]).read()))
        for name in ("init_process_group", "new_group"):
            setattr(dist, name, wrap(c10d, name, self._without_device))

    def _recorded(self, group: dist.ProcessGroup) -> Group | None:
        return group if isinstance(group, Group) else None

    def _without_device(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """PyTorch would refuse it, since it sees no GPU."""
        device = kwargs.pop("device_id", None)
        if isinstance(device, Device) and device.type == "cuda" and device.index is None:
            raise ValueError("Please use a device_id with index.")
        index = gpus.place_named(device)
        self._device = Device("cuda", index) if index is not None and index >= 0 else None
        try:
            return original(*args, **kwargs)
        finally:
            self._device = None

    def _any_group(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        size, _, _, backend, *_ = args
        is_simulated = not self._is_alone or ("nccl" in str(backend) and size == 1)
        return (self._new_group if is_simulated else original)(*args, **kwargs)

    def _any_rendezvous(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return (original if self._is_alone else self._rendezvous)(*args, **kwargs)

    def _rendezvous(
        self, url: str, rank: int = -1, world_size: int = -1, **_: object
    ) -> Iterator[tuple[Store, int, int]]:
        store = Store(self.network.link, "world")
        self._kept.append(store)
        rank = int(os.environ["RANK"]) if rank < 0 else rank
        yield store, rank, int(os.environ["WORLD_SIZE"]) if world_size < 0 else world_size

    def _tcp_store_class(self) -> type:
        owner, real = self, dist.TCPStore

        class TCPStore(Store):
            def __new__(cls, *args: Any, **kwargs: Any) -> Any:
                return real(*args, **kwargs) if owner._is_alone else super().__new__(cls)

            def __init__(self, host_name: str, port: int, *args: Any, **kwargs: Any) -> None:
                super().__init__(owner.network.link, f"port {port}")
                self.host, self.port = host_name, port
                if timeout := kwargs.get("timeout", args[2] if len(args) > 2 else None):
                    self.set_timeout(timeout)
                owner._kept.append(self)

        return TCPStore

    def _new_group(
        self,
        size: int,
        rank: int,
        members: list[int],
        backend: dist.Backend,
        store: dist.Store,
        group_name: "c10d.GroupName",
        **options: Any,
    ) -> tuple[dist.ProcessGroup | int, dist.Store | None]:
        tag, description = options.get("pg_tag"), options.get("group_desc")
        if tag and (existing := _compat.find_group(tag, members)):
            return existing, _compat.store_of(existing)
        is_world, members = not members, members or list(range(size))
        if is_world:
            self._check_launch(rank, size)
        device = self._device or options.get("device_id")
        backends = self._maker.make(
            str(backend), group_name, description, members, is_world, device is not None
        )
        if not backends:
            return dist.GroupMember.NON_GROUP_MEMBER, None
        group = Group(self.network, backends, members, rank, str(backend))
        group.set_names(group_name, description or "undefined")
        group.bound_device_id = device
        self._kept += [group, store]
        if is_world:
            self.on_joining()
        own_store = dist.PrefixStore(f"{group_name}/", store)
        _compat.register_group(group, group_name, backend, own_store, tag)
        return group, own_store

    def _check_launch(self, rank: int, size: int) -> None:
        if self.network.is_offline or (rank, size) == (self.network.rank, self._world_size):
            return
        text = (
            f"init_process_group was given rank {rank} of {size}, but this process was launched "
            f"as rank {self.network.rank} of {self._world_size}"
        )
        if self._was_spawned:
            self.network.link.give_up(f"{text}; spawn all the job's ranks, in order, on one node")
        raise ValueError(text)

    def _split_group(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        parent = cast(Group, given.get("parent_pg") or _compat.default_group())
        if parent.backends[-1].is_nccl and _compat.default_group().bound_device_id is None:
            raise RuntimeError(
                "No device associated with the default pg, not safe to split any process groups"
            )
        parent.meet_to_split()
        for places in given["split_ranks"]:
            if parent.rank() in places:
                with self._maker.splitting(f"{parent.getGroupName()}/{parent.splits}"):
                    return dist.new_group(
                        [parent.members[place] for place in places],
                        backend=parent.name(),
                        use_local_synchronization=True,
                        group_desc=given.get("group_desc"),
                    )
        return dist.GroupMember.NON_GROUP_MEMBER

    def _batch_isend_irecv(
        self, original: Callable[..., list[dist.Work]], p2p_op_list: list[dist.P2POp]
    ) -> list[dist.Work]:
        _compat.check_p2p_ops(p2p_op_list)
        group = p2p_op_list[0].group or _compat.default_group()
        if not isinstance(group, Group):
            return original(p2p_op_list)
        backend = group.backend_for([p2p_op_list[0].tensor])
        starts = [
            partial(each.op, each.tensor, each.peer, group=group, tag=each.tag)
            for each in p2p_op_list
        ]
        if isinstance(backend, Gloo):  # which has no batches
            return [start() for start in starts]
        group.start_batch()
        try:
            for start in starts:
                start()
        finally:
            work = group.end_batch()
        return [work] * (1 if backend.is_nccl else len(p2p_op_list))

    def _group_rank(
        self, original: Callable[..., int], group: dist.ProcessGroup, *args: Any, **kwargs: Any
    ) -> int:
        try:
            return original(group, *args, **kwargs)
        except ValueError as error:
            recorded = self._recorded(group)
            if recorded is None or "is not part of group" not in str(error):
                raise
            caller = sys._getframe(2)
            function = caller.f_locals.get("op") if caller.f_code.co_name == "__init__" else None
            name = getattr(function, "__name__", caller.f_code.co_name)  # a P2POp names its own
            op = next((op for word, op in _OP_OF_FUNCTION if word in name), "broadcast")
            raise BadRankError(recorded, op, args[0] if args else kwargs["global_rank"]) from None
