"""Python's operators, subscripts and attributes, on whatever a variable may hold."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from stepwell import Value
from stepwell.nesting import leaves_of
from stepwell_numpy import (
    complex_parts,
    indexing,
    lists,
    products,
    python_complex,
    python_numbers,
    scatters,
    selections,
    texts,
    ufuncs,
)
from stepwell_numpy.complex_support import holds_complex
from stepwell_numpy.constants import computed, overrides
from stepwell_numpy.containers import changing, owned, record_of
from stepwell_numpy.control import either, on_each_option, over_options
from stepwell_numpy.failures import attempt, fail, fail_with
from stepwell_numpy.flats import Flat
from stepwell_numpy.installed import FrozenDict
from stepwell_numpy.iteration import (
    Generator,
    Items,
    collected,
    items_of,
    length_of,
    make_range,
    unrolled,
)
from stepwell_numpy.library_calls import Row
from stepwell_numpy.objects import has_special, played_type, special
from stepwell_numpy.operands import as_array
from stepwell_numpy.prelude_sequences import Rows
from stepwell_numpy.scalars import (
    constant_int,
    is_integer,
    number_of,
    truth,
)
from stepwell_numpy.table import SUBSCRIPTS
from stepwell_numpy.trace import NeedsConstant, current, refuse
from stepwell_numpy.values import (
    PYTHON_NUMBERS,
    Array,
    Instance,
    Scalar,
    Symbolic,
    is_constant,
    is_growing,
    is_number,
    python_type,
)

type Action = Callable[..., Any]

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
_MOST_KEYS = 32
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_SHORT_POWERS: dict[Any, np.ufunc] = {(int, -1): np.reciprocal, (float, 0.5): np.sqrt}
"""What `**` calls for these exponents. It shows for float16 and complex arrays."""


def binary(action: Action, a: Any, b: Any, in_place: bool = False) -> Any:
    def on(x: Any, y: Any) -> Any:
        return _binary(action, in_place, x, y)

    return on_each_option(lambda x: on_each_option(partial(on, x), b), a)


def _binary(action: Action, in_place: bool, a: Any, b: Any) -> Any:
    is_equality = action in (operator.eq, operator.ne)
    if found := _special_method(action, in_place, a, b):
        return _implemented(special(*found))
    if action in COMPARISONS:
        a, b = (x.for_reading() if isinstance(x, Flat) else x for x in (a, b))
    if (python_type(a) is str or python_type(b) is str) and not is_constant((a, b)):
        is_text = isinstance(a, texts.Text) or isinstance(b, texts.Text)
        if is_text or (action is operator.mod and type(a) is str):
            return texts.binary(action, a, b)
    if (a is None or b is None) and not is_equality and not is_constant((a, b)):
        fail(TypeError, "unsupported operand type: 'NoneType'")
    if isinstance(a, Array) or isinstance(b, Array):
        return _on_arrays(action, a, b, a if in_place and isinstance(a, Array) else None)
    if action is operator.or_ and type(a) is type(b) is dict:
        (merged := changing(a) if in_place else owned(a.copy())).update(b)
        return merged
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
        return Row().of(action)(a, b)
    if python_type(a) in PYTHON_NUMBERS and python_type(b) in PYTHON_NUMBERS:
        return python_numbers.binary(action, a, b)
    return _on_arrays(action, a, b, None)


def _special_method(action: Action, in_place: bool, a: Any, b: Any) -> tuple[Any, str, Any] | None:
    if isinstance(a, Array | Scalar) and isinstance(b, Array | Scalar):
        return None
    name = action.__name__.rstrip("_")
    tries = [(a, f"__i{name}__", b)] * in_place + [(a, f"__{name}__", b)]
    if not (isinstance(a, Array) or issubclass(python_type(a), np.generic)):
        mirrored = (b, f"__{_MIRRORED.get(name, 'r' + name)}__", a)
        is_subclass = python_type(b) is not python_type(a) and issubclass(
            python_type(b), python_type(a)
        )
        tries = [] if is_subclass else [*tries, mirrored]
    return next((each for each in tries if has_special(*each[:2])), None)


def _implemented(result: Any) -> Any:
    if any(each is NotImplemented for each in getattr(result, "options", [result])):
        refuse("an operator that returns NotImplemented is not supported")
    return result


def _on_arrays(action: Action, a: Any, b: Any, out: Array | None) -> Any:
    return over_options(partial(_on_operands, action, out), *lists.as_arrays((a, b)))


def _on_operands(action: Action, out: Array | None, a: Any, b: Any) -> Any:
    if action is operator.matmul:
        if not (isinstance(a, Array) or isinstance(b, Array)):
            fail(TypeError, "unsupported operand type(s) for @")
        return products.matmul(a, b, out)
    if action is operator.pow and all(isinstance(x, Scalar) or is_number(x) for x in (a, b)):
        return ufuncs.scalar_power(a, b)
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


def _plays_list(value: Any) -> bool:
    return isinstance(value, Instance) and played_type(value) is list


def _on_sequences(action: Action, a: Any, b: Any, in_place: bool) -> Any:
    if in_place and type(a) is list and action is operator.add:
        lists.extend(a, b)
        return a
    if _plays_list(a) or _plays_list(b):
        if action not in COMPARISONS and Rows in map(python_type, (a, b)):
            refuse("this operator is not supported on a list whose lists change")
        a, b = (collected(x) if _plays_list(x) else x for x in (a, b))
    if action is operator.mul and (is_integer(a) or is_integer(b)):
        items, times = (b, a) if is_integer(a) else (a, b)
        if not isinstance(items, list):
            return attempt(action, items, constant_int(times, "the length of a tuple"))
        if not in_place or items is b:
            return lists.repeated(items, times)
        lists.set_item(a, slice(None), lists.repeated(items, times))
        return a
    if any(issubclass(python_type(x), np.generic) for x in (a, b)):
        return _on_arrays(action, a, b, None)
    if action is operator.add:
        return lists.joined(a, b) if type(a) is type(b) is list else attempt(action, a, b)
    if is_constant((a, b)):
        return computed(action, a, b)
    are_alike = (isinstance(a, tuple) and isinstance(b, tuple)) or type(a) is type(b)
    if action not in COMPARISONS or not are_alike:
        if action in (operator.eq, operator.ne) and not are_alike:
            return action is operator.ne
        refuse("this operator is not supported on a list or a tuple of run-time values")
    if is_growing(a) or is_growing(b):
        if a == [] or b == []:
            return binary(action, *(number_of(length_of(x)) for x in (a, b)))
        a, b = unrolled(a), unrolled(b)
    if action not in (operator.eq, operator.ne):
        return _ordered(action, a, b)
    same = ~any_pair(False, zip(a, b, strict=True)) if len(a) == len(b) else truth(False)
    return number_of(same if action is operator.eq else ~same)


def _ordered(action: Action, a: Any, b: Any) -> Any:
    """The first items that differ decide."""
    if not (a and b):
        return action(len(a), len(b))
    differ = any_pair(False, [(a[0], b[0])])
    return either(
        differ, partial(binary, action, a[0], b[0]), lambda: _ordered(action, a[1:], b[1:])
    )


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
        if has_special(x, name := f"__{action.__name__}__"):
            return special(x, name)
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
    for name in ("__bool__", "__len__"):
        if has_special(given, name):
            return condition(special(given, name))
    if isinstance(given, texts.Text):
        refuse("the truth of text that shows run-time values is not supported")
    if isinstance(given, Generator):  # it may stand for a view of a dict
        refuse("the truth of a generator or of a dict's view is not supported", "test the dict")
    if isinstance(given, Symbolic) or is_growing(given):
        return number_of(truth(given))
    is_guarded = isinstance(given, tuple | list | dict)
    has_own_rule = not is_guarded and overrides(given, "__bool__", "__len__")
    return computed(bool, given) if has_own_rule else bool(given)


def look_up(table: dict[Any, Any], key: Any, if_missing: Callable[[], Any]) -> Any:
    """A key that comes from an array is compared with each of the dict's."""
    leaves = (texts.code_of(x) if isinstance(x, texts.Text) else x for x in leaves_of(key))
    scalars = [each for each in leaves if isinstance(each, Scalar)]
    if not any(current().depends_on_arrays(x.value) for x in scalars) or len(table) > _MOST_KEYS:
        known = dict_key(key, table)
        return table[known] if known in table else if_missing()

    def among(keys: list[Any]) -> Any:
        if not keys:
            return if_missing()
        return either(
            any_pair(True, [(keys[0], key)]), lambda: table[keys[0]], partial(among, keys[1:])
        )

    return among(list(table))


