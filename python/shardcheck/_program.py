"""Finds the C++ program."""

import os
import shutil
import sysconfig
from pathlib import Path


def find_program() -> str:
    built = Path(__file__).resolve().parents[2] / "build/bin/shardcheck"
    installed = Path(sysconfig.get_path("scripts"), "shardcheck")
    found = filter(None, (shutil.which(str(each)) for each in (built, installed, "shardcheck")))
    program = os.getenv("SHARDCHECK_BIN") or next(found, None)
    if program is None:
        raise RuntimeError("the shardcheck program is not on PATH; set SHARDCHECK_BIN to it")
    return program
