"""ProcessGroupNCCL's rules, with and without `device_id`, and Gloo's beside them."""

import json

import pytest

EVERYWHERE = "batched_ring refusals values futures ddp_with_a_hook device_wide_wait gloo_beside"


@pytest.mark.parametrize(
    "arguments",
    [
        f"lazy late_new_group receives_on_a_side_stream {EVERYWHERE}",
        f"eager split {EVERYWHERE}",
        "mixed by_device batched_ring",
        "eager first_receive_before_a_collective",
        "lazy one_way_connected first_send_before_a_host_call",
        "eager all_ways_connected first_send_before_a_host_call first_batch_before_a_host_call",
    ],
    ids=["lazy", "eager", "mixed", "running ahead", "one way", "all ways"],
)
def test_what_works_on_nccl_is_clean(torch, arguments):
    run = torch("rules.py", *arguments.split(), nproc=3)
    run.assert_clean()
    assert run.notes == ""


@pytest.mark.parametrize(
    ("arguments", "rule", "cure"),
    [
        ("lazy lone_ring", "the first transfer", "batch_isend_irecv"),
        ("eager lone_ring", "the first transfer", "batch_isend_irecv"),
        ("eager all_ways_connected lone_ring", "run one after another", "batch_isend_irecv"),
        ("eager first_send_before_a_host_call", "the first transfer", "a small transfer"),
        ("eager first_batch_before_a_host_call", "the first transfer", "a small transfer"),
        ("lazy other_way_connected first_send_before_a_host_call", "first transfer", "each way"),
        ("eager first_receive_before_an_item", "the first transfer", "a small transfer"),
        ("eager first_receive_before_a_list", "the first transfer", "a small transfer"),
        ("eager first_collective_after_a_split", "first collective blocks", "a barrier"),
        ("lazy batch_against_lone", "never pairs with them", "batch both sides"),
        ("lazy first_batch_of_two", "so does a batch among a few", "begin with a barrier"),
        ("lazy first_calls_crossed", "first collective blocks", "begin with a barrier"),
        ("eager first_calls_crossed", "first collective blocks", "begin with a barrier"),
        ("lazy group_of_one_first", "under the group's name", "on every rank"),
        ("lazy each_makes_its_own_group", "under the group's name", "the same ranks"),
    ],
)
def test_a_hang_that_rests_on_a_rule_says_the_rule_and_the_cure(torch, arguments, rule, cure):
    finding = torch("rules.py", *arguments.split()).finding
    rows = [(row["label"], row["text"]) for row in finding["details"]]
    assert finding["kind"] == "deadlock"
    assert [rule in text for label, text in rows if label == "rule"] == [True]
    assert [cure in text for label, text in rows if label == "cure"] == [True]
    assert "buffering" not in finding["message"] or "all_ways_connected" in arguments


def test_a_device_cures_what_rests_on_first_use(torch):
    torch("rules.py", "eager", "first_batch_of_two", "batch_against_lone").assert_clean()


def test_allowed_buffering_lets_a_large_transfer_follow_a_small_one(torch):
    calls = ["one_way_connected", "large_send_before_a_host_call"]
    torch("rules.py", "lazy", *calls, options=["--allow-buffering"]).assert_clean()


def test_a_device_makes_new_group_a_collective(torch):
    assert torch("rules.py", "eager", "late_new_group").finding["kind"] == "deadlock"


def test_a_split_needs_a_device(torch):
    assert "No device associated" in torch("rules.py", "lazy", "split").finding["message"]


def test_a_transposed_send_is_found_though_the_script_checks_nothing(torch):
    finding = torch("rules.py", "lazy", "transposed", nproc=2).finding
    assert (finding["kind"], finding["culprits"]) == ("mismatch", [0])
    assert "shape [3, 2] and strides [1, 3]" in finding["message"]


def test_a_host_that_runs_ahead_is_reported_where_its_stream_stopped(torch):
    finding = torch("rules.py", "lazy", "a_stream_is_stuck").finding
    assert (finding["kind"], finding["culprits"]) == ("deadlock", [0])
    assert finding["site"] == torch.site("rules.py", "# stuck")


def test_the_scenario_of_a_hang_keeps_the_communicators_apart(torch):
    torch("rules.py", "lazy", "batch_against_lone", options=["--emit-scenario", "calls.json"])
    replayed = json.loads(torch.command("run", "calls.json", "--json", "-").stdout)
    assert replayed["results"][0]["findings"][0]["kind"] == "deadlock"


def test_what_gloo_can_do_and_the_simulator_cannot_is_no_failure(torch):
    run = torch("rules.py", "lazy", "any_source", nproc=2)
    assert (run.status, run.result["findings"]) == (3, [])
    assert "give recv a src" in run.notes
