"""Runs a command and says what it cost."""

import contextlib
import os
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, Popen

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


def tree_kib(process: int) -> int:
    """Proportional set size, which counts a shared page once."""
    total = 0
    with contextlib.suppress(OSError, IndexError):  # it may have just ended
        total = int(Path(f"/proc/{process}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
        total += sum(tree_kib(int(child)) for child in children)
    return total


def peak_mib(command: list[str], interval: float = 0.02) -> float:
    peak = 0
    with Popen(command, env=ENVIRONMENT, stdout=DEVNULL, stderr=DEVNULL) as running:
        while running.poll() is None:
            peak = max(peak, tree_kib(running.pid))
            time.sleep(interval)
    if running.returncode != 0:
        sys.exit(f"{' '.join(command)} failed")
    return peak / 1024
