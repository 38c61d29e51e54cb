"""Memory that cannot be had, memory that is very large, and memory that must come back."""

import gc
import os
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell_numpy.testing import assert_matches

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

WEIGHTS = np.ones(8)


def resident():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def executable():
    """The bytes of code that no file backs."""
    rows = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [row[0].split("-") for row in rows if "x" in row[1] and len(row) == 5]
    return sum(int(stop, 16) - int(start, 16) for start, stop in spans)


def test_a_million_calls_of_which_a_tenth_raise():
    def pick(x, *, at):
        running = np.cumsum(x * WEIGHTS)
        return running[at], running, x

    def call(count):
        raised = 0
        for number in range(count):
            try:
                jitted(x, at=99 if number % 10 == 0 else 1)
            except IndexError:
                raised += 1
        return raised

    jitted, x = stepwell.jit(pick), np.arange(8.0)
    watched = [x, WEIGHTS, x.dtype, IndexError, np.float64, jitted, pick.__code__]
    call(1000)
    before = resident(), sys.getallocatedblocks(), list(map(sys.getrefcount, watched))
    assert call(1_000_000) == 100_000
    assert resident() - before[0] < 1 << 20
    assert sys.getallocatedblocks() - before[1] < 100
    assert list(map(sys.getrefcount, watched)) == before[2]


@pytest.mark.parametrize("extents", [(2**25, 2**25), (2**31, 2**31), (2**62, 2**62), (-1, 2)])
def test_an_array_that_cannot_be_made_is_an_error_and_no_more(extents):
    jitted = stepwell.jit(lambda rows, columns: np.ones((rows, columns)))
    with pytest.raises(ValueError if min(extents) < 0 else (MemoryError, ValueError)) as raised:
        jitted(*extents)
    assert raised.type is MemoryError or extents[0] != 2**25
    assert_matches(jitted, 2, 3)


def test_unbounded_recursion_is_a_compile_error():
    def descend(x):
        return descend(x + 1) if x[0] > 0 else x

    endless = [1.0]
    endless.append(endless)
    with pytest.raises(stepwell.CompileError, match="nest more than"):
        stepwell.jit(descend)(np.ones(2))
    with pytest.raises(stepwell.CompileError, match="nest"):
        stepwell.jit(descend)(endless)
    with pytest.raises(stepwell.CompileError, match="the limit is 8192"):
        stepwell.jit(descend)([1.0] * 9000)


def test_arrays_of_over_two_billion_elements():
    """Pages that are only read all map to one of zeros, so this takes little memory."""

    def survey(x, at):
        x[at] = 7
        return x.argmax(), np.count_nonzero(x), x.reshape(-1, 4)[-1].sum(), x[:: 2**30 + 1].sum()

    x = np.zeros(2**31 + 8, np.uint8)
    x[-1] = 1
    assert stepwell.jit(survey)(x, 2**31 + 2) == (2**31 + 2, 2, 1, 7)


def test_a_discarded_function_gives_its_code_back():
    def compiled(number):
        jitted = stepwell.jit(lambda x: np.sort(x)[0] + number)
        assert jitted(WEIGHTS) == 1 + number
        return jitted

    compiled(0)
    gc.collect()
    before, functions = executable(), [compiled(number) for number in range(10)]
    assert executable() > before
    watch = weakref.ref(functions[0])
    del functions
    gc.collect()
    assert watch() is None and executable() <= before
