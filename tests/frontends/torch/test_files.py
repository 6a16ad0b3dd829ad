"""Extra launches see the files as they were before the first, and leave the real ones alone."""

import os
import subprocess
import textwrap

import pytest
from built import ROOT

PRELUDE = """
import glob, io, os, random, shutil, subprocess, sys, tempfile, traceback
from os import remove as early_remove
from pathlib import Path
from shardcheck import _files

BASE = Path.cwd()
REAL, SCRATCH = BASE / "real", BASE / "scratch"
REAL.mkdir(), SCRATCH.mkdir()
_files.prepare_forks()

def launch(body, set_up=lambda: None, cwd=REAL, ranks=1):
    children = []
    for rank in range(ranks):
        if not (child := os.fork()):
            try:
                os.chdir(cwd)
                os.environ["RANK"] = str(rank)
                set_up()
                body()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        children.append(child)
    assert not any([os.waitpid(child, 0)[1] for child in children])

def snapshot(top, times=True):
    found = {}
    for folder, folders, files in os.walk(top):
        for path in (Path(folder, name) for name in [".", *folders, *files]):
            s = path.lstat()
            data = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            stamps = (s.st_mtime_ns, s.st_ctime_ns, s.st_ino) if times else ()
            found[str(path.relative_to(top))] = (data, s.st_mode, *stamps)
    return found

def first(body=lambda: None, **options):
    launch(body, lambda: _files.keep_originals(SCRATCH / "originals"), **options)

def extra(body, **options):
    before, private = snapshot(REAL), Path(tempfile.mkdtemp(dir=SCRATCH))
    launch(body, lambda: _files.isolate(SCRATCH / "originals", private), **options)
    assert snapshot(REAL) == before

def write(files, top=REAL):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)

def fails(kind, call, *arguments):
    try:
        call(*arguments)
    except kind as error:
        return error
    raise AssertionError(f"no {kind}")
"""


@pytest.fixture
def run(tmp_path, torch_python):
    def run(source, libraries=False):
        """Without `libraries`, the slow imports are made to fail."""
        absent = "" if libraries else "sys.modules.update(torch=None, numpy=None)\n"
        (tmp_path / "tmp").mkdir()
        places = {"TMPDIR": "tmp", "XDG_CACHE_HOME": "cache", "HF_HOME": "hf"}
        env = os.environ | {name: str(tmp_path / place) for name, place in places.items()}
        env["PYTHONPATH"] = str(ROOT / "python")
        command = [torch_python, "-c", PRELUDE + absent + textwrap.dedent(source)]
        done = subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stderr

    return run


def test_random_operations_match_those_on_a_plain_copy(run):
    run("""
    def plant(top):
        write({name: name for name in ("a", "b/a", "b/b/a", "b/b/b/c", "c/b", "c/c/a")}, top)
        links = {"d": "b/b", "b/c": "../a", "b/d": top / "c", "c/a": "gone", "c/d": top / "b/a"}
        for name, target in links.items():
            (top / name).symlink_to(target)

    def put(path, mode):
        with open(path, mode) as file:
            return file.write(mode), file.name == path

    def put_by_descriptor(path):
        folder = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
        return os.write(os.open(os.path.basename(path), os.O_WRONLY, dir_fd=folder), b"fd")

    def listed(path):
        with os.scandir(path) as entries:
            return sorted(
                (e.name, e.is_symlink(), e.is_dir(follow_symlinks=False), e.path.startswith(path))
                for e in entries
            )

    ON_ONE = [
        *(lambda p, mode=mode: put(p, mode) for mode in ("w", "a", "x", "r+")),
        put_by_descriptor, listed, shutil.rmtree, os.path.islink, os.path.isdir, os.path.exists,
        lambda p: os.mkdir(p),
        lambda p: os.rmdir(p),
        lambda p: early_remove(p),
        lambda p: Path(p).read_text(),
        lambda p: Path(p).touch(),
        lambda p: os.truncate(os.fsencode(p), 1),
        lambda p: os.chmod(p, 0o750),
        lambda p: os.utime(p, (1, 1)),
        lambda p: os.lstat(p).st_mode,
        lambda p: sorted(os.listdir(p)),
        lambda p: os.makedirs(p, exist_ok=True),
        lambda p: os.symlink("b/a", p),
        lambda p: len(glob.glob(p + "/*/*")),
        lambda p: sorted(each.name for each in Path(p).glob("*/*")),
        lambda p: sorted((sorted(d), sorted(f)) for _, d, f in os.walk(p)),
    ]
    ON_TWO = [
        os.path.samefile,
        lambda p, q: os.rename(p, q),
        lambda p, q: Path(p).replace(q).name,
        lambda p, q: bool(shutil.copy2(p, q)),
    ]

    def play(seed, top, log):
        def body():
            rng, results = random.Random(seed), []
            def path():
                names = "/".join(rng.choices("abbccd", k=rng.choice([1, 1, 2, 2, 3])))
                start = rng.choice(["", "", "./", "c/../", f"{top}/", f"{top}/", f"{os.getcwd()}/"])
                return start + names + rng.choice([""] * 15 + ["/"])
            for _ in range(60):
                paths = [path() for _ in range(rng.choice([1, 1, 1, 2]))]
                try:
                    results.append(rng.choice(ON_TWO if paths[1:] else ON_ONE)(*paths))
                except OSError as error:
                    # Of two bad paths, either may be the one that is reported.
                    results.append("failed" if paths[1:] else (type(error), error.errno))
            results.append(sorted(snapshot(top, times=False).items()))
            (SCRATCH / log).write_text("\\n".join(map(repr, results)).replace(str(top), ""))
        return body

    for seed in range(0, 75, 3):
        for number, kind in enumerate([first, extra, extra]):
            # Deep enough that a link to "../a" stays inside, wherever it is moved.
            plain, real = BASE / "plain/in", REAL / "in"
            shutil.rmtree(plain.parent, ignore_errors=True)
            plant(plain)
            if kind is first:
                shutil.rmtree(REAL), shutil.rmtree(SCRATCH), SCRATCH.mkdir()
                plant(real)
            launch(play(seed + number, plain, "expected"), cwd=plain)
            kind(play(seed + number, real, "found"), cwd=real)
            logs = [(SCRATCH / log).read_text().splitlines() for log in ("expected", "found")]
            for step, (expected, found) in enumerate(zip(*logs, strict=True)):
                assert found == expected, (seed + number, step, expected, found)
    """)


