"""sroa and mem2reg, case by case."""

import numpy as np
import pytest

from stepwell import BOOL, Body, Effect, Module, axiom, build_function, print_module, types_of
from stepwell import testing as T
from stepwell.structure import CARRIES, branch, call_function, if_, loop, repeat, unwrap
from stepwell_affine.axioms import from_int, to_int
from stepwell_affine.loops import for_, for_range, in_parallel
from stepwell_arith.axioms import constant
from stepwell_arith.types import F64, I64, VectorType
from stepwell_arith.vectors import extract, splat
from stepwell_mem import axioms as mem
from stepwell_mem.axioms import PointerType
from stepwell_mem.slots import MAKES_SLOTS, USES_POINTER, Hint, Load

BOTH = ("mem.sroa", "mem.mem2reg")
PAIR = VectorType(I64, 2)


def slot(*shape, element=I64):
    return mem.slot(type=PointerType(element, shape))


def at(pointer, *indices):
    return mem.lea(pointer, *(constant(i, I64) if isinstance(i, int) else i for i in indices))


def get(pointer):
    return mem.load(pointer, type=pointer.type.element)


def put(pointer, value):
    mem.store.emit(pointer, value)


def slot_types(module):
    return [str(op.result.type) for op in module.walk() if op.axiom is mem.slot]


def gives(module, x, expected):
    for backend in ("interp", "llvm"):
        assert T.run(module, np.int64(x), backend=backend) == expected


def promoted(build, x, expected):
    module = T.assert_keeps_meaning(T.module_of([I64], build), BOTH, np.int64(x))
    assert not [axiom for axiom in module.axioms if axiom.name.startswith("mem.")]
    gives(module, x, expected)
    return module


def assert_untouched(module):
    assert T.lower(module, *BOTH).functions == module.functions


def test_a_matrix_becomes_the_elements_in_use_and_then_values():
    def build(x):
        s = slot(4, 4)
        put(at(s, 0, 1), x)
        put(at(s, 3, 3), x * x)
        return get(at(s, 0, 1)) + get(at(s, 3, 3))

    assert slot_types(T.lower(T.module_of([I64], build), "mem.sroa")) == ["ptr<i64>"] * 2
    promoted(build, 5, 30)


def _through(pointer, x):
    put(pointer, x)
    return get(pointer) + 1


def _on_the_heap(count, x):
    block = mem.alloc(count, type=PointerType(I64))
    result = _through(at(block, 1), x)
    mem.free.emit(block)
    return result


def _beside(access):
    def build(x):
        s = slot(2, 2)
        result = _through(at(s, 1, 1), x)
        access(s, x)
        return result

    return build


def _kept_on_the_heap(x):
    s, holder = slot(), mem.alloc(constant(1, I64), type=PointerType(PointerType(I64)))
    put(holder, s)
    put(get(holder), x)
    mem.free.emit(holder)
    return get(s) + 1


def _written_by_tasks(x):
    s = slot()
    in_parallel(from_int(x - 1), lambda task: put(s, x))
    return get(s) + 1


def _chosen_by_a_branch(x):
    a, b = slot(), slot()
    put(branch(x > 0, lambda: a, lambda: b)[0], x)
    return get(a) + 1


REFUSED = {
    "17 elements": lambda x: _through(at(slot(17), 3), x),
    "a run-time extent": lambda x: _on_the_heap(x, x),
    "heap memory": lambda x: _on_the_heap(constant(2, I64), x),
    "past the end of an axis": _beside(lambda s, x: put(at(s, 0, 2), x)),
    "before the start": _beside(lambda s, x: branch(x < 0, lambda: put(at(s, -1, 0), x))),
    "offset past the end": _beside(lambda s, x: branch(x < 0, lambda: put(at(at(s, 1, 1), 1), x))),
    "a run-time index": _beside(lambda s, x: put(at(s, 0, x - 2), x)),
    "another type": _beside(lambda s, x: put(at(s, 0, 0), splat(x, type=PAIR))),
    "some lanes": _beside(lambda s, x: mem.store.emit(at(s, 0, 0), splat(x, type=PAIR), x - 1)),
    "copied": _beside(lambda s, x: mem.memcpy.emit(at(s, 0, 0), at(s, 1, 1), x - 1)),
    "stored in memory that survives": _kept_on_the_heap,
    "used in a region of unknown meaning": _written_by_tasks,
    "yielded": _chosen_by_a_branch,
}


@pytest.mark.parametrize("case", REFUSED)
def test_one_use_that_refuses_leaves_the_memory_whole(case):
    module = T.module_of([I64], REFUSED[case])
    assert_untouched(module)
    gives(module, 2, 3)


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_slot_that_is_passed_to_a_call_stays(shape):
    callee = build_function("set", [PointerType(I64), I64], put)

    def build(x):
        s = at(slot(*shape), 0)
        call_function(callee, s, x)
        return get(s)

    module = Module((build_function("main", [I64], build), callee))
    assert_untouched(module)
    gives(module, 7, 7)


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_slot_that_is_returned_stays(shape):
    def build(x):
        s = at(slot(*shape), 0)
        return _through(s, x), s

    assert_untouched(T.module_of([I64], build))


def test_the_size_limit_is_an_option():
    module = T.module_of([I64], REFUSED["17 elements"])
    split = T.lower(module, "mem.sroa", options={"mem.sroa": {"max-elements": 17}})
    assert slot_types(split) == ["ptr<i64>"]
    gives(split, 2, 3)
    promoted(lambda x: _through(at(slot(16), 15), x), 2, 3)


