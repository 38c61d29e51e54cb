"""What a function's syntax says of its variables: which are local, and which are live where."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from stepwell_numpy.comprehensions import NAME
from stepwell_numpy.source import FunctionNode

type Names = frozenset[str]
_LAZY = FunctionNode | ast.GeneratorExp
_EFFECTLESS = ast.Name | ast.Attribute | ast.Constant


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The node and those inside it, but not inside nested functions or comprehension targets."""
    pending = [node]
    while pending:
        last = pending.pop()
        yield last
        if isinstance(last, ast.comprehension):
            pending += [last.iter, *last.ifs]
        elif not isinstance(last, FunctionNode):
            pending += ast.iter_child_nodes(last)


def assigned(*nodes: ast.AST) -> Names:
    return frozenset(
        name for node in nodes for each in _own_nodes(node) if (name := _bound_by(each))
    )


@functools.lru_cache(maxsize=512)
def updated_in_place(loop: ast.stmt) -> Names:
    """The variables that it never binds anew, and changes by `a[i] = x`, `a += x` or `out=a`."""
    nodes = list(_own_nodes(loop))
    augmented = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    changed = {n for n in nodes if isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store)}
    outs = {node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "out"}
    names = set()
    for target in (*augmented, *changed, *outs):
        while isinstance(target, ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name):
            names.add(target.id)
    return frozenset(names - {_bound_by(node) for node in nodes if node not in augmented})


def always_augmented(loop: ast.For | ast.While) -> Iterator[str]:
    """The variables that a statement like `s += x` or `s = f(s)` changes, outside any branch."""
    for statement in loop.body:
        match statement:
            case ast.AugAssign(ast.Name(name)):
                yield name
            case ast.Assign([ast.Name(name)], value) if name in _used(value):
                yield name
            case ast.For() | ast.While():
                yield from always_augmented(statement)


def _bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.FunctionDef(name):
            return name
        case ast.ExceptHandler(name=name):
            return name
        case ast.alias(imported, name):
            return name or imported.partition(".")[0]
    return None


def _declared(kind: type, nodes: Iterable[ast.AST]) -> Names:
    return frozenset(name for each in nodes if isinstance(each, kind) for name in each.names)  # type: ignore[attr-defined]


def grows_its_list(loop: ast.For) -> bool:
    """Whether it is like `for node in queue: queue.append(...)`."""
    calls = (each for each in ast.walk(loop) if isinstance(each, ast.Attribute))
    growing = (each.value for each in calls if each.attr in ("append", "extend"))
    return isinstance(loop.iter, ast.Name) and ast.dump(loop.iter) in map(ast.dump, growing)


def _used(*nodes: ast.AST | None) -> Names:
    return frozenset().union(*map(_read_in, filter(None, nodes)))


@functools.lru_cache(maxsize=512)  # each loop around a statement has it asked twice
def _read_in(node: ast.AST) -> Names:
    read = set()
    for each in ast.walk(node):
        if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Store):
            read.add(each.id)
        elif isinstance(each, ast.AugAssign) and isinstance(each.target, ast.Name):
            read.add(each.target.id)
    return frozenset(read)


def _free(node: ast.AST) -> Names:
    """What a function or a generator may read from the scope around it, at any later time."""
    if isinstance(node, ast.GeneratorExp):
        first, *rest = node.generators
        return _used(node.elt, *first.ifs, *rest) - assigned(*(g.target for g in node.generators))
    assert isinstance(node, FunctionNode)
    return _used(node) - flow_of(node).locals


def returns(node: ast.AST, yields_return: bool) -> bool:
    """Whether the statement may end its function. A `yield` does, if the consumer may stop."""
    is_yield = isinstance(node, ast.Expr) and isinstance(node.value, ast.Yield | ast.YieldFrom)
    return isinstance(node, ast.Return) or (yields_return and is_yield)


def may_leave(loop: ast.For | ast.While, yields_return: bool) -> bool:
    """Whether a `break` or a `return` may end the loop early."""

    def leaves(node: ast.AST, is_inner: bool) -> bool:
        if isinstance(node, ast.For | ast.While):
            inner = any(leaves(each, True) for each in node.body)
            return inner or any(leaves(each, is_inner) for each in node.orelse)
        if isinstance(
            node, ast.If | ast.With | ast.Match | ast.match_case | ast.Try | ast.ExceptHandler
        ):
            return any(leaves(each, is_inner) for each in ast.iter_child_nodes(node))
        return returns(node, yields_return) or (isinstance(node, ast.Break) and not is_inner)

    return any(leaves(statement, False) for statement in loop.body)


