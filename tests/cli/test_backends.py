"""The real backends through the command line: MPI, and nccl on the test double of its libraries."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from built import MPIRUN, PROGRAM, ROOT

SCENARIOS = ROOT / "scenarios"
HANG = SCENARIOS / "bugs/empty-pipeline-stage.json"
ENDLESS = {"parallel": {"dp": 2, "pp": 2}, "train": {"steps": 1000, "precision": "fp64"}}


class Installed:
    """A copy of the program in a folder of its own, with one rank program beside it."""

    def __init__(self, cli, backend, rank_program):
        self.cli, self.backend = cli, backend
        self.bin = cli.folder / "bin"
        self.bin.mkdir()
        shutil.copy(PROGRAM, self.bin)
        if rank_program:
            if not (PROGRAM.parent / rank_program).exists():
                pytest.skip(f"{rank_program} is not built")
            shutil.copy(PROGRAM.parent / rank_program, self.bin / f"shardcheck-rank-{backend}")
        self.started = []

    def start(self, *arguments, launcher="", **env):
        command = [*launcher.split(), self.bin / "shardcheck", "run", *arguments, "--json", "-"]
        process = subprocess.Popen(
            # A shell makes its background jobs, and so a CI run, ignore Ctrl-C.
            [shutil.which("env"), "--default-signal=INT", *map(str, command)],
            cwd=self.cli.folder,
            env=self.cli.env | {"TMPDIR": str(self.cli.folder)} | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.started.append(process)
        return process

    def finish(self, process, status):
        """The results, or without any, what was written to standard error."""
        out, err = process.communicate(timeout=300)
        assert process.returncode == status, err
        return (out and json.loads(out)["results"]) or err

    def check(self, status, *arguments, **env):
        results = self.finish(self.start(*arguments, **env), status)
        assert self.processes() == {}
        return results

    def processes(self):
        """The command line of each live process that runs a rank program of this copy."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                words = (folder / "cmdline").read_text().split("\0")[:-1]
                if any(word.startswith(f"{self.bin}/shardcheck-rank") for word in words):
                    found[int(folder.name)] = words
        return found

    def worker_in_training(self, rank):
        """The process id of a rank, once it has dumped its way past step 1."""
        wait_until(lambda: (self.cli.folder / "dump/step-1.safetensors").exists())
        for pid, words in self.processes().items():
            environment = Path(f"/proc/{pid}/environ").read_text().split("\0")
            is_rank = words[-1] == str(rank) or f"OMPI_COMM_WORLD_RANK={rank}" in environment
            if words[1] == "--work" and is_rank:
                return pid
        raise AssertionError(f"rank {rank} has no process")

    def start_endless(self, *arguments):
        job = self.cli.write("endless.json", ENDLESS)
        return self.start(job, "--backend", self.backend, "--dump", "dump", *arguments)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def install(cli):
    made = []

    def make(backend, rank_program):
        made.append(Installed(cli, backend, rank_program))
        return made[0]

    yield make
    for process in made[0].started if made else []:
        process.kill()
        process.communicate()


@pytest.fixture
def mpi(install):
    return install("mpi", "shardcheck-rank-mpi")


@pytest.fixture
def double(install):
    return install("nccl", "double-rank")


@pytest.fixture(params=["mpi", "double"])
def real(request):
    return request.getfixturevalue(request.param)


def gist(result):
    return [
        [finding[key] for key in ("kind", "step", "site", "op", "culprits", "suspects", "waiting")]
        for finding in result["findings"]
    ]


def program(*lines, world_size=3):
    return {"world_size": world_size, "program": list(lines)}


def test_correct_jobs_are_clean_and_make_the_simulators_calls(real, cli):
    cli.write("zero1.json", {"parallel": {"dp": 2, "tp": 2, "pp": 2, "zero": 1}})
    names = ["moe-hybrid-zero", "tied-embeddings-interleaved", "resume-on-another-mesh"]
    files = ["zero1.json", *(SCENARIOS / f"correct/{name}.json" for name in names)]
    results = real.check(0, *files, "--backend", f"sim,{real.backend}")
    assert [result["backend"] for result in results] == ["sim", real.backend] * len(files)
    for simulated, ran in zip(results[::2], results[1::2], strict=True):
        assert ran["verdict"] == "clean"
        assert [p["tensors"] for p in ran["passes"]] == [p["tensors"] for p in simulated["passes"]]
        assert f"the same {simulated['passes'][0]['calls']} calls as on sim" in ran["notes"][-1]


