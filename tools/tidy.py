"""Runs clang-tidy on the given sources and headers, a folder at a time.

Nearly all of clang-tidy's time goes into library headers, so the files of a folder are included
into one translation unit. Files that clash there, say over a name in an anonymous namespace, move
to another unit. Only a file that fails to compile on its own is reported for it.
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
# clang-tidy refuses to run with no check at all; this one costs nothing.
PARSE_ONLY = "--checks=-*,misc-static-assert"
GCC_ONLY = "-fvect-cost-model"
COMPILE_ERROR = re.compile(r"^(\S.*?):\d+:\d+: error: .*\[clang-diagnostic-error\]$", re.MULTILINE)

Flags = tuple[str, ...]


@dataclass(frozen=True)
class Unit:
    files: tuple[Path, ...]
    flags: Flags

    def tidy(self, *options: str) -> subprocess.CompletedProcess[str]:
        with tempfile.NamedTemporaryFile("w", suffix=".cpp") as source:
            source.writelines(f'#include "{file}"  // NOLINT\n' for file in self.files)
            source.flush()
            command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
            command += [f"--header-filter=^{re.escape(str(ROOT))}/", *options, source.name]
            # A local name would seem to shadow what is private to an earlier file.
            command += ["--", *self.flags, "-Wno-shadow", "-ferror-limit=0"]
            return subprocess.run(command, capture_output=True, text=True, check=False)

    def without_clashes(self) -> list["Unit"]:
        if len(self.files) == 1:
            return [self]
        errors = COMPILE_ERROR.findall(self.tidy(PARSE_ONLY).stdout)
        if not errors:
            return [self]
        moved = {Path(name) for name in errors}.intersection(self.files)
        if len(moved) in (0, len(self.files)):
            moved = set(self.files[len(self.files) // 2 :])
        parts = [tuple(f for f in self.files if (f in moved) == side) for side in (False, True)]
        return [unit for part in parts for unit in replace(self, files=part).without_clashes()]


def read_flags(build: Path) -> dict[Path, Flags]:
    """The compiler options of each C++ source that the build knows."""
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = [word for word in shlex.split(entry["command"]) if not word.startswith(GCC_ONLY)]
        if entry["file"].endswith(".cpp"):
            flags[Path(entry["file"]).resolve()] = tuple(words[1 : words.index("-o")])
    return flags


def flags_for(file: Path, known: dict[Path, Flags]) -> Flags:
    """A header, or a source that this build leaves out, takes those of the nearest source."""
    if file in known:
        return known[file]
    return next(
        flags
        for folder in file.parents
        for source, flags in known.items()
        if source.is_relative_to(folder)
    )


def group(files: list[Path], known: dict[Path, Flags]) -> list[Unit]:
    """One unit for each top-level folder and set of flags, the largest first."""
    groups = defaultdict(list)
    for file in sorted(files, key=lambda file: (file.suffix == ".cpp", file)):
        parts = file.relative_to(ROOT).parts
        groups[parts[:2] if parts[0] == "tests" else parts[:1], flags_for(file, known)].append(file)
    units = [Unit(tuple(members), flags) for (_, flags), members in groups.items()]
    return sorted(units, key=lambda unit: -sum(file.stat().st_size for file in unit.files))


def check(unit: Unit) -> bool:
    results = [part.tidy() for part in unit.without_clashes()]
    failures = [result for result in results if result.returncode != 0]
    for failure in failures:
        print(failure.stdout or failure.stderr, end="", flush=True)
    return not failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="holds compile_commands.json")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    units = group([file.resolve() for file in arguments.files], read_flags(arguments.build))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = list(pool.map(check, units))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
