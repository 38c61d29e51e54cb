"""Chosen lanes mean the same as they are, one at a time, and in native code."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell import BOOL, Compiler, Module, build_function, testing
from stepwell_arith.types import F32, I64, U8, VectorType, dtype_of
from stepwell_mem import axioms as mem
from stepwell_mem.lanes import load_lanes, store_lanes

LANES = 8


def moving(element, has_offsets):
    def build(source, target, flags, steps):
        mask = mem.load(flags, type=VectorType(BOOL, LANES))
        offsets = [mem.load(steps, type=VectorType(I64, LANES))] * has_offsets
        value = load_lanes(source, mask, *offsets, type=VectorType(element, LANES))
        store_lanes.emit(target, value, mask, *offsets)

    elements = (element, element, BOOL, I64)
    takes = tuple((dtype_of(each).name, (LANES,)) for each in elements)
    types = [mem.PointerType(each) for each in elements]
    return Module((build_function("main", types, build, takes=takes, gives=()),))


@pytest.mark.parametrize("has_offsets", [False, True])
@pytest.mark.parametrize("element", [F32, U8, BOOL], ids=str)
def test_only_the_chosen_lanes_touch_memory(element, has_offsets):
    module = testing.round_trip(moving(element, has_offsets))
    apart = testing.lower(module, "mem.lower_lanes")
    assert testing.count(apart, "mem.load_lanes") == testing.count(apart, "mem.store_lanes") == 0
    runners = [lambda *args, each=each: testing.run(each, *args) for each in (module, apart)]
    runners.append(Compiler(verifies=True).compile(module))

    @given(st.lists(st.booleans(), min_size=LANES, max_size=LANES), st.permutations(range(LANES)))
    def check(flags, order):
        mask, source = np.array(flags), np.arange(1, LANES + 1).astype(dtype_of(element))
        offsets = np.where(mask, order, 1 << 50)
        expected, chosen = np.zeros_like(source), offsets[mask] if has_offsets else mask
        expected[chosen] = source[chosen]
        for run in runners:
            run(source, target := np.zeros_like(source), mask, offsets)
            np.testing.assert_array_equal(target, expected)

    check()
