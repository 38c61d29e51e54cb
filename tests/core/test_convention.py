from types import SimpleNamespace

import numpy as np
import pytest

from stepwell import IRError, testing
from stepwell.convention import (
    ABSENT,
    MISFIT,
    ArgumentResult,
    ArrayParam,
    ArrayResult,
    Convention,
    EitherResult,
    FixedParam,
    FixedResult,
    Guard,
    ScalarParam,
    ScalarResult,
)
from stepwell.structure import CheckFailed

F64 = np.dtype(np.float64)
NOTHING = FixedResult(None)
ROWS = ArrayParam(F64, (None, 3), (0, 1))


def fallback(*args, **kwargs):
    return "fallback", args, kwargs


@pytest.mark.parametrize(
    ("param", "given", "fits"),
    [
        (ROWS, np.zeros((5, 3)), True),
        (ROWS, np.zeros((0, 3)), True),
        (ROWS, np.zeros((5, 4)), False),
        (ROWS, np.zeros(3), False),
        (ROWS, np.zeros((5, 3), np.float32), False),
        (ROWS, np.zeros((5, 3), F64.newbyteorder()), False),
        (ROWS, np.zeros((5, 3), order="F"), False),
        (ROWS, np.zeros((5, 3))[::2], False),
        (ROWS, np.ma.zeros((5, 3)), False),
        (ROWS, [[0.0] * 3], False),
        (ROWS._replace(order=(1, 0)), np.zeros((5, 3), order="F"), True),
        (ROWS, np.frombuffer(bytes(24)).reshape(1, 3), True),
        (ROWS._replace(written=True), np.frombuffer(bytes(24)).reshape(1, 3), False),
        (ScalarParam(int), -(2**63), True),
        (ScalarParam(int), 2**63, False),
        (ScalarParam(int), True, False),
        (ScalarParam(float), np.float64(1), False),
        (FixedParam(None), None, True),
        (FixedParam([]), [], False),
    ],
)
def test_what_fits(param, given, fits):
    assert Convention((param,), NOTHING).fits([given]) == fits


def test_a_written_array_may_overlap_no_other():
    x = np.zeros((4, 3))
    assert Convention((ROWS, ROWS), NOTHING).fits([x, x])
    writing = Convention((ROWS, ROWS._replace(written=True)), NOTHING)
    assert writing.fits([x[:2], x[2:]]) and not writing.fits([x[:3], x[2:]])


def test_guards_watch_entries_and_attributes():
    table, holder = {"a": None}, SimpleNamespace()
    convention = Convention((), NOTHING, (Guard(table, "a", None), Guard(holder, "b", ABSENT)))
    assert convention.fits([])
    holder.b = 1
    assert not convention.fits([])
    del holder.b, table["a"]
    assert not convention.fits([])


def test_link_passes_ports_and_assembles_results():
    x, marker = np.arange(6.0).reshape(2, 3).T, object()
    params = (FixedParam(marker), ArrayParam(F64, (3, 2), (1, 0)), ScalarParam(int))
    choice = EitherResult(1, (FixedResult("no"), ArgumentResult(0)))
    convention = Convention(params, (ArrayResult(0, (1, 0)), (ScalarResult(1, float), choice)))

    def run(array, number):
        assert array.shape == (2, 3) and array.flags.c_contiguous
        return array, number

    array, rest = convention.link(run, fallback)(marker, x, 1)
    testing.assert_same((x, (1.0, marker)), (array, rest))
    assert array.flags.f_contiguous and not np.shares_memory(array, x)


def test_other_calls_go_to_the_fallback():
    entry = Convention((ScalarParam(int),), NOTHING).link(lambda n: (), fallback)
    assert entry(1) is None
    assert entry(1.0) == ("fallback", (1.0,), {})
    assert entry(1, 2) == ("fallback", (1, 2), {})
    assert entry(1, n=2) == ("fallback", (1,), {"n": 2})


def failing(error, **errors):
    def run():
        raise CheckFailed(error, "why")

    return Convention((), NOTHING, errors=errors).link(run, fallback)


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [
        ("IndexError", IndexError, "why"),
        ("Singular", np.linalg.LinAlgError, "why"),
        ("Unknown", RuntimeError, "Unknown: why"),
        ("print", RuntimeError, "print: why"),
    ],
)
def test_a_failed_check_raises_what_it_names(error, kind, message):
    with pytest.raises(kind, match=f"^{message}$"):
        failing(error, Singular=np.linalg.LinAlgError)()


def test_a_misfit_check_goes_to_the_fallback():
    assert failing(MISFIT)() == ("fallback", (), {})


def test_a_type_that_python_cannot_pass_is_named():
    with pytest.raises(IRError, match="@f takes a ptr<f64>, which Python cannot handle"):
        Convention.plain(testing.parse("swir 1 func @f(%p: ptr<f64>) {}").main)
