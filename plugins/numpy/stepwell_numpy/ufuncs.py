"""Ufuncs, and the other element-wise functions. NumPy itself says which dtypes each one uses."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from stepwell import BOOL, Value
from stepwell.structure import unwrap
from stepwell_affine.algebra import maximum, minimum
from stepwell_affine.axioms import index
from stepwell_affine.loops import reduce_over
from stepwell_affine.ranges import GREATEST
from stepwell_arith import axioms as arith
from stepwell_arith.complexes import by_parts
from stepwell_arith.operators import convert
from stepwell_numpy import installed, memory
from stepwell_numpy.complex_kernels import COMPLEX_KERNELS, clipped
from stepwell_numpy.complex_support import refuse_complex
from stepwell_numpy.failures import attempt, ensure, fail
from stepwell_numpy.kernels import COMPARISONS, KERNELS, Kernel, kernel_of
from stepwell_numpy.operands import (
    as_array,
    dtype_of,
    elementwise,
    extents_of,
    fortran_order_of,
    is_weak,
    promotable,
    reading,
    unlisted,
)
from stepwell_numpy.scalars import (
    as_element,
    constant_int,
    element_of,
    number_of,
    scalar_of,
    within_64_bits,
)
from stepwell_numpy.table import implements
from stepwell_numpy.trace import refuse
from stepwell_numpy.values import Array, DType, Symbolic, is_constant, is_number, python_type

_OMITTED: Any = object()
_LOGICAL = (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)


def apply(
    ufunc: np.ufunc,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    """A call of a ufunc."""
    if out is Ellipsis:
        refuse("`out=...` is not supported", "call np.asarray on the result")
    is_well_formed = ufunc.nin <= len(args) <= (ufunc.nargs if out is None else ufunc.nin)
    ensure(is_well_formed, TypeError, f"wrong arguments for {ufunc.__name__}")
    operands, outs = [unlisted(arg) for arg in args[: ufunc.nin]], list(args[ufunc.nin :])
    if isinstance(out, tuple):
        ensure(len(out) == ufunc.nout, ValueError, "`out` must have one entry for each output")
    outs += out if isinstance(out, tuple) else [out] * (ufunc.nout - len(outs))
    if all(map(is_number, operands)) and where is True and all(each is None for each in outs):
        return attempt(ufunc, *operands, dtype=dtype, casting=casting)
    if any(each is not None and not isinstance(each, Array) for each in outs):
        fail(TypeError, "return arrays must be of ArrayType")
    operands, dtypes = _loop(ufunc, operands, outs, dtype, casting)
    kernel = _kernel(ufunc, operands, dtypes, where)
    if len(outs) == 1 and outs[0] is not None:
        write(outs[0], kernel, operands, dtypes, where)
        return outs[0]
    if where is not True or any(each is not None for each in outs):
        refuse(f"{ufunc.__name__} with `where`, or with `out`, needs exactly one output array")
    results = elementwise(kernel, operands, dtypes)
    return results[0] if ufunc.nout == 1 else tuple(results)


def _loop(
    ufunc: np.ufunc, operands: list[Any], outs: list[Any], dtype: Any, casting: Any
) -> tuple[list[Any], Sequence[DType]]:
    """The operands, and the dtypes that the ufunc's loop takes them in."""
    kinds = [python_type(operand) for operand in operands]
    given: list[Any] = [
        python_type(x) if is_weak(x) and ufunc not in _LOGICAL else dtype_of(x) for x in operands
    ]
    if ufunc in COMPARISONS and int in kinds and all(np.dtype(t).kind in "iu" for t in given):
        operands = [_comparable(x, other) for x, other in zip(operands, given[::-1], strict=True)]
        given = [dtype_of(operand) for operand in operands]
    given += [None if out is None else out.dtype for out in outs]
    options = {"casting": casting}
    if dtype is not None:
        options["signature"] = (None,) * ufunc.nin + (memory.dtype_from(dtype),) * ufunc.nout
    dtypes = attempt(ufunc.resolve_dtypes, tuple(given), **options)
    for each in dtypes:
        memory.type_of(each)
    return operands, dtypes[: ufunc.nin]


