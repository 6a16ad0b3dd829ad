"""Lets PyTorch make the groups, and gives each a shadow that has the rules of its backend."""

import inspect
import itertools
import os
import re
import weakref
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from .. import _compat
from .._comm.distributed import Distributed
from .._comm.group import Group
from .._comm.network import Network
from .._launch.settings import Settings
from .._patching import wrap
from .handles import Handles
from .nccl_on_gloo import NcclOnGloo
from .network import WatchedNetwork
from .operators import Operators

# What a rank meets when another has failed, has left, or never comes.
_NETWORK_ERROR = re.compile(
    r"gloo/transport|DistNetworkError|Timed out waiting|failed to pass monitoredBarrier|"
    r"nccl(Remote|System)Error|NCCL communicator was aborted|collective operation timeout|"
    r"DistStoreError|connectFullMesh|[Ww]ait timeout|Socket Timeout"
)
_STANDS_IN = "Gloo stands in for NCCL, and blocks in other places; --backend sim has NCCL's rules"


def is_network_error(failure: str) -> bool:
    return bool(_NETWORK_ERROR.search(failure))


class RealDistributed(Distributed):
    network: WatchedNetwork

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self._shadows = weakref.WeakKeyDictionary[dist.ProcessGroup, Group | None]()
        self._meetings = itertools.count()
        self._operators, self._handles = Operators(self._recorded), Handles(self._recorded)
        self._on_gloo = NcclOnGloo(self._stands_in)

    def install(self) -> None:
        wrap(c10d, _compat.GROUP_MAKER, self._make_group)
        wrap(c10d, _compat.GROUP_RANK_FINDER, self._group_rank)
        if not self._settings.launcher_variables:
            dist.rendezvous = wrap(c10d, "rendezvous", self._meet_in_a_file)
        self._operators.install()
        self._handles.install()
        if self._settings.backend == "gloo":
            self._on_gloo.install()
            self._pretend_to_have_nccl()
        split = self._split_by_members if self._settings.backend == "gloo" else self._split_group
        dist.split_group = wrap(c10d, "split_group", split)

    def connect(self, network: Network, settings: Settings, is_rerun: bool) -> None:
        super().connect(network, settings, is_rerun)
        self._operators.connect(self.network)
        self._handles.connect(self.network)
        self.network.on_offline = self._simulate

    def _simulate(self) -> None:
        """The oracle's judge makes groups that no other rank will join."""
        simulated = Distributed()
        simulated.install()
        simulated.connect(self.network, self._settings, is_rerun=False)

    def _meet_in_a_file(
        self, original: Callable[..., Any], url: str, rank: int = -1, world_size: int = -1, **k: Any
    ) -> Iterator[tuple[dist.Store, int, int]]:
        """PyTorch's own store would listen on every interface, at a port that may be taken."""
        if not url.startswith(("env:", "tcp:")):
            yield from original(url, rank, world_size, **k)
            return
        file = Path(self._settings.scratch, f"store-{next(self._meetings)}")
        rank = int(os.environ["RANK"]) if rank < 0 else rank
        size = int(os.environ["WORLD_SIZE"]) if world_size < 0 else world_size
        yield dist.FileStore(str(file), -1), rank, size

    def _make_group(
        self,
        original: Callable[..., Any],
        size: int,
        rank: int,
        members: list[int],
        backend: dist.Backend,
        store: dist.Store,
        group_name: "c10d.GroupName",
        **options: Any,
    ) -> Any:
        tag = options.get("pg_tag")
        if (tag and _compat.find_group(tag, members)) or not self.network.link.is_owner():
            return original(size, rank, members, backend, store, group_name, **options)
        asked = str(backend)
        stands_in = self._settings.backend == "gloo" and ("nccl" in asked or asked == "undefined")
        if stands_in:
            self._on_gloo.adapt_groups()
            backend, options["backend_options"] = dist.Backend("gloo"), None
            self._on_gloo.is_eager |= self._device is not None
            if "nccl" in asked:
                self.network.has_nccl = True
                self.network.link.note(_STANDS_IN)
        if not members:
            self._check_launch(rank, size)
        shadow = self._make_shadow(
            backend, group_name, options.get("group_desc"), members, options.get("device_id")
        )
        group, own_store = original(size, rank, members, backend, store, group_name, **options)
        if own_store is None:  # this rank is no member
            return group, None
        self._shadows[group] = shadow
        if shadow and stands_in:
            shadow.backends[0].stands_in = True
            self.network.stand_ins.add(shadow.backends[0].communicator.number)
            _compat.rename_backend(group, asked)
            if "gloo" in asked:
                self._add_cpu_half(group, own_store, shadow.members, options["timeout"])
        return group, own_store

    def _add_cpu_half(
        self, group: dist.ProcessGroup, store: dist.Store, members: list[int], timeout: timedelta
    ) -> None:
        name = f"{group.group_name}/cpu"
        shadow = self._make_shadow("gloo", name, f"{group.group_desc} (cpu)", members, None)
        half = _compat.gloo_group(dist.PrefixStore(name, store), group, timeout)
        self._shadows[half], self._on_gloo.cpu_halves[group] = shadow, half

    def _make_shadow(
        self, backend: str, name: str, description: str | None, members: list[int], device: object
    ) -> Group | None:
        kinds = str(c10d.BackendConfig(dist.Backend(backend)))
        if "gloo" not in kinds and "nccl" not in kinds:
            self.network.link.note(f"calls on the backend {backend} are not watched")
            return None
        is_world, members = not members, members or list(range(self._world_size))
        backends = self._maker.make(kinds, name, description, members, is_world, device is not None)
        if not backends:
            return None
        return Group(self.network, backends, members, members.index(self.network.rank), backend)

    def _recorded(self, group: dist.ProcessGroup) -> Group | None:
        if not self.network.link.is_owner() and not self.network.is_offline:
            return None
        if group not in self._shadows:
            self._adopt(group, group.group_name if _compat.is_registered(group) else "")
        return self._shadows[group]

    def _adopt(self, group: dist.ProcessGroup, name: str) -> None:
        """For a group that C++ has made. Without a name it is not watched."""
        self._shadows[group] = None
        if name:
            members = dist.get_process_group_ranks(group)
            with self._maker.splitting(name):
                self._shadows[group] = self._make_shadow(
                    dist.get_backend(group), "", "split", members, group.bound_device_id
                )

    def _split_group(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        parent = given.get("parent_pg") or _compat.default_group()
        shadow = self._recorded(parent)
        if shadow is None or _compat.default_group().bound_device_id is None:
            return original(*args, **kwargs)
        shadow.meet_to_split()
        group = original(*args, **kwargs)
        if isinstance(group, dist.ProcessGroup):
            self._adopt(group, f"{parent.group_name}/{shadow.splits}")
        return group

    def _stands_in(self, group: dist.ProcessGroup) -> bool:
        shadow = self._shadows.get(group)
        return shadow is not None and shadow.backends[0].stands_in

    def _split_by_members(
        self, _: object, parent_pg: Any = None, split_ranks: Any = None, *a: Any, **k: Any
    ) -> Any:
        """PyTorch splits only on a GPU."""
        parent = parent_pg or _compat.default_group()
        members = dist.get_process_group_ranks(parent)
        parent.barrier().wait()  # a split is a collective of the parent
        for places in split_ranks:
            if parent.rank() in places:
                own, backend = [members[place] for place in places], dist.get_backend(parent)
                return dist.new_group(own, backend=backend, use_local_synchronization=True)
        return dist.GroupMember.NON_GROUP_MEMBER
