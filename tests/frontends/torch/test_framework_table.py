"""Holds the table of frameworks in docs/pytorch.md to what is installed, and to what runs."""

import re

import pytest
from built import ROOT
from test_frameworks import slow

ROW = re.compile(r"^\| `(\w+)` \| ([\w-]+) \| ([\d.]+) \| .+ \| `(.+)` \|$", re.MULTILINE)
ROWS = ROW.findall((ROOT / "docs/pytorch.md").read_text())


def test_it_has_every_environment_at_its_version():
    lists = list((ROOT / "tools/environments").iterdir())
    assert {row[0] for row in ROWS} == {"torch", *(file.name.partition(".")[0] for file in lists)}
    for name, package, version, _ in ROWS:
        pins = "".join(file.read_text() for file in lists if file.name.startswith(f"{name}."))
        installer = (ROOT / "tools/pytorch-env").read_text()
        assert f"{package}=={version}\n" in pins or (
            name == "torch" and f"={version}\n" in installer
        )


@pytest.mark.parametrize(
    ("name", "job"),
    [pytest.param(row[0], row[3], marks=slow if "offload" not in row[3] else ()) for row in ROWS],
)
def test_a_rows_job_is_clean(framework, name, job):
    run = framework(name)(*f"jobs/{job}".split(), nproc=2)
    run.assert_clean()
    assert "an error on a GPU" not in run.notes
