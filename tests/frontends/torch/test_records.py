"""What the oracle writes down of tensors, against what they were and where they went."""

import os
import subprocess
from pathlib import Path

from built import ROOT


def output_of(python, script, argument):
    command = [python, Path(__file__).with_name("scripts") / script, argument]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_random_moves_are_traced(torch_python):
    assert output_of(torch_python, "moved_weights.py", "1000") == "all traced\n"


def test_equal_tensors_share_a_file_and_no_others_do(torch_python, tmp_path):
    assert output_of(torch_python, "stored_tensors.py", tmp_path / "spool") == "all stored\n"
