"""Python's built-in functions, rounding, and NumPy's scalar types."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stepwell import Value, active
from stepwell_affine import algebra
from stepwell_arith import axioms as arith
from stepwell_arith.complexes import parts
from stepwell_arith.types import STORED
from stepwell_numpy import creation, operators, ufuncs
from stepwell_numpy.complex_support import holds_complex
from stepwell_numpy.constants import computed
from stepwell_numpy.control import either, over_options
from stepwell_numpy.failures import attempt, ensure, fail
from stepwell_numpy.installed import FrozenDict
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
from stepwell_numpy.library_calls import Row
from stepwell_numpy.lists import as_arrays
from stepwell_numpy.objects import has_special, played_type, special
from stepwell_numpy.operands import as_array, is_listed
from stepwell_numpy.prelude import NOTHING, extreme
from stepwell_numpy.prelude_tables import Set
from stepwell_numpy.python_complex import as_complex
from stepwell_numpy.python_numbers import as_float, exact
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
        items = items_of(given)
        exact("sub", algebra.maximum(items.stop, items.start), items.start)
        return number_of(items.length)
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
    if not isinstance(given, tuple | list | dict | FrozenDict | str | bytes | range):
        refuse(f"len() of a {type(given).__name__} is not supported")
    return number_of(length_of(given))


@implements(divmod)
def quotient_and_remainder(a: Any, b: Any) -> tuple[Any, Any]:
    return operators.binary(operator.floordiv, a, b), operators.binary(operator.mod, a, b)


def _combined(action: Callable[..., Any], iterable: Any, start: Any) -> Any:
    return fold(iterable, start, lambda total, item: operators.binary(action, total, item()))


_NOTHING_LOST = (0.0, 0.0)
_COMPENSATED = {float: (bool, int, float), complex: (bool, int, float, complex, np.float64)}
"""For each type of running total, the items that Python adds to it with their rounding."""


def _parts_of_number(number: Any) -> list[Value]:
    return [*parts(as_complex(number))] if python_type(number) is complex else [as_float(number)]


def _number_from(pieces: Sequence[Value]) -> Any:
    return number_of(arith.complex_(*pieces) if pieces[1:] else pieces[0])


def _compensated_step(total: Any, lost: Any, item: Any) -> tuple[Any, Any]:
    if python_type(item) not in _COMPENSATED.get(python_type(total), ()):
        return operators.binary(operator.add, _with_lost(total, lost), item), _NOTHING_LOST
    sums, losses = _parts_of_number(total), [*map(as_float, lost)]
    for at, b in enumerate(_parts_of_number(item)):
        a, sums[at] = sums[at], sums[at] + b
        losses[at] += arith.select(abs(a) >= abs(b), a - sums[at] + b, b - sums[at] + a)
    return _number_from(sums), tuple(
        number_of(each) if each.constant is None else each.constant for each in losses
    )


def _with_lost(total: Any, lost: Any) -> Any:
    if python_type(total) not in _COMPENSATED:
        return total
    pairs = zip(_parts_of_number(total), map(as_float, lost), strict=False)
    return _number_from([arith.select(b.ne(0.0) & (abs(b) < math.inf), a + b, a) for a, b in pairs])


@implements(sum)
def add_up(iterable: Any, start: Any = 0) -> Any:
    """Python makes up for rounding as long as it adds its own floats or complex numbers."""

    def step(state: Any, item: Any) -> Any:
        return over_options(_compensated_step, *state, item())

    return over_options(_with_lost, *fold(iterable, (start, _NOTHING_LOST), step))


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
