"""Turn results into the arrays of the library that the arguments came from."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from stepwell_gpu.dlpack import DeviceArray

_makers: dict[type, Callable[[DeviceArray], Any]] = {}


def maker_like(array: Any) -> Callable[[DeviceArray], Any]:
    """The `from_dlpack` of an array's library. Without one, results stay `DeviceArray`s."""
    if (kind := type(array)) not in _makers:
        if hasattr(array, "__array_namespace__"):
            homes = [array.__array_namespace__()]
        else:
            homes = [sys.modules.get(base.__module__.partition(".")[0]) for base in kind.__mro__]
        found = (getattr(home, "from_dlpack", None) for home in homes)
        _makers[kind] = next(filter(None, found), lambda result: result)
    return _makers[kind]


def only_wraps(make: Callable[[DeviceArray], Any]) -> bool:
    """Whether a `from_dlpack` is known not to read the elements, which then need not be ready.

    JAX's copies views and narrows 64-bit elements, on a stream of its own.
    """
    return str(getattr(make, "__module__", "")).partition(".")[0] in ("cupy", "torch")
