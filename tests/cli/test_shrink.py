"""Shrinking keeps the finding, and writes a scenario that expects it."""

import json

import pytest


def shrink(cli, scenario, *options):
    """The small scenario and the result of running it, which must be as expected."""
    done = cli("shrink", cli.write("big.json", scenario), "-o", "small.json", *options)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    status, output = cli.json("run", "small.json")
    assert status == 0
    return json.loads((cli.folder / "small.json").read_text()), output["results"][0]


def test_256_rank_hang_shrinks_to_2(cli):
    scenario = json.loads((cli.root / "scenarios/bugs/empty-pipeline-stage.json").read_text())
    scenario["parallel"] |= {"dp": 16, "tp": 4, "pp": 4}
    small, result = shrink(cli, scenario)
    assert (result["world_size"], small["parallel"], small["train"]["steps"]) == (2, {"pp": 2}, 1)
    assert small["expect"] == {
        "kind": "deadlock",
        "step": 1,
        "site": "norm.reduce_pp",
        "culprits": [1],
    }
    assert small["source"] == scenario["source"]
    assert cli("run", "small.json", "--no-faults").returncode == 0


def test_selectors_follow_the_mesh_and_idle_faults_go(cli):
    where = {"rank": 22, "step": 5, "microbatch": 3, "params": "layers.6.*"}
    scenario = {
        "parallel": {"dp": 4, "tp": 2, "pp": 3, "zero": 3, "overlap": True},
        "model": {"layers_per_stage": [3, 2, 2], "hidden": 12, "heads": 6},
        "optimizer": {"kind": "sgd", "momentum": 0.9},
        "train": {"steps": 6, "microbatches": 4},
        "faults": [
            {"do": "rescale", "site": "grad.divisor", "factor": 1},
            {"do": "skip", "site": "grad.reduce_dp", "where": where},
        ],
    }
    small, result = shrink(cli, scenario)
    assert (result["world_size"], small["train"]["steps"]) == (2, 1)
    assert [fault["do"] for fault in small["faults"]] == ["skip"]
    assert "optimizer" not in small
    assert "layers_per_stage" not in small["model"]


def test_bug_after_a_checkpoint_needs_only_the_second_mesh(cli):
    scenario = {
        "parallel": {"dp": 6, "zero": 1},
        "checkpoint": {"step": 3, "parallel": {"dp": 3, "tp": 4}},
        "faults": [{"do": "skip", "site": "norm.reduce_tp", "where": {"step": 4}}],
    }
    small, result = shrink(cli, scenario)
    assert ("checkpoint" in small, small["parallel"]) == (False, {"tp": 2})
    assert result["findings"][0]["tensor"] == "grad_norm"


def test_experts_stay_when_the_bug_needs_them(cli):
    scenario = json.loads((cli.root / "scenarios/bugs/expert-gradients-times-ep.json").read_text())
    small, _ = shrink(cli, scenario, "--set", "parallel.dp=8", "--set", "model.experts=8")
    assert small["parallel"] == {"dp": 2, "ep": 2}
    assert (small["model"]["experts"], small["model"]["layers"]) == (2, 1)


def test_a_step_without_overflow_stays(cli):
    shrink(cli, (cli.root / "scenarios/bugs/overflow-decided-per-stage.json").read_text())
    assert cli("run", "small.json", "--no-faults").returncode == 0


def test_program_loses_lines_ranks_groups_and_counts(cli):
    odd = list(range(1, 16, 2))
    reduce = {"op": "reduce", "group": "odd", "root": 15, "dtype": "bf16"}
    scenario = {
        "world_size": 16,
        "groups": {"even": list(range(0, 16, 2)), "odd": odd},
        "program": [
            {"op": "broadcast", "root": 9, "count": 64, "async": "h"},
            {"op": "wait", "handle": "h"},
            {"ranks": [rank for rank in odd if rank != 5], "count": 4096, **reduce},
            {"ranks": [5], "count": 4000, **reduce},
            {"op": "barrier"},
        ],
    }
    small, result = shrink(cli, scenario)
    assert (result["findings"][0]["kind"], small["world_size"]) == ("mismatch", 2)
    assert "groups" not in small
    assert [(line["op"], line["count"]) for line in small["program"]] == [
        ("reduce", 2),
        ("reduce", 1),
    ]


def test_sizes_go_to_standard_error_and_a_second_shrink_changes_nothing(cli, hang):
    first = cli("shrink", cli.write("hang.json", hang | {"name": '<b>&"é'}))
    assert json.loads(first.stdout)["name"] == '<b>&"é'
    assert "from  8 ranks" in first.stderr
    assert "to    2 ranks" in first.stderr
    assert cli("shrink", cli.write("again.json", first.stdout)).stdout == first.stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("clean.json", 2, "clean.json: the run is clean"),
        ("hang.json --output ./hang.json", 2, "would overwrite the input"),
        ("hang.json -o absent/small.json", 3, "there is no folder absent"),
    ],
)
def test_refusal_names_the_cause(cli, clean, hang, arguments, status, message):
    cli.write("clean.json", clean)
    cli.write("hang.json", hang)
    done = cli("shrink", *arguments.split())
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
    assert json.loads((cli.folder / "hang.json").read_text()) == hang
