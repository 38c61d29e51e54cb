"""Attributes and calls: the table's functions, helpers, and what may run at compile time."""

from __future__ import annotations

import functools
import heapq
import itertools
import math
import operator
import sys
from collections.abc import Callable, Mapping
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from stepwell.convention import ABSENT
from stepwell.errors import suggest
from stepwell.jitted import Jitted
from stepwell.nesting import is_nest
from stepwell.records import entity
from stepwell_numpy import (
    draws,
    fallbacks,
    memory,
    objects,
    prelude,
    python_draws,
    reduction_calls,
    scans,
    scatters,
    texts,
    ufuncs,
)
from stepwell_numpy.captures import Captures
from stepwell_numpy.constants import IMMUTABLE, computed
from stepwell_numpy.containers import owned
from stepwell_numpy.control import on_each_option, over_options
from stepwell_numpy.failures import attempt, ensure, fail, literal
from stepwell_numpy.installed import PLACEHOLDER, FrozenDict
from stepwell_numpy.joining import JOINS
from stepwell_numpy.kernels import KERNELS
from stepwell_numpy.library_calls import ALLOWED, refuse_if_dtype_varies
from stepwell_numpy.lists import as_arrays
from stepwell_numpy.operands import promotable
from stepwell_numpy.table import (
    ATTRIBUTES,
    CONTAINER_METHODS,
    METHODS,
    call_checked,
    call_if_taken,
    implements,
)
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import (
    PYTHON_NUMBERS,
    Array,
    Choice,
    Instance,
    Scalar,
    Symbolic,
    is_constant,
    is_number,
    is_random,
    python_type,
)

_PURE = (
    issubclass,
    chr,
    bin,
    np.dtype,
    np.finfo,
    np.iinfo,
    np.result_type,
    np.promote_types,
    np.issubdtype,
    np.errstate,
    np.can_cast,
    np.isdtype,
    hex,
    FrozenDict,
)
_KEEPS_CHOICES = (
    range,
    tuple,
    list,
    dict,
    zip,
    enumerate,
    reversed,
    sum,
    slice,
    partial,
    setattr,
    heapq.heappush,
    getattr(heapq, "heappush_max", None),
)
_CLASS_METHODS: dict[Any, Any] = {
    (itertools.chain, "from_iterable"): itertools.chain.from_iterable,
    (dict, "fromkeys"): dict.fromkeys,
}
_UFUNC_METHODS: dict[str, Callable[..., Any]] = {
    "accumulate": scans.accumulate,
    "at": scatters.apply_at,
    "outer": ufuncs.outer,
    "reduce": reduction_calls.reduce_method,
}


@entity
class Method(Symbolic):
    """A method of a traced value."""

    name: str
    build: Callable[..., Any]
    receiver: Any
    stands_for = MethodType

    @property
    def parts(self) -> Any:  # type: ignore[override]
        return [self.receiver]


