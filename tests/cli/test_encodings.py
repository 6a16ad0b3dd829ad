"""Every reader gives the same result, however its file was saved."""

import json

import pytest
from test_diagnose import blame, result_of, skipping

HANG = ("deadlock", [5])
HOLE = "\0" * 5000
ENCODINGS = [
    pytest.param(
        lambda text, mark=mark, code=code: (mark + text).encode(code),
        id=code + (" marked" if mark else ""),
    )
    for code in ("utf-8", "utf-16-le", "utf-16-be")
    for mark in ("", "\ufeff")
]


@pytest.fixture
def job():
    return skipping(5).run()


@pytest.fixture
def log(job):
    return "".join(line for rank in job.ranks for line in job.log(rank))


@pytest.mark.parametrize("encode", ENCODINGS)
@pytest.mark.parametrize("start", ["", "\r\n", "#训练脚本\n", "#一\n"])
def test_scenarios(cli, encode, start):
    text = start + '{"name": "é€😀", "world_size": 1, "program": [{"op": "barrier"}]}'
    (cli.folder / "job.json").write_bytes(encode(text))
    status, document = cli.json("run", "job.json")
    assert (status, document["results"][0]["name"]) == (0, "é€😀")


@pytest.mark.parametrize("encode", ENCODINGS)
def test_a_file_with_no_text_is_empty(cli, encode):
    (cli.folder / "job.json").write_bytes(encode(""))
    assert "job.json: the file is empty" in cli("run", "job.json").stderr


def test_a_latin_1_comment_does_not_change_the_rest(cli):
    text = '{"name": "é", "world_size": 1, "program": [{"op": "barrier"}]}'
    (cli.folder / "job.json").write_bytes(b"// caf\xe9\n" + text.encode())
    assert cli.json("run", "job.json")[1]["results"][0]["name"] == "é"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{}".encode("utf-16") + b" ", "ends in the middle of a character"),
        ("{\ud83d}".encode("utf-16", "surrogatepass"), "has a broken character"),
        ("{}\0".encode("utf-16"), "holds a zero byte"),
        ("{}".encode("utf-32"), "holds a zero byte"),
    ],
)
def test_damaged_scenarios_are_refused(cli, content, cause):
    (cli.folder / "job.json").write_bytes(content)
    done = cli("run", "job.json")
    assert done.returncode == 2
    assert "job.json: " in done.stderr
    assert cause in done.stderr


@pytest.mark.parametrize("encode", ENCODINGS)
def test_dumps_and_groups(cli, job, encode):
    (cli.folder / "dumps").mkdir()
    for rank in job.ranks:
        (cli.folder / f"dumps/rank_{rank}").write_bytes(encode(json.dumps(job.dump(rank))))
    (cli.folder / "groups").write_bytes(encode(json.dumps({"0": list(job.ranks)})))
    assert blame(result_of(cli, "dumps", "--groups", "groups")) == HANG


@pytest.mark.parametrize("encode", ENCODINGS)
def test_long_logs_from_a_file_or_a_pipe(cli, log, encode):
    other_output = "loss 0.5 😀\n" * 100_000 + HOLE
    (cli.folder / "job.out").write_bytes(encode(log.replace("\n", "\n" + other_output, 1)))
    assert blame(result_of(cli, "job.out")) == HANG
    assert "rank 5 departed" in cli.shell("shardcheck diagnose <(cat job.out)").stdout


DAMAGED_LOGS = {
    "hole at the start": lambda log: (HOLE[:100] + log).encode(),
    "one zero at the start": lambda log: ("\0" + log).encode(),
    "three zeros at the start": lambda log: ("\0\0\0" + log).encode(),
    "hole after one letter": lambda log: ("x" + HOLE[:100] + log).encode(),
    "hole after the mark": lambda log: (HOLE[:100] + log).encode("utf-16"),
    "latin-1": lambda log: log.replace("\n", "\ndonnées\n").encode("latin-1"),
    "utf-16 cut in a character": lambda log: (log + "😀").encode("utf-16")[:-1],
    "utf-8 appended to utf-16": lambda log: "run 7\r\n".encode("utf-16") + log.encode(),
}


@pytest.mark.parametrize("damage", DAMAGED_LOGS)
def test_damaged_logs(cli, log, damage):
    (cli.folder / "job.out").write_bytes(DAMAGED_LOGS[damage](log))
    assert blame(result_of(cli, "job.out")) == HANG
