"""What an exported function takes and gives, in C's terms."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from stepwell import CompileError
from stepwell.convention import (
    ArgumentResult,
    ArrayParam,
    ArrayResult,
    EitherResult,
    FixedParam,
    FixedResult,
    Result,
    ScalarParam,
    ScalarResult,
    ports,
)
from stepwell.exporting import Exportable

STATUSES: dict[str, type[BaseException] | None] = {
    "OK": None,
    "BAD_ARGUMENTS": None,
    "MEMORY_ERROR": MemoryError,
    "INDEX_ERROR": IndexError,
    "VALUE_ERROR": ValueError,
    "TYPE_ERROR": TypeError,
    "ZERO_DIVISION_ERROR": ZeroDivisionError,
    "OVERFLOW_ERROR": OverflowError,
    "ASSERTION_ERROR": AssertionError,
    "RECURSION_ERROR": RecursionError,
    "OTHER_ERROR": BaseException,
}
"""Each one's number is its position. C programs rely on those, so new ones go at the end."""

MESSAGE_BYTES = 256

# Keywords of C and C++, and lower-case macros of their usual headers.
_RESERVED = re.compile(
    r"""alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|class|compl|
    complex|concept|const|const\w+|continue|co_\w+|decltype|default|delete|do|double|else|enum|errno|
    explicit|export|extern|false|float|for|friend|goto|if|imaginary|inline|int|linux|long|main|
    mutable|namespace|new|noexcept|not|not_eq|nullptr|operator|or|or_eq|private|protected|public|
    register|requires|restrict|return|short|signed|sizeof|static|static_assert|std(in|out|err)|
    struct|switch|template|this|thread_local|throw|true|try|typedef|typeid|typename|typeof|union|
    unix|unsigned|using|virtual|void|volatile|while|xor|xor_eq|\w+_cast|\w+_t|stepwell_\w*""",
    re.VERBOSE,
)
_IDENTIFIER = re.compile(r"[A-Za-z]\w*", re.ASCII)


class Input(NamedTuple):
    """An array, which its run-time extents follow, or a number."""

    name: str
    position: int
    dtype: np.dtype[Any]
    array: ArrayParam | None

    @property
    def open_axes(self) -> list[int]:
        return [axis for axis, n in enumerate(self.array.shape if self.array else ()) if n is None]


class Output(NamedTuple):
    """A number, or with a rank a new array."""

    dtype: np.dtype[Any]
    rank: int | None = None


class Interface:
    def __init__(self, program: Exportable, name: str | None) -> None:
        self.main, self.convention = program.module.main, program.convention
        if name is not None and not _may_name_a_function(name):
            hint = "use ASCII letters, digits and _, and no name of C's or its library's"
            raise CompileError(f"{name!r} cannot name a C function", hint=hint)
        plain = re.sub(r"(?a)\W+", "_", self.main.name).strip("_") or "function"
        self.name = name or (plain if _may_name_a_function(plain) else f"sw_{plain}")
        self.gives, self.knows_writes = ports(self.main)[1], program.knows_writes
        self.inputs = list(self._inputs(program.labels))
        self.outputs = self.outputs_of(self.convention.result)

    def _inputs(self, labels: Sequence[str]) -> Iterator[Input]:
        taken = {"error"}
        for position, (param, label) in enumerate(zip(self.convention.params, labels, strict=True)):
            name = re.sub(r"(?a)\W+", "_", label).strip("_").lower()  # macros are in capitals
            is_ours = re.fullmatch(r"(result|arg)\d+|\w+_extent\d+", name)
            if (
                not _IDENTIFIER.fullmatch(name)
                or _RESERVED.fullmatch(name)
                or is_ours
                or name in taken
            ):
                name = f"arg{position}"
            taken.add(name)
            if isinstance(param, ArrayParam):
                yield Input(name, position, param.dtype, param)
            elif isinstance(param, ScalarParam):
                yield Input(name, position, np.dtype(param.type), None)
            elif not isinstance(param, FixedParam):
                self._refuse(f"the strided array {label}", "give a contiguous example")

    def _refuse(self, what: str, hint: str = "return numbers and arrays, or a tuple") -> NoReturn:
        raise CompileError(f"{self.main.name} cannot be exported with {what}", hint=hint)

    def outputs_of(self, result: Result, is_certain: bool = True) -> list[Output]:
        """An array that `is_certain` to be an argument is left out, as the caller has it."""
        match result:
            case ArrayResult(index, order):
                return [Output(np.dtype(self.gives[index].dtype), len(order))]
            case ScalarResult(_, kind):
                return [Output(np.dtype(kind))]
            case FixedResult(value):
                return self._constant(value)
            case ArgumentResult(position):
                param = self.convention.params[position]
                if isinstance(param, ArrayParam):
                    return [] if is_certain else [Output(param.dtype, len(param.order))]
                assert isinstance(param, FixedParam)  # a number that comes back is a result
                return self._constant(param.value)
            case EitherResult(_, options):
                return self._merged([self.outputs_of(option, False) for option in options])
        assert isinstance(result, tuple)
        return [output for part in result for output in self.outputs_of(part, is_certain)]

    def _constant(self, value: Any) -> list[Output]:
        if value is None:
            return []
        is_number = isinstance(value, int | float | complex | np.number | np.bool_)
        if not is_number or np.asarray(value).dtype.char not in "?bBhHiIlLqQefdFD":
            self._refuse(f"a result of type {type(value).__name__}")
        return [Output(np.asarray(value).dtype)]

    def _merged(self, options: Sequence[Sequence[Output]]) -> list[Output]:
        """Numbers of several types become one that holds them all."""
        forms = {tuple(None if o.rank is None else o for o in option) for option in options}
        if len(forms) > 1:
            self._refuse("a result whose type depends on a branch or a loop")
        return [
            Output(np.result_type(*(output.dtype for output in alike)), alike[0].rank)
            for alike in zip(*options, strict=True)
        ]


def _may_name_a_function(name: str) -> bool:
    """One that the C library has would be replaced for the whole program."""
    is_plain = _IDENTIFIER.fullmatch(name) and not _RESERVED.fullmatch(name)
    return bool(is_plain) and not hasattr(ctypes.CDLL(None), name)


def status_of(error: BaseException) -> int:
    return next(i for i, kind in enumerate(STATUSES.values()) if kind and isinstance(error, kind))
