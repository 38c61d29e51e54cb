"""Run a function's statements over traced values.

`break`, `continue` and `return` set a variable, which may be known only at run time. Whatever
follows such a statement then runs under a test of that variable.
"""

from __future__ import annotations

import ast
import importlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from stepwell import Location, Value, active
from stepwell_affine.algebra import choose
from stepwell_affine.axioms import within
from stepwell_numpy import operators, runs
from stepwell_numpy.calls import Calls
from stepwell_numpy.catching import Catcher
from stepwell_numpy.containers import fresh, owned
from stepwell_numpy.control import KeysDiffer, counted_loop, either, on_each_option, open_loop
from stepwell_numpy.expressions import OPERATORS, Expressions
from stepwell_numpy.flow import (
    Flow,
    Names,
    always_jumps,
    as_ifs,
    assigned,
    grows_its_list,
    may_leave,
    returns,
)
from stepwell_numpy.iteration import (
    Generator,
    Items,
    fold,
    is_short,
    items_of,
    iterable_of,
    length_of,
    loop_or_unroll,
    require_length,
)
from stepwell_numpy.objects import is_plain_store
from stepwell_numpy.raising import raise_from
from stepwell_numpy.scalars import as_index, number_of, truth
from stepwell_numpy.trace import MAX_VALUES, attempt, current, ensure, refuse
from stepwell_numpy.values import IRRELEVANT, UNBOUND, Array

JUMP, RESULT = "<jump>", "<result>"
NONE, CONTINUE, BREAK, RETURN = range(4)
Action = Callable[[], None]
_UNSUPPORTED: dict[type, tuple[str, str]] = {
    ast.ClassDef: ("defining a class", "define it outside the compiled function"),
}


def _is_cause(name: ast.Name, handler: ast.ExceptHandler) -> bool:
    return any(isinstance(each, ast.Raise) and each.cause is name for each in ast.walk(handler))