def test_checkpoints_of_the_first_launch_are_not_resumed_from(run):
    run(
        """
        import numpy, sqlite3, torch
        from torch import save
        for name in ("old.pt", "gone.pt"):
            save(torch.zeros(2), REAL / name)
        numpy.save(REAL / "map.npy", numpy.zeros(2))
        numpy.savetxt(REAL / "table.txt", [0])
        sqlite3.connect(REAL / "runs.db").executescript("create table runs (id)")

        def script():
            assert not os.path.exists("new.pt")
            for name in ("old.pt", "gone.pt"):
                assert torch.load(REAL / name, mmap=True).sum() == 0
            for name in ("old.pt", "new.pt"):
                save(torch.ones(2), f=REAL / name)
                assert torch.load(name, mmap=True).sum() == 2
            os.remove("gone.pt")
            mapped = numpy.load(REAL / "map.npy", mmap_mode="r+")
            mapped += 1
            assert numpy.load("map.npy").sum() == 2
            numpy.savetxt(REAL / "table.txt", [numpy.loadtxt(REAL / "table.txt") + 1])
            assert numpy.loadtxt("table.txt") == 1
            numpy.ones(1).tofile(REAL / "raw")
            database = sqlite3.connect(REAL / "runs.db")
            database.executescript("insert into runs values (1)")
            assert len(database.execute("select * from runs").fetchall()) == 1
            loader = torch.utils.data.DataLoader(torch.ones(2), num_workers=1, timeout=60)
            assert len(list(loader)) == 2

        first(script), extra(script), extra(script)
        assert torch.load(REAL / "new.pt").sum() == torch.load(REAL / "old.pt").sum() == 2
        assert not (REAL / "gone.pt").exists()
        """,
        libraries=True,
    )


def test_ranks_of_a_launch_share_their_writes(run):
    run("""
    write({"out/log": "old\\n", **{f"data/{i}/x": "x" for i in range(30)}})
    import multiprocessing
    barrier = multiprocessing.Barrier(4, timeout=60)
    def script():
        for i in range(30):
            assert (REAL / f"data/{i}/x").read_text() == "x"
            (REAL / f"data/{i}/{os.environ['RANK']}").open("x").close()
        with open(REAL / "out/log", "a") as log:
            log.write("new\\n")
        barrier.wait()
        assert Path("out/log").read_text() == "old\\n" + "new\\n" * 4
        assert len(glob.glob("data/*/*")) == 150
    first(script, ranks=4), extra(script, ranks=4), extra(script, ranks=4)
    """)


