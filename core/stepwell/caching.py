"""What a compiler keeps in the cache, and under which key."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from types import ModuleType

import numpy as np

from stepwell import registry
from stepwell.backend import CachingBackend, Remember
from stepwell.cache import RECENT, DiskCache, digest
from stepwell.fingerprint import Sources, sources_of


class CodeCache(Remember):
    """The cache as one compile sees it: every key also covers the backend and the plugins."""

    def __init__(self, backend: CachingBackend) -> None:
        self.backend, self.disk = backend, DiskCache.of_user()
        self._checked_with = 0

    @cached_property
    def sources(self) -> Sources | None:
        return _sources(self.backend)

    def __call__(self, parts: Sequence[str | bytes], build: Callable[[], bytes]) -> bytes:
        if (data := self.find(parts)) is None:
            data = build()
            if key := self._key(parts):
                if self._runs_its_sources():
                    self.disk.write(key, data)
                RECENT.write(key, data)
        return data

    def find(self, parts: Sequence[str | bytes]) -> bytes | None:
        # The first key takes long to make. With nothing to find, it can wait for a better time.
        key = self._key(parts) if RECENT.entries or not self.disk.is_empty() else None
        data = RECENT.read(key) or self.disk.read(key) if key else None
        if key and data is not None:
            RECENT.write(key, data)
        return data

    def get_ready(self) -> None:
        self._runs_its_sources()

    def _runs_its_sources(self) -> bool:
        """A module that was imported late may be newer than the digest."""
        modules = len(sys.modules)
        if self._checked_with != modules and self.sources and self.sources.are_unchanged():
            self._checked_with = modules
        return self._checked_with == modules

    def _key(self, parts: Sequence[str | bytes]) -> str | None:
        if self.sources is None or self.sources.digest is None:
            return None
        backend = self.backend
        given = backend.registry.contributions("stepwell_cache_key")
        compiler = [self.sources.digest, np.__version__, repr(sorted(given.items()))]
        machine = [type(backend).__qualname__, backend.identity, repr(backend.target)]
        return digest([*compiler, *machine, *parts])


def _sources(backend: CachingBackend) -> Sources | None:
    """None if a plugin was made on the spot, so that no file says what it does."""
    plugins, points = backend.registry.plugins, registry.installed(registry.PLUGINS)
    if not all(name in points and _is_importable(plugin) for name, plugin in plugins.items()):
        return None
    used = [points[name] for name in plugins]
    ours = registry.own_distributions()
    own = {"stepwell", *(_package(point.module) for point in used if point.dist in ours)}
    modules = [type(backend).__module__, *(point.module for point in used)]
    return sources_of(frozenset(own), frozenset(map(_package, modules)) - own)


def _is_importable(plugin: object) -> bool:
    return isinstance(plugin, ModuleType | type)


def _package(module: str) -> str:
    return module.partition(".")[0]
