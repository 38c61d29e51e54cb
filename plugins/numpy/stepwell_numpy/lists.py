"""What can be done with a list, whether or not its length is known while compiling."""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stepwell.nesting import is_nest, leaves_of, rebuilt
from stepwell.structure import boolean
from stepwell_affine.algebra import maximum
from stepwell_affine.axioms import index, to_int
from stepwell_numpy import indexing, joining, memory, runs
from stepwell_numpy.containers import changing, fresh, owned, record_of
from stepwell_numpy.control import either, on_each_option, over_options, with_one_list
from stepwell_numpy.failures import attempt, ensure
from stepwell_numpy.iteration import (
    Items,
    Range,
    collected,
    fold,
    is_short,
    items_of,
    iterable_of,
    length_of,
    mapped,
    unrolled,
)
from stepwell_numpy.operands import allocate, as_array
from stepwell_numpy.prelude_sequences import Deque, Row, Rows
from stepwell_numpy.scalars import as_index, constant_int, is_integer, number_of, truth
from stepwell_numpy.shapes import with_unit_axes
from stepwell_numpy.templates import ScalarSlot
from stepwell_numpy.trace import NeedsConstant, current
from stepwell_numpy.values import (
    Array,
    Choice,
    DType,
    Run,
    Scalar,
    Symbolic,
    is_constant,
    is_growing,
    is_number,
    parts_of,
    python_type,
)

_MOST_BRANCHES = 64  # items among which an index may choose by branching
_BRANCHING = "index"  # the site of all indices that no unrolling has made constants


def _needs_run(items: Any, key: Any) -> bool:
    """A run-time key reaches numbers where they are stored. Other items it must first pick."""
    if is_growing(items):
        return True
    are_numbers = all(
        isinstance(x, Scalar | Run | None) or is_number(x) for x in leaves_of(_plain(items))
    )
    return not is_constant(key) and bool(items) and are_numbers


def _plain(value: Any) -> Any:
    """With the options in place of each choice."""
    is_opened = isinstance(value, Choice) or is_nest(value)
    return [_plain(part) for part in parts_of(value)] if is_opened else value


def _position(items: Any, key: Any) -> Any:
    ensure(is_integer(key) or python_type(key) is bool, TypeError, "indices must be integers")
    return indexing.position(key, length_of(items), f"a {type(items).__name__}")


def _require_items(items: Any, key: Any) -> None:
    """No index is in an empty list, so none need be known."""
    ensure(bool(items) or not is_integer(key), IndexError, "index out of range")


def _for_empty(key: slice) -> slice:
    """All integer bounds cut an empty list alike."""
    start, stop = (0 if is_integer(end) else end for end in (key.start, key.stop))
    return slice(start, stop, key.step)


def constant_key(container: Any, key: Any) -> Any:
    if isinstance(key, slice):
        return slice(*(constant_key(container, end) for end in parts_of(key)))
    purpose = f"an index into a {python_type(container).__name__}"
    return constant_int(key, purpose) if isinstance(key, Symbolic) else key


def get_item(items: Any, key: Any) -> Any:
    """Of a list or a tuple."""
    if isinstance(key, slice):
        key = key if items else _for_empty(key)
        if type(items) is list and _needs_run(items, key):
            return _sliced(runs.run_of(items), key)
        return owned(attempt(operator.getitem, items, constant_key(items, key)))
    if _needs_run(items, key):
        found = with_one_list(runs.item_at(runs.run_of(items), _position(items, key)))
        for option in getattr(found, "options", [found]):
            if type(option) is list and (record := record_of(option)):
                record.outer_site = getattr(record_of(items), "site", None)
        return found
    _require_items(items, key)
    trace, may_branch = current(), isinstance(key, Scalar) and len(items) <= _MOST_BRANCHES
    if not (may_branch and (_BRANCHING in trace.hashed or trace.depends_on_arrays(key.value))):
        try:
            return attempt(operator.getitem, items, constant_key(items, key))
        except NeedsConstant as error:
            error.site = _BRANCHING if may_branch else None
            raise
    at = _position(items, key)

    def among(low: int, high: int) -> Any:
        middle = (low + high) // 2
        if high - low == 1:
            return items[low]
        return either(at < middle, partial(among, low, middle), partial(among, middle, high))

    return among(0, len(items))


def _sliced(run: Run, key: slice) -> Any:
    start, step, length = indexing.slice_of(key, run.length)
    is_filled = run.is_filled & (key.start is None and key.stop is None)
    if step.constant == 1:
        return owned([replace(run, start=run.start + start, length=length, is_filled=is_filled)])
    picked = Items(list, index(0), length, lambda i: runs.item_at(run, start + i * step), ())
    return collected(picked)


