"""Hides the mirror's links from `os.scandir`, and so from walk, glob and rmtree."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from typing import Any

from .views import Private, Use


class _Entry:
    """Stands for os.DirEntry, which cannot be subclassed."""

    def __init__(self, native: os.DirEntry[Any], folder: Any) -> None:
        self._native, self.name = native, native.name
        self._dir_fd = folder if isinstance(folder, int) else None
        self.path = self.name if isinstance(folder, int) else os.path.join(folder, self.name)  # noqa: PTH118

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, dir_fd=self._dir_fd, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._links_to(stat.S_IFDIR, follow_symlinks, otherwise=self._native.is_dir)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._links_to(stat.S_IFREG, follow_symlinks, otherwise=self._native.is_file)

    def is_symlink(self) -> bool:
        return self._links_to(stat.S_IFLNK, False, otherwise=self._native.is_symlink)

    def is_junction(self) -> bool:
        return False

    def _links_to(self, kind: int, follow: bool, otherwise: Callable[[], bool]) -> bool:
        if not self._native.is_symlink():
            return otherwise()
        try:
            return stat.S_IFMT(self.stat(follow_symlinks=follow).st_mode) == kind
        except FileNotFoundError:
            return False


class _Entries:
    def __init__(self, native: Any, folder: Any) -> None:
        self._native, self._folder, self.close = native, folder, native.close

    def __iter__(self) -> _Entries:
        return self

    def __next__(self) -> _Entry:
        return _Entry(next(self._native), self._folder)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def hide_links(view: Private, wrap: Callable[[Any, str, Callable[..., Any]], None]) -> None:
    def scandir(original: Callable[..., Any], path: Any = None) -> _Entries:
        folder = place = "." if path is None else path
        if folder and not isinstance(folder, int):
            place = view.prepare(os.fsdecode(folder), Use.READ)
            place = os.fsencode(place) if isinstance(os.fspath(folder), bytes) else place
        return _Entries(original(place), folder)

    def samestat(original: Callable[..., bool], *both: os.stat_result) -> bool:
        """rmtree checks that a folder is the same before and after it is opened."""
        return original(*(view.owned_as.get((s.st_dev, s.st_ino), s) for s in both))

    wrap(os, "scandir", scandir)
    wrap(os.path, "samestat", samestat)