def dict_key(key: Any, table: Any = None) -> Any:
    """The constant that a key stands for. If there is none, the `table` had better be hashed."""
    try:
        return _constant_key(key)
    except NeedsConstant as error:
        error.site = getattr(record_of(table), "site", None)
        raise


def _constant_key(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_constant_key, key))
    if isinstance(key, texts.Text):
        return computed(key.label, *map(_constant_key, key.parts))
    if isinstance(key, Scalar):
        return key.kind(current().constant(key.value, "a key of a dict"))
    if isinstance(key, Symbolic):
        refuse("the keys of a dict must be known when the function is compiled")
    attempt(hash, key)
    return key


def get_item(container: Any, key: Any) -> Any:
    return on_each_option(lambda x: over_options(partial(_get_item, x), key), container)


def _get_item(container: Any, key: Any) -> Any:
    if isinstance(container, Array):
        return over_options(partial(_read_array, container), lists.as_arrays(key, if_empty=np.intp))
    if isinstance(container, Flat):
        return _get_item(container.for_reading(key), key)
    if type(container) in SUBSCRIPTS:
        return over_options(SUBSCRIPTS[type(container)], lists.as_arrays(key))
    if has_special(container, "__getitem__"):
        return special(container, "__getitem__", key)
    if container is None or python_type(container) in PYTHON_NUMBERS:
        fail(TypeError, f"'{python_type(container).__name__}' object is not subscriptable")
    if issubclass(python_type(container), np.number | np.bool_):
        return _get_item(as_array(container), key)
    if isinstance(container, tuple | list):
        return lists.get_item(container, key)
    if isinstance(container, dict | FrozenDict):
        missing = KeyError(key) if is_constant(key) else KeyError()
        return look_up(container, key, partial(fail_with, missing))
    if container is np.s_:
        return key
    if python_type(container) is range and not is_constant((container, key)):
        return _of_range(items_of(container), key)
    if type(container) is str and container and isinstance(key, Scalar):
        return texts.character(container, indexing.position(key, length_of(container), "a string"))
    if not isinstance(container, str | bytes | range):
        refuse(f"indexing this {python_type(container).__name__} is not supported")
    return attempt(operator.getitem, container, lists.constant_key(container, key))


