"""The IR: ordered SSA with nested regions, immutable once built."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, Final

from stepwell.errors import IRError, Location
from stepwell.records import entity
from stepwell.types import BOOL, Type

if TYPE_CHECKING:
    from stepwell.axiom import Axiom


class Effect:
    """What an op does beside computing results. The flags combine with `|`."""

    NONE: Final = 0
    READ: Final = 1
    ALLOCATE: Final = 2
    WRITE: Final = 4
    FAIL: Final = 8
    ANY: Final = READ | ALLOCATE | WRITE | FAIL
    OBSERVABLE: Final = WRITE | FAIL
    """An op with one of these stays even if nothing uses its results."""


_serials = itertools.count()


def _operator(name: str, reflected: bool = False) -> Callable[..., Value]:
    def apply(self: Value, *others: Any) -> Value:
        build = self.type.operators.get(name)
        if build is None:
            raise IRError(f"values of type {self.type} have no operator {name!r}")
        result: Value = build(*others, self) if reflected else build(self, *others)
        return result

    return apply


class Value:
    """A result of `op`, or a parameter of one of its regions (of a function, if `op` is None).

    `constant` is the Python value of a constant, or None. Python's operators build ops, as
    `Type.operators` says. `==` stays identity.
    """

    __slots__ = ("constant", "index", "is_param", "memo", "op", "serial", "type")

    def __init__(self, type: Type, op: Op | None, index: int, is_param: bool = False) -> None:
        self.type: Any = type
        self.op = op
        self.index = index
        self.is_param = is_param
        self.serial = next(_serials)  # a value is always younger than those it depends on
        self.memo: Any = None  # for the plugin that owns the type, to cache what it derives
        self.constant: Any = None
        if op is not None and op.axiom.name == "const":
            self.constant = op.attrs.get("value")
            if self.constant.__class__ is bool and getattr(type, "element", type) is not BOOL:
                self.constant = int(self.constant)  # an integer type takes True for 1

    def made_by(self, axiom: Axiom) -> Op | None:
        """The op that has this value as a result, if it is an instance of `axiom`."""
        op = self.op
        return op if op is not None and op.axiom is axiom and not self.is_param else None

    def __repr__(self) -> str:
        origin = "parameter" if self.op is None or self.is_param else self.op.axiom.name
        return f"<{origin} #{self.serial}: {self.type}>"

    def __bool__(self) -> bool:
        raise TypeError("an IR value has no truth value: compare it with None, or branch in the IR")

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __lshift__, __rlshift__ = _operator("lshift"), _operator("lshift", True)
    __rshift__, __rrshift__ = _operator("rshift"), _operator("rshift", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __neg__, __invert__, __abs__ = _operator("neg"), _operator("invert"), _operator("abs")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    eq, ne = _operator("eq"), _operator("ne")
    __getitem__, __setitem__ = _operator("getitem"), _operator("setitem")
    __iter__ = None  # else Python would iterate through __getitem__ for ever


class Op:
    """An axiom applied to operands. Its regions may use any value that is visible at the op."""

    __slots__ = (
        "attrs",
        "attrs_key",
        "axiom",
        "effects",
        "is_normal",
        "location",
        "operands",
        "regions",
        "results",
    )

    def __init__(
        self,
        axiom: Axiom,
        operands: tuple[Value, ...],
        attrs: Mapping[str, Any],
        location: Location | None,
    ) -> None:
        self.axiom = axiom
        self.operands = operands
        self.attrs = attrs
        self.attrs_key: Any = None  # the builder's hashable form of them, if it has no regions
        self.location = location
        self.regions: tuple[Region, ...] = ()
        self.results: tuple[Value, ...] = ()
        self.effects = 0
        self.is_normal = False  # whether the normalizers have seen it, unlike one that was parsed

    def seal(self, regions: tuple[Region, ...], result_types: Sequence[Type]) -> None:
        """Finish the op. It exists before its regions so that their parameters can name it."""
        self.regions = regions
        if len(result_types) == 1:
            self.results = (Value(result_types[0], self, 0),)
        else:
            self.results = tuple([Value(type, self, i) for i, type in enumerate(result_types)])
        if effects := self.axiom.effects:
            self.effects = effects if isinstance(effects, int) else effects(self)
        for region in regions:
            self.effects |= region.effects

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def decisions(self) -> dict[str, Any]:
        named = self.axiom.parameters
        return {name: value for name, value in self.attrs.items() if name not in named}

    @property
    def uses(self) -> tuple[Value, ...]:
        """The operands, then what the regions capture."""
        uses = self.operands
        for region in self.regions:
            uses += tuple(region.captures)
        return uses

    @property
    def mentions(self) -> tuple[Value, ...]:
        """The operands, then what the regions yield."""
        return sum((region.yields for region in self.regions), self.operands)

    def walk(self) -> Iterator[Op]:
        """This op, then every op inside it."""
        return iter(_with_inner_ops([self], []))

    def __repr__(self) -> str:
        return f"<op {self.axiom.name}>"


class Region:
    """Ops in order, from parameters to yielded values, with a summary of what they hold."""

    __slots__ = ("axioms", "captures", "effects", "idle", "ops", "params", "yields")

    def __init__(
        self,
        params: Iterable[Value],
        ops: Sequence[Op],
        yields: Iterable[Value],
        prune: bool = False,
    ) -> None:
        """With `prune`, ops that have no observable effect and no user are left out."""
        self.params = tuple(params)
        self.yields = tuple(yields)
        self.idle: set[Op] = set()  # at any depth, those that serve only to pass tokens on
        axioms, effects, kept = set(), 0, []
        needed = dict.fromkeys(self.yields, True)
        for op in reversed(ops):
            used = wanted = False
            for result in op.results:
                if result in needed:
                    del needed[result]
                    used, wanted = True, wanted or not result.type.erased
            if not (wanted or op.effects & Effect.OBSERVABLE):
                if prune and not used:
                    continue
                if used and not op.regions:
                    self.idle.add(op)
            kept.append(op)
            axioms.add(op.axiom)
            effects |= op.effects
            for value in op.operands:
                needed[value] = True
            if op.regions:
                for region in op.regions:
                    axioms |= region.axioms
                    self.idle |= region.idle
                    needed.update(region.captures)
        self.axioms: set[Axiom] = axioms
        self.effects: int = effects
        for param in self.params:
            needed.pop(param, None)
        self.ops = tuple(reversed(kept))
        # Used inside and defined outside, in a repeatable order.
        self.captures: dict[Value, bool] = needed

    def walk(self) -> Iterator[Op]:
        return iter(_with_inner_ops(self.ops, []))


def _with_inner_ops(ops: Sequence[Op], found: list[Op]) -> list[Op]:
    """A list, since nested generators would pass each op up through every level."""
    for op in ops:
        found.append(op)
        if op.regions:
            for region in op.regions:
                _with_inner_ops(region.ops, found)
    return found


@entity
class Function:
    name: str
    body: Region
    attrs: Mapping[str, Any] = field(default_factory=dict)


@entity
class Module:
    """Functions with distinct names. The first is the one that callers enter."""

    functions: tuple[Function, ...]

    @property
    def main(self) -> Function:
        if not self.functions:
            raise IRError("the module has no function")
        return self.functions[0]

    @property
    def axioms(self) -> set[Axiom]:
        return {axiom for function in self.functions for axiom in function.body.axioms}

    def walk(self) -> Iterator[Op]:
        for function in self.functions:
            yield from function.body.walk()


def types_of(values: Iterable[Value]) -> tuple[Any, ...]:
    return tuple([value.type for value in values])


def without_tokens(values: Sequence[Value]) -> Sequence[Value]:
    """The values before the trailing ones of erased type."""
    count = len(values)
    while count and values[count - 1].type.erased:
        count -= 1
    return values[:count]


def tokens_of(values: Sequence[Value]) -> Sequence[Value]:
    """The trailing values of erased type."""
    return values[len(without_tokens(values)) :]
