"""Reads result JSON from standard input and writes the page to standard output."""

import json
import sys

from shardcheck_reports.page import render_page

READABLE_VERSION = 1


def main() -> None:
    document = json.loads(sys.stdin.buffer.read())
    if document.get("version") != READABLE_VERSION:
        sys.exit(f"the results have version {document.get('version')}, not {READABLE_VERSION}")
    sys.stdout.buffer.write(render_page(document).encode("utf-8", "replace"))


if __name__ == "__main__":
    main()
