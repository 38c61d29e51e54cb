"""Follow edges: between values, or along the calls between functions."""

from collections.abc import Iterable, Mapping

from stepwell.ir import Function
from stepwell.structure import CALLS


def reachable[T](start: Iterable[T], edges: Mapping[T, Iterable[T]]) -> set[T]:
    """These, and all that a chain of edges leads to from them."""
    seen = set(start)
    pending = list(seen)
    while pending:
        fresh = [each for each in edges.get(pending.pop(), ()) if each not in seen]
        seen.update(fresh)
        pending += fresh
    return seen


def call_graph(functions: Iterable[Function]) -> dict[str, set[str]]:
    """By name, the functions that each calls."""
    return {function.name: _callees(function) for function in functions}


def _callees(function: Function) -> set[str]:
    has_calls = any(axiom in CALLS for axiom in function.body.axioms)
    ops = function.body.walk() if has_calls else ()
    return {op.attrs["callee"] for op in ops if op.axiom in CALLS}