def _of_range(items: Items, key: Any) -> Any:
    if not isinstance(key, slice):
        return items.item(items.start + indexing.position(key, items.length, "a range"))
    start, step, length = indexing.slice_of(key, items.length)
    first, second = (items.item(items.start + start + n * step) for n in (0, 1))
    gap = binary(operator.sub, second, first)
    return make_range(
        first, binary(operator.add, first, binary(operator.mul, gap, number_of(length))), gap
    )


def _read_array(array: Array, key: Any) -> Any:
    return (selections if selections.is_advanced(key) else indexing).get_item(array, key)


def _write_array(array: Array, key: Any, value: Any) -> None:
    (scatters if selections.is_advanced(key) else complex_parts).set_item(array, key, value)


def set_item(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, Array):
        over_options(_set_item, container, key, value)
    else:  # an item keeps its own choices
        on_each_option(lambda x: over_options(lambda at: _set_item(x, at, value), key), container)


def _set_item(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, Array):
        given = lists.as_arrays(key, if_empty=np.intp), lists.as_arrays(value)
        over_options(partial(_write_array, container), *given)
    elif isinstance(container, Flat):
        container.write(key, value, get_item, set_item)
    elif isinstance(container, list):
        lists.set_item(container, key, value)
    elif isinstance(container, dict):
        changing(container)[dict_key(key, container)] = value
    elif has_special(container, "__setitem__"):
        special(container, "__setitem__", key, value)
    elif isinstance(container, Scalar | tuple | str | FrozenDict | None) or is_number(container):
        fail(
            TypeError,
            f"'{python_type(container).__name__}' object does not support item assignment",
        )
    else:
        refuse(f"assigning to an item of this {python_type(container).__name__} is not supported")


def delete_item(container: Any, key: Any) -> None:
    if isinstance(container, dict):
        attempt(changing(container).__delitem__, dict_key(key, container))
    elif has_special(container, "__delitem__"):
        special(container, "__delitem__", key)
    elif not isinstance(container, list):
        refuse(f"deleting an item of this {python_type(container).__name__} is not supported")
    elif isinstance(key, slice):
        attempt(lists.as_static(container).__delitem__, lists.constant_key(container, key))
    else:
        lists.pop(container, key)
