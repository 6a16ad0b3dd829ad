"""Real dumps: two cases that ship, and the larger set in ../shared where it exists."""

import json
import pickle
import random
import re
from pathlib import Path

import pytest
from test_diagnose import blame, culprits, result_of

HERE = Path(__file__).resolve().parent
SHARED = HERE.parents[2] / "shared/data/flight-recorder"
FORMS = ["pickle", "json", "pickle_with_groups"]

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason=f"there are no dumps in {SHARED}")


def test_pytorchs_own_bytes(cli):
    assert blame(result_of(cli, HERE / "gloo_dumps/hybrid8_wrapped")) == ("deadlock", [5])
    assert result_of(cli, HERE / "gloo_dumps/healthy_all_ops")["verdict"] == "clean"


def gloo_cases():
    return json.loads((SHARED / "gloo/expected.json").read_text()).items()


@needs_shared
@pytest.mark.parametrize("form", FORMS)
def test_gloo(cli, form):
    for name, truth in gloo_cases():
        result = result_of(cli, SHARED / "gloo" / name / form)
        assert culprits(result) <= set(truth["culprit_ranks"]), name
        if truth["kind"] == "healthy":
            assert result["verdict"] == "clean", name
        elif truth["decidable_from_dumps"] == "yes":
            assert blame(result)[1] == truth["culprit_ranks"], name
        else:
            assert result["notes"], name


@needs_shared
@pytest.mark.parametrize("form", ["pickle", "pickle_with_groups"])
def test_gloo_without_one_file(cli, form):
    for name, truth in gloo_cases():
        files = sorted((SHARED / "gloo" / name / form).iterdir())
        for lost in files:
            result = result_of(cli, *(file for file in files if file != lost))
            assert culprits(result) <= set(truth["culprit_ranks"]), lost
            assert truth["kind"] != "healthy" or not result["findings"], lost


NCCL = [("lock_gil_1st", [9, 14]), ("gpu_error_1st", [12, 14])]


@needs_shared
@pytest.mark.parametrize(("name", "faulted"), NCCL)
def test_nccl(cli, name, faulted):
    folder = SHARED / "nccl" / name
    assert blame(result_of(cli, folder, "--emit-scenario", "hang.json")) == ("rank_failed", faulted)
    assert cli("run", "hang.json").returncode == 0
    files = sorted(folder.glob("_dump_*"))
    for lost in files:
        blamed = culprits(result_of(cli, *(file for file in files if file != lost)))
        assert blamed, lost
        assert blamed <= set(faulted), lost


@needs_shared
@pytest.mark.parametrize(("name", "faulted"), NCCL)
def test_nccl_renumbered(cli, name, faulted):
    new = random.Random(name).sample(range(16), 16)
    for rank in range(16):
        dump = pickle.loads((SHARED / "nccl" / name / f"_dump_{rank}").read_bytes())
        for group in dump["pg_config"].values():
            group["ranks"] = re.sub(r"\d+", lambda old: str(new[int(old[0])]), group["ranks"])
        (cli.folder / f"trace_{new[rank]}").write_bytes(pickle.dumps(dump))
    assert blame(result_of(cli, ".")) == ("rank_failed", sorted(new[rank] for rank in faulted))
