"""Lets a real library judge the simulator, on seeded random programs.

Some of them hang. Those that the simulator passes must end on the library, with the same values.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from built import PROGRAM

WORLD = [0, 1, 2, 3]
GROUPS = {"even": [0, 2], "odd": [1, 3], "low": [0, 1], "three": [1, 2, 3], "all": WORLD}
FLOATS = ["fp64", "fp32", "bf16", "fp16"]
COLLECTIVES = "all_reduce reduce broadcast all_gather reduce_scatter all_to_all barrier".split()  # noqa: SIM905
SCRIPT = Path(__file__).with_name("scripts") / "run_programs.py"


def exchange(choose):
    """The lines of one exchange that is right in itself, by rank."""
    name, members = choose.choice([("world", WORLD), *GROUPS.items()])
    dtype = choose.choice([*FLOATS, "int64", "int32", "uint8"])
    line = {"group": name, "dtype": dtype, "count": choose.choice([1, 2, 7, 64, 1000])}
    op = choose.choice([*COLLECTIVES, "transfer", "transfer", "batch", "batch"])
    if op == "transfer":
        source, target = choose.sample(members, 2)
        return {
            source: line | {"op": "send", "peer": target},
            target: line | {"op": "recv", "peer": source},
        }
    if op == "batch":
        calls = {}
        for source, target in (choose.sample(members, 2) for _ in range(choose.randint(1, 4))):
            calls.setdefault(source, []).append({"op": "send", "peer": target})
            calls.setdefault(target, []).append({"op": "recv", "peer": source})
        return {rank: line | {"op": op, "calls": own} for rank, own in calls.items()}
    line["op"] = op
    if op == "all_to_all":
        counts = [[choose.randint(1, 5) for _ in members] for _ in members]
        return {
            rank: line | {"send_counts": counts[at], "recv_counts": [row[at] for row in counts]}
            for at, rank in enumerate(members)
        }
    if "reduce" in op:
        is_exact = dtype in FLOATS and len(members) != 3
        line["reduce_op"] = choose.choice(["sum", "max", "min", "prod"] + ["avg"] * is_exact)
    if op in ("reduce", "broadcast"):
        line["root"] = choose.choice(members)
    return dict.fromkeys(members, line)


def random_program(seed):
    choose, by_rank = random.Random(seed), {rank: [] for rank in WORLD}
    for _ in range(choose.randint(2, 10)):
        for rank, line in exchange(choose).items():
            by_rank[rank].append(line)
    program = []
    for rank, lines in by_rank.items():
        if len(lines) > 1 and choose.random() < 0.4:  # this may or may not make it hang
            at = choose.randrange(len(lines) - 1)
            lines[at : at + 2] = lines[at + 1], lines[at]
        own = list(lines)
        for number, line in enumerate(lines):
            if choose.random() < 0.5:
                at = next(at for at, each in enumerate(own) if each is line)
                own[at] = line | {"async": f"h{number}"}
                own.insert(choose.randint(at + 1, len(own)), {"op": "wait", "handle": f"h{number}"})
        program += [line | {"ranks": [rank]} for line in own]
    return {"world_size": len(WORLD), "groups": GROUPS, "program": program}


def as_batches(scenario):
    """NCCL's lone transfers queue as batches of one do."""
    for line in scenario["program"]:
        if line["op"] in ("send", "recv"):
            line.update(op="batch", calls=[{"op": line["op"], "peer": line.pop("peer")}])
    return scenario


def for_the_simulator(scenario):
    def plain(line):
        unused = {"barrier": ("count", "dtype"), "all_to_all": ("count",)}.get(line["op"], ())
        return {key: value for key, value in line.items() if key not in unused}

    return scenario | {"program": list(map(plain, scenario["program"]))}


def passing_programs(folder, backend, count):
    """Also returns how many the simulator refused on the way."""
    passing, seed, refused = [], 0, 0
    while len(passing) < count:
        batch = [random_program(each) for each in range(seed, seed + count)]
        batch = list(map(as_batches, batch)) if backend == "nccl" else batch
        files = [folder / f"{seed + at}.json" for at in range(count)]
        for file, scenario in zip(files, batch, strict=True):
            file.write_text(json.dumps(for_the_simulator(scenario)))
        done = subprocess.run([PROGRAM, "run", "--json", "-", *files], capture_output=True)
        report = json.loads(done.stdout)
        assert not report["errors"], report["errors"][0]
        for scenario, result in zip(batch, report["results"], strict=True):
            if len(passing) < count:
                passing += [scenario] * (result["verdict"] == "clean")
                refused += result["verdict"] != "clean"
        seed += count
    return passing, refused


def values_on(launch, backend, file, folder):
    """A list for each rank, with an entry for each program."""
    folder.mkdir()
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONWARNINGS": "ignore"}
    done = subprocess.run(
        [*launch, SCRIPT, backend, file, folder], env=environment, capture_output=True, text=True
    )
    lines = [(folder / f"rank-{rank}.jsonl") for rank in WORLD]
    values = [each.read_text().splitlines() if each.exists() else [] for each in lines]
    stopped = f"{folder.name} stopped in program {min(map(len, values))}"
    assert done.returncode == 0, f"{stopped}:\n{done.stdout[-3000:]}{done.stderr[-1500:]}"
    return values


def compare(python, backend, count):
    """Returns how many programs agreed, and how many the simulator refused."""
    launch = [PROGRAM, "torch", "--python", python, "--nnodes", "4", "--nproc", "1"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        programs, refused = passing_programs(folder, backend, count)
        (file := folder / "programs.json").write_text(json.dumps(programs))
        expected = values_on(launch, backend, file, folder / "sim")
        found = values_on([*launch, "--backend", backend], backend, file, folder / backend)
    for rank in WORLD:
        for number, pair in enumerate(zip(expected[rank], found[rank], strict=True)):
            assert pair[0] == pair[1], f"rank {rank}, program {number}: {programs[number]}"
    return len(found[0]), refused


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["gloo", "nccl"], default="gloo")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args()
    agreed, refused = compare(options.python, options.backend, options.count)
    print(f"{agreed} programs agree with {options.backend}; the simulator refused {refused} more")
