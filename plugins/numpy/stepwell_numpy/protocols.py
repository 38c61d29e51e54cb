"""Trace a function that has no source, by running its own code on stand-ins for its values.

Its loops unroll, and it cannot branch on what arrays hold.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CellType, CodeType, FunctionType, GeneratorType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from stepwell import Location, active
from stepwell.convention import ABSENT
from stepwell.nesting import rebuilt
from stepwell_numpy import operators
from stepwell_numpy.calls import Calls
from stepwell_numpy.failures import attempt
from stepwell_numpy.iteration import unrolled
from stepwell_numpy.scalars import constant_int, truth
from stepwell_numpy.trace import MAX_VALUES, current, refuse, take_steps
from stepwell_numpy.values import Scalar, Symbolic, is_number

_USE_A_FILE = "define the function in a file or a notebook cell, so that its source can be read"
_SIDE_EFFECTS = ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR", "IMPORT_NAME")
_PLAIN = (str, bytes, type(None), type(Ellipsis), BaseException)


class StandIn:
    """Takes the place of any value that is not plain, and traces whatever is done to it."""

    __slots__ = ("__weakref__", "_calls", "_value")
    __array_priority__ = 1000

    def __init__(self, calls: Calls, value: Any) -> None:
        self._calls, self._value = calls, value

    def _apply(self, action: Callable[..., Any], *args: Any) -> Any:
        caller = sys._getframe(2)
        active().location = Location(caller.f_code.co_filename, caller.f_lineno)
        if len(active().homes) > MAX_VALUES // 4:  # every loop unrolls, so an endless one gets here
            refuse("the function has no source, and its loops unroll too far", _USE_A_FILE)
        take_steps()
        return _wrapped(self._calls, action(*_unwrapped(args)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._apply(self._calls.attribute, self, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._apply(self._calls.call, self, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self._apply(operators.get_item, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._apply(operators.set_item, self, key, value)

    def __iter__(self) -> Iterator[Any]:
        yield from self._apply(unrolled, self)

    def __index__(self) -> int:
        return int(self._apply(constant_int, self, "an integer in a function with no source"))

    def __bool__(self) -> bool:
        return bool(self._apply(_decided, self))

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        refuse("NumPy itself was given an array of a function that has no source", _USE_A_FILE)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        callee = ufunc if method == "__call__" else self._calls.attribute(ufunc, method)
        return self._apply(self._calls.call, callee, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._apply(self._calls.call, function, args, kwargs)

    def __hash__(self) -> int:
        if isinstance(self._value, Symbolic):
            refuse("a function with no source cannot use a run-time value as a key", _USE_A_FILE)
        return hash(self._value)

    def __str__(self, spec: str = "") -> str:
        refuse("a function with no source cannot show this value as text", _USE_A_FILE)

    __repr__ = __format__ = __str__


_stand_ins: WeakValueDictionary[tuple[int, int], StandIn] = WeakValueDictionary()
"""One for each value in a trace, so that `is` gives the right answer."""


def _decided(value: Any) -> bool:
    known = current().decide(truth(value), insist=True)
    if known is None:
        refuse("a function with no source cannot branch on what arrays hold", _USE_A_FILE)
    return known


def _define(action: Callable[..., Any], prefix: str, build: Callable[..., Any]) -> None:
    def method(self: StandIn, *other: Any) -> Any:
        return self._apply(build, action, *((*other, self) if prefix == "r" else (self, *other)))

    setattr(StandIn, f"__{prefix}{action.__name__.rstrip('_')}__", method)


for _action in operators.BINARY:
    _define(_action, "", operators.binary)
    _define(_action, "r", operators.binary)
    _define(_action, "i", lambda action, a, b: operators.binary(action, a, b, in_place=True))
for _action in operators.COMPARISONS:
    _define(_action, "", operators.binary)
for _action in operators.UNARY:
    _define(_action, "", operators.unary)


def _mapped(convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, slice):
        return slice(*map(convert, (value.start, value.stop, value.step)))
    items = value.values() if isinstance(value, dict) else value
    return rebuilt(value, [convert(item) for item in items])


def _wrapped(calls: Calls, value: Any) -> Any:
    if isinstance(value, tuple | list | dict | slice):
        return _mapped(lambda item: _wrapped(calls, item), value)
    is_error = isinstance(value, type) and issubclass(value, BaseException)
    if is_number(value) or is_error or isinstance(value, _PLAIN):
        return value
    if isinstance(value, Scalar) and value.kind is bool:  # `x is True` cannot be traced
        known = current().decide(value.value, insist=True)
        if known is not None:
            return known
    return _stand_ins.setdefault((id(calls), id(value)), StandIn(calls, value))


def _unwrapped(value: Any) -> Any:
    if isinstance(value, GeneratorType):
        return _unwrapped(list(value))
    if isinstance(value, tuple | list | dict | slice):
        return _mapped(_unwrapped, value)
    return value._value if isinstance(value, StandIn) else value


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _codes(constant) if isinstance(constant, CodeType) else ()


def run_without_source(
    calls: Calls, function: FunctionType, args: Sequence[Any], kwargs: Any
) -> Any:
    captures, code = calls.captures, function.__code__
    captured = {}
    for instruction in (each for inner in _codes(code) for each in dis.get_instructions(inner)):
        action, name = instruction.opname, instruction.argval
        if action == "PUSH_EXC_INFO":
            refuse("`try` and `with` are not supported in a function with no source", _USE_A_FILE)
        if action == "BUILD_TEMPLATE":
            refuse("a t-string is not supported")
        if action in _SIDE_EFFECTS or (action == "STORE_DEREF" and name in code.co_freevars):
            refuse(f"changing or importing {name!r} is not supported")
        if (
            action == "LOAD_GLOBAL"
            and (found := captures.global_name(function, name)) is not ABSENT
        ):
            captured[name] = found
    outside = (
        captured,
        [captures.cell(cell) for cell in function.__closure__ or ()],
        *(captures.read(function, name) for name in ("__defaults__", "__kwdefaults__")),
        args,
        kwargs,
    )
    inside = _wrapped(calls, outside)
    names, contents, trailing, named, given, keywords = inside
    cells = tuple(map(CellType, contents))
    copy = FunctionType(code, {**names, "__builtins__": {}}, function.__name__, trailing, cells)
    copy.__kwdefaults__ = named
    result = attempt(copy, *given, **keywords)
    if _snapshot(_unwrapped(inside)) != _snapshot(outside):
        refuse("changing a list or a dict that was not made here is not supported")
    return _unwrapped(result)


def _snapshot(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _snapshot(item) for key, item in value.items()}
    return [_snapshot(item) for item in value] if isinstance(value, tuple | list) else id(value)
