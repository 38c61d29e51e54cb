"""What a compiler keeps in the cache, and under which key."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType

import numpy as np

from stepwell import registry
from stepwell.backend import CachingBackend
from stepwell.cache import RECENT, DiskCache, digest
from stepwell.fingerprint import Sources, sources_of


class CodeCache:
    """The cache as one backend sees it: every key also covers it and the plugins."""

    def __init__(self, backend: CachingBackend) -> None:
        self.backend, self.sources = backend, _sources(backend)

    def remember(self, parts: Sequence[str | bytes], build: Callable[[], bytes]) -> bytes:
        """What `build` gives, or gave earlier for the same parts."""
        if self.sources is None or self.sources.digest is None:
            return build()
        backend = self.backend
        given = backend.registry.contributions("stepwell_cache_key")
        compiler = [self.sources.digest, np.__version__, repr(sorted(given.items()))]
        machine = [type(backend).__qualname__, backend.identity, repr(backend.target)]
        key, disk = digest([*compiler, *machine, *parts]), DiskCache.of_user()
        if (data := RECENT.read(key) or disk.read(key)) is None:
            data = build()
            if self.sources.are_unchanged():  # else a module that was imported late may be newer
                disk.write(key, data)
        RECENT.write(key, data)
        return data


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
