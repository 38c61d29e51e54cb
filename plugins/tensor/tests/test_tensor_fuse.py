"""What `tensor.fuse` inlines and merges, and what it refuses to."""

import numpy as np
import pytest

from stepwell import Compiler, Module, Settings, build_function, testing
from stepwell.structure import branch, call_function
from stepwell.testing import count
from stepwell_affine.axioms import from_int, index, to_int
from stepwell_affine.loops import for_range
from stepwell_arith.axioms import constant
from stepwell_arith.types import F64
from stepwell_tensor import api as t
from stepwell_tensor.axioms import set_

RNG = np.random.default_rng(0)
A, B, V = (RNG.standard_normal(shape) for shape in ((3, 20), (20, 4), 20))
extents = pytest.mark.parametrize("is_static", [True, False], ids=["constant", "run-time"])


def module_for(build, *args, is_static=True):
    shapes = [x.shape if is_static else [None] * x.ndim for x in args]
    types = [t.tensor_type(x.dtype, *shape) for x, shape in zip(args, shapes, strict=True)]
    return testing.module_of(types, build)


def fused(build, *args, is_static=True):
    module = module_for(build, *args, is_static=is_static)
    return testing.assert_keeps_meaning(module, ["tensor.decompose", "tensor.fuse"], *args)


def kernels(module):
    return [op for op in module.walk() if op.axiom.name == "tensor.generate"]


def evaluations_of_exp(module, *args):
    (exp,) = {op.axiom for op in module.walk() if op.axiom.name.endswith(".exp")}
    seen = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exp, "evaluate", lambda x: seen.append(x) or np.exp(x))
        testing.run(module, *args)
    return len(seen)


def dense(a, b, bias):
    return t.maximum(t.matmul(a, b) + bias, 0)


def test_bias_and_relu_are_the_epilogue_of_a_matmul():
    assert len(kernels(fused(dense, A, B, B[0]))) == 1
    found = testing.run(module_for(dense, A, B, B[0]), A, B, B[0], backend="llvm")
    testing.assert_same(np.maximum(A @ B + B[0], 0), found, 1e-12)


def test_an_epilogue_may_read_the_tensor_whose_buffer_it_takes():
    def build(a, b, c):
        return t.matmul(a, b) + t.cumsum(c, 0)

    a, b, c = (RNG.standard_normal(shape) for shape in ((70, 1100), (1100, 90), (70, 90)))
    found = testing.run(module_for(build, a, b, c), a, b, c, backend="llvm")
    testing.assert_same(a @ b + c.cumsum(0), found, 1e-12)


REPEATING_READERS = {
    "matmul": lambda e, b: t.matmul(e, b),
    "broadcast": lambda e, b: e[:, :, None] * b,
    "tile": lambda e, b: t.tile(e, (1, 5)),
    "sliding window": lambda e, b: t.mean_pool(e, (4,), 1),
    "gather": lambda e, b: t.gather(e, t.arange(50) % 3),
    "stencil": lambda e, b: e[:, 2:] + e[:, 1:-1] + e[:, :-2],
    "loop": lambda e, b: for_range(0, 3, lambda _, total: total + e, [t.zeros(t.shape(e))]),
}


@pytest.mark.parametrize("reader", REPEATING_READERS)
def test_exp_is_computed_once_for_each_element(reader):
    module = fused(lambda a, b: REPEATING_READERS[reader](t.exp(a), b), A, B)
    assert evaluations_of_exp(module, A, B) == A.size


def test_exp_before_a_matmul_in_native_code():
    module = module_for(lambda a, b: t.matmul(t.exp(a), b), A, B)
    testing.assert_same(np.exp(A) @ B, testing.run(module, A, B, backend="llvm"), 1e-12)


PRODUCERS = {
    "transpose": t.transpose,
    "reshape": lambda x: t.reshape(x, (-1, 4)),
    "slice and flip": lambda x: t.flip(x[1:, ::3]),
    "broadcast": lambda x: t.broadcast_to(x, (2, 3, 20)),
    "pad": lambda x: t.pad(x * 2, 2),
    "reflect": lambda x: t.pad(x * 2, 2, "reflect"),
    "concat": lambda x: t.concat([x * 2, x, t.exp(x)], 1),
    "gather": lambda x: t.gather(x, t.literal([2, 0, -1])),
    "splat": lambda x: t.full(t.shape(x), x[0, 0]),
}


@extents
@pytest.mark.parametrize("producer", PRODUCERS)
def test_producers_fuse_into_their_consumer(producer, is_static):
    module = fused(lambda x: t.tanh(PRODUCERS[producer](x)), A, is_static=is_static)
    assert len(kernels(module)) == 1


def test_a_reshape_of_whole_rows_divides_nothing():
    module = fused(lambda x: t.reshape(x, (2, 3, 4)) * 2, np.ones((6, 4)))
    assert count(module, "affine.floordiv") == count(module, "affine.rem") == 0


@extents
def test_reductions_of_the_same_data_become_one(is_static):
    module = fused(lambda x: (t.sum(x, 1), t.max(x, 1), t.sum(x * 2, 1)), A, is_static=is_static)
    assert len(kernels(module)) == count(module, "affine.reduce") == 1


def test_a_reduction_that_needs_another_stays_apart():
    module = fused(lambda x: t.sum(x - t.max(x, 1, keepdims=True), 1), A)
    assert count(module, "affine.reduce") == 2


def write_first(x):
    return set_(x, constant(9.0, F64), index(0), in_place=True)


def test_no_read_moves_past_a_write():
    def build(x):
        before, total = x * 2, t.sum(x)
        after = write_first(x)
        return before + after, total, t.max(after)

    assert count(fused(build, V), "affine.reduce") == 2


def test_no_read_moves_past_a_call_that_writes():
    callee = build_function("f", [t.tensor_type(F64, 20)], lambda x: write_first(x)[1])

    def build(x):
        before = x * 2
        return before + call_function(callee, x)[0]

    module = Module((*module_for(build, V).functions, callee))
    assert len(kernels(testing.assert_keeps_meaning(module, ["tensor.fuse"], V))) == 2


def test_a_tensor_that_a_kernel_passes_on_stays():
    def build(x):
        twice, thrice = x * 2, x * 3
        chosen = lambda i: branch(i > 3, lambda: twice, lambda: thrice)[0]  # noqa: E731
        return t.generate(20, lambda i: chosen(i)[i] + twice[i])

    assert len(kernels(fused(build, V))) == 3


def test_an_index_may_end_a_long_chain_of_arithmetic():
    def element(x, i):
        number = to_int(i)
        for _ in range(600):
            number = number * 3 + 1
        return x[from_int(number) % 20]

    fused(lambda x: t.generate(2, lambda i: element(x, i)), V)


@extents
def test_twenty_element_wise_ops_allocate_only_their_result(is_static):
    def build(x, namespace=t):
        y = x
        for k in range(5):
            y = namespace.tanh(y * x + k) - y
        return y

    x = RNG.standard_normal((300, 300))
    module = module_for(build, x, is_static=is_static)
    result = Compiler(Settings(backend="llvm")).lower(module, "buffer.free")
    assert count(result, "buffer.alloc") == 1
    testing.assert_same(build(x, np), testing.run(module, x, backend="llvm"), 1e-9)
