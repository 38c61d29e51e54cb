"""The native entry point does what `Convention.link` does, which `interp` uses."""

import gc
import itertools
import resource
import sys
import tracemalloc
import types
import weakref

import numpy as np
import pytest

from stepwell import BOOL, Compiler, Module, Settings, build_function, testing
from stepwell.binding import Binding, Captured, Nest, Same
from stepwell.convention import (
    ABSENT,
    MISFIT,
    ArgumentResult,
    ArrayParam,
    ArrayResult,
    Convention,
    EitherResult,
    FixedParam,
    FixedResult,
    Guard,
    ScalarParam,
    ScalarResult,
    StridedParam,
)
from stepwell.structure import check
from stepwell_arith.types import F64, I64, NUMBERS, from_dtype
from stepwell_mem import axioms as mem

DOUBLE = np.dtype(np.float64)
POINTER = mem.PointerType(F64)
VECTOR = ("float64", (None,))
TAKEN, EMPTY = FixedResult("taken"), build_function("f", [], lambda: ())


def fallback(*args, **kwargs):
    return "fallback", len(args), kwargs


def linked(function, convention, backend="llvm"):
    compiler = Compiler(Settings(backend=backend), verifies=True)
    return compiler.load(Module((function,)), convention)(fallback)


def checked(function, convention):
    """The native entry, with each call compared against the reference."""
    native, reference = (linked(function, convention, name) for name in ("llvm", "interp"))

    def call(*args, **kwargs):
        expected, found = reference(*args, **kwargs), native(*args, **kwargs)
        testing.assert_same(expected, found)
        return found

    return call


def read_only(array):
    array.flags.writeable = False
    return array


SCALARS = [True, False, 0, -1, 2**63 - 1, -(2**63), 2**63, -(2**63) - 1, 10**30, 1.5, np.True_]
SCALARS += [np.False_, None, "1", np.array(1.0), type("Sub", (float,), {})(1), np.longlong(1)]
SCALARS += [
    t.dtype.type(n) for t in NUMBERS for n in ((-0.0, np.nan) if t.kind == "f" else t.limits)
]


@pytest.mark.parametrize("kind", [bool, int, float, np.bool_, *(t.dtype.type for t in NUMBERS)])
def test_scalars(kind):
    function = build_function("f", [from_dtype(np.dtype(kind))], lambda x: x)
    entry = checked(function, Convention((ScalarParam(kind),), ScalarResult(0, kind)))
    assert kind in [type(entry(given)) for given in SCALARS]


def arrays():
    for shape in [(2, 3, 4), (1, 3, 4), (2, 3, 1), (1, 3, 1), (0, 3, 4), (2, 5, 4)]:
        for order in itertools.permutations(range(3)):
            stored = np.arange(np.prod(shape), dtype=float).reshape([shape[i] for i in order])
            yield stored.transpose(np.argsort(order))
    x = np.arange(24.0).reshape(2, 3, 4)
    yield from (x[::-1], x[:, :, ::2], x[1:], x[0], x[None], x.tolist(), None, read_only(x.copy()))
    yield from (x.astype(t) for t in (np.float32, np.int64, DOUBLE.newbyteorder(), object, "M8[s]"))
    yield x.astype(np.dtype(float, metadata={"unit": "m"}))
    yield x.view(np.recarray)
    yield np.broadcast_to(x[:1], x.shape)
    yield np.zeros(x.nbytes + 1, np.uint8)[1:].view(float).reshape(x.shape)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_arrays_in_each_order(order):
    shape = (None, 3, None)
    ports = (("float64", tuple(shape[axis] for axis in order)),)
    function = build_function("f", [POINTER, I64, I64], lambda *v: v, takes=ports, gives=ports)
    param = ArrayParam(DOUBLE, shape, order, written=order[0] == 0)
    entry = checked(function, Convention((param,), ArrayResult(0, order)))
    taken = 0
    for given in arrays():
        if isinstance(result := entry(given), np.ndarray):
            taken += 1
            testing.assert_same(given, result)
            assert result.transpose(order).flags.c_contiguous
            assert result.flags.owndata and not np.shares_memory(result, given)
    assert taken >= 10


@pytest.mark.parametrize("element", [BOOL, *NUMBERS], ids=str)
def test_arrays_of_each_dtype_and_no_axes(element):
    ports = ((element.port.dtype, ()),)
    function = build_function(
        "f", [mem.PointerType(element)], lambda p: p, takes=ports, gives=ports
    )
    dtype = np.dtype(element.port.dtype)
    entry = checked(function, Convention((ArrayParam(dtype, (), ()),), ArrayResult(0, ())))
    for code in "?bBhHiIlLqQefdD":
        assert isinstance(entry(np.ones((), code)), np.ndarray) == (np.dtype(code) == dtype)


