"""Every released command, flag, exit status and environment variable."""

import shutil
import socket
import sys

import pytest
from built import MPIRUN, PROGRAM, ROOT
from released import FIXTURES, ONE_LAYOUT, RESULTS, TORCH, flags_in

# What each output must hold.
MARKS = {
    "out.json": '"results"',
    "junit.xml": "<testcase",
    "page.html": "</html>",
    "trace.json": "traceEvents",
    "made.json": '"parallel"',
    "calls.json": '"program"',
}
OUTPUTS = "--json out.json --junit junit.xml --report page.html"
TRACE = "--trace trace.json"

# The exit status, and the arguments. Where it can, a flag changes the status.
COMMANDS = [
    (0, f"run clean.json {OUTPUTS} {TRACE} --threads --workers 1 --backend sim --timeout 5"),
    (0, "run hang.json clean.json"),
    (1, "run hang.json --set expect=null"),
    (0, "run wrong.json --no-faults"),
    (0, "run clean.json --dump d && test -s d/step-0.safetensors -a -s d/step-2.safetensors"),
    (0, "run clean.json --keep-traces t && test -s t/sim-logic/rank-3.trace"),
    (2, "run clean.json --backend abacus"),
    (2, "run missing.json"),
    (1, "run overflow.json wrong.json"),
    (3, "run clean.json --json missing/out.json"),
    (0, "explain clean.json --rank 7 --set parallel.dp=4"),
    (2, "explain clean.json --rank 7"),
    (0, "explain hang.json --no-faults --set parallel.pp=1"),
    (2, "explain hang.json --set parallel.pp=1"),
    (0, f"sweep wrong.json --no-faults --max-ranks 2 {ONE_LAYOUT} --workers 1 {OUTPUTS}"),
    (3, f"sweep overflow.json --max-ranks 1 {ONE_LAYOUT}"),
    (2, "sweep clean.json"),
    (0, "shrink hang.json --workers 1 -o made.json && shardcheck run made.json"),
    (0, "shrink wrong.json --set parallel.dp=3 --output made.json"),
    (2, "shrink clean.json"),
    (0, "import deepspeed.json --world-size 4 -o made.json && shardcheck run made.json"),
    (0, "import - --world-size 4 --from deepspeed --output made.json <deepspeed.json"),
    (0, "import megatron.txt --world-size 4 --from megatron --var TP=2"),
    (2, "import megatron.txt --world-size 4 --from megatron --var TP=3"),
    (0, "import colossalai.json --world-size 4 --from colossalai"),
    (0, "import torchtitan.toml --world-size 4 --from torchtitan --set parallel.zero=2"),
    (2, "import deepspeed.json"),
    (1, f"diagnose traces/mesh {OUTPUTS} {TRACE} --workers 1 --emit-scenario calls.json"),
    (0, "diagnose dumps --groups groups.json"),
    (3, "diagnose dumps --world-size 5"),
    (2, "diagnose missing"),
    (1, f"{TORCH} --nproc 2 {OUTPUTS} {TRACE} --emit-scenario calls.json race.py"),
    (0, f"{TORCH} --nproc 2 --no-races --preload json --module race"),
    (2, "torch --nproc 2 missing.py"),
    (3, "torch --nproc 2 --python ./missing race.py"),
    (2, "frobnicate"),
    (0, "--version"),
    (0, "--help"),
]
FLAGS = {
    command: set(flags)
    for command, *flags in map(str.split, (FIXTURES / "flags.txt").read_text().splitlines())
}
COMMANDS += [(0, f"{command} {flag}") for command in FLAGS for flag in ("-h", "--help")]
# Without a launcher there is nobody to meet; the job below is started by mpirun.
RENDEZVOUS = "run clean.json --backend mpi --rendezvous 127.0.0.1:{port}"


@pytest.mark.parametrize(("status", "arguments"), COMMANDS)
def test_command(request, status, arguments):
    user = request.getfixturevalue("with_torch" if TORCH in arguments else "user")
    shutil.copytree(ROOT / "tests/cli/gloo_dumps/healthy_all_ops", user.folder / "dumps")
    done = user.shell(f"shardcheck {arguments}")
    assert done.returncode == status, done.stdout + done.stderr
    for file in MARKS.keys() & arguments.split():
        assert MARKS[file] in (user.folder / file).read_text(), file


def test_a_job_of_mpirun_meets_at_the_rendezvous(user):
    if not (PROGRAM.parent / "shardcheck-rank-mpi").exists():
        pytest.skip("the mpi backend is not built")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    done = user.shell(f"{MPIRUN} -n 4 shardcheck {RENDEZVOUS.format(port=port)}")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("command", FLAGS)
def test_every_released_flag_is_tried(command):
    lines = [arguments for _, arguments in [*COMMANDS, *RESULTS.values()]] + [RENDEZVOUS]
    tried = " ".join(line.split("&&")[0] for line in lines if line.split()[0] == command)
    assert FLAGS[command] <= flags_in(tried)


def test_no_color(user):
    assert "\x1b[" in user.on_terminal("run", "program.json")
    assert "\x1b[" not in user.on_terminal("run", "program.json", NO_COLOR="1")


def test_shardcheck_python_draws_the_report(user):
    user.write("python", f'#!/bin/sh\ntouch used\nexec "{sys.executable}" "$@"\n')
    (user.folder / "python").chmod(0o755)
    done = user.shell("SHARDCHECK_PYTHON=./python shardcheck run clean.json --report page.html")
    assert (done.returncode, (user.folder / "used").exists()) == (0, True), done.stderr


def test_shardcheck_python_dir_holds_the_package(user):
    user.write("elsewhere/shardcheck/__init__.py", "open('used', 'w')")
    user.shell("SHARDCHECK_PYTHON_DIR=elsewhere shardcheck torch --nproc 1 race.py")
    assert (user.folder / "used").exists()
