"""What the command line asked for."""

import os
from dataclasses import dataclass
from pathlib import Path

_ASSUMED_GPUS = 2  # for a script that starts a rank on each


@dataclass(frozen=True)
class Settings:
    script: str
    is_module: bool
    arguments: list[str]
    preload: list[str]
    backend: str  # sim, gloo or nccl; auto, until the server has looked for a GPU
    watch_races: bool
    allow_buffering: bool
    world_size: int
    nodes: int
    master_port: int
    as_torchrun: bool  # or else as `python script`
    launcher_variables: dict[str, str]  # of a launcher's job, for a script that expects torchrun
    spawned: str  # the file of a `spawn.Launch`, which the ranks run in place of the script
    own_hash_seed: bool  # PYTHONHASHSEED is the program's, and not the user's
    ranks: list[int]  # those that this server forks
    sockets: list[int]  # each rank's, then those of the oracle's reruns
    control: int  # the socket to rank 0's program, if this server was started by another
    forker: int  # the socket on which the program asks for the logic pass's server, or 0
    oracle_steps: int  # 0 without --oracle
    reference_arguments: str
    memory: float  # that the run may use, in bytes
    widened: list[str]  # the 16-bit types that stand for float64, in the logic pass
    scratch: str  # for the oracle and real ranks' store; the first fork server owns it

    @property
    def script_path(self) -> Path:
        return Path(self.script).resolve()

    @property
    def gpu_count(self) -> int:
        return (
            self.world_size // self.nodes
            if self.as_torchrun
            else max(self.world_size, _ASSUMED_GPUS)
        )

    @property
    def spool(self) -> Path:
        return Path(self.scratch, "logic" if self.widened else "script")


@dataclass(frozen=True)
class RerunRequest:
    launch: str
    arguments: list[str]
    batches: str  # the replicas', "joined" or "in_turn"; or else its "own"


def is_debugging() -> bool:
    """Whether the oracle's extra launches and its own errors are shown."""
    return bool(os.getenv("SHARDCHECK_ORACLE_DEBUG"))
