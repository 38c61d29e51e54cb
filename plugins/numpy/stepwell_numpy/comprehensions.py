"""A comprehension is the generator function that Python's manual says it is."""

from __future__ import annotations

import ast
import functools
from typing import Any

from stepwell_numpy import prelude

type Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
NAME = "<comprehension>"
_SOURCE = "<source>"


def _yielded(node: Comprehension) -> ast.expr:
    if not isinstance(node, ast.DictComp):
        is_spread = isinstance(item := node.elt, ast.Starred)
        return ast.YieldFrom(item.value) if is_spread else ast.Yield(item)  # type: ignore[attr-defined]
    if node.value is None:
        pairs_of: Any = prelude.pairs_of
        return ast.YieldFrom(ast.Call(ast.Constant(pairs_of), [node.key], []))
    return ast.Yield(ast.Tuple([node.key, node.value], ast.Load()))


@functools.lru_cache(maxsize=512)
def as_function(node: Comprehension) -> ast.FunctionDef:
    """Its one parameter is what the first clause iterates. A dict's yields pairs."""
    body: ast.stmt = ast.Expr(_yielded(node))
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = ast.If(test, [body], [])
        source = ast.Name(_SOURCE, ast.Load()) if clause is node.generators[0] else clause.iter
        body = ast.For(clause.target, source, [body], [])
    named = [each.target.id for each in ast.walk(node) if isinstance(each, ast.NamedExpr)]
    params = ast.arguments([], [ast.arg(_SOURCE)], None, [], [], None, [])
    function = ast.FunctionDef(
        name=NAME, args=params, body=[ast.Nonlocal(named), body], decorator_list=[]
    )  # type: ignore[call-overload, unused-ignore]
    located: ast.FunctionDef = ast.fix_missing_locations(ast.copy_location(function, node))
    return located
