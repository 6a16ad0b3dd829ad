"""`shardcheck sweep`."""

import itertools
import re

LAYOUTS = ["per_param", "flat_group", "bucket", "dim0", "whole_param"]
ONE_LAYOUT = ["--set", "parallel.zero=1", "--set", "parallel.layout=dim0"]


def points(entries, *keys):
    return sorted(tuple(entry["parallel"][key] for key in keys) for entry in entries)


def test_runs_every_valid_mesh_stage_and_layout(cli):
    cli.write("job.json", {"parallel": {}, "model": {"heads": 2}, "train": {"steps": 1}})
    status, document = cli.json("sweep", "job.json", "--max-ranks", 3)
    meshes = [(1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 2), (3, 1, 1), (1, 1, 3)]
    wanted = [(*mesh, *rest) for mesh in meshes for rest in itertools.product(range(4), LAYOUTS)]
    assert points(document["results"], "dp", "tp", "pp", "zero", "layout") == sorted(wanted)
    assert (status, document["totals"]["passed"], document["totals"]["invalid"]) == (0, 120, 20)
    for result in document["results"]:
        mesh = result["parallel"]
        assert result["world_size"] == mesh["dp"] * mesh["tp"] * mesh["pp"]


def test_sweeps_ep_and_holds_the_axes_that_are_set(cli):
    cli.write("job.json", {"parallel": {"dp": 2, "ep": 2}, "train": {"steps": 1}})
    arguments = ["--max-ranks", 4, "--set", "parallel.dp=4", *ONE_LAYOUT]
    status, document = cli.json("sweep", "job.json", *arguments)
    assert (status, points(document["results"], "dp", "ep")) == (0, [(4, 1), (4, 2), (4, 4)])
    assert all("model.experts=4" in result["command"] for result in document["results"])


def test_lists_failures_with_commands_that_rerun_them(cli):
    fault = {"do": "rescale", "site": "grad.reduce_dp", "factor": "dp"}
    cli.write("my job.json", {"parallel": {}, "faults": [fault]})
    done = cli("sweep", "my job.json", "--max-ranks", 2, *ONE_LAYOUT)
    assert (done.returncode, done.stderr) == (1, "")
    (command,) = re.findall(r"divergence, step 1.*  (shardcheck run .*)", done.stdout)
    again = cli.shell(command)
    assert again.returncode == 1
    assert "(dp 2, tp 1, pp 1), ZeRO-1 dim0" in again.stdout
    assert cli("sweep", "my job.json", "--max-ranks", 2, *ONE_LAYOUT, "--no-faults").returncode == 0


def test_sets_apart_meshes_where_the_fault_cannot_fire(cli, hang):
    cli.write("hang.json", hang)
    status, document = cli.json("sweep", "hang.json", "--max-ranks", 2, *ONE_LAYOUT)
    assert (status, points(document["results"], "pp")) == (0, [(2,)])
    assert points(document["fault_inactive"], "pp") == [(1,)] * 3
    assert cli.shell(document["results"][0]["command"]).returncode == 0


def test_a_sweep_that_decides_nothing_does_not_pass(cli, hang, inconclusive):
    idle = cli("sweep", cli.write("hang.json", hang), "--max-ranks", 1)
    assert idle.returncode == 2
    assert "lets every fault fire" in idle.stderr
    assert cli("sweep", cli.write("inf.json", inconclusive), "--max-ranks", 1).returncode == 3
    program = cli.write("program.json", {"world_size": 1, "program": []})
    assert cli("sweep", program, "--max-ranks", 2).returncode == 2


def test_progress_bar_on_a_terminal(cli, clean):
    output = cli.on_terminal("sweep", cli.write("job.json", clean), "--max-ranks", "1")
    assert re.search(r"\[\.+\] 0/20", output)
