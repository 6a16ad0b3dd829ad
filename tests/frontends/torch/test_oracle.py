"""What `--oracle` compares and says, on scripts that it has no adapter for."""

import pytest

ORACLE = ["--oracle"]


def rows(finding):
    return "\n".join(f"{row['label']}: {row['text']}" for row in finding["details"])


def phases(run, name):
    (found,) = (each for each in run.result["passes"] if each["name"] == name)
    return {(row["phase"], row["reference"]): row for row in found["phases"]}


def test_a_clean_run_shows_what_was_compared_in_each_pass(torch):
    run = torch("own_framework.py", options=ORACLE, nproc=3)
    run.assert_clean()
    for name in ("script", "logic"):
        table = phases(run, name)
        assert table["grad", "replay"]["tensors"] == 3 * 4
        assert table["working_param", "masters"]["tensors"] == 3 * 4
        assert table["state", "optimizer"]["tensors"] == 3 * 4 * 3
        assert table["grad_norm", "gradients"]["tensors"] == 3
        assert table["param", "optimizer"]["tensors"] == 3 * 4
        assert 0 < table["grad", "replay"]["worst_error"] < 1
    assert "the optimizer on whole tensors" in run.text


@pytest.mark.parametrize(
    ("bug", "tensor", "words"),
    [
        ("undivided", "grad.", "2 times the oracle"),
        ("local_norm", "grad_norm", "the sum over world is missing"),
        ("no_step", "overflow", "skipped although no gradient can have overflowed"),
        ("stale", "working_param.2.bias", "is wrong"),
    ],
)
def test_the_public_hooks_cover_an_unknown_framework(torch, bug, tensor, words):
    finding = torch("own_framework.py", bug, options=ORACLE, nproc=3).finding
    assert (finding["tensor"][: len(tensor)], finding["step"]) == (tensor, 1)
    assert words in finding["message"]


def test_a_last_step_that_no_optimizer_takes_is_no_pass(torch):
    run = torch("own_framework.py", "no_step", options=[*ORACLE, "--oracle-steps=1"], nproc=2)
    assert (run.status, run.result["findings"]) == (3, [])
    assert run.result["unchecked"][0]["reason"] == "no torch.optim optimizer was stepped"


def test_a_framework_in_its_checkout_is_not_excused_as_the_script(torch):
    (torch.folder / "megatron.py").write_text(
        "def finish(model):\n    for weight in model.parameters():\n        weight.grad /= 2\n"
    )
    (script := torch.folder / "train.py").write_text(
        "import megatron, shardcheck, torch\n"
        "shardcheck._observer.hand_over(model := torch.nn.Linear(4, 4))\n"
        "optimizer = torch.optim.SGD(model.parameters())\n"
        "model(torch.ones(4)).sum().backward()\n"
        "megatron.finish(model)\n"
        "optimizer.step()\n"
    )
    assert "0.5 times the oracle" in torch(script, options=ORACLE, nproc=1).finding["message"]


def test_an_unknown_optimizer_is_its_own_reference(torch):
    run = torch("by_hand.py", "own_optimizer", options=ORACLE, nproc=2)
    run.assert_clean()
    assert phases(run, "script")["state", "optimizer"]["tensors"] == 2 * 6
    assert run.result["unchecked"] == []


def test_without_an_optimizer_the_gradients_are_compared_and_the_rest_is_named(torch):
    run = torch("by_hand.py", "no_optimizer", options=ORACLE, nproc=2)
    assert (run.status, run.result["findings"]) == (3, [])
    assert phases(run, "script")["grad", "replay"]["tensors"] == 2 * 6
    (unchecked,) = run.result["unchecked"]
    assert "without a torch.optim optimizer" in unchecked["reason"]


@pytest.mark.parametrize(
    ("bug", "words"),
    [
        ("forward", "the output of module 1 is the first to depart, on rank 1"),
        ("backward", "the gradient of the output of module 0 is the first to depart, on rank 1"),
        ("state", "in Sign.step at by_hand.py:"),
        ("summed_loss", "the same script as one process"),
    ],
)
def test_a_finding_says_where_it_arose(torch, bug, words):
    run = torch("by_hand.py", "own_optimizer", "--bug", bug, options=ORACLE, nproc=2)
    assert words in rows(run.finding)


def test_the_rank_whose_input_to_a_reduction_was_wrong_is_named(torch):
    finding = torch("causes.py", "one_counts_thrice", options=ORACLE).finding
    site = torch.site("causes.py", "dist.all_reduce(gradient)")
    assert f"the input of rank 2 to the all_reduce at {site} is 3 times" in rows(finding)


def test_batch_norm_on_each_ranks_own_batch_is_reported(torch):
    finding = torch("by_hand.py", "batch_norm", options=ORACLE, nproc=2).finding
    assert "SyncBatchNorm would not" in rows(finding)


def test_a_pipeline_written_by_hand_is_replayed(torch):
    run = torch("by_hand.py", "pipeline", options=ORACLE, nproc=2)
    run.assert_clean()
    assert "--reference-args" in run.result["unchecked"][0]["reason"]
    finding = torch("by_hand.py", "pipeline", "--bug=sent_twice", options=ORACLE, nproc=2).finding
    assert finding["tensor"].startswith("grad.0.")
    assert "2 times the oracle" in finding["message"]


def test_reference_args_compare_two_layouts(torch):
    options = [*ORACLE, "--reference-args", "--stages 1"]
    run = torch("by_hand.py", "pipeline", "--stages", 2, options=options, nproc=2)
    run.assert_clean()
    assert phases(run, "script")["grad", "rerun"]["tensors"] == 2 * 6
    run = torch("by_hand.py", "pipeline", "--bug=loss_by_stages", options=options, nproc=2)
    assert "0.5 times the oracle" in run.finding["message"]


def test_reference_args_may_cut_the_data_into_other_batches(torch):
    options = [*ORACLE, "--reference-args", "--rows 8"]
    run = torch("by_hand.py", "accumulation", options=options, nproc=1)
    run.assert_clean()
    assert phases(run, "script")["grad", "rerun"]["tensors"] == 2 * 6
    run = torch("by_hand.py", "accumulation", "--bug=mean_of_means", options=options, nproc=1)
    assert "the same script as one process" in rows(run.finding)


def test_reference_args_that_do_not_run_are_no_pass(torch):
    options = [*ORACLE, "--reference-args", "--stages 3"]
    run = torch("by_hand.py", "pipeline", options=options, nproc=2)
    assert (run.status, run.result["verdict"]) == (3, "inconclusive")
    assert "AssertionError" in run.text


@pytest.mark.parametrize(
    "options", [["--oracle", "--reference-args", "--a 'b"], ["--reference-args", "a"]]
)
def test_bad_reference_args_are_bad_input(torch, options):
    script = torch.scripts / "by_hand.py"
    done = torch.command("torch", "--nproc=2", "--python", torch.python, *options, script)
    assert done.returncode == 2
    assert "--reference-args" in done.stderr


def test_a_model_too_large_for_the_memory_is_refused(torch):
    script = torch.folder / "large.py"
    script.write_text("import torch\ntorch.nn.Linear(10**6, 10**5, device='meta')")
    done = torch.command("torch", "--nproc=2", "--oracle", "--python", torch.python, script)
    assert done.returncode == 3
    assert "GiB of memory for a model of 100,000 million weights" in done.stderr
    assert "fewer layers" in done.stderr
