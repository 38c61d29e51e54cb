"""Do Python's work during calls into LLVM, which do not hold the GIL."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any


def overlapped[A, B](work: Callable[[], A], calls: Callable[[], B]) -> tuple[A, B]:
    """`work` runs here, and `calls` on a thread that ends with it, or here if none can start.

    `calls` must not take `COMPILING`, and must be few: each may then wait 5 ms for the GIL.
    """
    outcome: list[Any] = []
    pending = [calls]

    def attempt() -> None:
        try:
            outcome.append(pending.pop()())
        except BaseException as error:
            outcome.append(error)

    helper = threading.Thread(target=attempt, name="stepwell-overlap")
    try:
        with contextlib.suppress(RuntimeError):
            helper.start()
        result = work()
    except BaseException:
        pending.clear()  # for a thread that is too young to be joined
        raise
    finally:
        _join(helper)
    if not outcome:
        return result, calls()
    if isinstance(outcome[0], BaseException):
        raise outcome.pop()
    return result, outcome[0]


def _join(helper: threading.Thread) -> None:
    """Even a signal's exception waits, as the caller would free what LLVM is working on."""
    try:
        if helper.is_alive():
            helper.join()
    except BaseException:
        _join(helper)
        raise
