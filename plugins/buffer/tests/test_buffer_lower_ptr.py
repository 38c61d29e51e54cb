"""The buffer ops, their views, and what `buffer.lower_ptr` makes of them."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from stepwell import Effect, IRError, Module, axiom, build_function, hookimpl, print_module, rule
from stepwell.compiler import Compiler
from stepwell.config import Settings
from stepwell.registry import Registry
from stepwell.structure import call_function, const
from stepwell.testing import (
    assert_keeps_meaning,
    assert_same,
    count,
    lower,
    module_of,
    parse,
    round_trip,
    run,
)
from stepwell_affine.axioms import INDEX, index, to_int
from stepwell_arith.types import F64
from stepwell_buffer import axioms as buffer
from stepwell_buffer.axioms import ALLOCATES, BufferType, allocate, for_each
from stepwell_buffer.lower_ptr import with_extents
from stepwell_buffer.shaped import extents_of
from stepwell_buffer.strides import strided
from stepwell_buffer.testing import audit
from stepwell_mem import axioms as mem
from stepwell_mem.memory import MemoryFault

ROW = BufferType(F64, (None,))


def real(value):
    return const(value=float(value), type=F64)


def lowered(module, expected, *args):
    """The module after `lower_ptr` alone. It gives what is expected at each level."""
    pointers = assert_keeps_meaning(module, ["buffer.lower_ptr"], *args)
    for backend in ("interp", "llvm"):
        assert_same(expected, run(module, *(arg.copy() for arg in args), backend=backend))
    return pointers


def test_two_equal_allocs_are_two_buffers():
    def body():
        first, second = allocate(F64, [4]), allocate(F64, [4])
        first[0], second[0] = real(1), real(2)
        return first[0], second[0]

    assert count(lowered(module_of([], body), (np.float64(1), np.float64(2))), "mem.alloc") == 2


def test_a_read_sees_a_write_to_a_lit():
    def body():
        x = buffer.lit(real(0), index(4), type=BufferType(F64, (4,)))
        x[2] = real(1)
        return x[2], x[3]

    module = lowered(module_of([], body), (np.float64(1), np.float64(0)))
    assert [count(module, name) for name in ("affine.for", "mem.store", "mem.load")] == [1, 2, 2]


def test_a_huge_lit_is_the_same_loop_as_a_small_one():
    def lit(n):
        return module_of([], lambda: buffer.lit(real(7), index(n), type=BufferType(F64, (n,))))

    small = print_module(lowered(lit(10**3), np.full(10**3, 7.0)))
    assert print_module(lower(lit(10**8), "buffer.lower_ptr")) == small.replace("1000", str(10**8))


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (20, 50)])
def test_init_is_a_memcpy_from_a_constant(shape):
    data = np.arange(float(np.prod(shape))).reshape(shape)
    type = BufferType(F64, shape)
    module = lowered(
        module_of([], lambda: buffer.init(data=tuple(data.ravel().tolist()), type=type)), data
    )
    assert count(module, "mem.constant") == 1
    assert count(module, "mem.memcpy" if shape else "mem.store") == 1


def test_a_constant_cannot_be_written():
    def body():
        buffer.constant(data=(1.0,), type=BufferType(F64, (1,)))[0] = real(2)

    with pytest.raises(MemoryFault, match="constant"):
        run(module_of([], body))


LAYOUTS = [(0, (1, 19)), (5, (30, 1)), (799, (-40, -1)), (3, (0, 2)), (18, (19, -1)), (2, (19, 1))]


def window(array, offset, strides):
    return as_strided(array[offset:], (18, 19), [8 * stride for stride in strides])


@pytest.mark.parametrize("at_run_time", [False, True])
@pytest.mark.parametrize(("offset", "strides"), LAYOUTS)
def test_a_view_is_copied_and_computed_with(offset, strides, at_run_time):
    def body(x, *given):
        first, *steps = given if at_run_time else (offset, *strides)
        seen, out = strided(x, first, steps, [18, 19]), allocate(F64, [18, 19])
        buffer.copy.emit(out, seen)
        for_each([18, 19], lambda *at: out.__setitem__(at, out[at] * seen[at]))
        return out

    x, module = np.arange(800.0), module_of([ROW, INDEX, INDEX, INDEX], body)
    lowered(module, window(x, offset, strides) ** 2, x, *map(np.int64, (offset, *strides)))


@pytest.mark.parametrize(
    ("strides", "loops", "memcpys"), [((19, 1), 0, 1), ((30, 1), 1, 1), ((1, 18), 2, 0)]
)
def test_a_copy_is_a_memcpy_of_the_axes_that_are_dense(strides, loops, memcpys):
    def body(x, source):
        buffer.copy.emit(strided(x, 4, strides, [18, 19]), source)
        return x

    expected, source = np.zeros(800), np.arange(18.0 * 19).reshape(18, 19)
    window(expected, 4, strides)[...] = source
    module = module_of([ROW, BufferType(F64, (18, 19))], body)
    pointers = lowered(module, expected, np.zeros(800), source)
    assert (count(pointers, "affine.for"), count(pointers, "mem.memcpy")) == (loops, memcpys)


def test_a_view_of_a_view_crosses_a_call():
    scalar = BufferType(F64, (), ())
    callee = build_function("get", [scalar], lambda x: x[()])

    def body(x, step):
        return call_function(callee, strided(strided(x, 2, [step], [3]), 2 * step, [], []))

    module = Module((build_function("main", [ROW, INDEX], body), callee))
    lowered(module, np.float64(8), np.arange(10.0), np.int64(3))


def test_kernels_over_overlapping_rows_keep_their_order():
    def body(x):
        rows, out = strided(x, 0, [200, 1], [64, 400]), allocate(F64, [64, 200])
        for_each([64, 200], lambda i, j: rows.__setitem__((i, j), real(1)))
        for_each([64, 200], lambda i, j: out.__setitem__((i, j), rows[i, j + 200]))
        return out

    expected = np.repeat([1.0] * 63 + [0.0], 200).reshape(64, 200)
    assert_same(expected, run(module_of([ROW], body), np.zeros(65 * 200), backend="llvm"))


def test_a_kernel_may_make_its_own_views():
    def body(x):
        out = allocate(F64, [4, 20])
        for_each([4, 20], lambda i, j: out.__setitem__((i, j), strided(x, 20 * i, [1], [20])[j]))
        return out

    lowered(module_of([ROW], body), np.arange(80.0).reshape(4, 20), np.arange(80.0))


@pytest.mark.parametrize(
    ("type", "text"),
    [
        (BufferType(F64, (None, 3)), "buffer<f64, [?, 3]>"),
        (BufferType(F64, (2, 3), (None, -1)), "buffer<f64, [2, 3], [?, -1]>"),
        (BufferType(F64, (3,), "dense", "far"), 'buffer<f64, [3], "dense", "far">'),
    ],
)
def test_the_text_of_a_type(type, text):
    module = round_trip(module_of([type], lambda x: x[[0] * len(type.shape)]))
    assert str(module.main.body.params[0].type) == text
    assert lower(module, "buffer.lower_ptr").main.body.params[0].type.space == type.space


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda x: BufferType(F64, (2, 3), (1,)), "for each axis"),
        (lambda x: buffer.alloc(index(2), type=BufferType(F64, (2,), (1,))), "not dense"),
        (lambda x: buffer.view(strided(x, 1, [1], [2]), index(2), type=ROW), "not dense"),
        (lambda x: buffer.view(x, index(2), type=BufferType(F64, (2,), (1,))), "an offset"),
        (
            lambda x: buffer.view(x, *map(index, (0, 2, 2)), type=BufferType(F64, (2,), (1,))),
            "stride 1",
        ),
        (lambda x: buffer.view(x, index(4), type=BufferType(F64, (4,), "dense", "far")), "spaces"),
        (lambda x: buffer.view(x, index(5), type=BufferType(F64, (5,))), "sizes differ"),
        (lambda x: buffer.init(data=(1.0,), type=x.type), "one value for each element"),
        (lambda x: buffer.constant(data=(), type=ROW), "constant extents"),
        (lambda x: buffer.lit(index(0), index(4), type=x.type), "cannot hold"),
    ],
)
def test_what_is_refused(build, cause):
    with pytest.raises(IRError, match=cause):
        parse(print_module(module_of([BufferType(F64, (4,))], build)))


@axiom("toy.alloc_copy", effects=Effect.ALLOCATE | Effect.READ)
def alloc_copy(source):
    """A new buffer with the same elements."""
    return source


ALLOCATES.implement(alloc_copy)(lambda op: True)


@rule(alloc_copy)
def lower_alloc_copy(new, op):
    (source,), (extent,) = op.operands, new.extents(op.operands[0])
    fresh = mem.alloc(to_int(extent), type=source.type.pointer)
    mem.memcpy.emit(fresh, new.pointer(source), to_int(extent))
    return with_extents(fresh, source.type, [extent])


def test_another_plugin_adds_a_rule_and_has_its_buffers_freed():
    @hookimpl
    def stepwell_rules(phase):
        return [lower_alloc_copy] if phase == "buffer.lower_ptr" else []

    def body(x):
        copied = alloc_copy(x)
        x[0] = real(9)
        return copied[0] + copied[extents_of(copied)[0] - 1]

    compiler = Compiler(Settings(backend="llvm"), verifies=True)
    toy = SimpleNamespace(stepwell_rules=stepwell_rules)
    compiler.registry = Registry({**compiler.registry.plugins, "toy": toy})
    module = module_of([ROW], body)
    found = audit(compiler.lower(module, until="buffer.lower_ptr"), np.arange(1.0, 5))
    assert (found.result, found.allocations, found.frees) == (5, 1, 1)
    assert compiler.compile(module)(np.arange(1.0, 5)) == 5
