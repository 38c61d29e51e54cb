"""What is left to NumPy with no row of its own, so that its extents are known only at run time.

That is the functions below, and any call of a compiled function that the compiler refuses.
"""

from __future__ import annotations

import cmath
from collections.abc import Callable
from inspect import signature
from types import FunctionType
from typing import Any

import numpy as np

from stepwell import CompileError
from stepwell_numpy.failures import MISUSE
from stepwell_numpy.library_calls import Row
from stepwell_numpy.scans import delivered
from stepwell_numpy.table import call_checked, implements
from stepwell_numpy.trace import NeedsConstant, Untracked, current, refuse
from stepwell_numpy.values import Array, python_type

_BY_MODULE = {
    np: """array_equiv choose cumulative_prod cumulative_sum fix
        histogram2d histogram_bin_edges iscomplex isneginf isposinf isreal matvec packbits polyadd
        polyder polyint polysub
        polymul histogramdd broadcast_shapes resize sort_complex unpackbits vecmat""",
    np.linalg: "cross matmul matrix_norm multi_dot outer tensordot trace vector_norm",
}
_SAMPLES: dict[Any, dict[str, Any]] = {
    np.histogram2d: {"bins": 2},
    np.histogramdd: {"bins": 2},
    np.choose: {"a": 0},
}
CMATH = """acos acosh asin asinh atan atanh cos cosh isclose isfinite isinf isnan log10 polar rect
    sin sinh tan tanh"""
_POLYNOMIAL = ("val", "val2d", "fit", "gauss", "der", "int", "vander")
_MAY_GIVE_VIEWS = ("ravel", "reshape", "asarray", "asanyarray", "astype", "array")
METHODS = ("choose", "compress")


def left_to_numpy(function: Any, name: str = "") -> Callable[..., Any]:
    return Row(samples=_SAMPLES.get(function, {}), is_strict=True).of(function, name)


for _module, _names in _BY_MODULE.items():
    for _name in _names.split():
        implements(getattr(_module, _name))(left_to_numpy(getattr(_module, _name)))


for _name in CMATH.split():
    implements(getattr(cmath, _name))(Row(samples={"z": 2}).of(getattr(cmath, _name)))


def method_left_to_numpy(name: str) -> Callable[..., Any]:
    def call(receiver: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(receiver, name)(*args, **kwargs)

    return left_to_numpy(call, f"numpy.ndarray.{name}")


for _name in METHODS:
    implements(method=_name)(method_left_to_numpy(_name))


def builder_of(callee: Any) -> Callable[..., Any] | None:
    """For any library's ufuncs, whose inputs' dtypes settle the rest, and for `np.polynomial`."""
    if isinstance(callee, np.ufunc):
        return left_to_numpy(callee)
    is_polynomial = isinstance(callee, FunctionType) and callee.__name__.endswith(_POLYNOMIAL)
    if is_polynomial and callee.__module__.startswith("numpy.polynomial."):
        return Row(samples={"deg": 1}, is_strict=True).of(callee)
    return None


def _into(out: Array, result: Any) -> Any:
    if not isinstance(result, Array) or (result.dtype, result.ndim) != (out.dtype, out.ndim):
        refuse("`out` must have the dtype and the rank of the result", "assign the result to it")
    return delivered(out, result)


def _compiled(name: str, build: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A builder is written for the arguments that NumPy documents. NumPy judges any others."""
    try:
        return call_checked(name, build, args, kwargs)
    except MISUSE as error:
        kinds = ", ".join(python_type(each).__name__ for each in (*args, *kwargs.values()))
        refuse(f"{name} cannot be compiled with these arguments ({kinds}): {error}")


def compiled_or_called(
    name: str, build: Callable[..., Any], fallback: Callable[[], Any], args: Any, kwargs: Any
) -> Any:
    """If NumPy cannot be called either, the reason given is the compiler's."""
    if isinstance(out := kwargs.get("out"), Array) and "out" not in signature(build).parameters:
        rest = {key: value for key, value in kwargs.items() if key != "out"}
        return _into(out, compiled_or_called(name, build, fallback, args, rest))
    try:
        return _compiled(name, build, args, kwargs)
    except Untracked:
        raise
    except CompileError as error:
        needed = getattr(error, "value", None)
        if isinstance(error, NeedsConstant) and not (
            needed is not None and current().depends_on_arrays(needed)
        ):
            raise  # unrolling may give it
        if name.rpartition(".")[2] in _MAY_GIVE_VIEWS:
            raise
        refusal = error
    try:
        return fallback()(*args, **kwargs)
    except (NeedsConstant, Untracked):
        if isinstance(refusal, NeedsConstant):
            raise refusal from None
        raise
    except CompileError:
        raise refusal from None
