"""What the scheduler does with kernels that have no decisions."""

import numpy as np
import pytest

from stepwell import BOOL, Compiler, Settings, Target, testing
from stepwell.structure import branch
from stepwell_affine.algebra import maximum, minimum
from stepwell_affine.loops import reduce_over
from stepwell_arith import axioms as arith
from stepwell_arith.elementary.axioms import exp
from stepwell_arith.types import F32, F64, dtype_of
from stepwell_buffer.axioms import BufferType, allocate, for_each, write
from stepwell_buffer.shaped import extents_of


def decided(module, **target):
    compiler = Compiler(Settings(pipeline=("schedule.share", "schedule.decide")), verifies=True)
    compiler.backend.target = Target(**target)
    return compiler.lower(module)


def kernels(module):
    return [op for op in module.walk() if "expansion" in op.attrs]


def allocations(module):
    return sorted(op.result.type.shape for op in module.walk() if op.axiom.name == "buffer.alloc")


def made(extents, element):
    """A new buffer of `element(*point)`."""
    out = allocate(F32, extents)
    for_each(extents, lambda *at: write.emit(out, element(*at), *at))
    return out


def fold(extent, term, combine=arith.add, first=0.0):
    step = lambda k, so_far: combine(so_far, term(k))  # noqa: E731
    return reduce_over([extent], [arith.constant(first, F32)], step, combine)[0]


def check(build, reference, *shapes, tolerance=1e-5):
    """The module, whose native code agrees with the reference."""
    module = testing.module_of([BufferType(F32, shape) for shape in shapes], build)
    args = [np.random.default_rng(0).random(shape, dtype_of(F32)) for shape in shapes]
    expected = reference(*(arg.copy() for arg in args))
    testing.assert_same(expected, testing.run(module, *args, backend="llvm"), tolerance)
    return module


def test_softmax_has_one_row_loop_and_temporaries_of_one_row():
    def softmax(x):
        rows, width = extents_of(x)
        peak = made([rows], lambda i: fold(width, lambda k: x[i, k], arith.maximum, -np.inf))
        e = made([rows, width], lambda i, j: exp(x[i, j] - peak[i]))
        total = made([rows], lambda i: fold(width, lambda k: e[i, k]))
        return made([rows, width], lambda i, j: e[i, j] / total[i])

    module = decided(check(softmax, lambda x: np.exp(x) / np.exp(x).sum(1)[:, None], (300, 200)))
    (outer,) = [op for op in module.main.body.ops if op.regions]
    assert [extent.constant for extent in outer.operands] == [300]
    assert allocations(module) == [(1,), (1,), (1, 200), (300, 200)]


def test_kernels_over_one_grid_become_one_flat_loop_with_no_temporary():
    def chain(x):
        half = made([500, 3], lambda i, j: x[i, j] * 0.5)
        return made([500, 3], lambda i, j: half[i, j] + x[i, j])

    module = decided(check(chain, lambda x: x * 0.5 + x, (500, 3)))
    (kernel,) = kernels(module)
    assert [extent.constant for extent in kernel.operands] == [1500]
    assert allocations(module) == [(500, 3)]


@pytest.mark.parametrize(
    ("width", "registers", "lanes"), [(16, 32, 16), (32, 16, 16), (64, 32, 64)]
)
def test_a_product_gets_a_tile_that_fits_the_registers(width, registers, lanes):
    def matmul(a, b):
        return made([70, 90], lambda i, j: fold(600, lambda k: a[i, k] * b[k, j]))

    module = check(matmul, np.matmul, (70, 600), (600, 90))
    (kernel,) = kernels(decided(module, vector_bytes=width, vector_registers=registers))
    assert (kernel.attrs["expansion"], kernel.attrs["lanes"]) == ("contraction", lanes)
    assert kernel.attrs["unroll"] == (6, 1)


def test_any_semiring_is_a_contraction():
    def shortest(a):
        step = lambda i, j: fold(50, lambda k: a[i, k] + a[k, j], arith.minimum, np.inf)  # noqa: E731
        return made([50, 50], step)

    module = check(shortest, lambda a: (a[:, :, None] + a).min(1), (50, 50), tolerance=0)
    assert kernels(decided(module))[0].attrs["expansion"] == "contraction"


