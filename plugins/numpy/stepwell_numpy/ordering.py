"""What compiled code calls for `np.sort` and `np.median`: NumPy's own kernels, with less Python."""

from __future__ import annotations

from typing import Any

import numpy as np


def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    if type(a) is not np.ndarray or axis is None or kind is not None or stable is not None:
        return np.sort(a, axis, kind, stable=stable)
    ordered = a.copy("K")
    ordered.sort(axis)
    return ordered


def median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    """NumPy partitions at up to three places, which takes several times as long as at one."""
    is_real = type(a) is np.ndarray and a.size and a.dtype.char not in "eFD"
    is_line = is_real and (axis is None or (type(axis) is int and -a.ndim <= axis < a.ndim <= 2))
    if not is_line or keepdims:
        return np.median(a, axis, keepdims=keepdims)
    lines = a.flatten("K") if axis is None else a.swapaxes(axis, -1).copy()
    half, is_odd = divmod(lines.shape[-1], 2)
    lines.partition(half)
    zero = a.dtype.type(0) if a.dtype.kind == "f" else np.float64(0)  # a sum starts from it
    middle = zero + lines[..., half]
    if not is_odd:
        middle = (middle + np.maximum.reduce(lines[..., :half], -1)) / 2
    if a.dtype.kind != "f":
        return middle
    greatest = np.maximum.reduce(lines[..., half:], -1)
    return np.where(greatest == greatest, middle, greatest)[()]
