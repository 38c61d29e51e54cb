"""Random numbers: each draw runs NumPy's own code, in program order and never while compiling."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stepwell_numpy import prelude, scalar_draws
from stepwell_numpy.indexing import assign
from stepwell_numpy.library_calls import Row, shape_of
from stepwell_numpy.operands import axis_of, common_extents, is_listed
from stepwell_numpy.scalar_draws import OPTIONS
from stepwell_numpy.scalars import as_index, is_integer
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import Array, Compound, Keepsakes, Stream, is_random, python_type

_ELEMENTWISE = """beta binomial chisquare exponential f gamma geometric gumbel hypergeometric
    integers laplace logistic lognormal logseries negative_binomial noncentral_chisquare
    noncentral_f normal pareto poisson power randint random random_sample rayleigh standard_cauchy
    standard_exponential standard_gamma standard_normal standard_t triangular uniform vonmises wald
    weibull zipf"""
_SILENT = {*_ELEMENTWISE.split(), "rand", "randn"}


def _size(size: Any) -> tuple[Any, ...]:
    return () if size is None else tuple(map(as_index, size if is_listed(size) else [size]))


def _elementwise(given: dict[str, Any]) -> Any:
    if given.get("size") is not None:
        return _size(given["size"])
    parameters = [x for name, x in given.items() if name not in OPTIONS and x is not None]
    return tuple(common_extents([shape_of(x) for x in parameters]))


def _choice(given: dict[str, Any]) -> Any:
    shape = shape_of(given["a"]) or (None,)
    axis = axis_of(given.get("axis", 0), len(shape))
    return (*shape[:axis], *_size(given.get("size")), *shape[axis + 1 :])


def _vectors(parameter: str) -> Callable[[dict[str, Any]], Any]:
    return lambda given: (*_size(given.get("size")), *shape_of(given[parameter]))


_SHAPES: dict[str, Callable[[dict[str, Any]], Any]] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(("rand", "randn"), lambda given: _size(given.get("args"))),
    **dict.fromkeys(("permuted", "shuffle"), lambda given: shape_of(given["x"])),
    "permutation": lambda given: shape_of(given["x"]) or (_size(given["x"]) or (None,)),
    "choice": _choice,
    "multivariate_normal": _vectors("mean"),
    "dirichlet": _vectors("alpha"),
    "multinomial": lambda given: None,
}
_USUAL_SAMPLES = {"size": 2, "args": 2, "high": 2, "left": 0, "right": 2, "pvals": 0, "x": 2}
_SAMPLES: dict[str, dict[str, Any]] = {
    "choice": {"a": 2, "p": 0.5, "size": 1},
    "zipf": {"a": 2},
    "logseries": {"p": 0.5},
    "multivariate_normal": {"cov": None},
}


def draw(name: str, source: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method of a `Generator` or a `RandomState`."""
    kind = python_type(source)
    if name not in _SHAPES or not hasattr(kind, name):
        refuse(f"{kind.__name__}.{name} is not supported")
    if name == "shuffle" and len(args) == 1 and type(args[0]) is list:
        return current().call(prelude.shuffle_by, [current().attribute(source, name), *args], {})
    method, spare = getattr(kind, name), _spare(kind)
    signature = inspect.signature(method)
    samples = {p: 1 for p in signature.parameters if p not in ("axis", *OPTIONS)}
    samples |= _USUAL_SAMPLES | _SAMPLES.get(name, {})
    samples = {p: n for p, n in samples.items() if not _is_flag(signature.parameters.get(p))}

    def shapes(*args: Any, **kwargs: Any) -> Any:
        return _SHAPES[name](signature.bind(*args, **kwargs).arguments)

    shapes.__signature__ = signature  # type: ignore[attr-defined]
    function = functools.partial(_shuffled, method) if name == "shuffle" else method
    row = Row(shapes, {**samples, "self": spare}, sees_traced=True, is_silent=name in _SILENT)
    title = f"numpy.random.{kind.__name__}.{name}"
    call = functools.partial(row.of(function, title), source, *args, **kwargs)
    result = scalar_draws.drawn(title, source, args, kwargs, call)
    if name != "shuffle":
        return result
    if not isinstance(target := args[0] if args else kwargs["x"], Array):
        refuse("only an array can be shuffled")
    return assign(target, result)


def _is_flag(parameter: inspect.Parameter | None) -> bool:
    return parameter is not None and type(parameter.default) is bool


@functools.cache
def _spare(kind: type) -> Any:
    """What is drawn from while compiling."""
    return np.random.default_rng(0) if kind is np.random.Generator else kind(0)


def _shuffled(shuffle: Any, source: Any, /, x: Any, *args: Any, **kwargs: Any) -> Any:
    shuffle(source, copy := np.array(x), *args, **kwargs)
    return copy


def _made(kind: type, make: Callable[..., Any], seed: Any) -> Stream:
    """A generator cannot be carried around a loop, so each place need keep only its latest."""

    def kept(keepsakes: Keepsakes, seed: Any) -> int:
        keepsakes.held[place] = generator = make(seed)
        return id(generator)

    place, row = len(current().callbacks), Row(samples={"keepsakes": Keepsakes()})
    address = row.of(kept, f"numpy.random.{make.__name__}")(scalar_draws.keepsakes(), seed)
    return Stream(address, kind, is_own=True)


def default_rng(seed: Any = None) -> Any:
    seed = seed.parts[0] if isinstance(seed, _Seed) else seed
    if is_random(seed, "Generator"):
        return seed
    if isinstance(seed, Stream) and seed.stands_for is np.random.PCG64:
        return _generator(seed)
    if not (seed is None or is_integer(seed) or is_listed(seed) or isinstance(seed, Array)):
        refuse("this seed is not supported", "use an integer")
    return _made(np.random.Generator, np.random.default_rng, seed)


class _Seed(Compound):
    """A `SeedSequence`, which seeds as its one part does."""


def _bits(seed: Any = None) -> Any:
    if is_random(seed):
        refuse("this seed is not supported", "use an integer")
    return replace(default_rng(seed), stands_for=np.random.PCG64)


def _generator(bit_generator: Any) -> Any:
    if not (isinstance(bit_generator, Stream) and bit_generator.stands_for is np.random.PCG64):
        refuse("only a PCG64 that is made here can start a Generator", "use default_rng")
    return replace(bit_generator, stands_for=np.random.Generator)


def random_state(seed: Any = None) -> Any:
    return _made(np.random.RandomState, np.random.RandomState, seed)


def reseed(seed: Any = None) -> None:
    row = Row(samples={"state": _spare(np.random.RandomState)})
    row.of(lambda state, seed: state.seed(seed), "numpy.random.seed")(np.random, seed)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "default_rng": default_rng,
    "seed": reseed,
    "RandomState": random_state,
    "SeedSequence": lambda entropy: _Seed(None, (entropy,)),
    "PCG64": _bits,
    "Generator": _generator,
}


def builder_of(callee: Any) -> Callable[..., Any] | None:
    """For functions and bound methods. They are not in the table, as `np.random` loads slowly."""
    if is_random(source := getattr(callee, "__self__", None)):
        return functools.partial(draw, callee.__name__, source)
    build = _FUNCTIONS.get(name := str(getattr(callee, "__name__", "")))
    return build if build and callee is getattr(np.random, name) else None
