"""Decisions that a user writes are obeyed, or refused with the reason."""

from pathlib import Path

import numpy as np
import pytest

from stepwell import (
    Compiler,
    Context,
    IRError,
    PluginError,
    Target,
    hookimpl,
    inline,
    print_module,
    testing,
)
from stepwell.registry import Registry, discover
from stepwell_affine.axioms import index, to_int
from stepwell_affine.loops import for_range, reduce_over
from stepwell_affine.ranges import form, interval
from stepwell_arith import axioms as arith
from stepwell_arith.operators import convert
from stepwell_arith.types import F64, VectorType
from stepwell_buffer import axioms as buffer
from stepwell_buffer.axioms import BufferType, allocate, for_each
from stepwell_schedule.expansion import Expansion
from stepwell_schedule.scheduler import EXPAND

SCHEDULE = ["schedule.verify", "schedule.share", "schedule.decide", "schedule.expand"]
ROWS = BufferType(F64, (10, 12))
X = np.arange(120.0).reshape(10, 12)


def ops(module, name):
    return [op for op in module.walk() if op.axiom.name == name]


def scheduled(module, *args):
    """The module after the schedule's phases, which all keep its meaning, as native code does."""
    lowered = testing.assert_keeps_meaning(module, SCHEDULE, *args)
    testing.assert_same(testing.run(module, *args), testing.run(module, *args, backend="llvm"))
    return lowered


def refusal(module):
    with pytest.raises(IRError) as caught:
        testing.lower(module, "schedule.verify")
    return str(caught.value)


def doubled(**decisions):
    def build(x):
        out = allocate(F64, [10, 12])
        for_each([10, 12], lambda i, j: buffer.write.emit(out, x[i, j] * 2.0, i, j), **decisions)
        return out

    return testing.module_of([ROWS], build)


def through_temporary(reads=lambda i, j: (i, j), first=None, second=None, **storage):
    def build(x):
        held, out = (
            buffer.alloc(index(10), index(12), type=ROWS, **storage),
            allocate(F64, [10, 12]),
        )
        for_each([10, 12], lambda i, j: buffer.write.emit(held, x[i, j] + 1.0, i, j), **first or {})
        use = lambda i, j: buffer.write.emit(out, held[reads(i, j)] * 2.0, i, j)  # noqa: E731
        for_each([10, 12], use, **second or first or {})
        return out

    return testing.module_of([ROWS], build)


def test_decide_fills_in_only_what_is_missing():
    (kernel,) = ops(testing.lower(doubled(vector=0, lanes=2), "schedule.decide"), "buffer.map")
    assert kernel.attrs == {
        "expansion": "map",
        "order": (0, 1),
        "vector": 0,
        "lanes": 2,
        "unroll": (1, 1),
        "threads": (),
    }


def test_order_lanes_and_threads_are_obeyed():
    module = scheduled(doubled(order=(1, 0), vector=1, lanes=4, threads=()), X)
    outer, inner = ops(module, "affine.for")
    assert (outer.operands[1].constant, inner.operands[1].constant) == (3, 10)
    assert [op.result.type for op in ops(module, "buffer.load")] == [VectorType(F64, 4)]


def test_threads_are_used_however_little_work_there_is():
    assert testing.count(scheduled(doubled(threads=(0,)), X), "affine.parallel") == 1


def test_unrolling_makes_copies_of_the_body():
    module = scheduled(doubled(vector=None, unroll=(3, 1)), X)
    assert testing.count(module, "buffer.write") == 3


def test_tiles_need_not_divide_the_extents():
    module = scheduled(doubled(tiles=(4, 5), vector=None), X)
    assert [op.operands[1].constant for op in ops(module, "affine.for")] == [3, 3, None, None]


def test_load_over_a_range_counts_its_steps():
    def build():
        evens = buffer.alloc(index(10), type=BufferType(F64, (10,)), ranges=((2, 10, 2),))
        out = allocate(F64, [4])
        for_range(0, 4, lambda i: buffer.write.emit(evens, convert(to_int(i), F64), i * 2 + 2))
        read = lambda i: buffer.read(evens, i * 2 + 2, expansion="load")  # noqa: E731
        for_range(0, 4, lambda i: buffer.write.emit(out, read(i), i))
        return out

    module = scheduled(testing.module_of([], build))
    (read,) = ops(module, "buffer.read")
    assert read.operands[0].type.shape == (4,)
    assert read.operands[1].is_param
    assert interval(read.operands[1]) == (0, 3)
    assert testing.run(module).tolist() == [0, 1, 2, 3]


