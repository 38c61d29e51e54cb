"""Write a module as Python source. No name from the IR reaches the text but through `repr`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from stepwell import Axiom, CompileError, Module, Op, Region, Value
from stepwell.structure import CheckFailed, call, check, const, if_, loop
from stepwell_arith import axioms as arith
from stepwell_arith.types import is_scalar

_INFIX = {arith.add: "+", arith.sub: "-", arith.mul: "*", arith.div: "/", arith.mod: "%"}


class Writer:
    """`lines` run with `namespace` as their globals, and define the first function as `f0`."""

    def __init__(self, module: Module) -> None:
        self.namespace: dict[str, Any] = {"np": np, "CheckFailed": CheckFailed}
        self.functions = {function.name: f"f{i}" for i, function in enumerate(module.functions)}
        self.variables: dict[Value, str] = {}
        self.lines: list[str] = []
        for function in module.functions:
            body = function.body
            self.lines.append(f"def {self.functions[function.name]}({self.names(body.params)}):")
            self.lines += self.block(body, f"return [{self.names(body.yields)}]")

    def names(self, values: Iterable[Value]) -> str:
        """Tokens have no bits, and are left out."""
        real = (value for value in values if not value.type.erased)
        return ", ".join(self.variables.setdefault(v, f"v{len(self.variables)}") for v in real)

    def assign(self, targets: Sequence[Value], sources: Sequence[Value]) -> str:
        names = self.names(targets)
        return f"{names} = {self.names(sources)}" if names else "pass"

    def block(self, region: Region, *ending: str) -> list[str]:
        lines = [line for op in region.ops for line in STATEMENTS.get(op.axiom, _compute)(self, op)]
        return ["    " + line for line in (*lines, *ending)]


def _compute(out: Writer, op: Op) -> list[str]:
    """An op that Python has no operator for calls its own reference semantics."""
    result = out.names(op.results)
    if op.axiom in _INFIX:
        left, right = (out.names([operand]) for operand in op.operands)
        return [f"{result} = {left} {_INFIX[op.axiom]} {right}"]
    assert op.axiom.evaluate
    out.namespace[f"compute_{result}"] = partial(op.axiom.evaluate, **op.attrs)
    return [f"{result} = compute_{result}({out.names(op.operands)})  # {op.axiom.name!r}"]


def _constant(out: Writer, op: Op) -> list[str]:
    type, value = op.result.type, op.attrs["value"]
    if not is_scalar(type):
        raise CompileError(f"the pysource backend has no constants of {type}", op.location)
    literal = repr(value) if np.isfinite(value) else f"'{value}'"
    return [f"{out.names(op.results)} = np.{type.port.dtype}({literal})"]


def _branch(out: Writer, op: Op) -> list[str]:
    then, otherwise = (out.block(each, out.assign(op.results, each.yields)) for each in op.regions)
    return [f"if {out.names(op.operands)}:", *then, "else:", *otherwise]


def _loop(out: Writer, op: Op) -> list[str]:
    (region,) = op.regions
    again, *carried = region.yields
    ending = f"if not {out.names([again])}:", "    break", out.assign(region.params, carried)
    body = out.block(region, *ending)
    start, finish = out.assign(region.params, op.operands), out.assign(op.results, carried)
    return [start, "while True:", *body, finish]


def _check(out: Writer, op: Op) -> list[str]:
    message = f"{op.attrs.get('message', '')!r}.format({out.names(op.operands[1:])})"
    failure = f"    raise CheckFailed({op.attrs['error']!r}, {message})"
    return [f"if not {out.names(op.operands[:1])}:", failure]


def _call(out: Writer, op: Op) -> list[str]:
    callee = out.functions[op.attrs["callee"]]
    return [f"[{out.names(op.results)}] = {callee}({out.names(op.operands)})"]


STATEMENTS: dict[Axiom, Callable[[Writer, Op], list[str]]] = {
    const: _constant,
    if_: _branch,
    loop: _loop,
    check: _check,
    call: _call,
}