def test_long_sums_and_sums_down_columns_are_split():
    whole = check(lambda x: fold(10**6, x.__getitem__), np.sum, (10**6,), tolerance=2e-7)
    columns = check(
        lambda x: made([40], lambda j: fold(900, lambda k: x[k, j])), lambda x: x.sum(0), (900, 40)
    )
    assert [kernels(decided(m))[0].attrs["expansion"] for m in (whole, columns)] == ["split"] * 2


def test_a_large_transpose_is_blocked():
    module = check(lambda x: made([130, 150], lambda i, j: x[j, i]), np.transpose, (150, 130))
    (kernel,) = kernels(decided(module))
    assert (kernel.attrs["expansion"], kernel.attrs["tiles"]) == ("transpose", (32, 32))


def test_borders_are_cut_off_a_loop_that_clamps():
    def blur(x):
        return made([50, 100], lambda i, j: x[i, maximum(j - 1, 0)] + x[i, minimum(j + 2, 99)])

    columns = np.arange(100)
    module = check(
        blur,
        lambda x: x.take(columns - 1, 1, mode="clip") + x.take(columns + 2, 1, mode="clip"),
        (50, 100),
    )
    inside, borders = kernels(decided(module))
    assert (inside.operands[1].constant, inside.attrs["vector"]) == (97, 1)
    assert borders.operands[1].constant == 3


def test_every_other_element_is_read_by_a_shuffle():
    module = check(
        lambda x: made([64], lambda i: x[i * 2] - x[127 - i * 2]),
        lambda x: x[::2] - x[::-2],
        (128,),
    )
    assert testing.count(testing.lower(module, "schedule.expand"), "arith.shuffle") == 2


def test_kernels_stay_apart_if_two_names_may_be_one_buffer():
    def build(x, y, flag):
        (either,) = branch(flag, lambda: x, lambda: y)
        for_each([40], lambda i: write.emit(either, either[i] + 1.0, i))
        return made([40], lambda i: x[39 - i])

    module = testing.module_of([BufferType(F32, (40,))] * 2 + [BOOL], build)
    x, y = np.zeros((2, 40), np.float32)
    testing.assert_keeps_meaning(module, ["schedule.share"], x, y, np.True_)


def test_a_short_last_axis_is_not_the_one_in_lanes():
    def lengths(x):
        return made([999], lambda i: fold(3, lambda k: x[i, k] * x[i, k]))

    (kernel,) = kernels(decided(check(lengths, lambda x: (x * x).sum(1), (999, 3))))
    assert kernel.attrs["lanes"] >= 8


@pytest.mark.parametrize(("rows", "reach"), [(130, 1), (37, 2), (200, 0)])
def test_a_staged_window_shrinks_to_a_few_rows(rows, reach):
    height = rows - 2 * reach

    def smooth(x):
        stage = made([height, 149], lambda i, j: x[i, j] + x[i + 2 * reach, j + 1])
        for_each([height, 149], lambda i, j: write.emit(x, stage[i, j], i + reach, j + 1))
        return x

    def reference(x):
        x[reach : rows - reach, 1:] = x[:height, :-1] + x[2 * reach :, 1:]
        return x

    stages = allocations(decided(check(smooth, reference, (rows, 150), tolerance=0)))
    assert [shape[1:] for shape in stages] == [(2 * reach + 1, 149)]


@pytest.mark.parametrize(
    ("size", "threads", "is_threaded"), [(100, 8, False), (10**6, 8, True), (10**6, 1, False)]
)
def test_threads_are_for_enough_work(size, threads, is_threaded):
    def scale(x):
        for_each([size], lambda i: write.emit(x, x[i] * 2.0, i))

    module = testing.module_of([BufferType(F64, (size,))], scale)
    assert bool(kernels(decided(module, threads=threads))[0].attrs["threads"]) is is_threaded


@pytest.mark.parametrize(("size", "streams"), [(1 << 21, 1), (1 << 21, 2), (1 << 10, 1)])
def test_only_a_lone_long_stream_is_prefetched(size, streams):
    def build(x, y):
        out = allocate(F32, [size])
        for_each([size], lambda i: write.emit(out, 1.0 / x[i] + (x, y)[streams - 1][i], i))
        return out

    module = testing.module_of([BufferType(F32, (size,))] * 2, build)
    lowered = testing.lower(module, "schedule.decide", "schedule.expand")
    assert any("ahead" in op.attrs for op in lowered.walk()) == (size > 1 << 20 and streams == 1)
    x = np.arange(1, size + 1, dtype=np.float32)
    testing.assert_same(1 / x + x, testing.run(testing.round_trip(lowered), x, x, backend="llvm"))
