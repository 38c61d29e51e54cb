"""`buffer.free`: how many blocks a call takes, and where."""

import numpy as np
import pytest

from stepwell import BOOL, IRError, Module, build_function
from stepwell.structure import branch, call, call_function, check, const
from stepwell.testing import assert_keeps_meaning, assert_same, count, lower, module_of, run
from stepwell_affine.axioms import INDEX, index, to_int
from stepwell_affine.loops import for_range, in_parallel
from stepwell_arith.types import I64
from stepwell_buffer import axioms as buffer
from stepwell_buffer.axioms import BufferType, allocate
from stepwell_buffer.shaped import extents_of
from stepwell_buffer.strides import duplicate, strided
from stepwell_buffer.testing import audit
from stepwell_mem.memory import MemoryFault

ROW = BufferType(I64, (None,))


def filled(value, extent):
    return buffer.lit(
        to_int(index(value)), index(extent), type=BufferType(I64, (index(extent).constant,))
    )


def checked(module, *numbers):
    """The audit of the freed module, which gives the same values as before, natively too."""
    args = [np.int64(n) if type(n) is int else n for n in numbers]
    found = audit(assert_keeps_meaning(module, ["buffer.free"], *args), *args)
    assert_same(found.result, run(module, *args, backend="llvm"))
    return found


def test_a_loop_that_swaps_two_buffers_and_makes_a_temporary():
    def body(n, trips):
        def trip(i, old, new):
            temporary = filled(i, n)
            new[0] = old[0] + temporary[n - 1]
            return new, old

        return for_range(0, trips, trip, [filled(1, n), filled(2, n)])[0][0]

    for trips in (1, 2, 40):
        found = checked(module_of([INDEX, INDEX], body), 3, trips)
        assert (found.result, found.allocations, found.frees) == (1 + sum(range(trips)), 3, 3)


@pytest.mark.parametrize(("starts_borrowed", "trips"), [(False, 30), (True, 30), (True, 0)])
def test_a_replaced_buffer_takes_turns_with_one_other(starts_borrowed, trips):
    def trip(i, old):
        new = duplicate(old)
        new[0] = old[1] + 1
        return new

    def body(x, trips):
        return for_range(0, trips, trip, [x if starts_borrowed else duplicate(x)])

    found = checked(module_of([ROW, INDEX], body), np.arange(3), trips)
    assert found.allocations == (2 if trips else 1)


def test_two_replaced_buffers_of_different_extents_do_not_take_each_others_blocks():
    def body(n, m):
        def trip(i, a, b):
            new_a, new_b = filled(i, n), filled(i, m)
            new_a[0] = b[0]
            new_b[0] = a[0]
            return new_a, new_b

        return for_range(0, 20, trip, [filled(1, n), filled(2, m)])

    assert checked(module_of([INDEX, INDEX], body), 2, 3).allocations == 4


def nested_temporary(n, outer, inner, extent=lambda n, j: n):
    def trip(j, total):
        return branch((j % 3).eq(1), lambda: total + filled(j, extent(n, j))[0], lambda: total)

    zero = const(value=0, type=I64)
    return for_range(0, outer, lambda i, total: for_range(0, inner, trip, [total]), [zero])


def test_a_temporary_leaves_nested_loops_and_branches():
    assert checked(module_of([INDEX] * 3, nested_temporary), 2, 5, 9).allocations == 1


def test_temporaries_that_follow_each_other_in_a_loop_share_blocks():
    def body(x):
        def trip(i):
            link = x
            for _ in range(10):
                link = duplicate(link)
            x[0] = link[1] + 1

        for_range(0, 5, trip)
        return x[0]

    assert checked(module_of([ROW], body), np.arange(3)).allocations == 2


def test_a_temporary_whose_extents_vary_is_replaced():
    module = module_of([INDEX] * 3, lambda *sizes: nested_temporary(*sizes, lambda n, j: n + j))
    found = checked(module, 2, 2, 9)
    assert (found.allocations, found.peak) == (6, 1)


@pytest.mark.parametrize("trips", [(0, 5), (5, 0), (5, 1)])
def test_an_allocation_that_would_not_have_happened_does_not(trips):
    assert checked(module_of([INDEX] * 3, nested_temporary), 2**59, *trips).allocations == 0


@pytest.mark.parametrize("backend", ["interp", "llvm"])
def test_a_check_still_guards_an_allocation(backend):
    def body(n):
        def trip(i):
            check.emit(n < 100, error="ValueError")
            filled(i, n)

        for_range(0, 5, trip)

    with pytest.raises(ValueError, match=r"^$"):
        run(lower(module_of([INDEX], body), "buffer.free"), np.int64(2**59), backend=backend)


