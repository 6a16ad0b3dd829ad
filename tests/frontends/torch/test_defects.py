"""Runs each row of docs/framework-defects.md. One of each framework always runs."""

import re

import pytest
from built import ROOT
from test_frameworks import slow

ROW = re.compile(r"^\| (.+?) \| `(\S+\.py .+?)` \| `(\S+)` \| (\S+) \| (\S+) \|", re.MULTILINE)


def defects():
    for section in (ROOT / "docs/framework-defects.md").read_text().split("\n## ")[1:]:
        for index, row in enumerate(ROW.findall(section)):
            name = section.split()[0].lower()
            yield pytest.param(name, *row, marks=slow if index else (), id=f"{name}-{index}")


def test_the_page_has_rows_for_each_framework():
    names = {each.values[0] for each in defects()}
    assert names == {"deepspeed", "colossalai", "torchtitan", "transformers"}


@pytest.mark.parametrize(
    ("name", "defect", "arguments", "tensor", "found", "expected"), list(defects())
)
def test_a_defect_is_as_the_page_has_it(
    framework, monkeypatch, name, defect, arguments, tensor, found, expected
):
    if "DS_ACCELERATOR=cpu" in defect:
        monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    script, *flags = arguments.split()
    run = framework(name)(ROOT / "examples/pytorch" / script, *flags, options=["--oracle"], nproc=2)
    assert run.finding["tensor"] == tensor
    values = re.search(r"is (\S+) where the oracle has (\S+)", run.text).groups()
    # Another processor may round the last digit otherwise.
    assert [*map(float, values)] == pytest.approx([float(found), float(expected)], rel=1e-3)


@slow
def test_colossalais_pipeline_does_not_wait_for_its_reduction(framework):
    script = ROOT / "examples/pytorch/colossalai_hybrid.py"
    finding = framework("colossalai")(script, "--pp", 2, "--zero", 1).finding
    assert finding["kind"] == "race"
    assert re.findall(r"low_level_optim.py:(\d+)", finding["message"]) == ["362", "566"]
