"""Fixtures that drive the built program inside a scratch folder."""

import contextlib
import json
import os
import pty
import subprocess

import pytest
from built import PROGRAM, ROOT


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


@pytest.fixture(scope="session")
def torch_python():
    chosen = os.getenv("SHARDCHECK_TORCH_PYTHON")
    install = [ROOT / "tools/pytorch-env", "torch"]
    return chosen or subprocess.check_output(install, text=True).strip()


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """Where `cmake --install` has put the build."""
    folder = tmp_path_factory.mktemp("prefix")
    subprocess.run(["cmake", "--install", ROOT / "build", "--prefix", folder], check=True)
    return folder
