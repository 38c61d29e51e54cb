"""The compile cache: bytes by key, in files that only their owner can have written.

Whatever goes wrong with the files is a miss. Processes share a folder with no lock, since an entry
appears whole or not at all, and equal keys hold equally good code.
"""

from __future__ import annotations

__lazy_modules__ = ["platformdirs"]  # needless if the environment names the folder

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import platformdirs

from stepwell.errors import ConfigError

MIB = 1 << 20
DEFAULT_MIB = 256
MOST_REMEMBERED_BYTES = 4 * MIB

_BLOCK = 4096  # the least room that a file takes
_SEAL = hashlib.sha256().digest_size
_OURS = re.compile(r"[0-9a-f]{64}\.(swc|[0-9a-f]{16}\.part)")
_LEDGER = "stepwell.usage"


def digest(parts: Iterable[str | bytes]) -> str:
    """A key that differs if any part does, or where one ends."""
    whole = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        whole.update(b"%d:" % len(data))
        whole.update(data)
    return whole.hexdigest()


class Stored(NamedTuple):
    last_used: int
    size: int
    path: str


class DiskCache(NamedTuple):
    """At most `limit` bytes in `folder`. The entries that were used longest ago make room."""

    folder: Path
    limit: int

    @staticmethod
    def of_user() -> DiskCache:
        size = os.environ.get("STEPWELL_CACHE_SIZE") or str(DEFAULT_MIB)
        if not re.fullmatch("[0-9]{1,9}", size):
            raise ConfigError(f"STEPWELL_CACHE_SIZE must be a whole number of MiB, not {size!r}")
        folder = os.path.expanduser(os.environ.get("STEPWELL_CACHE_DIR", ""))
        return DiskCache(Path(folder or _usual_folder()), int(size) * MIB)

    def is_empty(self) -> bool:
        with contextlib.suppress(OSError), os.scandir(self.folder) as listed:
            return next(listed, None) is None
        return not os.path.exists(self.folder)

    def read(self, key: str) -> bytes | None:
        try:
            with open(self.folder / f"{key}.swc", "rb", opener=_open_plainly) as file:
                found = os.fstat(file.fileno())
                if not _is_private(found) or found.st_size > self.limit:
                    return None
                seal, data = file.read(_SEAL), file.read()
                with contextlib.suppress(OSError):  # a read-only cache still serves
                    os.utime(file.fileno())
        except OSError:
            return None
        return data if seal == _seal(key, data) else None

    def write(self, key: str, data: bytes) -> None:
        size = _on_disk(_SEAL + len(data))
        if size > self.limit // 4:
            return
        part = self.folder / f"{key}.{os.urandom(8).hex()}.part"
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._make_room(size)
            with open(part, "xb", opener=_open_plainly) as file:
                file.write(_seal(key, data) + data)
            os.replace(part, self.folder / f"{key}.swc")
        except OSError:
            pass
        finally:
            with contextlib.suppress(OSError):
                part.unlink()

    def _make_room(self, size: int) -> None:
        """The ledger has a byte for each block in use, so that a write need not list the folder."""
        with open(self.folder / _LEDGER, "ab", buffering=0, opener=_open_plainly) as ledger:
            ledger.write(bytes(size // _BLOCK))
            if size < ledger.tell() * _BLOCK <= self.limit:
                return
            files = sorted(self.files(), reverse=True)
            used = sum(each.size for each in files)
            while used > self.limit * 3 // 4:
                _, freed, path = files.pop()
                Path(path).unlink(missing_ok=True)
                used -= freed
            ledger.truncate((used + size) // _BLOCK)

    def files(self) -> list[Stored]:
        """The entries, and any parts of one that a killed process left. Nothing else is touched."""
        found = []
        with contextlib.suppress(FileNotFoundError), os.scandir(self.folder) as listed:
            for each in listed:
                with contextlib.suppress(FileNotFoundError):
                    if _OURS.fullmatch(each.name) and not each.is_dir(follow_symlinks=False):
                        info = each.stat(follow_symlinks=False)
                        found.append(Stored(info.st_mtime_ns, _on_disk(info.st_size), each.path))
        return found

    def clear(self) -> None:
        for path in (*(Path(each.path) for each in self.files()), self.folder / _LEDGER):
            path.unlink(missing_ok=True)


def _usual_folder() -> str:
    """For a user with no home, a place where nothing can be stored."""
    with contextlib.suppress(RuntimeError, KeyError):
        if os.path.isabs(folder := platformdirs.user_cache_dir("stepwell", appauthor=False)):
            return folder
    return os.devnull


def _open_plainly(path: str, flags: int) -> int:
    """Neither follow a link nor wait on a pipe that stands where a file should."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def _is_private(file: os.stat_result) -> bool:
    is_shared = file.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(file.st_mode) and file.st_uid == os.geteuid() and not is_shared


def _seal(key: str, data: bytes) -> bytes:
    return bytes.fromhex(digest([key, data]))


def _on_disk(size: int) -> int:
    return max(-(-size // _BLOCK), 1) * _BLOCK


class MemoryCache:
    """The entries that this process used last, which serve even if no folder can be written."""

    def __init__(self) -> None:
        self.entries: dict[str, bytes] = {}

    def read(self, key: str) -> bytes | None:
        return self.entries.get(key)

    def write(self, key: str, data: bytes) -> None:
        self.entries.pop(key, None)
        self.entries[key] = data
        while sum(map(len, self.entries.values())) > MOST_REMEMBERED_BYTES:
            del self.entries[next(iter(self.entries))]


RECENT = MemoryCache()
