"""Keep Python's garbage collector out of a compile, which makes many objects that die together."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

RARELY = 200_000
"""New objects between two collections."""

_MANY_MODULES = 50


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


def collect_while_waiting() -> None:
    """For a compile with time to spare: do the collection that would follow it."""
    if gc.isenabled() and gc.get_threshold()[0] == RARELY:
        gc.collect(0)


@contextmanager
def importing() -> Iterator[None]:
    """For a block that may load the plugins, whose objects last as long as the process.

    Freezing and thawing makes them old at once, which spares them two collections.
    """
    known = len(sys.modules)
    with collecting_rarely():
        yield
        if len(sys.modules) > known + _MANY_MODULES and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
