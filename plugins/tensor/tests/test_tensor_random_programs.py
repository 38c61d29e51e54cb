"""Random tensor programs mean the same after each phase, under each policy, and as native code."""

import copy
import random

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stepwell import Compiler, Module, Settings, build_function, testing
from stepwell.structure import branch, call_function, repeat
from stepwell_affine.axioms import from_int, index
from stepwell_affine.loops import for_range
from stepwell_arith import axioms as arith
from stepwell_arith.types import I64
from stepwell_tensor import api as t
from stepwell_tensor import builders
from stepwell_tensor.axioms import set_

SEEDS = st.integers(0, 2**32)
EXAMPLES = settings().max_examples


class Program:
    """Square integer tensors, in a pool that grows. `argument` is changed in place."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.size = self.random.randint(2, 4)
        self.type = t.tensor_type(I64, *[self.random.choice([self.size, None])] * 2)
        self.functions = []
        main = build_function("main", [self.type] * 3, self.body(2))
        self.module = Module((main, *self.functions))
        numbers = np.random.default_rng(seed)
        self.args = [numbers.integers(-9, 10, (self.size, self.size)) for _ in range(3)]

    def body(self, depth):
        def build(argument, *pool):
            block = Block(self, t.shape(argument)[0], argument, pool, depth)
            block.fill(self.random.randint(2, 7))
            return block.picks(self.random.randint(1, 3))

        return build


class Block:
    def __init__(self, program, n, argument, pool, depth):
        self.program, self.random, self.n, self.depth = program, program.random, n, depth
        self.argument, self.pool = argument, list(pool)

    def fill(self, count):
        for _ in range(count):
            makers = [*FLAT, *NESTED * 3] if self.depth else FLAT
            made = self.random.choice(makers)(self)
            self.pool += map(self.typed, made if isinstance(made, list | tuple) else [made])

    def typed(self, x):
        type = self.program.type
        if x.type is type:
            return x
        return builders.generate([self.n] * 2, lambda *at: x[at], type.shape)[0]

    def pick(self):
        return self.random.choice(self.pool[-self.random.choice([1, 2, 4, 99]) :])

    def picks(self, count):
        return [self.pick() for _ in range(count)]

    def readable(self):
        return self.argument if self.random.random() < 0.2 else self.pick()

    def coordinate(self):
        if self.random.random() < 0.5:
            return index(self.random.randrange(2))
        return from_int(self.readable()[0, 1]) % self.n

    def scalar(self):
        return self.readable()[self.coordinate(), self.coordinate()]

    def indices(self):
        x = self.readable()
        return t.generate(self.n, lambda i: x[i, 0] % 4 - 2)

    def inner(self, argument, pool, count):
        block = Block(self.program, self.n, argument, pool, self.depth - 1)
        block.fill(self.random.randint(0, 3))
        return [block.argument, *block.picks(count)]

    def change(self, target, in_place):
        """A `set`, or an `update` that reads its own target in one of the ways that matter."""
        n, other = self.n, self.readable()
        if self.random.random() < 0.3:
            at = (self.coordinate(), self.coordinate())
            return set_(target, self.scalar() + 1, *at, in_place=in_place)
        k = self.coordinate()
        extents, place = self.random.choice(
            [
                ([n, n], lambda i, j: (i, j)),
                ([n - 1, n], lambda i, j: (i + 1, j)),
                ([n - 1, n - 1], lambda i, j: (n - 2 - i, j)),
                ([n // 2, n], lambda i, j: (2 * i, j)),
                ([n - k - 1, n - k], lambda i, j: (k + 1 + i, k + j)),
                ([index(1), n], lambda i, j: (k + i, j)),
                ([n, n], lambda i, j: ((from_int(target[0, j]) + i) % n, j)),
            ]
        )
        reads = [
            place,
            lambda i, j: (i, j),
            lambda i, j: (j, i),
            lambda i, j: (k, j),
            lambda i, j: (place(i, j)[0], k),
            lambda i, j: (n - 1 - i, j),
        ]
        first, second, third = (self.random.choice(reads) for _ in range(3))

        def element(*at):
            return target[first(*at)] * 3 - target[second(*at)] + other[third(*at)], place(*at)

        return builders.update(target, extents, element, in_place)


def change_argument(b):
    b.argument = b.change(b.argument, True)
    return []


def literal(b):
    data = np.arange(16).reshape(4, 4) * b.random.randrange(2)
    return t.literal(data[: b.program.size, : b.program.size])


def two_results(b):
    x, y = b.readable(), b.readable()
    return t.map(lambda p, q: (p + q, p - q), x, y)


def padded(b):
    mode = b.random.choice(["constant", "edge", "reflect", "wrap"])
    return t.pad(b.readable(), [(1, 0), (0, b.random.choice([1, 5]))], mode, 7)[:-1, -b.n :]


def scattered(b):
    combine = b.random.choice([None, arith.sub])
    return t.scatter(b.pick(), b.indices(), b.readable(), b.random.randrange(2), combine)


def compressed(b):
    x = b.readable()
    return b.pick() + t.sum(t.cumsum(t.compress(x, b.readable() > 0)))


def siblings(b):
    x, axis = b.readable(), b.random.choice([0, 1, None])
    return [b.pick() - reduce(x, axis) for reduce in (t.sum, t.max, t.argmin)]


def branched(b):
    count = b.random.randint(0, 2)
    side = lambda: b.inner(b.argument, b.pool, count)  # noqa: E731
    b.argument, *results = branch(b.scalar() > 0, side, side)
    return results


def looped(b):
    first = [b.argument, *b.picks(b.random.randint(0, 3))]

    def trip(_, argument, *carried):
        return b.inner(argument, [*b.pool, *carried], len(carried))

    def counted(i, *carried):
        return [i < 1, i + 1, *trip(i, *carried)]

    if b.random.random() < 0.7:
        b.argument, *results = for_range(0, from_int(b.scalar()) % 4, trip, first)
    else:
        _, b.argument, *results = repeat([index(0), *first], counted)
    return results


def called(b):
    """The callee may write its first parameter in place, which must not show here."""
    program, given = b.program, b.typed(b.readable() + 1)
    body = program.body(b.depth - 1)
    callee = build_function(f"f{b.random.getrandbits(48)}", [program.type] * 3, body)
    program.functions.append(callee)
    results = call_function(callee, given, *b.picks(2))
    return [*results, given] if b.random.random() < 0.5 else results


FLAT = [
    lambda b: b.readable() + b.readable(),
    lambda b: b.readable() * 3 - b.scalar(),
    lambda b: t.transpose(b.readable()),
    lambda b: t.flip(b.readable(), b.random.randrange(2)),
    lambda b: t.full([b.n, b.n], b.scalar()),
    lambda b: t.matmul(b.readable(), b.readable()) + b.readable(),
    lambda b: t.concat([b.readable()[1:], b.readable()[:1]]),
    lambda b: t.gather(b.readable(), b.indices(), b.random.randrange(2)),
    lambda b: t.scan(b.pick(), arith.sub, b.random.randrange(2)),
    lambda b: t.set(b.pick(), (-1, b.coordinate()), b.scalar()),
    *[lambda b: b.change(b.pick(), False), change_argument] * 4,
    literal,
    two_results,
    padded,
    scattered,
    compressed,
    siblings,
]
NESTED = [branched, looped, called]


def outcome(module, args, **chosen):
    given = copy.deepcopy(args)
    return Compiler(Settings(**chosen), verifies=True).compile(module)(*given), given


def policy(name):
    return {"tensor.lower_to_mem": {"policy": name}}


@settings(max_examples=EXAMPLES // 5)
@given(SEEDS)
def test_each_phase_and_policy_keeps_the_meaning(seed):
    program = Program(seed)
    expected = outcome(program.module, program.args, backend="interp")
    primitive = testing.lower(testing.round_trip(program.module), "tensor.decompose")
    fused = testing.lower(testing.round_trip(primitive), "tensor.fuse")
    lowered = [
        testing.lower(module, "tensor.lower_to_mem", options=policy(name))
        for module, name in ((primitive, "in-place"), (fused, "in-place"), (fused, "always-copy"))
    ]
    for module in (primitive, fused, *lowered):
        testing.assert_same(expected, outcome(module, program.args, backend="interp"))


@settings(max_examples=EXAMPLES // 25)
@example(1, "in-place")
@example(2, "always-copy")
@given(SEEDS, st.sampled_from(["in-place", "always-copy"]))
def test_native_code_agrees_with_interp(seed, name):
    program = Program(seed)
    expected = outcome(program.module, program.args, backend="interp")
    found = outcome(program.module, program.args, backend="llvm", phases=policy(name))
    testing.assert_same(expected, found)
