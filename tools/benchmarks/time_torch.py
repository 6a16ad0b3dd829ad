"""Times a script under `shardcheck torch` and under torchrun with Gloo, and measures its memory.

Gloo stays on the loopback interface.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from measure import ENVIRONMENT, PROGRAM, measure, torchrun


def simulated(script: str, ranks: int) -> list[str]:
    return [PROGRAM, "torch", f"--nproc={ranks}", "--python", sys.executable, script]


def tree_kib(process: int) -> int:
    """Proportional set size, which counts a shared page once."""
    total = 0
    with contextlib.suppress(OSError, IndexError):  # it may have just ended
        total = int(Path(f"/proc/{process}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
        total += sum(tree_kib(int(child)) for child in children)
    return total


def peak_mib(command: list[str]) -> float:
    peak = 0
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as running:
        while running.poll() is None:
            peak = max(peak, tree_kib(running.pid))
            time.sleep(0.02)
    if running.returncode != 0:
        sys.exit(f"{' '.join(command)} failed")
    return peak / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", help="a script that asks for the gloo backend")
    parser.add_argument("--ranks", type=int, default=8, help="for the timing")
    parser.add_argument("--memory-ranks", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    ours, theirs = simulated(options.script, options.ranks), torchrun(options.script, options.ranks)
    measure(ours)  # fills the file cache
    pairs = [(measure(ours).wall, measure(theirs).wall) for _ in range(options.repeats)]
    own, other = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(f"{options.ranks} ranks: shardcheck {own:.2f} s, torchrun {other:.2f} s", end="")
    print(f", {other / own:.1f} times faster (medians of {options.repeats})")
    peak = peak_mib(simulated(options.script, options.memory_ranks))
    print(f"{options.memory_ranks} ranks: {peak:.0f} MiB at the peak, in all processes")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
