"""The text that a function was compiled from, also if it came from another process."""

import linecache
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

type Spot = tuple[str, int]
"""A function's qualified name and first line. cloudpickle does not keep the name of its file."""

_MOST_VERSIONS = 16
_received: dict[Spot, list[str]] = {}


def spot_of(code: CodeType) -> Spot:
    return code.co_qualname, code.co_firstlineno


def receive_sources(sources: Mapping[Spot, Sequence[str]]) -> None:
    for spot, texts in sources.items():
        _received[spot] = list(dict.fromkeys([*texts, *_received.get(spot, ())]))[:_MOST_VERSIONS]


def texts_of(code: CodeType, namespace: dict[str, Any]) -> Iterator[str]:
    """Each file that the code may have come from. A frontend must check whether it did."""
    yield "".join(linecache.getlines(code.co_filename, namespace))
    yield from _received.get(spot_of(code), ())
