"""The launches that `--oracle` adds for a 16-bit job."""

import contextlib
from pathlib import Path

import pytest
from test_oracle import ORACLE, phases, rows


@pytest.fixture
def halves(torch):
    return lambda *habits: torch("halves.py", *habits, options=ORACLE, nproc=2)


def test_the_reruns_long_products_round_as_in_fp32(halves):
    run = halves()
    run.assert_clean()
    assert run.result["unchecked"] == []
    row = phases(run, "logic")["grad", "rerun"]
    assert row["tensors"] == 2 * 3
    assert 1e-3 < row["worst_error"] < 1


def test_that_rerun_finds_a_loss_that_is_off_by_a_hundred_thousandth(halves):
    finding = halves("weighted").finding
    assert finding["step"] == 1
    assert "1.00001 times the oracle" in rows(finding)
    assert "one process" in rows(finding)


def test_a_second_16_bit_type_is_widened_too(halves):
    assert "bfloat16, float16" in rows(halves("fp16_too", "weighted").finding)


def started_with(variable):
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if variable.encode() in (process / "environ").read_bytes().split(b"\0"):
                yield process.name


@pytest.mark.parametrize(("habits", "status"), [([], 0), (["hangs"], 1)])
def test_no_process_and_no_file_is_left(halves, tmp_path, monkeypatch, habits, status):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    assert halves(*habits).status == status
    assert [*started_with(f"TMPDIR={temporary}")] == []
    assert [*temporary.glob("shardcheck-*")] == []
