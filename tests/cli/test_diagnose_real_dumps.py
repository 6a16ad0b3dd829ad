"""Dumps of real jobs: ours on Gloo (see gloo_dumps/README.md), and NVIDIA's on NCCL."""

import json
import os
import pickle
import random
import re
import subprocess
from pathlib import Path

import pytest
from test_diagnose import blame, culprits, result_of

HERE = Path(__file__).resolve().parent
FORMS = ["pickle", "json", "pickle_with_groups"]
NCCL_DUMPS = os.getenv("SHARDCHECK_TEST_NCCL_DUMPS")

needs_nccl_dumps = pytest.mark.skipif(
    not NCCL_DUMPS, reason="NVIDIA's dumps do not ship; SHARDCHECK_TEST_NCCL_DUMPS names them"
)


@pytest.fixture(scope="module")
def gloo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gloo")
    subprocess.run(["tar", "-xf", HERE / "gloo_dumps/cases.tar.gz", "-C", folder], check=True)
    return folder


def test_pytorchs_own_bytes(cli):
    assert blame(result_of(cli, HERE / "gloo_dumps/hybrid8_wrapped")) == ("deadlock", [5])
    assert result_of(cli, HERE / "gloo_dumps/healthy_all_ops")["verdict"] == "clean"


def gloo_cases():
    return json.loads((HERE / "gloo_dumps/expected.json").read_text()).items()


@pytest.mark.parametrize("form", FORMS)
def test_gloo(cli, gloo, form):
    for name, truth in gloo_cases():
        result = result_of(cli, gloo / name / form)
        assert culprits(result) <= set(truth["culprit_ranks"]), name
        if truth["kind"] == "healthy":
            assert result["verdict"] == "clean", name
        elif truth["decidable_from_dumps"] == "yes":
            assert blame(result)[1] == truth["culprit_ranks"], name
        else:
            assert result["notes"], name


@pytest.mark.parametrize("form", ["pickle", "pickle_with_groups"])
def test_gloo_without_one_file(cli, gloo, form):
    for name, truth in gloo_cases():
        files = sorted((gloo / name / form).iterdir())
        for lost in files:
            result = result_of(cli, *(file for file in files if file != lost))
            assert culprits(result) <= set(truth["culprit_ranks"]), lost
            assert truth["kind"] != "healthy" or not result["findings"], lost


NCCL = [("lock_gil_1st", [9, 14]), ("gpu_error_1st", [12, 14])]


@needs_nccl_dumps
@pytest.mark.parametrize(("name", "faulted"), NCCL)
def test_nccl(cli, name, faulted):
    folder = Path(NCCL_DUMPS, name)
    assert blame(result_of(cli, folder, "--emit-scenario", "hang.json")) == ("rank_failed", faulted)
    assert cli("run", "hang.json").returncode == 0
    files = sorted(folder.glob("_dump_*"))
    for lost in files:
        blamed = culprits(result_of(cli, *(file for file in files if file != lost)))
        assert blamed, lost
        assert blamed <= set(faulted), lost


@needs_nccl_dumps
@pytest.mark.parametrize(("name", "faulted"), NCCL)
def test_nccl_renumbered(cli, name, faulted):
    new = random.Random(name).sample(range(16), 16)
    for rank in range(16):
        dump = pickle.loads((Path(NCCL_DUMPS) / name / f"_dump_{rank}").read_bytes())
        for group in dump["pg_config"].values():
            group["ranks"] = re.sub(r"\d+", lambda old: str(new[int(old[0])]), group["ranks"])
        (cli.folder / f"trace_{new[rank]}").write_bytes(pickle.dumps(dump))
    assert blame(result_of(cli, ".")) == ("rank_failed", sorted(new[rank] for rank in faulted))
