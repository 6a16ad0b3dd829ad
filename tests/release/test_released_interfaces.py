"""Code written against the released Python package, header and CMake targets."""

import importlib
import inspect

import pytest
from built import PROGRAM, ROOT
from released import HERE

SIGNATURES = {
    "shardcheck.shard": lambda name, tensor, *, step, shape=None, offset=0: None,
    "shardcheck.batch": lambda *tensors, dp_rank: None,
    "shardcheck.reference": lambda train: None,
    "shardcheck.testing.run_on_ranks": (
        lambda function, nproc, *, args=(), init=True, oracle=False, timeout=60: None
    ),
}


@pytest.mark.parametrize("path", SIGNATURES)
def test_signature(monkeypatch, path):
    monkeypatch.syspath_prepend(ROOT / "python")
    module_name, _, name = path.rpartition(".")
    module = importlib.import_module(module_name)
    assert name in module.__all__
    old = inspect.signature(SIGNATURES[path]).parameters
    new = inspect.signature(getattr(module, name)).parameters
    for key, parameter in old.items():
        assert new[key].kind == parameter.kind
        assert parameter.default in (parameter.empty, new[key].default)
        assert parameter.kind == parameter.KEYWORD_ONLY or [*new].index(key) == [*old].index(key)
    for key in new.keys() - old.keys():
        assert new[key].default is not inspect.Parameter.empty


def test_a_script_that_uses_the_package(with_torch):
    with_torch.write("program", f'#!/bin/sh\ntouch used\nexec "{PROGRAM}" "$@"\n')
    (with_torch.folder / "program").chmod(0o755)
    with_torch.env |= {"PYTHONPATH": str(ROOT / "python"), "SHARDCHECK_BIN": "./program"}
    done = with_torch.shell('"$TORCH_PYTHON" on_ranks.py')
    assert done.stdout.splitlines() == ["trained: clean 2", "raised: True"], done.stderr
    assert (with_torch.folder / "used").exists()


def test_cpp_programs_against_an_install(cli, prefix):
    mpi, nccl = ((prefix / f"bin/shardcheck-rank-{name}").exists() for name in ("mpi", "nccl"))
    options = f"-DCMAKE_PREFIX_PATH='{prefix}' -DWITH_NCCL={nccl}"
    built = cli.shell(f"cmake -S '{HERE}/cpp' -B . {options} && cmake --build . --parallel 2")
    assert built.returncode == 0, built.stdout + built.stderr
    assert f"[  PASSED  ] {5 if mpi else 3} tests." in cli.shell("zero_sgd/zero_sgd_test").stdout
    assert cli.shell("./every_name").stdout.splitlines() == [
        "calls: clean",
        "tight: divergence",
        "loose: clean",
        "gap: coverage",
        "silent: inconclusive",
        "hang: deadlock by 2 at the caller",
        "mpi: not linked",
    ]
