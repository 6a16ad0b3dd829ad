"""Fixtures that drive the built program inside a scratch folder."""

import contextlib
import json
import os
import pty
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("SHARDCHECK_BIN", ROOT / "build/bin/shardcheck")).resolve()


class Cli:
    root = ROOT

    def __init__(self, folder):
        self.folder = folder
        path = f"{PROGRAM.parent}{os.pathsep}{os.environ['PATH']}"
        self.env = {**os.environ, "PATH": path, "TERM": "xterm", "NO_COLOR": ""}

    def write(self, name, scenario):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(scenario if isinstance(scenario, str) else json.dumps(scenario))
        return name

    def __call__(self, *arguments):
        return self._run([PROGRAM, *map(str, arguments)])

    def json(self, *arguments):
        """The exit status, and what `--json -` wrote."""
        done = self(*arguments, "--json", "-")
        return done.returncode, json.loads(done.stdout)

    def shell(self, command):
        return self._run(["bash", "-c", command])

    def on_terminal(self, *arguments, **env):
        """All that the program writes when both its streams are a terminal."""
        ours, theirs = pty.openpty()
        with subprocess.Popen(
            [PROGRAM, *arguments], cwd=self.folder, env=self.env | env, stdout=theirs, stderr=theirs
        ):
            os.close(theirs)
            output = b""
            with contextlib.suppress(OSError):  # Linux ends the stream with EIO
                while block := os.read(ours, 4096):
                    output += block
        os.close(ours)
        return output.decode()

    def _run(self, command):
        return subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=300
        )


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)


@pytest.fixture
def clean():
    return {"parallel": {"dp": 2, "zero": 1}, "train": {"steps": 2}}


@pytest.fixture
def hang():
    """Stage 1 has nothing to train, and leaves out the norm's all_reduce."""
    return {
        "preset": "colossalai",
        "parallel": {"dp": 2, "tp": 2, "pp": 2, "zero": 1},
        "model": {"layers": 4, "trainable": ["layers.0.*"]},
        "faults": [
            {"do": "skip", "site": "norm.reduce_pp", "where": {"when": "no_trainable_params"}}
        ],
        "expect": {"kind": "deadlock", "culprits": [2, 3, 6, 7]},
    }


@pytest.fixture
def inconclusive():
    """Its only step overflows, so no update is checked."""
    return {"parallel": {}, "train": {"steps": 1, "inject_inf": [{"step": 1, "rank": 0}]}}
