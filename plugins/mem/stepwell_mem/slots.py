"""What `sroa` and `mem2reg` ask of axioms, so that any plugin's ops can take part.

Offsets count elements from where `pointer` points, in row-major order.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from stepwell import Interface, Op, Value


class Load(NamedTuple):
    """All that the op does is to read one value, which is its result."""

    pointer: Value
    offset: int = 0


class Store(NamedTuple):
    """All that the op does is to write this value. It has no result."""

    pointer: Value
    value: Value
    offset: int = 0


class Address(NamedTuple):
    """All that the op does is to give a pointer to an element, which is its result."""

    pointer: Value
    offset: int = 0


class Hint(NamedTuple):
    """The op may be dropped along with the memory, as a prefetch may. It has no result."""

    pointer: Value
    offset: int = 0


type Use = Load | Store | Address | Hint

MAKES_SLOTS: Interface[Callable[[Op], Sequence[Value]]] = Interface(
    """The results that point to fresh memory, which is as large as their type says, is
    uninitialized, is private to the thread and lasts to the end of the region."""
)

USES_POINTER: Interface[Callable[[Op], Use | None]] = Interface(
    """What the op does with a pointer among its operands. None refuses, and so keeps the memory
    whole. So does any operand that the answer does not name as its `pointer`."""
)
