"""Prints a group number for each C++ source, such that a group can be compiled as one file.

A plain unity build would merge anonymous namespaces, and could silently call another file's
overload. So two sources share a group only if neither mentions a name that is private to the
other. Declarations are found by their place in the first column, where clang-format puts them.
"""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path

LARGEST_GROUP = 16

COMMENT = re.compile(r"(^|\s)//.*")
STRING = re.compile(r'"(?:\\.|[^"\\\n])*"')
MENTION = re.compile(r"(?<![\w.])(?<!->)(?<!std::)(?<!fmt::)[A-Za-z_]\w*")
ANONYMOUS_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
INTERNAL_LINKAGE = re.compile(
    r"^(?:static|const|constexpr|struct|class|using|int(?= main)) .*", re.MULTILINE
)
LEAKS_INTO_LATER_FILES = re.compile(r"^(#define|using namespace) ", re.MULTILINE)
TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")
DECLARED_NAME = re.compile(r"(?<![\w:])(\w+)\s*(?:[(={;\[]|: |final\b)")


def declared_name(line: str) -> str | None:
    while TEMPLATE_ARGUMENTS.search(line):
        line = TEMPLATE_ARGUMENTS.sub(" ", line)
    match = DECLARED_NAME.search(line) if re.match(r"[\w\[]", line) else None
    is_macro = match and re.fullmatch(r"[A-Z_]{4,}", match[1])
    return match[1] if match and not is_macro else None


@dataclass
class Source:
    private: set[str]
    mentioned: set[str]
    leaks: bool

    def clashes_with(self, other: "Source") -> bool:
        shared = self.private & other.mentioned or other.private & self.mentioned
        return self.leaks or other.leaks or bool(shared)


def read_source(text: str) -> Source:
    lines = "\n".join(ANONYMOUS_NAMESPACE.findall(text) + INTERNAL_LINKAGE.findall(text))
    return Source(
        private={name for line in lines.splitlines() if (name := declared_name(line))},
        mentioned=set(MENTION.findall(COMMENT.sub("", STRING.sub("", text)))),
        leaks=bool(LEAKS_INTO_LATER_FILES.search(text)),
    )


def group_numbers(texts: list[str], most: int = LARGEST_GROUP) -> list[int]:
    groups: list[list[Source]] = [[] for _ in texts]
    numbers = []
    for source in map(read_source, texts):
        number = next(
            number
            for number, group in enumerate(groups)
            if len(group) < most and not any(map(source.clashes_with, group))
        )
        groups[number].append(source)
        numbers.append(number)
    return numbers


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most", type=int, default=LARGEST_GROUP, help="sources in a group")
    parser.add_argument("sources", type=Path, nargs="*")
    options = parser.parse_args()
    print(*group_numbers([source.read_text() for source in options.sources], options.most), sep=";")
