"""Each axiom on the edge values of each type: NumPy, interp and native code must agree."""

import itertools
import operator
from typing import Any, NamedTuple

import mpmath
import numpy as np
import pytest

from stepwell import BOOL, IRError, Module, axioms_in, build_function, testing
from stepwell_affine.axioms import from_int, to_int
from stepwell_affine.loops import for_range
from stepwell_arith import axioms as arith
from stepwell_arith import vectors
from stepwell_arith.operators import broadcast, convert, reinterpret
from stepwell_arith.types import (
    F32,
    F64,
    I32,
    I64,
    NUMBERS,
    VectorType,
    dtype_of,
    from_dtype,
    kind_of,
    lanes_of,
    with_lanes,
)
from stepwell_mem import axioms as mem

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SCALARS = (BOOL, *NUMBERS)
each_type = pytest.mark.parametrize("type", SCALARS, ids=str)
each_backend = pytest.mark.parametrize("backend", ["interp", "llvm"])


def edge_values(type):
    if type is BOOL:
        return np.array([False, True, True, False])
    if type.kind == "f":
        info = np.finfo(type.dtype)
        sizes = [0, 1, 2.5, 1 / 3, 200.5, 3e9, 1e19, info.smallest_subnormal, info.max, np.inf]
        return np.array([*sizes, *(-size for size in sizes[:5]), -0.0, -np.inf, np.nan], type.dtype)
    least, most = type.limits
    numbers = [0, 1, 2, 7, type.bits - 1, type.bits, -1, -2, -7, least, most, most // 2 + 1]
    return np.array([number % 2**64 for number in numbers], np.uint64).astype(type.dtype)


class Case(NamedTuple):
    """`build` and `expected` take three operands. `excused` says where any result will do."""

    name: str
    build: Any
    expected: Any
    excused: Any = lambda *operands: False


def fused(*operands):
    def once(x, y, z):
        if not np.isfinite([x, y]).all() or x == 0 or y == 0:
            return x * y + z
        exact = mpmath.fadd(mpmath.fmul(float(x), float(y), exact=True), float(z), exact=True)
        return float(mpmath.fadd(exact, 0, prec=np.finfo(x.dtype).nmant + 1)) if z else x * y

    return np.array([once(*lane) for lane in zip(*operands, strict=True)], operands[0].dtype)


def fused_differs(x, y, z):
    return fused(x, y, z) != x * y + z


def both_zero(x, y, _):
    return (x == 0) & (y == 0) & (x.dtype.kind == "f")


UNARY = {
    arith.neg: ("iuf", np.negative),
    arith.absolute: ("if", np.absolute),
    arith.not_: ("biu", np.invert),
    arith.sqrt: ("f", np.sqrt),
    arith.floor: ("f", np.floor),
    arith.ceil: ("f", np.ceil),
    arith.trunc: ("f", np.trunc),
    arith.rint: ("f", np.rint),
}
BINARY = {
    arith.add: ("iuf", np.add),
    arith.sub: ("iuf", np.subtract),
    arith.mul: ("iuf", np.multiply),
    arith.div: ("f", np.divide),
    arith.accumulate: ("f", np.add),
    arith.floordiv: ("iu", np.floor_divide),
    arith.mod: ("iu", np.remainder),
    arith.fmod: ("f", np.fmod),
    arith.minimum: ("iuf", np.minimum),
    arith.maximum: ("iuf", np.maximum),
    arith.and_: ("biu", np.bitwise_and),
    arith.or_: ("biu", np.bitwise_or),
    arith.xor: ("biu", np.bitwise_xor),
    arith.shl: ("iu", np.left_shift),
    arith.shr: ("iu", np.right_shift),
    arith.copysign: ("f", np.copysign),
}


def plain_case(axiom, ufunc):
    return Case(
        axiom.name,
        lambda *operands: axiom(*operands[: ufunc.nin]),
        lambda *operands: ufunc(*operands[: ufunc.nin]),
        both_zero if axiom in (arith.minimum, arith.maximum) else lambda *_: False,
    )


def constant_case(axiom, ufunc, number):
    """The emitters have shortcuts for a constant second operand."""
    return Case(
        f"{axiom.name} {number}",
        lambda x, *_: axiom(x, arith.constant(number, x.type)),
        lambda x, *_: ufunc(x, np.array(number).astype(x.dtype)),
    )


def compare_case(predicate):
    return Case(
        predicate,
        lambda x, y, _: arith.compare(x, y, predicate=predicate),
        lambda x, y, _: getattr(operator, predicate)(x, y),
    )


def cast_case(target):
    def out_of_range(x, *_):
        if x.dtype.kind != "f" or kind_of(target) not in "iu":
            return False
        return [not target.limits[0] - 1 < number < target.limits[1] + 1 for number in x.tolist()]

    return Case(
        f"cast to {target}",
        lambda x, *_: convert(x, target),
        lambda x, *_: x.astype(dtype_of(target)),
        out_of_range,
    )


def bitcast_case(target):
    return Case(
        f"bitcast to {target}",
        lambda x, *_: reinterpret(x, target),
        lambda x, *_: x.view(target.dtype),
    )


def overflow_case(operation, type):
    def expected(x, y, _):
        exact = getattr(operator, operation)(x.astype(object), y.astype(object))
        return (exact < type.limits[0]) | (exact > type.limits[1])

    return Case(operation, lambda x, y, _: arith.overflows(x, y, operation=operation), expected)


def cases_for(type):
    kind = kind_of(type)
    table = {axiom: ufunc for axiom, (kinds, ufunc) in (UNARY | BINARY).items() if kind in kinds}
    yield from itertools.starmap(plain_case, table.items())
    yield from map(compare_case, arith.PREDICATES)
    yield from map(cast_case, SCALARS)
    yield Case(
        "select", lambda x, y, z: arith.select(x < y, z, y), lambda x, y, z: np.where(x < y, z, y)
    )
    if kind != "b":
        yield from (bitcast_case(other) for other in NUMBERS if other.bits == type.bits)
    if kind in "iu":
        yield from (overflow_case(operation, type) for operation in ("add", "sub", "mul"))
        for axiom, number in itertools.product((arith.floordiv, arith.mod), (0, 1, -1, 4, 7, -4)):
            yield constant_case(axiom, table[axiom], number)
    if kind == "f":
        yield Case("fma", arith.fma, fused)
        yield Case("mul_add", arith.mul_add, lambda x, y, z: x * y + z, fused_differs)
        for axiom, number in itertools.product((arith.minimum, arith.maximum), (1.0, np.nan)):
            yield constant_case(axiom, table[axiom], number)


def mapping(build, arrays, inputs, lanes):
    """A loop that applies `build` to the first arrays, and stores its results in the others."""
    elements = [from_dtype(array.dtype) for array in arrays]

    def main(*params):
        def body(i):
            at = [mem.lea(pointer, to_int(i)) for pointer in params[::2]]
            operands = [mem.load(p, type=with_lanes(p.type.element, lanes)) for p in at[:inputs]]
            for pointer, result in zip(at[inputs:], build(*operands), strict=True):
                mem.store.emit(pointer, result)

        for_range(0, from_int(params[1]), body, step=lanes or 1)

    types = [type for element in elements for type in (mem.PointerType(element), I64)]
    takes = tuple((array.dtype.name, (None,)) for array in arrays)
    return Module((build_function("main", types, main, takes=takes, gives=()),))


def run_mapping(build, operands, like, lanes, backend):
    found = [np.zeros_like(array) for array in like]
    module = mapping(build, [*operands, *found], len(operands), lanes)
    testing.run(module, *operands, *found, backend=backend)
    return found


def agrees(expected, found):
    """Lane by lane: the same bits, or both NaN."""
    bits = f"u{expected.itemsize}"
    return (expected.view(bits) == found.view(bits)) | np.isnan(expected) & np.isnan(found)


@each_backend
@pytest.mark.parametrize("lanes", [None, 4])
@each_type
def test_lanewise_axioms_match_numpy(type, lanes, backend):
    x, y = (grid.ravel() for grid in np.meshgrid(edge_values(type), edge_values(type)))
    operands = x, y, np.random.default_rng(0).permutation(x)
    cases = list(cases_for(type))
    expected = [case.expected(*operands) for case in cases]

    def build(*values):
        return [case.build(*values) for case in cases]

    results = run_mapping(build, operands, expected, lanes, backend)
    for case, wanted, found in zip(cases, expected, results, strict=True):
        wrong = ~(agrees(wanted, found) | case.excused(*operands))
        assert not wrong.any(), (case.name, [a[wrong][0] for a in (*operands, wanted, found)])


def test_the_cases_cover_every_lanewise_axiom():
    used = set()
    for type in SCALARS:
        for case in cases_for(type):
            used |= testing.module_of([type] * 3, case.build).axioms
    assert used >= {axiom for axiom in axioms_in(arith) if axiom in arith.LANEWISE}


@each_backend
@pytest.mark.parametrize("type", [F32, F64], ids=str)
def test_fma_rounds_once(type, backend):
    eps = np.finfo(type.dtype).eps
    # In the second, the product is just short of a tie, which a wider float would round up to.
    cases = [(1 + eps, 1 - eps, -1, -eps * eps), (eps / 2 * (1 + eps), 1 - eps, 1 + eps, 1 + eps)]
    module = testing.module_of([type] * 3, arith.fma)
    for *operands, expected in np.array(cases, type.dtype):
        assert testing.run(module, *operands, backend=backend) == expected


@each_backend
@each_type
def test_moves_between_lanes(type, backend):
    x = edge_values(type)
    x = x[: len(x) // 4 * 4]
    rows = x.reshape(-1, 4)
    expected = [
        rows[:, [2, 2, 2, 2]],
        rows[:, [3, 1, 1, 0]],
        rows[:, [1, 0, 3, 2]],
        rows[:, [0, 1, 0, 1]],
        np.repeat((rows > x[1]).any(axis=1), 4),
        np.where(rows[:, :1] > x[0], rows, rows[:, ::-1]),
        np.arange(len(x), dtype=np.int32) % 4,
    ]
    expected = [array.ravel() for array in expected]

    def build(vector):
        lanes = [vectors.extract(vector, lane=lane) for lane in range(4)]
        anywhere = vectors.any_lane(vector > x[1].item())
        return [
            broadcast(lanes[2], 4),
            vectors.shuffle(vector, lanes=(3, 1, 1, 0)),
            vectors.pack(lanes[1], lanes[0], lanes[3], lanes[2]),
            vectors.shuffle(vectors.shuffle(vector, lanes=(0, 1)), lanes=(0, 1, 0, 1)),
            broadcast(arith.unlikely(anywhere), 4),
            arith.select(
                lanes[0] > x[0].item(), vector, vectors.shuffle(vector, lanes=(3, 2, 1, 0))
            ),
            vectors.iota(type=VectorType(I32, lanes_of(vector.type))),
        ]

    for wanted, found in zip(expected, run_mapping(build, [x], expected, 4, backend), strict=True):
        assert agrees(wanted, found).all()


@pytest.mark.parametrize(
    ("types", "build", "complaint"),
    [
        ([F32, F64], arith.add, "same type"),
        ([I32, I32], arith.div, "it works on floats"),
        ([F32, F32], arith.shl, "it works on signed integers"),
        ([I32, F32, F32], arith.select, "a bool per lane"),
        ([F32], lambda x: reinterpret(x, I64), "cannot give i64"),
        ([F32], lambda x: arith.cast(x, type=VectorType(F32, 2)), "cannot give"),
        ([F32, F32], lambda x, y: arith.compare(x, y, predicate="less"), "`predicate`"),
        ([VectorType(F32, 2)], lambda x: vectors.extract(x, lane=2), "no such lane"),
        ([VectorType(BOOL, 2)], arith.unlikely, "one bool"),
    ],
)
def test_type_rules_say_what_is_wrong(types, build, complaint):
    with pytest.raises(IRError, match=complaint):
        testing.module_of(types, build)