def test_a_real_hang_gets_the_simulators_diagnosis(real, cli):
    backends = f"sim,{real.backend}"
    simulated, ran = real.check(
        0, HANG, "--backend", backends, "--timeout", 2, "--keep-traces", "t"
    )
    assert gist(ran) == gist(simulated)
    assert ran["findings"][0]["culprits"] == [2, 3, 6, 7]
    assert "the watchdog stopped the ranks after 2 s without progress" in ran["notes"]
    assert len(list(cli.folder.glob(f"t/{real.backend}-logic/rank-*.trace"))) == 8


def test_broken_programs_get_the_simulators_findings(real, cli):
    reduce = {"op": "all_reduce", "count": 4}
    everyone = {"ranks": [0, 1, 2]}
    programs = {
        # On NCCL these calls complete, and only the comparison of arguments objects.
        "mismatch": program(
            reduce | {"ranks": [0, 2]},
            reduce | {"ranks": [1], "dtype": "int32"},
            reduce | everyone,
        ),
        # So does a send that is never received.
        "deadlock": program(*[{"ranks": [0], "op": "send", "peer": 1}] * 2),
        "race": program(
            reduce | everyone | {"async": "h"}, {"ranks": [2], "op": "read", "handle": "h"}
        ),
        "rank_failed": program({"ranks": [1], "op": "fail", "message": "no"}, reduce | everyone),
    }
    files = [cli.write(f"{kind}.json", text) for kind, text in programs.items()]
    results = real.check(1, *files, "--backend", f"sim,{real.backend}", "--timeout", 1)
    assert [gist(result)[0][0] for result in results[::2]] == list(programs)
    assert list(map(gist, results[1::2])) == list(map(gist, results[::2]))


def test_a_rank_that_fails_on_a_mismatched_calls_data_is_not_blamed(double):
    """The stray send is buffered, so its peer takes an activation for a shape."""
    bug = SCENARIOS / "bugs/shapes-sent-on-default-group.json"
    (result,) = double.check(0, bug, "--backend", "nccl", "--timeout", 1)
    assert [finding["culprits"] for finding in result["findings"]] == [[1]]


def test_mpi_buffers_neither_a_send_nor_a_broadcast(mpi, cli):
    def line(rank, op, **keys):
        return {"ranks": [rank], "op": op} | keys

    for first, second in [
        (line(0, "send", peer=1), line(1, "recv", peer=0)),
        (line(0, "broadcast", root=0), line(1, "broadcast", root=0)),
    ]:
        calls = program(first, line(0, "recv", peer=1), line(1, "send", peer=0), second)
        cli.write(f"programs/{first['op']}.json", calls | {"world_size": 2})
    results = mpi.check(1, "programs", "--backend", "mpi", "--timeout", 1)
    assert [gist(result)[0][0] for result in results] == ["deadlock", "deadlock"]


def test_a_rank_killed_in_a_step_is_named(real):
    run = real.start_endless()
    os.kill(real.worker_in_training(2), signal.SIGKILL)
    (finding,) = real.finish(run, 1)[0]["findings"]
    assert (finding["kind"], finding["culprits"]) == ("rank_failed", [2])
    assert finding["step"] >= 1
    assert "killed by signal 9" in finding["message"]
    assert real.processes() == {}


def test_a_frozen_rank_is_named_and_ended(mpi):
    run = mpi.start_endless("--timeout", 1)
    os.kill(mpi.worker_in_training(1), signal.SIGSTOP)
    (finding,) = mpi.finish(run, 1)[0]["findings"]
    assert (finding["kind"], finding["culprits"]) == ("rank_failed", [1])
    assert mpi.processes() == {}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_ending_the_checker_leaves_no_process(real, ending):
    run = real.start_endless()
    real.worker_in_training(3)
    run.send_signal(ending)
    assert run.wait(timeout=60) == -ending
    wait_until(lambda: not real.processes())


