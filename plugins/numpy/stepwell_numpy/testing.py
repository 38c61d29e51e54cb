"""For tests: check that a compiled function does what the plain function does."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

import stepwell
from stepwell import nesting
from stepwell.errors import CompileError
from stepwell.jitted import Jitted
from stepwell.nesting import is_nest
from stepwell.testing import assert_same
from stepwell_numpy.values import parts_of

ALIGNMENT = 64


class Outcome(NamedTuple):
    result: Any
    error: Exception | None
    args: Sequence[Any]


def assert_matches(
    function: Callable[..., Any], *args: Any, tolerance: float = 0.0, **jit_options: Any
) -> Jitted:
    """Compare the result, the class of exception, the arguments afterwards and what aliases what.

    Both calls get copies of `args`. A `CompileError` passes through. Returns the compiled function,
    which may be given as `function` to try the same specializations on other arguments.
    """
    jitted = function if isinstance(function, Jitted) else stepwell.jit(function, **jit_options)
    expected, found = _outcome(jitted.__wrapped__, args), _outcome(jitted, args)
    if isinstance(found.error, CompileError):
        raise found.error
    if type(found.error) is not type(expected.error):
        raise AssertionError(
            f"expected {expected.error or expected.result!r}, found {found.error or found.result!r}"
        ) from found.error
    assert_same(_comparable(expected.result), _comparable(found.result), tolerance)
    assert_same(_comparable(expected.args), _comparable(found.args), tolerance)
    assert _aliases(found) == _aliases(expected), "the results share memory differently"
    return jitted


def copy_arguments(args: Sequence[Any]) -> Any:
    """Copies with the same strides, alignment, writeability, identities and overlaps."""
    spans: list[list[int]] = []
    for low, high in sorted(byte_bounds(array) for array in _arrays(args)):
        if spans and low <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], high)
        else:
            spans.append([low, high])
    blocks = [(low, high, np.zeros(high - low + 2 * ALIGNMENT, np.uint8)) for low, high in spans]

    def relocated(array: Any) -> Any:
        low, _, block = next(each for each in blocks if each[0] <= array.ctypes.data <= each[1])
        offset = (low - block.ctypes.data) % ALIGNMENT + array.ctypes.data - low
        twin = np.ndarray(array.shape, array.dtype, block, offset, array.strides)
        twin[...] = array
        twin.flags.writeable = array.flags.writeable
        return twin if type(array) is np.ndarray else twin.view(type(array))

    twins = {id(array): relocated(array) for array in _arrays(args)}

    def rebuilt(value: Any) -> Any:
        if id(value) not in twins and is_nest(value):
            twins[id(value)] = nesting.rebuilt(value, [*map(rebuilt, parts_of(value))])
        elif id(value) not in twins and _is_record(value):
            twins[id(value)] = copy.copy(value)
            vars(twins[id(value)]).update(rebuilt(vars(value)))
        return twins.get(id(value), value)

    return rebuilt(args)


def _outcome(function: Callable[..., Any], args: Sequence[Any]) -> Outcome:
    given = copy_arguments(args)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            return Outcome(function(*given), None, given)
        except Exception as error:  # its class is what gets compared
            return Outcome(None, error, given)


def _comparable(value: Any) -> Any:
    """Dicts as lists of pairs, so that the arrays inside them can be compared."""
    if _is_record(value):
        return [type(value), _comparable(vars(value))]
    if type(value) is dict:
        return [dict, *((key, _comparable(item)) for key, item in value.items())]
    return type(value)(map(_comparable, value)) if type(value) in (tuple, list) else value


def _is_record(value: Any) -> bool:
    return is_dataclass(type(value)) or type(value) is SimpleNamespace


def _arrays(value: Any) -> Iterator[Any]:
    if isinstance(value, np.ndarray):
        yield value
    elif _is_record(value):
        yield from _arrays(vars(value))
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays(item)


def _aliases(outcome: Outcome) -> list[tuple[bool, bool]]:
    """For each returned array and each other array: is it that one, and do they share memory?"""
    returned = list(_arrays(outcome.result))
    others = [*_arrays(outcome.args), *returned]
    return [(one is other, np.shares_memory(one, other)) for one in returned for other in others]
