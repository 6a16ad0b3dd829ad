"""`--oracle` on what people add to a training loop."""

import pytest
from test_oracle import ORACLE, phases, rows


@pytest.fixture
def loop(torch):
    return lambda habits, nproc=2: torch("loop.py", *habits.split(), options=ORACLE, nproc=nproc)


@pytest.mark.parametrize(
    "habits",
    [
        "lazy histogram",
        "trial_pass lstm",
        "spectral_norm padded",
        "one_rank_logs clips",
        "noise one_seed chosen_inside python",
    ],
)
def test_everything_is_compared(loop, habits):
    run = loop(habits)
    run.assert_clean()
    assert run.result["unchecked"] == []
    assert "the same batches" not in run.notes


@pytest.mark.parametrize(
    "habits",
    [
        "flip python",
        "flip numpy",
        "flip torch",
        "chosen_inside own_python",
        "chosen_inside own_numpy",
        "chosen_inside numpy_state",
        "chosen_inside numpy_generator",
    ],
)
def test_each_ranks_own_random_choice_is_replayed_and_excuses_the_rerun(loop, habits):
    run = loop(habits)
    run.assert_clean()
    assert [row["reason"] for row in run.result["unchecked"]] == [
        "the training draws random numbers"
    ]
    assert phases(run, "script")["grad", "replay"]["tensors"] == 3 * 5


def test_a_kernel_that_draws_out_of_sight_is_no_divergence_and_no_pass(loop):
    run = loop("rrelu")
    assert (run.status, run.result["findings"]) == (3, [])
    assert "rrelu" in run.result["unchecked"][0]["reason"]


@pytest.mark.parametrize(
    ("habits", "words"),
    [
        ("padded mean_of_means lstm", "a mean of means is not the mean"),
        ("padded mean_of_means one_seed chosen_inside numpy", "a mean of means is not the mean"),
        ("padded summed_loss", "0.5 times the oracle"),
        ("noise one_seed summed_loss", "0.5 times the oracle"),
        ("one_rank_clips", "gradients are clipped only on rank 0"),
        ("one_share", "ranks 0-1 both drew 12 of the samples"),
        ("bad_batch", "in the batch or the loss of rank 1"),
    ],
)
def test_a_bug_is_found(loop, habits, words):
    assert words in rows(loop(habits).finding)


def test_padding_that_changes_the_loss_is_no_divergence(loop):
    run = loop("padded padding_counts")
    run.assert_clean()
    assert "the padding counts" in run.result["unchecked"][0]["reason"]


def test_the_rank_that_moved_its_weights_is_named_with_the_line(torch, loop):
    finding = loop("one_rank_moves", nproc=4).finding
    assert (finding["culprits"], finding["tensor"]) == ([0], "param.body.weight")
    assert finding["site"] == torch.site("loop.py", "# moves")


@pytest.mark.parametrize("guard", ["clips", "scaler"])
def test_a_script_may_leave_out_a_batch_that_is_not_finite(loop, guard):
    loop(f"bad_batch {guard}").assert_clean()


def test_ranks_that_all_have_the_same_batches_get_a_note(loop):
    run = loop("no_sampler")
    run.assert_clean()
    assert "the same batches" in run.notes


def test_transformers_experts_are_replayed_through_their_grouped_product(framework):
    trainer = framework("transformers")
    script = trainer.root / "examples/pytorch/history/trainer.py"
    run = trainer(script, "--model=mixtral", options=ORACLE, nproc=2)
    run.assert_clean()
    assert run.result["unchecked"] == []


def test_a_sparse_gradient_on_gloo_is_named_as_not_simulated(torch):
    (script := torch.folder / "sparse.py").write_text(
        "import torch\n"
        "torch.distributed.init_process_group('gloo')\n"
        "torch.distributed.all_reduce(torch.ones(2).to_sparse())\n"
    )
    run = torch(script, nproc=2)
    assert (run.status, run.result["findings"]) == (3, [])
    assert "a sparse all_reduce, at sparse.py:3" in run.notes
