"""The text of source files, also of those that came from another process with a function."""

import linecache
from collections.abc import Iterator
from typing import Any

_MOST_VERSIONS = 16
_received: dict[str, list[str]] = {}


def receive_source(file: str, texts: list[str]) -> None:
    _received[file] = list(dict.fromkeys([*texts, *_received.get(file, ())]))[:_MOST_VERSIONS]


def texts_of(file: str, namespace: dict[str, Any]) -> Iterator[str]:
    """Each text that goes by this name. A frontend must check which one a function came from."""
    yield "".join(linecache.getlines(file, namespace))
    yield from _received.get(file, ())
