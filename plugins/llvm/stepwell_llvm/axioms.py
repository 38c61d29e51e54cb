"""Machine-level ops, in which the runtime and the entry point are written.

An address is an i64 here. These ops have no reference semantics.
"""

from typing import Any

from stepwell import Effect, Type, axiom, require
from stepwell_arith.types import I64, NumberType

_ACCESS = Effect.READ | Effect.WRITE


def _require_words(*types: Type) -> Type:
    require(all(type is I64 for type in types), "it works on i64")
    return I64


@axiom("llvm.peek", effects=Effect.READ)
def peek(address: Type, *, type: Type, atomic: bool = False) -> Type:
    """Read a number at an address."""
    _require_words(address)
    require(isinstance(type, NumberType), "it reads numbers")
    return type


@axiom("llvm.poke", effects=Effect.WRITE)
def poke(address: Type, value: Type, *, release: bool = False) -> None:
    """Write a number at an address. With `release`, earlier writes become visible first."""
    _require_words(address)
    require(isinstance(value, NumberType), "it writes numbers")


@axiom("llvm.atomic", effects=_ACCESS)
def atomic(address: Type, value: Type, *, operation: str) -> Type:
    """Apply "add", "and" or "xchg" to the word at an address, and give what it held."""
    require(operation in ("add", "and", "xchg"), "`operation` must be add, and or xchg")
    return _require_words(address, value)


@axiom("llvm.compare_and_swap", effects=_ACCESS)
def compare_and_swap(address: Type, expected: Type, value: Type) -> Type:
    """Write the word if it holds what is expected, and give what it held."""
    return _require_words(address, expected, value)


@axiom("llvm.pause", effects=_ACCESS)
def pause() -> None:
    """Tell the processor that this thread is spinning."""


@axiom("llvm.scratch", effects=Effect.ALLOCATE)
def scratch(*, words: int) -> Type:
    """The address of this many words on the stack."""
    require(type(words) is int and 0 <= words <= 1 << 16, "`words` is out of range")
    return I64


@axiom("llvm.symbol", floats=True)
def symbol(*, name: str, size: int = 0) -> Type:
    """The address of a symbol. With a `size`, it is defined here as that many zero bytes."""
    require(name and "\0" not in name, "`name` is not a name")
    require(type(size) is int and 0 <= size <= 1 << 16, "`size` is out of range")
    return I64


@axiom("llvm.text", floats=True)
def text(*, value: str) -> Type:
    """The address of a C string."""
    return I64


@axiom("llvm.invoke", effects=Effect.ANY)
def invoke(address: Type, *args: Type, results: tuple[Type, ...] = (), named: int = 0) -> Any:
    """Call the C function at an address. If it is variadic, `named` counts its other parameters."""
    require(type(named) is int and 0 <= named <= len(args), "`named` is out of range")
    _require_words(address)
    require(len(results) <= 1, "a C function has at most one result")
    return results
