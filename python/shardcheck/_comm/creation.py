"""What making a group asks of the ranks, which depends on its backend."""

import contextlib
from collections.abc import Iterator

from .._cuda.devices import gpus
from .backends import Backend, Gloo, Nccl
from .network import Network

_HASHED_NAME_LENGTH = 40  # of a group that only its members create


class GroupMaker:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._worlds = 0  # PyTorch numbers its groups anew in each
        self._world_is_eager = False
        self._split = ""

    @contextlib.contextmanager
    def splitting(self, name: str) -> Iterator[None]:
        """The parent's members have met already, and agree on `name`."""
        self._split = name
        try:
            yield
        finally:
            self._split = ""

    def make(
        self,
        asked: str,
        name: str,
        description: str | None,
        members: list[int],
        is_world: bool,
        has_device: bool,
    ) -> list[Backend]:
        """Its backends: for the CPU and for CUDA, or one for both; none for an outsider."""
        network = self._network
        is_open = asked == "undefined"  # so the device of each tensor decides
        has_nccl = "nccl" in asked or (is_open and gpus.are_in_use)
        network.has_nccl |= has_nccl
        has_gloo = "gloo" in asked and (network.has_nccl or network.is_real)
        network.has_gloo |= has_gloo
        if is_world:
            self._worlds += 1
            self._world_is_eager = has_nccl and has_device

        is_local = bool(self._split) or (len(name) == _HASHED_NAME_LENGTH and not is_world)
        if has_nccl:  # with a device, it is split from the world's communicator
            by_everyone = self._world_is_eager and not is_local
        else:
            by_everyone = not has_gloo and not is_local and len(members) > 1
        meets_as = f"{self._worlds}/{self._split or name}"
        shown = "world" if is_world else description or ("local" if is_local else name)
        number = network.declare_group(
            by_everyone or is_world,
            key="world" if is_world else f"{meets_as} {sorted(members)}",
            name=shown,
            members=members,
        )
        if network.rank not in members:
            return []
        has_met = by_everyone or is_world or bool(self._split)
        if not has_met and (has_gloo or (has_nccl and has_device)):
            network.connect({meets_as: members}, group=number, op="new_group")

        title = "the world group" if is_world else f"group {shown}"
        backends: list[Backend] = []
        if has_gloo or is_open or not has_nccl:
            backends.append((Gloo if has_gloo else Backend)(network, number, members, title))
        if has_nccl or is_open:
            own = network.declare_group(twin_of=number, purpose="nccl") if backends else number
            backends.append(Nccl(network, own, members, title, f"{meets_as}/nccl", has_device))
        return backends
