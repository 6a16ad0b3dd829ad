"""What has to happen before a launch may use a path, and where that path then is."""

import collections
import contextlib
import enum
import errno
import fcntl
import itertools
import os
import posix
import stat
import time
from pathlib import Path

from .mirror import OURS, UNLISTED, Mirror, mode_of, source_of, target_of

_CACHE_VARIABLES = "HF_HUB_CACHE HF_DATASETS_CACHE TORCH_EXTENSIONS_DIR TRITON_CACHE_DIR"
_MOST_LINKS = 40  # in one path, as in Linux
_MOST_SEARCHED, _MOST_SEARCHED_IN_A_FOLDER = 20_000, 1_000  # entries; a data set has millions


class Use(enum.Enum):
    READ = enum.auto()
    ENTER = enum.auto()  # a read, after which a folder may be the base of relative paths
    WRITE = enum.auto()
    OVERWRITE = enum.auto()
    ADD = enum.auto()  # these three act on the entry, and never on what it links to
    REMOVE = enum.auto()
    MOVE = enum.auto()


READS, ON_ENTRY = (Use.READ, Use.ENTER), (Use.ADD, Use.REMOVE, Use.MOVE)


def _caches() -> list[str]:
    home = os.path.expanduser("~")  # noqa: PTH111, since Path.home() may raise
    found = [os.getenv("XDG_CACHE_HOME") or f"{home}/.cache", f"{home}/.triton"]
    found += [os.getenv(name, "") for name in _CACHE_VARIABLES.split()]
    if hugging_face := os.getenv("HF_HOME"):  # often a whole disk, with the outputs too
        found += [f"{hugging_face}/{name}" for name in ("hub", "datasets", "modules", "xet")]
    return [os.path.realpath(each) for each in found if each.startswith("/")]


def _is_within(path: str, *folders: str) -> bool:
    return f"{path}/".startswith(tuple(f"{folder}/" for folder in folders))


class View:
    """Paths are absolute, with "" for the root."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.mirror = Mirror(str(folder.resolve()))
        shared = [each for each in ("/dev", *_caches()) if not _is_within(posix.getcwd(), each)]
        self._exempt = ("/proc", "/sys", self.mirror.scratch, *shared)

    def prepare(self, path: str, use: Use, follow: bool = True, dir_fd: int | None = None) -> str:
        """The path to hand to the system in place of `path`."""
        raise NotImplementedError

    def resolve(self, path: str, follow: bool, dir_fd: int | None, root: str) -> tuple[str, str]:
        """The path without links or dots in the tree at `root`, and where its content is."""
        if not path.startswith("/"):
            base = posix.getcwd() if dir_fd is None else posix.readlink(f"/proc/self/fd/{dir_fd}")
            path = f"{base}/{path}"
        names, trail, links = path.split("/")[::-1], [("", root)], 0
        while names:
            name, (above, folder) = names.pop(), trail[-1]
            if name == "..":
                posix.stat(f"{folder}/.")  # raises unless it is a folder
                del trail[max(1, len(trail) - 1) :]
            if name in ("", ".", ".."):
                continue
            here = f"{above}/{name}"
            if here == "/proc":  # only the kernel can follow its links
                return ("/".join([here, *reversed(names)]),) * 2
            if here == root:
                trail.append(("", root))
                continue
            place = here if here in self._exempt else self.mirror.child(folder, name)
            target = target_of(place)
            if target.startswith(OURS):
                place = target.removeprefix(OURS)
                target = target_of(place)
            if not target or not (follow or any(names)):
                trail.append((here, place))
            elif (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            else:
                names += target.split("/")[::-1]
                del trail[1 if target.startswith("/") else len(trail) :]
        return trail[-1]


class Originals(View):
    """The real files. The mirror keeps them as they were."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._complete = f"{self.mirror.folder}/complete"
        with self.mirror.lock():
            if not mode_of(self.mirror.root):
                posix.mkdir(self._complete)
                posix.symlink(f"{OURS}/", self.mirror.root)
                time.sleep(0.011)  # a tick of the clock that stamps files
            with contextlib.suppress(FileNotFoundError):
                self.mirror.start = posix.stat(self._complete).st_ctime_ns
        self.prepare(".", Use.WRITE)

    def prepare(self, path: str, use: Use, follow: bool = True, dir_fd: int | None = None) -> str:
        with contextlib.suppress(OSError):  # the script's own call says what is wrong with a path
            if use not in READS:
                self._save(self.resolve(path, follow, dir_fd, "")[0], use)
        return path

    def _save(self, path: str, use: Use) -> None:
        if _is_within(path, *self._exempt):
            return
        try:
            with self.mirror.lock():
                if (place := self.mirror.reach(path)) and use is not Use.ADD:
                    self.mirror.own(place, deep=use is Use.MOVE)
        except OSError:
            posix.rmdir(self._complete)