def test_an_inner_stripe_of_four_keeps_row_nine_at_one():
    module = through_temporary(first={"loops": ("row",), "vector": None}, stripes=(4, None))
    scheduled(module, X)
    shared = testing.lower(module, "schedule.decide")
    writes = ops(shared, "buffer.write")
    (held,) = [op for op in writes if op.operands[0].type.shape == (4, 12)]
    source = ops(shared, "buffer.read")[0]
    stripe, within = sorted(form(source.operands[1]).atoms, key=lambda atom: atom.serial)
    at = {stripe: form(2), within: form(1)}
    assert form(source.operands[1]).substitute(at) == 9
    assert form(held.operands[2]).substitute(at) == 1


def test_kernels_that_name_a_loop_share_it():
    module = through_temporary(lambda i, j: (i, 11 - j), {"loops": ("row",), "threads": (0,)})
    assert testing.count(scheduled(module, X), "affine.parallel") == 1
    shapes = [op.result.type.shape for op in ops(scheduled(module, X), "buffer.alloc")]
    assert sorted(shapes) == [(1, 12), (10, 12)]


def test_a_temporary_can_be_kept_whole():
    module = through_temporary(first={"loops": ("row",)}, stripes=(None, None))
    shapes = [op.result.type.shape for op in ops(scheduled(module, X), "buffer.alloc")]
    assert shapes == [(10, 12), (10, 12)]


def test_a_layout_reorders_storage():
    module = scheduled(through_temporary(order=(1, 0)), X)
    assert (12, 10) in [op.result.type.shape for op in ops(module, "buffer.alloc")]


def test_the_basic_patterns_can_be_named():
    def build(x):
        held = buffer.alloc(index(10), index(12), type=ROWS, expansion="alloc")
        buffer.copy.emit(held, x, expansion="copy")
        buffer.write.emit(held, arith.constant(0.5, F64), index(1), index(2), expansion="store")
        total = buffer.read(held, index(1), index(2), expansion="load") + held[9, 11]
        buffer.free.emit(held, expansion="free")
        return total

    module = scheduled(testing.module_of([ROWS], build), X)
    assert not any(op.decisions for op in module.walk())
    assert testing.run(module, X) == 119.5


def test_alloc_refuses_a_layout_that_is_not_the_identity():
    message = refusal(through_temporary(order=(1, 0), expansion="alloc"))
    assert (
        "buffer.alloc: the expansion 'alloc' does not fit: its layout is not the identity"
        in message
    )


def test_map_refuses_a_copy():
    def build(x):
        out = allocate(F64, [10, 12])
        buffer.copy.emit(out, x, expansion="map")
        return out

    message = refusal(testing.module_of([ROWS], build))
    assert "buffer.copy: the expansion 'map' does not fit: it implements only buffer.map" in message


@pytest.mark.parametrize(
    ("decisions", "reason"),
    [
        ({"expansion": "mop"}, "there is no expansion 'mop'\nhint: did you mean 'map'?"),
        ({"expansion": "contraction"}, "it needs a leaf kernel with one long reduction"),
        ({"expansion": "transpose"}, "dense along the same axis"),
        ({"order": (0, 0)}, "`order` must list each axis once"),
        ({"order": 1}, "`order` must list each axis once"),
        ({"tiles": (0, 4)}, "`tiles` must give a positive size"),
        ({"vector": 2}, "`vector` must be an axis"),
        ({"lanes": 3}, "`lanes` a power of two"),
        ({"unroll": (2, 2)}, "one axis at most is unrolled"),
        ({"unroll": (1, 2), "vector": 1}, "not the one in lanes"),
        ({"threads": (0, 1)}, "one at most has threads"),
        ({"lane": 4}, "no decision `lane` (did you mean 'lanes'?)"),
        ({"loops": "row"}, "`loops` must name one or more of its first axes"),
    ],
)
def test_a_decision_that_cannot_be_obeyed_is_refused(decisions, reason):
    assert reason in refusal(doubled(**decisions))
    with pytest.raises(IRError):
        testing.lower(doubled(**decisions), "schedule.expand")


