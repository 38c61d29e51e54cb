"""Dataclasses that are quick to define and to make, which every process does for dozens.

`dataclass` compiles each method from text, and a frozen one sets each field by a call. These
compile only `__init__`, and leave it to the type checker to keep them unchanged.
"""

import dataclasses
from typing import Any, dataclass_transform


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
def entity[T](cls: type[T]) -> type[T]:
    """A record that equals only itself."""
    made: Any = dataclasses.dataclass(cls, repr=False, eq=False)
    if "__repr__" not in vars(made):
        made.__repr__ = _shown
    return cls


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def record[T](cls: type[T]) -> type[T]:
    """A record that equals one of the same class with equal fields."""
    made: Any = entity(cls)
    names = [each.name for each in dataclasses.fields(made) if each.compare]

    def compared(self: T) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in names])

    def equals(self: T, other: Any) -> Any:
        return compared(self) == compared(other) if type(other) is type(self) else NotImplemented

    made.__eq__, made.__hash__ = equals, lambda self: hash(compared(self))
    return cls


def _shown(self: Any) -> str:
    names = [each.name for each in dataclasses.fields(self) if each.repr]
    return f"{type(self).__qualname__}({', '.join(f'{n}={getattr(self, n)!r}' for n in names)})"
