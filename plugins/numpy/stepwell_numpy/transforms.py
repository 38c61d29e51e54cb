"""What compiled code calls for plain Fourier transforms: NumPy's own kernels, with less Python.

The kernels are not public. A NumPy that lacks them gets calls to its public functions.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

_KERNELS: Any = getattr(np.fft, "_pocketfft_umath", None)
_WHOLE = "?bBhHiIqQ"
_COMPLEX = {np.dtype(code): np.result_type(code, 1j) for code in f"{_WHOLE}fdFD"}
_REAL = {np.dtype(whole): np.dtype(whole.lower()) for whole in "FD"}


def _transform(a: Any, n: int) -> Any:
    return _KERNELS.fft(a, 1, out=np.empty_like(a, _COMPLEX[a.dtype]))


def _inverse(a: Any, n: int) -> Any:
    out = np.empty_like(a, _COMPLEX[a.dtype])
    return _KERNELS.ifft(a, _REAL[out.dtype].type(1) / n, out=out)


def _from_real(a: Any, n: int) -> Any:
    out = np.empty_like(a, _COMPLEX[a.dtype], shape=(*a.shape[:-1], n // 2 + 1))
    return (_KERNELS.rfft_n_odd if n % 2 else _KERNELS.rfft_n_even)(a, 1, out=out)


def _to_real(a: Any, n: int) -> Any:
    out = np.empty_like(a, _REAL[a.dtype], shape=(*a.shape[:-1], length := 2 * n - 2))
    return _KERNELS.irfft(a, out.dtype.type(1) / length, out=out)


def _quicker(public: Any, direct: Callable[[Any, int], Any], codes: str) -> Any:
    dtypes = frozenset(map(np.dtype, codes))

    @functools.wraps(public)
    def call(a: Any, *args: Any, **kwargs: Any) -> Any:
        is_plain = not (args or kwargs) and type(a) is np.ndarray and a.dtype in dtypes
        if is_plain and a.ndim and (n := a.shape[-1]) > 1:
            return direct(a, n)
        return public(a, *args, **kwargs)

    return call


_WAYS = [
    (np.fft.fft, _transform, f"{_WHOLE}fdFD"),
    (np.fft.ifft, _inverse, f"{_WHOLE}fdFD"),
    (np.fft.rfft, _from_real, f"{_WHOLE}fd"),
    (np.fft.irfft, _to_real, "FD"),
]
QUICKER = {way[0]: _quicker(*way) for way in _WAYS if _KERNELS}
