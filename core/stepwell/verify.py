"""Check that a module is well-formed: scopes, types, calls and each axiom's own conditions."""

from collections.abc import Callable, Mapping, Sequence

from stepwell.axiom import Interface
from stepwell.errors import IRError, suggest
from stepwell.ir import Function, Module, Op, Region, Value, types_of, without_tokens
from stepwell.structure import CALLS
from stepwell.types import Type

VERIFIES: Interface[Callable[[Op, Function], None]] = Interface(
    "Conditions that a type rule cannot see. Raises `IRError` if the op breaks one."
)


def verify(module: Module) -> None:
    """Raise an `IRError` for the first fault."""
    functions = {function.name: function for function in module.functions}
    if len(functions) != len(module.functions):
        raise IRError("two functions have the same name")
    for function in module.functions:
        _Verifier(function, functions).region(function.body)
        for param in function.body.params:
            param.type.verify_parameter(function)


class _Verifier:
    def __init__(self, function: Function, functions: Mapping[str, Function]) -> None:
        self.function, self.functions = function, functions
        self.visible: set[Value] = set()
        self.defined: set[Value] = set()

    def region(self, region: Region) -> None:
        self.define(region.params)
        for op in region.ops:
            try:
                self.op(op)
            except IRError as error:
                error.location = error.location or op.location
                raise
        if not self.visible.issuperset(region.yields):
            raise IRError(f"a region of @{self.function.name} yields a value that it cannot see")
        self.visible.difference_update(region.params, *(op.results for op in region.ops))

    def define(self, values: tuple[Value, ...]) -> None:
        if not self.defined.isdisjoint(values):
            raise IRError(f"a value of @{self.function.name} is defined twice")
        self.defined.update(values)
        self.visible.update(values)

    def op(self, op: Op) -> None:
        name = op.axiom.name
        for position, operand in enumerate(op.operands):
            if operand not in self.visible:
                raise IRError(f"operand {position} of {name} is not defined before it")
        for region in op.regions:
            self.region(region)
        expected, found = tuple(op.axiom.result_types(op, op.regions)), types_of(op.results)
        if expected != found:
            raise IRError(f"{name} must give {list(expected)}, not {list(found)}")
        if signature := CALLS.get(op.axiom):
            self.call(op, *signature(op))
        if more := VERIFIES.get(op.axiom):
            more(op, self.function)
        self.define(op.results)

    def call(self, op: Op, takes: Sequence[Type], returns: Sequence[Type]) -> None:
        name = op.attrs["callee"]
        if name not in self.functions:
            raise IRError(f"there is no function @{name}", hint=suggest(name, self.functions))
        body = self.functions[name].body
        for verb, values, ours in (
            ("takes", body.params, takes),
            ("returns", body.yields, returns),
        ):
            if (theirs := list(types_of(without_tokens(values)))) != list(ours):
                raise IRError(f"@{name} {verb} {theirs}, not {list(ours)}")
        if body.effects and not op.effects:
            raise IRError(f"the call is marked pure, but @{name} has effects")
