"""Find the syntax tree of a function, and make sure that it is the code that was imported."""

from __future__ import annotations
import __future__

import ast
import functools
import re
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

from stepwell import Location
from stepwell.sources import texts_of

FunctionNode = ast.FunctionDef | ast.Lambda

_FUTURE_FLAGS = __future__.annotations.compiler_flag
_IMPORT = re.compile(r"(lazy )?(from [\w.]+ )?import [\w., ]+(#.*)?")


def location_of(code: CodeType) -> Location:
    return Location(code.co_filename, code.co_firstlineno)


def tree_of(code: CodeType, namespace: dict[str, Any]) -> FunctionNode | None:
    """None if the source is missing, or has changed since the code was compiled."""
    texts = (
        tried
        for text in texts_of(code, namespace)
        for tried in (_excerpt(text, code.co_firstlineno), text)
    )
    trees = (_tree_in(text, code) for text in texts)
    return next(filter(None, trees), None)


def _excerpt(text: str, line: int) -> str:
    """What look like the imports and the statement around a line, as a long file is slow to parse.

    The lines keep their numbers. A wrong guess does not parse, or gives other bytecode.
    """
    lines = text.split("\n")
    starts = [at for at, each in enumerate(lines) if each[:1] not in " \t#)]}"]
    start = max((at for at in starts if at < line), default=0)
    heads = [at for at in starts if at >= start and not lines[at].startswith("@")]
    stop = heads[1] if heads[1:] else len(lines)
    before = [each if _IMPORT.fullmatch(each) else "" for each in lines[:start]]
    return "\n".join([*before, *lines[start:stop], ""])


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


@functools.lru_cache(maxsize=512)
def _tree_in(text: str, code: CodeType) -> FunctionNode | None:
    module, line = _parse(text), code.co_firstlineno
    statements = module.body if module else []
    imports = [each for each in statements if isinstance(each, ast.Import | ast.ImportFrom)]
    for statement in statements:
        if _first_line(statement) <= line <= (statement.end_lineno or line):
            # Whether a name was imported in the same unit changes the code of a call on it.
            for unit in ([*imports, statement], [statement], statements):
                if any(_is_same(code, found) for found in _compiled(unit, code)):
                    return _node_of(statement, code)
    return None


def _first_line(node: Any) -> int:
    return int(min(each.lineno for each in [node, *getattr(node, "decorator_list", ())]))


def _compiled(statements: list[Any], like: CodeType) -> Iterator[CodeType]:
    unit, flags = ast.Module(statements, []), like.co_flags & _FUTURE_FLAGS
    try:
        with warnings.catch_warnings(action="ignore"):
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            pending = [compile(unit, like.co_filename, "exec", flags, dont_inherit=True)]
    except SyntaxError:
        return
    while pending:
        yield pending[-1]
        pending += [each for each in pending.pop().co_consts if isinstance(each, CodeType)]


def _is_same(loaded: CodeType, fresh: CodeType) -> bool:
    if (loaded.co_name, loaded.co_firstlineno) != (fresh.co_name, fresh.co_firstlineno):
        return False
    if "@pytest_ar" in loaded.co_names:  # pytest rewrites asserts, and only adds to the rest
        return set(fresh.co_names) <= {*loaded.co_names, "AssertionError"}
    return bool(_essence(loaded) == _essence(fresh))


def _essence(code: CodeType) -> Any:
    constants = [_essence(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    return code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants


def _node_of(statement: ast.stmt, code: CodeType) -> FunctionNode | None:
    """Among lambdas on one line, the smallest whose body spans the code's instructions."""
    spans = [
        ((line, column), (last, end))
        for line, last, column, end in code.co_positions()
        if None not in (line, last, column, end) and (line, column) != (last, end)
    ]
    found: list[FunctionNode] = []
    for node in ast.walk(statement):
        if isinstance(node, FunctionNode) and _first_line(node) == code.co_firstlineno:
            if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
                return node
            if isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
                found += [node] * all(_spans(node.body, *span) for span in spans)
    return found[-1] if len(found) == 1 or (found and spans) else None


def _spans(node: ast.expr, start: Any, end: Any) -> bool:
    return bool(
        (node.lineno, node.col_offset) <= start and end <= (node.end_lineno, node.end_col_offset)
    )
