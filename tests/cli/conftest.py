"""Small scenarios, one for each verdict."""

import pytest


@pytest.fixture
def clean():
    return {"parallel": {"dp": 2, "zero": 1}, "train": {"steps": 2}}


@pytest.fixture
def hang():
    """Stage 1 has nothing to train, and leaves out the norm's all_reduce."""
    return {
        "preset": "colossalai",
        "parallel": {"dp": 2, "tp": 2, "pp": 2, "zero": 1},
        "model": {"layers": 4, "trainable": ["layers.0.*"]},
        "faults": [
            {"do": "skip", "site": "norm.reduce_pp", "where": {"when": "no_trainable_params"}}
        ],
        "expect": {"kind": "deadlock", "culprits": [2, 3, 6, 7]},
    }


@pytest.fixture
def inconclusive():
    """Its only step overflows, so no update is checked."""
    return {"parallel": {}, "train": {"steps": 1, "inject_inf": [{"step": 1, "rank": 0}]}}
