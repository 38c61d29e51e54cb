"""What cannot be compiled is a CompileError at the line marked `# here`, and changes nothing."""

import collections
import inspect
import traceback

import numpy as np
import pytest

import stepwell

PROGRAMS = []
SEEN, ORDERED = {1}, collections.OrderedDict(w=np.ones(3))


def refused(function):
    PROGRAMS.append(function)
    return function


class Switch:
    pass


class Position:
    def __index__(self):
        return 1


class Lookup:
    def __getattribute__(self, name):
        return 1


SWITCH, POSITION, LOOKUP = Switch(), Position(), Lookup()


@refused
def handler(a, n):
    try:  # here
        a += 1
    finally:
        a += 1


@refused
def untracked_alias(a, n):
    b = a + 1
    c = b if a[0] > n else b * 2
    c += 1
    return b + 1  # here


@refused
def list_with_two_names(a, n):
    first = [n]
    second = first if a[0] > 0 else [2]
    first[0] = 7
    return second  # here


@refused
def iterator_used_on_each_trip(a, n):
    pairs = enumerate(a)
    for _ in range(n):
        for _ in pairs:  # here
            pass


def make_adder(x):
    return lambda y: x + y


@refused
def closure_leaves_a_branch(a, n):
    add = make_adder(a * 2) if a[0] > n else make_adder(a * 3)  # here
    return add(a)


@refused
def growing_rank(a, n):
    for _ in range(int(a[0])):  # here
        a = a[None]
    return a


@refused
def item_written_after_it_is_listed(a, n):
    path = []
    while a[0] < 5:
        a += 1
        path.append(a)  # here


@refused
def list_shrinks_while_iterated(a, n):
    items = [x for x in a if x > 0]
    for _ in items:  # here
        items.pop()


@refused
def order_of_a_set(a, n):
    return list({n, 2})  # here


@refused
def caught_outside_its_loop(a, n):
    try:
        while a[0] < 5:
            a[int(a[1])] += 1  # here
    except IndexError:
        pass


@refused
def list_grows_under_enumerate(a, n):
    items = [1]
    for _, item in enumerate(items):  # here
        items.append(item)


@refused
def mutable_set(a, n):
    return 1 in SEEN  # here


@refused
def dict_subclass(a, n):
    return ORDERED["w"] + a  # here


@refused
def own_index(a, n):
    return a[POSITION]  # here


@refused
def own_attributes(a, n):
    return LOOKUP.x  # here


@refused
def own_text(a, n):
    return f"{SWITCH}"  # here


@refused
def own_str(a, n):
    return str(SWITCH)  # here


@refused
def dict_view(a, n):
    return {"a": a}.values()  # here


@refused
def results_that_may_be_one_array(a, n):
    b = a + 1
    return b, b if a[0] > n else a * 2  # here


@refused
def keyword_to_list_method(a, n):
    return [a].pop(index=0)  # here


@refused
def too_many_for_int(a, n):
    return int(n, 2)  # here


@refused
def endless_recursion(a, n):
    return endless_recursion(a, n)  # here


@pytest.mark.parametrize("function", PROGRAMS)
def test_refusal(function):
    lines, first = inspect.getsourcelines(function)
    marked = first + next(at for at, line in enumerate(lines) if line.endswith("# here\n"))
    a = np.ones(3)
    with pytest.raises(stepwell.CompileError) as caught:
        stepwell.jit(function)(a, 2)
    assert caught.value.location[:2] == (__file__, marked)
    assert a.tolist() == [1, 1, 1]


def inner(größe):
    return größe + größe + open(größe)


def outer(a):
    return 1 + inner(a)


def test_the_message_has_a_caret_and_the_callers():
    with pytest.raises(stepwell.CompileError) as caught:
        stepwell.jit(outer)(np.ones(3))
    cause, line, caret, caller, hint = str(caught.value).splitlines()
    assert cause.endswith("open is not supported")
    assert caret.index("^") == line.index("open")
    assert caller.endswith(f"{__file__}:{outer.__code__.co_firstlineno + 1}:16")
    assert hint.startswith("hint: ")


def test_the_traceback_does_not_go_into_the_compiler():
    with pytest.raises(stepwell.CompileError) as caught:
        stepwell.jit(outer)(np.ones(3))
    assert len(traceback.extract_tb(caught.tb)) <= 2
    assert caught.value.__cause__ is None
    assert caught.value.__context__ is None or caught.value.__suppress_context__


@pytest.mark.parametrize("shape", [np.ones(5_000, int), (1,) * 65])
def test_a_shape_with_more_axes_than_numpy_allows(shape):
    with pytest.raises(ValueError, match="at most 64 dimensions"):
        stepwell.jit(lambda shape: np.zeros(shape))(shape)


def test_an_integer_too_large_to_compute():
    def power(n):
        return 10**n > 0

    def shift(n):
        return 1 << n > 0

    for function in (power, shift):
        with pytest.raises(stepwell.CompileError, match="more than 1,048,576 bits"):
            stepwell.jit(function)(2**70)


@pytest.mark.parametrize("has_source", [True, False])
def test_loops_that_unroll_too_far_are_refused_though_they_build_nothing(has_source, monkeypatch):
    def pairs(a):
        return [y for y in tuple(a) for _ in tuple(a)][-1]

    monkeypatch.setattr("stepwell_numpy.trace.MAX_STEPS", 500)
    function = pairs if has_source else eval("lambda a: [y for y in a for _ in a][-1]")
    assert stepwell.jit(function)(np.arange(5)) == 4
    with pytest.raises(stepwell.CompileError, match="too large"):
        stepwell.jit(function)(np.arange(30))
