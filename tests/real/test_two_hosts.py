"""Real launchers across two hosts, which are network namespaces joined by one cable."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from built import PROGRAM, ROOT

SCRIPT = Path(__file__).with_name("scripts") / "steps.py"
ADDRESSES = ("10.77.0.1", "10.77.0.2")

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")


def ip(*arguments):
    return subprocess.check_output(["ip", *arguments], text=True)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Hosts:
    def __init__(self, folder):
        self.folder = folder
        self.names = [f"shardcheck-{os.getpid()}-{node}" for node in (0, 1)]
        self.started = []

    def connect(self):
        first, second = self.names
        for name in self.names:
            ip("netns", "add", name)
        ip("-n", first, "link", "add", "eth0", "type", "veth", "peer", "eth0", "netns", second)
        for name, address in zip(self.names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "eth0")
            for link in ("lo", "eth0"):
                ip("-n", name, "link", "set", link, "up")

    def remove(self):
        for node, name in enumerate(self.names):
            self.kill(node)
            ip("netns", "delete", name)
        for process in self.started:
            process.wait()

    def start(self, node, *command, **variables):
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "eth0", "TMPDIR": str(self.folder)}
        environment |= {"PYTHONPATH": str(ROOT / "python"), "SHARDCHECK_BIN": str(PROGRAM)}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        with (self.folder / f"node-{node}.log").open("w") as log:
            command = ["ip", "netns", "exec", self.names[node], *map(str, command)]
            options = {"cwd": self.folder, "env": environment | variables, "stderr": log}
            self.started.append(subprocess.Popen(command, stdout=log, **options))
        return self.started[-1]

    def torchrun(self, python, *arguments):
        launch = [python, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
        launch += ["--master-addr", ADDRESSES[0]]
        ours = ["-m", "shardcheck", "--json", "result.json", *arguments]
        return [self.start(node, *launch, f"--node-rank={node}", *ours) for node in (0, 1)]

    def processes(self, node):
        """Only this test has started any there."""
        return list(map(int, ip("netns", "pids", self.names[node]).split()))

    def kill(self, node):
        while processes := self.processes(node):
            subprocess.run(
                ["kill", f"-{signal.SIGKILL}", *map(str, processes)], capture_output=True
            )

    def log(self, node):
        return (self.folder / f"node-{node}.log").read_text()

    def results(self, launchers, succeed):
        statuses = [launcher.wait(timeout=200) for launcher in launchers]
        assert [status == 0 for status in statuses] == [succeed] * len(launchers), self.log(0)
        wait_until(lambda: not self.processes(0) + self.processes(1))
        return json.loads((self.folder / "result.json").read_text())["results"]


@pytest.fixture
def hosts(tmp_path):
    made = Hosts(tmp_path)
    made.connect()
    yield made
    made.remove()


def gist(result):
    return [(finding["kind"], finding["culprits"]) for finding in result["findings"]]


def test_a_clean_job_under_torchrun_is_compared_with_one_device(hosts, torch_python):
    (result,) = hosts.results(hosts.torchrun(torch_python, "--oracle", SCRIPT), succeed=True)
    assert (result["backend"], result["world_size"], result["verdict"]) == ("gloo", 4, "clean")
    assert result["passes"][0]["tensors"] > 0
    assert "[rank3] step 2 is over" in hosts.log(1)
    assert ("CLEAN" in hosts.log(0), "CLEAN" in hosts.log(1)) == (True, False)


def test_a_hang_under_torchrun_gets_the_simulators_culprit(hosts, torch_python):
    launchers = hosts.torchrun(torch_python, "--backend", "sim,gloo", SCRIPT, "leaves")
    assert list(map(gist, hosts.results(launchers, succeed=False))) == [[("deadlock", [2])]] * 2


@pytest.mark.parametrize("loses_its_cable_first", [False, True])
def test_a_killed_node_is_named_and_leaves_no_process(hosts, torch_python, loses_its_cable_first):
    launchers = hosts.torchrun(torch_python, SCRIPT, "endless")
    wait_until((hosts.folder / "running").exists)
    if loses_its_cable_first:  # as in a power cut, after which no connection is closed
        ip("-n", hosts.names[1], "link", "set", "eth0", "down")
    hosts.kill(1)
    (result,) = hosts.results(launchers, succeed=False)
    assert {kind for kind, _ in gist(result)} == {"rank_failed"}
    assert sorted(rank for _, culprits in gist(result) for rank in culprits) == [2, 3]


def test_the_other_ranks_end_when_rank_0s_node_is_killed(hosts, torch_python):
    launchers = hosts.torchrun(torch_python, SCRIPT, "endless")
    wait_until((hosts.folder / "running").exists)
    hosts.kill(0)
    assert launchers[1].wait(timeout=200) != 0
    assert "rank 0 has ended without a verdict" in hosts.log(1)
    wait_until(lambda: not hosts.processes(1))


def test_a_scenario_under_mpirun(hosts):
    if not (PROGRAM.parent / "shardcheck-rank-mpi").exists():
        pytest.skip("the mpi backend is not built")
    remote_shell = hosts.folder / "remote-shell"
    named = f"ip netns exec {hosts.names[1]} unshare --uts sh -c"
    remote_shell.write_text(f'#!/bin/sh\nshift\nexec {named} "hostname second; $*"\n')
    remote_shell.chmod(0o755)
    (hosts.folder / "job.json").write_text('{"parallel": {"dp": 2, "pp": 2, "zero": 1}}')
    mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-n", "4"]
    mpirun += ["--host", ",".join(f"{address}:2" for address in ADDRESSES)]
    settings = {"plm_rsh_agent": remote_shell, "btl": "self,tcp", "mpi_yield_when_idle": 1}
    ours = ["run", "job.json", "--backend", "sim,mpi", "--rendezvous", f"{ADDRESSES[0]}:29600"]
    launcher = hosts.start(
        0,
        *[*mpirun, PROGRAM, *ours, "--json", "result.json"],
        **{f"OMPI_MCA_{name}": str(value) for name, value in settings.items()},
        SHARDCHECK_SECRET="",
    )
    wait_until(lambda: hosts.processes(1) or launcher.poll() is not None)
    assert hosts.processes(1), hosts.log(0)
    assert [each["verdict"] for each in hosts.results([launcher], succeed=True)] == ["clean"] * 2
    assert "anyone who can reach" not in hosts.log(0)  # Open MPI 4 has a key of its own
