"""Python's built-in functions, the `math` module and NumPy's scalar types."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stepwell import BOOL, Value, active
from stepwell_affine import algebra
from stepwell_arith import axioms as arith
from stepwell_arith.types import F64, STORED
from stepwell_numpy import creation, operators, ufuncs
from stepwell_numpy.complex_support import holds_complex
from stepwell_numpy.constants import computed
from stepwell_numpy.control import either, over_options
from stepwell_numpy.failures import attempt, ensure, fail
from stepwell_numpy.iteration import (
    Generator,
    Range,
    collected,
    fold,
    items_of,
    iterable_of,
    length_of,
    unrolled,
)
from stepwell_numpy.kernels import KERNELS
from stepwell_numpy.library_calls import Row
from stepwell_numpy.lists import as_arrays
from stepwell_numpy.objects import has_special, played_type, special
from stepwell_numpy.operands import as_array, is_listed
from stepwell_numpy.prelude import NOTHING, extreme
from stepwell_numpy.prelude_collections import Set
from stepwell_numpy.python_numbers import as_float, float_power
from stepwell_numpy.scalars import (
    as_element,
    as_index,
    as_scalar,
    element_of,
    number_of,
    to_int_checked,
    truth,
)
from stepwell_numpy.table import call_if_taken, implements, traced
from stepwell_numpy.trace import refuse
from stepwell_numpy.values import PYTHON_NUMBERS, Array, Scalar, Symbolic, is_constant, python_type

implements(slice)(lambda *args: attempt(slice, *args))
implements(bool)(lambda x=False: operators.condition(x))
implements(abs)(partial(operators.unary, operator.abs))
implements(pow)(
    lambda base, exp, mod=None: (
        operators.binary(operator.pow, base, exp)
        if mod is None
        else Row().of(pow, "pow")(base, exp, mod)
    )
)
implements(tuple)(lambda items=(): tuple(unrolled(items)))
implements(list)(lambda items=(): collected(items))
implements(type)(lambda x: played_type(x))
implements(isinstance)(lambda x, kinds: attempt(issubclass, played_type(x), kinds))
implements(np.isscalar)(
    lambda x: np.isscalar(x) if is_constant(x) else isinstance(x, Scalar) or python_type(x) is str
)


def folding(function: Callable[..., Any], build: Callable[..., Any]) -> None:
    """Register a function of numbers, which runs as it is on constants."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_constant((args, kwargs)):
            return computed(function, *args, **kwargs)
        checked = partial(call_if_taken, function.__name__, build)
        return over_options(checked, *as_arrays((args, kwargs)))

    implements(function)(call)


def single(given: Any) -> Any:
    if isinstance(given, Array) and given.ndim:
        fail(TypeError, "only 0-dimensional arrays can be converted to Python scalars")
    return as_scalar(given)


def to_python_int(given: Any) -> Any:
    number = single(given)
    is_whole = python_type(given) not in (complex, np.ndarray) or not holds_complex(given)
    ensure(is_whole, TypeError, "a real number is required, not 'complex'")
    return number if python_type(number) is int else number_of(to_int_checked(element_of(number)))


folding(int, to_python_int)
folding(float, lambda given: number_of(as_float(single(given))))


@implements(method="item")
def item(a: Any) -> Any:
    array = as_array(a)
    ensure(array.count.eq(1), ValueError, "can only convert an array of size 1 to a Python scalar")
    number = as_scalar(array)
    if array.dtype.kind == "c":
        return number_of(as_element(number, np.dtype(complex)))
    if array.dtype.kind == "f":
        return number_of(as_float(number))
    return operators.condition(number) if array.dtype.kind == "b" else to_python_int(number)


def _to_scalar_type(kind: type, given: Any) -> Any:
    if is_listed(given) or (isinstance(given, Array) and given.ndim):
        return creation.asarray(given, kind)
    return as_scalar(Scalar(kind, as_element(given, np.dtype(kind))), fold=True)


