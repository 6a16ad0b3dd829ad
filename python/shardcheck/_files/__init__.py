"""Keeps the extra launches of `--oracle` out of the user's files, and apart from each other."""

import multiprocessing.util
import os
import tempfile
from pathlib import Path

from . import bindings, calls, listing
from .views import Originals, Private, Use


def prepare_forks() -> None:
    """For the fork server, once it has imported everything."""
    bindings.survey(calls.functions_to_wrap())


def keep_originals(originals: Path, records: Path | None = None) -> None:
    """For each rank of the first launch: its writes are real, but what they destroy is saved."""
    calls.Calls(Originals(originals), records).install()


def isolate(originals: Path, private: Path, records: Path | None = None) -> None:
    """For each process of an extra launch: it sees the files as they were before the first launch,
    and its writes go to `private`. Raises OSError if the first launch could not save them."""
    private = private.absolute()
    view = Private(originals, private)
    patched = calls.Calls(view, records)
    listing.hide_links(view, patched.wrap)
    patched.install()
    # Subprocesses and native code take their paths from these.
    os.chdir(Path.cwd())
    os.environ["PWD"] = str(Path.cwd())
    temporary = private / "tmp"
    target = view.prepare(tempfile.gettempdir(), Use.ENTER)
    with view.mirror.lock():
        if not temporary.is_symlink():
            temporary.symlink_to(target)
    # A DataLoader hangs if the path of its workers' sockets is over 108 bytes.
    tempfile.tempdir = f"/proc/{os.getpid()}/fd/{os.open(private, os.O_RDONLY)}"
    multiprocessing.util.get_temp_dir()
    os.environ["TMPDIR"] = tempfile.tempdir = str(temporary)
