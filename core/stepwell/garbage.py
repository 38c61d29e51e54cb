"""Keep Python's garbage collector out of a compile, which makes many objects that die together."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

RARELY = 200_000
"""New objects between two collections."""


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Of blocks that nest or run on several threads, the first one puts the setting back."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < RARELY:
        yield
        return
    gc.set_threshold(RARELY, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)