@pytest.mark.parametrize("written", [(False, False), (True, False), (False, True)], ids=str)
def test_overlap(written):
    function = build_function("f", [POINTER, I64] * 2, lambda *_: (), takes=(VECTOR,) * 2)
    params = tuple(ArrayParam(DOUBLE, (None,), (0,), flag) for flag in written)
    entry, x = checked(function, Convention(params, TAKEN)), np.zeros(3)
    views = [x[a:b] for a, b in itertools.combinations_with_replacement(range(4), 2)]
    for a, b in itertools.product(views, repeat=2):
        assert (entry(a, b) != "taken") == (any(written) and np.shares_memory(a, b))


def strided_arrays():
    memory = np.zeros(200)[100:]
    steps = [-40, -8, 0, 8, 12, 16, 40]
    for shape in [(2, 3), (1, 3), (3, 1), (0, 3)]:
        for strides in itertools.product(steps, repeat=2):
            yield np.lib.stride_tricks.as_strided(memory, shape, strides)
    yield from (read_only(np.zeros((4, 4))[::2]), np.zeros((4, 4), int)[::2], np.zeros(4)[::2])


@pytest.mark.parametrize("written", [False, True])
@pytest.mark.parametrize(("is_unit", "standing"), [(True, ()), (False, ()), (False, (1,))])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=str)
def test_strided_arrays(order, is_unit, standing, written):
    takes = (VECTOR, *[("int64", None)] * 5)
    function = build_function("f", [POINTER, *[I64] * 6], lambda p, *rest: rest, takes=takes)
    param = StridedParam(DOUBLE, order, is_unit, standing, written)
    entry = checked(function, Convention((param,), tuple(ScalarResult(i, int) for i in range(6))))
    taken = sum(entry(given)[0] != "fallback" for given in strided_arrays())
    assert taken or (standing and order == (1, 0))


def test_a_binding():
    state, marker = {"table": [1.5, MARKER]}, Same(MARKER)
    binding = Binding(
        (Nest(dict, (1, marker), (Same("a"), Same(1000))), 0),
        (Same("key"),),
        (Captured(Same(state), Same("table"), Nest(list, (2, marker))),),
    )
    function = build_function("f", [F64] * 3, lambda *_: ())
    result = tuple(map(ArgumentResult, range(3)))
    entry = checked(function, Convention((ScalarParam(float),) * 3, result, binding=binding))
    table = {"a": 2.5, int("1000"): MARKER}
    assert entry(table, **{"".join("key"): 3.5}) == (3.5, 2.5, 1.5)
    assert entry(table, 3.5)[0] == entry(table, other=3.5)[0] == "fallback"
    for wrong in ({"a": 2.5, 1e3: MARKER}, {1000: MARKER, "a": 2.5}, {"a": 2.5}, [2.5, MARKER]):
        assert entry(wrong, key=3.5)[0] == "fallback"
    for wrong in ([1.5], (1.5, MARKER), [1, MARKER], [1.5, None]):
        state["table"] = wrong
        assert entry(table, key=3.5)[0] == "fallback"
    state.clear()
    assert entry(table, key=3.5)[0] == "fallback"


def test_fixed_params_counts_and_keywords():
    marker = [1]
    entry = checked(EMPTY, Convention((FixedParam(marker),), ArgumentResult(0)))
    assert entry(marker) is marker and entry(marker) is marker
    assert entry([1]) == ("fallback", 1, {})
    assert entry() == ("fallback", 0, {})
    assert entry(marker, marker) == ("fallback", 2, {})
    assert entry(marker, key=2) == ("fallback", 1, {"key": 2})


@pytest.mark.parametrize(
    ("holder", "key"),
    [({}, "name"), (types.ModuleType("m"), "name"), (types.CellType(), "cell_contents")],
    ids=["entry", "attribute", "cell"],
)
def test_guards(holder, key):
    value, steady = [1], Guard({"other": None}, "other", None)
    present, absent = (
        checked(EMPTY, Convention((), TAKEN, (steady, Guard(holder, key, expected))))
        for expected in (value, ABSENT)
    )
    assign = dict.__setitem__ if type(holder) is dict else setattr
    assert (present() == "taken", absent() == "taken") == (False, True)
    assign(holder, key, value)
    assert (present() == "taken", absent() == "taken") == (True, False)
    assign(holder, key, [1])
    assert (present() == "taken", absent() == "taken") == (False, False)


