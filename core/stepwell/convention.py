"""How Python calls a compiled function: which arguments fit, and what comes back.

A frontend describes this as data. A backend may compile the description; `Convention.link` is its
meaning, and serves backends that do not.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, is_dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stepwell.backend import Entry
from stepwell.binding import ABSENT as ABSENT
from stepwell.binding import Binding, Same, read_state
from stepwell.callbacks import Callbacks, CFunction, Recipe
from stepwell.errors import IRError
from stepwell.ir import Function, Value, without_tokens
from stepwell.layouts import array_kind, span_arguments
from stepwell.records import record
from stepwell.results import ArgumentResult as ArgumentResult
from stepwell.results import ArrayResult as ArrayResult
from stepwell.results import EitherResult as EitherResult
from stepwell.results import FixedResult as FixedResult
from stepwell.results import Result as Result
from stepwell.results import ScalarResult as ScalarResult
from stepwell.results import assemble, walk
from stepwell.structure import CheckFailed
from stepwell.types import Port, Shape, fits_shape

MISFIT = "Misfit"
"""The error of a check that rejects the arguments. It must come before any effect."""


class ArrayParam(NamedTuple):
    """An aligned, dense ndarray. The function sees it with its axes in `order`, outermost first.

    One that is `written` must be writeable and share no memory with another parameter.
    """

    dtype: np.dtype[Any]
    shape: Shape
    order: tuple[int, ...]
    written: bool = False

    def fits(self, given: Any) -> bool:
        return (
            type(given) is np.ndarray
            and given.dtype == self.dtype
            and fits_shape(given.shape, self.shape)
            and given.flags.aligned
            and given.transpose(self.order).flags.c_contiguous
            and (given.flags.writeable or not self.written)
        )


class StridedParam(NamedTuple):
    """An aligned ndarray that is not dense, with these parts of its `ArrayKind`.

    The function receives its `span_arguments`. If it is `written`, no two elements share memory.
    """

    dtype: np.dtype[Any]
    order: tuple[int, ...]
    is_unit: bool
    standing: tuple[int, ...]
    written: bool = False

    def fits(self, given: Any) -> bool:
        if type(given) is not np.ndarray or (kind := array_kind(given)).is_dense:
            return False
        is_alike = (kind.dtype, kind.order, kind.is_unit, kind.standing) == self[:4]
        return is_alike and not (self.written and (kind.overlaps_itself or not kind.writeable))


class ScalarParam(NamedTuple):
    """A number of exactly this Python or NumPy type. A Python int must fit 64 bits."""

    type: type

    def fits(self, given: Any) -> bool:
        overflows = type(given) is int and not -(2**63) <= given < 2**63
        return type(given) is self.type and not overflows


class AddressParam(NamedTuple):
    """An object of exactly this type. The function receives its address."""

    type: type

    def fits(self, given: Any) -> bool:
        return type(given) is self.type


class CarriedParam(NamedTuple):
    """Any object, for the result to refer to. The function does not receive it."""

    def fits(self, given: Any) -> bool:
        return True


class FixedParam(NamedTuple):
    """This very object. The function does not receive it."""

    value: Any

    def fits(self, given: Any) -> bool:
        return given is self.value


class Guard(NamedTuple):
    """Captured state: an entry of `holder` if that is a dict, else an attribute of it."""

    holder: Any
    key: Any
    expected: Any

    def read(self) -> Any:
        return read_state(self.holder, self.key)


type Param = ArrayParam | StridedParam | ScalarParam | AddressParam | FixedParam | CarriedParam


@record
class Convention:
    params: tuple[Param, ...]
    result: Result
    guards: tuple[Guard, ...] = ()
    errors: Mapping[str, Callable[..., BaseException]] = field(default_factory=dict)
    """What makes the errors that checks name from their messages, beside the built-in classes."""
    callbacks: Callbacks = field(default_factory=dict)
    """The Python functions that ops may call by name."""
    binding: Binding | None = None
    """Where the parameters' values are. By default they are the call's positional arguments."""

    @staticmethod
    def plain(function: Function) -> Convention:
        """C-ordered arrays and NumPy scalars in; None, one result or a tuple out."""
        takes, gives = ports(function)
        params = [
            ScalarParam(np.dtype(dtype).type)
            if shape is None
            else ArrayParam(np.dtype(dtype), shape, tuple(range(len(shape))))
            for dtype, shape in takes
        ]
        results = _plain_results(gives)
        single = results[0] if results else FixedResult(None)
        return Convention(tuple(params), results if len(results) > 1 else single)

    @cached_property
    def outline(self) -> Outline:
        return Outline(self)

    def exception(self, error: str, message: str) -> BaseException:
        kind = self.errors.get(error) or getattr(builtins, error, None)
        is_builtin = isinstance(kind, type) and issubclass(kind, BaseException)
        if kind is None or not (is_builtin or error in self.errors):
            return RuntimeError(f"{error}: {message}")
        return kind(message) if message else kind()

    def fits(self, args: Sequence[Any]) -> bool:
        if len(args) != len(self.params):
            return False
        pairs = list(zip(self.params, args, strict=True))
        if not all(param.fits(arg) for param, arg in pairs):
            return False
        arrays = [(p, arg) for p, arg in pairs if isinstance(p, ArrayParam | StridedParam)]
        return all(guard.read() is guard.expected for guard in self.guards) and not any(
            (first.written or second.written) and np.may_share_memory(a, b)
            for i, (first, a) in enumerate(arrays)
            for second, b in arrays[:i]
        )

    def link(self, run: Callable[..., Sequence[Any]], fallback: Entry) -> Entry:
        """An entry point around `run`, which takes and returns one Python value per port."""

        def entry(*args: Any, **kwargs: Any) -> Any:
            given = self.binding.gather(args, kwargs) if self.binding else None if kwargs else args
            if given is not None and self.fits(given):
                passed = [
                    x for pair in zip(self.params, given, strict=True) for x in _passed(*pair)
                ]
                try:
                    return assemble(self.result, run(*passed), given, copies=True)
                except CheckFailed as failure:
                    if failure.error != MISFIT:
                        raise self.exception(failure.error, failure.message) from None
            return fallback(*args, **kwargs)

        return entry

    def in_two_steps(self, function: Function) -> tuple[Convention, Callable[[Any], Any]]:
        """A convention with a plain result, and what makes this one's result of that."""
        used = sorted({x.position for x in walk(self.result) if isinstance(x, ArgumentResult)})
        plain = _plain_results(ports(function)[1]), tuple(map(ArgumentResult, used))

        def finish(given: Any) -> Any:
            return assemble(self.result, given[0], dict(zip(used, given[1], strict=True)))

        return replace(self, result=plain), finish


