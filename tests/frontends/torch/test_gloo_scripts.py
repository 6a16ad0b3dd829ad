"""Small scripts that also run under torchrun with Gloo: correct, or broken by `--bug`."""

from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parent / "scripts/gloo"

# The kind, the culprits, and the ends of the lines that the finding must name.
BUGS = {
    "dtype_mismatch.py": ("mismatch", [1], ["dist.all_reduce(grad)"]),
    "empty_stage.py": ("deadlock", [], ["(norm_sq, group=pp)", "dist.all_reduce(loss)"]),
    "group_rank_src.py": ("bad_rank", [0, 1, 2, 3], ["src=src, group=dp)"]),
    "hybrid.py": ("deadlock", [5], ["(64), group=dp)", "(norm_sq, group=pp)"]),
    "read_before_wait.py": ("race", [0, 1, 2, 3], ["async_op=True)", "grad.clone()"]),
    "send_send.py": ("deadlock", [], ["rank < peer:\n"]),
    "size_mismatch.py": ("mismatch", [2], ["dist.all_reduce(bucket)"]),
}


def run(torch, script, *arguments):
    """On the simulator, whose verdict real Gloo must share."""
    nproc = 8 if script == "hybrid.py" else 4
    both = torch(FOLDER / script, *arguments, nproc=nproc, options=["--backend", "sim,gloo"])
    assert both.gists[1] == both.gists[0], both.text
    return both


@pytest.mark.parametrize("script", [*BUGS, "all_ops.py", "zero_step.py"])
def test_clean_as_it_is(torch, script):
    run(torch, script).assert_clean()


@pytest.mark.parametrize("script", BUGS)
def test_the_bug_is_found(torch, script):
    kind, culprits, lines = BUGS[script]
    finding = run(torch, script, "--bug").finding
    assert (finding["kind"], finding["culprits"]) == (kind, culprits)
    assert culprits or finding["suspects"]
    source = (FOLDER / script).read_text()
    if script == "hybrid.py":  # the skipped call, and not the one where rank 5 ends up
        assert finding["site"] == torch.site(FOLDER / script, lines[0])
    for text in lines:
        number = source[: source.index(text) + len(text)].count("\n") + 1
        assert any(f"{script}:{number} " in row["text"] for row in finding["details"])
