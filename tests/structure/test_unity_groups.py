"""The sanitizer build combines sources only where that cannot change what they mean."""

import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "cmake" / "unity_groups.py"
group_numbers = runpy.run_path(str(SCRIPT))["group_numbers"]


def private(code):
    return f"namespace {{\n{code}\n}}  // namespace\n"


@pytest.mark.parametrize(
    "text",
    [
        private("int width(int x) { return x; }"),
        private("std::function<void(int)> width(\n    int x);"),
        private("constexpr std::array<int, 2> width{1, 2};"),
        private("template <class T>\nclass width final : public Base<T> {\n};"),
        private("enum class width : bool { kNo };"),
        private("using width = int;"),
        "static int width = 0;",
        "#define SOMETHING 1",
    ],
)
def test_a_private_name_keeps_a_source_from_those_that_mention_it(text):
    caller = "double area() { return width(2.5); }"
    assert group_numbers([text, caller]) == group_numbers([caller, text]) == [0, 1]


def test_members_comments_and_test_macros_do_not_clash():
    first = private("int width();\nTEST(Box, Opens) {\n}")
    second = private('TEST(Box, Shuts) {\n  box.width("width");  // width\n}')
    assert group_numbers([first, second]) == [0, 0]
