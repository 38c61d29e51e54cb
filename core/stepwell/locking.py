"""One thread compiles at a time. Calls to what is already compiled never wait for it."""

import os
import threading

COMPILING = threading.RLock()
"""Held while plugins load, a frontend translates or a backend builds. Python's own lock would let
only one of them run anyway. A fork waits for it, so a child never inherits half a compile."""

os.register_at_fork(
    before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release
)
