"""Describe what the function returns, in the terms of a convention."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterator, MappingView, Sequence, Set
from functools import partial
from typing import Any, NamedTuple

from stepwell import Value
from stepwell.nesting import is_nest
from stepwell.results import (
    ArgumentResult,
    ArrayResult,
    EitherResult,
    FixedResult,
    Result,
    ScalarResult,
    SharedResult,
    ViewResult,
    called,
    walk,
)
from stepwell_affine.algebra import choose, product
from stepwell_affine.axioms import index
from stepwell_affine.forms import Form
from stepwell_affine.ranges import form
from stepwell_numpy import memory
from stepwell_numpy.containers import fresh
from stepwell_numpy.described import nest_like, view_numbers
from stepwell_numpy.inputs import Inputs
from stepwell_numpy.iteration import Range, collected
from stepwell_numpy.objects import rebuilt_object
from stepwell_numpy.outside import Outside, Updates, find
from stepwell_numpy.prelude_sequences import Row
from stepwell_numpy.signature import Span
from stepwell_numpy.texts import Text
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.unpacking import unpacker
from stepwell_numpy.values import (
    NO_INPUT,
    Array,
    Base,
    Choice,
    Compound,
    Instance,
    Run,
    Scalar,
    Symbolic,
    is_constant,
    is_growing,
    parts_of,
    python_type,
)


class Call(NamedTuple):
    """One call, for results that refer to more of it than the compiled code's arguments."""

    leaves: Sequence[Any]
    given: Any
    """The arguments and the keywords."""


def leaf_of(call: Call, number: int) -> Any:
    return call.leaves[number]


def _arrays(value: Any) -> Iterator[Array]:
    if isinstance(value, Array):
        yield value
    for part in parts_of(value):
        yield from _arrays(part)


def _separate_bases(value: Any) -> set[Base]:
    """The bases of new arrays in the value. Each comes back as memory of its own."""
    if isinstance(value, Array):
        return (
            {value.base}
            if NO_INPUT in value.identity.numbers and _may_be_new(value.base)
            else set()
        )
    found: set[Base] = set()
    for bases in map(_separate_bases, parts_of(value)):
        pairs = ((base, other) for base in bases for other in found & base.links.keys())
        if not isinstance(value, Choice) and not all(a.part_of and b.part_of for a, b in pairs):
            refuse(
                "two results may be the same memory, depending on a branch or a loop, and that "
                "cannot be tracked",
                "return a .copy() of one",
            )
        found |= bases
    return found


def _may_be_new(base: Base) -> bool:
    return base.which is None or base.which.constant is None or base.which.constant < 0


