"""Send a compiled function to another process, where it is compiled at most once.

What travels is the plain function, by name or by value as the pickler sees fit, so each machine
makes code for its own processor. A function that travels by value takes its source along.
"""

from __future__ import annotations

import functools
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from stepwell.cache import digest
from stepwell.jitted import Jitted
from stepwell.locking import COMPILING
from stepwell.sources import Spot, receive_sources, spot_of, texts_of

MOST_REMEMBERED = 256

_TWIN = "._twin"
_ATOMS = (int, float, complex, str, bytes, range, np.number, np.bool_, np.dtype, type(None))
_restored: dict[Any, Jitted] = {}


def twin_of(function: Any) -> FunctionType:
    """A copy that pickle can find by name, as the function's own name leads to its wrapper."""
    parts = function.__name__, function.__defaults__, function.__closure__
    twin = FunctionType(function.__code__, function.__globals__, *parts)
    twin.__kwdefaults__ = function.__kwdefaults__
    twin.__module__, twin.__qualname__ = function.__module__, function.__qualname__ + _TWIN
    return twin


def reduce(jitted: Jitted) -> tuple[Callable[..., Jitted], tuple[Any, ...]]:
    function = jitted.__wrapped__
    if _named(function) is jitted:
        function = jitted._twin
    survey = _Survey(jitted)
    return restore, (function, jitted.options, survey.token, survey.sources)


def restore(
    function: Any, options: Mapping[str, Any], token: str | None, sources: Mapping[Spot, list[str]]
) -> Jitted:
    name = function.__qualname__.removesuffix(_TWIN)
    key: Any = token
    if _named(function) is not function:
        receive_sources(sources)
        if name != function.__qualname__:
            function.__qualname__ = name
    elif name != function.__qualname__:
        owner: Jitted = _find(function.__module__, name)
        return owner
    else:
        key = function, repr(options)
    with COMPILING:
        jitted = _restored.pop(key, None) or Jitted(function, **options)
        if key is not None:
            _restored[key] = jitted
        if len(_restored) > MOST_REMEMBERED:
            del _restored[next(iter(_restored))]
    return jitted


def _find(module: str, qualified_name: str) -> Any:
    try:
        return functools.reduce(getattr, qualified_name.split("."), sys.modules[module])
    except (AttributeError, KeyError):
        return None


def _named(thing: Any) -> Any:
    """What the name of a function or a class leads to."""
    return _find(getattr(thing, "__module__", ""), getattr(thing, "__qualname__", ""))


def _is_importable(module: str) -> bool:
    """Whether cloudpickle leaves the module's contents for the other process to import."""
    cloudpickle = sys.modules.get("cloudpickle")
    by_value = cloudpickle.list_registry_pickle_by_value() if cloudpickle else ()
    is_registered = any(f"{module}.".startswith(f"{name}.") for name in by_value)
    return module in sys.modules and module != "__main__" and not is_registered


class _Survey:
    """All that travels by value with a function.

    If none of it can change, `token` is its digest, and copies with equal tokens may be one object.
    """

    def __init__(self, jitted: Jitted) -> None:
        self.sources: dict[Spot, list[str]] = {}
        self._texts: dict[str, str] = {}  # pickle writes one object once
        self.parts: list[str | bytes] = []
        self.is_constant = True
        seen: dict[int, tuple[int, Any]] = {}
        pending: list[Any] = [jitted]
        while pending:
            if isinstance(thing := pending.pop(), _ATOMS):
                self.parts.append(pickle.dumps(thing) if self.is_constant else b"")
            elif id(thing) in seen:
                self.parts.append(f"#{seen[id(thing)][0]}")
            else:
                seen[id(thing)] = len(seen), thing
                inside = self._inside(thing)
                self.parts.append(f"{type(thing).__name__} {len(inside)}")
                pending += inside
        self.token = digest(self.parts) if self.is_constant else None

    def _inside(self, thing: Any) -> list[Any]:
        if isinstance(thing, ModuleType) and _is_importable(thing.__name__):
            return [thing.__name__]
        if callable(thing) and _named(thing) is thing and _is_importable(thing.__module__):
            return [thing.__module__, thing.__qualname__]
        if isinstance(thing, Jitted):
            return [repr(thing.options), thing.__wrapped__]
        if isinstance(thing, FunctionType):
            return self._captures(thing)
        if isinstance(thing, tuple):
            return [type(thing), *thing]
        self.is_constant = False
        return _members(thing)

    def _captures(self, function: FunctionType) -> list[Any]:
        code, namespace = function.__code__, function.__globals__
        texts = [self._texts.setdefault(text, text) for text in texts_of(code, namespace) if text]
        self.sources.setdefault(spot_of(code), []).extend(texts)
        names = sorted(namespace.keys() & set(_names_in(code)))
        return [
            _essence(code),
            *((name, namespace[name]) for name in names),
            *map(_contents, function.__closure__ or ()),
            function.__defaults__,
            *(function.__kwdefaults__ or {}).items(),
            *vars(function).items(),
        ]


def _essence(code: CodeType) -> str:
    """All of it but the name of its file, which a pickler may drop on the way."""
    constants = [_essence(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars
    tables = code.co_code, code.co_linetable, code.co_exceptiontable
    return repr((spot_of(code), counts, names, tables, constants))


def _contents(cell: CellType) -> tuple[Any, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _members(thing: Any) -> list[Any]:
    """Where more functions may be, in something that can change."""
    match thing:
        case list() | dict():
            return list(thing.values() if isinstance(thing, dict) else thing)
        case MethodType():
            return [thing.__func__, thing.__self__]
        case property():
            return [thing.fget]
        case staticmethod() | classmethod():
            return [thing.__func__]
        case functools.partial():
            return [thing.func, thing.args, thing.keywords]
        case type():
            return [*thing.__bases__, *vars(thing).values()]
    is_looked_into = isinstance(thing, SimpleNamespace | ModuleType)
    if is_looked_into or not _is_importable(type(thing).__module__):
        return [type(thing), *getattr(thing, "__dict__", {}).values()]
    return []
