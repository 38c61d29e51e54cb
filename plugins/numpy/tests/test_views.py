"""Slices, reshapes and other views: what they hold, what they share, and writes through them."""

import itertools

import numpy as np
import pytest

import stepwell
from stepwell_numpy.snippets import assert_cases_match, compiling, function_from, modes, scheduled
from stepwell_numpy.testing import assert_matches

GIVEN = {
    "v": np.arange(37.0),
    "x": np.arange(24.0).reshape(4, 6),
    "f": np.asfortranarray(np.arange(24.0).reshape(4, 6)),
    "t": np.arange(24).reshape(2, 3, 4),
    "s": np.arange(121.0).reshape(11, 11),
    "g": np.arange(96.0).reshape(8, 12)[::2, ::-2],
    "u": np.arange(6, dtype="u1"),
    "one": np.arange(3.0).reshape(1, 3, 1),
    "e": np.zeros((0, 3)),
    "z": np.array(2.0),
    "n": 2,
    "h": 1.5,
    "k": np.int8(-2),
    "big": 2**63 - 1,
}


@pytest.mark.parametrize("mode", modes("general", "careful"))
@pytest.mark.parametrize("key", ["i:j:k", "i::k", "i:j", "i:j:-2"])
def test_slices_with_bounds_known_at_run_time(key, mode):
    compiled = scheduled(function_from("vijk", f"v[{key}] += 100\nreturn v[{key}] * 2, v[{key}]"))
    ends, steps = [-(2**63), -8, -7, -1, 0, 1, 6, 7, 9, 2**63 - 1], [1, 3, -1, -2, 0, 2**62]
    with compiling(mode):
        for size, i, j, k in itertools.product(
            [7, 0, 1], ends, ends, steps[: 6 * ("k" in key) or 1]
        ):
            assert_matches(compiled, np.arange(size * 1.0), i, j, k)


@pytest.mark.parametrize("mode", modes("constant", "general"))
def test_indexing(mode):
    cases = """
        x[1], x[-1, 2], x[:, n], x[k], x[..., 1], x[1, 2, ...], x[None, ..., None], x[()], x[...]
        z[()], z[...], z[None], x[1:3, ::-2], x[9:], x[3:1], x[-9:2], v[10**30 :: -(10**30)]
        v[::big], v[n::big], v[:: -big - 1], v[u[3] : u[5]], v[k:], v[t[0, 0, 2] :: 5], v[True:]
        x[::big], x[:, ::big].T + 1, x[::big].ravel(), v[::-1][::-3][1:], g[1:, ::-1], f[n][k]
        x[np.array(1)], x[np.array(1), 2], f[np.array(1), None], t.T[np.array(1)], v[np.array(3) :]
        v[: np.uint64(2**63)], v[u.astype("u8")[1] - np.uint64(2) :]
        x[4]
        x[0, -7]
        x[n + 2]
        x[big]
        x[10**30]
        x[0, 0, 0]
        x[..., ...]
        x[h]
        x[h:]
        x[::0]
        x["a"]
        e[0]
        z[0]
        z[:]
        x[9, h:]
    """
    assert_cases_match(cases, GIVEN, mode)


@pytest.mark.parametrize("mode", modes("general"))
def test_writes(mode):
    cases = """
        x[1] = 5; x[:, n] = v[:4]; x[k, k] = h; x[..., None][0] = [[1]]; z[()] = 3; z[...] += 1; x
        x[0] = x[None, None, 1]; x[1, 1] = z; x[2] = range(6); x[:2, :2] = [[1, h], [n, z]]; x
        t[0] = h; t[1, 1, 1] = -2.7; u[:] = t[0, 0, 0]; u[1] = True; u[2:] = v[:4]; t
        x[0, 0] = 1; x[9, 0] = 2; x[1, 1] = 3; x
        x[0] = v; x
        x[0] = x[:2]; x
        x[0, 0] = v[:1]; x
        x[0, 0] = [1]; x
        x[0, 0, ...] = v[:1]; x
        x[0, :1] = [[1]]; x
        t[0, 0, 0] = [1]; t
        u[0] = 256; u
        u[0] = -n; u
        u[:] = k; u
        u[0] = k; u
        u[:2] = [300, 1]; u
        u[:0] = 300; u
        u[0] = h * 1000; u
        t[0, 0, 0] = np.nan; t
        t[0, 0, 0] = v[1] / v[0]; t
        t[0, 0] = h * np.inf; t
        np.broadcast_to(v, (2, 37))[0] = 1; v
        y = np.broadcast_to(v, (2, 37)); y += 1; v
        x.fill(h); t[0].fill(z); u.fill(k); x
        x.fill(v[:6]); x
        x.fill([1]); x
        x.T[1] = 7; x.ravel()[::5] = -1; x.reshape(3, 8)[1, 2:] *= 2; np.flip(x)[0, 0] = 9; x
        f.ravel()[0] = 9; f.reshape(-1)[1] = 9; f.T.ravel()[2] = 9; f.reshape(2, 2, 6)[1] += 1; f
        g.ravel()[0] = 9; g.reshape(2, 2, 3, 2)[1, :, 1] = 9; g.flatten()[1] = 9; g
        y = x + 1; w = y[1:3].reshape(-1); w[2:9] = 0; y.T[0] += w[:4]; y, w
        y = v * 2; v[:] = 0; w = v + y; v[3] = 1; y, w
        y = x[0, 0]; w = x[0]; x += 1; y, w + 0
    """
    assert_cases_match(cases, GIVEN, mode)


