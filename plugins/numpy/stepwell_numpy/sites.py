"""One library call in the IR: its operands, its recipe, and the checks on what it gives."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stepwell import Type, Value
from stepwell.binding import Same
from stepwell.callbacks import Recipe
from stepwell.convention import ArrayParam, CarriedParam, FixedParam, Param, ScalarParam
from stepwell.nesting import flatten, is_nest, leaves_of, unflatten
from stepwell.results import (
    ArgumentResult,
    FixedResult,
    ObjectResult,
    Result,
    ScalarResult,
    ViewResult,
    assemble,
    called,
)
from stepwell.structure import check
from stepwell.types import fits_shape
from stepwell_affine.axioms import from_int, to_int
from stepwell_arith.types import I64, is_complex
from stepwell_numpy import memory
from stepwell_numpy.described import nest_like, view_numbers
from stepwell_numpy.failures import handler_of, literal
from stepwell_numpy.operands import as_array
from stepwell_numpy.scalars import as_scalar, element_of, number_of
from stepwell_numpy.trace import current
from stepwell_numpy.values import Array, Scalar, Stream, parts_of
from stepwell_tensor.axioms import TensorType, dim
from stepwell_tensor.callbacks import callback


def _ignoring_errors() -> tuple[Any, ...]:
    """The context variables that NumPy sets to that end, with their values."""
    context = contextvars.Context()
    context.run(np.seterr, all="ignore")
    return tuple(context.items())


_IGNORING_ERRORS = _ignoring_errors()


def call_back(name: str, function: Any, operands: Sequence[Value], *types: Type) -> Sequence[Value]:
    callbacks = current().callbacks
    callbacks[name := f"{name}#{len(callbacks)}"] = function
    return callback.emit(*operands, callback=name, results=types)


class Expected(NamedTuple):
    """One leaf of what a call gives: None, a number, a new `array` or its leaf `argument`."""

    kind: type
    array: ArrayParam | None = None
    extents: Sequence[Value | str | None] = ()
    argument: int | None = None

    @property
    def axes(self) -> list[int]:
        """Those that its tensor has."""
        assert self.array
        return [axis for axis in self.array.order if self.array.shape[axis] != 1]

    @property
    def type(self) -> Any:
        """In the IR, if it takes part in that."""
        if self.array:
            shape = tuple(self.array.shape[axis] for axis in self.axes)
            return TensorType(memory.type_of(self.array.dtype), shape)
        if self.kind in (type(None), np.ndarray):
            return None
        element = memory.type_of(np.dtype(self.kind))
        return TensorType(element, ()) if is_complex(element) else element

    @property
    def param(self) -> Param | None:
        """What a backend may take as it is."""
        if self.kind is type(None):
            return FixedParam(None)
        is_real = self.kind is not np.ndarray and not isinstance(self.type, TensorType)
        return ScalarParam(self.kind) if is_real else self.array


class Site:
    """`call` holds the traced arguments and keywords."""

    def __init__(self, name: str, function: Any, call: Any, is_silent: bool = False) -> None:
        self.name, self.given = name, leaves_of(call)
        self.operands: list[Value] = []
        self.leaves: list[Result] = []
        args, kwargs = [*map(self._any, call[0])], {k: self._any(x) for k, x in call[1].items()}
        self.call = called(function, *args, **kwargs)
        self.context = Same(() if is_silent else _IGNORING_ERRORS)

    def _position(self, value: Value) -> int:
        if value not in self.operands:
            self.operands.append(value)
        return self.operands.index(value)

    def _any(self, given: Any) -> Result:
        if is_nest(given):
            return nest_like(given, [*map(self._any, parts_of(given))])
        self.leaves.append(self._leaf(given))
        return self.leaves[-1]

    def _leaf(self, leaf: Any) -> Result:
        if isinstance(leaf, Array):
            return self._array(leaf)
        if isinstance(leaf, Stream):
            return ObjectResult(self._position(element_of(leaf.handle)))
        if not isinstance(leaf, Scalar):
            return FixedResult(leaf)
        if leaf.dtype.kind == "c":  # the op takes only real numbers
            return called(partial(_only_element, leaf.kind), self._array(as_array(leaf)))
        return ScalarResult(self._position(element_of(leaf)), leaf.kind)

    def _array(self, array: Array) -> Result:
        """A view is not copied: its base is passed, and the function gets the same view of that."""
        base = ArgumentResult(self._position(memory.version(array.base)))
        is_dense = array.steps == memory.dense_steps(array.extents)
        if is_dense and array.extents == array.base.extents:
            return base
        return ViewResult(base, tuple(self._position(to_int(n)) for n in view_numbers(array)))

    def emit(self) -> None:
        """For its effects alone."""
        self._emit(Recipe(self.call, self.context, Same(_nothing), (CarriedParam(),)), [])

    def traced(self, like: Any, expected: Sequence[Expected]) -> Any:
        """What it gives, which is nested as `like` is."""
        nesting, call = flatten(like, []), self.call
        is_flat = nesting is None or (isinstance(like, tuple) and not any(map(is_nest, like)))
        params: Any = tuple(each.param for each in expected)
        own = tuple(self.leaves[each.argument] for each in expected if each.argument is not None)
        settle = _Settler(self.name, nesting, expected, own)
        fitting = (params, nesting and type(like)) if is_flat and None not in params else ()
        types = [each.type for each in expected if each.type]
        values = iter(self._emit(Recipe(call, self.context, Same(settle), *fitting), types))
        named: dict[str, Value] = {}
        return unflatten(like, (self._traced(each, values, named) for each in expected))

    def _emit(self, recipe: Recipe, types: Sequence[Any]) -> Sequence[Value]:
        if not (catcher := current().catcher):
            return call_back(self.name, recipe, self.operands, *types)
        catching = partial(_catching, recipe, catcher.handlers, [each.port for each in types])
        *values, handler = call_back(self.name, catching, self.operands, *types, I64)
        catcher.fork(handler < 0, number_of(from_int(handler)))
        return values

    def _traced(self, expected: Expected, values: Iterator[Value], named: dict[str, Value]) -> Any:
        if expected.type is None:
            return None if expected.argument is None else self.given[expected.argument]
        value, kind = next(values), expected.kind
        if not expected.array:
            value = value[()] if isinstance(value.type, TensorType) else value
            return as_scalar(Scalar(kind, from_int(value) if kind is int else value))
        extents, axes = [], expected.axes
        for axis, wanted in enumerate(expected.extents):
            found: Any = dim(value, axis=axes.index(axis)) if axis in axes else wanted
            extent = named.setdefault(wanted, found) if isinstance(wanted, str) else wanted
            extents.append(found if extent is None else extent)
            if extents[-1] is not found:
                message = _mismatch(literal(self.name), "an extent of {}, not {}")
                details = found, extents[-1]
                check.emit(found.eq(extents[-1]), *details, error="RuntimeError", message=message)
        return memory.adopt(value, extents, axes)


def _only_element(kind: type, array: Any) -> Any:
    return kind(array[()])


def _is_same_view(a: Any, b: Any) -> bool:
    return bool(a.size == b.size == 0 or a.__array_interface__ == b.__array_interface__)


def _nothing(*_: Any) -> tuple[()]:
    return ()


def _mismatch(name: str, what: str) -> str:
    return f"{name} gave {what}, unlike when the function was compiled"


def _catching(
    recipe: Callable[..., Any], handlers: Sequence[Any], gives: Sequence[Any], *operands: Any
) -> list[Any]:
    """Also gives the number of the handler that must run. The other results are then blank."""
    try:
        return [*recipe(*operands), np.int64(-1)]
    except Exception as error:
        if (number := handler_of(type(error), handlers)) < 0:
            raise
    blanks = [np.zeros([n or 0 for n in shape or ()], dtype) for dtype, shape in gives]
    return [*blanks, np.int64(number)]


class _Settler:
    """Checks what a call has given, and gives it as the IR holds it. It has nothing of the trace.

    `arguments` describes those that are to come back as they are.
    """

    def __init__(
        self, name: str, nesting: Any, expected: Sequence[Expected], arguments: tuple[Result, ...]
    ) -> None:
        self.name, self.nesting, self.arguments = name, nesting, arguments
        self.expected = [each._replace(extents=()) for each in expected]

    def __call__(self, found: Any, *operands: Any) -> list[Any]:
        leaves: list[Any] = [] if self.nesting else [found]
        if self.nesting and flatten(found, leaves) != self.nesting:
            raise self._error(f"a {type(found).__name__} of other parts")
        stored, arguments = [], iter(self.arguments)
        for leaf, expected in zip(leaves, self.expected, strict=True):
            if type(leaf) is not expected.kind:
                raise self._error(f"a {type(leaf).__name__}, not a {expected.kind.__name__}")
            if expected.array:
                stored.append(self._stored(leaf, expected.array, operands))
            elif expected.argument is not None:
                if not _is_same_view(leaf, assemble(next(arguments), operands, operands)):
                    raise self._error("a new array, not its argument")
            elif leaf is not None:
                stored.append(np.asarray(leaf, expected.kind))
        return stored

    def _stored(self, array: Any, wanted: ArrayParam, operands: Sequence[Any]) -> Any:
        if array.dtype != wanted.dtype or not fits_shape(array.shape, wanted.shape):
            raise self._error(f"{array.dtype} {array.shape}, not {wanted.dtype} {wanted.shape}")
        for x in operands:
            if array is x or (type(x) is np.ndarray and np.may_share_memory(array, x)):
                raise self._error("a view of its argument")
        return array.transpose(wanted.order)[(*[0] * wanted.shape.count(1), ...)]

    def _error(self, what: str) -> RuntimeError:
        return RuntimeError(_mismatch(self.name, what))
