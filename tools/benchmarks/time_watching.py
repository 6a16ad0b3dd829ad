"""Times steps of about 50 ms on 2 Gloo ranks, under torchrun with and without -m shardcheck."""

import argparse
import re
import statistics
from pathlib import Path

from measure import ENVIRONMENT, ROOT, measure, torchrun

SCRIPT = str(Path(__file__).with_name("timed_steps.py"))
STEP_SECONDS = 0.05


def step_seconds(kind: str, width: int, is_watched: bool) -> float:
    launch = torchrun(SCRIPT, 2)
    launch[-1:-1] = ["-m", "shardcheck"] * is_watched
    found = re.search(r"step (\S+)", measure([*launch, kind, str(width)]).output)
    assert found
    return float(found[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    ENVIRONMENT["PYTHONPATH"] = str(ROOT / "python")
    for kind in ("ddp", "fsdp2"):
        width = 256
        for _ in range(2):
            width = 8 * round(width * (STEP_SECONDS / step_seconds(kind, width, False)) ** 0.6 / 8)
        pairs = [
            (step_seconds(kind, width, False), step_seconds(kind, width, True))
            for _ in range(options.repeats)
        ]
        # A machine's speed drifts, so each run is held against its neighbour.
        costs = sorted(watched / plain - 1 for plain, watched in pairs)
        step = statistics.median(plain for plain, _ in pairs)
        print(
            f"{kind}, width {width}, {1000 * step:.0f} ms a step: {statistics.median(costs):+.1%} "
            f"(median of {len(costs)} pairs, {costs[0]:+.0%} to {costs[-1]:+.0%})",
            flush=True,
        )


if __name__ == "__main__":
    main()