@pytest.mark.parametrize("mode", modes("constant", "general"))
def test_the_right_side_is_read_first(mode):
    cases = """
        v[1:] = v[:-1]; v
        v[:-1] += v[1:]; v
        v[n:] -= v[:-n]; v
        v[:] = v[::-1]; v
        v -= v[3]; v
        v -= v[3:4]; v
        v[1:-1] = v[2:] + v[:-2]; v
        s += s.T; s
        s[...] = s.T; s
        s -= s[4]; s
        s /= s[:, 4:5] + 1; s
        s[0] += s[:, 0]; s
        s[1:, 1:] = s[:-1, :-1]; s
        s.ravel()[5:16] += s[0]; s
        s -= s.max(axis=0); s
        s[:] = s @ s; s
        s[0], s[1] = s[1], s[0]; s
    """
    assert_cases_match(cases, GIVEN, mode)


@pytest.mark.parametrize("mode", modes("constant", "general"))
def test_reshaping_gives_a_view_where_numpy_does(mode):
    sources = ["x", "f", "g", "x[:, ::2]", "x[:, :3]", "x[::-1]", "f[:1]", "f[:, :1]", "t.T"]
    sources += ["t[:, :1]", "t[:, :, ::-1]", "np.broadcast_to(u, (2, 6))", "x[::-1, ::-1]"]
    forms = ["{}.ravel()", "{}.reshape(-1)", "{}.reshape(2, -1)", "{}.reshape(-1, 1, n)"]
    cases = [form.format(source) for source in sources for form in forms]
    cases += [f"{source}.flatten()" for source in sources[:3]]
    assert_cases_match(cases, GIVEN, mode)


@pytest.mark.parametrize("mode", modes("general"))
def test_shapes(mode):
    cases = """
        t.T, t.mT, t.transpose(1, 0, 2), t.transpose((2, 0, -2)), t.transpose(), t.transpose(None)
        np.permute_dims(t, [0, 2, 1]), v.transpose(0), z.T, np.transpose([[1, 2]]), k.T, x.real
        t.swapaxes(0, -1), t.swapaxes(1, 1), np.moveaxis(t, 0, n), np.moveaxis(t, (0, 1), (2, 0))
        np.expand_dims(x, 1), np.expand_dims(x, (0, -1))
        np.expand_dims(h, 0), np.expand_dims(z, ())
        one.squeeze(), one.squeeze(0), np.squeeze(one, (0, 2)), x.squeeze(), np.squeeze(h)
        z.squeeze(0), k.squeeze(), np.squeeze(k, 0), x[:1, :1].squeeze(), x.squeeze(())
        np.flip(t), np.flip(t, 1), np.flip(t, (0, -1)), np.flip(z), np.flip(k), np.flip([1, 2])
        np.broadcast_to(u, (n, 6)), np.broadcast_to(h, 3), np.broadcast_to(one, (2, 3, 0))
        z.reshape(1, 1), z.ravel(), x[:1, :1].reshape(()), k.reshape(1), k.ravel(), k.flatten()
        k.reshape(()), k.transpose(), np.transpose(k), np.reshape(h, ()), np.reshape(k, ())
        e.reshape(3, 0), e.reshape(-1, 5), e.ravel(), e.T.reshape(0, 7), np.reshape(x, (6, -7))
        x.reshape([n, 12]), x.reshape(t.shape), x.reshape(u[3], -1), np.ravel([[1], [n]])
        t.shape, t.size, t.ndim, t.dtype, t.itemsize, np.shape(h), np.size(x, 1), np.ndim([[1]])
        k.shape, k.size, k.ndim, np.size([1, 2]), len(x), np.size(t, (0, 2))
        x.reshape(t[0, 0, 0] - 1, 3) + 1, x.reshape(t[0, 0, 2], -1) + 1, x.reshape(-t[0, 0, 1], -1)
        x.reshape(5, 5)
        x.reshape(-1, 5)
        x.reshape(-1, -1)
        x.reshape(h)
        x.reshape(True, 24)
        x.reshape()
        x.reshape(u[2:5]), np.zeros(t[0, 0, 1:])
        e.reshape(0, -1)
        t.transpose(0, 1)
        t.transpose(0, 1, 1)
        t.transpose(0, 1, 3)
        t.swapaxes(0, 3)
        v.mT
        np.moveaxis(t, (0, 1), 2)
        np.expand_dims(x, 4)
        one.squeeze(1)
        one.squeeze([0])
        np.flip(x, 2)
        np.broadcast_to(x, 6)
        np.broadcast_to(x, (4, 1))
        np.broadcast_to(u, (-1, 6))
    """
    assert_cases_match(cases, GIVEN, mode)


