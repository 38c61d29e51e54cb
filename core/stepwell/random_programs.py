"""Random well-typed programs over any axioms, and arguments for them."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stepwell.axiom import Axiom
from stepwell.builder import build_function
from stepwell.convention import ports
from stepwell.errors import IRError
from stepwell.ir import Module, Value
from stepwell.structure import boolean, branch, const, repeat
from stepwell.types import BOOL, Type

type Recipe = Axiom | tuple[Axiom, Mapping[str, Any]]
"""An axiom that has no regions, alone or with the attributes to give it."""

_TRIES = 20
_LITERALS = (0, 1, 2, -1, 0.0, -0.0, 1.0, 0.5, -3.0, True, False)


def random_module(
    rng: random.Random, recipes: Sequence[Recipe], types: Sequence[Type], size: int = 12
) -> Module:
    """A function of parameters of these types, with about `size` ops in branches and loops.

    Operands are drawn until the type rule accepts them. It returns every value that Python can.
    """
    generator = _Generator(rng, recipes)

    def body(*params: Value) -> list[Value]:
        return [value for value in generator.block(params, size) if value.type.port]

    return Module((build_function("main", types, body),))


class _Generator:
    def __init__(self, rng: random.Random, recipes: Sequence[Recipe]) -> None:
        self.rng = rng
        self.recipes = [each if isinstance(each, tuple) else (each, {}) for each in recipes]

    def block(self, visible: Sequence[Value], size: int) -> list[Value]:
        values = list(visible)
        for _ in range(size):
            is_nested = size > 2 and self.rng.random() < 0.15
            values += self.control(values, size // 3) if is_nested else self.op(values)
        return values

    def op(self, values: Sequence[Value]) -> Sequence[Value]:
        axiom, attrs = self.rng.choice(self.recipes)
        arity = axiom.type_rule.__code__.co_argcount
        for attempt in range(_TRIES):
            try:
                operands = [self.operand(values) for _ in range(arity + attempt // 8)]
                return axiom.emit(*operands, **attrs)
            except IRError:
                continue
        return ()

    def operand(self, values: Sequence[Value]) -> Value:
        value = self.rng.choice(values)
        if self.rng.random() < 0.8:
            return value
        return const(value=self.rng.choice(_LITERALS), type=value.type)

    def control(self, values: Sequence[Value], size: int) -> Sequence[Value]:
        """A branch, or a loop of two trips, that gives a value like one of those at hand."""
        like = self.rng.choice(values)

        def last(*more: Value) -> Value:
            return [v for v in self.block([*values, *more], size) if v.type is like.type][-1]

        if flags := [value for value in values if value.type is BOOL]:
            return branch(self.rng.choice(flags), last, last)
        return repeat([boolean(True), like], lambda again, x: [again, boolean(False), last(x)])[1:]


def random_arguments(rng: random.Random, module: Module) -> list[Any]:
    """Small numbers for the first function. Run-time extents are all the same."""
    numbers, extent = np.random.default_rng(rng.getrandbits(32)), rng.randint(0, 9)
    args = []
    for dtype, shape in ports(module.main)[0]:
        size = [extent if n is None else n for n in shape or ()]
        least = 0 if np.dtype(dtype).kind in "ub" else -9
        drawn = numbers.uniform(least, 9, size) if dtype != "bool" else numbers.random(size) < 0.5
        args.append(drawn.astype(dtype)[()] if shape is None else drawn.astype(dtype))
    return args
