"""Do Python's work during one long call into LLVM, which does not hold the GIL."""

import contextlib
import threading
from collections.abc import Callable


def overlapped[A, B](call: Callable[[], A], work: Callable[[], B]) -> tuple[A, B]:
    """`call` runs here, and `work`, which must not use LLVM, on a thread that ends with it.

    If `work` fails there, or no thread can start, it runs here afterwards.
    """
    done: list[B] = []
    calling = threading.Event()

    def attempt() -> None:
        calling.wait()  # or it would keep the GIL from the call for a whole time slice
        with contextlib.suppress(Exception):
            done.append(work())

    helper = threading.Thread(target=attempt, name="stepwell-overlap")
    try:
        with contextlib.suppress(RuntimeError):
            helper.start()
        calling.set()
        result = call()
    finally:
        calling.set()
        if helper.is_alive():
            helper.join()
    return result, done[0] if done else work()
