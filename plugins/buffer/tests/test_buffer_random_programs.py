"""Random buffer programs mean the same at every level, and account for every block."""

import ctypes
import functools
import random
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell import Module, build_function
from stepwell.compiler import Compiler
from stepwell.config import Settings
from stepwell.structure import branch, call_function, check, const, repeat
from stepwell.testing import assert_same, lower, round_trip
from stepwell_affine.axioms import INDEX, from_int, index, to_int
from stepwell_affine.loops import for_range
from stepwell_arith.types import I64
from stepwell_buffer import axioms as buffer
from stepwell_buffer.axioms import BufferType, for_each
from stepwell_buffer.shaped import extents_of
from stepwell_buffer.strides import duplicate, position, strided, strides_of
from stepwell_buffer.testing import audit
from stepwell_llvm import heap, runtime
from stepwell_llvm.linker import Library
from stepwell_llvm.machine import host
from stepwell_llvm.words import read, write

FIXED, SIZED = BufferType(I64, (4,)), BufferType(I64, (None,))
STRIDED = BufferType(I64, (None,), (None,))
KINDS = (FIXED, SIZED, SIZED, STRIDED)


def number(value):
    return const(value=value, type=I64)


def size(of):
    return extents_of(of)[0]


class Writer:
    """Writes one region. All that it reads goes into `digest`, which also steers it."""

    def __init__(self, dice, helpers, sizes, digest, buffers, depth):
        self.dice, self.helpers, self.sizes = dice, helpers, sizes
        self.digest, self.buffers, self.depth = digest, list(buffers), depth

    def inner(self, digest, buffers=()):
        visible = [*self.buffers, *buffers]
        return Writer(self.dice, self.helpers, self.sizes, digest, visible, self.depth - 1).block()

    def block(self):
        plain = [self.new, self.read, self.write, self.copy, self.kernel, self.guard, self.freed]
        nested = [self.branch, self.branch, self.counted, self.counted, self.repeated]
        steps = [*plain, *nested * (self.depth > 0), *[self.call] * bool(self.helpers)]
        for _ in range(self.dice.randint(1, 4)):
            self.dice.choice(steps)()
        return self

    def below(self, limit):
        self.digest = self.digest * 1103515245 + self.dice.randrange(12345)
        return from_int((self.digest >> 16) & 0xFFFF) % limit

    def pick(self, kind=None):
        fitting = [each for each in self.buffers if kind in (None, each.type)]
        if not fitting or self.dice.random() < 0.2:
            return self.new(kind)
        return self.dice.choice(fitting[-3:] if self.dice.random() < 0.6 else fitting)

    def new(self, kind=None):
        kind = kind or self.dice.choice(KINDS)
        if kind is STRIDED:
            made = self.view(self.pick())
        elif kind is FIXED:
            made = buffer.init(data=tuple(self.dice.sample(range(99), 4)), type=kind)
        elif self.dice.random() < 0.3 and (like := self.pick()).type is not STRIDED:
            made = buffer.view(self.dice.choice([like, duplicate(like)]), size(like), type=kind)
        else:
            extent = self.dice.choice([*self.sizes, self.below(3) + 1])
            made = buffer.lit(self.digest, extent, type=kind)
        self.buffers.append(made)
        return made

    def view(self, source):
        count, (step,) = size(source), strides_of(source)
        layouts = [
            ((count - 1) * step, -step, count),
            (count // 2 * step, step, count - count // 2),
            (index(0), 2 * step, (count + 1) // 2),
        ]
        return buffer.view(source, *self.dice.choice(layouts), type=STRIDED)

    def absorb(self, source):
        step = lambda i, digest: digest * 31 + source[i]  # noqa: E731
        (self.digest,) = for_range(0, size(source), step, [self.digest])

    def read(self):
        self.absorb(self.pick())

    def write(self):
        target = self.pick()
        at = self.below(size(target))
        if self.dice.random() < 0.5:
            target[at] = self.digest
        else:
            buffer.store.emit(target, self.digest, position(target, [at]))

    def copy(self):
        self.buffers.append(duplicate(self.pick()))

    def kernel(self):
        source = self.pick()
        target = buffer.alloc(size(source), type=SIZED)
        for_each([size(source)], lambda i: target.__setitem__(i, source[i] + to_int(i)))
        self.buffers.append(target)

    def guard(self):
        check.emit(self.below(6).ne(0), self.digest, error="ValueError", message="at {}")

    def freed(self):
        own = buffer.lit(self.digest, self.sizes[0], type=SIZED)
        self.absorb(strided(own, 0, [0], [2]))
        branch(self.below(2).eq(0), lambda: buffer.free.emit(own))

    def call(self):
        """The result may be an argument until `free` copies it, so it is only read."""
        helper = self.dice.choice(self.helpers)
        args = [self.pick(param.type) for param in helper.body.params[3:]]
        self.digest, *results = call_function(helper, *self.sizes, self.digest, *args)
        self.buffers += map(duplicate, results)

    def kinds(self):
        return self.dice.choices(KINDS, k=self.dice.randint(0, 3))

    def give(self, kinds):
        picked = [self.pick(kind) for kind in kinds]
        return [self.digest, *picked]

    def take(self, values):
        self.digest, *buffers = values
        self.buffers += buffers

    def branch(self):
        kinds, condition = self.kinds(), self.below(2).eq(0)
        side = lambda: self.inner(self.digest).give(kinds)  # noqa: E731
        self.take(branch(condition, side, side))

    def counted(self):
        kinds, trips = self.kinds(), self.below(5)
        trip = lambda i, digest, *carried: self.inner(digest, carried).give(kinds)  # noqa: E731
        self.take(for_range(0, trips, trip, self.give(kinds)))

    def repeated(self):
        def trip(left, digest, *carried):
            return [left > 0, left - 1, *self.inner(digest, carried).give(kinds)]

        kinds = self.kinds()
        self.take(repeat([self.below(3), *self.give(kinds)], trip)[1:])


def program(seed):
    dice, functions = random.Random(seed), []

    def define(name, takes, gives, depth):
        def body(n, m, digest, *buffers):
            writer = Writer(dice, functions, [n, m], digest, buffers, depth).block()
            for source in dice.sample(writer.buffers, min(2, len(writer.buffers))):
                writer.absorb(source)
            return writer.give(gives)

        functions.insert(0, build_function(name, [INDEX, INDEX, I64, *takes], body))

    if dice.random() < 0.4:
        define("helper", dice.choices(KINDS, k=2), dice.choices(KINDS, k=dice.randint(0, 2)), 1)
    define("main", [SIZED], dice.choices([FIXED, SIZED], k=dice.randint(0, 2)), 2)
    return Module(tuple(functions))


def outcome(call, digest):
    """What the caller sees: the results or the error, and the argument afterwards."""
    array = np.arange(5)
    try:
        return call(np.int64(3), np.int64(6), np.int64(digest), array), array
    except ValueError as error:
        return str(error), array


def audited(module, tallies):
    def call(*args):
        found = audit(module, *args)
        tallies.append((found.allocations, found.frees, found.released))
        if found.error:
            raise found.error
        return found.result

    return call


class CountingHeap(heap.Heap):
    """The native heap, which counts the blocks that it takes and gives back."""

    counts = (ctypes.c_int64 * 3)()
    taken = ctypes.addressof(counts)
    given, given_by_program = taken + heap.WORD, taken + 2 * heap.WORD

    def take(self, size):
        write(self.taken, read(self.taken) + 1)
        return super().take(size)

    def give(self, data):
        write(self.given, read(self.given) + 1)
        super().give(data)

    def end_call(self, record):
        write(self.given_by_program, read(self.given))
        super().end_call(record)


@functools.cache
def counting_symbols():
    functions = CountingHeap().functions()
    code = host().glue_code(runtime.text_of(functions))
    library = Library([code], [each.name for each in functions], {})
    library.keep_for_good()
    return library.addresses


def natively(module):
    """The compiled module, which requires of each call that its blocks add up."""
    symbols, counts = runtime.symbols, CountingHeap.counts
    with mock.patch.object(runtime, "symbols", lambda *how: symbols(*how) | counting_symbols()):
        compiled = Compiler(Settings(backend="llvm"), verifies=True).compile(module)

    def call(*args):
        counts[:] = 0, 0, 0
        try:
            results = compiled(*args)
        except ValueError:
            assert counts[0] == counts[1]
            raise
        returned = len(results) - 1 if isinstance(results, tuple) else 0
        assert counts[0] - returned == counts[1] == counts[2]
        return results

    return call


def test_the_native_heap_counts_on_success_and_on_failure():
    def body(n, m, digest, x):
        def trip(i, old):
            check.emit(to_int(i).ne(digest), error="ValueError")
            return duplicate(old)

        return for_range(0, 100, trip, [x])[0][0]

    call = natively(Module((build_function("main", [INDEX, INDEX, I64, SIZED], body),)))
    outcome(call, -1)
    assert list(CountingHeap.counts) == [2, 2, 2]
    outcome(call, 50)
    assert list(CountingHeap.counts) == [2, 2, 0]


def assert_agree(module, *calls):
    reference = Compiler(Settings(backend="interp")).compile(module)
    for digest in range(3):
        expected = outcome(reference, digest)
        for call in calls:
            assert_same(expected, outcome(call, digest))


def budget(examples):
    """Settings for this many examples in the quick profile, and in proportion in another."""
    share = settings.default.max_examples / settings.get_profile("quick").max_examples
    return settings(max_examples=round(examples * share))


@budget(7)
@given(st.integers(0, 2**32), st.sampled_from([0, 1024]))
def test_each_phase_keeps_the_meaning_and_frees_what_it_allocates(seed, stack):
    module, before, after = program(seed), [], []
    freed = lower(module, "buffer.free", options={"buffer.free": {"max-stack": stack}})
    assert_agree(module, audited(freed, before), audited(lower(freed, "buffer.lower_ptr"), after))
    assert before == after


@budget(2)
@given(st.integers(0, 2**32))
def test_native_code_agrees_and_frees_what_it_allocates(seed):
    assert_agree(program(seed), natively(program(seed)))


@pytest.mark.parametrize("seed", range(2, 11))
def test_freed_programs_survive_their_text_a_second_free_and_native_code(seed):
    module = program(seed)
    again = lower(round_trip(lower(module, "buffer.free")), "buffer.free")
    assert_agree(module, audited(again, []), natively(module))
