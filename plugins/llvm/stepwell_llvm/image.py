"""A compiled function as bytes: its object code, and what Python must know to link and call it."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

ENTRY = "stepwell_entry"


class Image(NamedTuple):
    objects: Sequence[bytes]
    failures: Sequence[Sequence[str]]
    """The error and the message of each status."""
    sites: Sequence[Any]
    """The places where it calls Python."""

    def to_bytes(self) -> bytes:
        header = [[len(code) for code in self.objects], *self[1:]]
        return b"".join([json.dumps(header).encode(), b"\n", *self.objects])

    @staticmethod
    def from_bytes(data: bytes) -> Image:
        header, _, code = data.partition(b"\n")
        sizes, *rest = json.loads(header)
        ends = itertools.pairwise([0, *itertools.accumulate(sizes)])
        return Image([code[start:stop] for start, stop in ends], *rest)
