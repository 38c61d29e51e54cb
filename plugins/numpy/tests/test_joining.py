"""Joining, splitting, rolling and padding."""

import re

import numpy as np
import pytest

import stepwell
from stepwell_numpy.snippets import assert_cases_match, function_from, modes, scheduled
from stepwell_numpy.testing import assert_matches

GIVEN = {
    "v": np.arange(21.0) ** 2,
    "m": np.arange(33, dtype=np.float32).reshape(3, 11),
    "f": np.asfortranarray(np.arange(33, dtype=np.int16).reshape(3, 11)),
    "t": np.arange(24, dtype=np.uint8).reshape(2, 3, 4).transpose(1, 2, 0),
    "b": np.arange(5) % 2 == 0,
    "e": np.zeros((0, 11)),
    "z": np.array(2.5),
    "k": 2,
}


@pytest.mark.parametrize("mode", modes("constant"))
def test_joining(mode):
    cases = """
    np.concatenate([v, b, [1, k]]), np.concatenate((m, e, f)), np.concatenate((f, f), -1)
    np.concatenate([t, f], None), np.concatenate([f, f], dtype='f4'), np.concatenate([e, e])
    np.stack([f, f + 1], 1), np.stack([v, -v, v], -1), np.stack([t, t]), np.stack([z, k])
    np.vstack([m, v[:11]]), np.hstack([z, v, k]), np.hstack([f, m]), np.dstack([f, f])
    np.column_stack([v[:3], f]), np.append(f, k), np.append(m, f, 0), np.concatenate(t[:2])
    np.atleast_1d(k), np.atleast_2d(v), np.atleast_3d(f), np.atleast_2d(z, m)
    np.split(v, 3), np.array_split(f, 4, -1), np.split(v, [k, -3, 1, 99]), np.hsplit(v, [1])
    np.vsplit(m, 3), np.dsplit(t, 2)
    np.concatenate([m, v]), np.concatenate([m, e], 1), np.concatenate([z, z]), np.stack([m, e])
    np.concatenate([]), np.concatenate([v], 1), np.concatenate([v], dtype=int)
    np.split(v, 2), np.split(v, 0), np.array_split(v, 0), np.split(v, 1, 1), np.vsplit(v, 1)
    left, right = np.split(v, [k]); right += 1; v
    c = np.concatenate([v]); c[0] = 9; v[1:] = np.concatenate([v[2:], v[:1]]); c
    """
    assert_cases_match(cases, GIVEN, mode)


@pytest.mark.parametrize("mode", modes("constant"))
def test_rolling_and_padding(mode):
    cases = """
    np.roll(v, 1), np.roll(v, -k), np.roll(f, 5), np.roll(t, (1, -9), (0, -1)), np.roll(z, 1)
    np.roll(f, (1, k), 1), np.roll(m, -1, (0, 1)), np.roll(e, k, 0), np.roll(b, 77)
    np.pad(m, 1), np.pad(f, (k, 0), constant_values=(7, k)), np.pad(e, 1), np.pad(z, 1)
    np.pad(f, ((1, 0), (k, 1)), constant_values=((1.5, 2), (3, k))), np.pad(t, [[1], [0], [k]])
    np.pad(b, 1, constant_values=2), np.pad(t, 1, constant_values=-1), np.pad(v, 0)
    np.pad(f, 2, 'edge'), np.pad(m, 2, 'reflect'), np.pad(m, 3, 'symmetric'), np.pad(v, k, 'wrap')
    np.pad(m, (9, 4), 'reflect'), np.pad(m, (4, 9), 'symmetric'), np.pad(f, (7, 1), 'wrap')
    np.pad(m[:1], 2, 'reflect'), np.pad(e, ((0, 0), (1, 1)), 'wrap')
    np.roll(m, 1, 2), np.roll(m, (1, 2, 3), (0, 1)), np.pad(e, 1, 'edge'), np.pad(v, -k)
    np.pad(v, 2**62)
    np.pad(v, 1.0), np.pad(m, (1, 2, 3)), np.pad(f, 1, constant_values=np.nan)
    np.pad(t[0], 1, constant_values=((1, 2), (3, -k))), np.pad(v, 1, 'edge', constant_values=1)
    v[:] = np.roll(v, 1); v
    """
    assert_cases_match(cases, GIVEN, mode)


def test_widths_and_shifts_of_any_size_at_run_time():
    def borders(x, before, after):
        ways = ("constant", "edge", "reflect", "symmetric", "wrap")
        return np.roll(x, before - after), [np.pad(x, (before, after), way) for way in ways]

    compiled, rng = scheduled(borders), np.random.default_rng(0)
    for size, before, after in rng.integers(0, [6, 14, 14], (60, 3)).tolist():
        assert_matches(compiled, np.arange(1.0, size + 1), before, after)


def test_a_stencil_over_rolled_and_padded_arrays_is_one_kernel_in_lanes_and_its_borders():
    def stencil(x):
        return np.roll(x, 1, 1) + np.roll(x, -1, 0) + np.pad(x, 1, "edge")[1:-1, 2:]

    compiled, x = scheduled(stencil), np.ones((40, 300))
    assert compiled.ir(x, after="tensor.fuse").count("tensor.generate") == 1
    assert re.search(r"kernel over 298, \d+ lanes", str(compiled.explain(x)))


@pytest.mark.parametrize(
    "case",
    [
        *["np.stack(row for row in x)", "np.split(x, 2.0)"],
    ],
)
def test_rare_forms_are_refused(case):
    with pytest.raises(stepwell.CompileError):
        stepwell.jit(function_from("x", f"return {case}"))(np.eye(2))


def test_other_forms_are_left_to_numpy():
    assert_cases_match(
        [
            "np.pad(x, 1, 'mean')",
            "np.pad(x, 1, 'reflect', reflect_type='odd')",
            "np.roll(x, 0.5)",
            "np.concatenate([x, 1], None)",
        ],
        {"x": np.array([[1.0, 2.0], [4.0, 3.0]])},
    )
