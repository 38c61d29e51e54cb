"""What the installed NumPy and Python do, where their releases differ."""

from __future__ import annotations

import builtins
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np


class _Missing:
    """Stands for what an older Python lacks."""


FrozenDict: Any = getattr(builtins, "frozendict", _Missing)
LazyImport: Any = getattr(types, "LazyImportType", _Missing)
PLACEHOLDER = getattr(functools, "Placeholder", _Missing)
_FORMAT = getattr(getattr(inspect, "Format", None), "STRING", None)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Of a user's function, whose annotations may name what only a type checker imports."""
    options: Any = {"annotation_format": _FORMAT} if _FORMAT else {}
    return inspect.signature(function, **options)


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
