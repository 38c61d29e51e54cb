"""Random loops over elements, rows and columns, large enough to be raised, sunk and turned."""

import random
import re

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell_numpy.snippets import MODES, compiling, function_from, scheduled
from stepwell_numpy.testing import assert_matches

MATRICES, VECTORS = "ABCD", "uvw"  # the last of each is the function's own
TARGETS = [
    {},
    {"vector_bytes": 32, "vector_registers": 16, "narrowest_masked_access": 4},
    {"vector_bytes": 16, "narrowest_masked_access": 16, "l1_cache": 1024, "l2_cache": 4096},
]
RANGES = [
    "n",
    "n",
    "1, n",
    "1, n - 1",
    "n - 1, -1, -1",
    "0, n, 2",
    "3",
    "{outer}",
    "{outer} + 1, n",
]
STATEMENTS = """
{M}[{i}, {j}] = {x}
{M}[{i}, {j}] += {x} * {y}
{M}[{i}, {j}] = min({x} + 1, {y}, {M}[{i}, {j} - 1])
{v}[{i}] += {x}
{v}[{i}] = {v}[{i} - 1] * 3 + {x}
{v}[{x} % n] += {y}
{v}[{i}] = {row} @ {col}
{v}[{i}] = {M}[{i}, :{j}] @ {v}[:{j}]
{v}[{i}] = {v}[{x} & 63]
{v}[{i}] = 100 // int({x})
s += {x}
s = {x}; {M}[{i}, {j}] = s * 2
{M}[{i}] = {row} * 3 - {col}
{M}[{i}] += {M}[{i} - 1] * {x}
{M}[:, {i}] -= {x} * {col}
{M}[{i} + 1:, {i}] = {N}[{i} + 1:, {j}] >> 1
{M}[{i} + 1:, {i}:] -= np.outer({N}[{i} + 1:, {i}], {M}[{i}, {i}:])
{v} += {row}
{v}[:] = {v} * 3 + {col}
{M} += {N} * {x}
D = np.minimum(D, D[:, {i}, None] + D[None, {i}, :])
D = D * 3 + {N}
D = np.roll(D, 1, 0) - np.roll(D, -1, 1)
{M}[1:-1, 1:-1] += {M}[2:, 1:-1] - {M}[:-2, 1:-1] + {N}[1:-1, 2:]
T = {N} * {N} + 1; {M}[1:-1] = T[2:] * 3 - T[:-2] + T[1:-1]
T = np.pad({N} ^ 5, 1); D = T[2:, 2:] * T[:-2, :-2] + T[1:-1, :-2] * T[1:-1, 2:] - T[2:, 1:-1]
w = w * 5 - {v}
on = w < 1000; w[on] = w[on] * 3 + 1
{M}[{i}, 0] = {x}; {v}[{i}] = {M}[{i}, ({j}) % 3]
{M}[{i}, {j}] = {x}; {M}[{i}, {j} // 2] += {y}
{M}[1:, :3] = {N}[:-1, 4:5]; {N}[1:] = D[1:] + D[1:]
{M}[{i}, {j}] = {M}[{i}, {j} - 1] + {x}
{M}[{i}, {j}] = {x} if {i} > k else {y}
{M}[{i}] = np.where({row} != {x}, {M}[{i}], {col})
""".strip().splitlines()
INEXACT = r"@|\} % n|&|>>|\^|int\("
UNFIT = {
    "int64": "$^",
    "float64": INEXACT,
    "float16": INEXACT + r"|min\(|s \+?=",
    "complex128": INEXACT + r"|min|<|\* \{|outer",
    "bool": INEXACT + r"|\* \d|\+ 1[,;]| -=? [^1]|s \+?=",
}
"""For each dtype, the statements that it lacks, or in which it may round otherwise than NumPy."""


def statement(rng, counters, dtype):
    def at():
        return rng.choice([*counters[-2:] * 6, "0", "2", f"{counters[-1]} - 1"])

    def matrix():
        return rng.choice(MATRICES)

    def scalar():
        element = f"{matrix()}[{at()}, {at()}]"
        counter = [at()] * (dtype == "int64")
        return rng.choice([element] * 3 + [f"{rng.choice(VECTORS)}[{at()}]", *counter])

    i, j = rng.choice([counters[-2:], counters[-2:], counters[-2:][::-1]]) * (
        3 - len(counters[-2:])
    )
    names = {"M": matrix(), "N": matrix(), "v": rng.choice(VECTORS), "x": scalar(), "y": scalar()}
    row, col = f"{matrix()}[{at()}]", f"{matrix()}[:, {at()}]"
    fit = [each for each in STATEMENTS if not re.search(UNFIT[dtype], each)]
    text = rng.choice(fit).format(i=i, j=j, row=row, col=col, **names)
    kind = rng.random()
    if kind < 0.15:
        test = "!=" if dtype == "complex128" else ">"
        return [f"if {scalar()} {test} {scalar()}:", f"    {text}"]
    if kind < 0.2 and dtype == "int64":
        halving = ["q, count = int({}) & 63, 0", "while q > 1:", "    q, count = q >> 1, count + 1"]
        return ["\n".join(halving).format(scalar()), f"{names['M']}[{i}, {j}] = count"]
    return [text]


def loop(rng, counters, dtype):
    bounds = rng.choice(RANGES).format(outer=counters[-1] if counters else "k")
    counters, body = [*counters, "ijl"[len(counters)]], []
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        is_nested = rng.random() < [0.5, 0.15, 0][len(counters) - 1]
        body += (loop if is_nested else statement)(rng, counters, dtype)
    lines = [line for each in body for line in each.splitlines()]
    return [f"for {counters[-1]} in range({bounds}):", *(f"    {line}" for line in lines)]


def array(numbers, shape, dtype):
    real, imag = (numbers.integers(-9, 99, shape) for _ in range(2))
    special = {"bool": real > 80, "complex128": real + 1j * imag}
    return special.get(dtype, real).astype(dtype)


def check_program(seed, show=lambda text: None):
    rng = random.Random(seed)
    dtype = rng.choice(["int64"] * 3 + list(UNFIT))
    lines = [f"n, D, w, s = len(u), A + B, u + u, u[0]  # {dtype}"]
    for _ in range(rng.choice([1, 1, 2])):
        lines += loop(rng, [], dtype)
    show(source := "\n".join([*lines, "return D, w, s"]))
    n, numbers = rng.choice([5, 19, 37, 67]), np.random.default_rng(seed)
    args = [*(array(numbers, shape, dtype) for shape in [(n, n)] * 3 + [n] * 2), 3]
    function = function_from("ABCuvk", source)
    with compiling(rng.choice(MODES[:1] + MODES)), np.errstate(all="ignore"):
        assert_matches(scheduled(function, rng.random() < 0.5, **rng.choice(TARGETS)), *args)


@settings(max_examples=settings().max_examples * 2)
@given(st.integers(0, 10**6))
def test_a_random_loop_does_what_numpy_does(seed):
    check_program(seed, print)