def _plain_results(gives: Sequence[Port]) -> tuple[Result, ...]:
    return tuple(
        ScalarResult(i, np.dtype(dtype).type)
        if shape is None
        else ArrayResult(i, tuple(range(len(shape))))
        for i, (dtype, shape) in enumerate(gives)
    )


def _passed(param: Param, given: Any) -> list[Any]:
    match param:
        case ArrayParam():
            return [given.transpose(param.order)]
        case StridedParam():
            return span_arguments([given])
        case AddressParam():
            return [id(given)]
    return [] if isinstance(param, FixedParam | CarriedParam) else [given]


class Outline:
    """A convention as `text`, in which numbers stand for its `objects`.

    Code that was built for one convention serves another with the same text, given its objects.
    """

    def __init__(self, convention: Convention) -> None:
        self.objects: list[Any] = []
        self.numbers: dict[int, int] = {}  # by id
        guards = f"{len(convention.guards)} {self._number(convention.guards)}"
        described = self._describe((convention.params, convention.result, convention.binding))
        callbacks = [
            f"{name} {self._describe(each) if isinstance(each, Recipe | CFunction) else ''}"
            for name, each in sorted(convention.callbacks.items())
        ]
        self.text = f"{described} {guards} {callbacks}"

    def _number(self, thing: Any) -> str:
        if id(thing) not in self.numbers:
            self.numbers[id(thing)] = len(self.objects)
            self.objects.append(thing)
        return f"#{self.numbers[id(thing)]}"

    def _describe(self, part: Any) -> str:
        if isinstance(part, FixedParam | FixedResult | Same):
            return type(part).__name__ + self._number(part.value)
        if isinstance(part, np.dtype | type):
            return repr(part) + self._number(part)
        if isinstance(part, tuple) or is_dataclass(part):
            items = part if isinstance(part, tuple) else vars(part).values()
            return f"{type(part).__name__}({','.join(map(self._describe, items))})"
        return repr(part)


def ports(function: Function) -> tuple[list[Port], list[Port]]:
    """What the function takes from Python and gives back.

    A phase that lowers an array to an address followed by its run-time extents records the ports
    in the attributes `takes` and `gives`.
    """
    return (
        _ports(function, "takes", function.body.params),
        _ports(function, "gives", function.body.yields),
    )


def _ports(function: Function, attribute: str, values: Sequence[Value]) -> list[Port]:
    if attribute in function.attrs:
        return [Port(*port) for port in function.attrs[attribute]]
    found = [value.type.port for value in without_tokens(values)]
    if None in found:
        type = values[found.index(None)].type
        raise IRError(f"@{function.name} {attribute} a {type}, which Python cannot handle")
    return found


def spread(ports: Sequence[Port], values: Sequence[Value]) -> list[slice]:
    """For each port, the positions of the values that carry it."""
    slices, start = [], 0
    for _, shape in ports:
        lowered = shape is not None and values[start].type.port is None
        slices.append(slice(start, start := start + 1 + (lowered and (shape or ()).count(None))))
    return slices
