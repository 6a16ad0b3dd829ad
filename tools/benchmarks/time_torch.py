"""Times a script under `shardcheck torch` and under torchrun with Gloo, and measures its memory.

Gloo stays on the loopback interface.
"""

import argparse
import os
import statistics
import sys

from measure import PROGRAM, measure, peak_mib, torchrun


def simulated(script: str, ranks: int) -> list[str]:
    return [PROGRAM, "torch", f"--nproc={ranks}", "--python", sys.executable, script]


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
