"""The base of all types. Equal types are one object, so `is` compares them."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, dataclass_transform

from stepwell.errors import require

type Shape = tuple[int | None, ...]
"""Extents, with None for one that is known only at run time."""


def fits_shape(found: Sequence[int], wanted: Shape) -> bool:
    pairs = zip(wanted, found, strict=False)
    return len(found) == len(wanted) and all(n is None or n == m for n, m in pairs)


class Port(NamedTuple):
    """How a value crosses the boundary to Python: a scalar of a dtype, or a C-ordered array."""

    dtype: str
    shape: Shape | None = None


@dataclass_transform(frozen_default=True, eq_default=False)
class _Interned(type):
    _instances: ClassVar[dict[tuple[Any, ...], Any]] = {}

    def __init__(cls, *args: Any) -> None:
        super().__init__(*args)
        made: Any = cls
        dataclasses.dataclass(eq=False, repr=False)(made)  # freezing it would compile more methods

    def __call__(cls, *parameters: Any) -> Any:
        found = cls._instances.get((cls, *parameters))
        if found is None:
            made = super().__call__(*parameters)
            found = cls._instances.setdefault((cls, *made.parameters), made)
            cls._instances[cls, *parameters] = found
        return found


class Type(metaclass=_Interned):
    """Subclasses list their parameters as annotated fields, and check them in `__post_init__`.

    The text form is `keyword<parameters>`, without trailing parameters that have their default.
    """

    keyword: ClassVar[str]
    operators: ClassVar[dict[str, Callable[..., Any]]] = {}
    """What Python's operators build for values of this type, by name: "add", "lt", "getitem"."""
    erased: ClassVar[bool] = False
    """Whether values of this type are tokens, which order ops and have no bits at run time."""

    @property
    def parameters(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    @property
    def port(self) -> Port | None:
        """How Python passes and receives this type, if it can."""
        return None

    def literal(self, value: Any) -> Any:
        """The reference value of a constant, or of an argument that Python passes."""
        require(False, f"{self} has no constants")

    def export(self, values: tuple[Any, ...], port: Port) -> Any:
        """For an address: the array that it and its run-time extents, as reference values, give."""
        require(False, f"{self} is not an address")

    def verify_parameter(self, function: Any) -> None:
        """Raise an `IRError` if a function that takes this type breaks a rule for its values."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return self._text

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """IPython and Hypothesis would otherwise list the fields."""
        printer.text(repr(self))

    @cached_property
    def _text(self) -> str:
        shown = list(zip(dataclasses.fields(self), self.parameters, strict=True))
        while shown and shown[-1][1] == shown[-1][0].default:
            shown.pop()
        inside = ", ".join(format_literal(value) for _, value in shown)
        return f"{self.keyword}<{inside}>" if shown else self.keyword


class BoolType(Type):
    keyword = "bool"

    @property
    def port(self) -> Port:
        return Port("bool")

    def literal(self, value: Any) -> Any:
        import numpy  # here, so that importing the core stays quick

        require(value in (False, True), f"{value!r} is not a bool")
        return numpy.bool_(value)


BOOL = BoolType()


def format_literal(value: Any) -> str:
    """The text of an attribute or a type parameter."""
    match value:
        case None:
            return "?"
        case bool():
            return "true" if value else "false"
        case str():
            return json.dumps(value, ensure_ascii=False)
        case float() if math.isnan(value):
            return "-nan" if math.copysign(1, value) < 0 else "nan"
        case tuple():
            return "[" + ", ".join(map(format_literal, value)) + "]"
    return str(value)