def _comparable(operand: Any, other: Any) -> Any:
    """An integer array may be compared with a Python int that its dtype cannot hold."""
    if python_type(operand) is not int:
        return operand
    if isinstance(operand, Symbolic):
        return scalar_of(element_of(operand))
    limits = np.iinfo(other)
    if limits.min <= operand <= limits.max:
        return np.dtype(other).type(operand)
    if within_64_bits(operand):
        return np.int64(operand)
    return np.float64(np.inf if operand > 0 else -np.inf)


def _kernel(ufunc: np.ufunc, operands: Sequence[Any], dtypes: Sequence[DType], mask: Any) -> Kernel:
    if dtypes[0].kind == "c":
        return COMPLEX_KERNELS.get(ufunc) or refuse_complex(f"np.{ufunc.__name__}")
    if dtypes[0] == np.float16 and ufunc not in (np.nextafter, np.spacing):
        return lambda *xs: unwrap(arith.in_f32(kernel_of(ufunc), *xs))
    if ufunc is not np.power:
        return kernel_of(ufunc)
    base, exponent = operands
    if dtypes[0].kind == "i" and dtype_of(exponent).kind == "i":
        message = "Integers to negative integer powers are not allowed."
        is_empty = base.count.eq(0) if isinstance(base, Array) else arith.constant(False, BOOL)
        used = exponent if mask is True else select_between(mask, exponent, 0)
        ensure(~_any_negative(used) | is_empty, ValueError, message)
    if dtypes[0].kind == "f" and not extents_of(exponent):
        # NumPy takes a square root here, which differs from a power at -0.0 and -inf.
        return lambda x, y: arith.select(y.eq(0.5), arith.sqrt(x), KERNELS[ufunc](x, y))
    return KERNELS[ufunc]


def scalar_power(base: Any, exponent: Any) -> Any:
    """`**` between scalars is C's `pow`, unless NumPy hands it to the ufunc."""
    dtype = np.result_type(promotable(base), promotable(exponent))
    if dtype in (np.float32, np.float64) and dtype in (
        dtype_of(x) for x in (base, exponent) if not is_weak(x)
    ):
        return elementwise(KERNELS[np.power], [base, exponent], [dtype, dtype])[0]
    return apply(np.power, base, exponent)


def _any_negative(given: Any) -> Value:
    if not extents_of(given):
        return element_of(given) < 0
    read, none = memory.reader(given), [arith.constant(False, BOOL)]
    return reduce_over(given.extents, none, lambda *a: a[-1] | (read(a[:-1]) < 0), arith.or_)[0]


def require_mask(given: Any) -> None:
    is_castable = not isinstance(given, Array) or given.dtype.kind == "b"
    ensure(is_castable, TypeError, "`where` must be an array of bools")


def write(
    out: Array, kernel: Kernel, operands: Sequence[Any], dtypes: Sequence[DType], mask: Any
) -> None:
    readers = [reading(x, dtype, out.extents) for x, dtype in zip(operands, dtypes, strict=True)]
    target = memory.type_of(out.dtype)

    def element(point: memory.Point) -> Value:
        return convert(kernel(*(read(point) for read in readers)), target)

    if mask is True:
        memory.store(out, element)
        return
    require_mask(mask)
    chosen, old = reading(unlisted(mask), np.dtype(bool), out.extents), memory.reader(out)
    memory.store(out, lambda point: arith.select(chosen(point), element(point), old(point)))


def outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    if installed.OUTER_IS_WEAK and (is_weak(a) or is_weak(b)):
        return apply(ufunc, a, b)
    first, second = as_array(a), as_array(b)
    steps = [*first.layout.steps, *[first.layout.standing] * second.ndim]
    ones = [index(1)] * second.ndim
    return apply(ufunc, first.view([*first.extents, *ones], steps=steps), second)


for _ufunc in KERNELS:
    implements(_ufunc)(partial(apply, _ufunc))


