"""config_seeds.py scenario|import FOLDER: writes first inputs and FOLDER.dict for tools/fuzz."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
OPTIONS = b"\n--options--\n"

SYNTAX = [
    "null",
    "true",
    '"auto"',
    "[]",
    "{}",
    "[0,1]",
    "/*",
    "*/",
    "//",
    "*",
    "-1",
    "0.5",
    "1e308",
]
SIZES = [str(2**power) for power in (6, 10, 15, 20, 24, 28, 31, 63)]

SHELL = b"""TP=${1:-2}; : ${PP:=2}; N=(1 2 4)
f() { local E=$(( (TP + 6) % 5 * ${N[1]} / 2 )); }
for x in a b; do M=`echo $x`; done
if [[ $M == b* && -n "$TP" ]] || ! test $PP -le 1; then A='--bf16'; elif [ -z $M ]; then A=; fi
cat <<-END > notes
END
CMD="t.py --tensor-model-parallel-size $TP --num-experts $E --use-torch-fsdp2"
srun bash -c "$CMD"
"""


def seeds(reader):
    if reader == "scenario":
        texts = [path.read_bytes() for path in sorted(ROOT.glob("scenarios/**/*.json"))]
        options = b"--set parallel.tp=2\n--set faults[0].where.rank=[0]\n--set expect=null"
    else:
        texts = [path.read_bytes() for path in sorted(ROOT.glob("tests/cli/configs/*"))] + [SHELL]
        options = b"--world-size 64\n--set parallel.pp=2"
        yield SHELL + OPTIONS + b"--var 1=4\n--from megatron"
    yield texts[0].decode().encode("utf-16")
    for text in texts:
        yield text
        yield text + OPTIONS + options


def words(reader):
    """Keys and values that a reader knows, which mutation alone would seldom spell."""
    if reader == "scenario":
        names = set(re.findall(r'"([\w.]+)"', (ROOT / "schema/scenario.schema.json").read_text()))
    else:
        sources = "".join(
            path.read_text() for path in ROOT.glob("frontends/scenario/import/**/*.cpp")
        )
        names = set(" ".join(re.findall(r'"([-\w. ]+)"', sources)).split())
    for name in sorted(names):
        yield f" {name} 2 " if name.startswith("--") else name
        if not name.startswith("--"):
            yield '"{}": 2, '.format(name.split(".")[-1])
    yield from SYNTAX + SIZES


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds(sys.argv[1])):
        (folder / f"seed-{index}").write_bytes(seed)
    entries = ('"{}"\n'.format(word.replace('"', r"\"")) for word in words(sys.argv[1]))
    folder.with_suffix(".dict").write_text("".join(entries))
