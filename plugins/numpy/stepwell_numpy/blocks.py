"""Run a function's statements over traced values.

`break`, `continue` and `return` set a variable, which may be known only at run time. Whatever
follows such a statement then runs under a test of that variable.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

from stepwell import Location, Value
from stepwell_numpy.calls import Calls
from stepwell_numpy.control import either
from stepwell_numpy.expressions import Expressions
from stepwell_numpy.flow import (
    Flow,
    Names,
    always_jumps,
    as_ifs,
)
from stepwell_numpy.scalars import as_index, truth
from stepwell_numpy.trace import current, refuse, take_steps
from stepwell_numpy.values import IRRELEVANT, UNBOUND

JUMP, RESULT = "<jump>", "<result>"
NONE, CONTINUE, BREAK, RETURN = range(4)
type Action = Callable[[], None]
_UNSUPPORTED: dict[type, tuple[str, str]] = {
    ast.ClassDef: ("defining a class", "define it outside the compiled function"),
}


class Blocks(Expressions):
    def __init__(
        self, calls: Calls, function: FunctionType, flow: Flow, parent: Expressions | None
    ) -> None:
        super().__init__(calls, function, flow.locals, parent)
        self.flow, self.globals = flow, flow.globals
        # For a generator: what takes each item, and whether that may stop it.
        self.consume: Callable[[Any], Any] = lambda item: False
        self.may_stop = False
        self.returns: set[Location | None] = set()

    def block(
        self, statements: Sequence[ast.stmt], needed: Names, then: Action = lambda: None
    ) -> None:
        """Run statements and `then`, as far as no jump leaves them. `needed` is read afterwards."""
        for at, statement in enumerate(statements):
            self.at(statement)
            take_steps()
            statement = as_ifs(statement) if isinstance(statement, ast.Match) else statement
            rest = partial(self.block, statements[at + 1 :], needed, then)
            if isinstance(statement, ast.If) and (
                always_jumps(statement.body) or always_jumps(statement.orelse)
            ):
                # The rest runs on one side only, so nothing needs to meet before it.
                self._if(statement, needed, rest)
                return
            handler = getattr(self, "_" + type(statement).__name__.lower(), None)
            if handler is None:
                name, hint = _UNSUPPORTED.get(type(statement), ("this statement", ""))
                refuse(f"{name} is not supported", hint)
            handler(statement)
            if self.variables[JUMP] is not NONE:
                self.unless_jumping(rest, needed)
                return
        then()

    def unless_jumping(self, action: Action, needed: Names) -> None:
        def go_on() -> None:
            self.variables[JUMP] = NONE
            action()

        self.branch(as_index(self.variables[JUMP]).eq(NONE), go_on, lambda: None, needed)

    def branch(self, condition: Value, then: Action, otherwise: Action, needed: Names) -> None:
        if condition.constant is not None:
            (then if condition.constant else otherwise)()
            return
        before, names = self.variables, [JUMP, RESULT, *sorted(needed & self.local)]

        def side(action: Action) -> tuple[Any, ...]:
            self.variables = dict(before)
            action()
            return self._state(names)

        state = either(condition, partial(side, then), partial(side, otherwise))
        self.variables = dict(zip(names, state, strict=True))

    def _state(self, names: Sequence[str]) -> tuple[Any, ...]:
        has_returned = self.variables[JUMP] is RETURN
        return tuple(
            IRRELEVANT
            if has_returned and name in self.local - self.flow.captured
            else self.variables.get(name, UNBOUND)
            for name in names
        )

    def _if(self, node: ast.If, needed: Names | None = None, rest: Action = lambda: None) -> None:
        needed = self.flow.needed_after[node] if needed is None else needed
        condition = self.test(node.test)
        if self.flow.is_comprehension and (known := current().decide(condition, True)) is not None:
            condition = truth(known)
        self.at(node)
        sides = [partial(self.block, side, needed, rest) for side in (node.body, node.orelse)]
        self.branch(condition, sides[0], sides[1], needed)
