"""`shardcheck run`: text, JSON, exit status and output files."""

import json
import re

import pytest


def test_clean_run_says_what_it_compared(cli, clean):
    done = cli("run", cli.write("job.json", clean))
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("job: 2 ranks (dp 2, tp 1, pp 1), ZeRO-1 bucket, adamw, fp32\n")
    assert re.search(r"CLEAN  2 steps.*\n  logic pass .* [1-9][\d,]* tensors compared", done.stdout)


def test_finding_has_headline_aligned_rows_and_a_command(cli, hang):
    done = cli("run", cli.write("hang.json", hang))
    assert done.returncode == 0
    lines = done.stdout.splitlines()
    assert lines[1] == "DEADLOCK  step 1, gradient norm"
    rows = [re.match(r"  (.+?)  +(\S.*)", line) for line in lines if line.startswith("  ")]
    assert len(rows) >= 3
    assert len({row.start(2) for row in rows}) == 1
    assert rows[-1].groups() == ("reproduce", "shardcheck run hang.json")


@pytest.mark.parametrize("name", ["it's $a b.json", "new\nline's\\.json", "-dash.json"])
def test_reproduce_command_works_in_a_shell(cli, hang, name):
    cli.write(name, hang)
    first = cli("run", "--set", "model.trainable=layers.1.*", "--set", "name=x", "--", name)
    again = cli.shell(re.search(r"reproduce +(.*)", first.stdout)[1])
    assert again.returncode == 0
    assert again.stdout.replace("./-", "-") == first.stdout.replace("./-", "-")


def test_json_has_every_field(cli, hang):
    status, document = cli.json("run", cli.write("hang.json", hang))
    assert (status, document["version"], document["errors"]) == (0, 1, [])
    (result,) = document["results"]
    assert (result["name"], result["backend"], result["world_size"]) == ("hang", "sim", 8)
    assert (result["verdict"], result["as_expected"], result["surprises"]) == ("findings", True, [])
    finding = result["findings"][0]
    assert (finding["step"], finding["site"], finding["op"]) == (1, "norm.reduce_pp", "all_reduce")
    assert (finding["culprits"], finding["waiting"]) == ([2, 3, 6, 7], [0, 1, 4, 5])
    page = (cli.root / "docs/command-line.md").read_text()
    for entry in (result, finding, finding["details"][0], *result["steps"], *result["passes"]):
        assert [key for key in entry if f"`{key}`" not in page] == []


def test_results_do_not_depend_on_threads(cli, clean):
    cli.write("job.json", clean)
    reference = cli.json("run", "job.json", "--workers", 1)
    assert reference[1]["results"][0]["steps"][1]["loss"]["actual"] > 0
    assert cli.json("run", "job.json", "--workers", 2) == reference
    assert cli.json("run", "job.json", "--threads") == reference


def test_set_and_no_faults(cli, hang):
    cli.write("hang.json", hang)
    status, document = cli.json("run", "--set", "parallel.dp=1", "hang.json", "--no-faults")
    result = document["results"][0]
    assert (status, result["verdict"], result["world_size"]) == (0, "clean", 4)
    surprised = cli("run", "hang.json", "--set", "expect.kind=race")
    assert surprised.returncode == 1
    assert re.search("not as the scenario expects: .*race", surprised.stdout)


def test_fault_that_never_fires_is_bad_input(cli, hang):
    done = cli("run", cli.write("hang.json", hang), "--set", "model.trainable=*")
    assert done.returncode == 2
    assert done.stderr.startswith("error: hang.json: faults[0]")


def test_folder_runs_in_order_past_a_bad_file(cli, clean, hang, inconclusive):
    cli.write("all/b/deep.json", hang)
    cli.write("all/a.json", "{")
    cli.write("all/c.json", clean)
    cli.write("all/d.json", inconclusive)
    cli.write("all/.hidden/e.json", "{")
    cli.write("all/notes.txt", "{")
    for _ in range(2):  # the second run must not take the results for a scenario
        done = cli("run", "all", "--json", "all/out.json")
        document = json.loads((cli.folder / "all/out.json").read_text())
        assert done.returncode == 2
        assert [result["name"] for result in document["results"]] == ["deep", "c", "d"]
        assert [error["file"] for error in document["errors"]] == ["all/a.json"]
        assert "4 scenarios: 2 as expected, 1 bad input, 1 undecided" in done.stdout
        assert "all/a.json: line 1, column 2" in done.stderr


def test_exit_statuses_rank(cli, clean, hang, inconclusive):
    del hang["expect"]
    for name, scenario in {"0": clean, "1": hang, "2": "[]", "3": inconclusive}.items():
        assert cli("run", cli.write(name, scenario)).returncode == int(name)
    assert cli("run", 3, 0).returncode == 3
    assert cli("run", 3, 1, 0).returncode == 1
    assert cli("run", 1, 2, 3).returncode == 2


def test_dump_gives_each_scenario_a_folder(cli, clean):
    cli.write("a/job.json", clean)
    cli.write("b/job.json", clean)
    assert cli("run", "a", "--dump", "one").returncode == 0
    assert cli("run", "a", "b", "--dump", "two").returncode == 0
    for folder in ("one", "two/job", "two/job-2"):
        names = sorted(path.name for path in (cli.folder / folder).iterdir())
        assert names == [f"step-{step}.safetensors" for step in range(3)]


def test_colour_only_on_a_terminal(cli, clean):
    cli.write("job.json", clean)
    assert "\x1b[1;32mCLEAN" in cli.on_terminal("run", "job.json")
    assert "\x1b" not in cli.on_terminal("run", "job.json", NO_COLOR="1")
    assert "\x1b" not in cli("run", "job.json").stdout


def test_control_characters_are_escaped(cli):
    text = "é\x1b[2J\n\x9b"
    program = {"name": text, "world_size": 1, "program": [{"op": "fail", "message": text}]}
    done = cli("run", cli.write("a.json", program), cli.write("b.json", {text: 1}))
    for stream in (done.stdout, done.stderr):
        assert r"é\x1b[2J\x0a\xc2\x9b" in stream
        assert "\x1b" not in stream
    assert cli.json("run", "a.json")[1]["results"][0]["name"] == text


def test_failed_write_keeps_the_old_file(cli, clean):
    cli.write("job.json", clean)
    cli.write("out.json", "old")
    done = cli.shell("ulimit -f 1; shardcheck run job.json job.json --json out.json")
    assert (done.returncode, done.stderr) == (3, "error: cannot write out.json: File too large\n")
    assert (cli.folder / "out.json").read_text() == "old"
    assert sorted(path.name for path in cli.folder.iterdir()) == ["job.json", "out.json"]


def test_devices_pipes_and_links_are_written_through(cli, clean):
    cli.write("job.json", clean)
    assert json.loads(cli("run", "job.json", "--json", "/dev/stdout").stdout)["results"]
    piped = cli.shell("shardcheck run <(cat job.json) --json /dev/fd/3 3>&1 >/dev/null")
    assert json.loads(piped.stdout)["results"]
    (cli.folder / "link.json").symlink_to(cli.write("target.json", "old"))
    cli("run", "job.json", "--json", "link.json")
    assert json.loads((cli.folder / "target.json").read_text())["results"]
    full = cli.shell("shardcheck run job.json >/dev/full")
    assert full.returncode == 3
    assert "No space left" in full.stderr