def test_rotated_checkpoints_keep_their_content_and_age(run):
    run("""
    write({"out/checkpoint-1/model": "1", "out/checkpoint-2/model": "2"})
    for age in (1, 2):
        os.utime(REAL / f"out/checkpoint-{age}", (age, age))
    def script():
        found = sorted((REAL / "out").glob("checkpoint-*"))
        assert [path.stat().st_mtime for path in found] == [1, 2]
        assert [(path / "model").read_text() for path in found] == ["1", "2"]
        shutil.rmtree(found[0])
        found[1].rename("out/best")
        Path("out/best/model").write_text("3")
        os.link("out/best/model", "out/last")
        assert sorted(os.listdir("out")) == ["best", "last"]
    first(script), extra(script), extra(script)
    """)


def test_a_hard_link_or_a_move_to_a_shared_folder_does_not_lead_to_the_real_file(run):
    run("""
    write({"a": "a", "b/c": "c", "d": "d"})
    (BASE / "cache").mkdir()
    (BASE / "cache/link").symlink_to(REAL / "d")
    def script():
        os.link("a", "twin")
        os.rename("b", BASE / "cache/b")
        for path in ("twin", BASE / "cache/b/c", BASE / "cache/link", BASE / "cache/../real/d"):
            Path(path).write_text("new")
        assert Path("a").read_text() == Path("d").read_text() == "new"
    first(), extra(script)
    """)


def test_subprocesses_write_in_private_below_the_working_directory(run):
    run("""
    write({"log": "old", "deep/er/kept": "kept", "deep/log": "old"})
    def script():
        assert sorted(os.listdir()) == ["deep", "log"] and os.listdir("deep/er") == ["kept"]
        shell = "echo a >> log; echo a >> deep/log; mkdir new deep/er/new; cp deep/er/kept $PWD/new"
        subprocess.run(shell, shell=True, check=True)
        subprocess.run(["touch", "made"], cwd=REAL / "deep/er", check=True)
        assert (REAL / "new/kept").read_text() == "kept" and Path("deep/er/made").exists()
    first(script), extra(script), extra(script)
    """)


def test_temporary_files_are_private_and_caches_are_shared(run):
    run("""
    write({"tmp/old": "old"}, BASE)
    def script():
        assert os.listdir(tempfile.gettempdir()) == ["old"]
        subprocess.run(["mktemp"], check=True)
        Path(tempfile.mkdtemp(), "file").touch()
        with tempfile.NamedTemporaryFile(dir=REAL), tempfile.TemporaryDirectory(dir=REAL):
            assert len(os.listdir()) == 2
        assert not os.listdir()
        for folder in ("cache", "hf/hub", "hf/outputs"):
            (BASE / folder).mkdir(parents=True, exist_ok=True)
            with open(BASE / folder / "count", "a") as file, open(os.devnull, "w"):
                file.write("x")
    first(script), extra(script)
    assert len(os.listdir(BASE / "tmp")) == 3
    counts = [(BASE / name / "count").read_text() for name in ("cache", "hf/hub", "hf/outputs")]
    assert counts == ["xx", "xx", "x"]
    """)


def test_a_change_that_gets_past_the_patches_is_saved_for_or_refused(run):
    run("""
    write({"a": "old", "b": "old"})
    hidden = {"remove": os.remove}
    first(lambda: (io.FileIO(REAL / "a", "w").write(b"new"), hidden["remove"](REAL / "b")))
    def script():
        assert Path("a").read_text() == Path("b").read_text() == "old"
        assert "private" in str(fails(OSError, io.FileIO, REAL / "a", "w"))
        assert "private" in str(fails(OSError, hidden["remove"], REAL / "a"))
        io.FileIO("a", "w").write(b"mine")
        assert (REAL / "a").read_text() == "mine"
        assert fails(FileNotFoundError, open, "missing").filename == "missing"
    extra(script)
    """)


def test_a_folder_that_cannot_be_listed_can_be_passed_through(run):
    run("""
    import posix
    write({"home/me/a": "old", "home/other/b": "b"})
    def listdir(path, native=posix.listdir):
        if path == str(REAL / "home"):
            raise PermissionError  # which permissions cannot bring about for root
        return native(path)
    posix.listdir = listdir
    def script():
        assert Path("home/me/a").read_text() == "old"
        Path("home/me/a").write_text("new")
        assert Path("home/other/b").read_text() == "b"
    first(script), extra(script)
    """)


def test_a_full_scratch_disk_stops_the_extra_launches_and_not_the_first(run):
    run("""
    import resource
    write({"big": "x" * 1000})
    def script():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        Path("big").write_text("new")
    first(script)
    assert (REAL / "big").read_text() == "new"
    error = fails(OSError, _files.isolate, SCRATCH / "originals", SCRATCH / "private")
    assert "could not be saved" in str(error)
    """)
