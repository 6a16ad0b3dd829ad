"""Holds every #include to the architecture: who may use whom, and what the checker cannot see."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SUFFIXES = {".h", ".cpp", ".cu", ".cuh"}
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)

# The table of docs/architecture.md. A file belongs to the longest of these folders that holds it.
RECORDS = {"base", "core/comm", "core/record"}
CORE = RECORDS | {"core/job"}
CHECKS = {"check/calls", "check/values", "check/text"}
LIBRARIES = CORE | CHECKS | {"include", "engine", "kernels", "sim", "real", "oracle"}
FRONT_ENDS = {f"frontends/{name}" for name in ("scenario", "torch", "dumps", "cpp")}
MAY_USE = {
    "include": set(),
    "base": set(),
    "core/comm": {"base"},
    "core/record": RECORDS,
    **dict.fromkeys(("core/job", "engine", "kernels", "sim", "oracle"), CORE),
    "real": CORE | {"kernels"},
    **dict.fromkeys(CHECKS, RECORDS),
    **dict.fromkeys(FRONT_ENDS, LIBRARIES),
    "reports": RECORDS | {"check/text"},
    "cli": CORE | CHECKS | FRONT_ENDS | {"reports", "real"},
    "examples": {"include"},
    "tests": LIBRARIES | FRONT_ENDS | {"reports"},
}

FAULTS = {"core/job/fault.h", "core/job/scenario.h"}
PARTITIONING = {"core/job/layout.h", "core/job/placement.h", "core/job/mesh.h"}


def is_in(name, folder):
    return name.startswith(folder + "/")


def folder_of(name):
    return max((folder for folder in MAY_USE if is_in(name, folder)), key=len, default=None)


def include_graph(root):
    """Each C++ file, with what it includes in quotes or from a folder of the project."""
    folders = [f for f in root.iterdir() if f.is_dir() and not f.name.startswith((".", "build"))]
    graph = {}
    for file in (f for folder in folders for f in folder.rglob("*") if f.suffix in SUFFIXES):
        graph[file.relative_to(root).as_posix()] = {
            name
            for bracket, name in INCLUDE.findall(file.read_text())
            if bracket == '"' or (root / name).is_file()
        }
    return graph


def forbidden_includes(graph):
    """Names must start at the root, since a relative one could lead anywhere."""
    return sorted(
        (file, name)
        for file, names in graph.items()
        for name in names
        if name not in graph
        or folder_of(name) not in {folder_of(file), *MAY_USE.get(folder_of(file), ())}
    )


def routes(graph, folder, targets):
    """A chain of files from `folder` to each target that it reaches, by include or by linking."""
    chains = {file: [file] for file in graph if is_in(file, folder)}
    pending = sorted(chains)
    while pending:
        file = pending.pop(0)
        implementation = {file.removesuffix(".h") + ".cpp"} & graph.keys()
        for name in sorted((graph.get(file, set()) | implementation) - chains.keys()):
            chains[name] = [*chains[file], name]
            pending.append(name)
    return [chains[target] for target in sorted(targets & chains.keys())]


@pytest.fixture(scope="module")
def graph():
    return include_graph(ROOT)


def test_every_folder_with_cpp_is_in_the_table(graph):
    assert [file for file in graph if folder_of(file) is None] == []


def test_folders_use_only_what_the_table_allows(graph):
    assert forbidden_includes(graph) == []


@pytest.mark.parametrize(
    ("folder", "hidden"),
    [
        ("check", FAULTS | PARTITIONING | {"core/job/job.h", "core/job/sites.h"}),
        ("frontends/scenario/compare", FAULTS),
        ("oracle", FAULTS | PARTITIONING),
    ],
)
def test_the_checker_is_blind(graph, folder, hidden):
    assert hidden <= graph.keys(), "a guarded header was renamed"
    assert any(is_in(file, folder) for file in graph)
    assert routes(graph, folder, hidden) == []


def test_the_checker_names_no_site_of_the_engine(graph):
    sites = set(re.findall(r'{"(\w+\.\w+)",', (ROOT / "core/job/sites.cpp").read_text()))
    assert "grad.reduce_dp" in sites
    texts = {file: (ROOT / file).read_text() for file in graph if is_in(file, "check")}
    assert [(file, s) for file, text in texts.items() for s in sites if f'"{s}"' in text] == []


def test_the_oracle_does_its_own_rounding(graph):
    engine_rounding = re.compile(r"base/half\.h|\b(round_to|with_element_type|B?Float16)\b")
    files = [file for file in graph if folder_of(file) == "oracle"]
    assert [file for file in files if engine_rounding.search((ROOT / file).read_text())] == []


def test_violations_are_found(tmp_path):
    tree = {
        "core/job/fault.h": "#include <vector>",
        "core/job/job.h": "",
        "core/job/job.cpp": '#include "core/job/fault.h"',
        "engine/rank.h": '#include "../core/job/job.h"',
        "check/values/compare.cpp": '#include "core/job/job.h"\n# include <engine/rank.h>',
        "frontends/torch/run.h": "",
        "frontends/dumps/run.h": '#include "frontends/torch/run.h"\n#include "engine/rank.h"',
    }
    for name, text in tree.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    planted = include_graph(tmp_path)
    assert forbidden_includes(planted) == [
        ("check/values/compare.cpp", "core/job/job.h"),
        ("check/values/compare.cpp", "engine/rank.h"),
        ("engine/rank.h", "../core/job/job.h"),
        ("frontends/dumps/run.h", "frontends/torch/run.h"),
    ]
    assert routes(planted, "check", FAULTS) == [
        ["check/values/compare.cpp", "core/job/job.h", "core/job/job.cpp", "core/job/fault.h"]
    ]
