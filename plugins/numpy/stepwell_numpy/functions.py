"""Trace a call of a Python function, from its syntax tree or, failing that, by running it."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

from stepwell import CompileError, Location, active
from stepwell_numpy.calls import Calls
from stepwell_numpy.captures import Captures
from stepwell_numpy.containers import owned
from stepwell_numpy.expressions import Closure, is_prelude
from stepwell_numpy.failures import attempt
from stepwell_numpy.flow import flow_of
from stepwell_numpy.protocols import run_without_source
from stepwell_numpy.source import location_of, tree_of
from stepwell_numpy.statements import Frame
from stepwell_numpy.trace import refuse

MAX_CALL_DEPTH = 32
_SUSPENDS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Tracer:
    def __init__(self, table: Mapping[Any, Callable[..., Any]], captures: Captures) -> None:
        self.captures = captures
        self.calls = Calls(table, captures, self.run)
        self.result_location: Location | None = None  # the function's `return`, if it has just one

    def run(self, function: FunctionType | Closure, args: Sequence[Any], kwargs: Any) -> Any:
        builder = active()
        caller = builder.location
        if self.calls.depth >= MAX_CALL_DEPTH:
            refuse(f"calls nest more than {MAX_CALL_DEPTH} deep", "write the recursion as a loop")
        self.calls.depth += 1
        try:
            return self._run(function, args, kwargs)
        except CompileError as error:
            is_new = caller and caller not in [error.location, *error.callers][-1:]
            error.callers += [caller] if caller and is_new else []
            raise
        finally:
            self.calls.depth -= 1
            builder.location = caller

    def _run(self, function: FunctionType | Closure, args: Sequence[Any], kwargs: Any) -> Any:
        if isinstance(function, Closure):
            frame = Frame(
                self.calls, function.frame.function, flow_of(function.node), function.frame
            )
            frame.at(function.node)
            defaults = function.defaults, function.keyword_defaults
            return frame.run(_bind(function.node.args, args, kwargs, lambda: defaults))
        read: Any = getattr if is_prelude(function) else self.captures.read
        code = read(function, "__code__")
        if not is_prelude(function):
            active().location = location_of(code)
        if code.co_flags & _SUSPENDS:
            refuse(f"{function.__name__} is a coroutine, which is not supported")
        node = tree_of(code, function.__globals__)
        if node is None and code.co_flags & inspect.CO_GENERATOR:
            refuse(f"{function.__name__} is a generator with no source, which is not supported")
        if node is None:
            return run_without_source(self.calls, function, args, kwargs)

        def own_defaults() -> tuple[Any, Any]:
            named = read(function, "__kwdefaults__") if node.args.kwonlyargs else None
            return read(function, "__defaults__") or (), named or {}

        arguments = _bind(node.args, args, kwargs, own_defaults)
        frame = Frame(self.calls, function, flow_of(node), None)
        result = frame.run(arguments)
        if self.calls.depth == 1 and len(frame.returns) == 1:
            self.result_location = frame.returns.pop()
        return result


def _bind(
    spec: ast.arguments, args: Sequence[Any], kwargs: Any, defaults: Callable[[], tuple[Any, Any]]
) -> dict[str, Any]:
    """Each parameter's value. The defaults are read only if they may be needed."""
    positional = [*spec.posonlyargs, *spec.args]
    if len(args) == len(positional) and not (
        kwargs or spec.kwonlyargs or spec.vararg or spec.kwarg
    ):
        return {param.arg: arg for param, arg in zip(positional, args, strict=True)}
    trailing, named = defaults()
    known = (
        dict(zip([p.arg for p in reversed(positional)], reversed(trailing), strict=False)) | named
    )
    kind = inspect.Parameter
    groups = [
        (spec.posonlyargs, kind.POSITIONAL_ONLY),
        (spec.args, kind.POSITIONAL_OR_KEYWORD),
        ([spec.vararg] if spec.vararg else [], kind.VAR_POSITIONAL),
        (spec.kwonlyargs, kind.KEYWORD_ONLY),
        ([spec.kwarg] if spec.kwarg else [], kind.VAR_KEYWORD),
    ]
    params = [
        kind(p.arg, how, default=known.get(p.arg, kind.empty)) for ps, how in groups for p in ps
    ]
    bound = attempt(inspect.Signature(params).bind, *args, **kwargs)
    bound.apply_defaults()
    return {
        name: owned(x) if spec.kwarg and name == spec.kwarg.arg else x
        for name, x in bound.arguments.items()
    }
