"""Random programs over slots mean the same after each phase, and as native code."""

from functools import partial

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stepwell import Module, build_function
from stepwell import testing as T
from stepwell.structure import branch, call_function, check, repeat
from stepwell_affine.axioms import from_int, to_int
from stepwell_affine.loops import for_range, in_parallel
from stepwell_arith.axioms import constant
from stepwell_arith.types import I64, VectorType
from stepwell_arith.vectors import extract, pack
from stepwell_mem import axioms as mem
from stepwell_mem.axioms import PointerType

PHASES = ["affine.lower_index", "affine.outline_parallel", "mem.sroa", "mem.mem2reg"]
PHASES += ["mem.add_mem", "affine.lower_for"]
CELL, PAIR = PointerType(I64), VectorType(I64, 2)
SHAPES = [(), (1,), (2,), (2, 2), (3,), (17,)]


def number(n):
    return constant(n, I64)


def get(pointer):
    return mem.load(pointer, type=pointer.type.element)


BUMP = build_function("bump", [CELL], lambda p: mem.store.emit(p, get(p) + 1))


class Scope:
    """Builds statements, each of which picks among what is visible by three numbers."""

    def __init__(self, values, arrays, holder=None):
        self.values, self.arrays, self.holder = list(values), list(arrays), holder

    def run(self, statements, *more):
        inner = Scope([*self.values, *more], self.arrays, self.holder)
        for name, *args in statements:
            getattr(inner, name)(*args)
        return inner.values[-1]

    def value(self, n):
        return self.values[-1 - n % len(self.values)]

    def observe(self, value):
        """Each value depends on the one before, so that no load is dead."""
        self.values.append(self.value(0) * 3 + value)

    def cell(self, a, b, room=1):
        fitting = [(first, size) for first, size in self.arrays if size >= room]
        first, size = fitting[-1 - a % len(fitting)]
        return mem.lea(first, number(b % (size - room + 1)))

    def declare(self, a, b, c):
        shape = SHAPES[a % len(SHAPES)]
        first = mem.lea(mem.slot(type=PointerType(I64, shape)), *[number(0)] * max(len(shape), 1))
        size = min(int(np.prod(shape)), 4)
        for i in range(size):
            mem.store.emit(mem.lea(first, number(i)), self.value(b + i) + c)
        self.arrays.append((first, size))

    def load(self, a, b, c):
        self.observe(get(self.cell(a, b)))

    def store(self, a, b, c):
        mem.store.emit(self.cell(a, b), self.value(c) + 1)

    def overwrite(self, cell, alias):
        mem.store.emit(cell, self.value(0))
        mem.store.emit(alias, self.value(0) + 1)
        self.observe(get(cell))
        self.arrays.append((alias, 1))

    def alias(self, a, b, c):
        first, size = self.arrays[a % len(self.arrays)]
        self.overwrite(first, mem.lea(first, self.value(b) % size))

    def choose(self, a, b, c):
        sides = (partial(self.cell, a, c), partial(self.cell, b, c))
        self.overwrite(self.cell(a, c), *branch(self.is_odd(c), *sides))

    def hold(self, a, b, c):
        holder, outermost = self.holder
        mem.store.emit(holder, Scope([], outermost).cell(a, b))

    def fetch(self, a, b, c):
        self.arrays.append((get(self.holder[0]), 1))

    def store_lanes(self, a, b, c):
        count = [self.value(b) % 3] * (c % 2)
        mem.store.emit(self.cell(a, b, 2), pack(self.value(c), self.value(c + 1)), *count)

    def load_lanes(self, a, b, c):
        count = [self.value(b) % 2 + 1] * (c % 2)
        lanes = mem.load(self.cell(a, b, 2), *count, type=PAIR)
        self.observe(extract(lanes, lane=0 if count else 1))

    def call(self, a, b, c):
        call_function(BUMP, self.cell(a, b))

    def check(self, a, b, c):
        check.emit(self.value(a).ne(-(2**63)), error="ValueError")

    def task(self, a, b, c):
        cell = self.cell(a, b)
        in_parallel(from_int(self.value(c) % 2), lambda i: mem.store.emit(cell, get(cell) * 5))

    def is_odd(self, n):
        return (self.value(n) & 1).eq(1)

    def branch(self, n, then, otherwise):
        self.values += branch(self.is_odd(n), lambda: self.run(then), lambda: self.run(otherwise))

    def count(self, n, body):
        def trip(i, carried):
            return self.run(body, carried, to_int(i))

        self.values += for_range(0, from_int(self.value(n) % 4), trip, [self.value(0)])

    def repeat(self, n, body):
        def trip(left, carried):
            return left > 0, left - 1, self.run(body, left, carried)

        self.values.append(repeat([self.value(n) % 3, self.value(0)], trip)[1])


picks = st.integers(0, 5)
KINDS = ["load", "store"] * 3 + ["declare", "alias", "choose", "hold", "fetch", "store_lanes"]
KINDS += ["load_lanes", "call", "check", "task"]


def blocks(depth):
    statement = st.tuples(st.sampled_from(KINDS), picks, picks, picks)
    if depth:
        inner = blocks(depth - 1)
        statement |= st.tuples(st.just("branch"), picks, inner, inner)
        statement |= st.tuples(st.sampled_from(["count", "repeat"]), picks, inner)
    return st.lists(statement, min_size=depth, max_size=5)


def main(shapes, program, memory, x, y):
    scope = Scope([x, y], [(memory, 4)])
    for shape in shapes:
        scope.declare(shape, 0, shape)
    scope.holder = mem.slot(type=PointerType(CELL)), scope.arrays
    scope.hold(0, 0, 0)
    last = scope.run(program)
    return last, *(get(mem.lea(first, number(size - 1))) for first, size in scope.arrays)


@given(st.lists(picks, min_size=1, max_size=3), blocks(2), picks, picks)
def test_every_phase_keeps_the_meaning(shapes, program, x, y):
    takes = (("int64", (4,)), ("int64", None), ("int64", None))
    function = build_function("main", [CELL, I64, I64], partial(main, shapes, program), takes=takes)
    module = Module((function, BUMP))

    def outcome(backend):
        memory = np.arange(4)
        return T.run(module, memory, np.int64(x), np.int64(y), backend=backend), memory

    T.assert_keeps_meaning(module, PHASES, np.arange(4), np.int64(x), np.int64(y))
    T.assert_same(outcome("interp"), outcome("llvm"))
