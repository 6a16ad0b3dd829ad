"""Races between CUDA streams, in scripts and in frameworks."""

import os
import re
import shutil
from pathlib import Path

import pytest
from test_frameworks import slow


def test_ordered_streams_are_clean(torch):
    torch("streams.py", nproc=2).assert_clean()


def test_each_missing_wait_is_a_race_with_both_lines(torch):
    findings = torch("streams.py", "--bug", nproc=2).result["findings"]
    assert {(each["kind"], *each["culprits"]) for each in findings} == {("race", 0, 1)}

    def lines(name):
        marks = ("first", "here", "then") if name == "freed" else ("first", "then")
        return [torch.site("streams.py", f"# {name}: {mark}") for mark in marks]

    found = [re.findall(r"(?<!made at) (streams\.py:\d+)", each["message"]) for each in findings]
    names = "before", "wrong stream", "event", "freed", "host", "numpy"
    assert found == [lines(name) for name in names]


def test_without_the_watch_streams_still_run(torch):
    torch("streams.py", "--bug", options=["--no-races"], nproc=2).assert_clean()


def without_a_wait(torch, monkeypatch, file, statement):
    """Puts a copy of the framework first on the path, with the one such statement taken out."""
    package, _, rest = file.partition("/")
    (installed,) = Path(torch.python).parents[1].glob(f"lib/*/site-packages/{package}")
    copy = shutil.copytree(installed, torch.folder / "copy" / package, copy_function=os.symlink)
    source = (installed / rest).read_text()
    assert source.count(statement) == 1
    (copy / rest).unlink()
    (copy / rest).write_text(source.replace(statement, "pass"))
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))


ZERO = "deepspeed_job.py --overlap --bucket 100 --steps 2 --stage"


@pytest.mark.parametrize(
    ("job", "file", "statement", "function"),
    [
        (
            f"{ZERO} 2",
            "deepspeed/runtime/zero/stage_1_and_2.py",
            "stream.wait_stream(producer_stream)",
            "average_tensor",
        ),
        pytest.param(
            f"{ZERO} 3",
            "deepspeed/runtime/zero/stage3.py",
            "self.reduce_and_partition_stream.wait_stream(get_accelerator().current_stream())",
            "__add_grad_to_ipg_bucket",
            marks=slow,
        ),
        (
            "megatron_job.py --overlap --overlap-gather --distributed-optimizer",
            "megatron/core/distributed/param_and_grad_buffer.py",
            "self.grad_reduce_handle.wait()",
            "start_grad_sync",
        ),
    ],
    ids=["zero2", "zero3", "megatron"],
)
def test_a_frameworks_overlap_is_clean_until_a_wait_is_taken_out(
    framework, monkeypatch, job, file, statement, function
):
    torch = framework(file.partition("/")[0])
    torch(*f"jobs/{job}".split(), nproc=2).assert_clean()
    without_a_wait(torch, monkeypatch, file, statement)
    finding = torch(*f"jobs/{job}".split(), nproc=2).finding
    assert finding["kind"] == "race"
    assert re.search(rf"{file}:\d+ in {function}\)", finding["message"])


def test_fsdps_own_streams_are_watched(torch):
    job = (torch.scripts / "jobs/pytorch_job.py").read_text()
    broken = "import torch\ntorch.cuda.Stream.wait_event = lambda stream, event: None\n"
    shutil.copytree(torch.scripts / "jobs", torch.folder / "jobs")
    (torch.folder / "jobs/a.py").write_text(broken + job)
    finding = torch(torch.folder / "jobs/a.py", "--dp", "fsdp2", nproc=2).finding
    assert finding["kind"] == "race"
    assert "the stream made at torch/distributed/fsdp/" in finding["message"]
