"""Scripts on real processes and real Gloo, on one machine."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest
from built import MPIRUN, PROGRAM, ROOT

STEPS = ROOT / "tests/real/scripts/steps.py"
GLOO, BOTH = ["--backend", "gloo"], ["--backend", "sim,gloo"]


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("leaves", "deadlock"), ("raises", "rank_failed"), ("crashes", "rank_failed")],
)
def test_a_fault_on_one_rank_is_blamed_on_it_alone(torch, fault, kind):
    findings = torch(STEPS, fault, options=GLOO).result["findings"]
    assert [(each["kind"], each["culprits"]) for each in findings] == [(kind, [2])]


@pytest.mark.parametrize(
    ("step", "delays"),
    [(1, "0 0 0 0"), (100, "1 1 0 1"), (100, "0 0 1 0")],
    ids=["at once", "ahead of ranks that no longer ask", "behind them"],
)
def test_a_mismatch_never_reaches_the_library(torch, monkeypatch, step, delays):
    monkeypatch.setenv("FAULTY_STEP", str(step))
    monkeypatch.setenv("DELAYS", delays)
    run = torch(STEPS, "sends_more", options=GLOO)
    assert (run.finding["kind"], run.finding["culprits"]) == ("mismatch", [2])
    assert run.finding["site"] == torch.site(STEPS, "# logged")
    assert f"step {step - 1} is over" in run.text
    assert f"step {step} is over" not in run.text
    assert "EnforceNotMet" not in run.text  # Gloo's abort


@pytest.mark.parametrize("fault", ["sends_integers", "takes_the_largest"])
def test_a_call_is_not_taken_for_an_earlier_one_of_its_size(torch, monkeypatch, fault):
    monkeypatch.setenv("FAULTY_STEP", "5")
    run = torch(STEPS, fault, options=GLOO)
    assert (run.finding["kind"], run.finding["culprits"]) == ("mismatch", [2])


def test_ranks_that_all_depart_from_their_habit_go_on(torch):
    torch("rules.py", "lazy", "new_habits", nproc=2, options=GLOO).assert_clean()


def test_a_rank_that_may_only_be_slow_is_shown_and_not_blamed(torch):
    run = torch(STEPS, "sleeps", options=[*GLOO, "--timeout", 15])
    assert (run.status, run.result["findings"]) == (3, [])
    assert "look at rank 2" in run.notes
    assert any(torch.site(STEPS, "# asleep") in row["text"] for row in run.result["stacks"])


def test_a_script_for_cuda_runs_with_gloo_in_nccls_place(torch):
    calls = ["split", "batched_ring", "futures", "ddp_with_a_hook", "device_wide_wait", "reshaped"]
    run = torch("rules.py", "eager", *calls, nproc=3, options=BOTH)
    assert run.gists == [("clean", [])] * 2, run.text
    assert "Gloo stands in for NCCL" in "".join(run.results[1]["notes"])


def test_gloo_is_made_to_take_nccls_calls(torch):
    calls = ["integer_averages", "uneven_lists", "batch_with_itself", "two_orders_in_one_group"]
    run = torch("rules.py", "lazy", *calls, nproc=2, options=BOTH)
    assert run.gists == [("clean", [])] * 2, run.text


def test_a_host_that_the_library_holds_in_a_call_counts_as_waiting(torch):
    finding = torch("rules.py", "lazy", "first_receive_of_nothing", nproc=2, options=GLOO).finding
    assert (finding["kind"], finding["site"]) == ("deadlock", torch.site("rules.py", "# held"))


def test_a_slow_thread_is_no_deadlock(torch):
    torch("rules.py", "lazy", "slow_thread", nproc=2, options=GLOO).assert_clean()


def test_what_only_nccl_takes_is_no_failure(torch):
    run = torch("rules.py", "lazy", "values", nproc=2, options=GLOO)
    assert (run.status, run.result["findings"]) == (3, [])
    assert "use --backend sim" in run.notes


def test_what_only_gloo_takes_is_watched(torch):
    torch("rules.py", "lazy", "only_on_gloo", nproc=3, options=GLOO).assert_clean()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_oracle_finds_the_same_on_real_ranks(torch, precision):
    flags = ["--dp", "fsdp2", "--precision", precision, "--scale-gradient", 1.00001]
    run = torch("jobs/pytorch_job.py", *flags, nproc=2, options=[*BOTH, "--oracle"])
    assert run.finding["kind"] == "divergence"
    assert run.gists[1] == run.gists[0]
    assert "it made the same" in run.results[1]["notes"][-1]


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("deepspeed", "deepspeed_mlp.py --stage 1 --optimizer adafactor"),
        ("colossalai", "colossalai_mlp.py --optimizer lamb"),
    ],
)
def test_a_frameworks_defect_is_reported_on_gloo(framework, name, command):
    script, *flags = command.split()
    options = [*GLOO, "--oracle"]
    run = framework(name)(ROOT / "examples/pytorch" / script, *flags, nproc=2, options=options)
    assert (run.result["backend"], run.finding["kind"]) == ("gloo", "divergence")


def test_nccl_without_a_gpu_exits_3(torch, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = torch.command("torch", "--nproc=2", "--python", torch.python, "--backend=nccl", STEPS)
    assert (done.returncode, "the nccl backend cannot run here" in done.stderr) == (3, True)


def descendants(process):
    lists = Path(f"/proc/{process}/task").glob("*/children")
    children = [child for each in lists for child in each.read_text().split()]
    return [str(process), *(each for child in children for each in descendants(child))]


def test_a_job_on_one_machine_listens_on_the_loopback_alone(torch):
    command = [PROGRAM, "torch", "--nproc=3", "--python", torch.python, *GLOO, STEPS, "endless"]
    with subprocess.Popen(command, cwd=torch.folder, stdout=subprocess.DEVNULL) as job:
        try:
            while not (torch.folder / "running").exists() and job.poll() is None:
                time.sleep(0.05)
            ours = descendants(job.pid)
            rows = subprocess.check_output(["ss", "-ltnpH"], text=True).splitlines()
        finally:
            job.terminate()
    listening = [row.split()[3] for row in rows if any(f"pid={each}," in row for each in ours)]
    assert {address.rpartition(":")[0] for address in listening} == {"127.0.0.1"}


def as_module(torch, *arguments, launcher="", **variables):
    environment = {"PYTHONPATH": str(ROOT / "python"), "SHARDCHECK_BIN": str(PROGRAM), **variables}
    command = [*launcher.split(), torch.python, "-m", "shardcheck", *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=torch.folder, env=os.environ | environment, **options)


def test_it_joins_mpiruns_job(torch):
    """The script's store is PyTorch's own there, so the job gets a network of its own."""
    offline = torch.folder / "offline"
    offline.write_text('#!/bin/sh\nip link set lo up && exec "$@"\n')
    offline.chmod(0o755)
    launcher = f"unshare --net --map-root-user {offline} {MPIRUN} -n 3"
    job = as_module(torch, "--json", "result.json", STEPS, "sends_more", launcher=launcher)
    _, errors = job.communicate(timeout=300)
    assert job.returncode == 1, errors
    (result,) = json.loads((torch.folder / "result.json").read_text())["results"]
    assert (result["backend"], result["findings"][0]["culprits"]) == ("gloo", [2])


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ([], 3, "add --rendezvous"),
        (["--rendezvous", "127.0.0.1:9"], 3, "give SHARDCHECK_SECRET the same"),
        (["--rendezvous", "127.0.0.1:9", "--nproc", 2], 2, "leave out --nproc"),
        (["--rendezvous", "127.0.0.1:9", "--backend", "sim"], 2, "need gloo or nccl"),
    ],
)
def test_a_job_that_cannot_be_joined_says_why(torch, options, status, message):
    srun = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_TASKS_PER_NODE": "1(x2)"}
    job = as_module(torch, *options, STEPS, **srun)
    assert message in job.communicate(timeout=60)[1]
    assert job.returncode == status
