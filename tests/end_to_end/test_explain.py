"""`explain` says what became of each line, and why."""

import numpy as np
import pytest

import stepwell

FIRST_LINE = 11


def model(x, weights, steps):
    scale = np.exp(weights)
    y = x * scale
    z = y + 1
    order = np.sort(z[0])
    for i in range(1, steps):
        order[i] += order[i - 1]
    for i in range(len(x)):
        x[i, 0] = x[i, 1]
    return z, order, x.T.copy()


@pytest.fixture(scope="module")
def said():
    assert model.__code__.co_firstlineno == FIRST_LINE
    text = repr(stepwell.jit(model).explain(np.ones((900, 800)), np.ones(800), 5))
    return [line.partition("test_explain.py:")[2] for line in text.splitlines() if line[0] != " "]


@pytest.mark.parametrize(
    "expected",
    [
        "12: not inlined where it is read, as each element is read many times",
        "12: kernel over 800",
        "13,14: fused kernel over 900 x 800",
        "15: library call to numpy.sort",
        "16: loop in order, as a trip may use an element that another trip writes",
        "20: copy over 800 x 900, by the transpose pattern",
    ],
)
def test_each_line_is_accounted_for(said, expected):
    assert any(line.startswith(expected) for line in said), said


def test_what_a_kernel_lacks_has_a_reason(said):
    (line,) = [line for line in said if line.startswith("18")]
    assert "no lanes (its elements are too few or lie too far apart)" in line
    assert "one thread (too little work" in line


def test_lines_come_in_the_order_of_the_source(said):
    numbers = [int(line[:2]) for line in said]
    assert numbers == sorted(numbers)


def test_threads_that_no_decision_shows_are_reported():
    def tally(keys):
        return np.bincount(keys)

    text = repr(stepwell.jit(tally).explain(np.ones(1 << 20, np.int64)))
    assert "with a copy for each thread" in text and "loop in order" not in text
    assert "by the split pattern, in chunks that threads may share" in text
