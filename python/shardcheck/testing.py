"""Runs a function on simulated ranks from a test."""

import inspect
import json
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ._program import find_program

__all__ = ["run_on_ranks"]

_BAD_INPUT = 2


def run_on_ranks(
    function: Callable[..., object],
    nproc: int,
    *,
    args: Sequence[object] = (),
    init: bool = True,
    oracle: bool = False,
    timeout: int = 60,
) -> dict[str, Any]:
    """Calls `function(*args)` on each of `nproc` ranks, and returns the result as in `--json`.

    Unless the verdict is clean, it raises AssertionError with the text of the finding. `function`
    must be at the top level of a module, and `args` must pickle. The default process group is
    initialised for it, unless `init` is false.
    """
    __tracebackhide__ = True  # pytest then shows the caller
    if not function.__qualname__.isidentifier():
        raise ValueError(f"{function.__qualname__} must be defined at the top level of a module")
    call = {
        "path": sys.path,
        "module": function.__module__,
        "file": inspect.getfile(inspect.unwrap(function)),
        "name": function.__name__,
        "args": pickle.dumps(tuple(args)),
        "init": init,
    }
    with tempfile.TemporaryDirectory() as folder:
        call_file, result_file = Path(folder, "call.pickle"), Path(folder, "result.json")
        call_file.write_bytes(pickle.dumps(call))
        command = [find_program(), "torch", f"--nproc={nproc}", f"--timeout={timeout}"]
        command += ["--python", sys.executable, "--json", str(result_file)]
        command += ["--oracle"] * oracle + ["--module", "shardcheck._call", str(call_file)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if not result_file.exists():
            raise (ValueError if done.returncode == _BAD_INPUT else RuntimeError)(done.stderr)
        result: dict[str, Any] = json.loads(result_file.read_text())["results"][0]
    output, _, report = done.stdout.rpartition("shardcheck._call: ")
    sys.stdout.write(output)
    sys.stderr.write(done.stderr)
    if result["verdict"] != "clean":
        lines = [line for line in report.splitlines() if not line.startswith("  reproduce ")]
        raise AssertionError(f"{function.__name__} on " + "\n".join(lines))
    return result
