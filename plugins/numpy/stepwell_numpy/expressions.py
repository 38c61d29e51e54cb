"""Evaluate Python expressions over traced values."""

from __future__ import annotations

import ast
import builtins
import itertools
import linecache
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field
from functools import partial
from types import FunctionType, GeneratorType
from typing import Any

import numpy as np

from stepwell import Location, Value, active
from stepwell.builder import Scope
from stepwell.convention import ABSENT
from stepwell.records import entity
from stepwell_affine.axioms import index
from stepwell_numpy import lists, operators, prelude, runs, texts
from stepwell_numpy.calls import Calls
from stepwell_numpy.comprehensions import Comprehension, as_function
from stepwell_numpy.containers import Tail, changing, fresh, owned, record_of
from stepwell_numpy.control import either, on_each_option
from stepwell_numpy.failures import ensure, fail, literal
from stepwell_numpy.flow import assigned
from stepwell_numpy.installed import FrozenDict
from stepwell_numpy.iteration import (
    Generator,
    Items,
    collected,
    fold,
    items_of,
    iterable_of,
    unrolled,
)
from stepwell_numpy.membership import contains, is_same
from stepwell_numpy.objects import set_attribute, with_value
from stepwell_numpy.operands import require_equal
from stepwell_numpy.prelude_sequences import Rows
from stepwell_numpy.prelude_tables import Dict, Set
from stepwell_numpy.scalars import number_of, truth
from stepwell_numpy.source import FunctionNode
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import (
    UNBOUND,
    Array,
    Instance,
    Symbolic,
    is_growing,
    parts_of,
)

_SHORT_GENERATOR = 32  # items up to which one is unrolled, so that they can be fused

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


@entity
class Closure(Symbolic):
    """A function that traced code has defined."""

    node: FunctionNode
    frame: Expressions
    defaults: Sequence[Any]
    keyword_defaults: dict[str, Any]
    home: Scope = field(kw_only=True)
    stands_for = FunctionType

    @property
    def parts(self) -> Any:  # type: ignore[override]
        return [*self.defaults, *self.keyword_defaults.values()]