@pytest.mark.parametrize(
    ("storage", "reason"),
    [
        (
            {"ranges": ((0, 10, 2), None)},
            "axis 0 is not known to be in the buffer's range(0, 10, 2)",
        ),
        ({"ranges": ((0, 9, 1), None)}, "axis 0 is not known to be in the buffer's range(0, 9)"),
        ({"ranges": (1, 2)}, "`ranges` must give [begin, end, step]"),
        ({"stripes": (1, None)}, "along a loop that they share"),
    ],
)
def test_storage_that_would_lose_elements_is_refused(storage, reason):
    assert reason in refusal(through_temporary(**storage))


def test_a_buffer_with_a_layout_cannot_leave():
    module = testing.module_of(
        [], lambda: buffer.alloc(index(10), index(12), type=ROWS, order=(1, 0))
    )
    assert "also used as a whole" in refusal(module)
    with pytest.raises(IRError, match="also used as a whole"):
        testing.lower(module, "schedule.expand")


def test_a_shared_loop_that_breaks_a_dependence_is_refused():
    module = through_temporary(lambda i, j: (9 - i, j), {"loops": ("row",)})
    assert "cannot share the loop 'row'" in refusal(module)
    assert "one trip would depend on what another trip writes" in refusal(module)


@pytest.mark.parametrize("decisions", [{"threads": (0,)}, {"order": (1, 0)}])
def test_an_order_or_threads_that_break_a_dependence_are_refused(decisions):
    def build(x):
        for_each([9, 11], lambda i, j: buffer.write.emit(x, x[i, j + 1], i + 1, j), **decisions)

    module = testing.module_of([ROWS], build)
    reason = "each point reads the element that the point [-1, 1] away writes"
    assert reason in refusal(module)
    with pytest.raises(IRError, match="away writes"):
        testing.parse(print_module(module))


def test_points_that_write_one_element_are_refused():
    def build(x):
        for_each([10, 12], lambda i, j: buffer.write.emit(x, x[i, j], i, index(0)), threads=(1,))

    assert "along axis 1 writes the same element" in refusal(testing.module_of([ROWS], build))


def test_every_fault_is_reported_with_its_place():
    module = through_temporary(first={"lanes": 3}, second={"expansion": "mop"}, stripes=(1,))
    message = refusal(testing.parse(print_module(module)))
    assert message.count("<string>:") == 3
    assert all(part in message for part in ("`stripes`", "`lanes`", "'mop'"))


def test_a_reduction_takes_lanes():
    def build(x):
        zero = [arith.constant(0, F64)]
        return reduce_over([10, 12], zero, lambda i, j, s: s + x[i, j], arith.add, lanes=8)

    module = scheduled(testing.module_of([ROWS], build), X)
    assert {op.result.type.lanes for op in ops(module, "buffer.load")} == {8}


def context_with(*patterns):
    class Plugin:
        @hookimpl
        def stepwell_expansions(self):
            return patterns

    registry = Registry({**discover().plugins, "extra": Plugin()})
    return Context(registry, Target(), EXPAND.options, ())


def test_another_plugin_can_add_a_pattern():
    def backwards(kernel, site):
        region = kernel.op.regions[0]
        for_range(0, 10, lambda i: for_range(0, 12, lambda j: inline(region, 9 - i, j)))
        return ()

    pattern = Expansion("backwards", lambda kernel: None, backwards, priority=-1)
    module = EXPAND.apply(doubled(expansion="backwards"), context_with(pattern))
    assert "coefficients=[-1], offset=9" in print_module(module)
    testing.assert_same(X * 2, testing.run(module, X))


def test_two_patterns_cannot_have_one_name():
    twin = Expansion("map", lambda kernel: None, lambda kernel, site: ())
    with pytest.raises(PluginError, match="schedule and plugin extra both define map"):
        EXPAND.apply(doubled(), context_with(twin))


@pytest.mark.parametrize("extents", [(1, 1, 1), (7, 0, 3), (100, 37, 131), (0, 4, 4)])
def test_the_hand_scheduled_matmul(extents):
    compiler, rng = Compiler(verifies=True), np.random.default_rng(0)
    file = Path(__file__).parents[3] / "examples" / "matmul.swir"
    matmul = compiler.compile(compiler.parse(file.read_text(), str(file)))
    a, b = rng.standard_normal(extents[:2]), rng.standard_normal(extents[1:])
    testing.assert_same(a @ b, matmul(a, b), 1e-12)
    with pytest.raises(ValueError, match="A has 2 columns and B 3 rows"):
        matmul(np.ones((1, 2)), np.ones((3, 1)))
