"""`cmake --install`, the C++ example against what it installs, and, if asked, pip."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from built import ROOT

HANG = ROOT / "scenarios/bugs/empty-pipeline-stage.json"
SCRIPT = """
import torch, torch.distributed as dist
dist.init_process_group("nccl")
if dist.get_rank() != 2:
    dist.all_reduce(torch.ones(1))
dist.barrier()
"""


def run(*command, cwd, status=0, **env):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | env, capture_output=True, text=True, timeout=3000
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_installed_program_runs_a_scenario_and_draws_its_report(prefix, tmp_path):
    scenario = prefix / "share/shardcheck" / HANG.relative_to(ROOT)
    command = (prefix / "bin/shardcheck", "run", scenario, "--report", "-")
    assert "DEADLOCK" in run(*command, cwd=tmp_path, SHARDCHECK_PYTHON=sys.executable)


def test_example_passes_against_the_installed_package(prefix, tmp_path):
    source = ROOT / "examples/zero_sgd"
    run("cmake", "-S", source, "-B", ".", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", ".", cwd=tmp_path)
    tests = 5 if (prefix / "bin/shardcheck-rank-mpi").exists() else 3
    assert f"[  PASSED  ] {tests} tests." in run("./zero_sgd_test", cwd=tmp_path)


@pytest.mark.skipif(
    not os.environ.get("SHARDCHECK_TEST_PIP"),
    reason="compiles the program twice; set SHARDCHECK_TEST_PIP=1",
)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_install_runs_a_scenario_a_script_and_a_report(source, tmp_path):
    torch_python = run(ROOT / "tools/pytorch-env", cwd=tmp_path).strip()
    # The environment sees the tests' PyTorch, and nothing of the checkout.
    run(torch_python, "-m", "venv", "--system-site-packages", "env", cwd=tmp_path)
    packages = "import sysconfig; print(sysconfig.get_path('purelib'))"
    own = Path(run("env/bin/python", "-c", packages, cwd=tmp_path).strip())
    (own / "torch.pth").write_text(run(torch_python, "-c", packages, cwd=tmp_path))
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("env/bin/pip", "wheel", "--no-deps", ROOT, cwd=tmp_path)
        (package,) = tmp_path.glob("shardcheck-*.whl")
    run("env/bin/pip", "install", "--no-compile", package, cwd=tmp_path)

    (tmp_path / "hang.json").write_text(HANG.read_text())
    (tmp_path / "train.py").write_text(SCRIPT)
    program = "env/bin/shardcheck"
    assert "DEADLOCK" in run(program, "run", "hang.json", "--report", "-", cwd=tmp_path)
    results = run(program, "torch", "--nproc=4", "--json=-", "train.py", cwd=tmp_path, status=1)
    assert json.loads(results)["results"][0]["findings"][0]["culprits"] == [2]
