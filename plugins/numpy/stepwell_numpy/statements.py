"""One call of a function, and its statements other than branches and loops."""

from __future__ import annotations

import ast
import importlib
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stepwell import active
from stepwell_affine.algebra import choose
from stepwell_numpy import operators
from stepwell_numpy.blocks import BREAK, CONTINUE, JUMP, NONE, RESULT, RETURN
from stepwell_numpy.catching import Catcher
from stepwell_numpy.containers import fresh, owned
from stepwell_numpy.control import either, on_each_option
from stepwell_numpy.expressions import OPERATORS
from stepwell_numpy.failures import attempt, ensure
from stepwell_numpy.flow import (
    Names,
)
from stepwell_numpy.iteration import (
    Generator,
    fold,
)
from stepwell_numpy.loops import Loops
from stepwell_numpy.objects import is_plain_store
from stepwell_numpy.raising import raise_from
from stepwell_numpy.scalars import as_index, number_of, truth
from stepwell_numpy.trace import refuse
from stepwell_numpy.values import IRRELEVANT, UNBOUND, Array


def _is_cause(name: ast.Name, handler: ast.ExceptHandler) -> bool:
    return any(isinstance(each, ast.Raise) and each.cause is name for each in ast.walk(handler))


class Frame(Loops):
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
