"""The largest mesh, limits on memory, and processors without AVX."""

import json
import re

import pytest


def test_one_rank_of_16384_is_named_alone_after_a_progress_bar(cli):
    scenario = json.loads((cli.root / "scenarios/scale/llama-3-405b-mesh.json").read_text())
    scenario["train"] = {"steps": 2, "microbatches": 1, "microbatch_size": 1, "precision": "fp64"}
    where = {"rank": 9001, "step": 1}
    scenario["faults"] = [{"do": "skip", "site": "norm.reduce_pp", "where": where}]
    screen = cli.on_terminal("run", cli.write("job.json", scenario), "--json", "result.json")
    bar, _, text = screen.rpartition("\r\x1b[K")
    assert "] logic pass, step 1/2" in bar
    assert "rank 9001" in text
    assert len(text.splitlines()) < 30
    (result,) = json.loads((cli.folder / "result.json").read_text())["results"]
    assert [finding["culprits"] for finding in result["findings"]] == [[9001]]


def test_a_job_too_large_for_ulimit_is_refused_and_a_small_one_runs(cli, clean):
    cli.write("job.json", clean)
    assert cli.shell("ulimit -v 1048576; shardcheck run job.json --workers 2").returncode == 0
    done = cli.shell("ulimit -v 1048576; shardcheck run job.json --set model.hidden=2048")
    assert done.returncode == 3
    figures = r"job.json: needs about [\d.]+ GiB of address space, but `ulimit -v` allows 1.0 GiB"
    assert re.search(figures, done.stderr)


@pytest.mark.parametrize("mebibytes", [70, 140, 170, 200, 230])
def test_memory_that_runs_out_after_all_is_no_crash_and_no_finding(cli, mebibytes):
    model = {"hidden": 128, "ffn": 512} if mebibytes > 100 else {}
    job = {"parallel": {"dp": 2}, "model": model, "train": {"steps": 1}}
    done = cli.shell(f"ulimit -v {mebibytes << 10}; shardcheck run {cli.write('job.json', job)}")
    assert (done.returncode == 0 and "CLEAN" in done.stdout) or (
        done.returncode == 3 and re.search("out of memory|needs about|could start", done.stderr)
    ), done.stderr


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_portable_instructions_give_the_same_answer(cli, precision):
    job = [cli.root / "scenarios/scale/common-job.json", f"--set=train.precision={precision}"]
    losses = []
    for env in ({}, {"SHARDCHECK_NO_AVX": "1"}):
        cli.env |= env
        status, output = cli.json("run", *job)
        assert status == 0
        losses.append(output["results"][0]["steps"][0]["loss"]["oracle"])
    assert losses[1] == pytest.approx(losses[0], rel=1e-13)
