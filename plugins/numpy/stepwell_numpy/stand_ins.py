"""Ask a function what it gives, by calling it on tiny stand-ins for traced values."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any, NamedTuple

import numpy as np

from stepwell import Value
from stepwell.nesting import leaves_of, unflatten
from stepwell_affine.ranges import form
from stepwell_numpy import memory
from stepwell_numpy.constants import computed
from stepwell_numpy.failures import MISUSE
from stepwell_numpy.operands import as_array, is_listed
from stepwell_numpy.scalars import constant_flag, constant_int, is_integer
from stepwell_numpy.trace import refuse
from stepwell_numpy.values import Array, Scalar, Symbolic, is_number, python_type

_AXES = ("axis", "axes")
_NOT_ARRAYS = (*_AXES, "size", "shape", "s", "range")
_FAILED = object()
_STYLES = ("plain", "uniform", "lifelike")
_MOST_ELEMENTS = 1 << 22
_LARGEST_EXTENT = 8


class Call(NamedTuple):
    """`values` are the arguments and the keywords, and `names` the parameters of the first."""

    values: tuple[tuple[Any, ...], dict[str, Any]]
    names: Sequence[str]

    @staticmethod
    def of(params: Mapping[str, Parameter], args: Sequence[Any], kwargs: Any) -> Call:
        """Axes and flags decide what the results are, so they become constants."""

        def settled(name: str, given: Any) -> Any:
            is_flag = name in params and type(params[name].default) is bool
            return unflatten(given, (_settled(name, x, is_flag) for x in leaves_of(given)))

        names = [name for name, each in params.items() if each.kind <= Parameter.VAR_POSITIONAL]
        names += (names[-1:] or [""]) * len(args)
        return Call((tuple(args), kwargs), names).mapped(settled)

    def mapped(self, change: Callable[[str, Any], Any]) -> Call:
        args, kwargs = self.values
        placed = tuple(map(change, self.names, args))
        return Call((placed, {name: change(name, x) for name, x in kwargs.items()}), self.names)


def _settled(name: str, leaf: Any, is_flag: bool) -> Any:
    may_write = name == "out" or name.startswith("overwrite")  # C code may ignore read-only flags
    if may_write and leaf is not None and leaf is not False:
        refuse(f"`{name}` is not supported in a library call", "use its result")
    if not isinstance(leaf, Symbolic):
        return leaf
    if name in _AXES and is_integer(leaf):
        return constant_int(leaf, "an axis")
    if is_flag or python_type(leaf) is bool:
        return constant_flag(leaf, f"`{name or 'a flag'}`")
    return leaf


class Probe(NamedTuple):
    """`arrays` holds the stand-in for each traced array, by its number among the call's leaves."""

    result: Any
    arrays: Mapping[int, Any]

    def argument_that_is(self, name: str, found: Any) -> int | None:
        same = [number for number, array in self.arrays.items() if array is found]
        others = [x for x in leaves_of(self.result) if isinstance(x, np.ndarray)]
        sharing = sum(np.shares_memory(found, x) for x in [*others, *self.arrays.values()])
        if sharing > 1 and not same:
            refuse(f"{name} gives a view of an argument or of a result, which is not supported")
        return same[0] if same else None


def probe(
    name: str, function: Any, call: Call, samples: Mapping[str, Any], is_unknown: bool
) -> Probe | None:
    """None if the function raises on all the stand-ins that are tried.

    One that `is_unknown` may treat extents and counts of 1 or 2 specially, so those come last.
    """
    styles = _STYLES[::-1] if is_unknown else _STYLES
    for is_writeable, style in itertools.product((False, True), styles):
        maker = _Maker(samples, style, is_writeable)
        try:
            args, kwargs = call.mapped(maker.argument).values
        except MISUSE:  # a sample does not suit what it would stand for
            continue
        if (result := _outcome(function, args, kwargs)) is _FAILED:
            continue
        if is_writeable:
            refuse(f"{name} writes to an argument, which is not supported", "use its result")
        return Probe(result, maker.arrays)
    return None


def _outcome(function: Any, args: Any, kwargs: Any) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*args, **kwargs)
    except Exception:  # the real call will raise its own
        return _FAILED


class _Maker:
    """Each extent is 2. A "plain" style keeps extents of 1 and the lengths of lists, which a
    "uniform" one does not. A "lifelike" one keeps all small extents."""

    def __init__(self, samples: Mapping[str, Any], style: str, is_writeable: bool) -> None:
        self.samples, self.is_writeable = samples, is_writeable
        self.is_uniform, self.is_lifelike = style == "uniform", style == "lifelike"
        self.arrays: dict[int, Any] = {}
        self.count = 0

    def argument(self, name: str, given: Any) -> Any:
        sample, leaves = self.samples.get(name), leaves_of(given)
        first, self.count = self.count, self.count + len(leaves)
        if self.is_uniform and is_listed(given) and name not in _NOT_ARRAYS and _is_data(leaves):
            return self._array(as_array(given), sample)
        made = [self._leaf(leaf, sample) for leaf in leaves]
        self.arrays |= {first + at: x for at, x in enumerate(made) if isinstance(leaves[at], Array)}
        return unflatten(given, iter(made))

    def _leaf(self, leaf: Any, sample: Any) -> Any:
        if isinstance(leaf, Array):
            return self._array(leaf, sample)
        if not (sample is None or is_number(sample)):
            return sample
        if self.is_lifelike and sample is None and isinstance(leaf, Scalar) and leaf.kind is int:
            return _small(leaf.value)
        if isinstance(leaf, Scalar) or (is_number(leaf) and sample is not None):
            return python_type(leaf)(1 if sample is None else sample)
        if isinstance(leaf, Symbolic):
            refuse(f"this {python_type(leaf).__name__} cannot be passed to a library call")
        return computed(lambda constant: constant, leaf)

    def _array(self, array: Array, sample: Any) -> Any:
        shape = [1 if n.constant == 1 and not self.is_uniform else 2 for n in array.extents]
        if self.is_lifelike:
            shape = [max(_small(extent), 0) for extent in array.extents]
        if math.prod(shape) > _MOST_ELEMENTS:  # it has very many axes
            shape = [1 if at < len(shape) - 16 else min(n, 2) for at, n in enumerate(shape)]
        values = _plain_values(shape) if sample is None else np.asarray(sample)
        order = memory.memory_order([array])
        stored = values if values.ndim and sample is not None else np.broadcast_to(values, shape)
        made = stored.transpose(order).astype(array.dtype, order="C").transpose(*np.argsort(order))
        made.flags.writeable = self.is_writeable
        return made


def _small(number: Value) -> int:
    return max(min(memory.size_hint(form(number)), _LARGEST_EXTENT), -_LARGEST_EXTENT)


def _plain_values(shape: Sequence[int]) -> Any:
    """Sorted, valid as indices and as fractions, and as a matrix positive definite."""
    if shape[1:]:
        return np.eye(shape[-2], shape[-1])
    return np.arange(shape[0]) if shape else np.array(1)


def _is_data(leaves: Sequence[Any]) -> bool:
    return all(isinstance(leaf, Array | Scalar | range) or is_number(leaf) for leaf in leaves)
