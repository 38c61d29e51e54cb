"""Numbers, and vectors of them."""

from __future__ import annotations

from functools import cache, cached_property
from typing import Any, ClassVar

import numpy as np

from stepwell import BOOL, Port, Type, require

_LARGEST_HALF = 65504


class NumberType(Type):
    """`kind` is "i", "u", "f" or "c", as in NumPy. Integers wrap; floats follow IEEE 754."""

    kind: str
    bits: int
    operators: ClassVar[dict[str, Any]] = {}

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"{self.kind}{self.bits // 8}")

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        half = 1 << (self.bits - 1)
        return (-half, half - 1) if self.kind == "i" else (0, 2 * half - 1)

    @cached_property
    def port(self) -> Port:
        return Port(self.dtype.name)

    def literal(self, value: Any) -> Any:
        if self.kind == "f":
            require(isinstance(value, float | np.floating), f"a constant of {self} needs a point")
            if self.bits == 64 or -_LARGEST_HALF <= value <= _LARGEST_HALF:
                return self.dtype.type(value)
            with np.errstate(over="ignore"):
                return self.dtype.type(value)
        if self.kind == "c":
            require(isinstance(value, complex | np.complexfloating), f"{self} has no constants")
            return self.dtype.type(value)
        if not (isinstance(value, int | np.integer) and self.limits[0] <= value <= self.limits[1]):
            require(False, f"{value!r} does not fit {self}")
        return self.dtype.type(value)

    def __repr__(self) -> str:
        return f"{self.kind}{self.bits}"


class VectorType(Type):
    """A constant of a vector type has the same value in each lane."""

    keyword = "vec"
    element: Any
    lanes: int
    operators: ClassVar[dict[str, Any]] = NumberType.operators

    def __post_init__(self) -> None:
        require(is_scalar(self.element), "the element must be a number or a bool")
        require(not is_complex(self.element), "the lanes cannot be complex")
        require(type(self.lanes) is int and 1 <= self.lanes <= 1024, "it needs 1 to 1024 lanes")

    def literal(self, value: Any) -> Any:
        return np.full(self.lanes, self.element.literal(value))


I8, I16, I32, I64 = (NumberType("i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (NumberType("u", bits) for bits in (8, 16, 32, 64))
F32, F64 = NumberType("f", 32), NumberType("f", 64)
NUMBERS = (I8, I16, I32, I64, U8, U16, U32, U64, F32, F64)
F16 = NumberType("f", 16)
"""For storage: ops on it compute in f32 and round."""
C64, C128 = NumberType("c", 64), NumberType("c", 128)
STORED = (*NUMBERS, F16, C64, C128)
_BY_DTYPE: dict[np.dtype[Any], Type] = {np.dtype(bool): BOOL} | {t.dtype: t for t in STORED}


def is_scalar(type: Any) -> bool:
    return type is BOOL or isinstance(type, NumberType)


def is_complex(type: Any) -> bool:
    return type is C128 or type is C64


def part_of(type: Type) -> Type:
    """The type of each part of a complex number. Any other type is its own."""
    return F64 if type is C128 else F32 if type is C64 else type


def element_of(type: Type) -> Any:
    return type.element if isinstance(type, VectorType) else type


def lanes_of(type: Type) -> int | None:
    return type.lanes if isinstance(type, VectorType) else None


def with_lanes(element: Type, lanes: int | None) -> Type:
    return element if lanes is None else VectorType(element, lanes)


@cache
def with_element(type: Type, element: Type) -> Type:
    return with_lanes(element, lanes_of(type))


@cache
def kind_of(type: Type) -> str:
    """NumPy's kind of the elements: "b", "i", "u", "f" or "c". For any other type, "?"."""
    element = element_of(type)
    return "b" if element is BOOL else element.kind if isinstance(element, NumberType) else "?"


@cache
def dtype_of(type: Type) -> np.dtype[Any]:
    element = element_of(type)
    return np.dtype(bool) if element is BOOL else element.dtype


@cache
def size_of(type: Type) -> int:
    """The bytes that one element takes in memory."""
    return dtype_of(type).itemsize


def from_dtype(dtype: np.dtype[Any]) -> Type | None:
    return _BY_DTYPE.get(dtype)