def is_prelude(function: FunctionType) -> bool:
    return str(function.__module__).startswith(prelude.__name__)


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
        self.cells: dict[str, Any] = {}  # the variables that change where no statement shows it
        self.globals: frozenset[str] = frozenset()
        self.is_prelude = is_prelude(function)
        self.file = function.__code__.co_filename
        self.home = active().scope

    def at(self, node: ast.expr | ast.stmt) -> None:
        if self.is_prelude:
            return
        column, line = node.col_offset, linecache.getline(self.file, node.lineno)
        if not line.isascii():  # the tree counts bytes
            column = len(line.encode()[:column].decode(errors="ignore"))
        active().location = Location(self.file, node.lineno, column + 1)

    def mangled(self, name: str) -> str:
        """What Python calls a private name that is written inside a class."""
        if not name.startswith("__") or name.endswith("__"):
            return name
        path = itertools.pairwise(self.function.__code__.co_qualname.split("."))
        classes = [outer for outer, inner in path if "<locals>" not in (outer, inner)]
        return f"_{classes[-1].lstrip('_')}{name}" if classes else name

    def evaluate(self, node: ast.expr) -> Any:
        self.at(node)
        handler = getattr(self, "_" + type(node).__name__.lower(), None)
        if handler is None:
            refuse(f"this kind of expression ({type(node).__name__}) is not supported")
        return fresh(handler(node))

    def test(self, node: ast.expr) -> Value:
        """The truth of an expression whose value is not otherwise needed."""
        if isinstance(node, ast.BoolOp):
            return truth(self._boolop(node, lambda operand: number_of(self.test(operand))))
        return truth(operators.condition(self.evaluate(node)))

    def look_up(self, name: str, unbound: type[NameError] = UnboundLocalError) -> Any:
        unset = f"the variable '{name}' is read before it has a value"
        if name in self.local:
            held = self.cells if name in self.cells else self.variables
            return with_value(held.get(name, UNBOUND), unbound, unset)
        if self.parent and name not in self.globals:
            return self.parent.look_up(name, NameError)
        if self.is_prelude:
            own = self.function.__closure__ if name == "__class__" else None
            return (
                own[0].cell_contents
                if own
                else self.function.__globals__.get(name) or getattr(builtins, name)
            )
        name = self.mangled(name)
        captures, code = self.calls.captures, self.function.__code__
        if name in code.co_freevars:
            found = captures.cell((self.function.__closure__ or ())[code.co_freevars.index(name)])
        else:
            found = captures.global_name(self.function, name)
        if found is ABSENT:
            fail(NameError, literal(f"name '{name}' is not defined"))
        return with_value(found, NameError, unset)

    def store(self, name: str, value: Any) -> None:
        code = self.function.__code__
        if name in self.cells:
            changing(self.cells)[name] = value
        elif name in self.local:
            self.variables[name] = value
        elif self.parent and name not in self.globals:
            self.parent.store(name, value)
        elif name in self.globals:
            current().assign(self.function.__globals__, self.mangled(name), value)
        else:
            cell = (self.function.__closure__ or ())[code.co_freevars.index(self.mangled(name))]
            current().assign(cell, "cell_contents", value)

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.store(name, value)
            case ast.Subscript(container, key):
                operands = self.evaluate(container), self.evaluate(key)
                self.at(target)
                operators.set_item(*operands, value)
            case ast.Tuple(targets) | ast.List(targets):
                self.at(target)
                items = on_each_option(partial(_unpacked, targets), value)
                for each, item in zip(targets, items, strict=True):
                    self.assign(each.value if isinstance(each, ast.Starred) else each, item)
            case ast.Attribute(owner):
                self.set_attribute(target, self.evaluate(owner), value)

    def set_attribute(self, node: ast.Attribute, owner: Any, value: Any) -> None:
        self.at(node)
        name = self.mangled(node.attr)
        if isinstance(owner, Array) and name in ("real", "imag"):
            operators.set_item(self.calls.attribute(owner, name), ..., value)
        elif isinstance(owner, Array) and name == "shape" and self._alone_holds(node.value, owner):
            reshaped = self.calls.call(np.reshape, [owner, value], {})
            if reshaped.base is not owner.base:
                refuse("this array may have to be copied to take that shape", "use reshape")
            self.assign(node.value, reshaped)
        else:
            on_each_option(lambda option: set_attribute(option, name, value), owner)

    def _alone_holds(self, node: ast.expr, array: Array) -> bool:
        """Whether the variable is the only name of a new array."""

        def count(value: Any) -> int:
            return int(value is array) + sum(map(count, parts_of(value)))

        is_new = not (array.base.origins or array.base.links)
        is_own = isinstance(node, ast.Name) and node.id in self.local
        is_outermost = active().scope is self.home and self.calls.depth == 1
        return is_new and is_own and is_outermost and count([self.variables, self.cells]) == 1

    def define(self, node: FunctionNode) -> Closure:
        named = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        keywords = {arg.arg: self.evaluate(default) for arg, default in named if default}
        defaults = [self.evaluate(each) for each in node.args.defaults]
        return Closure(node, self, defaults, keywords, home=self.home)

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

    def _set(self, node: ast.Set) -> Any:
        return self.calls.call(Set, [tuple(self._spread(node.elts))], {})

    def _setcomp(self, node: ast.SetComp) -> Any:
        return self.calls.call(
            Set, [self._generator(node, self.evaluate(node.generators[0].iter))], {}
        )

    def _new_dict(self, node: ast.expr) -> Any:
        return self.calls.call(Dict, (), {}) if node in current().hashed else owned({}, site=node)

    def _as_planned(self, node: ast.expr, items: Any) -> Any:
        """A new list, or `Rows` if an earlier trace has found that the lists in it change."""
        site = node, active().location if self.is_prelude else None
        if site in current().hashed:
            return self.calls.call(Rows, [items], {})
        record = record_of(items := collected(items))
        assert record
        record.site = site
        return items

    def _list(self, node: ast.List) -> Any:
        made = owned([])
        for each in node.elts:
            if isinstance(each, ast.Starred):
                lists.extend(made, self.evaluate(each.value))
            else:
                runs.append(made, self.evaluate(each))
        return self._as_planned(node, made)

    def _dict(self, node: ast.Dict) -> Any:
        made = self._new_dict(node)
        for key, value in zip(node.keys, node.values, strict=True):
            if key is not None:
                operators.set_item(made, self.evaluate(key), self.evaluate(value))
            elif isinstance(spread := self.evaluate(value), dict | FrozenDict):
                for pair in spread.items():
                    operators.set_item(made, *pair)
            else:
                refuse("only a dict can follow ** in a dict")
        return made

    def _slice(self, node: ast.Slice) -> slice:
        return slice(*(end and self.evaluate(end) for end in (node.lower, node.upper, node.step)))

    def _subscript(self, node: ast.Subscript) -> Any:
        container, key = self.evaluate(node.value), self.evaluate(node.slice)
        self.at(node)
        return operators.get_item(container, key)

    def _attribute(self, node: ast.Attribute) -> Any:
        is_growth = node.attr in ("append", "extend") and type(node.value) in _NAMING
        owner = (
            _NAMING[type(node.value)](self, node.value) if is_growth else self.evaluate(node.value)
        )
        owner = owner.parts[0] if type(owner) is Tail else owner
        self.at(node)
        return self.calls.attribute(owner, self.mangled(node.attr))

    def _call(self, node: ast.Call) -> Any:
        callee, args = self.evaluate(node.func), list(self._spread(node.args))
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg is None and not isinstance(value, dict | FrozenDict):
                refuse("only a dict can follow ** in a call")
            given = {keyword.arg: value} if keyword.arg else value
            ensure(kwargs.keys().isdisjoint(given), TypeError, "a keyword is given twice")
            kwargs.update(given)
        self.at(node)
        if callee is dict and not (args or kwargs):
            return self._new_dict(node)
        if callee is super and not args:
            args = [self.look_up("__class__"), self.look_up(self.function.__code__.co_varnames[0])]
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
            right = node.comparators[number]
            if isinstance(right, ast.Set) and isinstance(node.ops[number], ast.In | ast.NotIn):
                right = ast.copy_location(ast.Tuple(right.elts, ast.Load()), right)
            operands[number + 1 :] = [self.evaluate(right)]
            self.at(node)
            return _compared(node.ops[number], *operands[number : number + 2])

        return _short_circuit([partial(step, number) for number in range(len(node.ops))], True)

    def _namedexpr(self, node: ast.NamedExpr) -> Any:
        self.store(node.target.id, value := self.evaluate(node.value))
        return value

    def _joinedstr(self, node: ast.JoinedStr) -> Any:
        return texts.text(texts.concatenated, *(self.evaluate(part) for part in node.values))

    def _templatestr(self, node: ast.expr) -> Any:
        refuse("a t-string is not supported", "use an f-string")

    def _formattedvalue(self, node: ast.FormattedValue) -> Any:
        value = self.evaluate(node.value)
        spec = self.evaluate(node.format_spec) if node.format_spec else ""
        return texts.text(texts.formatted, value, node.conversion, spec)

    def _generator(self, node: Comprehension, source: Any) -> Any:
        function = Closure(as_function(node), self, (), {}, home=self.home)
        return self.calls.call(function, [source], {})

    def _listcomp(self, node: ast.ListComp) -> Any:
        return self._as_planned(node, self._generator(node, self.evaluate(node.generators[0].iter)))

    def _dictcomp(self, node: ast.DictComp) -> Any:
        pairs, made = (
            self._generator(node, self.evaluate(node.generators[0].iter)),
            self._new_dict(node),
        )
        fold(pairs, None, lambda _, pair: operators.set_item(made, *pair()))
        return made

    def _generatorexp(self, node: ast.GeneratorExp) -> Any:
        """Each item is computed only when it is asked for."""
        first, *rest = node.generators
        given = iterable_of(self.evaluate(first.iter))
        if rest or first.ifs or isinstance(given, Generator) or isinstance(node.elt, ast.Starred):
            return self._generator(node, given)
        source = items_of(given)
        inner = Expressions(self.calls, self.function, assigned(first.target), self)

        def item(i: Value) -> Any:
            inner.assign(first.target, source.item(i))
            return inner.evaluate(node.elt)

        length = source.length.constant
        is_listed = source.is_listed or (length is not None and length <= _SHORT_GENERATOR)
        return Items(GeneratorType, source.start, source.stop, item, [source], is_listed)


