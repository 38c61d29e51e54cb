"""What the installed NumPy does, where its releases differ. Asking beats comparing versions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np


def _overflows(action: Callable[[], object]) -> bool:
    try:
        action()
    except OverflowError:
        return True
    return False


WHERE_WRAPS = not _overflows(lambda: np.where(True, 300, np.uint8(0)))
"""Whether `where` wraps a Python int that the dtype cannot hold, which a ufunc refuses."""

AT_IS_WEAK = _overflows(lambda: np.add.at(np.zeros(1, np.uint8), [0], 300))
"""Whether a Python number adapts to the array's dtype in `ufunc.at`."""

OUTER_IS_WEAK = np.add.outer(1, np.zeros(1, np.uint8)).dtype == np.uint8
"""The same for `ufunc.outer`."""

with np.errstate(all="ignore"):
    RECIPROCAL_OF_ZERO = float(np.reciprocal(np.zeros(1, complex))[0].real)
    """The real part of the reciprocal of a complex zero."""
