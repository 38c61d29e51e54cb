"""Control flow, helpers and containers do what they do in Python."""

import collections
import math

import numpy as np
import pytest

import stepwell
from stepwell_numpy.testing import assert_matches

Pair = collections.namedtuple("Pair", "low high")
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def loop_else_and_break(a, n):
    for i in range(len(a)):
        if a[i] > n:
            break
    else:
        return -1
    return i


@program
def return_from_nested_loops(a, n):
    total = 0
    for i in range(n):
        j = 0
        while j < len(a):
            j += 1
            if j == i:
                continue
            total += a[j - 1]
            if total > 20:
                return i, j
    return total


@program
def unbound_after_zero_trips(a, n):
    for i in range(n):
        last = a * i
    return last


@program
def none_then_array(a, n):
    best = None
    for i in range(n):
        best = a + i if best is None else best + a
    return best


@program
def none_is_ruled_out(a, n):
    peak = None
    for i in range(n):
        if peak is None:
            peak = a * 0
        peak = np.maximum(peak, a - i)
    return peak if peak is None else np.sqrt(peak)


@program
def none_in_arithmetic(a, n):
    x = 1.5 if n else None
    return x + 1


def make_scaler(a, n):
    gain = 2

    def scaler(x):
        return x * gain

    if n > 1:
        gain = a.sum()
        return scaler
    return scaler


@program
def closure_outlives_its_function(a, n):
    return make_scaler(a, n)(a)


@program
def tuple_that_grows(a, n):
    parts = ()
    for i in range(12):
        parts += (i * n,)
    return parts


@program
def list_is_read_as_it_is_now(a, n):
    items = [n, 0, 0]
    for i, item in enumerate(items):
        items[(i + 1) % 3] = item + 1
    items[:2] = range(2)
    return items, n in items, "k" in {"k": a}


@program
def number_then_array(a, n):
    total = 0
    for _ in range(n):
        total = total + a
    return total


@program
def rotation(a, n):
    b, c = a + 1, a + 2
    for _ in range(n):
        a, b, c = b, c, a
        c += a
    return a


@program
def argument_or_view_of_it(a, n):
    for _ in range(n):
        a = a[1:]
    return a


@program
def argument_or_reversed(a, n):
    return a[::-1] if n > 1 else a if n else a[:]


@program
def unrolls_for_a_tuple(a, n):
    parts, made = (a, a * 2, a * 3), []
    for i in range(3):
        made.append(parts[i] + n)
    return made


@program
def writes_before_an_error_stay(a, n):
    for i in range(n + 2):
        a[i] = -1.0


@program
def closure_sees_later_assignments(a, n):
    def scaled(x, by=2, *rest, shift=0, **named):
        return x * by * gain + shift + len(rest) + len(named)

    gain = 1
    first = scaled(a)
    gain = n
    return first, scaled(a, 3, 4, shift=1, other=2)


@program
def unbound_free_variable(a, n):
    def read():
        return later

    if n:
        later = 1
    return read()


@program
def wrong_arguments(a, n):
    return (lambda x: x)(a, n)


@program
def repeated_keyword(a, n):
    return (lambda x: x)(x=a, **{"x": n})  # noqa: PIE804


@program
def containers(a, n):
    low, *middle, high = list(reversed((a, n, 2, a + 1)))
    table = dict(**{"low": low}, high=high)  # noqa: PIE804
    table["sum"] = sum(middle)
    middle += (3, 4)
    return {key: value + 1 for key, value in table.items()}, middle, Pair(low, high).high


@program
def dict_around_a_loop(a, n):
    state = {"x": a, "steps": 0}
    for _ in range(n):
        state = {"x": state["x"] + 1, "steps": state["steps"] + 1}
    return state


@program
def containers_compare_by_identity_first(a, n):
    return [a, n] == [a, 2], a in (a, n), (n, a) != (9, a + 1), isinstance(n, int | None)


@program
def product_of_extents(a, n):
    return math.prod(a.shape + a.shape, start=n)


@program
def items_updated_in_place(a, n):
    halves = [a[:1], a[1:]]
    for _ in range(n):
        halves[0] += 1.0


@program
def generator_is_lazy(a, n):
    running = (a[i - 1] + n for i in range(1, len(a)))
    n = 10
    for i, value in enumerate(running):
        a[i + 1] = value


@program
def any_stops_early(a, n):
    return any(a[i] >= n for i in range(5)), all(a[i] < n for i in range(5))


@program
def sum_of_a_generator(a, n):
    return sum(a[i] * a[i] for i in range(int(a.sum()) % 3)), sum(
        x for x in (n, None) if x is not None
    )


@program
def failed_assertion(a, n):
    a += 1
    assert n > 1, f"{n} is too small for {a.shape}"
    return a


class TooLarge(ValueError):
    pass


@program
def own_exception(a, n):
    with np.errstate(divide="ignore"):
        if a.sum() > n:
            raise TooLarge(f"more than {n}")


@program
def recursion_on_constants(a, n, depth=3):
    return a + n if depth == 0 else recursion_on_constants(a * 2, n, depth - 1)


@program
def extent_equal_to_a_number(a, n):
    return np.ones(n) + a


class Model:
    gain = 2.0

    def __init__(self):
        self.__bias = 1.0

    @property
    def bias(self):
        return self.__bias

    @staticmethod
    def twice(x):
        return 2 * x

    @classmethod
    def scaled(cls, x):
        return cls.gain * x

    def __call__(self, x):
        return self.twice(self.scaled(x)) + self.bias


MODEL = Model()
MODEL.frame = 1


@program
def methods(a, n):
    return MODEL(a) + n


@pytest.mark.parametrize("function", PROGRAMS)
def test_program(function):
    jitted = stepwell.jit(function)
    for size, n in [(3, 2), (3, 0), (4, 4), (4, 1), (1, 3), (0, 0), (6, 6)]:
        assert_matches(jitted, np.arange(float(size)), n)


def test_an_error_shows_run_time_integers():
    with pytest.raises(TooLarge, match=r"^more than 2$"):
        stepwell.jit(own_exception)(np.ones(3), 2)


def test_kernels_do_not_merge_past_a_branch_that_chooses_among_their_results():
    def chosen(a, n):
        u, v = a + 1, a * 2
        return (u if n else v) + 0

    assert_matches(chosen, np.arange(5.0), 1)


def test_a_loop_whose_every_trip_raises():
    def failing(a, n):
        for i in range(n):
            a[i + len(a)] = 0
        return n

    for n in (0, 2):
        assert_matches(failing, np.ones(2), n)


def test_a_recurrence_in_an_array_that_each_trip_makes():
    def powers(a, half):
        while half >= 1:
            table = np.ones(half, np.int64)
            for i in range(1, half):
                table[i] = table[i - 1] * 3 % 7
            a[:half] *= table
            half >>= 1

    assert_matches(powers, np.arange(8), 8)


def test_scans_whose_extents_change_from_trip_to_trip():
    def costs(a, n):
        found = np.zeros((n, *a.shape))
        for d in range(n):
            found[d, :, d:] = np.pad(a[:, d:], 1).cumsum(0).cumsum(1)[2:, 2:]
        return found

    assert_matches(costs, np.arange(60.0).reshape(6, 10), 3)
