from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from stepwell import Axiom, Backend, CompileError, Function, Module, Op, Region, Value, print_module
from stepwell.backend import Linker
from stepwell.callbacks import CALLS_PYTHON, Callback, Callbacks
from stepwell.convention import Convention, ports, spread
from stepwell.ir import without_tokens
from stepwell.structure import CALLS, Runnable

type Step = Callable[[], None]


class InterpBackend(Backend):
    def accepts(self, axiom: Axiom) -> bool:
        return True

    def code(self, module: Module) -> str:
        return print_module(module)

    def load(self, module: Module, convention: Convention) -> Linker:
        for op in module.walk():
            if op.axiom.evaluate is None:
                raise CompileError(f"{op.axiom.name} has no reference semantics", op.location)
            if op.axiom in CALLS_PYTHON:
                Callback.named_by(op, convention.callbacks)
        return partial(convention.link, partial(_run, module, convention.callbacks))


def _run(module: Module, callbacks: Callbacks, *given: Any) -> list[Any]:
    body = module.main.body
    takes, gives = ports(module.main)
    args = []
    for port, at, value in zip(takes, spread(takes, body.params), given, strict=True):
        args.append(body.params[at.start].type.literal(value))
        if at.stop - at.start > 1:
            lengths = [
                got for want, got in zip(port[1] or (), value.shape, strict=True) if want is None
            ]
            args += [p.type.literal(n) for p, n in zip(body.params[at][1:], lengths, strict=True)]
    interpreter = Interpreter(module, callbacks)
    try:
        with np.errstate(all="ignore"):
            results = interpreter.call(module.main.name, *args)
    finally:
        interpreter.idle.clear()  # its frames form a cycle, which would keep the arguments alive
    exported = []
    for port, at in zip(gives, spread(gives, body.yields), strict=True):
        type = body.yields[at.start].type
        exported.append(results[at.start] if type.port else type.export(results[at], port))
    return exported


class Interpreter:
    """Runs the functions of one module, on one thread."""

    def __init__(self, module: Module, callbacks: Callbacks | None = None) -> None:
        self.callbacks = callbacks or {}
        self.functions = {function.name: function for function in module.functions}
        self.idle: dict[str, list[Runnable]] = {name: [] for name in self.functions}

    def call(self, name: str, *args: Any) -> tuple[Any, ...]:
        """Tokens are neither passed nor returned."""
        # A prepared function holds its values, so each level of recursion needs one of its own.
        idle = self.idle[name]
        run = idle.pop() if idle else _Frame(self).function(self.functions[name])
        results = run(*args)
        idle.append(run)
        return results


class _Frame:
    """Prepares one function as closures over a table of its values."""

    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter
        self.values: dict[Value, Any] = {}

    def function(self, function: Function) -> Runnable:
        body = function.body
        return self.sequence(without_tokens(body.params), body.ops, without_tokens(body.yields))

    def region(self, region: Region) -> Runnable:
        return self.sequence(region.params, region.ops, region.yields)

    def sequence(
        self, params: Sequence[Value], ops: Sequence[Op], yields: Sequence[Value]
    ) -> Runnable:
        values, steps, fetch = self.values, [self.step(op) for op in ops], self.fetcher(yields)

        def run(*args: Any) -> tuple[Any, ...]:
            values.update(zip(params, args, strict=True))
            for step in steps:
                step()
            return fetch(values)

        return run

    def fetcher(self, wanted: Sequence[Value]) -> Callable[[Any], tuple[Any, ...]]:
        self.values.update(dict.fromkeys(value for value in wanted if value.type.erased))
        if len(wanted) > 1:
            return itemgetter(*wanted)
        return (lambda values: (values[wanted[0]],)) if wanted else lambda values: ()

    def step(self, op: Op) -> Step:
        attrs = {name: value for name, value in op.attrs.items() if name not in op.decisions}
        operands, results = op.operands, op.results
        if op.regions:
            attrs["regions"] = [self.region(region) for region in op.regions]
        else:
            operands, results = tuple(without_tokens(operands)), tuple(without_tokens(results))
        if op.axiom in CALLS:
            attrs["callee"] = partial(self.interpreter.call, attrs["callee"])
        if op.axiom in CALLS_PYTHON:
            attrs["callback"] = Callback.named_by(op, self.interpreter.callbacks)
        assert op.axiom.evaluate
        evaluate = partial(op.axiom.evaluate, **attrs) if attrs else op.axiom.evaluate
        values, fetch = self.values, self.fetcher(operands)

        def single() -> None:
            values[results[0]] = evaluate(*fetch(values))

        def several() -> None:
            values.update(zip(results, evaluate(*fetch(values)) or (), strict=True))

        return single if len(results) == 1 else several
