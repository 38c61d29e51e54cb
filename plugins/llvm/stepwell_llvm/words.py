"""Helpers for writing the runtime in Stepwell's own IR, where everything is a 64-bit word."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from stepwell import Function, Type, Value, build_function
from stepwell.builder import Yields, as_values
from stepwell.structure import branch, check, extern, repeat
from stepwell_arith.axioms import constant
from stepwell_arith.operators import convert
from stepwell_arith.types import I32, I64
from stepwell_llvm import axioms as machine

type Word = Value | int
CACHE_LINE = 128  # two lines of 64 bytes, which x86 fetches together; one on Apple's cores
STATE = "stepwell_state_"


def word(given: Word) -> Value:
    return given if isinstance(given, Value) else constant(given, I64)


def read(address: Word, type: Type = I64, **attrs: Any) -> Value:
    """The integer at an address, widened to a word."""
    return convert(machine.peek(word(address), type=type, **attrs), I64)


def write(address: Word, value: Word, **attrs: Any) -> None:
    machine.poke.emit(word(address), word(value), **attrs)


def atomic(operation: str, address: Word, value: Word) -> Value:
    return machine.atomic(word(address), word(value), operation=operation)


def call(symbol: str, *args: Word) -> Value:
    """Call a C function that returns a pointer or a word."""
    return extern(*map(word, args), symbol=symbol, results=(I64,))


def call_for_int(symbol: str, *args: Word) -> Value:
    """Call a C function that returns an `int`."""
    return convert(extern(*map(word, args), symbol=symbol, results=(I32,)), I64)


def do(symbol: str, *args: Word) -> None:
    extern.emit(*map(word, args), symbol=symbol)


def when(condition: Value, action: Callable[[], object]) -> None:
    def then() -> None:
        action()

    branch(condition, then)


def either(condition: Value, then: Callable[[], Word], otherwise: Callable[[], Word]) -> Value:
    return branch(condition, lambda: word(then()), lambda: word(otherwise()))[0]


def give_up_unless(condition: Value) -> None:
    """Return zero from the enclosing function."""
    check.emit(condition, error="")


def while_(
    holds: Callable[..., Value], step: Callable[..., Yields], *initial: Word
) -> tuple[Value, ...]:
    def trip(*now: Value) -> list[Value]:
        again = holds(*now)
        return [again, *branch(again, lambda: as_values(step(*now)), lambda: now)]

    return repeat([word(each) for each in initial], trip)


def each_below(stop: Word, action: Callable[[Value], object], start: Word = 0) -> None:
    def step(i: Value) -> Value:
        action(i)
        return i + 1

    while_(lambda i: i < stop, step, start)


def locked(lock: Word, action: Callable[[], Yields]) -> tuple[Value, ...]:
    """Run a few instructions under a spin lock."""
    while_(lambda: atomic("xchg", lock, 1).ne(0), lambda: do("sched_yield"))
    results = as_values(action())
    write(lock, 0, release=True)
    return results


def c_function(build: Callable[..., Yields], name: str = "") -> Function:
    """A C function of as many words as `build` takes. It is called `stepwell_` and its name."""
    arity = build.__code__.co_argcount - hasattr(build, "__self__")
    return build_function(name or f"stepwell_{build.__name__}", [I64] * arity, build, c=True)


def address_of(symbol: str) -> Value:
    return machine.symbol(name=symbol)


def state(name: str, size: int) -> Value:
    """The address of zeroed memory, aligned to a cache line, that the whole process shares."""
    return machine.symbol(name=STATE + name, size=size)


def word_at(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def set_word(address: int, value: int) -> None:
    ctypes.c_int64.from_address(address).value = value