@pytest.mark.parametrize(
    "case",
    [
        *["x.astype('g')", "np.roots(x)"],
        *["np.add(x, x, where=x > 0)"],
        *["np.array(['a'])", "x.astype(str)", "x.astype('>f8')"],
        *["np.full(3, None)", "np.array([10**30])"],
    ],
)
def test_what_is_not_supported_is_refused_at_its_line(case):
    with pytest.raises(stepwell.CompileError) as caught:
        stepwell.jit(function_from("x", f"return {case}"))(np.eye(2))
    assert caught.value.location.line == 2


def test_a_strided_array_may_have_an_extent_that_equals_that_of_a_dense_one():
    given = {"dense": np.ones(5), "strided": np.arange(10.0)[::2]}
    assert_cases_match("dense + strided, strided - dense", given, "general")


@pytest.mark.parametrize("flatten", [np.ravel, lambda x: x.reshape(-1), np.ascontiguousarray])
def test_a_write_that_hangs_on_a_guessed_memory_order_is_refused(flatten):
    def turned(x, trips):
        for _ in range(trips):
            x = x.T + 1
        return x + 0

    def written(x, trips):
        x = turned(x, trips)
        flatten(x)[1] = 0
        return x

    x = np.arange(9.0).reshape(3, 3)
    with pytest.raises(stepwell.CompileError, match="cannot be tracked"):
        stepwell.jit(written)(x, 1)
    for trips in range(3):
        assert_matches(lambda x, trips: flatten(turned(x, trips)) * 2, x, trips)


def test_an_argument_that_gives_an_extent_is_constant_until_it_changes():
    split = stepwell.jit(lambda x, parts: x.reshape(parts, -1).sum(axis=0))
    assert "?" not in split.ir(np.arange(24.0), 2)
    for parts in (2, 3, 4, 6, 2):
        assert_matches(split, np.arange(24.0), parts)
    assert split.compile_count == 2


def test_reshaping_in_fortran_order():
    cases = """
        x.ravel('F'), x.T.ravel('F'), x.flatten('F'), x.reshape(3, 2, order='F'), x.T.flatten('C')
        np.reshape(x.T, (2, -1), 'F'), np.ravel(x[:, :1], order='F'), np.matrix_transpose(x)
        x.flat[[4, 1]], np.broadcast_arrays(x, x[0]), x.nbytes, np.indices((2, 3), float)
        x.T.flat[::4] = 7; x
        np.put(x, [0, 5], 9); np.putmask(x, x < 3, [1, 2]); x
    """
    assert_cases_match(cases, {"x": np.arange(6.0).reshape(2, 3)})


def test_other_forms_are_left_to_numpy():
    assert_cases_match(
        ["np.packbits(x > 0)", "np.full(3, None, float)"], {"x": np.array([[1.0, 2.0], [4.0, 3.0]])}
    )


def test_an_argument_that_one_loop_has_written_is_not_reused_by_the_next():
    def replaced(b, n):
        for _ in range(n):
            b += 1
        for _ in range(n + 3):
            b = b * 0.5
        return b

    assert_matches(replaced, np.arange(4.0), 2)
