"""Which functions may be given complex numbers. All others refuse them here."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from stepwell_numpy.trace import refuse
from stepwell_numpy.values import Array, python_type

_NAMES = """
    abs all any bool complex dict enumerate float isinstance len list pow reversed slice sum tuple
    type zip append extend get insert items keys pop reverse values
    complex64 complex128 angle conj conjugate imag real iscomplexobj isrealobj isscalar item
    array asanyarray asarray ascontiguousarray astype copy empty empty_like eye fill full full_like
    identity ndarray ones ones_like tri tril triu zeros zeros_like
    broadcast_to expand_dims flatten flip moveaxis ndim ravel reshape shape size squeeze swapaxes
    transpose permute_dims
    amax amin argmax argmin around clip max min round
    where count_nonzero mean norm prod reduce std var
    dot inner matmul outer tensordot vdot
    exp log phase sqrt
    fftshift gradient ifftshift
    argwhere at bincount flatnonzero nonzero put_along_axis select take take_along_axis
    array_split atleast_1d atleast_2d atleast_3d column_stack concatenate dsplit dstack hsplit
    hstack split stack vsplit vstack roll pad tile repeat meshgrid fliplr flipud rot90 copyto
    diag diagflat diagonal fill_diagonal sliding_window_view trace
    accumulate cumprod cumsum diff einsum vecdot kron convolve correlate cross polyval
    allclose array_equal isclose average nanmean nansum
    choice matrix_power partition permutation permuted shuffle sort
    as_strided broadcast_arrays diag_indices_from matrix_transpose place put putmask tolist view
    asfortranarray poly1d indices nanpercentile nanquantile percentile quantile
"""
TAKES_COMPLEX = set(_NAMES.split())
"""By the last part of the name. A ufunc needs an entry in `COMPLEX_KERNELS` instead."""

_DTYPE_NAMES = ("complex", "complex64", "complex128", "c8", "c16", "cdouble", "csingle")


def holds_complex(given: Any) -> bool:
    """Whether it is, or has inside it, a complex number, array or dtype."""
    if isinstance(given, tuple | list):
        return any(map(holds_complex, given))
    if isinstance(given, Array | np.dtype):
        return (given.dtype if isinstance(given, Array) else given).kind == "c"
    if isinstance(given, str):
        return given in _DTYPE_NAMES
    kind = given if isinstance(given, type) else python_type(given)
    return issubclass(kind, complex | np.complexfloating)


def refuse_complex(name: str) -> NoReturn:
    refuse(f"{name} is not supported for complex numbers", "use .real and .imag, or abs()")


def require_support(name: str, args: Any, kwargs: Any) -> None:
    short = name.rpartition(".")[2]
    if short in TAKES_COMPLEX or not holds_complex([*args, *kwargs.values()]):
        return
    if not isinstance(vars(np).get(short), np.ufunc):
        refuse_complex(name)
