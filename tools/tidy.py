"""Runs clang-tidy on the given sources and headers, many at a time.

Nearly all of clang-tidy's time goes into library headers, so the files are included into a few
translation units, grouped as for a unity build. Files that clash there all the same move to another
unit. Only a file that fails to compile on its own is reported for it.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LARGEST_UNIT = 40
# Only tests need GoogleTest, and the two transports define the same functions.
APART = (ROOT / "tests", ROOT / "real/mpi")
COMPILE_ERROR = re.compile(r"^(\S.*?):\d+:\d+: error: .*\[clang-diagnostic-error\]$", re.MULTILINE)
INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)

Flags = tuple[str, ...]


@dataclass(frozen=True)
class Unit:
    files: tuple[Path, ...]
    flags: Flags

    def tidy(self) -> subprocess.CompletedProcess[str]:
        with tempfile.NamedTemporaryFile("w", suffix=".cpp") as source:
            source.writelines(f'#include "{file}"  // NOLINT\n' for file in self.files)
            source.flush()
            command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
            command += [f"--header-filter=^{re.escape(str(ROOT))}/", source.name]
            # A local name would seem to shadow what is private to an earlier file.
            command += ["--", *self.flags, "-O2", "-Wno-shadow", "-ferror-limit=0"]
            return subprocess.run(command, capture_output=True, text=True, check=False)

    def check(self) -> bool:
        result = self.tidy()
        errors = COMPILE_ERROR.findall(result.stdout)
        if not errors or len(self.files) == 1:
            if result.returncode != 0:
                print(result.stdout or result.stderr, end="", flush=True)
            return result.returncode == 0
        moved = {Path(name) for name in errors}.intersection(self.files)
        if len(moved) in (0, len(self.files)):
            moved = set(self.files[len(self.files) // 2 :])
        parts = [tuple(f for f in self.files if (f in moved) == side) for side in (False, True)]
        passed = [replace(self, files=part).check() for part in parts]
        return all(passed)


def read_flags(build: Path) -> Flags:
    """The include folders, macros and warnings of all C++ sources that the build knows."""
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if entry["file"].endswith(".cpp"):
            for word in shlex.split(entry["command"].replace("-isystem ", "-isystem")):
                if word.startswith(("-I", "-isystem", "-D", "-W", "-std")):
                    flags[word.partition("=")[0]] = word
    return tuple(flags.values())


def combine(sources: list[Path]) -> list[tuple[Path, ...]]:
    command = [sys.executable, ROOT / "cmake/unity_groups.py", f"--most={LARGEST_UNIT}", *sources]
    numbers = subprocess.check_output(list(map(str, command)), text=True).strip().split(";")
    groups = defaultdict(list)
    for source, number in zip(sources, numbers, strict=True):
        groups[number].append(source)
    return [tuple(members) for members in groups.values()]


def group(files: list[Path], flags: Flags) -> list[Unit]:
    """The largest first. A header is checked wherever it is included."""
    included = {ROOT / name for file in files for name in INCLUDE.findall(file.read_text())}
    sources = sorted(set(files) - included)
    apart = [file for file in sources if any(map(file.is_relative_to, APART))]
    parts = (apart, [file for file in sources if file not in apart])
    units = [Unit(members, flags) for part in parts if part for members in combine(part)]
    return sorted(units, key=lambda unit: -sum(file.stat().st_size for file in unit.files))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="holds compile_commands.json")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    units = group([file.resolve() for file in arguments.files], read_flags(arguments.build))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = list(pool.map(Unit.check, units))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
