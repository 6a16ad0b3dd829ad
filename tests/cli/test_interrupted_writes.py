"""A full disk, a closed pipe or Ctrl-C leaves each output whole or as it was, and nothing else."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent

# The command, and the first file that it writes.
OUTPUTS = {
    "json": ("run job.json --json out/file", "out/file"),
    "junit": ("run job.json --junit out/file", "out/file"),
    "report": ("run job.json --report out/file", "out/file"),
    "trace": ("run job.json --trace out/file", "out/file"),
    "dump": ("run job.json --dump out", "out/step-0.safetensors"),
    "dump on threads": ("run job.json --threads --dump out", "out/step-0.safetensors"),
    "traces": ("run job.json --keep-traces out", "out/sim-logic/rank-0.trace"),
    "emit": ("diagnose dumps --emit-scenario out/file", "out/file"),
    "shrink": ("shrink hang.json -o out/file", "out/file"),
    "import": ("import config.json --world-size 2 -o out/file", "out/file"),
}
STREAMS = [name for name in OUTPUTS if name != "emit" and OUTPUTS[name][1] == "out/file"]

# The kernel signals the process at the moment that it creates a file in the folder.
SIGNAL_ON_CREATE = """
import fcntl, os, signal, sys
number, folder, *command = sys.argv[1:]
signal.signal(int(number), signal.SIG_DFL)
watch = os.open(folder, os.O_RDONLY)
os.set_inheritable(watch, True)
fcntl.fcntl(watch, fcntl.F_SETSIG, int(number))
fcntl.fcntl(watch, fcntl.F_NOTIFY, fcntl.DN_CREATE)
os.execvp(command[0], command)
"""


@pytest.fixture(autouse=True)
def inputs(cli, clean):
    cli.write("job.json", clean)
    cli.write("hang.json", {"world_size": 2, "program": [{"ranks": 0, "op": "barrier"}]})
    cli.write("config.json", {"tp_size": 2})
    (cli.folder / "dumps").symlink_to(HERE / "gloo_dumps/hybrid8_wrapped")
    cli.env["SHARDCHECK_PYTHON"] = shutil.which("echo")  # any page will do, and drawing is slow


def files(cli):
    found = (path for path in (cli.folder / "out").rglob("*") if path.is_file())
    return {str(path.relative_to(cli.folder)): path.read_bytes() for path in found}


def launch(cli, *words, stdout=subprocess.DEVNULL):
    return subprocess.run(
        words, cwd=cli.folder, env=cli.env, stdout=stdout, stderr=subprocess.PIPE, timeout=60
    )


def into_closed_pipe(cli, command):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        return launch(cli, "shardcheck", *command.split(), stdout=pipe)


def undisturbed(cli, command, first):
    """The files of a whole run. Afterwards only `first` is there, with old contents."""
    cli.write(first, "old")
    launch(cli, "shardcheck", *command.split())
    whole = files(cli)
    assert whole[first] != b"old"
    shutil.rmtree(cli.folder / "out")
    cli.write(first, "old")
    return whole


@pytest.mark.parametrize("name", OUTPUTS)
def test_no_room_keeps_the_old_file(cli, name):
    command, first = OUTPUTS[name]
    cli.write(first, "old")
    done = cli.shell(f"prlimit --fsize=16 shardcheck {command}")
    assert done.returncode == 3
    assert files(cli) == {first: b"old"}
    assert ("report" if name == "report" else f"cannot write {first}") in done.stderr


@pytest.mark.parametrize("name", STREAMS)
def test_full_device_and_closed_pipe_are_failures(cli, name):
    command = OUTPUTS[name][0]
    full = cli(*command.replace("out/file", "/dev/full").split())
    assert full.returncode == 3
    assert "cannot write /dev/full: No space left" in full.stderr
    assert into_closed_pipe(cli, command.replace("out/file", "-")).returncode == 3


@pytest.mark.parametrize("name", OUTPUTS)
def test_files_are_finished_after_the_reader_has_left(cli, name):
    whole = undisturbed(cli, *OUTPUTS[name])
    into_closed_pipe(cli, OUTPUTS[name][0])
    assert files(cli) == whole


@pytest.mark.parametrize(
    ("name", "ending"),
    [(name, signal.SIGINT) for name in OUTPUTS] + [("dump on threads", signal.SIGTERM)],
)
def test_signal_during_a_write_waits_for_that_file(cli, name, ending):
    command, first = OUTPUTS[name]
    whole = undisturbed(cli, command, first)
    watcher = [sys.executable, "-S", "-c", SIGNAL_ON_CREATE, str(ending.value), Path(first).parent]
    assert launch(cli, *watcher, "shardcheck", *command.split()).returncode == -ending
    together = [file for file in whole if "sim-logic" in file] or [first]
    assert files(cli) == {file: whole[file] for file in together}