_NAMING: dict[type, Callable[..., Any]] = {
    ast.Name: Expressions._name,
    ast.Attribute: Expressions._attribute,
    ast.Subscript: Expressions._subscript,
}
"""These evaluate a list without counting that as a look at its items."""


def _unpacked(targets: Sequence[ast.expr], value: Any) -> tuple[Any, ...]:
    value = collected(value) if isinstance(value, Instance | Generator) else value
    stars = [at for at, target in enumerate(targets) if isinstance(target, ast.Starred)]
    if ((isinstance(value, Array) and value.ndim) or is_growing(value)) and not stars:
        require_equal(
            items_of(value).length, index(len(targets)), "wrong number of values to unpack"
        )
        return tuple(operators.get_item(value, at) for at in range(len(targets)))
    items = unrolled(value)
    fits = len(items) >= len(targets) - 1 if stars else len(items) == len(targets)
    ensure(fits, ValueError, f"cannot unpack {len(items)} values into {len(targets)}")
    if stars:
        stop = len(items) - (len(targets) - stars[0] - 1)
        items[stars[0] : stop] = [owned(items[stars[0] : stop])]
    return tuple(items)


def _short_circuit(steps: Sequence[Callable[[], Any]], is_and: bool) -> Any:
    first = steps[0]()
    if len(steps) == 1:
        return first
    sides = [lambda: _short_circuit(steps[1:], is_and), lambda: first]
    return either(truth(operators.condition(first)), *(sides if is_and else sides[::-1]))


def _compared(op: ast.cmpop, a: Any, b: Any) -> Any:
    if isinstance(op, ast.Is | ast.IsNot):
        return number_of(is_same(a, b) if isinstance(op, ast.Is) else ~is_same(a, b))
    if isinstance(op, ast.In | ast.NotIn):
        found = contains(b, a)
        return number_of(found if isinstance(op, ast.In) else ~found)
    return operators.binary(OPERATORS[type(op)], a, b)
