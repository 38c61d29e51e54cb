"""Digests of what decides compiled code: the source of the compiler, and a module of IR."""

from __future__ import annotations

import functools
import importlib.util
import itertools
import math
import os
import re
import struct
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator
from typing import Any

from stepwell.cache import DiskCache, digest
from stepwell.ir import Module
from stepwell.printer import print_module

_IMPORTED_AT = time.time_ns()
_SECOND = 10**9
_LARGEST_READ = 1 << 20  # a larger file is known by its size and times
_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_VERSIONED = {"numpy", "llvmlite", "pluggy"}


class Sources:
    """The files of some top-level packages, and of all that the `foreign` ones import.

    `digest` is None if it could not stand for the code that is running: a package has no files, or
    one has changed since Stepwell was imported.
    """

    def __init__(self, own: Iterable[str], foreign: Iterable[str]) -> None:
        self._changed_at: dict[str, int] = {}
        self._parts: list[str | bytes] = [sys.version]
        self._seen = {*own, *foreign}
        self._imported: set[str] = set()
        try:
            is_whole = self._add_own(sorted(own)) and all(map(self._add, sorted(foreign)))
            while pending := sorted(self._imported - self._seen - sys.stdlib_module_names):
                self._seen.update(pending)
                for name in pending:
                    self._add_dependency(name)
        except (OSError, ImportError, ValueError):
            is_whole = False
        is_old = all(at < _IMPORTED_AT for at in self._changed_at.values())
        self.digest = digest(self._parts) if is_whole and is_old else None
        self._parts.clear()

    def are_unchanged(self) -> bool:
        try:
            return all(os.stat(path).st_ctime_ns < _IMPORTED_AT for path in self._changed_at)
        except OSError:
            return False

    def _add_own(self, packages: Iterable[str]) -> bool:
        """These are many, so the cache keeps their digest under their paths, sizes and times."""
        listed = [list(_files_of(package)) for package in packages]
        files, disk = list(itertools.chain(*listed)), DiskCache.of_user()
        stamps = [self._stamp(path, os.stat(path)) for _, path in files]
        key = digest(["\0".join([path for _, path in files]), b"\0".join(stamps)])
        if (found := disk.read(key)) is None:
            contents = (part for name, path in files for part in (name, self._content(path)))
            found = digest(contents).encode()
            if all(map(_would_show_a_change, self._changed_at.values())):
                disk.write(key, found)
        self._parts.append(found)
        return all(listed)

    def _add(self, package: str) -> bool:
        files = list(_files_of(package))
        for name, path in files:
            content = self._content(path)
            self._parts += [name, content]
            if name.endswith(".py"):
                self._imported.update(_imports_in(content))
        return bool(files)

    def _content(self, path: str) -> bytes:
        file = os.open(path, os.O_RDONLY)  # for hundreds of files, `open` takes twice as long
        try:
            stamp = self._stamp(path, info := os.fstat(file))
            return os.read(file, info.st_size) if info.st_size <= _LARGEST_READ else stamp
        finally:
            os.close(file)

    def _stamp(self, path: str, info: os.stat_result) -> bytes:
        self._changed_at[path] = info.st_ctime_ns
        return b"%d %d %d" % (info.st_size, info.st_mtime_ns, info.st_ctime_ns)

    def _add_dependency(self, package: str) -> None:
        """An installed library may be vast, and changes only when its files are replaced."""
        files = [] if package in _VERSIONED else list(_files_of(package))
        installed = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
        if files and not files[0][1].startswith(installed):
            self._add(package)
            return
        for name, path in files:
            self._parts += [name, self._stamp(path, os.stat(path))]


def _would_show_a_change(changed_at: int) -> bool:
    """Not a time that the next write may get too, nor a whole second, as images give every file."""
    return changed_at < _IMPORTED_AT - _SECOND and changed_at % _SECOND != 0


@functools.cache
def sources_of(own: frozenset[str], foreign: frozenset[str]) -> Sources:
    return Sources(own, foreign)


def _files_of(package: str) -> Iterator[tuple[str, str]]:
    """Each file's name in the package, and its path."""
    spec = importlib.util.find_spec(package)
    if spec and spec.submodule_search_locations is None and spec.has_location and spec.origin:
        yield os.path.basename(spec.origin), spec.origin
    for root in (spec and spec.submodule_search_locations) or ():
        for folder, folders, names in os.walk(root, followlinks=True):
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__pyc")))
            for name in sorted(name for name in names if not name.startswith(".")):
                yield f"{package}{folder[len(root) :]}/{name}", f"{folder}/{name}"


def _imports_in(source: bytes) -> Iterator[str]:
    for one, several in _IMPORT.findall(source):
        yield from (n.decode() for n in re.findall(rb"(?:^|,)\s*(\w+)", one or several))


def module_parts(module: Module) -> list[str | bytes]:
    """The text, and the bits of each NaN, which the text leaves out."""
    text = print_module(module)
    attrs = [tuple(op.attrs.values()) for op in module.walk()] if "nan" in text else []
    return [text, b"".join(_nans(tuple(attrs)))]


def _nans(value: Any) -> Iterator[bytes]:
    if isinstance(value, tuple):
        for item in value:
            yield from _nans(item)
    elif isinstance(value, float) and math.isnan(value):
        yield struct.pack("d", value)
