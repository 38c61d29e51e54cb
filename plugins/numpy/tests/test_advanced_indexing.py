"""Indexing by arrays, lists and masks, and the functions that pick, find and count."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwell
from stepwell_numpy.snippets import assert_cases_match, compiling, function_from, modes, scheduled
from stepwell_numpy.testing import assert_matches

RNG = np.random.default_rng(0)
GIVEN = {
    "v": RNG.permutation(37) - 12.0,
    "w": np.arange(37.0),
    "q": RNG.integers(0, 9, 37),
    "m": RNG.random(37) < 0.5,
    "x": RNG.permutation(24).reshape(4, 6) - 8.0,
    "f": np.asfortranarray(np.arange(24.0).reshape(4, 6)),
    "t": np.arange(120).reshape(4, 6, 5),
    "i": np.array([3, -1, 0, 2, -4]),
    "j": np.array([[1, 0, 1], [-2, 3, 3]]),
    "p": np.array([2, 0, 3, 1]),
    "r": np.array([True, False, True, True]),
    "u": np.arange(6, dtype="u1"),
    "s": np.arange(6, dtype="f4"),
    "none": np.zeros(0, int),
    "e": np.zeros((0, 3)),
    "z": np.array(2.0),
    "locked": np.broadcast_to(np.arange(4.0), 4),
    "n": 2,
    "yes": True,
}


@pytest.mark.parametrize("mode", modes("constant"))
def test_reading(mode):
    cases = """
        v[i], x[i], x[:, i], x[i, i], x[j, 1], x[i[:, None], p], x[[0, -1]], x[(0, 1),], x[range(2)]
        t[i, :, i], t[:, i, i], t[1, :, i], t[:, n, i], t[:, i, ..., i], t[None, i], t[i, None, i]
        t[..., j], t[::-2, j, 1:], f[j.T], f[:, i], t.T[i], v[j.T], x[[]], x[none], x[none, [9]]
        x[[[1]]], x[[n, 1]], x[u[:4]], v[i.astype("u8")], v[i.astype("i1")], x[np.array(1), i]
        v[m], x[x > 0], f[x > 0], x.T[x.T > 0], x[r], x[:, u > 2], t[x > 0], t[r, :, i[:3]]
        v[v > 99], v[q[m]], x[r][:, u > 2]
        t[..., t[0] > 7], x[r, n], x[r, u > 2], x[[True, False, False, True]], v[none > 0], v[m][i]
        x[True], x[yes, 1], x[:, False], z[z > 0], z[z < 0], x[r, None], x[np.ix_(r, i)], e[e > 0]
        x[i + 1]
        x[i - 1]
        x[i, p]
        x[9, none]
        e[i]
        e.T[[3]]
        x[m]
        x[s]
        x[[0.0]]
        x[i, i, i]
        x[r, r]
        z[i]
    """
    assert_cases_match(cases, GIVEN, mode)


@pytest.mark.parametrize("mode", modes("general"))
def test_writing(mode):
    cases = """
        v[i] = w[:5]; x[:, i] = 7; t[i, :, i] = u; f[j, j] = [1, 2, 3]; w[none] = 1; 0
        v[q] += w; x[j] *= 2; t[1, ..., i] -= 1; w[[0, 1]] = [[[5, 6]]]; 0
        x[p] = x; v[q] = v[::-1]; p[p] = p[::-1]; q[q[:5] + 1] = 30; 0
        v[m] = 0; x[x > 0] *= 2; f[r] = u; t[:, u > 2] += 1; m[m] = w[m] > 9; z[z > 0] = 1; 0
        v[m] = np.arange(m.sum()); w[m] = w[m][::-1]; x[r] = f[:3]; f[x > 0] = x.T[x.T > 0]; 0
        a = v[m]; v[m] = w[m]; w[m] = a; a.sum()
        a = v[m] * 2; v[:] = 1; m[::2] = True; a.sum(), a.max()
        a = v[m]; a[0] = 99; v[m] = a; w[m] = u[q[m] % 6]; x[r] = x[r] * f[r, :1]; 0
        k = q * 10**12 * ~m; v[m] = w[k[m]]; w[q[m]] = w[m]; w[k[m]].sum()
        v[1:][m[1:]] = v[:-1][m[1:]]; x[True] = 3; f[False] = 3; u[i] = np.int64(300); 0
        t[r] += 1; t[..., i > 0] *= 2; t[r].sum(axis=0), u[np.where(w < 4)].sum()
        v[none > 0] = 1; w[m] = s[:1]; q[m] = 2.5; x[np.nonzero(f > 9)] = 0; 0
        v[0] = 5; x[i + 1] = 0; 0
        x[i + 1] = v; 0
        v[m] = w; 0
        x[x > 0] = [[1]]; 0
        u[i] = 300; 0
        u[u > 9] = 300; 0
        q[m] += 0.5; 0
        locked[i + 9] = 0; 0
        x[none, 1] = s; 0
    """
    assert_cases_match(cases, GIVEN, mode)


@pytest.mark.parametrize("mode", modes("general"))
def test_reductions_of_selections(mode):
    cases = """
        v[m].sum(), v[m].mean(), v[m].min(), v[m].argmax(), v[m].std(), v[m] @ w[m], len(v[m])
        f[f > 3].sum(), x[r].sum(axis=0), x[r].sum(axis=1).max(), x[:, u > 2].mean(axis=1)
        (v[m] - v[m].mean()).max(), (v[m][:, None] * w[m]).sum(), v[v > 99].sum(), m[m].all()
        (x[x > 0] * x.T[x.T > 0]).sum(), (q[m] // q[m]).sum(), np.ones_like(v[m]).sum()
        v[v > 99].max()
        v[m] + v[~m]
    """
    assert_cases_match(cases, GIVEN, mode, ulps=16)


@pytest.mark.parametrize("mode", modes("constant"))
def test_functions(mode):
    cases = """
        x.take(i), np.take(f, j, 1), np.take(x, n), x.take(n, 0), v.take(r), np.take([1, 2], [])
        x.take(q, 0, mode="wrap"), x.take(i * 3, 1, mode="clip"), e.take([9], 1), z.take([0])
        np.take_along_axis(x[:2], j), np.take_along_axis(f[:, :3], j, 0), np.ix_(i, [], [n])
        np.take_along_axis(f, i, None), np.nonzero(x > 0), f.nonzero(), np.where(m), np.nonzero(e)
        np.flatnonzero(f % 3), np.flatnonzero(z), np.argwhere(x > 0), np.argwhere(m)
        np.select([v > 5, m], [v, -1], 7)
        np.select([f > 3], [f]), np.select([yes], [n]), np.select([u > 1], [s], 0.1)
        np.bincount(q), np.bincount(q, w), np.bincount(q[m], v[m], 20), np.bincount(m)
        np.bincount(none, minlength=n), np.bincount(none, w[:0], 3), np.bincount([]), np.bincount(u)
        np.bincount(q[q > 99], w[q > 99], 2), np.bincount([1, 1], [1, n])
        np.bincount(u.astype("u8")), np.bincount(none, w)
        np.put_along_axis(x[:2], j, 5, 1); 0
        x.take(q, 0)
        e.take(i, 0, mode="wrap")
        x.take(s)
        np.take_along_axis(x, i, 0)
        np.take_along_axis(x, j, 1)
        np.nonzero(z)
        np.where(m, v)
        np.select([v], [v])
        np.select([m], [v, v])
        np.select([u > 1, u > 2], [u, 1])
        np.ix_(j)
        np.bincount(i)
        np.bincount(j)
        np.bincount(v)
        np.bincount(q, s)
        np.bincount(q, minlength=-1)
    """
    assert_cases_match(cases, GIVEN, mode)


@pytest.mark.parametrize("mode", modes("general"))
def test_ufunc_at(mode):
    cases = """
        np.add.at(v, q, w); np.maximum.at(x, (i, i), 3); np.negative.at(f, j); np.add.at(t, 1, 2)
        np.add.at(v, q[m], w[m]); np.multiply.at(x, (..., i), i); np.add.at(f, f > 3, 1); 0
        np.add.at(v, q, v); np.add.at(q, q, 1); np.add.at(w, np.s_[1:], w[:-1]); 0
        np.add.at(u, i, 300); np.add.at(q, i, 1.5); np.subtract.at(s, [0, 0, 1], 1 + 2.0**-30); 0
        np.add.at(x, i + 1, 1); 0
        np.add.at(x, i, v); 0
        np.add.at(x, i); 0
        np.bitwise_or.at(x, none, 1); 0
    """
    assert_cases_match(cases, GIVEN, mode)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f4", "c16"])
def test_elements_of_any_dtype(dtype):
    case = "a[m] = a[m] * b[m]; b[q] = a; np.add.at(a, q, b); a[i], a[m], b[m].sum(), a.nonzero()"
    arrays = {"a": GIVEN["q"].astype(dtype), "b": (GIVEN["w"] % 3).astype(dtype)}
    assert_cases_match(case, GIVEN | arrays)


def test_complex_elements():
    cases = """
        c.take(i), c[c.real > 0].sum(), np.nonzero(c), np.select([m], [c], 1j)
        np.bincount(q, c)
        v[c]
    """
    assert_cases_match(cases, GIVEN | {"c": GIVEN["q"] % 2 + 1j * GIVEN["m"]})


def test_lengths_that_broadcast_or_vanish_at_run_time():
    body = "a[m] = b\na[i, j] += 1\nreturn a[i, j], a[m].sum(), np.bincount(i + 3, j)"
    compiled = scheduled(function_from("ambij", body))
    with compiling("careful"):
        for flags in ([0, 0, 0], [0, 1, 0], [1, 0, 1], [], [1, 1]):
            for i, j in [([0, 2], [1, 1]), ([-3], [0, 1]), ([], [7]), ([], []), ([3, 0], [0, 0])]:
                for rows in (1, 2):
                    a, b = np.arange(6.0).reshape(3, 2), -np.ones((rows, 2))
                    lookups = np.array(i, int), np.array(j, int)
                    assert_matches(compiled, a, np.array(flags, bool), b, *lookups)


def test_selections_across_branches_and_loops():
    def settle(a, b, trips):
        keep = a > 0
        before, total = a[keep] * 2, 0.0
        for trip in range(trips):
            total += before.sum() + b[keep].sum()
            a[keep] = before + trip
            if total > 2000:
                b[keep] = a[keep]
                keep[trip] = False
                before = before[: keep.sum()]
        return total, before

    compiled = stepwell.jit(settle)
    for trips in (0, 1, 4):
        assert_matches(compiled, GIVEN["v"], GIVEN["w"], trips)


def test_arguments_that_overlap():
    compiled = stepwell.jit(function_from("abqm", "a[q] = b\nb[m] = a[m] + 1\na[q[m]] = b[m]"))
    both = np.arange(40.0)
    assert_matches(compiled, both[:37], both[3:], GIVEN["q"], GIVEN["m"])


@pytest.mark.parametrize(
    "body",
    [
        "v[m] = v[m] ** 2 + w[m]",
        "v[m] += 1",
        "v[v > 0] = np.sqrt(v[v > 0]).astype(np.float32)",
        "return (v[m] * w[m]).sum()",
    ],
)
def test_work_under_one_mask_needs_no_memory(body):
    text = stepwell.jit(function_from("vwm", body)).ir(
        *map(GIVEN.get, "vwm"), after="schedule.share"
    )
    assert "alloc" not in text
    assert "check" not in text
    assert text.count("buffer.map") + text.count("affine.reduce") == 1


def test_a_gather_fuses_into_its_reader():
    compiled = stepwell.jit(function_from("vwq", "return w @ v[q]"))
    assert "alloc" not in compiled.ir(*map(GIVEN.get, "vwq"), after="schedule.share")


PARTS = ["i", "j", "p", "[1]", "n", "-1", ":", "::-2", "None", "...", "r", "x > 0", "True", "none"]


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PARTS), min_size=1, max_size=4), st.sampled_from(["t", "t.T"]))
def test_random_keys(parts, array):
    target = f"{array}[{', '.join(parts)},]"
    assert_cases_match(f"a = {target}; {target} = a * 2 + 1; a", GIVEN, "general")


def test_a_masked_update_in_a_tail_of_two():
    def doubled(c, v):
        m = c[:, -1] > 0
        v[m] = v[m] * 2

    assert_matches(scheduled(doubled, True), -np.ones((130, 2)), np.arange(130.0))
