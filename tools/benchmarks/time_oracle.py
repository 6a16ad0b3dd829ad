"""Times llama_zero2.py on 4 simulated ranks with and without --oracle, and measures its memory."""

import argparse
import os
import subprocess
from pathlib import Path

from measure import PROGRAM, ROOT, measure, peak_mib

INTERVAL = 0.2  # seconds between samples of the memory, each of which takes a while


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    python = subprocess.check_output(
        [ROOT / "tools/pytorch-env", "transformers"], text=True
    ).strip()

    def command(steps: int, *flags: str) -> list[str]:
        script = str(Path(__file__).with_name("llama_zero2.py"))
        return [PROGRAM, "torch", "--nproc=4", "--python", python, *flags, script, str(steps)]

    plain, checked = command(3), command(3, "--oracle")
    pairs = [(measure(plain).wall, measure(checked).wall) for _ in range(options.repeats)]
    without, with_oracle = map(min, zip(*pairs, strict=True))
    print(f"plain {without:.1f} s, --oracle {with_oracle:.1f} s", end="")
    print(f": {with_oracle / without:.2f} times as long (least of {options.repeats})")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}", flush=True)
    print(f"peak memory in all processes: plain {peak_mib(plain, INTERVAL):.0f} MiB")
    for steps in (3, 6):
        peak = peak_mib(command(steps, "--oracle", f"--oracle-steps={steps}"), INTERVAL)
        print(f"  --oracle, {steps} steps: {peak:.0f} MiB")


if __name__ == "__main__":
    main()
