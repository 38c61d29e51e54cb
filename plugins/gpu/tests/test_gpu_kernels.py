"""Each pattern against NumPy, on extents at the edges of its tiles, warps and runs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwell
from stepwell import IRError, testing
from stepwell_affine.loops import reduce_over
from stepwell_arith import axioms as arith
from stepwell_arith.types import I64
from stepwell_buffer.axioms import BufferType, allocate, for_each
from stepwell_gpu.testing import BACKEND, assemble, watching
from stepwell_numpy.snippets import compiling, function_from
from stepwell_numpy.testing import assert_matches

EXTENTS = st.sampled_from([1, 2, 3, 16, 17, 31, 33, 64, 65, 130, 257])
few = settings(max_examples=max(settings().max_examples // 8, 1))


def data(shape, dtype=np.int64, seed=0):
    """Small integers, so that every order of summing gives the same."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def check(body, *args, mode="constant", tolerance=0.0):
    """Compare with NumPy. Gives the patterns that were chosen, and what stayed on the host."""
    function = function_from("abcd"[: len(args)], body if "return" in body else f"return {body}")
    compiled = stepwell.jit(function, backend=BACKEND)
    compiled.compiler.verifies = True
    with compiling(mode), watching():
        assert_matches(compiled, *args, tolerance=tolerance)
        module = compiled.compiler.lower(compiled.frontend.translate(*args), "gpu.offload")
    patterns = {op.attrs["expansion"] for op in module.walk() if "expansion" in op.attrs}
    return patterns | {"host" for _ in module.main.attrs["on_host"]}


def code(body, *args):
    text = stepwell.jit(function_from("abcd"[: len(args)], body), backend="cuda").code(*args)
    assert not any(assemble(text, "sm_80").values())
    return text


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "f4", "i8", "c8", "c16"])
def test_element_wise_kernels_load_and_store_wide(dtype):
    a, body = data((5, 103), dtype), "return np.where(a == a[0], a, a * a)"
    assert check(body, a) == {"gpu.map"}
    if a.dtype.kind != "c":
        text = code(body, a)
        assert "st.global.v" in text and ("ld.global.nc.v" in text or dtype == "f2")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_are_exact(dtype):
    info = np.finfo(dtype)
    ends = [0.0, np.inf, np.nan, info.max, info.smallest_subnormal, 3 * info.smallest_subnormal]
    values = np.array([*ends, 0.1, 1.0, 3.0, 6.0, 1e7 + 1, 7e30, 1e-20], dtype)
    values = np.concatenate([values, -values])
    body = "x = np.fmod(a[:, None], a)\nreturn x, np.signbit(x) & (x == 0), a[:, None] % a"
    check(body, values)
    assert "div." not in code("return np.fmod(a, a[::-1])", values)


def test_routines_with_tables_and_calls_run_and_assemble():
    a, body = (
        np.geomspace(1e-3, 1e300, 99),
        "return np.sin(a) + np.tan(a) + np.arctan2(a, 2) + a**0.3",
    )
    check(body, a, tolerance=1e-14)
    code(body, a)


@few
@given(EXTENTS, EXTENTS, st.sampled_from(["constant", "careful"]))
@pytest.mark.parametrize(
    "body",
    [
        "a.sum(axis=1), a.max(axis=0), a.sum()",
        "a.argmax(axis=1), a.argmin(axis=0), a.argmax(), (a > 3).any(axis=0)",
        "a[:, 0] += a.sum(axis=1)\nreturn a.T @ a[:, 0], a[::2, 1:].sum()",
        "np.cumsum(a, axis=1), np.cumsum(a, axis=0), np.maximum.accumulate(a.ravel())",
        "a -= a.max(1)[:, None]\na *= a.sum(1)[:, None]\nreturn a[:, ::-1] + a.min(1)[:, None]",
        "a[a > 1], a[a[:, 0] > 0], np.nonzero(a[0])[0]",
    ],
)
def test_reductions_and_scans(body, rows, columns, mode):
    check(body, data((rows, columns), np.float32), mode=mode)


@pytest.mark.parametrize("shape", [(3, 40_001), (40_001, 3), (700, 700)])
def test_few_long_reductions_go_in_chunks(shape):
    a = data(shape, np.int32)
    with watching() as work:
        assert check("a.sum(axis=0), a.argmax(axis=1)", a) <= {"gpu.reduce", "gpu.map"}
    assert len(work.launches) >= 2 and work.launches[0][0] > 16


@pytest.mark.parametrize("shape", [(9, 300), (3, 5, 1024), (300, 33)])
def test_a_softmax_over_rows_is_one_launch(shape):
    body = "e = np.exp(a - a.max(-1, keepdims=True))\nreturn e / e.sum(-1, keepdims=True)"
    with watching() as work:
        check(body, data(shape, np.float32), tolerance=1e-6)
    assert len(work.launches) == 1


def test_float_sums_are_as_accurate_as_numpys():
    a = np.full(3_000_001, 0.1, np.float32)
    found = stepwell.jit(lambda a: a.sum(), backend=BACKEND)(a)
    assert abs(found / a.sum(dtype=np.float64) - 1) < 3e-7


