"""Communication: what must pass, what must be found, and what cannot be decided."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path


def details(finding):
    return "\n".join(f"{row['label']}  {row['text']}" for row in finding["details"])


def replay(torch, scenario):
    return json.loads(torch.command("run", scenario, "--json", "-").stdout)["results"][0]


def rank_processes(folder):
    """Of `wrong.py file_polling`."""
    return [int(file.name.partition("-")[2]) for file in folder.glob("process-*")]


def is_running(process):
    try:
        return ") Z " not in Path(f"/proc/{process}/stat").read_text()
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_legal_programs_are_clean(torch):
    run = torch("legal.py", "--json", "[a,b]", "", options=["--emit-scenario", "calls.json"])
    run.assert_clean()
    assert run.result["notes"] == []
    assert "[rank3] arguments ['--json', '[a,b]', '']\n" in run.text
    assert replay(torch, "calls.json")["verdict"] == "clean"


def test_a_deadlock_names_the_rank_and_both_lines(torch):
    finding = torch("wrong.py", "skipped_call", options=["--emit-scenario", "calls.json"]).finding
    assert (finding["kind"], finding["culprits"]) == ("deadlock", [2])
    for line in ("# skipped", "# went on"):
        assert f"{torch.site('wrong.py', line)} in skipped_call: dist." in details(finding)
    assert "in torch, ending in all_reduce]" in details(finding)
    assert "distributed_c10d" not in details(finding)
    replayed = replay(torch, "calls.json")["findings"][0]
    assert all(replayed[key] == finding[key] for key in ("kind", "site", "culprits", "waiting"))


def test_each_kind_of_race_is_found(torch):
    run = torch("wrong.py", "races")
    expected = {
        "# result read": [1],
        "# input written": [2],
        "# listed": [3],  # the root only sends
        "# written through NumPy": [0],
        "# given to another group": [3],
        "# in a hook": [0, 1, 2, 3],
    }
    found = {(f["kind"], f["site"]): f for f in run.result["findings"]}
    assert {key: finding["culprits"] for key, finding in found.items()} == {
        ("race", torch.site("wrong.py", line)): ranks for line, ranks in expected.items()
    }
    read = found["race", torch.site("wrong.py", "# result read")]
    assert torch.site("wrong.py", "# the read") in read["message"]


def test_ranks_that_break_down_are_the_cause(torch):
    run = torch("wrong.py", "breakdowns")
    assert [(f["kind"], f["culprits"], f["site"]) for f in run.result["findings"]] == [
        ("bad_rank", [0], torch.site("wrong.py", "# group rank")),
        ("rank_failed", [1], torch.site("wrong.py", "# raises")),
        ("rank_failed", [2], torch.site("wrong.py", "# crashes")),
    ]
    assert "group rank 1 is global rank 2" in run.finding["message"]
    assert "[rank1] KeyError: 'missing'" in run.text
    assert "killed by signal 11" in run.text


def test_a_cycle_through_the_store_is_a_deadlock(torch):
    finding = torch("wrong.py", "store_cycle").finding
    assert (finding["kind"], finding["site"]) == ("deadlock", torch.site("wrong.py", "# too early"))
    assert "address" in finding["message"]
    assert "ranks 1-3  wait in barrier" in details(finding)


def test_polling_is_inconclusive_and_shows_every_stack(torch):
    run = torch("wrong.py", "file_polling", options=["--timeout", 2])
    assert (run.status, run.result["verdict"], run.result["findings"]) == (3, "inconclusive", [])
    stacks = details({"details": run.result["stacks"]})
    assert "stack of rank 0 " in stacks
    assert "stack of ranks 1-3 " in stacks
    assert stacks.count(" in file_polling: ") == 2
    assert torch.site("wrong.py", "# behind the poll") in stacks
    assert len(rank_processes(torch.folder)) == 4
    assert not any(map(is_running, rank_processes(torch.folder)))


def test_no_rank_outlives_the_program(torch):
    options = ["--nproc", "2", "--python", torch.python]
    command = [torch.program, "torch", *options, torch.scripts / "wrong.py", "file_polling"]
    with subprocess.Popen(command, cwd=torch.folder) as program:
        try:
            wait_until(lambda: len(rank_processes(torch.folder)) == 2)
        finally:
            program.send_signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, rank_processes(torch.folder))))


def test_the_pytest_helper_fails_with_the_finding(torch):
    env = os.environ | {"PYTHONPATH": str(torch.root / "python")}
    command = [torch.python, torch.scripts / "under_pytest.py"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.stdout == "clean\n", done.stderr
    assert "AssertionError: reduce on 3 ranks\nMISMATCH  under_pytest.py:" in done.stderr
    assert "all_reduce(5 x fp32)" in done.stderr
