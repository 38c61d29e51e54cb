"""The elementary functions against wider floats and mpmath, in ulp."""

import functools
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from stepwell import Compiler, Module, axioms_in, build_function, testing
from stepwell_affine.axioms import from_int, to_int
from stepwell_affine.loops import for_range
from stepwell_arith.axioms import PREDICATES, compare, constant
from stepwell_arith.elementary import axioms as elementary
from stepwell_arith.elementary import constants
from stepwell_arith.operators import convert
from stepwell_arith.types import F32, F64, I64, NUMBERS, with_lanes
from stepwell_mem import axioms as mem

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

AXIOMS = {axiom.name.removeprefix("arith."): axiom for axiom in axioms_in(elementary)}
FUNCTIONS = [name for name in AXIOMS if name not in ("ipow", "pow_halves")]
LANES = {F32: 16, F64: 8}
WIDER = {F32: np.float64, F64: np.longdouble}
TIGHTER = dict.fromkeys(["exp", "exp2", "log", "pow", "cbrt"], 1.0) | {"rem": 1e-9}
IN_MPMATH = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "pow": mpmath.power,
    "rem": lambda x, y: mpmath.sign(x) * mpmath.fmod(abs(x), abs(y)),
}

each_function = pytest.mark.parametrize("name", FUNCTIONS)
each_float = pytest.mark.parametrize("type", [F32, F64], ids=str)


def arity(name):
    return 2 if name == "ipow" else AXIOMS[name].evaluate.nin


def mapping(name, type, lanes):
    return mapping_of(AXIOMS[name], arity(name), type, lanes)


def mapping_of(function, arity, type, lanes):
    """main(out, *operands), on arrays whose length is a multiple of the lanes."""

    def build(out, length, *arrays):
        def body(i):
            at = [mem.lea(pointer, to_int(i)) for pointer in (out, *arrays[::2])]
            operands = [mem.load(pointer, type=with_lanes(type, lanes)) for pointer in at[1:]]
            mem.store.emit(at[0], function(*operands))

        for_range(0, from_int(length), body, step=lanes or 1)

    count = 1 + arity
    types, takes = [mem.PointerType(type), I64] * count, ((type.dtype.name, (None,)),) * count
    return Module((build_function("main", types, build, takes=takes, gives=()),))


@functools.cache
def compiled(name, type, lanes):
    return Compiler(verifies=True).compile(mapping(name, type, lanes))


def native(name, type, *operands, lanes=None):
    operands = np.broadcast_arrays(*(np.array(x, type.dtype, ndmin=1) for x in operands))
    length = len(operands[0])
    padded = [np.resize(x, length + -length % (lanes or 1)) for x in operands]
    out = np.empty_like(padded[0])
    compiled(name, type, lanes)(out, *padded)
    return out[:length]


def special_values(type):
    info = np.finfo(type.dtype)
    ends = [info.max, info.tiny, info.smallest_subnormal, 2 / info.eps - 1, 2 / info.eps]
    values = np.array([0, 0.5, 1, 1.5, 2, 3, 10, np.inf, np.nan, *ends], type.dtype)
    return np.concatenate([values, -values])


def around_thresholds(type):
    """The floats next to where a function overflows, underflows, cancels or changes method."""
    info = np.finfo(type.dtype)
    exponents = np.array([info.maxexp, info.maxexp + 1, info.minexp, info.minexp - info.nmant - 1])
    quarter_turns = np.pi / 2 * np.array([1, 2, 3, 4, 29, 161, 9206271])
    others = [0.5, 1, 0.5**0.5, 2**0.5, np.log(2) / 2, 0.8 * np.log(2), 2**15, 2**30]
    centres = np.concatenate([exponents, exponents * np.log(2), quarter_turns, others])
    bits = centres.astype(type.dtype).view(f"i{type.bits // 8}")
    near = (bits[:, None] + np.arange(-8, 9, dtype=bits.dtype)).ravel().view(type.dtype)
    return np.concatenate([near, -near])