def test_it_joins_mpiruns_job(mpi, cli, clean):
    settings = ["parallel.tp=1", "train.precision=fp64", "expect=null"]
    files = [HANG, cli.write("clean.json", clean), *(f"--set={each}" for each in settings)]
    run = mpi.start(*files, "--backend", "mpi", "--timeout", 2, launcher=f"{MPIRUN} -n 4")
    hung, healthy = mpi.finish(run, 1)
    assert healthy["verdict"] == "clean"
    assert hung["findings"][0]["culprits"] == [1, 3]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun_on_two_machines(rank, port):
    return {
        "TORCHELASTIC_RUN_ID": "none",
        "RANK": str(rank),
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "1",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port - 1),
    }


def srun_on_one_machine(rank, port):
    return {
        "SLURM_PROCID": str(rank),
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_TASKS_PER_NODE": "2",
        "SLURM_JOB_ID": str(port),
    }


@pytest.mark.parametrize("variables", [torchrun_on_two_machines, srun_on_one_machine])
def test_it_joins_a_job_by_its_launchers_variables(double, cli, clean, variables):
    files = [cli.write("clean.json", clean), cli.write("large.json", {"parallel": {"dp": 3}})]
    port = free_port()
    follower = double.start("absent.json", "--backend", "nccl", **variables(1, port))
    leader = double.start(*files, "--backend", "nccl", **variables(0, port))
    out, err = leader.communicate(timeout=300)
    assert [result["verdict"] for result in json.loads(out)["results"]] == ["clean"]
    assert "the scenario has 3 ranks, but" in err
    assert ("anyone who can reach" in err) == (variables is torchrun_on_two_machines)
    assert double.finish(follower, 0) == ""


def test_a_port_admits_only_ranks_that_know_the_secret(double, cli, clean):
    arguments, port = [cli.write("clean.json", clean), "--backend", "nccl"], free_port()

    def start(rank, secret):
        variables = torchrun_on_two_machines(rank, port)
        return double.start(*arguments, **variables, SHARDCHECK_SECRET=secret)

    leader = start(0, "sesame")
    for guess in ("", "sesam", "sesame!"):
        assert "must be the same on every machine" in double.finish(start(1, guess), 3)
    with socket.create_connection(("127.0.0.1", port)) as stranger:
        stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
        follower = start(1, "sesame")
        out, err = leader.communicate(timeout=300)
    assert (json.loads(out)["results"][0]["verdict"], "warning" in err) == ("clean", False)
    double.finish(follower, 0)


def test_the_first_batches_of_two_ranks_must_agree_as_on_nccl(double, cli):
    send, recv = ({"op": op, "peer": 1} for op in ("send", "recv"))
    lines = [{"ranks": [0], "op": "batch", "calls": [send, recv]}]
    lines += [call | {"ranks": [1], "peer": 0} for call in (recv, send)]
    first = cli.write("first.json", program(*lines, world_size=2))
    assert "an error of the NCCL double" in double.check(3, first, "--backend", "nccl")
    connect = {"op": "all_to_all"}
    later = cli.write("later.json", program(connect, *lines, world_size=2))
    assert double.check(0, later, "--backend", "nccl")[0]["verdict"] == "clean"


def test_a_job_that_cannot_be_joined_says_why(mpi):
    spanning = srun_on_one_machine(0, 1) | {"SLURM_STEP_TASKS_PER_NODE": "1(x2)"}
    assert "add --rendezvous" in mpi.check(3, HANG, "--backend", "mpi", **spanning)
    torchrun = torchrun_on_two_machines(0, 2)
    assert "use mpirun or srun" in mpi.check(3, HANG, "--backend", "mpi", **torchrun)
    assert "needs Open MPI's mpirun" in mpi.check(3, HANG, "--backend", "mpi", PATH="/nowhere")
    hydra = {"MPI_LOCALNRANKS": "2", "PMI_RANK": "1", "PMI_SIZE": "2"}
    assert "mpiexec is not Open MPI's" in mpi.check(3, HANG, "--backend", "mpi", **hydra)
    assert "PALS_RANKID is set" in mpi.check(3, HANG, "--backend", "mpi", PALS_RANKID="1")
    assert "more than the 64" in mpi.check(
        3, SCENARIOS / "scale/1024-ranks.json", "--backend", "mpi"
    )


