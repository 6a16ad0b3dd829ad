"""Times scripts under `shardcheck torch` and under torchrun with Gloo, and measures their memory.

Without a script, it runs those beside this file. Gloo stays on the loopback interface.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

from measure import ENVIRONMENT, PROGRAM, ROOT, measure, peak_mib, torchrun

HERE = Path(__file__).parent
COLLECTIVES = ("all_reduce", "all_gather_into_tensor", "reduce_scatter_tensor", "all_to_all_single")


def simulated(script: str, ranks: int, python: str = sys.executable) -> list[str]:
    return [PROGRAM, "torch", f"--nproc={ranks}", "--python", python, script]


def compare_times(script: str, ranks: int, repeats: int, python: str = sys.executable) -> None:
    ours, theirs = simulated(script, ranks, python), [python, *torchrun(script, ranks)[1:]]
    measure(ours)  # fills the file cache
    pairs = [(measure(ours).wall, measure(theirs).wall) for _ in range(repeats)]
    own, other = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(
        f"{Path(script).name}, {ranks} ranks: shardcheck {own:.2f} s, torchrun {other:.2f} s",
        end="",
    )
    print(f", {other / own:.1f} times faster (medians of {repeats})", flush=True)


def compare_memory(mebibytes: int, ranks: int = 4) -> None:
    script, data = str(HERE / "large_tensors.py"), ranks * mebibytes
    for name in COLLECTIVES:
        own, other = (
            peak_mib([*command, name, str(mebibytes)]) / data
            for command in (simulated(script, ranks), torchrun(script, ranks))
        )
        print(f"{name}, {data} MiB in {ranks} ranks: the peak is {own:.2f} times that", end="")
        print(f" under shardcheck, and {other:.2f} under torchrun", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", nargs="?", help="a script that asks for the gloo backend")
    parser.add_argument("--ranks", type=int, default=8, help="for the timing")
    parser.add_argument("--memory-ranks", type=int, default=64)
    parser.add_argument("--mebibytes", type=int, default=512, help="of each rank's large tensors")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    if options.script:
        compare_times(options.script, options.ranks, options.repeats)
        peak = peak_mib(simulated(options.script, options.memory_ranks))
        print(f"{options.memory_ranks} ranks: {peak:.0f} MiB at the peak, in all processes")
    else:
        compare_times(str(HERE / "small_calls.py"), 4, options.repeats)
        compare_memory(options.mebibytes)
        python = subprocess.check_output([ROOT / "tools/pytorch-env", "deepspeed"], text=True)
        ENVIRONMENT["DS_ACCELERATOR"] = "cpu"
        compare_times(
            str(HERE / "tiny_deepspeed.py"), options.ranks, options.repeats, python.strip()
        )
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
