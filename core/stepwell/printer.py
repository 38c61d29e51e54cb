"""Write IR as text. docs/ir.md describes the format."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from stepwell.ir import Function, Module, Op, Region, Value
from stepwell.types import format_literal

FORMAT_VERSION = 1


def print_module(module: Module) -> str:
    functions = ["\n".join(_Printer().function(function)) for function in module.functions]
    return "\n\n".join([f"swir {FORMAT_VERSION}", *functions]) + "\n"


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.lines: list[str] = []

    def function(self, function: Function) -> list[str]:
        plain = re.fullmatch(r"[A-Za-z_][\w.]*", function.name, re.ASCII)
        name = function.name if plain else format_literal(function.name)
        params = self.params(function.body)
        self.lines.append(f"func @{name}({params}){_attrs(function.attrs)} {{")
        self.contents(function.body, "return", "  ")
        return [*self.lines, "}"]

    def contents(self, region: Region, terminator: str, indent: str) -> None:
        for op in region.ops:
            self.op(op, indent)
        if region.yields:
            self.lines.append(f"{indent}{terminator} {self.uses(region.yields)}")

    def op(self, op: Op, indent: str) -> None:
        line = indent
        if op.results:
            line += ", ".join(map(self.define, op.results)) + " = "
        line += op.axiom.name
        if op.operands:
            line += f"({self.uses(op.operands)})"
        # The `type` attribute is by convention the result's type, which is printed anyway.
        line += _attrs({name: value for name, value in op.attrs.items() if name != "type"})
        if op.results:
            line += " : " + ", ".join(str(result.type) for result in op.results)
        for region in op.regions:
            self.lines.append(line + (f" {{ |{self.params(region)}|" if region.params else " {"))
            self.contents(region, "yield", indent + "  ")
            line = indent + "}"
        self.lines.append(line)

    def define(self, value: Value) -> str:
        self.names[value] = f"%{len(self.names)}"
        return self.names[value]

    def params(self, region: Region) -> str:
        return ", ".join(f"{self.define(param)}: {param.type}" for param in region.params)

    def uses(self, values: Iterable[Value]) -> str:
        return ", ".join(self.names.get(value, "%undefined") for value in values)


def _attrs(attrs: Mapping[str, Any]) -> str:
    inside = ", ".join(f"{name}={format_literal(value)}" for name, value in attrs.items())
    return f" [{inside}]" if attrs else ""