@pytest.mark.parametrize(
    ("machine", "note"),
    [
        ({"DOUBLE_GPUS": "2"}, "NCCL 2.28.9; each rank has a GPU of its own"),
        ({}, "2 ranks share 1 GPU, each posing as a host through NCCL_HOSTID"),
        ({"DOUBLE_NCCL_VERSION": "23007"}, "share 1 GPU through NCCL_MULTI_RANK_GPU_ENABLE"),
    ],
)
def test_the_way_of_sharing_gpus_follows_nccls_version(double, cli, clean, machine, note):
    (result,) = double.check(0, cli.write("clean.json", clean), "--backend", "nccl", **machine)
    assert note in result["notes"][0]


def test_a_network_error_is_not_taken_for_a_deadlock(double):
    error = double.check(3, HANG, "--backend", "nccl", DOUBLE_NETWORK_FAILS="1")
    assert "an error of the NCCL double" in error


@pytest.mark.parametrize(
    ("backend", "rank_program", "reason"),
    [
        ("mpi", None, "this build lacks the mpi backend"),
        ("nccl", None, "install the CUDA toolkit and NCCL"),
        ("nccl", "shardcheck-rank-nccl", "no usable GPU"),
    ],
)
def test_a_missing_backend_never_falls_back(install, backend, rank_program, reason):
    copy = install(backend, rank_program)
    assert reason in copy.check(3, HANG, "--backend", f"sim,{backend}", CUDA_VISIBLE_DEVICES="")


RUNTIMES = {"libc", "libm", "libmvec", "libdl", "librt", "libpthread", "libstdc++", "libgcc_s"}
NVIDIA = {"libcuda", "libcudart", "libcublas", "libcublasLt", "libnccl"}


def test_the_gpu_pack_is_small_and_runs_where_it_is_unpacked(cli):
    if not (PROGRAM.parent / "shardcheck-rank-nccl").exists():
        pytest.skip("the nccl backend is not built")
    packed = cli.shell(f"{ROOT}/tools/pack-gpu-tests --from {PROGRAM.parents[1]} pack.tar.gz")
    assert packed.returncode == 0, packed.stderr
    assert (cli.folder / "pack.tar.gz").stat().st_size < 60 * 2**20
    ran = cli.shell("tar xf pack.tar.gz && CUDA_VISIBLE_DEVICES= shardcheck-gpu/tools/gpu-tests")
    assert (ran.returncode, "no usable GPU" in ran.stderr) == (3, True), ran.stderr

    # This machine has every library, so starting here proves nothing: ask where each comes from.
    listed = cli.shell("cd shardcheck-gpu/build && LD_LIBRARY_PATH=lib ldd bin/*").stdout
    loaded = dict(re.findall(r"(\S+)\.so\S* => (\S+)", listed))
    inside = {name for name, path in loaded.items() if path.startswith("lib/")}
    assert {"libc", "libnccl"} <= loaded.keys()
    assert inside == loaded.keys() - RUNTIMES - NVIDIA


