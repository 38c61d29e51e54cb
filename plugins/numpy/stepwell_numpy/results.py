"""Describe what the function returns: in the backend's terms, and beyond those in Python's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, MappingView, Sequence, Set
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stepwell import Value
from stepwell.convention import (
    ArgumentResult,
    ArrayResult,
    EitherResult,
    FixedResult,
    Result,
    ScalarResult,
)
from stepwell.nesting import is_nest, rebuilt
from stepwell_affine.algebra import choose, product
from stepwell_affine.axioms import Index, index
from stepwell_affine.ranges import form
from stepwell_numpy import memory
from stepwell_numpy.containers import fresh
from stepwell_numpy.inputs import Inputs
from stepwell_numpy.iteration import Range, collected
from stepwell_numpy.objects import rebuilt_object
from stepwell_numpy.outside import Outside, Updates, find
from stepwell_numpy.prelude_collections import Row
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
    Scalar,
    Symbolic,
    is_constant,
    is_growing,
    parts_of,
    python_type,
)


class Call(NamedTuple):
    """One call, as a finisher sees it. `made` holds what several results are or view."""

    leaves: Sequence[Any]
    arguments: Sequence[Any]
    made: dict[Any, Any]
    given: Any
    """The arguments and the keywords."""


type Finisher = Callable[[Any, Call], Any]


class Export(NamedTuple):
    """`finish` makes the result from what the compiled code gives, unless that is the result."""

    result: Result
    finish: Finisher | None = None


def _finished(export: Export, given: Any, call: Call) -> Any:
    return export.finish(given, call) if export.finish else given


def _arrays(value: Any) -> Iterator[Array]:
    if isinstance(value, Array):
        yield value
    for part in parts_of(value):
        yield from _arrays(part)


def _then(export: Export, last: Callable[[Any, Call], Any]) -> Export:
    return Export(export.result, lambda given, call: last(_finished(export, given, call), call))


def _once(key: int, export: Export) -> Export:
    """One object, wherever it is among the results."""
    return _then(export, lambda made, call: call.made.setdefault(key, made))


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
    """`values` collects the results of the function in the IR."""

    def __init__(self, inputs: Inputs, outside: Outside) -> None:
        self.inputs, self.outside = inputs, outside
        self.values: list[Value] = []
        self.shared: dict[Base, Result] = {}
        self.stored: set[int] = set()  # arrays that are only written back, which may be copies
        self.kept: list[Any] = []  # so that no id is used twice

    def export(self, value: Any, updates: Updates, changes: tuple[Any, ...]) -> Export:
        """`changes` are the values for the `updates`."""
        _separate_bases(value)
        if not changes:
            return self._all(value)
        self.stored = {id(array) for array in _arrays(changes)} - {id(x) for x in _arrays(value)}

        def write_back(made: Any, call: Call) -> Any:
            updates.apply(made[1], call.given)
            return made[0]

        return _then(self._all((value, changes)), write_back)

    def _all(self, value: Any) -> Export:
        self.uses = Counter(array.base for array in _arrays(value))
        inner = self._any(value)
        if not self.shared:
            return inner
        keys = [id(base) for base in self.shared]

        def finish(given: Any, call: Call) -> Any:
            call.made.update(zip(keys, given[0], strict=True))
            return _finished(inner, given[1], call)

        return Export((tuple(self.shared.values()), inner.result), finish)

    def _add(self, value: Value) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def _any(self, value: Any) -> Export:
        if isinstance(value, Scalar):
            return Export(ScalarResult(self._add(value.value), value.kind))
        if isinstance(value, Array):
            return self._array(value)
        if isinstance(value, Choice):
            return self._either(value.tag, [self._any(option) for option in value.options])
        if (home := self.outside.home_of(value)) is not None:
            return Export(FixedResult(None), lambda given, call: find(home, call.given))
        if is_growing(fresh(value)):
            parts, unpack = unpacker(value[0])
            self.uses.update(array.base for array in _arrays(parts))
            self.kept.append(parts)
            return _once(id(value), _then(self._any(parts), lambda made, call: unpack(made)))
        if isinstance(value, Compound):
            return self._compound(value)
        is_traced_slice = isinstance(value, slice) and not is_constant(value)
        if isinstance(value, Symbolic | MappingView) or is_traced_slice:
            refuse(f"returning this {python_type(value).__name__} is not supported")
        if not is_nest(value):
            return Export(FixedResult(value))
        return (
            self._nest(value) if isinstance(value, tuple) else _once(id(value), self._nest(value))
        )

    def _compound(self, value: Compound) -> Export:
        if python_type(value) is Row:
            return self._any(collected(value))
        label, parts = value.label, self._any(value.parts)
        if isinstance(value, Range):
            return _then(parts, lambda made, call: range(*made))
        if isinstance(value, Text):
            return _then(parts, lambda made, call: label(*made))
        if not isinstance(value, Instance):
            refuse(f"returning this {python_type(value).__name__} is not supported")
        return _once(
            -id(value.attributes), _then(parts, lambda made, call: rebuilt_object(label, *made))
        )

    def _nest(self, value: Any) -> Export:
        parts = [self._any(part) for part in parts_of(value)]
        results = tuple(part.result for part in parts)
        if type(value) is tuple and not any(part.finish for part in parts):
            return Export(results)
        like = rebuilt(value, [None] * len(parts))

        def finish(given: Any, call: Call) -> Any:
            return rebuilt(
                like, [_finished(*pair, call) for pair in zip(parts, given, strict=True)]
            )

        return Export(results, finish)

    def _either(self, tag: Value, options: Sequence[Export]) -> Export:
        if tag.constant is not None:
            return options[int(tag.constant)]
        chosen = EitherResult(self._add(tag), tuple(option.result for option in options))
        if not any(option.finish for option in options):
            return Export(chosen)
        number = ScalarResult(chosen.index, int)
        return Export(
            (number, chosen), lambda given, call: _finished(options[given[0]], given[1], call)
        )

    def _among(self, which: Value, numbers: Set[int], export: Callable[[int], Export]) -> Export:
        """The export of whichever of the numbers `which` is at run time."""
        if which.constant is not None:
            return export(which.constant)
        ordered, tag = sorted(numbers), index(0)
        for at, number in enumerate(ordered[1:], start=1):
            tag = choose(which.eq(number), at, tag)
        return self._either(tag, [export(number) for number in ordered])

    def _array(self, array: Array) -> Export:
        part, whole, number = array.base.part_of or (None, array, 0)
        if part is array and whole.base.origins and current().stale.isdisjoint([array.base]):
            return _then(self._array(whole), lambda z, call: z.imag if number else z.real)
        which, numbers, _ = array.identity
        return self._among(
            which, numbers, lambda n: self._new_object(array) if n == NO_INPUT else self._leaf(n)
        )

    def _new_object(self, array: Array) -> Export:
        base = array.base
        if base.which is None or not array.identity.may_be_view:
            return self._own(array)
        return self._among(
            base.which,
            base.origins | {NO_INPUT},
            lambda at: self._own(array) if at == NO_INPUT else self._view_of_input(array, at),
        )

    def _leaf(self, number: int) -> Export:
        for position, feed in self.inputs.feeds.items():
            if feed == number and self.inputs.arguments[position] is self.inputs.leaves[number]:
                return Export(ArgumentResult(position))
        return Export(FixedResult(None), lambda given, call: call.leaves[number])

    def _view_of_input(self, array: Array, position: int) -> Export:
        if array.base.is_copy or self.inputs.feeds[position] in self.inputs.signature.copied:
            if id(array) in self.stored:
                return Export(self._dense(array))
            refuse(
                "this result may be a view of an argument, which cannot be tracked", "return a copy"
            )
        return self._view(array, lambda call: call.arguments[position])

    def _own(self, array: Array) -> Export:
        base = array.base
        if self.uses[base] == 1:
            return Export(self._dense(array))
        if base not in self.shared:
            order = tuple(range(len(base.extents)))
            self.shared[base] = ArrayResult(self._add(memory.version(base)), order)
        key = id(base)
        return self._view(array, lambda call: call.made[key])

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

    def _view(self, array: Array, memory_of: Callable[[Call], Any]) -> Export:
        numbers: list[Index] = [array.flattened(array.layout.origin), *array.extents, *array.steps]
        result = tuple(ScalarResult(self._add(index(number)), int) for number in numbers)
        return Export(result, partial(_make_view, id(array), array.writeable, memory_of))


def _make_view(
    key: int, writeable: bool, memory_of: Callable[[Call], Any], numbers: Sequence[int], call: Call
) -> Any:
    if key not in call.made:
        owner, (offset, *rest) = memory_of(call), numbers
        extents, steps = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        strides = [step * owner.itemsize for step in steps]
        if 0 in extents:
            offset, strides = 0, [0] * len(strides)
        view = np.ndarray(extents, owner.dtype, owner.ravel("K"), offset * owner.itemsize, strides)
        view.flags.writeable &= writeable
        call.made[key] = view
    return call.made[key]
