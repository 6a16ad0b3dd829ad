"""Whether a line of the script is one that only some ranks reach, as under `if rank == 0:`."""

import ast
import functools
import linecache
import re

_OF_THE_RANK = re.compile(r"rank|is_(local_)?main|main_proc|master|global_zero|leader|chief", re.I)
# A test that leaves some ranks out, or only asks whether the job is distributed.
_OF_MOST_RANKS = re.compile(r"!=|>|\bnot\b")


def is_for_some_ranks(file: str, line: int) -> bool:
    return any(line in lines for lines in _guarded_lines(file))


@functools.cache
def _guarded_lines(file: str) -> list[range]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    tests = [node for node in ast.walk(tree) if isinstance(node, ast.If)]
    branches = {other for node in tests for other in node.orelse}
    return [
        range(node.body[0].lineno, (node.end_lineno or 0) + 1)
        for node in tests
        if not node.orelse and node not in branches and _picks_ranks(node.test)
    ]


def _picks_ranks(test: ast.expr) -> bool:
    if isinstance(test, ast.BoolOp):
        return (any if isinstance(test.op, ast.And) else all)(map(_picks_ranks, test.values))
    text = ast.unparse(test)
    return bool(_OF_THE_RANK.search(text)) and not _OF_MOST_RANKS.search(text)