class Calls:
    """`run_function` traces a call of a Python function."""

    def __init__(
        self,
        functions: Mapping[Any, Callable[..., Any]],
        captures: Captures,
        run_function: Callable[..., Any],
    ) -> None:
        self.functions, self.captures, self.run_function = functions, captures, run_function
        self.depth = 0  # of the calls that are being traced

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Choice):
            if any(_has_method(each, name) for each in owner.options):
                return objects.bound(_call_method, owner, name)
            return on_each_option(lambda option: self.attribute(option, name), owner)
        kind = python_type(owner)
        if name == "__getitem__" and (isinstance(owner, Array) or kind in (list, tuple, dict)):
            return objects.bound(operator.getitem, owner)
        if isinstance(owner, type) and (method := _CLASS_METHODS.get((owner, name))):
            return method
        if isinstance(owner, Array | Scalar) or (
            isinstance(owner, np.generic) and is_number(owner)
        ):
            return self._of_array(owner, name)
        if isinstance(owner, np.ufunc) and self._is_compiled(owner) and name in _UFUNC_METHODS:
            return Method(name, _UFUNC_METHODS[name], owner)
        if isinstance(owner, np.ufunc) and name in ("accumulate", "outer", "reduce", "reduceat"):
            return Method(name, _ufunc_method_left_to_numpy(name, owner), owner)
        if type(owner) is str and name in texts.METHODS:
            return Method(name, texts.METHODS[name], owner)
        if is_random(owner) and callable(getattr(kind, name, None)):
            return Method(name, partial(draws.draw, name), owner)
        if isinstance(owner, ModuleType):
            found = self.captures.module_attribute(owner, name)
        elif (
            _is_container(owner)
            and hasattr(kind, name)
            and (method := _container_method(owner, name))
        ):
            return Method(name, method, owner)
        elif isinstance(owner, IMMUTABLE) or name in (*getattr(kind, "_fields", ()), "_fields"):
            found = getattr(owner, name, ABSENT)
        elif isinstance(owner, type | FunctionType) and name in ("__name__", "__qualname__"):
            found = getattr(owner, name)  # a new string each time, which no guard could match
        elif isinstance(owner, Instance | objects.Super) or not (
            isinstance(owner, Symbolic | np.ufunc) or kind in (tuple, list, dict)
        ):
            found = objects.get_attribute(self.captures, owner, name)
        else:
            refuse(f"{getattr(owner, '__name__', kind.__name__)}.{name} is not supported")
        if (
            found is ABSENT
            and isinstance(owner, Instance)
            and hasattr(getattr(kind, "plays", 0), name)
        ):
            refuse(f"{kind.__name__.lower()}.{name} is not supported")
        if found is ABSENT:
            fail(AttributeError, literal(objects.no_attribute(kind, name)))
        return found

    def _is_compiled(self, ufunc: np.ufunc) -> bool:
        return ufunc in self.functions and (ufunc in KERNELS or ufunc in current().kernels)

    def _of_array(self, owner: Any, name: str) -> Any:
        kind = python_type(owner)
        if not hasattr(kind, name):
            fail(AttributeError, literal(objects.no_attribute(kind, name)))
        if name in ATTRIBUTES:
            return ATTRIBUTES[name](owner)
        if name not in METHODS or (
            kind in PYTHON_NUMBERS and name not in ("conjugate", "bit_length", "is_integer")
        ):
            refuse(
                f"{kind.__name__}.{name} is not supported", suggest(name, [*METHODS, *ATTRIBUTES])
            )
        return Method(name, METHODS[name], owner)

    def call(self, callee: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        args, kwargs = tuple(args), dict(kwargs)
        match callee:
            case Choice():
                return on_each_option(lambda option: self.call(option, args, kwargs), callee)
            case objects.Bound(_, (function, given, named)):
                return self.call(function, _completed(given, args), {**named, **kwargs})
            case Method("shuffle", build, receiver) if len(args) == 1 and not isinstance(
                args[0], Choice
            ):
                return build(receiver, *args, **kwargs)
            case Method(name, build, receiver) if _is_container(receiver) or type(receiver) is str:
                return call_if_taken(name, build, (receiver, *args), kwargs)
            case Method(name, build, receiver):
                return _on_arrays(partial(_method, name, build), (receiver, *args), kwargs)
            case np.vectorize() if not (callee.excluded or callee.signature or callee.cache):
                given = (self.captures.read(callee, name) for name in ("pyfunc", "otypes"))
                return self.call(prelude.vectorized, (*given, *args), kwargs)
            case functools._lru_cache_wrapper():
                cached = fallbacks.left_to_numpy(callee)  # it is taken to have no effects
                return over_options(partial(call_if_taken, _name_of(callee), cached), args, kwargs)
            case MethodType() if draw := python_draws.builder_of(callee):
                return call_if_taken(callee.__name__, draw, args, kwargs)
            case Jitted():
                return self.call(callee.__wrapped__, args, kwargs)
            case MethodType() if isinstance(
                callee.__func__, FunctionType | Jitted
            ) and not _is_numpys(callee):
                return self.call(callee.__func__, (callee.__self__, *args), kwargs)
            case partial():
                given, named = (self.captures.read(callee, name) for name in ("args", "keywords"))
                return self.call(callee.func, _completed(given, args), {**named, **kwargs})
        name = _name_of(callee)
        if _is_hashable(callee) and callee in self.functions:
            return _call_listed(name, callee, self.functions[callee], args, kwargs)
        return self._call_unlisted(name, callee, args, kwargs)

    def _call_unlisted(self, name: str, callee: Any, args: Any, kwargs: Any) -> Any:
        allowed = ALLOWED.get(callee) if _is_hashable(callee) else None
        if is_random(source := getattr(callee, "__self__", None)) and callee.__name__ == "shuffle":
            return self.call(self.attribute(source, "shuffle"), args, kwargs)
        if build := allowed or draws.builder_of(callee) or fallbacks.builder_of(callee):
            return _on_arrays(partial(call_checked, name, build), args, kwargs)
        if build := texts.reporter_of(callee) or python_draws.builder_of(callee):
            return call_if_taken(name, build, args, kwargs)
        refuse_if_dtype_varies(callee)
        if python_type(callee) is FunctionType and not _is_numpys(callee):
            return self.run_function(callee, args, kwargs)
        if isinstance(callee, type) and issubclass(callee, tuple) and hasattr(callee, "_fields"):
            return attempt(callee, *args, **kwargs)
        if callee is np.result_type:
            args = [promotable(arg) if isinstance(arg, Array | Scalar) else arg for arg in args]
        if _is_pure(callee) and is_constant((args, kwargs)):
            return computed(callee, *args, **kwargs)
        if objects.has_special(callee, "__call__"):
            return self.call(self.attribute(callee, "__call__"), args, kwargs)
        if not callable(callee) or isinstance(callee, Symbolic):
            fail(TypeError, literal(f"'{python_type(callee).__name__}' object is not callable"))
        if objects.is_plain_class(callee) and not _is_numpys(callee):
            return objects.construct(callee, args, kwargs)
        refuse(
            f"{name} is not supported",
            "compute it outside the compiled function, and pass the result in",
        )


def _completed(given: Any, args: Any) -> tuple[Any, ...]:
    """The arguments of a partial function, whose placeholders are filled first."""
    blanks, rest = sum(each is PLACEHOLDER for each in given), iter(args)
    ensure(blanks <= len(args), TypeError, "missing positional arguments in a partial call")
    return (*[next(rest) if each is PLACEHOLDER else each for each in given], *rest)


def _call_listed(name: str, callee: Any, build: Any, args: Any, kwargs: Any) -> Any:
    owner = callee.__self__ if callee in _CLASS_METHODS.values() else callee
    home = str(getattr(owner, "__module__", "")).lstrip("_").partition(".")[0]
    if callee in _KEEPS_CHOICES or home.startswith("stepwell_numpy"):
        return call_if_taken(name, build, args, kwargs)
    if home in sys.stdlib_module_names or callee is np.fromiter:
        return over_options(partial(call_if_taken, name, build), args, kwargs)
    fallback = partial(fallbacks.left_to_numpy, callee)
    checked = partial(fallbacks.compiled_or_called, name, build, fallback)
    if not (_is_numpys(callee) or isinstance(callee, np.ufunc)):  # a plugin's may have effects
        checked = partial(call_checked, name, build)
    if callee in JOINS:
        return over_options(checked, args, kwargs)
    if callee is np.repeat and args[1:]:
        args = (args[0], as_arrays(args[1], np.dtype(np.intp)), *args[2:])
    dtype = None
    if callee in (np.array, np.asarray):
        dtype = kwargs.get("dtype", args[1] if args[1:] else None)
    if isinstance(dtype, Choice):
        return over_options(partial(_call_listed, name, callee, build), args, kwargs)
    return _on_arrays(checked, args, kwargs, None if dtype is None else memory.dtype_from(dtype))


def _on_arrays(action: Callable[..., Any], args: Any, kwargs: Any, dtype: Any = None) -> Any:
    def converted(*given: Any) -> Any:
        return over_options(lambda *x: owned(action(*x)), *as_arrays(given, dtype))

    return over_options(converted, args, kwargs)


def _method(name: str, build: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    receiver = args[0]
    if isinstance(receiver, np.ufunc) and name != "at":
        fallback = partial(_ufunc_method_left_to_numpy, name, receiver)
    elif isinstance(receiver, Array | Scalar) and name not in ("tolist", "bit_length"):
        fallback = partial(fallbacks.method_left_to_numpy, name)
    else:
        return call_checked(name, build, args, kwargs)
    return fallbacks.compiled_or_called(name, build, fallback, args, kwargs)


def _ufunc_method_left_to_numpy(name: str, ufunc: np.ufunc) -> Callable[..., Any]:
    return fallbacks.left_to_numpy(getattr(np.ufunc, name), f"{ufunc.__name__}.{name}")


def _is_container(owner: Any) -> bool:
    return is_nest(owner) or type(owner) is FrozenDict


def _container_method(owner: Any, name: str) -> Callable[..., Any] | None:
    return CONTAINER_METHODS.get((tuple if isinstance(owner, tuple) else type(owner), name))


def _has_method(owner: Any, name: str) -> bool:
    if is_nest(owner):
        return _container_method(owner, name) is not None
    return name in METHODS and (isinstance(owner, Array | Scalar) or is_number(owner))


def _call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    trace = current()
    return on_each_option(lambda x: trace.call(trace.attribute(x, name), args, kwargs), owner)


implements(_call_method)(_call_method)


def _is_numpys(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] == "numpy"


def _is_pure(callee: Any) -> bool:
    """Whether running it at compile time, on constants, is the same as running it each time."""
    owner = callee.__self__ if isinstance(callee, BuiltinFunctionType) else None
    is_error = isinstance(callee, type) and issubclass(callee, BaseException)
    return (
        is_error or owner is math or isinstance(owner, IMMUTABLE) or any(callee is f for f in _PURE)
    )


def _name_of(callee: Any) -> str:
    module = getattr(callee, "__module__", None)
    name = getattr(callee, "__qualname__", None) or getattr(
        callee, "__name__", type(callee).__name__
    )
    return str(name) if module in (None, "builtins") else f"{module}.{name}"


def _is_hashable(callee: Any) -> bool:
    try:
        hash(callee)
    except TypeError:
        return False
    return True