@pytest.mark.skipif(os.geteuid() != 0, reason="chroot needs root")
def test_the_gpu_packs_programs_start_in_a_root_without_our_libraries(cli, clean):
    if not (PROGRAM.parent / "shardcheck-rank-nccl").exists():
        pytest.skip("the nccl backend is not built")
    pack = f"{ROOT}/tools/pack-gpu-tests --from {PROGRAM.parents[1]} pack.tar.gz"
    assert (
        cli.shell(f"{pack} && mkdir -p root/proc root/lib && tar xf pack.tar.gz -C root").returncode
        == 0
    )
    listed = cli.shell("ldd root/shardcheck-gpu/build/bin/*").stdout
    loader = re.search(r"/\S*ld-linux\S+", listed)[0]
    mounts = {loader: loader}
    for name, version, path in re.findall(r"(\S+)\.so(\S*) => (/\S+)", listed):
        if name in RUNTIMES | NVIDIA:
            mounts[f"/lib/{name}.so{version}"] = path
    bind = "".join(
        f"install -D /dev/null root{inner} && mount --bind {outer} root{inner} && "
        for inner, outer in mounts.items()
    )
    cli.write("root/clean.json", clean)

    def run(program):
        variables = "CUDA_VISIBLE_DEVICES= LD_LIBRARY_PATH=/lib:/shardcheck-gpu/build/lib"
        start = (
            f"mount --bind /proc root/proc && {variables} chroot root /shardcheck-gpu/build/bin/"
        )
        return cli.shell(f"unshare --mount bash -c '{bind}{start}{program}'")

    assert "CLEAN" in run("shardcheck run /clean.json").stdout
    assert "OnGpus" in run("real_test --gtest_list_tests").stdout
    for name in ("shardcheck-rank-nccl", "conformance-rank-nccl"):
        assert "no usable GPU" in run(f"{name} --probe").stderr


def test_a_gpu_stage_fails_if_its_test_skips_and_names_the_cure_for_a_small_shm(cli):
    """The programs here are stubs: only the script is under test."""
    for name in ("gpu-tests", "setup.sh"):
        shutil.copy(ROOT / "tools" / name, cli.folder / cli.write(f"tools/{name}", ""))
    stubs = {
        "shardcheck-rank-nccl": "true",
        "real_test": 'echo "[ $OUTCOME ] ${1#*=}"',
        "df": "echo $SHM",
    }
    for name, line in stubs.items():
        (cli.folder / cli.write(f"build/bin/{name}", f"#!/bin/sh\n{line}\n")).chmod(0o755)

    def run(outcome, shm="9000M", stage="kernels"):
        path = "PATH=$PWD/build/bin:$PATH"
        return cli.shell(f"{path} OUTCOME='{outcome}' SHM={shm} tools/gpu-tests {stage}")

    assert [run(outcome).returncode for outcome in ("      OK", " SKIPPED")] == [0, 1]
    assert "--shm-size" in run("      OK", shm="64M").stderr
    assert run("      OK", stage="kernel").returncode == 2


@pytest.fixture
def conda_mpi():
    """Installs conda-forge's build of an MPI, and gives the variables that select it."""

    def variables(name, package):
        if not shutil.which("micromamba"):
            pytest.skip("it needs micromamba")
        prefix = ROOT / f".venv-{name}"
        if not (prefix / "bin/mpiexec").exists():
            create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
            subprocess.run([*create, "--prefix", prefix, package], check=True)
        return {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "LD_LIBRARY_PATH": f"{prefix}/lib"}

    return variables


def test_open_mpi_5_runs_a_clean_job_and_a_hang(mpi, cli, clean, conda_mpi):
    files = [cli.write("clean.json", clean), HANG, "--backend", "mpi", "--timeout", 2]
    variables = conda_mpi("openmpi5", "openmpi=5")
    healthy, hung = mpi.check(0, *files, launcher=offline(cli), **variables)
    assert (healthy["verdict"], hung["findings"][0]["culprits"]) == ("clean", [2, 3, 6, 7])
    assert "Open MPI v5" in healthy["notes"][0]


def offline(cli):
    """Open MPI 5's mpirun listens on every interface, so it gets a network that has only one."""
    script = cli.folder / cli.write("offline", '#!/bin/sh\nip link set lo up && exec "$@"\n')
    script.chmod(0o755)
    return f"unshare --net --map-root-user {script}"


def test_mpichs_launcher_is_joined_or_refused_and_never_runs_a_job_for_each_rank(
    double, cli, clean, conda_mpi
):
    variables = {"PATH": conda_mpi("mpich", "mpich")["PATH"]}
    file, launcher = cli.write("clean.json", clean), f"{offline(cli)} mpiexec -n 2"
    (result,) = double.check(0, file, "--backend", "nccl", launcher=launcher, **variables)
    assert result["verdict"] == "clean"
    shutil.copy(double.bin / "shardcheck-rank-nccl", double.bin / "shardcheck-rank-mpi")
    assert "which has another" in double.check(3, file, "--backend", "mpi", **variables)
