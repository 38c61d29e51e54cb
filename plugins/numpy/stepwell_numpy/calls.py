"""Attributes and calls: the table's functions, helpers, and what may run at compile time."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from stepwell.convention import ABSENT
from stepwell.errors import suggest
from stepwell.jitted import Jitted
from stepwell_numpy import draws, reduction_calls, scans, scatters, ufuncs
from stepwell_numpy.captures import Captures
from stepwell_numpy.constants import IMMUTABLE, computed
from stepwell_numpy.control import over_options
from stepwell_numpy.iteration import unrolled
from stepwell_numpy.kernels import KERNELS
from stepwell_numpy.library_calls import ALLOWED, refuse_if_dtype_varies
from stepwell_numpy.operands import promotable
from stepwell_numpy.operators import changing, owned
from stepwell_numpy.scalars import constant_int
from stepwell_numpy.table import ATTRIBUTES, METHODS, call_checked
from stepwell_numpy.trace import attempt, fail, literal, refuse
from stepwell_numpy.values import (
    PYTHON_NUMBERS,
    Array,
    Choice,
    Scalar,
    Symbolic,
    is_constant,
    is_number,
    is_random,
    python_type,
)

_PURE = (
    str,
    repr,
    np.dtype,
    np.finfo,
    np.iinfo,
    np.result_type,
    np.promote_types,
    np.issubdtype,
    np.errstate,
    np.can_cast,
)
_READING_METHODS = ("get", "keys", "values", "items", "copy")
_CHANGING_METHODS = ("append", "extend", "pop", "insert", "reverse")
_KEEPS_CHOICES = (range, tuple, list, dict, zip, enumerate, reversed, sum, slice)
_UFUNC_METHODS: dict[str, Callable[..., Any]] = {
    "accumulate": scans.accumulate,
    "at": scatters.apply_at,
    "outer": ufuncs.outer,
    "reduce": reduction_calls.reduce_method,
}


@dataclass(frozen=True, eq=False)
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

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Choice):
            if name in METHODS and not any(type(each) in (list, dict) for each in owner.options):
                return Method(
                    name, lambda x, *a, **k: self.call(self.attribute(x, name), a, k), owner
                )
            return over_options(lambda option: self.attribute(option, name), owner)
        kind = python_type(owner)
        if isinstance(owner, Array | Scalar) or (
            isinstance(owner, np.generic) and is_number(owner)
        ):
            return self._of_array(owner, name)
        if isinstance(owner, np.ufunc) and owner in KERNELS and name in _UFUNC_METHODS:
            return Method(name, _UFUNC_METHODS[name], owner)
        if is_random(owner) and callable(getattr(kind, name, None)):
            return Method(name, partial(draws.draw, name), owner)
        if isinstance(owner, ModuleType):
            found = self.captures.module_attribute(owner, name)
        elif kind in (list, dict) and name in _READING_METHODS + _CHANGING_METHODS:
            return Method(name, partial(_on_container, name), owner)
        elif isinstance(owner, IMMUTABLE) or name in getattr(kind, "_fields", ()):
            found = getattr(owner, name, ABSENT)
        elif isinstance(owner, type | FunctionType) and name in ("__name__", "__qualname__"):
            found = getattr(owner, name)  # a new string each time, which no guard could match
        elif isinstance(owner, Symbolic | tuple | list | dict | np.ufunc):
            refuse(f"{getattr(owner, '__name__', kind.__name__)}.{name} is not supported")
        else:
            found = self._of_object(owner, name)
        if found is ABSENT:
            fail(AttributeError, literal(f"'{kind.__name__}' object has no attribute '{name}'"))
        return found

    def _of_array(self, owner: Any, name: str) -> Any:
        kind = python_type(owner)
        if not hasattr(kind, name):
            fail(AttributeError, literal(f"'{kind.__name__}' object has no attribute '{name}'"))
        if name in ATTRIBUTES:
            return ATTRIBUTES[name](owner)
        if name not in METHODS or (kind in PYTHON_NUMBERS and name != "conjugate"):
            refuse(
                f"{kind.__name__}.{name} is not supported", suggest(name, [*METHODS, *ATTRIBUTES])
            )
        return Method(name, METHODS[name], owner)

    def _of_object(self, owner: Any, name: str) -> Any:
        """Methods and properties are traced like any helper; other attributes are captured."""
        if isinstance(type(owner).__getattribute__, FunctionType):
            refuse(f"{type(owner).__name__} has its own __getattribute__, which is not supported")
        declared = inspect.getattr_static(owner, name, ABSENT)
        is_own = isinstance(owner, type) or name in getattr(owner, "__dict__", ())
        if isinstance(declared, classmethod | staticmethod):
            bound: Any = getattr(owner, name)
            return bound
        if not is_own and isinstance(declared, FunctionType | Jitted | property):
            declared = self.captures.read(type(owner), name)
            if isinstance(declared, property):
                return self.call(declared.fget, [owner], {})
            return MethodType(declared, owner)
        is_plain = (
            is_own or inspect.ismemberdescriptor(declared) or not hasattr(declared, "__get__")
        )
        if not is_plain or (declared is ABSENT and hasattr(type(owner), "__getattr__")):
            refuse(f"{type(owner).__name__}.{name} is computed in a way that cannot be compiled")
        return self.captures.read(owner, name)

    def call(self, callee: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        args, kwargs = tuple(args), dict(kwargs)
        match callee:
            case Choice():
                return over_options(lambda option: self.call(option, args, kwargs), callee)
            case Method(name, build, receiver) if isinstance(receiver, list | dict):
                return call_checked(name, build, (receiver, *args), kwargs)
            case Method(name, build, receiver):
                return over_options(partial(call_checked, name, build), (receiver, *args), kwargs)
            case Jitted():
                return self.call(callee.__wrapped__, args, kwargs)
            case MethodType() if isinstance(
                callee.__func__, FunctionType | Jitted
            ) and not _is_numpys(callee):
                return self.call(callee.__func__, (callee.__self__, *args), kwargs)
            case partial():
                given, named = (self.captures.read(callee, name) for name in ("args", "keywords"))
                return self.call(callee.func, (*given, *args), {**named, **kwargs})
        name = _name_of(callee)
        if type(callee).__hash__ is not None and callee in self.functions:
            checked = partial(call_checked, name, self.functions[callee])
            return (
                checked(args, kwargs)
                if callee in _KEEPS_CHOICES
                else over_options(checked, args, kwargs)
            )
        return self._call_unlisted(name, callee, args, kwargs)

    def _call_unlisted(self, name: str, callee: Any, args: Any, kwargs: Any) -> Any:
        allowed = ALLOWED.get(callee) if type(callee).__hash__ is not None else None
        if build := allowed or draws.builder_of(callee):
            return over_options(partial(call_checked, name, build), args, kwargs)
        refuse_if_dtype_varies(callee)
        if python_type(callee) is FunctionType and not _is_numpys(callee):
            return self.run_function(callee, args, kwargs)
        if isinstance(callee, type) and issubclass(callee, tuple) and hasattr(callee, "_fields"):
            return attempt(callee, *args, **kwargs)
        if callee is np.result_type:
            args = [promotable(arg) if isinstance(arg, Array | Scalar) else arg for arg in args]
        if _is_pure(callee) and is_constant((args, kwargs)):
            return computed(callee, *args, **kwargs)
        if not callable(callee) or isinstance(callee, Symbolic):
            fail(TypeError, literal(f"'{python_type(callee).__name__}' object is not callable"))
        method = inspect.getattr_static(type(callee), "__call__", None)
        if isinstance(method, FunctionType) and not _is_numpys(method):
            return self.call(self.captures.read(type(callee), "__call__"), (callee, *args), kwargs)
        refuse(
            f"{name} is not supported",
            "compute it outside the compiled function, and pass the result in",
        )


def _on_container(name: str, container: Any, *args: Any) -> Any:
    if name == "extend":
        args = tuple(map(unrolled, args))
    elif name != "append" and not is_constant(args[:1]):
        args = (constant_int(args[0], "an index or a key"), *args[1:])
    target = changing(container) if name in _CHANGING_METHODS else container
    result = attempt(lambda: getattr(target, name)(*args))
    return owned(result) if name == "copy" else result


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
