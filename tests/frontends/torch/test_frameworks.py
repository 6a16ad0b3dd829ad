"""Real frameworks, unchanged. A sample always runs, and all under `tools/test --frameworks`."""

import os
import re

import pytest
from random_jobs import command_for, configuration, run

ORACLE = ["--oracle"]
slow = pytest.mark.skipif(
    not os.getenv("SHARDCHECK_TEST_FRAMEWORKS"), reason="run by tools/test --frameworks"
)

# The environment, the ranks, and a script of scripts/jobs with its flags.
JOBS = {
    "ddp": "torch 2 pytorch_job.py --clip 0.05",
    "zero_redundancy": "torch 3 pytorch_job.py --dp zero",
    "fsdp1": "torch 3 pytorch_job.py --dp fsdp1 --clip 0.05",
    "hsdp": "torch 4 pytorch_job.py --dp fsdp2 --replicas 2 --accumulate 2",
    "dtensor": "torch 2 pytorch_job.py --dp none --tp 2 --hidden 6 --model lm",
    "pipelining": "torch 2 pytorch_job.py --dp none --pp 2 --schedule 1f1b --accumulate 2",
    "deepspeed": "deepspeed 3 deepspeed_job.py --stage 2 --clip 0.05 --accumulate 2",
    "deepspeed_zero3": "deepspeed 2 deepspeed_job.py --stage 3 --zero-init",
    "deepspeed_pipeline": "deepspeed 2 deepspeed_job.py --stage 1 --pp 2 --accumulate 2",
    "deepspeed_experts": "deepspeed 2 deepspeed_job.py --stage 1 --experts 4 --ep 2",
    "colossalai": "colossalai 2 colossalai_job.py --clip 0.05",
    "colossalai_hybrid": "colossalai 2 colossalai_job.py --plugin hybrid --model llama --tp 2 "
    "--stage 0",
    "megatron": "megatron 4 megatron_job.py --tp 2 --pp 2 --tie --distributed-optimizer "
    "--clip 0.05",
    "trainer": "transformers 2 trainer_job.py --way zero2 --accumulation 2",
    "accelerate": "transformers 2 trainer_job.py --loop accelerate --way fsdp2",
    "lightning": "lightning 2 lightning_job.py --clip 0.05",
    "torchtitan": "torchtitan 2 torchtitan_job.py",
}
SAMPLE = {
    *(("fsdp1", "bf16"), ("hsdp", "fp32"), ("pipelining", "fp32"), ("deepspeed", "bf16")),
    *(("colossalai_hybrid", "fp32"), ("megatron", "fp32"), ("trainer", "fp32")),
    *(("lightning", "fp32"), ("torchtitan", "fp32")),
}
every_job = pytest.mark.parametrize(
    ("job", "precision"),
    [
        pytest.param(job, precision, marks=() if (job, precision) in SAMPLE else slow)
        for job in JOBS
        for precision in ("fp32", "bf16")
    ],
)


def train(framework, job, *flags):
    environment, nproc, script, *own = job.split()
    return framework(environment)(f"jobs/{script}", *own, *flags, options=ORACLE, nproc=nproc)


@every_job
def test_gradients_states_and_weights_are_compared_and_clean(framework, job, precision):
    result = train(framework, JOBS[job], "--precision", precision)
    result.assert_clean()
    assert len(result.result["passes"]) == (2 if precision == "bf16" else 1)
    for each in result.result["passes"]:
        compared = {(row["phase"], row["reference"]) for row in each["phases"]}
        assert compared >= {("grad", "replay"), ("state", "optimizer"), ("param", "optimizer")}


@every_job
def test_one_gradient_that_is_off_by_a_hundred_thousandth_is_caught(framework, job, precision):
    finding = train(
        framework, JOBS[job], "--precision", precision, "--scale-gradient=1.00001"
    ).finding
    assert (finding["kind"], finding["step"]) == ("divergence", 1)
    assert finding["tensor"].startswith("grad.")
    factor = float(re.search(r"(\S+) times the oracle", finding["message"])[1])
    assert factor - 1 == pytest.approx(1e-5, rel=0.05)


@pytest.mark.parametrize(
    "index", [pytest.param(index, marks=slow if index >= 6 else ()) for index in range(300)]
)
def test_a_random_correct_job_is_clean(index):
    name, job = configuration(0, index)
    outcome = run(index, name, command_for(name, job))
    assert outcome.verdict == "clean", f"{outcome.command}\n{outcome.report}"


@pytest.mark.parametrize(
    "job",
    [
        pytest.param(
            "torch 6 pytorch_job.py --dp fsdp2 --tp 2 --hidden 6 --model lm --steps 1",
            id="fsdp2_cuts_an_uneven_tp_shard",
        ),
        pytest.param(
            "deepspeed 2 deepspeed_job.py --stage 3 --zero-init --model lm --tie --steps 1",
            id="a_partitioned_weight_is_tied",
        ),
        pytest.param(
            "deepspeed 2 deepspeed_job.py --stage 0 --experts 4 --top-k 2 --drop-tokens --steps 1",
            id="experts_drop_other_tokens_in_one_process",
        ),
        pytest.param(
            "colossalai 4 colossalai_job.py --precision bf16 --steps 2 --batch 5 --data generated "
            "--seed 431 --model mixtral --freeze --optimizer fused-adam --plugin moe "
            "--vocabulary 128 --stage 2 --ep 2",
            id="rounding_chooses_another_expert",
        ),
    ],
)
def test_an_awkward_correct_job_is_clean(framework, job):
    train(framework, job).assert_clean()


def test_gradients_that_are_handed_to_the_step_are_seen(framework):
    """They are right but for the loss scale, which DeepSpeed leaves out without ZeRO."""
    job = "deepspeed 2 deepspeed_job.py --stage 0 --optimizer config-lamb --precision fp16"
    assert "0.003906 times the oracle" in train(framework, job).finding["message"]


@slow
def test_torchtitan_is_clean_with_fsdp2_and_tp(framework):
    job = "torchtitan 4 torchtitan_job.py --parallelism.tensor_parallel_degree 2"
    train(framework, job).assert_clean()


@slow
def test_torchtitans_pipeline_does_not_divide_by_the_tokens(framework):
    job = "torchtitan 2 torchtitan_job.py --parallelism.pipeline_parallel_degree 2"
    assert "32 times the oracle" in train(framework, job, "--precision=fp32").finding["message"]


def frozen_stage(framework, *arguments):
    torch = framework("colossalai")
    script = torch.root / "examples/pytorch/colossalai_frozen_stage.py"
    return torch(script, *arguments, options=["--preload", "colossalai.booster"])


def test_colossalai_hangs_with_a_frozen_stage(framework):
    finding = frozen_stage(framework).finding
    assert (finding["kind"], finding["op"]) == ("deadlock", "all_reduce")
    assert (finding["culprits"], finding["waiting"]) == ([2, 3], [0, 1])
    assert finding["site"].startswith("colossalai_frozen_stage.py:")
    assert re.search(r"hybrid_parallel_plugin.py:\d+ in _compute_grad_norm", finding["message"])


@slow
def test_colossalai_is_clean_with_everything_trainable(framework):
    frozen_stage(framework, "--train-all").assert_clean()


@slow
def test_deepspeed_zero_is_clean(framework, monkeypatch):
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    torch = framework("deepspeed")
    script = torch.root / "examples/pytorch/deepspeed_zero.py"
    torch(script, 1, 2, 3, options=["--preload", "deepspeed"]).assert_clean()
