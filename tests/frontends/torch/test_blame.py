"""Findings about calls, in the terms of the script."""

import pytest


@pytest.mark.parametrize("nproc", [2, 4])
@pytest.mark.parametrize(
    ("bug", "rank", "line"), [("validates", 0, "# alone"), ("extra", 1, "# extra")]
)
def test_a_call_from_a_new_line_counts_against_its_rank(torch, nproc, bug, rank, line):
    finding = torch("blame.py", bug, nproc=nproc).finding
    assert finding["culprits"] == [rank]
    assert f"rank {rank} made an extra call at {torch.site('blame.py', line)}" in finding["message"]


def test_the_step_at_which_a_rank_skipped_a_batch_is_named(torch):
    finding = torch("blame.py", "skips").finding
    assert finding["culprits"] == [1]
    assert "fell out of step in step 3 " in finding["message"]
    assert "batch 3 of ranks 0,2-3 with batch 4 of rank 1" in finding["message"]


def test_the_parameters_that_ddp_waits_for_are_named(torch):
    message = torch("blame.py", "unused", nproc=2).finding["message"]
    assert "on rank 1, DDP got no gradient for branch.weight, branch.bias" in message


def test_the_site_is_the_scripts_line_and_no_wrappers(torch):
    finding = torch("blame.py", "sizes", nproc=2).finding
    assert finding["site"] == torch.site("blame.py", "# sizes")
    assert "typing_extensions" not in finding["message"]
