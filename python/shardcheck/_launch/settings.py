"""What the command line asked for."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    script: str
    is_module: bool
    arguments: list[str]
    preload: list[str]
    oracle_steps: int  # 0 without --oracle
    watch_races: bool
    sockets: list[int]  # each rank's, then that of the oracle's single process

    @property
    def world_size(self) -> int:
        return len(self.sockets) - 1

    @property
    def script_path(self) -> Path:
        return Path(self.script).resolve()
