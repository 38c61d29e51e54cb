"""Descriptions of Python objects, to be made of the values that compiled code gives."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stepwell.layouts import span_arguments
from stepwell.records import record


@record
class ArrayResult:
    """The function's result number `index`, as a new array whose axes lie in `order`.

    `extents` numbers the results that hold its extents in that order, if they are not its own.
    """

    index: int
    order: tuple[int, ...]
    extents: tuple[int, ...] | None = None


@record
class ScalarResult:
    index: int
    type: type


@record
class ArgumentResult:
    position: int


@record
class FixedResult:
    value: Any


@record
class EitherResult:
    """One of the options, chosen by the function's integer result number `index`."""

    index: int
    options: tuple[Result, ...]


@record
class ObjectResult:
    """The object whose address is result number `index`. Something else keeps it alive."""

    index: int


@record
class ViewResult:
    """A view of the array `owner`. It can be written if that can, and it is `writeable`.

    `numbers` are the results that hold its offset from the owner's first element, its extents and
    its strides. The offset and the strides are in bytes.
    """

    owner: Result
    numbers: tuple[int, ...]
    writeable: bool = True


@record
class CalledResult:
    """What a function gives for the `parts`, the last of which are named by the `keywords`."""

    function: FixedResult
    parts: tuple[Result, ...]
    keywords: FixedResult = FixedResult(())


@record
class SharedResult:
    """One object, wherever a result with this `key` stands."""

    key: int
    result: Result


type Result = (
    ArrayResult
    | ScalarResult
    | ArgumentResult
    | FixedResult
    | EitherResult
    | ObjectResult
    | ViewResult
    | CalledResult
    | SharedResult
    | tuple[Result, ...]
)


def called(function: Callable[..., Any], /, *args: Result, **kwargs: Result) -> CalledResult:
    return CalledResult(FixedResult(function), (*args, *kwargs.values()), FixedResult((*kwargs,)))


def walk(result: Result) -> Iterator[Result]:
    """The result and all that it is made of."""
    yield result
    match result:
        case EitherResult(options=parts) | CalledResult(parts=parts) | (tuple() as parts):
            for part in parts:
                yield from walk(part)
        case ViewResult(owner=inner) | SharedResult(result=inner):
            yield from walk(inner)


def is_plain(result: Result) -> bool:
    """Whether it only hands over values and arguments, in tuples."""
    composed = ObjectResult | ViewResult | CalledResult | SharedResult
    return not any(isinstance(part, composed) for part in walk(result))


def object_at(address: int) -> Any:
    return ctypes.cast(int(address), ctypes.py_object).value


capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
"""The address in a capsule, given the capsule and its name."""


def assemble(result: Result, values: Sequence[Any], args: Any, copies: bool = False) -> Any:
    """The meaning of a result. Unless it `copies`, its arrays are views of the values."""
    return _Assembler(values, args, copies, {}).make(result)


class _Assembler(NamedTuple):
    values: Sequence[Any]
    args: Any
    copies: bool
    shared: dict[int, Any]

    def make(self, part: Result) -> Any:
        values, args, copies, shared = self
        match part:
            case ArrayResult(index, order, extents):
                shape = values[index].shape if extents is None else [values[at] for at in extents]
                array = values[index].reshape(shape).transpose(np.argsort(order))
                return array.copy("K") if copies else array
            case ScalarResult(index, kind):
                return kind(values[index])
            case ArgumentResult(position):
                return args[position]
            case FixedResult(value):
                return value
            case EitherResult(index, options):
                return self.make(options[values[index]])
            case ObjectResult(index):
                return object_at(values[index])
            case ViewResult(owner, numbers, writeable):
                return _view(self.make(owner), [int(values[at]) for at in numbers], writeable)
            case CalledResult(FixedResult(function), parts, FixedResult(names)):
                given, count = [*map(self.make, parts)], len(parts) - len(names)
                return function(*given[:count], **dict(zip(names, given[count:], strict=True)))
            case SharedResult(key, inner):
                return shared[key] if key in shared else shared.setdefault(key, self.make(inner))
        return tuple(map(self.make, part))


def _view(owner: Any, numbers: Sequence[int], writeable: bool) -> Any:
    (offset, *rest), owner = numbers, np.asarray(owner)
    extents, strides = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    span, first = (owner.ravel("K"), 0) if owner.flags.forc else span_arguments([owner])[:2]
    start = offset + first * owner.itemsize
    if 0 in extents:
        start, strides = 0, [0] * len(strides)
    view = np.ndarray(extents, owner.dtype, span, start, strides)
    view.flags.writeable &= writeable
    return view