class Frame(Expressions):
    def __init__(
        self, calls: Calls, function: FunctionType, flow: Flow, parent: Expressions | None
    ) -> None:
        super().__init__(calls, function, flow.locals, parent)
        self.flow, self.globals = flow, flow.globals
        # For a generator: what takes each item, and whether that may stop it.
        self.consume: Callable[[Any], Any] = lambda item: False
        self.may_stop = False
        self.returns: set[Location | None] = set()

    def run(self, arguments: dict[str, Any]) -> Any:
        if not self.flow.yields:
            return self._run(arguments)

        def produce(consume: Callable[[Any], Any], may_stop: bool) -> None:
            location, self.consume, self.may_stop = active().location, consume, may_stop
            self.home = active().scope
            self._run(arguments)
            active().location = location

        return Generator(produce)

    def _run(self, arguments: dict[str, Any]) -> Any:
        if self.flow.cells:
            self.cells = owned({name: arguments.get(name, UNBOUND) for name in self.flow.cells})
        self.variables = {**arguments, JUMP: NONE, RESULT: IRRELEVANT}
        self.block(self.flow.body, self.flow.captured, lambda: self._return(ast.Return(None)))
        return self.variables[RESULT]

    def block(
        self, statements: Sequence[ast.stmt], needed: Names, then: Action = lambda: None
    ) -> None:
        """Run statements and `then`, as far as no jump leaves them. `needed` is read afterwards."""
        for at, statement in enumerate(statements):
            self.at(statement)
            if len(active().homes) > MAX_VALUES:
                refuse("the function is too large once its loops and helpers are unrolled")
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

    def _for(self, node: ast.For) -> None:
        iterable = iterable_of(self.evaluate(node.iter))
        self.at(node)
        if isinstance(iterable, Generator):
            self._consuming(node, iterable)
        elif type(iterable) is list and grows_its_list(node):
            self._catching_up(node, iterable)
        else:
            self._over_items(node, iterable)
        self._end_loop(node)

    def _over_items(self, node: ast.For, iterable: Any) -> None:
        items, before = items_of(iterable), dict(self.variables)
        length = length_of(iterable) if isinstance(iterable, list | dict) else None

        def unroll() -> None:
            self.variables = before
            for i in items.positions():
                trip = partial(self._trip, node, partial(self._take, node, items, i))
                self.unless_jumping(trip, self.flow.needed_around[node])

        def as_loop() -> None:
            versions = dict(current().versions)
            try:
                self._counted(node, items)
            except KeysDiffer:  # the first trip may be the only one that adds keys
                if not current().assumes(items.start + 1, items.stop) or items.length.constant == 1:
                    raise
                self.variables, current().versions = dict(before), versions
                self._trip(node, partial(self._take, node, items, items.start))
                rest = partial(self._counted, node, replace(items, start=items.start + 1))
                self.unless_jumping(rest, self.flow.needed_around[node])

        if self.flow.is_comprehension and is_short(items.length):
            items = replace(items, is_listed=True)
        loop_or_unroll(items, as_loop, unroll)
        if length is not None:
            self.at(node)
            require_length(iterable, length)

    def _consuming(self, node: ast.For, generator: Generator) -> None:
        def has_jumped(state: Any) -> Value:
            return as_index(state[0]).ne(NONE)

        def build(state: Any, through: Callable[..., Any]) -> Any:
            def step(now: Any, item: Callable[[], Any]) -> Any:
                return through(
                    now, partial(self._trip, node, lambda: self.assign(node.target, item()))
                )

            return fold(generator, state, step, has_jumped if self._may_leave(node) else None)

        self._carrying(node, build)

    def _catching_up(self, node: ast.For, items: list[Any]) -> None:
        """A loop over a list that goes on to the items which it appends."""

        def build(state: Any, through: Callable[..., Any]) -> Any:
            def step(carried: Any) -> tuple[Value, Any]:
                at = as_index(carried[0])
                take = lambda: self.assign(node.target, runs.item_at(runs.run_of(items), at))  # noqa: E731
                after = through(carried[1], partial(self._trip, node, take))
                return as_index(after[0]).eq(NONE) & (at + 1 < length_of(items)), (
                    number_of(at + 1),
                    after,
                )

            return either(truth(items), lambda: open_loop((0, state), step)[1], lambda: state)

        self._carrying(node, build)

    def _may_leave(self, node: ast.For | ast.While) -> bool:
        return may_leave(node, self.may_stop)

    def _take(self, node: ast.For, items: Items, i: Value) -> None:
        self.at(node)
        self.assign(node.target, items.item(i))

    def _trip(self, node: ast.For | ast.While, first: Action = lambda: None) -> None:
        first()
        self.block(node.body, self.flow.needed_around[node])
        jump = as_index(self.variables[JUMP])
        self.variables[JUMP] = (
            number_of(choose(jump.eq(CONTINUE), NONE, jump)) if self._may_leave(node) else NONE
        )

    def _carrying(
        self, node: ast.For | ast.While, build: Callable[[Any, Callable[..., Any]], Any]
    ) -> None:
        """`build(state, through)` makes a loop, whose trips call `through(state, action)`."""
        changed = assigned(node) & self.flow.needed_around[node]
        before, names = self.variables, [JUMP, RESULT, *sorted(changed)]

        def through(state: Any, action: Action) -> Any:
            self.variables = before | dict(zip(names, state, strict=True)) | {JUMP: NONE}
            action()
            return self._state(names)

        state = build(self._state(names), through)
        self.variables = before | dict(zip(names, state, strict=True))

    def _counted(self, node: ast.For, items: Items) -> None:
        def trip(i: Value) -> None:
            self._trip(node, partial(self._take, node, items, i))

        def plain(state: Any, through: Callable[..., Any]) -> Any:
            step = lambda i, now: through(now, partial(trip, i))  # noqa: E731
            return counted_loop(items.start, items.stop, state, step)

        def breakable(state: Any, through: Callable[..., Any]) -> Any:
            def step(carried: Any) -> tuple[Value, Any]:
                i = within(as_index(carried[0]), items.start, items.stop - 1)
                after = through(carried[1], partial(trip, i))
                return as_index(after[0]).eq(NONE) & (i + 1 < items.stop), (number_of(i + 1), after)

            def run() -> Any:
                return open_loop((number_of(items.start), state), step)[1]

            has_trips = items.start < items.stop
            is_sure = current().assumes(items.start + 1, items.stop)
            return run() if is_sure else either(has_trips, run, lambda: state)

        self._carrying(node, breakable if self._may_leave(node) else plain)

    def _while(self, node: ast.While) -> None:
        def again() -> Value:
            is_done = as_index(self.variables[JUMP]).ne(NONE)
            return truth(either(is_done, lambda: False, lambda: number_of(self.test(node.test))))

        def build(state: Any, through: Callable[..., Any]) -> Any:
            def step(now: Any) -> tuple[Value, Any]:
                after = through(now, partial(self._trip, node))
                return again(), after

            return either(self.test(node.test), lambda: open_loop(state, step), lambda: state)

        self._carrying(node, build)
        self._end_loop(node)

    def _end_loop(self, node: ast.For | ast.While) -> None:
        jump, needed = as_index(self.variables[JUMP]), self.flow.needed_after[node]

        def after_break() -> None:
            has_return = any(returns(each, self.may_stop) for each in ast.walk(node))
            left = choose(jump.eq(BREAK), NONE, jump)
            self.variables[JUMP] = number_of(left) if has_return else NONE

        def after_last_trip() -> None:
            self.variables[JUMP] = NONE
            self.block(node.orelse, needed)

        if node.orelse:
            self.branch(jump.eq(NONE), after_last_trip, after_break, needed)
        else:
            after_break()

    def _return(self, node: ast.Return) -> None:
        self.returns.add(active().location)
        self.variables[RESULT] = self.evaluate(node.value) if node.value else None
        self.variables[JUMP] = RETURN

    def _break(self, node: ast.Break) -> None:
        self.variables[JUMP] = BREAK

    def _continue(self, node: ast.Continue) -> None:
        self.variables[JUMP] = CONTINUE

    def _pass(self, node: ast.Pass) -> None:
        pass

    def _expr(self, node: ast.Expr) -> None:
        match node.value:
            case ast.Yield(value):
                is_stopped = self.consume(self.evaluate(value) if value else None)
            case ast.YieldFrom(value):

                def step(stopped: Any, item: Callable[[], Any]) -> Any:
                    return either(truth(stopped), lambda: True, lambda: self.consume(item()))

                is_stopped = fold(
                    self.evaluate(value), False, step, truth if self.may_stop else None
                )
            case _:
                self.evaluate(node.value)
                return
        self.variables[JUMP] = number_of(choose(truth(is_stopped), RETURN, NONE))

    _global = _nonlocal = _pass

    def _import(self, node: ast.Import) -> None:
        for each in node.names:
            module = attempt(importlib.import_module, each.name)
            top = each.name.partition(".")[0]
            self.store(each.asname or top, module if each.asname else sys.modules[top])

    def _importfrom(self, node: ast.ImportFrom) -> None:
        names = [each.name for each in node.names]
        given = node.module or "", self.function.__globals__, None, names, node.level
        module = attempt(__import__, *given)
        for each in node.names:
            ensure(hasattr(module, each.name), ImportError, f"cannot import name {each.name!r}")
            self.store(each.asname or each.name, self.calls.attribute(module, each.name))

    def _assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _annassign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.evaluate(node.value))

    def _augassign(self, node: ast.AugAssign) -> None:
        def updated(old: Any) -> Any:
            operand = self.evaluate(node.value)
            self.at(node)
            return operators.binary(OPERATORS[type(node.op)], old, operand, in_place=True)

        if isinstance(node.target, ast.Subscript):
            container, key = self.evaluate(node.target.value), self.evaluate(node.target.slice)
            self.at(node)
            old = operators.get_item(container, key)
            new = updated(old)
            if not (new is old and isinstance(container, list | dict)):
                operators.set_item(container, key, new)
            return
        if isinstance(node.target, ast.Attribute):
            owner = self.evaluate(node.target.value)
            old = fresh(self.calls.attribute(owner, self.mangled(node.target.attr)))
            new = updated(old)
            if new is not old or not is_plain_store(owner, node.target.attr):
                self.set_attribute(node.target, owner, new)
            return
        old = self.evaluate(node.target)
        new = updated(old)
        if new is not old or not isinstance(old, Array):
            self.assign(node.target, new)

    def _delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                operands = self.evaluate(target.value), self.evaluate(target.slice)
                on_each_option(partial(operators.delete_item, key=operands[1]), operands[0])
            elif isinstance(target, ast.Name) and target.id in self.local:
                self.look_up(target.id)
                self.store(target.id, UNBOUND)
            else:
                refuse("only local variables and items can be deleted")

    def _functiondef(self, node: ast.FunctionDef) -> None:
        decorators = [self.evaluate(each) for each in node.decorator_list]
        defined = self.define(node)
        for decorator in reversed(decorators):
            defined = self.calls.call(decorator, [defined], {})
        self.store(node.name, defined)

    def _assert(self, node: ast.Assert) -> None:
        if __debug__:
            holds = self.test(node.test)
            either(holds, lambda: None, lambda: raise_from(self, AssertionError, node.msg))

    def _raise(self, node: ast.Raise) -> None:
        match node.exc:
            case None:
                refuse("a bare `raise` is not supported")
            case ast.Call(kind, [message], []):
                raise_from(self, self.evaluate(kind), message)
        raise_from(self, self.evaluate(node.exc), None)

    def _try(self, node: ast.Try) -> None:
        if node.finalbody:
            refuse("`finally` is not supported", "put it around the call of the compiled function")
        kinds = [self.evaluate(each.type) if each.type else BaseException for each in node.handlers]
        needed = self.flow.needed_around[node]
        names = [JUMP, RESULT, *sorted(needed & self.local)]
        catcher = Catcher(kinds, partial(self._state, names))
        number, state = catcher.run(partial(self.block, node.body, needed))
        self.variables = dict(zip(names, state, strict=True))
        needed = self.flow.needed_after[node]

        def handle(at: int) -> None:
            if at == len(node.handlers):
                self.unless_jumping(partial(self.block, node.orelse, needed), needed)
                return
            run = partial(self._handle, node.handlers[at], needed)
            self.branch(as_index(number).eq(at), run, partial(handle, at + 1), needed)

        handle(0)

    def _handle(self, handler: ast.ExceptHandler, needed: Names) -> None:
        for each in ast.walk(handler):
            if (
                isinstance(each, ast.Name)
                and each.id == handler.name
                and not _is_cause(each, handler)
            ):
                self.at(each)
                refuse("the exception that was caught cannot be looked at")
        self.variables[JUMP] = NONE
        self.block(handler.body, needed)

    def _with(self, node: ast.With) -> None:
        for item in node.items:
            call = item.context_expr
            if not (isinstance(call, ast.Call) and self.evaluate(call.func) is np.errstate):
                refuse("`with` is supported only for np.errstate")
            if item.optional_vars:
                refuse("np.errstate gives nothing to name with `as`")
            if any(self.evaluate(each.value) not in ("ignore", "warn") for each in call.keywords):
                refuse("compiled code cannot act on floating-point events", 'use "ignore"')
        self.block(node.body, self.flow.needed_after[node])
