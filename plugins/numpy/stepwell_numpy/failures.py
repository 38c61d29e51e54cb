"""Have the compiled function raise, by a check in the IR or a jump to the handler of a `try`."""

from __future__ import annotations

import builtins
import copy
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from stepwell import CompileError, Value
from stepwell.structure import boolean, check
from stepwell_affine.axioms import Index, index
from stepwell_numpy.trace import Restart, Unreachable, Unroll, current

MISUSE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What Python code raises when it is given a kind of value that it was not written for."""


def ensure(
    condition: Value | bool, error: type[BaseException], message: str, *details: Index
) -> None:
    """Raise at run time unless the condition holds. Each {} in the message takes a detail."""
    condition = condition if isinstance(condition, Value) else boolean(condition)
    if _is_caught(condition, error):
        return
    name = error.__name__
    if getattr(builtins, name, None) is not error:
        name = _register(name, error)
    _check(condition, name, message, details)


def handler_of(error: type[BaseException], handlers: Sequence[Any]) -> int:
    """The number of the first that catches it, or -1."""
    return next((at for at, kinds in enumerate(handlers) if issubclass(error, kinds)), -1)


def _is_caught(condition: Value, error: type[BaseException]) -> bool:
    catcher = current().catcher
    if condition.constant or not catcher or (number := handler_of(error, catcher.handlers)) < 0:
        return False
    catcher.fork(condition, number)
    return True


def fail(error: type[BaseException], message: str, *details: Index) -> NoReturn:
    ensure(False, error, message, *details)
    raise Unreachable


def fail_with(error: BaseException) -> NoReturn:
    """Raise at run time what was raised, or made, while compiling."""
    _is_caught(boolean(False), type(error))
    original = error.with_traceback(None)
    original.__context__ = None
    _check(boolean(False), _register(type(error).__name__, lambda *_: copy.copy(original)), "", ())
    raise Unreachable


def _register(name: str, make: Callable[..., BaseException]) -> str:
    errors = current().errors
    name = f"{name}.{len(errors)}"
    errors[name] = make
    return name


def _check(condition: Value, error: str, message: str, details: Sequence[Index]) -> None:
    if not condition.constant:
        check.emit(condition, *map(index, details), error=error, message=message)
    if condition.constant is False:
        raise Unreachable


def attempt[T](action: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Run Python or NumPy on constants now. What that raises, the compiled function raises."""
    try:
        return action(*args, **kwargs)
    except (CompileError, Unreachable, Restart, Unroll, RecursionError):
        raise
    except Exception as error:
        failure = error
    fail_with(failure)


def literal(text: str) -> str:
    """Text as part of a check's message."""
    return text.replace("{", "{{").replace("}", "}}")