def random_values(type, count, rng):
    signs = rng.choice([-1, 1], count)
    groups = [
        rng.integers(0, 256, count * type.bits // 8, np.uint8).view(type.dtype) * 1,
        *(rng.uniform(-size, size, count) for size in (1, 2, 8, 100, 800)),
        signs * 2 ** rng.uniform(-60, 60, count),
        signs * (1 + rng.permutation(signs) * 2 ** rng.uniform(-54, 0, count)),
    ]
    return np.concatenate(groups).astype(type.dtype)


def random_operands(name, type, count):
    rng = np.random.default_rng(0)
    operands = [random_values(type, count, rng) for _ in range(arity(name))]
    if name != "pow":
        return operands
    x, y = operands
    spread = rng.uniform(-1.2, 1.02, len(x)) * np.finfo(type.dtype).maxexp / np.log2(abs(x))
    bases, exponents = [x, x, abs(x)], [y, np.rint(spread), spread]
    return [np.concatenate(parts).astype(type.dtype) for parts in (bases, exponents)]


def all_operands(name, type, count):
    grids = np.meshgrid(*[special_values(type)] * arity(name))
    parts = zip(grids, random_operands(name, type, count), strict=True)
    return [np.concatenate([grid.ravel(), around_thresholds(type), rest]) for grid, rest in parts]


def ulp_errors(found, exact):
    """Infinite where a NaN, an infinity or a sign is wrong."""
    info, rounded = np.finfo(found.dtype), exact.astype(found.dtype)
    exponents = np.frexp(np.maximum(abs(exact), info.tiny))[1]
    errors = np.ldexp(abs(found - exact), info.nmant + 1 - exponents)
    errors = np.where(np.isfinite(rounded), errors, np.where(found == rounded, 0, np.inf))
    errors = np.where(np.isnan(found) | (np.signbit(found) != np.signbit(rounded)), np.inf, errors)
    return np.where(np.isnan(found) & np.isnan(rounded), 0, errors)


def assert_same_bits(expected, found):
    np.testing.assert_array_equal(found, expected, strict=True)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@each_float
@each_function
def test_error_over_the_whole_range(name, type):
    if np.finfo(WIDER[type]).nmant < np.finfo(type.dtype).nmant + 10:
        pytest.skip("this platform has no wider float")
    operands = all_operands(name, type, 8000)
    found = native(name, type, *operands, lanes=LANES[type])
    errors = ulp_errors(found, AXIOMS[name].evaluate(*(x.astype(WIDER[type]) for x in operands)))
    worst = errors.argmax()
    assert errors[worst] < TIGHTER.get(name, 2.0), [x[worst] for x in (*operands, found)]


def through_lanes(type, build, *operands):
    module, length = mapping_of(build, len(operands), type, 4), len(operands[0]) // 4 * 4
    out = np.empty(length, type.dtype)
    Compiler(verifies=True).compile(module)(out, *(x[:length] for x in operands))
    return module, out


@each_float
@pytest.mark.parametrize("exponent", [-1.5, -0.5, 0.5, 1.5])
def test_half_powers_take_a_root(exponent, type):
    (x,) = all_operands("exp", type, 8000)
    module, found = through_lanes(
        type, lambda v: elementary.power(v, constant(exponent, v.type)), x
    )
    assert testing.count(module, "arith.pow") == 0
    exact = np.power(x[: len(found)].astype(WIDER[type]), np.full(len(found), exponent))
    assert ulp_errors(found, exact).max() < 2


@each_float
@pytest.mark.parametrize("predicate", ["lt", "le", "gt", "ge"])
@pytest.mark.parametrize("limit", [2.0, 0.1])
def test_a_length_compares_as_its_root_would(limit, predicate, type):
    angles = np.linspace(0, 7, 4000)
    near = [(limit * each(angles)).astype(type.dtype) for each in (np.cos, np.sin)]
    x, y = map(np.concatenate, zip(all_operands("hypot", type, 50), near, strict=True))

    def build(a, b):
        holds = compare(elementary.hypot(a, b), constant(limit, a.type), predicate=predicate)
        return convert(holds, type)

    module, found = through_lanes(type, build, x, y)
    assert testing.count(module, "arith.hypot") == 0
    expected = PREDICATES[predicate](native("hypot", type, x, y), type.dtype.type(limit))
    np.testing.assert_array_equal(found, expected[: len(found)])


def assert_near_mpmath(name, *operands):
    reference = IN_MPMATH.get(name) or getattr(mpmath, name)
    with mpmath.workprec(120):
        for found, *point in zip(native(name, F64, *operands), *operands, strict=True):
            error = abs(float(found) - reference(*map(mpmath.mpf, point)))
            assert error < TIGHTER.get(name, 2.0) * mpmath.mpf(np.spacing(abs(found))), point


@each_function
def test_float64_against_mpmath(name):
    operands = random_operands(name, F64, 30)
    expected = AXIOMS[name].evaluate(*operands)
    ordinary = np.isfinite([expected, *operands]).all(axis=0) & (expected != 0)
    assert_near_mpmath(name, *(x[ordinary] for x in operands))


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_nearest_to_whole_quarter_turns(name):
    """Continued fractions give the float of each binade where the reduction cancels most."""
    angles = []
    for exponent in [*range(-52, 0), *range(0, 972, 7), 797]:
        rest, (older, newer) = Fraction(2) ** exponent / constants.HALF_PI % 1, (0, 1)
        while (following := older + int(1 / rest) * newer) < 2**53:
            rest, older, newer = 1 / rest % 1, newer, following
        angles.append(np.ldexp(float(newer), exponent))
    assert_near_mpmath(name, angles)


@each_float
@each_function
def test_a_lane_does_not_depend_on_its_neighbours(name, type):
    operands = all_operands(name, type, 500)
    order = np.random.default_rng(1).permutation(len(operands[0]))
    for given in (operands, [x[order] for x in operands]):
        assert_same_bits(native(name, type, *given), native(name, type, *given, lanes=LANES[type]))


@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.parametrize("name", ["sin", "pow"])
def test_odd_lane_counts(name, lanes):
    operands = all_operands(name, F32, 50)
    assert_same_bits(native(name, F32, *operands), native(name, F32, *operands, lanes=lanes))


@pytest.mark.parametrize(("type", "lanes"), [(F32, 2), (F64, None)], ids=str)
@each_function
def test_interp_runs_the_routines_to_the_same_bits(name, type, lanes):
    module = testing.round_trip(testing.lower(mapping(name, type, lanes), "arith.expand_math"))
    assert testing.count(module, AXIOMS[name].name) == 0
    x = np.array([0.3, 1.7, -0.0, -1e30, np.inf, 1e-40], type.dtype)
    operands, out = [x, np.roll(x, 1)][: arity(name)], np.empty_like(x)
    testing.run(module, out, *operands)
    assert_same_bits(native(name, type, *operands), out)


@each_float
def test_exact_powers(type):
    info, rng = np.finfo(type.dtype), np.random.default_rng(2)
    cases = [(x, y, x**y) for x in range(-40, 41) for y in range(60) if abs(x**y) < 2 / info.eps]
    cases += [(x * x, half / 2, x**half) for x in range(200) for half in (1, 3)]
    x, y, expected = np.array(cases, type.dtype).T
    assert_same_bits(expected, native("pow", type, x, y))
    x = np.concatenate([special_values(type), random_values(type, 5000, rng)])
    assert_same_bits(x, native("pow", type, x, 1))
    assert_same_bits(np.ones_like(x), native("pow", type, x, 0))


@each_float
def test_powers_of_two_and_ten_are_exact(type):
    info = np.finfo(type.dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(type.dtype.type(1), exponents)
    assert (native("exp2", type, exponents) == powers).all()
    assert (native("pow", type, 2, exponents) == powers).all()
    assert (native("log2", type, powers) == exponents).all()
    exponents = range(-37, 39) if type is F32 else range(-307, 309)
    assert (native("log10", type, [float(f"1e{n}") for n in exponents]) == exponents).all()


@each_float
def test_exact_roots(type):
    roots = np.arange(-255, 256)
    assert (native("cbrt", type, roots**3) == roots).all()
    for size in (1, 2.0**100, 2.0**-140):
        sides = np.array([[3, 5, 8], [4, 12, 15], [5, 13, 17]]) * size
        assert (native("hypot", type, *sides[:2]) == sides[2]).all()


@each_float
@pytest.mark.parametrize(
    ("name", "operands", "expected"),
    [
        *[(name, [0], 1) for name in ("exp", "cos", "cosh")],
        *[(name, [1], 0) for name in ("log", "acos", "acosh")],
        ("tanh", [np.inf], 1),
        ("expm1", [-np.inf], -1),
        ("sin", [np.pi / 2], 1),
        ("cos", [np.pi], -1),
        ("asin", [1], np.pi / 2),
        ("acos", [0], np.pi / 2),
        ("acos", [-1], np.pi),
        ("atan", [1], np.pi / 4),
        ("atan", [np.inf], np.pi / 2),
        ("atan2", [0, -1], np.pi),
        ("atan2", [1, 0], np.pi / 2),
        ("atan2", [np.inf, np.inf], np.pi / 4),
        ("atan2", [np.inf, -np.inf], 3 * np.pi / 4),
    ],
)
def test_landmarks_are_correctly_rounded(name, operands, expected, type):
    assert native(name, type, *operands) == type.dtype.type(expected)


@pytest.mark.parametrize("lanes", [None, 4])
@pytest.mark.parametrize("type", [t for t in NUMBERS if t.kind != "f"], ids=str)
def test_integer_power_wraps(type, lanes):
    values = np.array([*type.limits, *range(max(type.limits[0], -3), 9), 63, 64, 101], type.dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(values, values))
    testing.assert_same(np.power(x, np.maximum(y, 0)), native("ipow", type, x, y, lanes=lanes))


def test_constants():
    with mpmath.workprec(1500):
        exact = {"LN2": mpmath.log(2), "LN10": mpmath.log(10), "HALF_PI": mpmath.pi / 2}
        for name, value in exact.items():
            found = getattr(constants, name)
            assert abs(found.numerator / value / found.denominator - 1) < mpmath.mpf(2) ** -1300