def set_item(items: list[Any], key: Any, value: Any) -> None:
    if isinstance(key, slice) and parts_of(key) == (None, None, None):
        contents = collected(value)
        changing(items)[:] = contents
    elif isinstance(key, slice) and key.step is None and _needs_run(items, key):
        start, _, length = indexing.slice_of(key, length_of(items))
        middle, rest = collected(value), get_item(items, slice(number_of(start + length), None))
        changing(items)[:] = joined(joined(get_item(items, slice(number_of(start))), middle), rest)
    elif isinstance(key, slice):
        contents, key = unrolled(value), key if items else _for_empty(key)
        attempt(operator.setitem, as_static(items), constant_key(items, key), contents)
    elif _needs_run(items, key) or (
        items and isinstance(key, Scalar) and current().depends_on_arrays(key.value)
    ):
        run = runs.with_item(runs.run_of(items), _position(items, key), value)
        changing(items)[:] = [run]
    else:
        _require_items(items, key)
        attempt(operator.setitem, changing(items), constant_key(items, key), value)


def as_static(items: list[Any]) -> Any:
    contents = unrolled(items)
    changing(items)[:] = contents
    return items


def extend(items: list[Any], iterable: Any, /) -> None:
    more = collected(iterable)
    if is_growing(more):
        fold(more, None, lambda _, item: runs.append(items, item()))
        return
    for item in more:
        runs.append(items, item)


def pop(items: list[Any], at: Any = -1, /) -> Any:
    if not _needs_run(items, at):
        _require_items(items, at)
        return attempt(changing(items, resizes=True).pop, constant_key(items, at))
    run, position = runs.run_of(items), _position(items, at)
    found, is_first = runs.item_at(run, position), position.constant == 0
    changing(items, resizes=True)[:] = [run]
    if not (is_first or position is run.length - 1):
        later = Items(range, position, run.length - 1, number_of, ())

        def shift(_: None, to: Any) -> None:
            moved = runs.item_at(items[0], as_index(to()) + 1)
            changing(items)[:] = [runs.with_item(items[0], as_index(to()), moved)]

        fold(later, None, shift)
    start, length = run.start + int(is_first), maximum(run.length - 1, 0)
    changing(items)[:] = [replace(items[0], start=start, length=length, is_filled=boolean(False))]
    return found


def joined(first: list[Any], second: list[Any]) -> Any:
    extend(result := owned(list(first)), second)
    return result


def repeated(items: list[Any], times: Any) -> Any:
    count = maximum(as_index(times), 0)
    if len(items) == 1 and not is_growing(items) and not is_short(count):
        return owned([runs.repeated(items[0], count)])
    return owned(
        attempt(operator.mul, unrolled(items), constant_int(times, "the length of a list"))
    )


def _as_array(items: list[Any], dtype: DType | None, if_empty: DType) -> Any:
    run = items[0]

    def row(item: Any) -> Any:
        whole = on_each_option(partial(as_arrays, dtype=dtype), item)
        return over_options(lambda x: with_unit_axes(as_array(x, dtype), [0]), whole)

    if isinstance(run.item, ScalarSlot):
        wanted = np.dtype(run.item.kind) if dtype is None else dtype
        filled = partial(_column, run, wanted)
        if wanted == if_empty:
            return filled()
    else:
        filled = partial(joining.join_at_run_time, mapped(row, items_of(items)), 0, is_stack=True)
    return either(truth(items), filled, lambda: allocate([index(0)], if_empty))


def _column(run: Run, dtype: DType) -> Any:
    own = memory.create([run.length], lambda at: run.columns[0][run.start + at[0]])
    if own.dtype == dtype:
        return own
    result = allocate([run.length], dtype)  # one at a time, as each is checked

    def store(_: None, at: Any) -> None:
        indexing.set_item(result, at(), runs.item_at(run, as_index(at())))

    fold(Items(range, index(0), run.length, number_of, ()), None, store)
    return result


def as_arrays(value: Any, dtype: DType | None = None, if_empty: Any = float) -> Any:
    """The value with an array for each growing list and each long range in it, as NumPy has it."""
    empty = np.dtype(if_empty) if dtype is None else dtype
    if is_growing(fresh(value)):
        return _as_array(value, dtype, empty)
    if python_type(value) in (Deque, Row, Rows, np.flatiter):
        return as_arrays(
            iterable_of(value) if python_type(value) is np.flatiter else collected(value),
            dtype,
            if_empty,
        )
    if python_type(value) is range and not is_short((items := items_of(value)).length):
        first = items.start
        element = lambda at: to_int(as_index(items.item(first + at[0])))  # noqa: E731
        made = partial(memory.create, [items.length], element)
        is_filled = (items.length > 0) | current().assumes(1, items.length)
        return either(is_filled, made, lambda: allocate([index(0)], empty))
    if not is_nest(value):
        return unrolled(value) if isinstance(value, Range) else value
    parts = [as_arrays(part, dtype, if_empty) for part in parts_of(value)]
    return value if all(map(operator.is_, parts, parts_of(value))) else rebuilt(value, parts)


def to_list(array: Any) -> Any:
    """`array.tolist()`."""
    if not (isinstance(array, Array) and array.ndim):
        return current().call(current().attribute(array, "item"), (), {})
    return collected(mapped(to_list, items_of(array)))
