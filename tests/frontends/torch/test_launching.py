"""torchrun's command line, ranks that a script starts, and what a rank finds around it."""

import json
import signal
import subprocess

import pytest
from test_hangs import rank_processes, wait_until


def launch(torch, line, *arguments, **options):
    command = [torch.program, "torch", "--python", torch.python, *line.split()]
    command += [torch.scripts / "launching.py", *arguments]
    return subprocess.run(command, cwd=torch.folder, capture_output=True, text=True, **options)


def seen(torch, key):
    return [rank[key] for rank in json.loads((torch.folder / "seen.json").read_text())]


@pytest.mark.parametrize(
    "line",
    [
        "--nnodes 2 --nproc_per_node 2 --node_rank 1 --master_addr node0 --master_port 1234 -r 3",
        "torchrun --nnodes=1:2 --nproc-per-node=gpu --rdzv-backend=c10d --rdzv_endpoint node0:1 "
        "--master-port=1234 --max-restarts 3 --standalone --tee 3 --local-ranks-filter 0",
    ],
    ids=["underscores", "dashes"],
)
def test_torchruns_line_simulates_its_nodes(torch, monkeypatch, line):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    done = launch(torch, line, "surroundings", "--nnodes", input="typed")
    assert done.returncode == 0, done.stdout + done.stderr
    assert seen(torch, "numbers") == [
        [rank, rank % 2, rank // 2, 2, 4, 1234, 2] for rank in range(4)
    ]
    assert seen(torch, "arguments") == [["--nnodes"]] * 4
    assert seen(torch, "input") == ["typed", "", "", ""]
    assert len(set(seen(torch, "hash"))) == 2
    assert len(set(map(tuple, seen(torch, "order")))) == 4


@pytest.mark.parametrize(("seed", "hashes"), [("random", 3), ("7", 1)])
def test_ranks_differ_in_hash_seed_unless_the_user_fixes_it(torch, monkeypatch, seed, hashes):
    monkeypatch.setenv("PYTHONHASHSEED", seed)
    launch(torch, "--nproc 3 --hash-seeds 3", "surroundings", input="")
    assert len(set(seen(torch, "hash"))) == hashes


@pytest.mark.parametrize(("line", "size"), [("", 2), ("--nproc 4", 4)])
def test_spawned_ranks_are_simulated_and_the_launcher_runs_once(torch, line, size):
    done = launch(torch, line, "spawn")
    assert done.returncode == 0, done.stdout + done.stderr
    totals = [line for line in done.stdout.splitlines() if "totals" in line]
    assert totals == [f"[rank0] totals {[float(each)] * each}" for each in (size, 3)]
    assert f"{2 * (size + 3)} calls matched" in done.stdout


def test_a_hang_among_spawned_ranks_is_found(torch):
    finding = torch("launching.py", "spawn_a_hang", nproc=2).finding
    assert (finding["culprits"], finding["site"]) == ([1], torch.site("launching.py", "# stray"))


def test_the_oracle_follows_spawned_ranks(torch):
    run = torch("launching.py", "spawn_training", options=["--oracle"], nproc=2)
    run.assert_clean()
    assert run.result["passes"][0]["tensors"] > 0
    run = torch("launching.py", "spawn_training", "--bug", options=["--oracle"], nproc=2)
    assert run.finding["tensor"].startswith("grad.")


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_lightnings_own_launch_is_simulated(framework, strategy):
    torch = framework("lightning")
    script = torch.folder / "a.py"
    script.write_text(
        "from lightning.fabric import Fabric\n"
        "def work(fabric):\n"
        "    print('sum', fabric.all_reduce(1, reduce_op='sum').item())\n"
        f"Fabric(accelerator='cuda', devices=3, strategy='{strategy}').launch(work)"
    )
    run = torch(script, nproc=1)
    run.assert_clean()
    assert run.result["world_size"] == run.text.count("sum 3") == 3


def test_a_run_without_calls_is_not_clean(torch):
    run = torch("launching.py", "no_calls", nproc=2)
    assert (run.status, run.result["verdict"]) == (3, "inconclusive")
    done = launch(torch, "", "no_calls")
    assert done.returncode == 2
    assert "--nproc is required" in done.stderr


def test_what_needs_a_gpu_is_no_failure_of_the_script(torch):
    run = torch("launching.py", "needs_a_gpu", nproc=2)
    assert (run.status, run.result["findings"]) == (3, [])
    assert f"CUDA graphs at {torch.site('launching.py', '# needs a GPU')}" in run.notes


def test_a_loggers_thread_hides_no_deadlock(torch):
    assert torch("launching.py", "heartbeat", nproc=2).finding["kind"] == "deadlock"


def test_output_and_a_compiler_count_as_progress(torch):
    torch("launching.py", "slow_but_busy", options=["--timeout", 1], nproc=1).assert_clean()


def test_an_interrupt_says_where_each_rank_is(torch):
    options = ["--nproc", "2", "--python", torch.python]
    command = [torch.program, "torch", *options, torch.scripts / "wrong.py", "file_polling"]
    with subprocess.Popen(
        command,
        cwd=torch.folder,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as program:
        wait_until(lambda: len(rank_processes(torch.folder)) == 2)
        program.send_signal(signal.SIGINT)
        text = program.communicate()[0]
    assert program.returncode == -signal.SIGINT
    assert text.count(" in file_polling: ") == 2
    assert "stack of rank 1" in text