def test_each_task_has_its_own_scratch():
    def body(out, n):
        def task(number):
            for_range(0, 10, lambda i: out.__setitem__(number, filled(number + i, n)[0]))

        in_parallel(3, task)
        return out

    found = checked(module_of([ROW, INDEX], body), np.arange(3), 4)
    assert (found.allocations - found.returned, list(found.result)) == (3, [9, 10, 11])


def test_a_lent_buffer_does_not_pile_up():
    def body(x, n):
        def trip(i, kept):
            own = filled(i, n)
            (either,) = branch((i % 4).eq(0), lambda: own, lambda: kept)
            either[0] = either[0] + 1
            x[0] = x[0] + own[0]
            return either

        return for_range(0, 40, trip, [filled(0, n)])

    module, args = module_of([ROW, INDEX], body), (np.arange(2), np.int64(2))
    assert audit(assert_keeps_meaning(module, ["buffer.free"], *args), *args).allocations == 2


def test_each_buffer_of_a_chain_dies_after_its_last_use():
    def body(x):
        for _ in range(20):
            x = duplicate(x)
        return x

    assert checked(module_of([ROW], body), np.arange(3)).peak == 2


def test_a_failed_check_releases_what_the_call_holds():
    def body(n):
        kept = filled(1, n)
        check.emit(filled(2, n)[0].eq(0), error="ValueError")
        return kept

    found = audit(lower(module_of([INDEX], body), "buffer.free"), np.int64(2))
    assert (type(found.error), found.allocations, found.frees, found.released) == (
        ValueError,
        2,
        1,
        1,
    )


def test_what_is_borrowed_or_returned_twice_is_copied():
    def body(x):
        own = duplicate(x)
        return x, buffer.constant(data=(7, 8), type=BufferType(I64, (2,))), own, own

    assert checked(module_of([ROW], body), np.arange(3)).allocations == 4


def test_a_callee_that_returns_a_view_of_its_parameter_is_no_longer_pure():
    def backwards(x):
        (n,) = extents_of(x)
        return strided(x, n - 1, [-1], [n])

    callee = build_function("backwards", [ROW], backwards)
    main = build_function("main", [ROW], lambda x: call_function(callee, x)[0][0])
    assert checked(Module((main, callee)), np.arange(5)).result == 4


def on_stack(module):
    return [op for op in lower(module, "buffer.free").walk() if op.attrs.get("stack")]


def test_small_temporaries_go_on_the_stack_up_to_a_total():
    def body(*extents):
        return lambda: [filled(1, extent)[0] for extent in extents]

    assert checked(module_of([], body(4, 2048))).allocations == 0
    assert not on_stack(module_of([], body(2049)))
    assert len(on_stack(module_of([], body(*[2048] * 20)))) == 4
    assert not on_stack(module_of([], lambda: filled(1, 4)))


def test_a_recursion_keeps_its_buffers_off_the_stack():
    def body(depth):
        own = filled(depth, 2048)
        deeper = lambda: call(depth - 1, callee="main", results=(I64,))  # noqa: E731
        return branch(depth > 0, deeper, lambda: own[0])[0] + own[depth]

    module = module_of([INDEX], body)
    assert not on_stack(module)
    assert run(module, np.int64(2000), backend="llvm") == sum(range(2001))


@pytest.mark.parametrize("frees", [False, True])
def test_frees_that_are_written_are_completed(frees):
    def body(n, frees):
        first, second = filled(1, n), filled(2, n)
        total = first[0] + second[0]
        branch(frees, lambda: buffer.free.emit(first))
        return total

    assert checked(module_of([INDEX, BOOL], body), 2, np.bool_(frees)).frees == 2


def test_a_parameter_cannot_be_freed():
    with pytest.raises(IRError, match="borrowed"):
        lower(module_of([ROW], buffer.free.emit), "buffer.free")


def test_a_function_of_scalars_is_left_as_it_is():
    callee = build_function("square", [I64], lambda x: x * x)
    module = Module((build_function("main", [I64], lambda x: call_function(callee, x)), callee))
    lowered = lower(module, "buffer.free", "buffer.lower_ptr")
    assert lowered.functions == module.functions
    assert count(lowered, "call") == 1


@pytest.mark.parametrize("phases", [(), ("buffer.lower_ptr",)])
@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda x: None, "holds 1 blocks"),
        (lambda x: (*buffer.free.emit(x), *buffer.free.emit(x)), "only once"),
        (lambda x: (*buffer.free.emit(x), x[0]), "after it was freed"),
        (lambda x: (*buffer.free.emit(x), strided(x, 1, [1], [1])[0]), "after it was freed"),
        (lambda x: strided(x, 1, [2], [2])[1], "a block of 2"),
    ],
)
def test_the_audit_notices(misuse, cause, phases):
    def body():
        x = allocate(I64, [2])
        x[0] = const(value=1, type=I64)
        return misuse(x)

    with pytest.raises(MemoryFault, match=cause):
        audit(lower(module_of([], body), *phases))
