"""Check that a module is well-formed: scopes, types, calls and each axiom's own conditions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stepwell.axiom import Interface
from stepwell.errors import IRError, Location, suggest
from stepwell.ir import Function, Module, Op, Region, Value, types_of, without_tokens
from stepwell.structure import CALLS
from stepwell.types import Port, Type, format_literal

MAX_RANK = 64  # as in NumPy

VERIFIES: Interface[Callable[[Op, Function], None]] = Interface(
    "Conditions that a type rule cannot see. Raises `IRError` if the op breaks one."
)


def verify(module: Module, places: Mapping[str, Location] | None = None) -> None:
    """Raise an `IRError` for the first fault. One in no op gets its function's place, if given."""
    functions = {function.name: function for function in module.functions}
    if len(functions) != len(module.functions):
        raise IRError("two functions have the same name")
    for function in module.functions:
        try:
            _verify_ports(function)
            _Verifier(function, functions).region(function.body)
            for param in function.body.params:
                param.type.verify_parameter(function)
        except IRError as error:
            if error.location is None:
                error.cause = f"@{function.name}: {error.cause}"
                error.location = places.get(function.name) if places else None
            raise


def _verify_ports(function: Function) -> None:
    """The attributes `takes` and `gives` must describe the values, as backends trust them."""
    for name, values in (("takes", function.body.params), ("gives", function.body.yields)):
        if name not in function.attrs:
            continue
        ports, types = function.attrs[name], list(types_of(without_tokens(values)))
        if not (isinstance(ports, tuple) and all(map(_is_port, ports))):
            example = '[["float64", [?, 3]], ["int64", ?]] is an array and a scalar'
            raise IRError(f"`{name}` must list [dtype, shape] pairs", hint=example)
        rest = types.copy()
        if not all(_take_carriers(Port(*port), rest) for port in ports) or rest:
            raise IRError(
                f"`{name}` is {format_literal(ports)}, but it {name} {types}",
                hint="an array is the address of its elements, then an i64 for each ?",
            )


def _is_port(port: Any) -> bool:
    match port:
        case (str(), tuple(shape)) if len(shape) <= MAX_RANK:
            return all(n is None or (type(n) is int and 0 <= n < 2**63) for n in shape)
        case (str(), None):
            return True
    return False


def _take_carriers(port: Port, types: list[Any]) -> bool:
    """Remove the leading types that carry the port, and say whether they were right."""
    if not types:
        return False
    first = types.pop(0)
    if first.port or port.shape is None:
        return bool(first.port == port)
    count = port.shape.count(None)
    extents = [extent.port for extent in types[:count]]
    del types[:count]
    is_address = type(first).export is not Type.export
    element = getattr(first, "element", None)
    holds_dtype = element is None or element.port == Port(port.dtype)
    return is_address and holds_dtype and extents == [Port("int64")] * count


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
            raise IRError("a region yields a value that it cannot see")
        self.visible.difference_update(region.params, *(op.results for op in region.ops))

    def define(self, values: tuple[Value, ...]) -> None:
        if not self.defined.isdisjoint(values):
            raise IRError("a value is defined twice")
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
