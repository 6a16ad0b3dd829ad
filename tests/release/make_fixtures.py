"""make_fixtures.py CHECKOUT: writes fixtures/ with the program built in a release's checkout."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from released import (
    DUMPS,
    FIXTURES,
    HERE,
    RESULTS,
    TRACES,
    flags_in,
    outcome_of,
    with_json,
    words_of,
)

CHECKOUT = Path(sys.argv[1]).resolve()
PATH = f"{CHECKOUT}/build/bin:{CHECKOUT}/.venv-torch/bin:{os.environ['PATH']}"
COMMANDS = ["run", "explain", "sweep", "shrink", "import", "torch", "diagnose"]


def shell(command):
    env = os.environ | {"PATH": PATH, "TORCH_PYTHON": "python3"}
    return subprocess.run(command, shell=True, env=env, stdout=subprocess.PIPE, text=True).stdout


def store(name, text):
    for folder in (Path.cwd(), CHECKOUT):
        text = text.replace(f"{folder}/", "")
    (FIXTURES / name).parent.mkdir(parents=True, exist_ok=True)
    (FIXTURES / name).write_text(text.rstrip() + "\n")


def scenario_line(file):
    line = {"file": str(file.relative_to(CHECKOUT / "scenarios")), "outcome": None}
    if file.parent.name != "scale":
        (result,) = json.loads(shell(f"shardcheck run {file} --json -"))["results"]
        line["outcome"] = outcome_of(result)
    return json.dumps(line | {"scenario": json.loads(file.read_text())}, separators=(",", ":"))


def make():
    files = sorted((CHECKOUT / "scenarios").rglob("*.json"))
    store("scenarios.jsonl", "\n".join(map(scenario_line, files)))
    schema = json.loads((CHECKOUT / "schema/scenario.schema.json").read_text())
    store("scenario-words.txt", "\n".join(sorted(words_of(schema))))

    flags = []
    for command in COMMANDS:
        options = shell(f"shardcheck {command} --help").split("Options:")[1].split("Examples:")[0]
        names = " ".join(line.split()[0] for line in options.strip().splitlines())
        flags.append(" ".join([command, *sorted(flags_in(names))]))
    store("flags.txt", "\n".join(flags))

    for name, scenario in TRACES.items():
        shell(f"shardcheck run {scenario} --keep-traces kept/{name}")
        shutil.copytree(min(Path("kept", name).iterdir()), f"traces/{name}")
        store(f"traces/{name}.json", shell(f"shardcheck diagnose traces/{name} --json -"))
    shutil.copytree("traces", FIXTURES / "traces", dirs_exist_ok=True)

    for name, (_, arguments) in RESULTS.items():
        store(f"results/{name}.json", shell(with_json(arguments, "-")))
    for name, arguments in DUMPS.items():
        shell(f"shardcheck run {arguments} --dump dumps/{name}")
    shutil.copytree("dumps", FIXTURES / "dumps")


if __name__ == "__main__":
    shutil.rmtree(FIXTURES, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(shutil.copytree(HERE / "inputs", scratch, dirs_exist_ok=True))
        make()
