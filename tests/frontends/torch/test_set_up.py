"""Bad input, and interpreters that cannot serve."""

import re
import sys

import pytest


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("--nproc 2 missing.py", 2, "missing.py: there is no such script"),
        ("--nproc many a.py", 2, '--nproc: "many" is not a number'),
        ("--nnodes 64 --nproc 64 a.py", 2, "more than the 1024 ranks"),
        ("--nproc 2 --no-python run.sh", 3, "only a Python script"),
        ("--nproc 0 a.py", 2, "--nproc"),
        ("--nproc 2 --orcale a.py", 2, 'did you mean "--oracle"'),
        ("--nproc 2 --emit-scenario a.py a.py", 2, "would overwrite the input"),
        ("--nproc 2 --emit-scenario none/b.json a.py", 3, "there is no folder none"),
        ("--nproc 2 --python ./none a.py", 3, "cannot run ./none"),
        ("--nproc 2 --python false a.py", 3, "false did not start the ranks"),
    ],
)
def test_refusals(torch, arguments, status, words):
    (torch.folder / "a.py").touch()
    done = torch.command("torch", *arguments.split())
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr


@pytest.mark.parametrize(
    ("package", "words"),
    [
        ("raise ImportError('none here')", "cannot import torch (none here)"),
        ("__version__ = '2.7.1+cpu'", "PyTorch 2.7.1+cpu is outside the supported range"),
    ],
)
def test_an_unfit_pytorch_is_named(torch, monkeypatch, package, words):
    (torch.folder / "a.py").touch()
    (torch.folder / "torch.py").write_text(package)
    monkeypatch.setenv("PYTHONPATH", str(torch.folder))
    done = torch.command("torch", "--nproc", 2, "--python", sys.executable, "a.py")
    assert done.returncode == 3
    assert words in done.stderr


@pytest.mark.parametrize(
    ("module", "part"),
    [
        ("torch._C", "_current_graph_task_id"),
        ("torch.distributed.distributed_c10d", "_new_process_group_helper"),
        ("torch.distributed.tensor", "DTensor._local_tensor"),
    ],
)
def test_a_missing_private_part_is_named_with_the_tested_version(torch, monkeypatch, module, part):
    (torch.folder / "a.py").write_text("import torch.distributed.tensor")
    (torch.folder / "sitecustomize.py").write_text(
        f"import torch._dynamo, {module}\ndel {module}.{part}"
    )
    monkeypatch.setenv("PYTHONPATH", str(torch.folder))
    done = torch.command("torch", "--nproc", 2, "--oracle", "--python", torch.python, "a.py")
    tested = re.search(r"version=(\d+\.\d+)", (torch.root / "tools/pytorch-env").read_text())[1]
    assert done.returncode == 3
    assert part.rpartition(".")[2] in done.stderr
    assert f"tested with PyTorch {tested}," in done.stderr
