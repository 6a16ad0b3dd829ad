"""The checkout, the program under test, and how to launch it."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = Path(os.environ.get("SHARDCHECK_BIN", ROOT / "build/bin/shardcheck")).resolve()
# What keeps a test's own mpirun on this machine.
MPIRUN = (
    "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader"
    " --mca oob_tcp_if_include lo --mca btl_vader_single_copy_mechanism none"
)
