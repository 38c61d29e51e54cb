"""Evaluate Python expressions over traced values."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import FunctionType, GeneratorType
from typing import Any

from stepwell import Location, Value, active
from stepwell.convention import ABSENT
from stepwell_affine.algebra import choose
from stepwell_affine.axioms import index
from stepwell_numpy import operators
from stepwell_numpy.calls import Calls
from stepwell_numpy.control import either, on_each_option
from stepwell_numpy.iteration import listed, unrolled
from stepwell_numpy.operands import require_equal
from stepwell_numpy.scalars import constant_flag, number_of, truth
from stepwell_numpy.source import FunctionNode
from stepwell_numpy.trace import attempt, ensure, fail, literal, refuse
from stepwell_numpy.values import UNBOUND, Array, Choice, Scalar, Symbolic, is_constant, python_type

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.MatMult: operator.matmul,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}


@dataclass(frozen=True, eq=False)
class Closure(Symbolic):
    """A function that traced code has defined."""

    node: FunctionNode
    frame: Expressions
    defaults: Sequence[Any]
    keyword_defaults: dict[str, Any]
    stands_for = FunctionType


class Expressions:
    """One scope of names. Those that are not `local` are in `parent`, or else in `function`."""

    def __init__(
        self,
        calls: Calls,
        function: FunctionType,
        local: frozenset[str],
        parent: Expressions | None,
    ) -> None:
        self.calls, self.function, self.local, self.parent = calls, function, local, parent
        self.variables: dict[str, Any] = {}
        self.file = function.__code__.co_filename

    def at(self, node: ast.expr | ast.stmt) -> None:
        active().location = Location(self.file, node.lineno, node.col_offset + 1)

    def evaluate(self, node: ast.expr) -> Any:
        self.at(node)
        handler = getattr(self, "_" + type(node).__name__.lower(), None)
        if handler is None:
            refuse(f"this kind of expression ({type(node).__name__}) is not supported")
        return handler(node)

    def test(self, node: ast.expr) -> Value:
        """The truth of an expression whose value is not otherwise needed."""
        if isinstance(node, ast.BoolOp):
            return truth(self._boolop(node, lambda operand: number_of(self.test(operand))))
        return truth(operators.condition(self.evaluate(node)))

    def look_up(self, name: str) -> Any:
        if name in self.local:
            return _bound(name, self.variables.get(name, UNBOUND))
        if self.parent:
            return self.parent.look_up(name)
        captures, code = self.calls.captures, self.function.__code__
        if name in code.co_freevars:
            found = captures.cell((self.function.__closure__ or ())[code.co_freevars.index(name)])
        else:
            found = captures.global_name(self.function, name)
        if found is ABSENT:
            fail(NameError, literal(f"name '{name}' is not defined"))
        return found

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.variables[name] = value
            case ast.Subscript(container, key):
                operands = self.evaluate(container), self.evaluate(key)
                self.at(target)
                operators.set_item(*operands, value)
            case ast.Tuple(targets) | ast.List(targets):
                self.at(target)
                items = on_each_option(partial(_unpacked, targets), value)
                for each, item in zip(targets, items, strict=True):
                    self.assign(each.value if isinstance(each, ast.Starred) else each, item)
            case _:
                self.at(target)
                refuse("assigning to an attribute is not supported", "return the value instead")

    def define(self, node: FunctionNode) -> Closure:
        named = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        keywords = {arg.arg: self.evaluate(default) for arg, default in named if default}
        return Closure(node, self, [self.evaluate(each) for each in node.args.defaults], keywords)

    def _lambda(self, node: ast.Lambda) -> Closure:
        return self.define(node)

    def _constant(self, node: ast.Constant) -> Any:
        return node.value

    def _name(self, node: ast.Name) -> Any:
        return self.look_up(node.id)

    def _spread(self, nodes: Sequence[ast.expr]) -> Iterator[Any]:
        for node in nodes:
            if isinstance(node, ast.Starred):
                yield from unrolled(self.evaluate(node.value))
            else:
                yield self.evaluate(node)

    def _tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self._spread(node.elts))

    def _list(self, node: ast.List) -> Any:
        return operators.owned(list(self._spread(node.elts)))

    def _dict(self, node: ast.Dict) -> Any:
        items = {}
        for key, value in zip(node.keys, node.values, strict=True):
            given = (
                self.evaluate(value) if key is None else {self.evaluate(key): self.evaluate(value)}
            )
            if not (isinstance(given, dict) and is_constant(list(given))):
                refuse("the keys of a dict must be known when the function is compiled")
            items.update(given)
        return operators.owned(items)

    def _slice(self, node: ast.Slice) -> slice:
        return slice(*(end and self.evaluate(end) for end in (node.lower, node.upper, node.step)))

    def _subscript(self, node: ast.Subscript) -> Any:
        container, key = self.evaluate(node.value), self.evaluate(node.slice)
        self.at(node)
        return operators.get_item(container, key)

    def _attribute(self, node: ast.Attribute) -> Any:
        owner = self.evaluate(node.value)
        self.at(node)
        return self.calls.attribute(owner, node.attr)

    def _call(self, node: ast.Call) -> Any:
        callee, args = self.evaluate(node.func), list(self._spread(node.args))
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg is None and not isinstance(value, dict):
                refuse("only a dict can follow ** in a call")
            kwargs.update({keyword.arg: value} if keyword.arg else value)
        self.at(node)
        return self.calls.call(callee, args, kwargs)

    def _binop(self, node: ast.BinOp) -> Any:
        chain = [node]  # a long sum nests to the left, and must not use up Python's stack
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        result = self.evaluate(chain[-1].left)
        for link in reversed(chain):
            right = self.evaluate(link.right)
            self.at(link)
            result = operators.binary(OPERATORS[type(link.op)], result, right)
        return result

    def _unaryop(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return number_of(~self.test(node.operand))
        operand = self.evaluate(node.operand)
        self.at(node)
        return operators.unary(OPERATORS[type(node.op)], operand)

    def _boolop(self, node: ast.BoolOp, evaluate: Callable[[ast.expr], Any] | None = None) -> Any:
        steps = [partial(evaluate or self.evaluate, operand) for operand in node.values]
        return _short_circuit(steps, isinstance(node.op, ast.And))

    def _ifexp(self, node: ast.IfExp) -> Any:
        sides = [partial(self.evaluate, side) for side in (node.body, node.orelse)]
        return either(self.test(node.test), *sides)

    def _compare(self, node: ast.Compare) -> Any:
        operands = [self.evaluate(node.left)]

        def step(number: int) -> Any:
            operands[number + 1 :] = [self.evaluate(node.comparators[number])]
            self.at(node)
            return _compared(node.ops[number], *operands[number : number + 2])

        return _short_circuit([partial(step, number) for number in range(len(node.ops))], True)

    def _namedexpr(self, node: ast.NamedExpr) -> Any:
        refuse("the := operator is not supported", "assign in a statement of its own")

    def _joinedstr(self, node: ast.JoinedStr) -> str:
        return "".join(self.evaluate(part) for part in node.values)

    def _formattedvalue(self, node: ast.FormattedValue) -> str:
        value = self.evaluate(node.value)
        if not is_constant(value):
            refuse("formatting a run-time value is supported only in the message of an error")
        convert: Any = {115: str, 114: repr, 97: ascii}.get(node.conversion, lambda same: same)
        spec = self.evaluate(node.format_spec) if node.format_spec else ""
        return attempt(format, convert(value), spec)

    def _listcomp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        targets = [n for each in node.generators for n in ast.walk(each.target)]
        names = frozenset(each.id for each in targets if isinstance(each, ast.Name))
        inner, items = Expressions(self.calls, self.function, names, self), []

        def generate(clauses: Sequence[ast.comprehension], scope: Expressions) -> None:
            if not clauses:
                items.append(inner.evaluate(node.elt))
                return
            for item in unrolled(scope.evaluate(clauses[0].iter)):
                inner.assign(clauses[0].target, item)
                tests = (number_of(inner.test(test)) for test in clauses[0].ifs)
                if all(constant_flag(test, "the condition of a comprehension") for test in tests):
                    generate(clauses[1:], inner)

        generate(node.generators, self)
        return operators.owned(items)

    def _generatorexp(self, node: ast.GeneratorExp) -> Any:
        return listed(self._listcomp(node), GeneratorType)


def _bound(name: str, value: Any) -> Any:
    message = literal(
        f"cannot access local variable '{name}' where it is not associated with a value"
    )
    if isinstance(value, Choice) and any(option is UNBOUND for option in value.options):
        gap = next(at for at, option in enumerate(value.options) if option is UNBOUND)
        ensure(value.tag.ne(gap), UnboundLocalError, message)
        rest = value.options[:gap] + value.options[gap + 1 :]
        tag = choose(value.tag > gap, value.tag - 1, value.tag)
        return rest[0] if len(rest) == 1 else Choice(tag, rest)
    if value is UNBOUND:
        fail(UnboundLocalError, message)
    return value


def _unpacked(targets: Sequence[ast.expr], value: Any) -> tuple[Any, ...]:
    stars = [at for at, target in enumerate(targets) if isinstance(target, ast.Starred)]
    if isinstance(value, Array) and value.ndim and not stars:
        require_equal(value.extents[0], index(len(targets)), "wrong number of values to unpack")
        return tuple(operators.get_item(value, at) for at in range(len(targets)))
    items = unrolled(value)
    fits = len(items) >= len(targets) - 1 if stars else len(items) == len(targets)
    ensure(fits, ValueError, f"cannot unpack {len(items)} values into {len(targets)}")
    if stars:
        stop = len(items) - (len(targets) - stars[0] - 1)
        items[stars[0] : stop] = [operators.owned(items[stars[0] : stop])]
    return tuple(items)


def _short_circuit(steps: Sequence[Callable[[], Any]], is_and: bool) -> Any:
    first = steps[0]()
    if len(steps) == 1:
        return first
    sides = [lambda: _short_circuit(steps[1:], is_and), lambda: first]
    return either(truth(operators.condition(first)), *(sides if is_and else sides[::-1]))


def _compared(op: ast.cmpop, a: Any, b: Any) -> Any:
    if isinstance(op, ast.Is | ast.IsNot):
        same = on_each_option(lambda x: on_each_option(partial(_is_same_object, x), b), a)
        return same if isinstance(op, ast.Is) else number_of(~truth(same))
    if isinstance(op, ast.In | ast.NotIn):
        found = _contains(b, a)
        return number_of(found if isinstance(op, ast.In) else ~found)
    return operators.binary(OPERATORS[type(op)], a, b)


def _is_same_object(a: Any, b: Any) -> Any:
    if (
        a is b
        or python_type(a) is not python_type(b)
        or not any(isinstance(x, Array | Scalar) for x in (a, b))
    ):
        return a is b
    if python_type(a) is not bool:
        refuse("whether two arrays or numbers are the same object cannot be compiled")
    return operators.binary(operator.eq, a, b)


def _contains(container: Any, item: Any) -> Value:
    if is_constant(item) and (isinstance(container, dict) or is_constant(container)):
        return truth(attempt(operator.contains, container, item))
    if not isinstance(container, tuple | list):
        refuse(f"`in` with this {python_type(container).__name__} is not supported")
    found = truth(False)
    for each in container:
        found |= truth(operators.condition(operators.binary(operator.eq, item, each)))
    return found
