"""A comprehension is the generator function that Python's manual says it is."""

from __future__ import annotations

import ast
import functools

type Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
NAME = "<comprehension>"
_SOURCE = "<source>"


@functools.lru_cache(maxsize=512)
def as_function(node: Comprehension) -> ast.FunctionDef:
    """Its one parameter is what the first clause iterates. A dict's yields pairs."""
    is_dict = isinstance(node, ast.DictComp)
    item = ast.Tuple([node.key, node.value], ast.Load()) if is_dict else node.elt  # type: ignore[union-attr]
    body: ast.stmt = ast.Expr(ast.Yield(item))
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
