"""Frameworks are imported once, unless the script could tell. A stand-in plays the framework."""

import pytest

FRAMEWORK = """
import os, sys
IN_A_RANK, SETTING, ARGUMENTS = "RANK" in os.environ, os.getenv("SETTING"), sys.argv[1:]
"""
REPORT = "\nimport timm\nprint('saw', timm.IN_A_RANK, timm.SETTING, timm.ARGUMENTS)"
SETTER = "import os\ndef set_up():\n    os.environ['SETTING'] = 'on'\n"


@pytest.fixture
def run(torch, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(torch.folder / "installed"))

    def run(files, script="a.py", options=()):
        for name, text in {"installed/timm/__init__.py": FRAMEWORK, **files}.items():
            (torch.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (torch.folder / name).write_text(text)
        options = ["--nproc", 2, "--python", torch.python, "--json", "-", *options]
        return torch.command("torch", *options, script, "--size", 3).stderr

    return run


def test_a_framework_is_imported_before_the_fork_with_the_scripts_arguments(run):
    files = {"a.py": "import models.net" + REPORT, "models/net.py": "import timm\nprint('net')"}
    text = run(files)
    assert "[rank1] saw False None ['--size', '3']" in text
    assert "[rank1] net" in text


def test_a_module_is_followed_through_its_relative_imports(run):
    files = {
        "job/__init__.py": "",
        "job/__main__.py": "from . import net\nprint()" + REPORT,
        "job/net.py": "from timm import SETTING",
    }
    assert "[rank1] saw False" in run(files, "job", ["--module"])


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "import os\nos.environ['SETTING'] = 'on'" + REPORT},
        {"a.py": "from own import set_up\ndone = set_up()" + REPORT, "own.py": SETTER},
        {"a.py": "import patcher" + REPORT, "installed/patcher.py": SETTER + "set_up()"},
        {"a.py": REPORT, "timm.py": SETTER + "set_up()" + FRAMEWORK},
    ],
    ids=["environment", "function", "unknown package", "shadowed"],
)
def test_what_the_script_could_tell_is_left_to_the_ranks(run, files):
    assert "[rank1] saw True on" in run(files)


def test_the_ranks_meet_a_failing_import(run):
    files = {
        "a.py": "import timm",
        "installed/timm/__init__.py": "import timm.part\nraise ValueError(timm.part.WHY)",
        "installed/timm/part.py": "WHY = 'broken'",
    }
    assert "[rank1] ValueError: broken" in run(files)
