"""`--oracle` on what a pipeline's script must do across its stages."""

import pytest
from test_oracle import ORACLE, phases, rows


@pytest.fixture
def stages(torch):
    def run(habits):
        options = [*ORACLE, "--reference-args", "--pp 1"]
        return torch("stages.py", "--pp", 2, "--habits", *habits.split(), options=options, nproc=2)

    return run


def test_tied_weights_are_one_and_clones_are_not(stages):
    run = stages("tied lr_by_world")
    run.assert_clean()
    assert run.result["unchecked"] == []
    for reference in ("replay", "rerun"):
        assert phases(run, "script")["grad", reference]["tensors"] == 3 * 10


@pytest.mark.parametrize("habit", ["stages_clip_by_hand", "whole_clips_by_hand"])
def test_one_side_may_clip_by_hand(stages, habit):
    run = stages(habit)
    run.assert_clean()
    assert phases(run, "script")["clipped_grad", "rerun"]["tensors"] == 3 * 10


@pytest.mark.parametrize(
    ("habits", "tensor", "words"),
    [
        ("tied no_sum", "grad.", "one process ties head.weight to embedding.weight"),
        ("tied mean", "grad.", "0.5 times the oracle"),
        ("tied counted_twice", "grad_norm", "times the oracle"),
        ("one_chunk", "param.layers.2.", "no optimizer holds it on rank 0"),
        ("last_schedules", "lr.embedding.weight", "which is 0.005 on rank 1"),
        ("stages_clip_by_hand one_scaled", "clipped_grad.layers.1.bias", "one process"),
    ],
)
def test_a_bug_is_found(stages, habits, tensor, words):
    finding = stages(habits).finding
    assert finding["tensor"].startswith(tensor)
    assert words in finding["message"] + rows(finding)


def test_the_scripts_arguments_are_kept_if_one_process_trains_with_them(stages):
    run = stages("other_model")
    assert (run.status, run.result["findings"]) == (3, [])
    assert "another model than the ranks: it has no layers.0.bias" in run.text
