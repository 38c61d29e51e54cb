"""Python's operators, subscripts and attributes, on whatever a variable may hold."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from stepwell import Value, active
from stepwell_numpy import (
    complex_parts,
    indexing,
    products,
    python_complex,
    python_numbers,
    scatters,
    selections,
    ufuncs,
)
from stepwell_numpy.complex_support import holds_complex, refuse_complex
from stepwell_numpy.constants import computed, overrides
from stepwell_numpy.control import either, on_each_option, over_options
from stepwell_numpy.iteration import unrolled
from stepwell_numpy.operands import as_array
from stepwell_numpy.scalars import (
    as_index,
    as_scalar,
    constant_int,
    element_of,
    is_integer,
    number_of,
    truth,
)
from stepwell_numpy.table import SUBSCRIPTS
from stepwell_numpy.trace import NeedsConstant, attempt, current, fail, refuse
from stepwell_numpy.values import (
    PYTHON_NUMBERS,
    Array,
    Scalar,
    Symbolic,
    is_constant,
    is_number,
    python_type,
)

Action = Callable[..., Any]

BINARY: dict[Action, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.matmul: np.matmul,
}
COMPARISONS: dict[Action, np.ufunc] = {
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
}
UNARY: dict[Action, np.ufunc] = {
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    operator.abs: np.absolute,
}
_SHORT_POWERS: dict[Any, np.ufunc] = {(int, -1): np.reciprocal, (float, 0.5): np.sqrt}
"""What `**` calls for these exponents. It shows for float16 and complex arrays."""


def binary(action: Action, a: Any, b: Any, in_place: bool = False) -> Any:
    return over_options(partial(_binary, action, in_place), a, b)


def _binary(action: Action, in_place: bool, a: Any, b: Any) -> Any:
    is_equality = action in (operator.eq, operator.ne)
    if (a is None or b is None) and not is_equality and not is_constant((a, b)):
        fail(TypeError, "unsupported operand type: 'NoneType'")
    if isinstance(a, Array) or isinstance(b, Array):
        return _on_arrays(action, a, b, a if in_place and isinstance(a, Array) else None)
    if isinstance(a, tuple | list) or isinstance(b, tuple | list):
        return _on_sequences(action, a, b, in_place)
    if is_constant((a, b)):
        is_by_identity = is_equality and not (overrides(a, "__eq__") or overrides(b, "__eq__"))
        return action(a, b) if is_by_identity else computed(action, a, b)
    if not all(isinstance(x, Scalar) or is_number(x) for x in (a, b)):
        if is_equality and any(x is None or type(x) is str for x in (a, b)):
            return action is operator.ne
        names = " and a ".join(python_type(x).__name__ for x in (a, b))
        refuse(f"this operator is not supported between a {names}")
    if python_complex.applies(action, a, b):
        return python_complex.binary(action, a, b)
    if action in COMPARISONS and not is_equality and holds_complex((a, b)):
        refuse_complex("ordering scalars")
    if python_type(a) in PYTHON_NUMBERS and python_type(b) in PYTHON_NUMBERS:
        return python_numbers.binary(action, a, b)
    return _on_arrays(action, a, b, None)


def _on_arrays(action: Action, a: Any, b: Any, out: Array | None) -> Any:
    if action is operator.matmul:
        if not (isinstance(a, Array) or isinstance(b, Array)):
            fail(TypeError, "unsupported operand type(s) for @")
        return products.matmul(a, b, out)
    is_bool_power = action is operator.pow and isinstance(a, Array) and a.dtype.kind == "b"
    if is_bool_power and python_type(b) is int:
        b = constant_int(b, "the exponent of an array of bools")
    if action is operator.pow and isinstance(a, Array) and type(b) is int and b == 2:
        return ufuncs.apply(np.square, a, out=out)  # as NumPy does, which shows for bools
    is_array_power = action is operator.pow and isinstance(a, Array)
    if is_array_power and a.dtype.char in "eFD" and type(b) in (int, float):
        shortcut = _SHORT_POWERS.get((type(b), b))
        if shortcut:
            return ufuncs.apply(shortcut, a, out=out)
    return ufuncs.apply(BINARY.get(action) or COMPARISONS[action], a, b, out=out)


def _on_sequences(action: Action, a: Any, b: Any, in_place: bool) -> Any:
    if action is operator.mul and (is_integer(a) or is_integer(b)):
        a, b = (constant_int(x, "the length of a list") if is_integer(x) else x for x in (a, b))
    elif action in (operator.eq, operator.ne) and type(a) is type(b) and not is_constant((a, b)):
        same = ~any_pair(False, zip(a, b, strict=True)) if len(a) == len(b) else truth(False)
        return number_of(same if action is operator.eq else ~same)
    elif any(issubclass(python_type(x), np.generic) for x in (a, b)):
        return _on_arrays(action, a, b, None)
    elif action is not operator.add:
        if not is_constant((a, b)):
            refuse("this operator is not supported on a list or a tuple of run-time values")
        return computed(action, a, b)
    elif in_place and isinstance(a, list):
        b = unrolled(b)
    result = attempt(action, a, b)
    if in_place and isinstance(a, list):
        changing(a)[:] = result
        return a
    return owned(result)


def any_pair(is_equal: bool, pairs: Iterable[tuple[Any, Any]]) -> Value:
    """Whether some pair is equal, or unequal, as containers compare: an object equals itself."""

    def compare(x: Any, y: Any) -> Any:
        same = truth(x is y or condition(binary(operator.eq, x, y)))
        return number_of(same if is_equal else ~same)

    found = False
    for pair in pairs:
        found = either(truth(found), lambda: True, partial(compare, *pair))
    return truth(found)


def unary(action: Action, given: Any) -> Any:
    def apply(x: Any) -> Any:
        if not isinstance(x, Symbolic):
            return computed(action, x)
        if python_type(x) is complex:
            return python_complex.unary(action, x)
        if python_type(x) in PYTHON_NUMBERS:
            return python_numbers.unary(action, x)
        return ufuncs.apply(UNARY[action], x)

    return over_options(apply, given)


def condition(given: Any) -> Any:
    """`bool(given)`."""
    return on_each_option(_condition, given)


def _condition(given: Any) -> Any:
    if isinstance(given, Symbolic):
        return number_of(truth(given))
    is_guarded = isinstance(given, tuple | list | dict)
    has_own_rule = not is_guarded and overrides(given, "__bool__", "__len__")
    return computed(bool, given) if has_own_rule else bool(given)


def owned(container: Any) -> Any:
    """Note that the function itself made this list or dict here, so that it may change it."""
    if isinstance(container, list | dict):
        current().own_lists[id(container)] = container, active().scope
    return container


def changing(container: Any) -> Any:
    """A list or a dict that is about to change, which can happen only at compile time."""
    _, scope = current().own_lists.get(id(container), (None, None))
    name = type(container).__name__
    if scope is None:
        cause = f"a {name} cannot change if it was passed in, captured or chosen at run time"
        raise NeedsConstant(cause, active().location, "make a new one instead")
    if scope is not active().scope:
        cause = f"a {name} cannot change under a branch or a loop that depends on run-time values"
        raise NeedsConstant(cause, active().location, "store into an array instead")
    return container


def _constant_key(container: Any, key: Any) -> Any:
    if isinstance(key, slice):
        ends = (key.start, key.stop, key.step)
        return slice(*(_constant_key(container, end) for end in ends))
    purpose = f"an index into a {python_type(container).__name__}"
    return constant_int(key, purpose) if isinstance(key, Symbolic) else key


def get_item(container: Any, key: Any) -> Any:
    if isinstance(container, tuple | list | dict):  # its items keep their own choices
        return over_options(partial(_get_item, container), key)
    return over_options(_get_item, container, key)


def _get_item(container: Any, key: Any) -> Any:
    if isinstance(container, Array):
        return (selections if selections.is_advanced(key) else indexing).get_item(container, key)
    if type(container) in SUBSCRIPTS:
        return over_options(SUBSCRIPTS[type(container)], key)
    if container is None or python_type(container) in PYTHON_NUMBERS:
        fail(TypeError, f"'{python_type(container).__name__}' object is not subscriptable")
    if isinstance(container, tuple | list) and _is_table(container, key):
        return _look_up(container, key)
    if not isinstance(container, tuple | list | dict | str | bytes | range | type(np.s_)):
        refuse(f"indexing this {python_type(container).__name__} is not supported")
    if container is np.s_:
        return key
    found = attempt(operator.getitem, container, _constant_key(container, key))
    return owned(found) if isinstance(key, slice) else found


def _is_table(items: Any, key: Any) -> bool:
    kinds = {python_type(item) for item in items}
    is_numeric = all(isinstance(item, Scalar) or is_number(item) for item in items)
    return isinstance(key, Symbolic) and is_integer(key) and is_numeric and len(kinds) == 1


def _look_up(items: Any, key: Any) -> Any:
    """A number in a list of numbers of one type, at a run-time index."""
    at = number_of(indexing.position(key, as_index(len(items)), type(items).__name__))
    found = indexing.get_item(as_array(items), at)
    kind = python_type(items[0])
    return as_scalar(Scalar(kind, as_index(found) if kind is int else element_of(found)), fold=True)


def set_item(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, list | dict):
        value = unrolled(value) if isinstance(key, slice) else value
        attempt(operator.setitem, changing(container), _constant_key(container, key), value)
    else:
        over_options(_set_item, container, key, value)


def _set_item(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, Array):
        (scatters if selections.is_advanced(key) else complex_parts).set_item(container, key, value)
    elif isinstance(container, Scalar | tuple | str | None) or is_number(container):
        fail(
            TypeError,
            f"'{python_type(container).__name__}' object does not support item assignment",
        )
    else:
        refuse(f"assigning to an item of this {python_type(container).__name__} is not supported")
