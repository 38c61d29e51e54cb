"""`raise` and `assert`, whose messages may show run-time integers."""

from __future__ import annotations

import ast
from typing import Any, NoReturn

from stepwell import Value
from stepwell.structure import MAX_CHECK_DETAILS
from stepwell_numpy.expressions import Expressions
from stepwell_numpy.failures import attempt, fail, fail_with, literal
from stepwell_numpy.scalars import as_index, is_integer
from stepwell_numpy.trace import refuse
from stepwell_numpy.values import is_constant


def raise_from(frame: Expressions, error: Any, message: ast.expr | None) -> NoReturn:
    """Raise an exception, or make one of this class from the message and raise that."""
    if isinstance(error, BaseException):
        fail_with(error)
    if not (isinstance(error, type) and issubclass(error, BaseException)):
        refuse("only an exception or its class can be raised")
    if isinstance(message, ast.JoinedStr):
        details: list[Value] = []
        fail(error, "".join(_piece(frame, part, details) for part in message.values), *details)
    args = [] if message is None else [frame.evaluate(message)]
    if message is not None and not is_constant(args):
        args = [ast.unparse(message)]
    fail_with(attempt(error, *args))


def _piece(frame: Expressions, part: ast.expr, details: list[Value]) -> str:
    """Part of an f-string. A run-time value that is not a plain integer shows as its source."""
    if not isinstance(part, ast.FormattedValue) or is_constant(value := frame.evaluate(part.value)):
        return literal(frame.evaluate(part))
    items = value if isinstance(value, tuple) else (value,)
    is_plain = part.conversion == -1 and not part.format_spec and all(map(is_integer, items))
    if not is_plain or len(details) + len(items) > MAX_CHECK_DETAILS:
        return literal("{" + ast.unparse(part.value) + "}")
    details += map(as_index, items)
    fields = ", ".join(["{}"] * len(items))
    return f"({fields}{',' * (len(items) == 1)})" if isinstance(value, tuple) else fields