class Private(View):
    """A mirror of the originals."""

    def __init__(self, originals: Path, folder: Path) -> None:
        super().__init__(folder)
        if not (complete := originals / "complete").exists():
            raise OSError(f"the files that the script changed could not be saved in {originals}")
        self.mirror.start = complete.stat().st_ctime_ns
        self.owned_as: dict[tuple[int, int], os.stat_result] = {}  # by the source's device, inode
        with self.mirror.lock():
            if not mode_of(self.mirror.root):
                posix.symlink(f"{OURS}{originals.resolve()}/root", self.mirror.root)
                self.mirror.own(self.mirror.root)
                self._own_what_changed()

    def prepare(self, path: str, use: Use, follow: bool = True, dir_fd: int | None = None) -> str:
        ending = next((each for each in ("/", "/.") if path.endswith(each)), "")
        follow = follow or ending == "/." or (ending == "/" and use not in ON_ENTRY)
        with self.mirror.lock(fcntl.LOCK_SH if use is Use.READ else fcntl.LOCK_EX):
            path, source = self.resolve(path, follow, dir_fd, self.mirror.root)
            is_folder = stat.S_ISDIR(mode_of(source))
            if use is Use.READ or (use is Use.ENTER and not is_folder):
                return source + ending
            if _is_within(path, *self._exempt):
                return path + ending
            if place := self.mirror.reach(path):
                if is_folder and use is not Use.ADD:
                    before = posix.stat(source)
                    self.mirror.own(place, deep=use is Use.MOVE)
                    if source != place:
                        self.owned_as[before.st_dev, before.st_ino] = posix.stat(place)
                elif use not in (Use.ADD, Use.REMOVE) or not mode_of(source):
                    will_empty = use is Use.OVERWRITE and not ending
                    self.mirror.own(
                        place, content=not (will_empty and posix.access(place, os.W_OK))
                    )
            return self.mirror.root + path + ending

    def _own_what_changed(self) -> None:
        """Subprocesses and native code would write through our links. They are likely to write
        where the first launch did, so no link is left there, below the working directory."""
        folders, searched = collections.deque([posix.getcwd()]), 0
        while folders and searched < _MOST_SEARCHED:
            folder = folders.popleft()
            names: list[str] = []
            with contextlib.suppress(OSError):
                place = self.prepare(folder, Use.READ)
                with posix.scandir(place) as entries:
                    names = [e.name for e in itertools.islice(entries, _MOST_SEARCHED_IN_A_FOLDER)]
            searched += len(names)
            for name in set(names) - {".git", "__pycache__", "site-packages", UNLISTED}:
                path = f"{folder.rstrip('/')}/{name}"
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    status = posix.lstat(source_of(f"{place}/{name}"))
                    if stat.S_ISDIR(status.st_mode) and not _is_within(path, *self._exempt):
                        folders.append(path)
                    elif not stat.S_ISREG(status.st_mode):
                        continue
                    if status.st_ctime_ns > self.mirror.start:
                        self.prepare(path, Use.WRITE)
