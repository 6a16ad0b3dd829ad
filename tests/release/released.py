"""What both the tests and make_fixtures.py run, in a copy of inputs/."""

import re
from pathlib import Path

HERE = Path(__file__).resolve().parent
FIXTURES = HERE / "fixtures"
TORCH = 'torch --python "$TORCH_PYTHON"'
ONE_LAYOUT = "--set parallel.zero=1 --set parallel.layout=dim0"

# Each is run with `--json` after the command's name: the exit status, and the arguments.
RESULTS = {
    "run-clean": (0, "run clean.json"),
    "run-hang": (0, "run hang.json"),
    "run-wrong": (1, "run wrong.json"),
    "run-inconclusive": (3, "run overflow.json"),
    "run-error": (2, "run program.json deepspeed.json"),
    "sweep": (1, f"sweep sweep.json --max-ranks 3 {ONE_LAYOUT} --set parallel.pp=1"),
    "diagnose": (1, "diagnose traces/mesh"),
    "torch-hang": (1, f"{TORCH} --nproc 4 hang.py"),
    "torch-oracle": (0, f"{TORCH} --nproc 2 --oracle --oracle-steps 2 flat_zero.py"),
    "torch-wrong": (1, f"{TORCH} --nproc 2 --oracle flat_zero.py --clip-per-shard"),
    "torch-inconclusive": (3, f"{TORCH} --nproc 1 --timeout 1 hang.py sleep"),
}

TRACES = {"mesh": "hang.json", "experts": "experts.json", "program": "program.json"}

OPTIMIZERS = ["sgd", "adamw", "lamb", "adafactor", "came", "muon"]
DUMPS = {kind: f"optimizer.json --set optimizer.kind={kind}" for kind in OPTIMIZERS} | {
    "sgd": "optimizer.json --set optimizer.kind=sgd --set optimizer.momentum=0.9",
    "adamw": "optimizer.json --set optimizer.amsgrad=true",
    # One step of SGD, since Adam would magnify the rounding of a gradient that is zero.
    "model": "clean.json --set optimizer.kind=sgd --set train.steps=1 --set model.experts=2",
}


def with_json(arguments, file):
    return "shardcheck " + arguments.replace(" ", f" --json {file} ", 1)


def outcome_of(result):
    """The verdict, and what the first finding says apart from its wording."""
    keys = ("kind", "site", "step", "tensor", "culprits")
    first = {key: finding[key] for finding in result["findings"][:1] for key in keys}
    return {"verdict": result["verdict"], **first}


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))


def words_of(schema, path=""):
    """Each key that a scenario's schema allows, as `a.b`, and each named value, as `a.b=c`."""
    words = {f"{path}={value}" for value in schema.get("enum", [])}
    for key, part in schema.get("properties", {}).items():
        inner = f"{path}.{key}".removeprefix(".")
        words |= {inner} | words_of(part, inner)
    for part in schema.get("anyOf", []) + ([schema["items"]] if "items" in schema else []):
        words |= words_of(part, path)
    return words