def copy_or_fail(p, n, mode):
    """Mode 0 or 1 gives a copy, 2 is a misfit, and 3 fails while it holds memory."""
    check.emit(mode.ne(2), error=MISFIT)
    copy = mem.alloc(n, type=POINTER)
    mem.memcpy.emit(copy, p, n)
    check.emit(mode.ne(3), n, error="Singular", message="size {}")
    return copy, n, mode


PORTS = (VECTOR, ("int64", None))
COPY = build_function("f", [POINTER, I64, I64], copy_or_fail, takes=PORTS, gives=PORTS)
MARKER, STATE = object(), types.SimpleNamespace(value=object())
COPYING = Convention(
    (ArrayParam(DOUBLE, (None,), (0,)), ScalarParam(int)),
    (
        EitherResult(1, (ArrayResult(0, (0,)), ArgumentResult(0))),
        (ScalarResult(1, int), ScalarResult(1, np.int64), FixedResult(MARKER), ()),
    ),
    (Guard(STATE, "value", STATE.value),),
    {"Singular": np.linalg.LinAlgError},
)


@pytest.fixture(scope="module")
def copying():
    return linked(COPY, COPYING)


def test_nested_results_misfits_and_errors(copying):
    entry, x = checked(COPY, COPYING), np.arange(3.0)
    assert entry(x, 0)[0] is not x
    assert entry(x, 1)[0] is x
    assert entry(x, 2) == ("fallback", 2, {})
    with pytest.raises(np.linalg.LinAlgError, match=r"^size 3$"):
        copying(x, 3)


def test_an_error_in_the_fallback_passes_through():
    entry = Compiler().compile(Module((EMPTY,)))
    with pytest.raises(TypeError, match="@f takes"):
        entry(1)


def call_in_every_way(entry, x, rounds):
    for _ in range(rounds):
        for mode in (0, 1, 2, 3, None):
            try:  # noqa: SIM105
                entry(x, mode)
            except np.linalg.LinAlgError:
                pass


def test_reference_counts_and_python_memory_stay_flat(copying):
    x = np.arange(3.0)
    watched = [x, MARKER, STATE.value, DOUBLE, np.dtype(np.int64), np.linalg.LinAlgError, fallback]
    call_in_every_way(copying, x, 10)
    gc.collect()
    before = list(map(sys.getrefcount, watched))
    tracemalloc.start()
    try:
        call_in_every_way(copying, x, 2000)
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert list(map(sys.getrefcount, watched)) == before
    assert held < 8000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("size", [4 << 10, 64 << 10], ids=["malloc", "kept"])
def test_native_memory_stays_flat(copying, size):
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * resource.getpagesize()

    x = np.ones(size)
    call_in_every_way(copying, x, 3)
    before = resident()
    call_in_every_way(copying, x, (128 << 20) // x.nbytes)
    assert resident() - before < 16 << 20


@pytest.mark.parametrize("size", [0, 3, 100_000])
def test_a_result_owns_its_data_and_outlives_the_code(size):
    entry, x = linked(COPY, COPYING), np.arange(float(size))
    result, other = entry(x, 0)[0], entry(-x, 0)[0]
    del entry
    gc.collect()
    assert result.base is None and result.flags.owndata and result.flags.writeable
    assert result.ctypes.data % 64 == 0
    result.resize(size + 50_000, refcheck=False)
    testing.assert_same(np.pad(x, (0, 50_000)), result)
    result.resize(size // 2, refcheck=False)
    testing.assert_same((x[: size // 2], -x), (result, other))


def test_one_block_may_be_given_twice_or_in_part():
    def build(p, n):
        copy = mem.alloc(n, type=POINTER)
        mem.memcpy.emit(copy, p, n)
        return copy, n, copy, n, mem.lea(copy, n - 2)

    gives = (VECTOR, VECTOR, ("float64", (2,)))
    function = build_function("f", [POINTER, I64], build, takes=(VECTOR,), gives=gives)
    results = checked(function, Convention.plain(function))(np.arange(5.0))
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(results, 2))


@pytest.mark.parametrize("count", [-1, 2**50, 2**61, 2**63 - 1])
def test_an_impossible_allocation_is_a_memory_error(count):
    function = build_function(
        "f", [I64], lambda n: [mem.alloc(n, type=POINTER), n], gives=(VECTOR,)
    )
    with pytest.raises(MemoryError):
        linked(function, Convention.plain(function))(np.int64(count))


def test_an_entry_keeps_what_it_needs_alive_and_no_longer():
    kept = np.zeros(1)
    watch, entry = weakref.ref(kept), linked(EMPTY, Convention((), FixedResult(kept)))
    del kept
    gc.collect()
    assert entry() is watch()
    del entry
    gc.collect()
    assert watch() is None
