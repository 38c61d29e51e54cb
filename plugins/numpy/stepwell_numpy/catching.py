"""`try`: a check that a handler would catch becomes a branch, and tracing goes on inside it.

So the check must be in the `try`'s own region, and not under a run-time branch or in a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from stepwell import Op, Value, active
from stepwell.structure import if_
from stepwell_numpy.control import Path, entered, joined
from stepwell_numpy.trace import NeedsConstant, Unreachable, current, refuse
from stepwell_numpy.values import IRRELEVANT

NO_HANDLER = -1


class _Caught(Unreachable):
    """A handler surely takes over. The argument is its number."""


class Catcher:
    """`handlers` holds the classes of each, and `state` gives what the code after them needs."""

    def __init__(self, handlers: Sequence[Any], state: Callable[[], Any]) -> None:
        self.handlers, self.state, self.scope = handlers, state, active().scope
        self.forks: list[tuple[Op, Path, Any, ExitStack, Any]] = []

    def fork(self, holds: Value, handler: Any) -> None:
        """Go on only if the condition holds, and else to the handler with this number."""
        builder, trace = active(), current()
        if builder.scope is not self.scope:
            cause = "an error under a run-time branch or in a loop cannot be caught outside it"
            raise NeedsConstant(cause, builder.location, "test for the case with `if`")
        if holds.constant is False:
            raise _Caught(handler)
        op, before = Op(if_, (holds,), {}, builder.location), trace.versions
        failed = Path(builder.open(op), (handler, self.state()), dict(before), {}, trace.stale)
        self.scope, stack = builder.open(op), ExitStack()
        changes = stack.enter_context(entered(self.scope, before, trace.stale))
        self.forks.append((op, failed, before, stack, changes))

    def run(self, body: Callable[[], None]) -> Any:
        """The number of the handler that must run next, and the state."""
        trace = current()
        if trace.catcher:
            refuse("a `try` inside another is not supported")
        try:
            value = self._outcome(body)
            while self.forks:
                op, failed, before, stack, changes = self.forks.pop()
                with stack:
                    scope, ends = active().scope, value is IRRELEVANT
                    passed = Path(scope, value, trace.versions, changes, trace.stale, ends)
                value = joined(op, passed, failed, before)
        finally:
            for _, _, _, stack, _ in reversed(self.forks):
                stack.close()
        if value is IRRELEVANT:
            raise Unreachable
        return value

    def _outcome(self, body: Callable[[], None]) -> Any:
        trace = current()
        trace.catcher = self
        try:
            body()
            return NO_HANDLER, self.state()
        except _Caught as caught:
            return caught.args[0], self.state()
        except Unreachable:
            return IRRELEVANT
        finally:
            trace.catcher = None
