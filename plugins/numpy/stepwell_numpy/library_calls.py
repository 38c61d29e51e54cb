"""Call a Python function from the compiled code, instead of compiling it.

A call on tiny stand-ins shows the types, dtypes, ranks and memory order of its results, and its
row gives their extents. Each real call is checked against both.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from stepwell import CompileError, Type, Value, active
from stepwell.nesting import flatten, is_nest, leaves_of, unflatten
from stepwell_affine.algebra import maximum
from stepwell_affine.axioms import from_int, index, to_int
from stepwell_arith.types import I64
from stepwell_numpy import memory, stand_ins
from stepwell_numpy.failures import MISUSE, fail_with, handler_of
from stepwell_numpy.installed import signature_of
from stepwell_numpy.operands import as_array, common_extents, extents_of, unlisted
from stepwell_numpy.scalars import as_index, as_scalar, element_of, number_of
from stepwell_numpy.signature import kind_of
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import Array, Scalar, is_number
from stepwell_tensor.axioms import TensorType, dim
from stepwell_tensor.callbacks import callback

F = TypeVar("F", bound=Callable[..., Any])
Fetch = Callable[[Sequence[Any]], Any]
"""Makes a Python value from the operands of a call at run time."""


@dataclass(frozen=True, eq=False)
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

    def of(self, function: Callable[..., Any], name: str = "") -> Callable[..., Any]:
        """What builds a call to this function from traced values."""
        return _Builder(self, function, name or _name_of(function))


ALLOWED: dict[Any, Callable[..., Any]] = {}


def allow(
    function: F, shapes: Callable[..., Any] | None = None, samples: Mapping[str, Any] | None = None
) -> F:
    """Let compiled code call this function as it is. `Row` describes the other arguments."""
    ALLOWED[function] = Row(shapes, samples or {}).of(function)
    return function


def call_for_effect(name: str, function: Callable[..., Any], *args: Any) -> None:
    """Have a function called at run time, and never while compiling."""
    builder, operands = _Builder(Row(), function, name), _Operands()
    fetches = [operands.any(leaf) for leaf in leaves_of(args)]
    builder.emit(_Site(builder, (args, {}), fetches, None, []), operands, [])


def refuse_if_dtype_varies(function: Any) -> None:
    if any(function is each for each in (np.linalg.eig, np.linalg.eigvals, np.roots)):
        refuse(
            f"whether {_name_of(function)} gives real or complex numbers depends on the values",
            "use np.linalg.eigh or eigvalsh on a symmetric matrix, or compute it outside",
        )


def shape_of(given: Any) -> tuple[Value, ...]:
    """For rows: the extents of an array, a list or a number."""
    return extents_of(unlisted(given))


def _name_of(function: Any) -> str:
    module, name = getattr(function, "__module__", None), getattr(function, "__name__", "function")
    return f"{module}.{name}" if module else name


class _Builder:
    takes_complex = True

    def __init__(self, row: Row, function: Callable[..., Any], name: str) -> None:
        self.function, self.name, self.samples = function, name, row.samples
        self.shapes, self.sees_traced = row.shapes, row.sees_traced
        self.is_strict = row.is_strict
        if row.shapes is None and isinstance(function, np.ufunc) and not function.signature:
            self.sees_traced = True
            self.shapes = lambda *xs: [tuple(common_extents([*map(shape_of, xs)]))] * function.nout

    @property
    def __signature__(self) -> inspect.Signature:
        return signature_of(self.shapes or self.__call__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        params = _parameters(self.shapes or self.function)
        call = stand_ins.Call.of(params, args, kwargs)
        operands = _Operands()
        fetches = [operands.any(leaf) for leaf in leaves_of(call.values)]
        if (
            probe := stand_ins.probe(self.name, self.function, call, self.samples, self.is_strict)
        ) is None:
            if self.is_strict:
                raise self._unknown()
            self.emit(_Site(self, call.values, fetches, None, []), operands, [])
            fail_with(self._unknown())
        leaves = leaves_of(probe.result)
        shapes = self._shapes(call.values, len(leaves))
        results = [
            self._result(leaf, shape, probe, operands)
            for leaf, shape in zip(leaves, shapes, strict=True)
        ]
        site = _Site(self, call.values, fetches, flatten(probe.result, []), results)
        values = iter(self.emit(site, operands, [each.type for each in results if each.type]))
        named: dict[str, Value] = {}
        given = leaves_of(call.values)
        return unflatten(probe.result, (each.traced(values, given, named) for each in results))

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

    def emit(self, site: _Site, operands: _Operands, types: Sequence[Any]) -> Sequence[Value]:
        callbacks = current().callbacks
        name, catcher = f"{self.name}#{len(callbacks)}", current().catcher
        callbacks[name] = partial(site.catching, catcher.handlers) if catcher else site
        results = (*types, I64) if catcher else tuple(types)
        values = callback.emit(*operands.values, callback=name, results=results)
        if catcher:
            catcher.fork(values[-1] < 0, number_of(from_int(values[-1])))
        return values[: len(types)]

    def _unknown(self) -> CompileError:
        """The stand-ins' exception is the real call's too, unless they were at fault."""
        cause = f"{self.name} fails on stand-ins for these arguments, so its results are not known"
        return CompileError(cause, active().location, "give its row `samples` that it accepts")

    def _result(self, leaf: Any, shape: Any, probe: Any, operands: _Operands) -> _Result:
        if leaf is None:
            return _Result(type(None))
        if is_number(leaf):
            element = memory.type_of(np.dtype(type(leaf)))
            return _Result(
                type(leaf), TensorType(element, ()) if np.iscomplexobj(leaf) else element
            )
        if type(leaf) is not np.ndarray:
            refuse(f"{self.name} gives a {type(leaf).__name__}, which is not supported")
        if (argument := probe.argument_that_is(self.name, leaf)) is not None:
            return _Result(np.ndarray, argument=argument)
        extents: Any = [None] * leaf.ndim if shape is None else shape
        if len(extents) != leaf.ndim:
            refuse(f"{self.name} gives an array of rank {leaf.ndim}, and its row {len(shape)}")
        known = [getattr(extent, "constant", None) for extent in extents]
        axes = tuple(axis for axis in kind_of(leaf).order if known[axis] != 1)
        tensor = TensorType(memory.type_of(leaf.dtype), tuple(known[axis] for axis in axes))
        wanted = [operands.number(n) if isinstance(n, Value) else n for n in extents]
        return _Result(np.ndarray, tensor, leaf.dtype, axes, extents, wanted)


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


class _Operands:
    """Collects what the op takes."""

    def __init__(self) -> None:
        self.values: list[Value] = []

    def _position(self, value: Value) -> int:
        if value not in self.values:
            self.values.append(value)
        return self.values.index(value)

    def any(self, leaf: Any) -> Fetch:
        if isinstance(leaf, Array):
            return self.array(leaf)
        if not isinstance(leaf, Scalar):
            return lambda given: leaf
        is_complex = leaf.dtype.kind == "c"  # the op takes only real numbers
        value = memory.version(as_array(leaf).base) if is_complex else element_of(leaf)
        at, kind = self._position(value), leaf.kind
        return lambda given: kind(given[at][()])

    def number(self, value: Value) -> Fetch:
        if (known := value.constant) is not None:
            return lambda given: known
        at = self._position(to_int(value))
        return lambda given: int(given[at])

    def array(self, array: Array) -> Fetch:
        """A view is not copied: its base is passed, and Python makes the same view of that."""
        at, dtype = self._position(memory.version(array.base)), array.dtype
        dense = array.steps == memory.dense_steps(array.extents)
        if dense and array.extents == array.base.extents:
            return lambda given: given[at]
        offset = self.number(index(array.flattened(array.layout.origin)))
        extents = [self.number(extent) for extent in array.extents]
        steps = [self.number(index(step)) for step in array.steps]

        def view(given: Sequence[Any]) -> Any:
            shape, size = [extent(given) for extent in extents], dtype.itemsize
            if 0 in shape:
                return np.empty(shape, dtype)
            strides = [step(given) * size for step in steps]
            return np.ndarray(shape, dtype, given[at], offset(given) * size, strides)

        return view


class _Result(NamedTuple):
    """One leaf of what a call gives. Without a `type`, it is None or the leaf `argument`."""

    kind: type
    type: Type | None = None
    dtype: Any = None
    axes: tuple[int, ...] = ()
    extents: Sequence[Value | str | None] = ()
    wanted: Sequence[Fetch | str | None] = ()
    argument: int | None = None

    def traced(self, values: Iterator[Value], given: Sequence[Any], named: dict[str, Value]) -> Any:
        if self.type is None:
            return None if self.argument is None else given[self.argument]
        value = next(values)
        if self.kind is not np.ndarray:
            value = value[()] if isinstance(self.type, TensorType) else value
            return as_scalar(Scalar(self.kind, from_int(value) if self.kind is int else value))
        extents = []
        for axis, known in enumerate(self.extents):
            extent = known if isinstance(known, Value) else dim(value, axis=self.axes.index(axis))
            extents.append(named.setdefault(known, extent) if isinstance(known, str) else extent)
        return memory.adopt(value, extents, self.axes)


def _nested(argument: Any, fetches: Iterator[Fetch]) -> Fetch:
    """What makes one argument, which takes as many of the fetches as it has leaves."""
    if not is_nest(argument):
        return next(fetches)
    own = [next(fetches) for _ in leaves_of(argument)]
    like = unflatten(argument, iter([None] * len(own)))
    return lambda given: unflatten(like, (fetch(given) for fetch in own))


class _Site:
    """One call in the program, as it runs. It holds nothing of the trace."""

    def __init__(
        self, builder: _Builder, call: Any, fetches: Any, nesting: Any, results: Sequence[_Result]
    ) -> None:
        self.function, self.name = np.errstate(all="ignore")(builder.function), builder.name
        rest = iter(fetches)
        self.args = [_nested(each, rest) for each in call[0]]
        self.kwargs = {name: _nested(each, rest) for name, each in call[1].items()}
        self.nesting, self.results = nesting, [each._replace(extents=()) for each in results]

    def __call__(self, *given: Any) -> list[Any]:
        args = [fetch(given) for fetch in self.args]
        kwargs = {name: fetch(given) for name, fetch in self.kwargs.items()} if self.kwargs else {}
        found = self.function(*args, **kwargs)
        if not self.results:
            return []
        leaves: list[Any] = [] if self.nesting else [found]
        if self.nesting and flatten(found, leaves) != self.nesting:
            raise self._mismatch(f"a {type(found).__name__} of other parts")
        named: dict[str, int] = {}
        stored = []
        for at, result in enumerate(self.results):
            if type(leaf := leaves[at]) is not result.kind:
                raise self._mismatch(f"a {type(leaf).__name__}, not a {result.kind.__name__}")
            if result.dtype is not None:
                stored.append(self._stored(leaf, result, given, named))
            elif result.type:
                stored.append(np.asarray(leaf, result.kind))
            elif (own := result.argument) is not None and leaf is not leaves_of((args, kwargs))[
                own
            ]:
                raise self._mismatch("a new array, not its argument")
        return stored

    def catching(self, handlers: Sequence[Any], *given: Any) -> list[Any]:
        """Also gives the number of the handler that must run. The other results are then blank."""
        try:
            return [*self(*given), np.int64(-1)]
        except Exception as error:
            if (number := handler_of(type(error), handlers)) < 0:
                raise
        blanks = [
            np.zeros(
                [n or 0 for n in getattr(each.type, "shape", ())],
                each.kind if each.dtype is None else each.dtype,
            )
            for each in self.results
            if each.type
        ]
        return [*blanks, np.int64(number)]

    def _stored(self, array: Any, result: _Result, given: Any, named: dict[str, int]) -> Any:
        """The array as its tensor holds it."""
        shape = array.shape
        if len(shape) != len(result.wanted):
            raise self._mismatch(f"an array of rank {array.ndim}, not {len(result.wanted)}")
        wanted = list(shape)
        for axis, n in enumerate(result.wanted):
            if n is not None:
                wanted[axis] = named.setdefault(n, shape[axis]) if isinstance(n, str) else n(given)
        if array.dtype != result.dtype or shape != tuple(wanted):
            raise self._mismatch(f"{array.dtype} {shape}, not {result.dtype} {tuple(wanted)}")
        for x in given:
            is_suspect = array.base is not None and type(x) is np.ndarray
            if array is x or (is_suspect and np.may_share_memory(array, x)):
                raise self._mismatch("a view of its argument")
        if result.axes == tuple(range(len(shape))):
            return array
        units = [axis for axis in range(array.ndim) if axis not in result.axes]
        return array.transpose(*units, *result.axes)[(*[0] * len(units), ...)]

    def _mismatch(self, what: str) -> RuntimeError:
        return RuntimeError(f"{self.name} gave {what}, unlike when the function was compiled")