for _kind in {
    np.bool_,
    np.longlong,
    np.ulonglong,
    *(type.dtype.type for type in STORED),
}:
    implements(_kind)(partial(lambda kind, x=0: _to_scalar_type(kind, x), _kind))


@implements(len)
def length(given: Any) -> Any:
    if isinstance(given, Array) and given.ndim:
        return number_of(given.extents[0])
    if isinstance(given, Range):
        return number_of(items_of(given).length)
    if has_special(given, "__len__"):
        return special(given, "__len__")
    if (
        isinstance(given, Symbolic)
        and hasattr(python_type(given), "__len__")
        and not isinstance(given, Array)
    ):
        refuse(f"len() of this {python_type(given).__name__} is not supported")
    if isinstance(given, Generator):  # it may stand for a view of a dict
        refuse("len() of a generator or of a dict's view is not supported", "use the dict itself")
    if isinstance(given, Symbolic):
        fail(TypeError, "len() of an object that has no length")
    if not isinstance(given, tuple | list | dict | str | bytes | range):
        refuse(f"len() of a {type(given).__name__} is not supported")
    return number_of(length_of(given))


@implements(divmod)
def quotient_and_remainder(a: Any, b: Any) -> tuple[Any, Any]:
    return operators.binary(operator.floordiv, a, b), operators.binary(operator.mod, a, b)


def _combined(action: Callable[..., Any], iterable: Any, start: Any) -> Any:
    return fold(iterable, start, lambda total, item: operators.binary(action, total, item()))


def _compensated_step(total: Any, lost: Any, item: Any) -> tuple[Any, Any]:
    kinds = {python_type(total), python_type(item)}
    if kinds != {float}:
        is_still_float = python_type(total) is float and kinds <= {float, int, bool}
        total, lost = (total, lost) if is_still_float else (_with_lost(total, lost), 0.0)
        return operators.binary(operator.add, total, item), lost
    a, b = as_float(total), as_float(item)
    rounding = arith.select(abs(a) >= abs(b), a - (a + b) + b, b - (a + b) + a)
    return number_of(a + b), number_of(as_float(lost) + rounding)


def _with_lost(total: Any, lost: Any) -> Any:
    if python_type(total) is not float:
        return total
    a, b = as_float(total), as_float(lost)
    return number_of(arith.select(b.ne(0.0) & (abs(b) < math.inf), a + b, a))


@implements(sum)
def add_up(iterable: Any, start: Any = 0) -> Any:
    """From version 3.12, Python makes up for rounding as long as it adds its own floats."""
    if sys.version_info < (3, 12):
        return _combined(operator.add, iterable, start)

    def step(state: Any, item: Any) -> Any:
        return over_options(_compensated_step, *state, item())

    return over_options(_with_lost, *fold(iterable, (start, 0.0), step))


implements(math.prod)(lambda iterable, *, start=1: _combined(operator.mul, iterable, start))


def _extreme(beats: Callable[..., Any], *args: Any, key: Any = None, default: Any = NOTHING) -> Any:
    """A later item wins only if it compares as better, which is Python's rule for NaN."""

    def better(best: Any, x: Any) -> Any:
        if python_type(best) is python_type(x) is int and not is_constant((best, x)):
            pick = algebra.minimum if beats is operator.lt else algebra.maximum
            return number_of(pick(as_index(best), as_index(x)))
        wins = operators.condition(operators.binary(beats, x, best))
        return either(truth(wins), lambda: x, lambda: best)

    ensure(bool(args), TypeError, "expected at least 1 argument, got 0")
    ensure(len(args) == 1 or default is NOTHING, TypeError, "a default needs a single iterable")
    if python_type(args[0]) is Set and len(args) == 1 and key is None:
        args = (special(args[0], "unordered"),)
    given = iterable_of(args[0]) if len(args) == 1 else args
    if key is not None or default is not NOTHING or isinstance(given, Generator):
        return traced(extreme)(beats, given, key, default)
    items = items_of(given)
    ensure(items.stop > items.start, ValueError, "the sequence is empty")
    first = items.item(items.start)
    rest = replace(items, start=items.start + 1, is_spent=False, home=active().scope)
    return fold(rest, first, lambda best, item: over_options(better, best, item()))