def always_jumps(block: Sequence[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return always_jumps(last.body) and always_jumps(last.orelse)
    return isinstance(last, ast.Return | ast.Break | ast.Continue)


@functools.lru_cache(maxsize=512)
def as_ifs(node: ast.Match) -> ast.If:
    """A `match` of a variable against values. Any other pattern becomes what nothing evaluates."""

    def test(pattern: ast.pattern) -> Any:
        match pattern:
            case ast.MatchValue(value) if isinstance(node.subject, ast.Name | ast.Attribute):
                return ast.Compare(node.subject, [ast.Eq()], [value])
            case ast.MatchSingleton(value) if isinstance(node.subject, ast.Name | ast.Attribute):
                return ast.Compare(node.subject, [ast.Is()], [ast.Constant(value)])
            case ast.MatchOr(patterns):
                return ast.BoolOp(ast.Or(), [test(each) for each in patterns])
            case ast.MatchAs(None, None) if isinstance(node.subject, _EFFECTLESS):
                return ast.Constant(True)
        return pattern

    rest: list[Any] = []
    for case in reversed(node.cases):
        holds = test(case.pattern)
        holds = ast.BoolOp(ast.And(), [holds, case.guard]) if case.guard else holds
        rest = [ast.copy_location(ast.If(holds, case.body, rest), case.pattern)]
    chain: ast.If = ast.fix_missing_locations(rest[0])
    return chain


class _Jumps(NamedTuple):
    """What is live where `break` and `continue` go."""

    after_loop: Names = frozenset()
    at_head: Names = frozenset()


class Flow:
    """`needed_after` a statement and `needed_around` a loop: what any later path may read.

    `cells` are the locals that an expression or an inner function may assign to.
    """

    def __init__(self, function: FunctionNode) -> None:
        self.body: list[ast.stmt] = (
            function.body
            if isinstance(function, ast.FunctionDef)
            else [ast.copy_location(ast.Return(function.body), function.body)]
        )
        params = [p.arg for p in ast.iter_child_nodes(function.args) if isinstance(p, ast.arg)]
        own = [node for statement in self.body for node in _own_nodes(statement)]
        self.globals = _declared(ast.Global, own)
        bound = frozenset(filter(None, map(_bound_by, own))).union(params)
        self.locals = bound - self.globals - _declared(ast.Nonlocal, own)
        named = {node.target.id for node in own if isinstance(node, ast.NamedExpr)}
        inner = [node for node in own if isinstance(node, _LAZY)]
        nested = (node for each in inner for node in ast.walk(each))
        self.cells = self.locals & (named | _declared(ast.Nonlocal, nested))
        self.captured = frozenset().union(*map(_free, inner))
        self.is_comprehension = getattr(function, "name", None) == NAME
        self.yields = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own)
        self.needed_after: dict[ast.stmt, Names] = {}
        self.needed_around: dict[ast.stmt, Names] = {}
        self._block(self.body, frozenset(), _Jumps())

    def _block(self, block: Sequence[ast.stmt], live: Names, jumps: _Jumps) -> Names:
        for written in reversed(block):
            statement = as_ifs(written) if isinstance(written, ast.Match) else written
            self.needed_after[statement] = live.union(self.captured, *jumps)
            live = self._statement(statement, live, jumps)
        return live

    def _statement(self, node: ast.stmt, live: Names, jumps: _Jumps) -> Names:
        match node:
            case ast.If(test, body, orelse):
                return (
                    _used(test) | self._block(body, live, jumps) | self._block(orelse, live, jumps)
                )
            case ast.Try(body, handlers, orelse):
                caught = _used(*handlers) | live
                after = self._block(orelse, live, jumps) | caught
                for handler in handlers:
                    self._block(handler.body, live, jumps)
                self.needed_around[node] = after | self.needed_after[node]
                return caught | self._block(body, after, _Jumps(jumps[0] | caught, jumps[1]))
            case ast.With(items, body):
                return _used(*items) | self._block(body, live, jumps)
            case ast.For() | ast.While():
                return self._loop(node, live, jumps)
            case ast.Break():
                return jumps.after_loop
            case ast.Continue():
                return jumps.at_head
            case ast.Return() | ast.Raise():
                return _used(node)
            case ast.AugAssign(ast.Name(name)):
                return live | _used(node) | {name}
            case ast.Assign(targets):
                return (live - assigned(*targets)) | _used(node)
        return live | _used(node)

    def _loop(self, node: ast.For | ast.While, live: Names, jumps: _Jumps) -> Names:
        is_for = isinstance(node, ast.For)
        header = node.target if isinstance(node, ast.For) else node.test
        head = self._block(node.orelse, live, jumps) | _used(header)
        # What a trip reads before it writes does not depend on what follows, so twice is enough.
        for _ in range(2):
            first = self._block(
                node.body, head, _Jumps(live | jumps.after_loop | jumps.at_head, head)
            )
            head |= first - assigned(header) if is_for else first
        self.needed_around[node] = head | self.needed_after[node]
        return head | _used(node.iter) if isinstance(node, ast.For) else head


flow_of = functools.lru_cache(maxsize=512)(Flow)
