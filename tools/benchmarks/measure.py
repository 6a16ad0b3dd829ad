"""Runs a command and says what it cost."""

import os
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = str(ROOT / "build/bin/shardcheck")
ENVIRONMENT = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
ENVIRONMENT.pop("PYTHONDONTWRITEBYTECODE", None)  # or a peer would mostly compile PyTorch


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    mebibytes: float  # of the largest process
    output: str


def measure(command: list[str], expected_status: int = 0) -> Cost:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        with Popen(command, env=ENVIRONMENT, stdout=output, stderr=errors) as process:
            _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if os.waitstatus_to_exitcode(status) != expected_status:
            sys.exit(f"{' '.join(command)} failed:\n{(output.read() + errors.read())[-2000:]}")
        return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read())


def torchrun(script: str, ranks: int) -> list[str]:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    return [*launcher, f"--nproc-per-node={ranks}", script]
