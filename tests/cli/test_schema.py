"""The shipped schema and the reader agree, on the reference's examples too."""

import json
import re
from pathlib import Path

import jsonschema
import pytest

ROOT = Path(__file__).resolve().parents[2]
SCHEMA = json.loads((ROOT / "schema/scenario.schema.json").read_text())
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
EXAMPLES = re.findall(r"```json\n(.*?)```", (ROOT / "docs/scenarios.md").read_text(), re.DOTALL)


def test_schema_is_valid():
    jsonschema.Draft7Validator.check_schema(SCHEMA)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_reference_examples_validate_and_run(cli, example):
    VALIDATOR.validate(json.loads(example))
    done = cli("run", cli.write("example.json", example))
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "scenario",
    [
        {},
        {"parallel": {"dq": 2}},
        {"parallel": {"zero": 4}},
        {"parallel": {}, "optimizer": {"betas": [0.9, 1]}},
        {"parallel": {}, "train": {"loss_scale": 0}},
        {"parallel": {}, "faults": [{"do": "skip"}]},
        {"parallel": {}, "faults": [{"do": "skip", "site": "nowhere"}]},
        {"parallel": {}, "world_size": 1, "program": []},
        {"world_size": 2, "program": [{"op": "barrier", "ranks": "some"}]},
    ],
    ids=json.dumps,
)
def test_both_refuse(cli, scenario):
    assert not VALIDATOR.is_valid(scenario)
    assert cli("explain", cli.write("bad.json", scenario)).returncode == 2
