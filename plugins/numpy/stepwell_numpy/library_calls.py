"""Call a Python function from the compiled code, instead of compiling it.

A call on tiny stand-ins shows the types, dtypes, ranks and memory order of its results, and its
row gives their extents. Each real call is checked against both.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any

import numpy as np

from stepwell import CompileError, Value, active
from stepwell.convention import ArrayParam
from stepwell.nesting import leaves_of, unflatten
from stepwell.records import entity
from stepwell_affine.algebra import maximum
from stepwell_affine.axioms import index
from stepwell_numpy import stand_ins
from stepwell_numpy.failures import MISUSE, fail_with
from stepwell_numpy.installed import signature_of
from stepwell_numpy.operands import common_extents, extents_of, unlisted
from stepwell_numpy.scalars import as_index
from stepwell_numpy.signature import kind_of
from stepwell_numpy.sites import Expected, Site
from stepwell_numpy.trace import refuse
from stepwell_numpy.values import Scalar, is_number


@entity
class Row:
    """What is known of a function that is called, not compiled. It may not change its arguments.

    `shapes` takes the call's arguments, where arrays have `shape` and `ndim`, and gives the shape
    of the result as a tuple, or a list of them for several. An extent may be None if it depends on
    values, or a string if others with that string are equal to it. Arguments that `shapes` does not
    take are refused.

    `samples` has, by parameter name, what stands in while compiling where ones and identity
    matrices would not do: a number for each of the argument's numbers, or else a whole value.
    """

    shapes: Callable[..., Any] | None = None
    samples: Mapping[str, Any] = field(default_factory=dict)
    sees_traced: bool = False
    """Whether `shapes` gets run-time integers as the frontend holds them, not as indices."""
    is_strict: bool = False
    """Whether a call that fails on stand-ins is refused at once, and not when it is reached."""
    is_silent: bool = False
    """Whether it never reports floating-point events, so that those need not be turned off."""

    def of(self, function: Callable[..., Any], name: str = "") -> Callable[..., Any]:
        """What builds a call to this function from traced values."""
        return _Builder(self, function, name or _name_of(function))


ALLOWED: dict[Any, Callable[..., Any]] = {}


def allow[F: Callable[..., Any]](
    function: F, shapes: Callable[..., Any] | None = None, samples: Mapping[str, Any] | None = None
) -> F:
    """Let compiled code call this function as it is. `Row` describes the other arguments."""
    ALLOWED[function] = Row(shapes, samples or {}).of(function)
    return function


def call_for_effect(name: str, function: Callable[..., Any], *args: Any) -> None:
    """Have a function called at run time, and never while compiling."""
    Site(name, function, (args, {})).emit()


def refuse_if_dtype_varies(function: Any) -> None:
    if function is np.roots:
        refuse(
            f"whether {_name_of(function)} gives real or complex numbers depends on the values",
            "use np.linalg.eigvals on the companion matrix, or compute it outside",
        )


def shape_of(given: Any) -> tuple[Value, ...]:
    """For rows: the extents of an array, a list or a number."""
    return extents_of(unlisted(given))


def _is_pythons(function: Any) -> bool:
    return getattr(function, "__module__", None) in ("math", "cmath", "time")


def _name_of(function: Any) -> str:
    module, name = getattr(function, "__module__", None), getattr(function, "__name__", "function")
    return f"{module}.{name}" if module else name


class _Builder:
    takes_complex = True

    def __init__(self, row: Row, function: Callable[..., Any], name: str) -> None:
        self.function, self.name, self.samples = function, name, row.samples
        self.shapes, self.sees_traced = row.shapes, row.sees_traced
        self.is_strict, self.is_silent = row.is_strict, row.is_silent or _is_pythons(function)
        if row.shapes is None and isinstance(function, np.ufunc) and not function.signature:
            self.sees_traced = True
            self.shapes = lambda *xs: [tuple(common_extents([*map(shape_of, xs)]))] * function.nout

    @property
    def __signature__(self) -> inspect.Signature:
        return signature_of(self.shapes or self.__call__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        params = _parameters(self.shapes or self.function)
        call = stand_ins.Call.of(params, args, kwargs)
        site = Site(self.name, self.function, call.values, self.is_silent)
        probe = stand_ins.probe(self.name, self.function, call, self.samples, self.is_strict)
        if probe is None:
            if self.is_strict:
                raise self._unknown()
            site.emit()
            fail_with(self._unknown())
        leaves = leaves_of(probe.result)
        shapes = self._shapes(call.values, len(leaves))
        results = [self._result(*pair, probe) for pair in zip(leaves, shapes, strict=True)]
        return site.traced(probe.result, results)

    def _shapes(self, call: Any, count: int) -> list[Any]:
        """One for each result, of indices, strings and None."""
        seen = (x if self.sees_traced else _index_if_integer(x) for x in leaves_of(call))
        args, kwargs = unflatten(call, seen)
        try:
            found = self.shapes(*args, **kwargs) if self.shapes else None
            shapes = found if isinstance(found, list) else [found] * count
            shapes = [None if shape is None else [*map(_extent, shape)] for shape in shapes]
        except MISUSE as error:
            refuse(f"the row of {self.name} cannot give shapes for these arguments: {error}")
        if len(shapes) != count:
            refuse(f"{self.name} gives {count} results, and its row has {len(shapes)} shapes")
        return shapes

    def _unknown(self) -> CompileError:
        """The stand-ins' exception is the real call's too, unless they were at fault."""
        cause = f"{self.name} fails on stand-ins for these arguments, so its results are not known"
        return CompileError(cause, active().location, "give its row `samples` that it accepts")

    def _result(self, leaf: Any, shape: Any, probe: Any) -> Expected:
        if leaf is None or is_number(leaf):
            return Expected(type(leaf))
        if type(leaf) is not np.ndarray:
            refuse(f"{self.name} gives a {type(leaf).__name__}, which is not supported")
        if (argument := probe.argument_that_is(self.name, leaf)) is not None:
            return Expected(np.ndarray, argument=argument)
        extents: Any = [None] * leaf.ndim if shape is None else shape
        if len(extents) != leaf.ndim:
            refuse(f"{self.name} gives an array of rank {leaf.ndim}, and its row {len(shape)}")
        known = tuple(getattr(extent, "constant", None) for extent in extents)
        order = sorted(kind_of(leaf).order, key=lambda axis: known[axis] != 1)
        return Expected(np.ndarray, ArrayParam(leaf.dtype, known, tuple(order)), extents)


def _index_if_integer(leaf: Any) -> Any:
    return as_index(leaf) if isinstance(leaf, Scalar) and leaf.dtype.kind == "i" else leaf


def _extent(given: Any) -> Value | str | None:
    """A negative one is for the function itself to reject."""
    return given if given is None or isinstance(given, str) else maximum(index(given), 0)


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return signature_of(function).parameters
    except ValueError:  # a function written in C
        return {}
