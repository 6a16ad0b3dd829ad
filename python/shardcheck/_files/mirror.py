"""A copy of the file system that is made only as far as it is needed.

Each entry starts as a link to its source. To own a file is to replace the link by a copy. To own a
folder is to replace it by a folder of links. Nothing here writes outside the mirror's own folder.
It calls `posix`, whose functions stay native when those of `os` are patched.
"""

import contextlib
import ctypes
import fcntl
import os
import posix
import stat
import struct
import threading
from collections.abc import Iterator

OURS = "/./././."  # starts the target of each of our links, to tell them from the user's
UNLISTED = ".shardcheck-unlisted"  # links to a source that may be entered but not listed
_statx = getattr(ctypes.CDLL(None), "statx", None)


def mode_of(path: str) -> int:
    """0 if there is no such entry."""
    try:
        return posix.lstat(path).st_mode
    except OSError:
        return 0


def target_of(path: str) -> str:
    """Empty unless it is a link."""
    try:
        return posix.readlink(path)
    except OSError:
        return ""


def source_of(path: str) -> str:
    """Where the entry's content is."""
    target = target_of(path)
    return target.removeprefix(OURS) if target.startswith(OURS) else path


def _birth(path: str) -> int:
    """In nanoseconds. Where the system keeps no such time, a file's last write stands in."""
    at_cwd, no_follow_or_mount, birth_time = -100, 0x900, 0x800
    answer = ctypes.create_string_buffer(256)
    if _statx and _statx(at_cwd, os.fsencode(path), no_follow_or_mount, birth_time, answer) == 0:
        known, seconds, nanoseconds = struct.unpack_from("=I76xqI", answer)
        if known & birth_time:
            return int(seconds * 10**9 + nanoseconds)
    return posix.lstat(path).st_mtime_ns if stat.S_ISREG(mode_of(path)) else 0


class Mirror:
    def __init__(self, folder: str) -> None:
        self.folder, self.root, self.scratch = folder, f"{folder}/root", folder.rpartition("/")[0]
        self.start = 0  # of the first launch; real entries born later are left out
        self._thread = threading.local()

    @contextlib.contextmanager
    def lock(self, kind: int = fcntl.LOCK_EX) -> Iterator[None]:
        if getattr(self._thread, "locked", False):  # a finalizer may run at any time
            yield
            return
        descriptor = posix.open(self.folder, os.O_RDONLY)
        try:
            self._thread.locked = True
            fcntl.flock(descriptor, kind)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough after a fork
            self._thread.locked = False
            posix.close(descriptor)

    def child(self, folder: str, name: str) -> str:
        path = f"{folder}/{name}"
        may_lack_it = folder.startswith(self.scratch) and not mode_of(path)
        if may_lack_it and (unlisted := target_of(f"{folder}/{UNLISTED}")):
            with contextlib.suppress(FileExistsError):
                self._link(f"{unlisted.removeprefix(OURS)}/{name}", path)
        return path

    def reach(self, path: str) -> str | None:
        """Owns the folders above `path`, and returns its place. None if one of them is missing."""
        place = self.root
        for name in path.split("/")[1:]:
            if stat.S_ISDIR(mode_of(source_of(place))):
                self.own(place)
            if not stat.S_ISDIR(mode_of(place)):
                return None
            place = self.child(place, name)
        return place

    def own(self, place: str, *, content: bool = True, deep: bool = False) -> None:
        if (source := source_of(place)) != place:
            parent = place.rpartition("/")[0]
            times = posix.stat(parent)
            draft = self._copy(source, content) if mode_of(source) else None
            if draft is None or stat.S_ISDIR(mode_of(draft)):
                posix.unlink(place)
            if draft is not None:
                posix.rename(draft, place)
            posix.utime(parent, ns=(times.st_atime_ns, times.st_mtime_ns))
        if deep and stat.S_ISDIR(mode_of(place)):
            for name in set(posix.listdir(place)) - {UNLISTED}:
                self.own(f"{place}/{name}", deep=True)

    def _copy(self, source: str, content: bool) -> str:
        draft, status = f"{self.folder}/{os.urandom(8).hex()}", posix.lstat(source)
        mode = stat.S_IMODE(status.st_mode)
        if stat.S_ISDIR(status.st_mode):
            mode |= stat.S_IRWXU
            posix.mkdir(draft)
            try:
                names = posix.listdir(source)
            except PermissionError:
                names = []
                posix.symlink(OURS + source, f"{draft}/{UNLISTED}")
            for name in names:
                self._link(f"{source.rstrip('/')}/{name}", f"{draft}/{name}")
        elif stat.S_ISREG(status.st_mode):
            with contextlib.ExitStack() as stack:
                stack.callback(posix.close, copy := posix.open(draft, os.O_WRONLY | os.O_CREAT))
                if content and posix.access(source, os.R_OK):
                    stack.callback(posix.close, original := posix.open(source, os.O_RDONLY))
                    while posix.sendfile(copy, original, None, 1 << 30):
                        pass
        elif stat.S_ISLNK(status.st_mode):  # native code has put it there
            posix.symlink(target_of(source), draft)
            return draft
        else:
            posix.mkfifo(draft)  # stands for any special file
        posix.chmod(draft, mode)
        posix.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
        return draft

    def _link(self, source: str, place: str) -> None:
        is_saved = source.startswith(f"{self.scratch}/")
        if (
            source != self.scratch
            and mode_of(source)
            and (is_saved or _birth(source) <= self.start)
        ):
            posix.symlink(target_of(source) or OURS + source, place)
