"""Where the oracle thinks that weights went, against where they did."""

import os
import subprocess
from pathlib import Path

from built import ROOT


def test_random_moves_are_traced(torch_python):
    command = [torch_python, Path(__file__).with_name("scripts") / "moved_weights.py", "1000"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout == "all traced\n", done.stderr
