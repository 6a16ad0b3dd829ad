"""Things that real training scripts do. Each `--bug` re-enacts a public report."""

import re

import pytest

ORACLE = ["--oracle"]


@pytest.mark.parametrize(
    ("script", "tensor"),
    [
        ("clip_every_microbatch.py", "grad"),
        ("contrastive_gather_scale.py", "grad"),
        ("ddp_wrapper_bypassed.py", "grad"),
        ("ema_codebook_local.py", "codes"),
        ("fsdp1_clip_local_shard.py", "grad_norm"),
        ("no_sync_off_by_one.py", "grad"),
        ("oracle_idioms.py get_total_norm", "grad"),
        ("recompute_new_dropout_mask.py", ""),
        ("resume_drops_moments.py", "^state"),
        ("ring_attention_stale_kv.py", "qkv"),
        ("sampler_seed_per_rank.py", ""),
    ],
)
def test_the_bug_is_found_and_its_cure_is_clean(torch, script, tensor):
    command = f"habits/{script}".split()
    assert re.search(
        tensor, torch(*command, "--bug", options=ORACLE, nproc=2).finding["tensor"] or ""
    )
    torch(*command, options=ORACLE, nproc=2).assert_clean()


@pytest.mark.parametrize(
    "script",
    [
        "dcp_resume.py",
        "ddp_habits.py --workers 2",
        "fsdp2_vocab.py",
        "oracle_idioms.py drop_path",
        "oracle_idioms.py resume",
    ],
)
def test_no_false_alarm(torch, script):
    torch(*f"habits/{script}".split(), options=ORACLE, nproc=2).assert_clean()


def test_randomness_inside_a_kernel_is_no_divergence(torch):
    run = torch("habits/oracle_idioms.py", "lstm_dropout", options=ORACLE, nproc=2)
    assert run.result["findings"] == []
