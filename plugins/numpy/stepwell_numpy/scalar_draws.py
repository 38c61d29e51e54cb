"""Single draws in a loop, by the C functions that NumPy's methods call.

Those and the `bitgen_t` that they take are NumPy's documented interface for extending `np.random`.
Parameters that NumPy might reject go to the method, which raises as it does.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stepwell import Value, active
from stepwell.binding import Same
from stepwell.callbacks import CFunction, Recipe
from stepwell.convention import ScalarParam
from stepwell.results import capsule_pointer
from stepwell.structure import boolean
from stepwell_affine.axioms import from_int
from stepwell_arith.axioms import constant
from stepwell_arith.types import F64, I64
from stepwell_numpy.control import either
from stepwell_numpy.python_numbers import as_float
from stepwell_numpy.scalars import as_element, number_of, within_64_bits
from stepwell_numpy.sites import Site, call_back
from stepwell_numpy.trace import current
from stepwell_numpy.values import Keepsakes, Scalar, Stream, is_number, python_type

type Prepared = tuple[Value, Sequence[Value]]
"""Whether the parameters are surely valid, and the C function's arguments."""

_LARGEST_MEAN = 1e18  # of a Poisson distribution


class _Source:
    @property
    def keepsakes(self) -> Keepsakes:
        return Keepsakes()


_SOURCE = _Source()


def keepsakes() -> Any:
    """A hidden argument, which is new in each call."""
    return current().read(_SOURCE, "keepsakes")


def _positive(*given: Any) -> Prepared:
    values, holds = [*map(as_float, given)], boolean(True)
    for value in values:
        holds &= (value > 0.0) & (value < math.inf)
    return holds, values


def _shifted(place: Any, scale: Any) -> Prepared:
    holds, values = _positive(scale)
    return holds, [as_float(place), *values]


def _interval(low: Any, high: Any) -> Prepared:
    return _shifted(low, number_of(as_float(high) - as_float(low)))


def _at_most(limit: float, given: Any) -> Prepared:
    holds, values = _positive(given)
    return holds & (values[0] <= limit), values


def _integers(low: Any, high: Any) -> Prepared | None:
    ends = (0, low) if high is None else (low, high)
    if not all(np.dtype(python_type(end)).kind == "i" for end in ends):
        return None
    first, stop = (as_element(end, np.dtype(np.int64)) for end in ends)
    unused = constant(0, I64)  # a mask, and whether to use it
    return first < stop, [first, stop - first - 1, unused, unused]


_POSITIVE = """beta chisquare exponential f gamma pareto power rayleigh standard_cauchy
    standard_exponential standard_gamma standard_normal standard_t wald weibull"""
_UNIFORM: Any = ("standard_uniform", _positive, float)
_GENERATOR: dict[str, tuple[str, Callable[..., Prepared | None], type]] = {
    **{name: (name, _positive, float) for name in _POSITIVE.split()},
    **{name: (name, _shifted, float) for name in ("gumbel", "laplace", "logistic", "lognormal")},
    "normal": ("normal", _shifted, float),
    "random": _UNIFORM,
    "uniform": ("uniform", _interval, float),
    "integers": ("bounded_uint64", _integers, np.int64),
    "poisson": ("poisson", functools.partial(_at_most, _LARGEST_MEAN), int),
    "geometric": ("geometric", functools.partial(_at_most, 1.0), int),
}
"""For each method: its C function, what prepares the arguments, and the type of the result."""
_LEGACY = {
    **dict.fromkeys(("rand", "random", "random_sample"), _UNIFORM),
    "uniform": _GENERATOR["uniform"],
}
OPTIONS = ("self", "size", "dtype", "method", "endpoint", "out")
"""The methods' parameters that are not those of a distribution."""
_OPTIONS = (*OPTIONS, "args")


def drawn(title: str, source: Any, args: Any, kwargs: Any, by_method: Callable[[], Any]) -> Any:
    """The last part of the `title` names the method."""
    builder, kind, name = active(), python_type(source), title.rpartition(".")[2]
    home = builder.homes[source.handle.value] if isinstance(source, Stream) else builder.top
    known = (_GENERATOR if kind is np.random.Generator else _LEGACY).get(name)
    if not known or builder.scope is home or current().catcher or not _c_function(known[0]):
        return by_method()
    symbol, prepare, gives = known
    numbers = _numbers(getattr(kind, name), args, kwargs)
    if numbers is None or not (prepared := prepare(*numbers)):
        return by_method()

    def directly() -> Any:
        with builder.inside(home):
            addresses = _addresses(source, symbol)
        type = F64 if gives is float else I64
        callback = CFunction(np.dtype(gives).name)
        (value,) = call_back(title, callback, [*addresses, *prepared[1]], type)
        return Scalar(gives, from_int(value) if gives is int else value)

    return either(prepared[0], directly, by_method)


def _numbers(method: Any, args: Any, kwargs: Any) -> list[Any] | None:
    """The parameters, if they are real numbers and no option is given."""
    signature = inspect.signature(method)
    try:
        given = signature.bind(None, *args, **kwargs).arguments
    except TypeError:
        return None
    if any(given.get(name) is not None for name in _OPTIONS[:2]) or given.keys() & _OPTIONS[2:]:
        return None
    pairs = signature.parameters.items()
    named = {name: given.get(name, each.default) for name, each in pairs if name not in _OPTIONS}
    for name, x in named.items():
        is_real = (isinstance(x, Scalar) or is_number(x)) and np.dtype(python_type(x)).kind in "if"
        if not ((is_real and within_64_bits(x)) or x is signature.parameters[name].default is None):
            return None
    return [*named.values()]


@functools.cache
def _c_function(symbol: str) -> int | None:
    library = ctypes.CDLL(sys.modules[np.random.Generator.__module__].__file__)
    return ctypes.cast(getattr(library, f"random_{symbol}", 0), ctypes.c_void_p).value


def _addresses(source: Any, symbol: str) -> Sequence[Value]:
    """Those of the function, of the lock and of the `bitgen_t`, which are looked up once."""
    is_stream, cache = isinstance(source, Stream), current().bit_generators
    if (key := (source.handle.value if is_stream else source, symbol)) not in cache:
        given = keepsakes(), len(current().callbacks), source, symbol, is_stream and source.is_own
        site = Site("numpy.random.BitGenerator.capsule", _look_up, (given, {}), is_silent=True)
        settle = Same(lambda found, *_: [*map(np.int64, found)])
        recipe = Recipe(site.call, site.context, settle, (ScalarParam(int),) * 3, tuple)
        cache[key] = call_back(site.name, recipe, site.operands, I64, I64, I64)
    return cache[key]


def _look_up(kept: Keepsakes, place: int, source: Any, symbol: str, is_own: bool) -> Any:
    """No other thread can reach a generator that the call has made, so that needs no lock."""
    is_legacy = type(source) is np.random.RandomState
    kept.held[place] = bits = source._bit_generator if is_legacy else source.bit_generator
    lock = 0 if is_own else id(bits.lock)
    return _c_function(symbol), lock, capsule_pointer(bits.capsule, b"BitGenerator")