class Exporter:
    """`values` collects the results of the function in the IR.

    If it `needs_call`, the convention must have one more parameter, for the `Call`. `read` numbers
    the arrays whose elements Python reads, to make a list or a string of them.
    """

    def __init__(self, inputs: Inputs, outside: Outside) -> None:
        self.inputs, self.outside = inputs, outside
        self.values: list[Value] = []
        self.shared: dict[Any, SharedResult] = {}
        self.stored: set[int] = set()  # arrays that are only written back, which may be copies
        self.kept: list[Any] = []  # so that no id is used twice
        self.read: set[int] = set()
        self.needs_call = False

    def export(self, value: Any, updates: Updates, changes: tuple[Any, ...]) -> Result:
        """`changes` are the values for the `updates`."""
        _separate_bases(value)
        self.uses = Counter(array.base for array in _arrays((value, changes)))
        if not changes:
            return self._any(value)
        self.stored = {id(array) for array in _arrays(changes)} - {id(x) for x in _arrays(value)}

        def write_back(result: Any, contents: Any, call: Call | None) -> Any:
            updates.apply(contents, call and call.given)
            return result

        call = self._call() if updates.containers else FixedResult(None)
        return called(write_back, self._any(value), self._any(changes), call)

    def _call(self) -> Result:
        self.needs_call = True
        return ArgumentResult(len(self.inputs.arguments))

    def _add(self, value: Value) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def _once(self, key: Any, export: Callable[[], Result]) -> Result:
        """One object, wherever it is among the results."""
        if key not in self.shared:
            result = export()
            self.shared[key] = SharedResult(len(self.shared), result)
        return self.shared[key]

    def _any(self, value: Any) -> Result:
        self.kept.append(value)
        if isinstance(value, Scalar):
            return ScalarResult(self._add(value.value), value.kind)
        if isinstance(value, Array):
            return self._array(value)
        if isinstance(value, Choice):
            return self._either(value.tag, [self._any(option) for option in value.options])
        if (home := self.outside.home_of(value)) is not None:
            return called(lambda call: find(home, call.given), self._call())
        if is_growing(fresh(value)):
            return self._once(id(value), partial(self._run, value[0]))
        if isinstance(value, Compound):
            return self._compound(value)
        is_traced_slice = isinstance(value, slice) and not is_constant(value)
        if isinstance(value, Symbolic | MappingView) or is_traced_slice:
            refuse(f"returning this {python_type(value).__name__} is not supported")
        if not is_nest(value):
            return FixedResult(value)
        nest = partial(self._nest, value)
        return nest() if isinstance(value, tuple) else self._once(id(value), nest)

    def _run(self, run: Run) -> Result:
        parts, read, unpack = unpacker(run)
        self.uses.update(array.base for array in _arrays(parts))
        return called(unpack, (*map(self._read, parts[:read]), *map(self._any, parts[read:])))

    def _read(self, value: Any) -> Result:
        result = self._any(value)
        self.read.update(part.index for part in walk(result) if isinstance(part, ArrayResult))
        return result

    def _compound(self, value: Compound) -> Result:
        if python_type(value) is Row:
            return self._any(collected(value))
        if isinstance(value, Range | Text):
            return called(
                range if isinstance(value, Range) else value.label, *map(self._read, value.parts)
            )
        if not isinstance(value, Instance):
            refuse(f"returning this {python_type(value).__name__} is not supported")
        return self._once(
            -id(value.attributes),
            lambda: called(rebuilt_object, FixedResult(value.label), self._any(value.attributes)),
        )

    def _nest(self, value: Any) -> Result:
        return nest_like(value, [self._any(part) for part in parts_of(value)])

    def _either(self, tag: Value, options: Sequence[Result]) -> Result:
        if tag.constant is not None:
            return options[int(tag.constant)]
        return EitherResult(self._add(tag), tuple(options))

    def _among(self, which: Value, numbers: Set[int], export: Callable[[int], Result]) -> Result:
        """The export of whichever of the numbers `which` is at run time."""
        if which.constant is not None:
            return export(which.constant)
        ordered, tag = sorted(numbers), index(0)
        for at, number in enumerate(ordered[1:], start=1):
            tag = choose(which.eq(number), at, tag)
        return self._either(tag, [export(number) for number in ordered])

    def _array(self, array: Array) -> Result:
        part, whole, number = array.base.part_of or (None, array, 0)
        if part is array and whole.base.origins and current().stale.isdisjoint([array.base]):
            return called(operator.attrgetter("imag" if number else "real"), self._array(whole))
        which, numbers, _ = array.identity
        return self._among(
            which, numbers, lambda n: self._new_object(array) if n == NO_INPUT else self._leaf(n)
        )

    def _new_object(self, array: Array) -> Result:
        base = array.base
        if base.which is None or not array.identity.may_be_view:
            return self._own(array)
        return self._among(
            base.which,
            base.origins | {NO_INPUT},
            lambda at: self._own(array) if at == NO_INPUT else self._view_of_input(array, at),
        )

    def _leaf(self, number: int) -> Result:
        for position, feed in self.inputs.feeds.items():
            if feed == number and self.inputs.arguments[position] is self.inputs.leaves[number]:
                return ArgumentResult(position)
        return called(leaf_of, self._call(), FixedResult(number))

    def _view_of_input(self, array: Array, position: int) -> Result:
        feed = self.inputs.feeds[position]
        if array.base.is_copy or feed in self.inputs.signature.copied:
            if id(array) in self.stored:
                return self._dense(array)
            refuse(
                "this result may be a view of an argument, which cannot be tracked", "return a copy"
            )
        if isinstance(feed, Span) and not feed.members[1:]:  # which may be passed as it is
            (start,) = self.inputs.traced[feed.members[0]].layout.origin
            return self._view(array, position, self._leaf(feed.members[0]), start)
        return self._view(array, position, ArgumentResult(position))

    def _own(self, array: Array) -> Result:
        base = array.base
        if self.uses[base] == 1:
            return self._dense(array)
        order = tuple(range(len(base.extents)))
        owner = self._once(base, lambda: ArrayResult(self._add(memory.version(base)), order))
        return self._view(array, NO_INPUT, owner)

    def _dense(self, array: Array) -> Result:
        """An array that nothing else refers to. Part of a base is copied out."""
        order = memory.memory_order([array])
        extents = [array.extents[axis] for axis in order]
        pairs = zip(order, memory.dense_steps(extents), strict=True)
        is_dense = all(
            array.extents[a].constant == 1 or array.steps[a] == step for a, step in pairs
        )
        if not (is_dense and form(array.count) == product(array.base.extents)):
            array = memory.create(array.extents, memory.reader(array), order)
        own = None if extents == list(array.base.extents) else tuple(map(self._add, extents))
        return ArrayResult(self._add(memory.version(array.base)), tuple(order), own)

    def _view(self, array: Array, source: int, owner: Result, start: Form | int = 0) -> Result:
        def export() -> Result:
            numbers = tuple(map(self._add, view_numbers(array, start)))
            return ViewResult(owner, numbers, array.writeable)

        return self._once((id(array), source), export)
