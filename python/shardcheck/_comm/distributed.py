"""Puts simulated groups and stores behind torch.distributed, whichever backend is asked for."""

import collections
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, cast

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from .. import _compat
from .._patching import replace, wrap
from .group import BadRankError, Group
from .network import Network
from .store import Store

_NCCL_TIMEOUT = timedelta(minutes=10)  # which a build without NCCL lacks
_HASHED_NAME_LENGTH = 40  # of a group that only its members create
# The call that each function of PyTorch makes with its root or peer.
_OP_OF_FUNCTION = (
    ("send", "send"),
    ("recv", "recv"),
    ("gather", "send"),
    ("scatter", "recv"),
    ("reduce", "reduce"),
)


class Distributed:
    """Installed before the fork, so that preloaded modules import the replacements."""

    network: Network  # set by each rank

    def __init__(self) -> None:
        self._kept: list[object] = []  # C++ holds these without keeping their Python side alive
        self._group_counts: collections.Counter[object] = collections.Counter()

    def install(self) -> None:
        replace(c10d, _compat.GROUP_MAKER, self._new_group)
        wrap(c10d, _compat.GROUP_RANK_FINDER, self._group_rank)
        replace(c10d, "rendezvous", self._rendezvous)
        replace(dist, "rendezvous", self._rendezvous)
        c10d.is_nccl_available = dist.is_nccl_available = lambda: True
        c10d.default_pg_nccl_timeout = c10d.default_pg_nccl_timeout or _NCCL_TIMEOUT
        replace(dist, "TCPStore", self._tcp_store_class())
        for name, around in {
            "init_process_group": self._without_device,
            "new_group": self._without_device,
            "batch_isend_irecv": self._batch_isend_irecv,
            "split_group": self._split_group,
        }.items():
            setattr(dist, name, wrap(c10d, name, around))

    def _without_device(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("device_id", None)
        return original(*args, **kwargs)

    def _rendezvous(
        self, url: str, rank: int = -1, world_size: int = -1, **_: object
    ) -> Iterator[tuple[Store, int, int]]:
        store = Store(self.network.link, "world")
        self._kept.append(store)
        rank = int(os.environ["RANK"]) if rank < 0 else rank
        yield store, rank, int(os.environ["WORLD_SIZE"]) if world_size < 0 else world_size

    def _tcp_store_class(self) -> type:
        owner = self

        class TCPStore(Store):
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
        if members:
            number = self._declare_subgroup(members, group_name, description)
        else:
            members = list(range(size))
            number = self._declare_world(rank, members)
        if int(os.environ["RANK"]) not in members:
            return dist.GroupMember.NON_GROUP_MEMBER, None
        group = Group(self.network, number, members, rank, str(backend))
        group.set_names(group_name, description or "undefined")
        self._kept += [group, store]
        own_store = dist.PrefixStore(f"{group_name}/", store)
        _compat.register_group(group, group_name, backend, own_store, tag)
        return group, own_store

    def _declare_world(self, rank: int, members: list[int]) -> int:
        launched = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        if (rank, len(members)) != launched:
            raise ValueError(
                f"init_process_group was given rank {rank} of {len(members)}, but this process "
                f"was launched as rank {launched[0]} of {launched[1]}"
            )
        return self.network.declare_group(True, key="world", name="world", members=members)

    def _declare_subgroup(self, members: list[int], name: str, description: str | None) -> int:
        by_everyone = len(members) > 1 and len(name) != _HASHED_NAME_LENGTH
        sequence = "everyone" if by_everyone else tuple(sorted(members))
        self._group_counts[sequence] += 1
        count = self._group_counts[sequence]
        return self.network.declare_group(
            by_everyone,
            key=f"{by_everyone} {count} {sorted(members)}",
            name=description or (str(count) if by_everyone else "local"),
            members=members,
        )

    def _split_group(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        parent = cast(Group, given.get("parent_pg") or _compat.default_group())
        parent.barrier().wait()  # a split is a collective of the parent
        for places in given["split_ranks"]:
            if parent.rank() in places:
                return dist.new_group(
                    [parent.members[place] for place in places],
                    use_local_synchronization=True,
                    group_desc=given.get("group_desc"),
                )
        return dist.GroupMember.NON_GROUP_MEMBER

    def _batch_isend_irecv(
        self, original: object, p2p_op_list: list[dist.P2POp]
    ) -> list[dist.Work]:
        _compat.check_p2p_ops(p2p_op_list)
        group = cast(Group, p2p_op_list[0].group or _compat.default_group())
        group.start_batch()
        try:
            for each in p2p_op_list:
                each.op(each.tensor, each.peer, group=group, tag=each.tag)
        finally:
            work = group.end_batch()
        return [work] * len(p2p_op_list)

    def _group_rank(
        self, original: Callable[..., int], group: dist.ProcessGroup, *args: Any, **kwargs: Any
    ) -> int:
        try:
            return original(group, *args, **kwargs)
        except ValueError as error:
            if not isinstance(group, Group) or "is not part of group" not in str(error):
                raise
            caller = sys._getframe(2)
            function = caller.f_locals.get("op") if caller.f_code.co_name == "__init__" else None
            name = getattr(function, "__name__", caller.f_code.co_name)  # a P2POp names its own
            op = next((op for word, op in _OP_OF_FUNCTION if word in name), "broadcast")
            raise BadRankError(group, op, args[0] if args else kwargs["global_rank"]) from None