@few
@given(EXTENTS, EXTENTS, EXTENTS, st.sampled_from(["constant", "careful"]))
@pytest.mark.parametrize(
    "body",
    [
        "np.maximum(a @ b + b[0], 0)",
        "(a[:, :, None] + b).min(axis=1), abs(a).T @ a",
        "c = np.ones((len(a), b.shape[1]), a.dtype)\nc[::-1] -= a @ b\nreturn c",
    ],
)
def test_contractions(body, n, k, m, mode):
    check(body, data((n, k), np.float32), data((k, m), np.float32, 1), mode=mode)


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("np.maximum(a @ b + 1, 0)", "f8"),
        ("a @ b", "c16"),
        ("a @ b", "i1"),
        ("a @ b", "?"),
        ("a.reshape(-1, 40) @ b[0]", "f4"),
        ("np.einsum('xik,xkj->ji', a, b)", "i4"),
        ("((a[0, :, :, None] - b[1]) ** 2).argmin(axis=1)", "f4"),
    ],
)
def test_products_in_any_semiring_are_one_tiled_kernel(body, dtype):
    a, b = data((2, 70, 40), dtype), data((2, 40, 19), dtype, 1)
    assert check(body, a, b) == {"gpu.contraction"}
    assert "ld.shared" in code(f"return {body}", a, b)


def test_a_large_product_has_larger_tiles():
    a = data((1450, 17), np.float32)
    assert "tile=[8, 8]" in stepwell.jit(lambda a: a @ a.T, backend="cuda").ir(
        a, after="schedule.decide"
    )
    check("a @ a.T", a)


@pytest.mark.parametrize(
    ("body", "pattern"),
    [
        ("np.cumsum(a)", "gpu.scan"),
        ("np.cumsum(a.reshape(3, -1) * 0.5, axis=1)", "gpu.scan"),
        (
            "np.logical_and.accumulate(a > -4), np.minimum.accumulate(a - np.arange(len(a)))",
            "gpu.scan",
        ),
        ("a[a > 2], np.nonzero(a.reshape(3, -1))", "gpu.scan"),
        ("a[a > 2] = np.arange((a > 2).sum())\nreturn a", "gpu.scan"),
        ("np.cumprod(a.reshape(-1, 3), axis=1)", "gpu.map"),
        ("np.bincount(abs(a), a * 0.5)", "gpu.map"),
        ("np.maximum.at(b, a, np.arange(len(a)))\nreturn b", "gpu.map"),
        ("b[a] = np.arange(len(a))\nreturn b", "gpu.map"),
        (
            "c = np.zeros((9, 5))\nc[a] = np.arange(5.0 * len(a)).reshape(-1, 5)\nreturn c",
            "gpu.map",
        ),
        ("for i in range(len(a)):\n    a[i] = a[i] * 2 if a[i] > 0 else b[3]\nreturn a", "gpu.map"),
    ],
)
def test_scans_and_scatters_leave_the_host(body, pattern):
    chosen = check(body, data(3 * 431), data(9))
    assert pattern in chosen and "host" not in chosen


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(1, len(a)):\n    a[i] = a[i - 1] * 3 % 7 + a[i]",
        "for i in range(len(a)):\n    b[i % 9] = b[i % 9] * 2 + a[i]",
        "for i in range(len(a)):\n    b[i % 9] += b[(i + 1) % 9]",
        "for i in range(len(a)):\n    b[i % 9] += 1\n    a[i] = b[i % 9]",
        "for i in range(len(a) // 2):\n    a[2 * i] += a[i]",
        "s = b[0]\nfor i in range(len(a)):\n    s = s + a[i] if s < 9 else s - 5\n    a[i] = s",
        "s = b[0]\nfor i in range(len(a)):\n    a[i] = s\n    s = s + a[i]",
        "s = 0.0\nc = a * 0.1\nfor i in range(len(a)):\n    s += c[i]\n    c[i] = s * 2\nreturn c",
        "for i in range(len(a)):\n    a[i] = b[a[i] + i // 30]",
    ],
)
def test_a_loop_whose_order_matters_keeps_it(body):
    assert "host" in check(f"{body}\nreturn a", data(300), data(9, seed=1))


def test_loops_down_columns_become_threads_along_rows():
    body = "for j in range(50):\n    for i in range(40):\n        a[i, j] += i - j\nreturn a"
    assert check(body, data((40, 50))) == {"gpu.map"}
    assert "st.global.v2" in code(body, data((40, 50)))


def by_hand(**decisions):
    def main(x):
        sums = allocate(I64, [37])

        def row(i):
            zero = arith.constant(0, I64)
            (sums[i],) = reduce_over([100], [zero], lambda k, s: s + x[i, k], arith.add)

        for_each([37], row, **decisions)
        return sums

    return testing.module_of([BufferType(I64, (37, 100))], main)


@pytest.mark.parametrize("adjacent", ["steps", "points"])
@pytest.mark.parametrize("team", [1, 2, 4, 32, 64, 256])
def test_any_legal_decisions_give_the_same(team, adjacent):
    module = by_hand(expansion="gpu.reduce", team=team, adjacent=adjacent)
    x = data((37, 100))
    assert list(testing.run(module, x, backend=BACKEND)) == list(x.sum(axis=1))


@pytest.mark.parametrize(
    ("decisions", "cause"),
    [
        ({"expansion": "gpu.reduce", "team": 3}, "`team` must be one of"),
        ({"expansion": "gpu.map", "run": 3}, "`run` must be one of"),
        ({"expansion": "gpu.contraction"}, "no axes divide"),
        ({"expansion": "gpu.scan"}, "running sum"),
    ],
)
def test_a_decision_that_does_not_fit_is_refused(decisions, cause):
    with pytest.raises(IRError, match=cause):
        testing.run(by_hand(**decisions), data((37, 100)), backend=BACKEND)