implements(min)(partial(_extreme, operator.lt))
implements(max)(partial(_extreme, operator.gt))


def _finds(wanted: bool, iterable: Any) -> Any:
    """`wanted` as soon as an item has that truth. Later items are not computed."""

    def is_settled(answer: Any) -> Value:
        return truth(answer) if wanted else ~truth(answer)

    def step(answer: Any, item: Any) -> Any:
        return either(is_settled(answer), lambda: wanted, lambda: operators.condition(item()))

    return fold(iterable, not wanted, step, is_settled)


implements(any)(partial(_finds, True))
implements(all)(partial(_finds, False))


def _rounded(rounding: Callable[[Value], Value], given: Any) -> Any:
    number = as_scalar(single(given))
    element = as_float(given) if holds_complex(number) else element_of(number)
    return number_of(to_int_checked(rounding(element) if number.dtype.kind in "fc" else element))


def _round(number: Any, ndigits: Any = None) -> Any:
    if python_type(number) in (np.ndarray, np.bool_):
        fail(TypeError, "the type doesn't define a __round__ method")
    ensure(not holds_complex(number), TypeError, "a complex number cannot be rounded")
    if ndigits is None:
        return _rounded(arith.rint, number)
    if python_type(number) in PYTHON_NUMBERS:
        return Row().of(round, "round")(number, ndigits)
    return ufuncs.round_to(number, ndigits)


folding(round, _round)


def _truncated(given: Any) -> Any:
    ensure(hasattr(python_type(given), "__trunc__"), TypeError, "the type has no __trunc__ method")
    return _rounded(arith.trunc, given)


folding(math.trunc, _truncated)
for _name in ("floor", "ceil"):
    folding(getattr(math, _name), partial(_rounded, getattr(arith, _name)))


def _on_floats(name: str, overflow: type[Exception] | None, *args: Any) -> Any:
    """A `math` function. Unlike the ufunc, it raises where it would make a NaN or an infinity."""
    ufunc = getattr(np, name)
    if len(args) != ufunc.nin:
        return Row().of(getattr(math, name))(*args)
    operands = [as_float(single(arg)) for arg in args]
    result = KERNELS[ufunc](*operands)
    if result.type is F64 and overflow is not None:
        is_number = is_finite = arith.constant(True, BOOL)
        for x in operands:
            is_number, is_finite = is_number & x.eq(x), is_finite & (abs(x) < math.inf)
        ensure(result.eq(result) | ~is_number, ValueError, "math domain error")
        message = "math range error" if overflow is OverflowError else "math domain error"
        ensure(abs(result).ne(math.inf) | ~is_finite, overflow, message)
    return number_of(result)


_MATH: dict[type[Exception] | None, str] = {
    OverflowError: "exp exp2 expm1 sinh cosh",
    ValueError: "sqrt log2 log10 log1p sin cos tan asin acos acosh atanh fmod",
    None: "atan atan2 asinh tanh cbrt hypot fabs copysign radians degrees isnan isinf isfinite",
}
for _overflow, _names in _MATH.items():
    for _name in _names.split():
        folding(getattr(math, _name), partial(_on_floats, _name, _overflow))


def _logarithm(x: Any, base: Any = None) -> Any:
    natural = _on_floats("log", ValueError, x)
    return (
        natural if base is None else operators.binary(operator.truediv, natural, _logarithm(base))
    )


_CALLED = """comb dist erf erfc factorial frexp fsum gamma isclose isqrt lcm ldexp lgamma modf
    nextafter perm remainder ulp"""
for _name in _CALLED.split():
    folding(getattr(math, _name), Row().of(getattr(math, _name)))
folding(math.log, _logarithm)
folding(math.pow, lambda x, y: number_of(float_power(as_float(x), as_float(y), ValueError)))