def select_between(condition: Any, x: Any, y: Any, /) -> Array:
    operands = [unlisted(operand) for operand in (condition, x, y)]
    dtype = memory.dtype_from(np.result_type(*map(promotable, operands[1:])))
    if installed.WHERE_WRAPS:
        operands[1:] = (_wrapping(operand, dtype) for operand in operands[1:])
    return as_array(elementwise(arith.select, operands, [np.dtype(bool), dtype, dtype])[0])


def _wrapping(operand: Any, dtype: DType) -> Any:
    if type(operand) is int:
        return attempt(lambda: np.where(True, operand, dtype.type(0))[()])
    return scalar_of(element_of(operand)) if python_type(operand) is int else operand


def conjugated(array: Array) -> Array:
    """Only to be read, as a real one is not copied."""
    return apply(np.conjugate, array) if array.dtype.kind == "c" else array


def copy_into(out: Any, source: Any) -> Any:
    """Give a result to an `out` argument, by the rules of a ufunc."""
    if dtype_of(source).kind == "c":
        return apply(np.positive, source, out=out)
    return apply(np.maximum, source, source, out=out)  # the identity, for bools too


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = _OMITTED,
    a_max: Any = _OMITTED,
    out: Any = None,
    *,
    min: Any = _OMITTED,
    max: Any = _OMITTED,
) -> Any:
    if a_min is _OMITTED and a_max is _OMITTED:
        a_min, a_max = (None if limit is _OMITTED else limit for limit in (min, max))
    elif a_min is _OMITTED or a_max is _OMITTED:
        fail(TypeError, "clip() needs both `a_min` and `a_max`, or neither")
    elif min is not _OMITTED or max is not _OMITTED:
        fail(ValueError, "clip() takes `min` and `max`, or `a_min` and `a_max`, but not both")
    return clip_method(a, a_min, a_max, out)


@implements(method="clip")
def clip_method(a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    a, limits = unlisted(a), {np.maximum: min, np.minimum: max}
    given = {ufunc: unlisted(limit) for ufunc, limit in limits.items() if limit is not None}
    dtype = np.result_type(dtype_of(a), *map(promotable, given.values()))
    result = apply(np.positive, a) if not given else a
    if dtype.kind == "c" and len(given) == 2:
        (result,), given = elementwise(clipped, [a, *given.values()], [dtype] * 3), {}
    for ufunc, limit in given.items():
        if dtype_of(a).kind in "iu" and python_type(limit) is int:
            limit = _within(limit, dtype_of(a), ufunc)
        result = apply(ufunc, result, limit, dtype=dtype)
    return result if out is None else copy_into(out, result)


def _within(limit: Any, dtype: DType, ufunc: np.ufunc) -> Any:
    """A Python int that limits nothing need not fit the dtype."""
    info = np.iinfo(dtype)
    if is_constant(limit):
        return max(limit, info.min) if ufunc is np.maximum else min(limit, info.max)
    if ufunc is np.maximum:
        return number_of(maximum(limit.value, info.min))
    return number_of(minimum(limit.value, min(info.max, GREATEST)))


@implements(np.round, np.around, method="round")
def round_to(a: Any, decimals: Any = 0) -> Any:
    a, digits = unlisted(a), constant_int(decimals, "`decimals`")
    dtype = dtype_of(a)
    if dtype.kind in "iu" and digits >= 0:
        return apply(np.positive, a)
    if dtype.kind not in "fc" or abs(digits) > 22:
        refuse(f"rounding {dtype} to {digits} decimals is not supported")
    scale = as_element(10.0 ** abs(digits), np.finfo(dtype).dtype)

    def rounded(x: Value) -> Value:
        return arith.rint(x * scale) / scale if digits >= 0 else arith.rint(x / scale) * scale

    kernel = partial(by_parts, rounded)
    if dtype.kind == "c" or not (digits and extents_of(a)):
        return elementwise(kernel, [a], [dtype])[0]
    read, order = memory.reader(a), fortran_order_of(a)
    return memory.create(a.extents, lambda point: kernel(read(point)), order)