@pytest.mark.parametrize("shape", [(1,), (1, 1)])
def test_an_array_of_one_element_is_promoted(shape):
    promoted(lambda x: _through(at(slot(*shape), *[0] * len(shape)), x), 2, 3)


def test_offsets_from_an_element_reach_the_same_cells():
    def build(x):
        s = slot(2, 3)
        put(at(at(at(s, 0, 1), 4), -1), x)
        return get(at(s, 1, 1))

    promoted(build, 4, 4)


def test_a_slot_whose_pointer_is_held_in_a_slot_is_promoted_with_it():
    def build(x):
        s, holder = slot(), slot(2, element=PointerType(I64))
        put(at(holder, 1), s)
        put(get(at(holder, 1)), x)
        return get(s)

    promoted(build, 4, 4)


def test_a_load_before_any_store_reads_zero_or_a_fresh_slot():
    def build(x):
        fresh = get(slot(element=PointerType(I64)))
        return get(slot()) + _through(fresh, x)

    module = T.lower(T.module_of([I64], build), "mem.mem2reg")
    assert not slot_types(module)
    gives(module, 4, 5)


@pytest.mark.parametrize(("x", "expected"), [(9, 1), (-9, -2)])
def test_stores_in_two_branches_become_a_result(x, expected):
    def build(x):
        s = slot()
        branch(x > 0, lambda: put(s, x // 5), lambda: put(s, x // 7))
        return get(s)

    module = promoted(build, x, expected)
    assert module.main.body.yields[0].made_by(if_)


@pytest.mark.parametrize(("x", "expected"), [(0, 0), (5, 20)])
def test_a_sum_in_a_counted_loop_is_carried_and_what_is_only_read_is_not(x, expected):
    def build(x):
        total, scale = slot(), slot()
        put(total, constant(0, I64))
        put(scale, constant(2, I64))
        for_range(0, from_int(x), lambda i: put(total, get(total) + to_int(i) * get(scale)))
        return get(total)

    module = promoted(build, x, expected)
    assert [len(op.results) for op in module.walk() if op.axiom is for_] == [1]


def test_a_sum_in_a_core_loop_is_carried():
    def build(x):
        total = slot()
        put(total, x)

        def trip(n):
            put(total, get(total) + n)
            return n > 1, n - 1

        repeat([x], trip)
        return get(total)

    module = promoted(build, 4, 14)
    assert [len(op.results) for op in module.walk() if op.axiom is loop] == [2]


def test_a_register_tile_reaches_the_backend_as_values():
    vector = VectorType(F64, 4)

    def build(x):
        tile = slot(2, 2, element=vector)
        cells = [at(tile, i, j) for i in range(2) for j in range(2)]
        for cell in cells:
            put(cell, constant(0, vector))

        def trip(i):
            for scale, cell in enumerate(cells):
                put(cell, get(cell) + scale)

        for_range(0, from_int(x), trip)
        return extract(sum(map(get, cells[1:]), get(cells[0])), lane=3)

    promoted(build, 3, 18.0)


def test_a_slot_inside_a_region_of_unknown_meaning_is_promoted_there():
    def build(x):
        out = slot(32)
        in_parallel(2, lambda task: put(at(out, to_int(task)), _through(at(slot(3), 2), x)))
        return get(at(out, 0)) + get(at(out, 1))

    module = T.assert_keeps_meaning(T.module_of([I64], build), BOTH, np.int64(2))
    assert slot_types(module) == ["ptr<i64, [32]>"]
    gives(module, 2, 6)


@axiom("other.slot", effects=Effect.ALLOCATE, semantics=mem.slot.evaluate)
def other_slot(*, type):
    return type


@axiom("other.load", effects=Effect.READ, semantics=lambda p, offset: p.window(offset + 1)[offset])
def other_load(pointer, *, offset):
    return pointer.element


@axiom("other.prefetch", effects=Effect.WRITE, semantics=lambda pointer: ())
def other_prefetch(pointer):
    return None


@axiom("other.twice", semantics=lambda *values, regions: unwrap(regions[0](*regions[0](*values))))
def other_twice(*initial, regions):
    return initial


MAKES_SLOTS.implement(other_slot)(lambda op: op.results)
USES_POINTER.implement(other_load)(lambda op: Load(op.operands[0], op.attrs["offset"]))
USES_POINTER.implement(other_prefetch)(lambda op: Hint(op.operands[0]))
CARRIES.implement(other_twice)(lambda op: len(op.operands))


def test_ops_of_a_third_party_take_part():
    def build(x):
        s = other_slot(type=PointerType(I64, (3,)))
        other_prefetch.emit(at(s, 0))
        put(at(s, 2), x)
        other_twice.emit(regions=[Body((), lambda: put(at(s, 2), other_load(s, offset=2) * 3))])
        return other_load(s, offset=2)

    module = T.module_of([I64], build)
    after = T.lower(module, *BOTH)
    assert [op.axiom.name for op in after.walk()] == ["const", "other.twice", "arith.mul"]
    for version in (module, after, T.lower(module, "mem.add_mem")):
        assert T.run(version, np.int64(2)) == 18


def test_a_function_with_tokens_or_no_slots_is_skipped():
    assert_untouched(T.module_of([BOOL], lambda flag: ~flag))
    threaded = T.lower(T.module_of([I64], lambda x: _through(slot(), x)), "mem.add_mem")
    assert types_of(threaded.main.body.params)[-1].erased, print_module(threaded)
    assert_untouched(threaded)
