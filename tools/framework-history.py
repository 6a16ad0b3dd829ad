"""Runs the oracle on a framework's release with a known bug, and on the release that fixed it.

The exit status is 1 if an outcome is not the one in examples/pytorch/history/bugs.toml.
"""

import argparse
import functools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomllib

ROOT = Path(__file__).resolve().parent.parent
SCRIPTS = ROOT / "examples/pytorch/history"
CACHE = ROOT / ".venv-history"
VARIABLES = {"DS_ACCELERATOR": "cuda", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
VALUE_FINDINGS = ("divergence", "replica_drift")


@dataclass
class Bug:
    """The fields are described in bugs.toml."""

    name: str
    thread: str
    environment: str
    package: str
    old: str
    new: str
    run: str
    symptom: str
    beside: list[str] = field(default_factory=list)
    expect: list[str] = field(default_factory=lambda: ["caught", "clean"])


@functools.cache
def interpreter(environment: str) -> str:
    command = [str(ROOT / "tools/pytorch-env"), environment]
    return subprocess.check_output(command, text=True).strip()


def installed(python: str, pin: str) -> Path:
    """A folder with that one package, which appears only once it is complete."""
    folder = CACHE / pin.replace("==", "-")
    if not folder.exists():
        print(f"installing {pin} into {folder}", file=sys.stderr)
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            target = Path(scratch, "target")
            options = ["--quiet", "--disable-pip-version-check", "--no-compile", "--no-deps"]
            pip = [python, "-m", "pip", "install", *options, "--target", str(target), pin]
            subprocess.run(pip, check=True)
            target.rename(folder)
    return folder


def check(bug: Bug, version: str, program: Path, show: bool) -> dict[str, Any]:
    """The program's result, or an inconclusive one with its last words if it gives none."""
    python = interpreter(bug.environment)
    folders = [installed(python, pin) for pin in (f"{bug.package}=={version}", *bug.beside)]
    variables = {**os.environ, **VARIABLES, "PYTHONPATH": os.pathsep.join(map(str, folders))}
    command = [str(program), "torch", "--oracle", "--python", python, "--json", "-"]
    done = subprocess.run(
        [*command, *shlex.split(bug.run)],
        cwd=SCRIPTS,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=None if show else subprocess.PIPE,
        text=True,
    )
    results: list[dict[str, Any]] = json.loads(done.stdout or "{}").get("results", [])
    if results:
        return results[0]
    notes = (done.stderr or "").splitlines()[-1:]
    return {"verdict": "inconclusive", "findings": [], "notes": notes}


def outcome(bug: Bug, result: dict[str, Any], has_bug: bool) -> tuple[str, str]:
    """A word, and what the program said. A crash or another bug does not count as caught."""
    if not result["findings"]:
        word = "missed" if has_bug and result["verdict"] == "clean" else result["verdict"]
        return word, "; ".join(result["notes"]) if word == "inconclusive" else ""
    kind, message = (result["findings"][0][key] for key in ("kind", "message"))
    if kind not in VALUE_FINDINGS:
        return "failed", message
    return "caught" if has_bug and re.search(bug.symptom, message) else "flagged", message


def main() -> int:
    bugs = [Bug(**row) for row in tomllib.loads((SCRIPTS / "bugs.toml").read_text())["bug"]]
    parser = argparse.ArgumentParser(prog="tools/framework-history", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="of a bug; all by default")
    parser.add_argument("--show", action="store_true", help="print each run's whole output")
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/shardcheck")
    args = parser.parse_args()
    known = [bug.name for bug in bugs]
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"no bug is called {unknown[0]}; there are: {', '.join(known)}")
    if not args.program.is_file():
        parser.error(f"{args.program} does not exist; build it, or name another with --program")

    chosen = [bug for bug in bugs if bug.name in (args.names or known)]
    words, surprises = [], 0
    for bug in chosen:
        print(f"{bug.name}  {bug.thread}", flush=True)
        for version, expected in zip((bug.old, bug.new), bug.expect, strict=True):
            result = check(bug, version, args.program.resolve(), args.show)
            word, message = outcome(bug, result, has_bug=version == bug.old)
            words.append(word)
            surprises += word != expected
            surprise = f" (EXPECTED {expected})" if word != expected else ""
            print(f"  {bug.package} {version}: {word}{surprise}  {message}".rstrip(), flush=True)
    print(
        f"{words.count('caught')} of {len(chosen)} bugs caught, "
        f"{words.count('clean')} of {len(chosen)} fixed releases clean"
    )
    return 1 if surprises else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        print(f"could not run: {shlex.join(error.cmd)}", file=sys.stderr)
        sys.exit(3)
