"""Times `shardcheck diagnose` and PyTorch's fr_trace on the same generated NCCL dumps.

The job has tensor-parallel groups of 8. In its last step one rank leaves out the gradient
reduction. Exits 1 if shardcheck does not name that rank alone.
"""

import argparse
import json
import pickle
import sys
import tempfile
from pathlib import Path

from measure import PROGRAM, Cost, measure

TP = 8
CULPRIT = 5
STEP = [("tp", 4096, 40)] * 8 + [("dp", 1 << 20, 52), ("default_pg", 1, 60)]


def frames_at(line: int) -> list[dict[str, object]]:
    library = "site-packages/torch/distributed/"
    return [
        {"name": "all_reduce", "filename": library + "distributed_c10d.py", "line": 3245},
        {"name": "wrapper", "filename": library + "c10d_logger.py", "line": 83},
        {"name": "step", "filename": "train.py", "line": line},
        {"name": "<module>", "filename": "train.py", "line": 90},
    ]


def dump_of(rank: int, world: int, steps: int) -> dict[str, object]:
    first = rank - rank % TP
    groups = {
        "default_pg": ("0", range(world)),
        "tp": (str(1 + rank // TP), range(first, first + TP)),
        "dp": (str(1 + world // TP + rank % TP), range(rank % TP, world, TP)),
    }
    ids = {kind: index for index, kind in enumerate(groups)}
    frames = {line: frames_at(line) for _, _, line in STEP}
    calls = STEP * steps
    if rank % TP == CULPRIT:
        del calls[-2 if rank == CULPRIT else -1]
    made = dict.fromkeys(groups, 0)
    entries = []
    for index, (kind, count, line) in enumerate(calls):
        made[kind] += 1
        done = index < len(calls) - 1
        now = 1_800_000_000_000_000_000 + 1_000_000 * index
        entries.append(
            {
                "frames": list(frames[line]),
                "record_id": index,
                "pg_id": ids[kind],
                "process_group": (groups[kind][0], kind),
                "thread_name": "python",
                "thread_id": "139896959346496",
                "collective_seq_id": made[kind],
                "p2p_seq_id": 0,
                "op_id": made[kind],
                "profiling_name": "nccl:all_reduce",
                "time_created_ns": now,
                "input_sizes": [[count]],
                "input_dtypes": ["Float"],
                "output_sizes": [[count]],
                "output_dtypes": ["Float"],
                "state": "completed" if done else "scheduled",
                "time_discovered_started_ns": None,
                "time_discovered_completed_ns": now + 1000 if done else None,
                "retired": done,
                "timeout_ms": 600_000,
                "is_p2p": False,
            }
        )
    return {
        "version": "2.10",
        "pg_config": {
            name: {"name": name, "desc": kind, "ranks": str(list(ranks))}
            for kind, (name, ranks) in groups.items()
        },
        "pg_status": {
            str(ids[kind]): {
                "last_enqueued_collective": made[kind],
                "last_started_collective": -1,
                "last_completed_collective": made[kind] - (kind == calls[-1][0]),
            }
            for kind in groups
        },
        "entries": entries,
    }


def timed(name: str, command: list[str], expected_status: int) -> Cost:
    cost = measure(command, expected_status)
    print(f"{name:10} {cost.wall:7.2f} s  {cost.cpu:7.2f} s of CPU  {cost.mebibytes:6.0f} MiB")
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=1024, help="a multiple of 8, from 16")
    parser.add_argument("--entries", type=int, default=2000, help="of each rank, from 30")
    parser.add_argument("--alone", action="store_true", help="leave out fr_trace, which is slow")
    options = parser.parse_args()
    if options.ranks % TP or options.ranks < 2 * TP or options.entries < 3 * len(STEP):
        parser.error("--ranks must be a multiple of 8 from 16, and --entries at least 30")

    with tempfile.TemporaryDirectory() as scratch:
        folder, result = Path(scratch, "dumps"), Path(scratch, "result.json")
        folder.mkdir()
        for rank in range(options.ranks):
            dump = dump_of(rank, options.ranks, options.entries // len(STEP))
            (folder / f"rank_{rank}").write_bytes(pickle.dumps(dump, protocol=2))
        size = sum(file.stat().st_size for file in folder.iterdir())
        print(f"{options.ranks} ranks x {options.entries} entries, {size >> 20} MiB", flush=True)

        command = [PROGRAM, "diagnose", str(folder), "--json", str(result)]
        ours = timed("shardcheck", command, expected_status=1)
        culprits = json.loads(result.read_text())["results"][0]["findings"][0]["culprits"]
        if culprits != [CULPRIT]:
            sys.exit(f"shardcheck named {culprits}, not rank {CULPRIT}")
        if options.alone:
            return
        command = [sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace"]
        theirs = timed("fr_trace", [*command, str(folder), "--prefix", "rank_"], expected_status=0)
    print(
        f"{'ratio':10} {theirs.wall / ours.wall:7.1f} x  {theirs.cpu / ours.cpu:7.1f} x         "
        f"{theirs.mebibytes / ours.mebibytes:6.1f} x"
    )


if __name__ == "__main__":
    main()
