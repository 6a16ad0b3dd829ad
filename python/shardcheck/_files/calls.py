"""Sends the paths in a script's calls through a view."""

import contextlib
import errno
import functools
import importlib
import io
import os
import stat
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .. import _patching
from . import bindings
from .mirror import mode_of
from .views import ON_ENTRY, READS, Private, Use, View


class _Path(NamedTuple):
    """An argument that is a path."""

    use: Use
    position: int = 0
    keyword: str = "path"
    dir_fd: str = "dir_fd"
    follow: bool = True


def _pair(source: Use, destination: Use) -> list[_Path]:
    return [_Path(source, 0, "src", "src_dir_fd"), _Path(destination, 1, "dst", "dst_dir_fd")]


_OS = {
    "stat access listdir statvfs getxattr listxattr": [_Path(Use.READ)],
    "lstat readlink": [_Path(Use.READ, follow=False)],
    "chdir": [_Path(Use.ENTER)],
    "truncate chmod chown utime setxattr removexattr": [_Path(Use.WRITE)],
    "lchown": [_Path(Use.WRITE, follow=False)],
    "mkdir mkfifo mknod": [_Path(Use.ADD)],
    "symlink": [_Path(Use.ADD, 1, "dst")],
    "remove unlink rmdir": [_Path(Use.REMOVE)],
    "rename replace": _pair(Use.MOVE, Use.REMOVE),
    "link": _pair(Use.WRITE, Use.ADD),  # the new name lets the old file be written
}
# These open their files in native code, or with an `open` that they put away when imported.
_LIBRARIES = {
    "torch.save torch.jit.save torch.export.save": _Path(Use.OVERWRITE, 1, "f"),
    "torch.jit.RecursiveScriptModule.save": _Path(Use.OVERWRITE, 1, "f"),
    "torch.load torch.jit.load torch.export.load": _Path(Use.READ, 0, "f"),
    "torch.profiler.profile.export_chrome_trace": _Path(Use.OVERWRITE, 1),
    "numpy.savetxt": _Path(Use.OVERWRITE, 0, "fname"),
    "numpy.loadtxt numpy.genfromtxt": _Path(Use.READ, 0, "fname"),
    "safetensors.serialize_file": _Path(Use.OVERWRITE, 1, "filename"),
    "safetensors.safe_open": _Path(Use.READ, 0, "filename"),
    "tokenizers.Tokenizer.save": _Path(Use.OVERWRITE, 1),
    "tokenizers.Tokenizer.from_file": _Path(Use.READ),
    "subprocess.Popen.__init__": _Path(Use.ENTER, 10, "cwd"),
}
_CONNECT = "sqlite3.connect"
# Audit events: the place among the event's arguments of each path, its use, and that of its dir_fd.
_EVENTS: dict[str, list[tuple[int, Use, int | None]]] = {
    "open": [(0, Use.WRITE, None)],
    "os.truncate": [(0, Use.WRITE, None)],
    "os.mkdir": [(0, Use.ADD, 2)],
    "os.remove": [(0, Use.REMOVE, 1)],
    "os.rmdir": [(0, Use.REMOVE, 1)],
    "os.rename": [(0, Use.MOVE, 2), (1, Use.REMOVE, 3)],
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def functions_to_wrap() -> Iterator[object]:
    """All that `Calls` may, among the modules that are loaded."""
    yield from (io.open, *filter(callable, vars(os).values()))
    for name in " ".join([*_LIBRARIES, _CONNECT]).split():
        package, *path = name.split(".")
        with contextlib.suppress(KeyError, AttributeError):
            yield functools.reduce(getattr, path, sys.modules[package])


class Calls:
    def __init__(self, view: View, records: Path | None) -> None:
        """The files in the folder `records` are the oracle's own, and too many to look up."""
        self._view, self._records = view, records and str(records)
        self._replacements: dict[int, Callable[..., Any]] = {}  # by the original's id

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        new = self._replacements[id(original)] = _patching.wrap(owner, name, around)
        if isinstance(owner, types.ModuleType):
            new.__module__ = owner.__name__  # where pickle looks for it
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if original in able:
                able.add(new)

    def install(self) -> None:
        for names, path in _LIBRARIES.items():
            for name in names.split():
                self._wrap_library(name, functools.partial(self._call, [path]), path.use)
        self._wrap_library(_CONNECT, self._connect, Use.WRITE)
        for names, paths in _OS.items():
            for name in names.split():
                if self._matters(paths[0].use):
                    self.wrap(os, name, functools.partial(self._call, paths))
        self.wrap(os, "open", self._open_descriptor)
        self.wrap(io, "open", _open)
        bindings.rebind(self._replacements)
        sys.addaudithook(self._audit)

    def _matters(self, use: Use) -> bool:
        return isinstance(self._view, Private) or use not in READS

    def _wrap_library(self, name: str, around: Callable[..., Any], use: Use) -> None:
        package, *owners, function = name.split(".")
        with contextlib.suppress(ImportError, AttributeError):
            if self._matters(use):
                owner = functools.reduce(getattr, owners, importlib.import_module(package))
                self.wrap(owner, function, around)

    def _prepare(self, path: Any, use: Use, follow: bool = True, dir_fd: int | None = None) -> Any:
        if not isinstance(path, str | bytes | os.PathLike) or not (spelled := os.fspath(path)):
            return path
        text = os.fsdecode(spelled)
        if self._is_record(text):
            return path
        place = self._view.prepare(text, use, follow and use not in ON_ENTRY, dir_fd)
        if place == text:
            return path
        return os.fsencode(place) if isinstance(spelled, bytes) else place

    def _is_record(self, path: str) -> bool:
        return path.rpartition("/")[0] == self._records

    def _call(self, paths: list[_Path], call: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
        arguments: dict[Any, Any] = {**dict(enumerate(args)), **kw}
        given = []
        for path in paths:
            key = path.position if path.position in arguments else path.keyword
            if key in arguments:
                given.append(arguments[key])
                follow = path.follow and kw.get("follow_symlinks", True)
                arguments[key] = self._prepare(given[-1], path.use, follow, kw.get(path.dir_fd))
        try:
            return call(*[arguments.pop(i) for i in range(len(args))], **arguments)
        except OSError as error:
            if isinstance(call, types.BuiltinFunctionType) and isinstance(self._view, Private):
                for field, each in zip(("filename", "filename2"), given, strict=False):
                    if getattr(error, field) and not isinstance(each, int | None):
                        setattr(error, field, os.fspath(each))
            raise

    def _open_descriptor(
        self, original: Callable[..., int], path: Any, flags: int, *args: Any, **kwargs: Any
    ) -> Any:
        use = Use.OVERWRITE if flags & os.O_TRUNC else Use.WRITE if flags & _WRITING else Use.ENTER
        follow = not flags & os.O_NOFOLLOW
        if flags & os.O_CREAT and flags & os.O_EXCL:
            use = Use.ADD
        elif use is not Use.ENTER:
            kind = stat.S_IFMT(mode_of(self._prepare(path, Use.READ, follow, kwargs.get("dir_fd"))))
            if kind in (stat.S_IFIFO, stat.S_IFCHR):  # they hold nothing
                use = Use.READ
        return self._call([_Path(use, follow=follow)], original, path, flags, *args, **kwargs)

    def _connect(self, original: Callable[..., Any], database: Any, *args: Any, **kw: Any) -> Any:
        if isinstance(database, str) and kw.get("uri") and database.startswith("file:"):
            path, mark, query = database.removeprefix("file:").partition("?")
            if path != ":memory:" and "mode=memory" not in query:
                use = Use.READ if "mode=ro" in query else Use.WRITE
                database = f"file:{self._prepare(path, use)}{mark}{query}"
        elif database != ":memory:":
            database = self._prepare(database, Use.WRITE)
        return original(database, *args, **kw)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        """Sees the changes that get past the patches, as by io.FileIO. It cannot send them
        elsewhere, so it refuses those that would reach a real file."""
        if event not in _EVENTS or (event == "open" and not args[2] & _WRITING):
            return
        caller = sys._getframe().f_back
        module = caller.f_globals.get("__name__", "") if caller else ""
        if module.startswith((f"{__package__}.", "importlib.")) or "frozen_importlib" in module:
            return  # bytecode is shared
        for position, use, at in _EVENTS[event]:
            if isinstance(args[position], int) or not (path := os.fsdecode(args[position])):
                continue
            dir_fd, follow = None if at is None or args[at] < 0 else args[at], use not in ON_ENTRY
            place = self._prepare(path, use, follow, dir_fd)
            if place != path:
                reached, meant = (self._view.resolve(p, follow, dir_fd, "") for p in (path, place))
                if reached[1] != meant[1]:
                    raise OSError(errno.EROFS, "--oracle cannot keep this change private", path)


def _open(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """By an opener, so that the file's name stays the one that the script gave."""
    if len(args) < 8 and kwargs.get("opener") is None:
        kwargs["opener"] = lambda path, flags: os.open(path, flags, 0o666)
    return original(*args, **kwargs)
