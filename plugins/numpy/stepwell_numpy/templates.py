"""What the values that meet at the end of a branch or the head of a loop have in common.

A template takes any of those values apart into IR values, and makes one value of such parts.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from stepwell import Value, active
from stepwell.builder import Scope
from stepwell.nesting import is_nest
from stepwell.records import entity, record
from stepwell_affine.algebra import choose
from stepwell_affine.axioms import index, within
from stepwell_affine.forms import Form
from stepwell_affine.ranges import GREATEST, form
from stepwell_numpy import memory
from stepwell_numpy.containers import fresh, original, owned, record_of
from stepwell_numpy.scalars import as_scalar, within_64_bits
from stepwell_numpy.trace import MAX_UNROLLED, NeedsConstant, Untracked, current
from stepwell_numpy.values import (
    IRRELEVANT,
    NO_INPUT,
    Array,
    Base,
    Choice,
    Compound,
    Layout,
    Run,
    Scalar,
    Source,
    Symbolic,
    is_growing,
    is_number,
    parts_of,
    python_type,
    whole,
)
from stepwell_tensor import builders
from stepwell_tensor.axioms import TensorType, empty

type Parts = Iterator[Value]
type Made = list[tuple[Base, "Template"]]
_ANY_LIST = "list"
_MOST_KEPT_APART = 50_000  # items, summed over all meetings: each length multiplies the branches


class Template(ABC):
    def bases(self) -> frozenset[Base] | None:
        """If it makes a base or a token, those that the new one may be."""
        return getattr(self, "sources", None)

    @abstractmethod
    def take_apart(self, value: Any) -> list[Value]:
        """The value's parts. For `IRRELEVANT`, any parts of the right types."""

    @abstractmethod
    def assemble(self, parts: Parts, made: Made) -> Any:
        """A value of these parts. Bases that it makes are added to `made`."""

    def walk(self) -> Iterator[Template]:
        yield self
        for inner in (*getattr(self, "items", ()), *getattr(self, "options", ())):
            yield from inner.walk()


@entity
class Fixed(Template):
    value: Any

    def take_apart(self, value: Any) -> list[Value]:
        return []

    def assemble(self, parts: Parts, made: Made) -> Any:
        return self.value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and _is_same(self.value, other.value)


@record
class ScalarSlot(Template):
    kind: type

    def take_apart(self, value: Any) -> list[Value]:
        return [as_scalar(self.kind(0) if value is IRRELEVANT else value).value]

    def assemble(self, parts: Parts, made: Made) -> Any:
        return as_scalar(Scalar(self.kind, next(parts)), fold=True)


@record
class Items(Template):
    """`kind` is the type of a tuple, a list, a dict or a `Compound`, and its keys or its label."""

    kind: tuple[Any, ...]
    items: tuple[Template, ...]

    def take_apart(self, value: Any) -> list[Value]:
        given = [value] * len(self.items) if value is IRRELEVANT else parts_of(value)
        return [
            part for t, item in zip(self.items, given, strict=True) for part in t.take_apart(item)
        ]

    def assemble(self, parts: Parts, made: Made) -> Any:
        container, keys, *_ = self.kind
        items = [item.assemble(parts, made) for item in self.items]
        if container is dict:
            return dict(zip(keys, items, strict=True))
        if issubclass(container, Compound):
            return container(keys, tuple(items))
        return getattr(container, "_make", container)(items)


@record
class Container(Template):
    """A list or a dict that is one of several. It may change, if all of those might have."""

    items: tuple[Template]
    may_change: bool
    sources: frozenset[Base] = field(compare=False)
    outer_site: Any = field(compare=False)

    def take_apart(self, value: Any) -> list[Value]:
        return self.items[0].take_apart(fresh(value))

    def assemble(self, parts: Parts, made: Made) -> Any:
        container = self.items[0].assemble(parts, made)
        record = record_of(owned(container))
        assert record
        record.token.is_copy, record.outer_site = not self.may_change, self.outer_site
        made.append((record.token, self))
        return container


@record
class Union(Template):
    options: tuple[Template, ...]
    kinds: Sequence[Any] = field(compare=False)

    def take_apart(self, value: Any) -> list[Value]:
        given = _options(value)
        homes = [self.kinds.index(_kind(each, _ANY_LIST in self.kinds)) for each in given]
        tag = index(homes[0] if homes else 0)
        for number, home in enumerate(homes[1:], start=1):
            tag = choose(value.tag.eq(number), home, tag)
        if len(set(homes)) < len(homes):
            raise _lists_differ()
        held = dict(zip(homes, given, strict=True))
        parts = (t.take_apart(held.get(at, IRRELEVANT)) for at, t in enumerate(self.options))
        return [tag, *(part for group in parts for part in group)]

    def assemble(self, parts: Parts, made: Made) -> Any:
        tag = next(parts)
        options = tuple(option.assemble(parts, made) for option in self.options)
        return Choice(tag, options) if tag.constant is None else options[tag.constant]


@record
class ArraySlot(Template):
    """`numbers` are the extents and the layout, with None for those that differ.

    `base` is the one base of all the arrays, or else None, and a tensor of `type` is passed along.
    Arrays whose bases are not alike are passed as C-ordered copies. `inputs` and `may_be_view` make
    its `Source`.
    """

    dtype: np.dtype[Any]
    ndim: int
    base: Base | None
    type: Any
    is_flat: bool
    numbers: tuple[Form | None, ...]
    writeable: bool
    origins: frozenset[int]
    copies: bool
    is_copy: bool
    inputs: frozenset[int]
    may_be_view: bool
    sources: frozenset[Base] = field(compare=False)

    def take_apart(self, value: Any) -> list[Value]:
        if value is IRRELEVANT:
            return self._anything()
        which = index(-1) if value.base.which is None else value.base.which
        array = _copied(value, self.type.shape) if self.copies else value
        pairs = zip(_numbers(array), self.numbers, strict=True)
        parts = [index(number) for number, common in pairs if common is None]
        if self.base is None:
            parts += [memory.version(array.base), *[which] * bool(self.origins)]
        return parts + [value.identity.which] * (len(self.inputs) > 1)

    def bases(self) -> frozenset[Base] | None:
        return None if self.base else self.sources

    def _anything(self) -> list[Value]:
        parts = [index(0) for number in self.numbers if number is None]
        if self.base is None:
            extents = [index(n or 0) for n in self.numbers[: len(self.type.shape)]]
            parts += [empty(*extents, type=self.type), *[index(-1)] * bool(self.origins)]
        return parts + [index(NO_INPUT)] * (len(self.inputs) > 1)

    def assemble(self, parts: Parts, made: Made) -> Any:
        rank = len(self.type.shape)
        numbers = [
            form(_promised(next(parts), at < rank + self.ndim)) if number is None else number
            for at, number in enumerate(self.numbers)
        ]
        extents, rest = [index(n) for n in numbers[: rank + self.ndim]], numbers[rank + self.ndim :]
        base = self.base
        if base is None:
            base = Base(
                self.type,
                tuple(extents[:rank]),
                self.origins,
                is_copy=self.is_copy,
                is_detached=self.copies,
            )
            current().versions[base] = next(parts)
            base.which = next(parts) if self.origins else None
            made.append((base, self))
        width = 1 if self.is_flat else rank
        origin, *steps = (tuple(rest[at * width : (at + 1) * width]) for at in range(self.ndim + 1))
        layout = Layout(origin, tuple(steps), self.is_flat)
        which = next(parts) if len(self.inputs) > 1 else index(min(self.inputs))
        source = Source(which, self.inputs, self.may_be_view)
        return Array(base, tuple(extents[rank:]), layout, self.writeable, source)


def _promised(number: Value, is_extent: bool) -> Value:
    return within(number, index(0), index(GREATEST)) if is_extent else number


def _numbers(array: Array) -> list[Form]:
    steps = [part for step in array.layout.steps for part in step]
    return [*map(form, (*array.base.extents, *array.extents)), *array.layout.origin, *steps]


def _copied(array: Array, shape: Any) -> Array:
    read = memory.reader(array)
    (tensor,) = builders.generate(array.extents, lambda *point: read(point), shape)
    return memory.adopt(tensor, array.extents, range(array.ndim))


def _lists_differ() -> NeedsConstant:
    cause = "which of several lists this is depends on a branch, and then on a loop"
    return NeedsConstant(cause, active().location, "use one list")


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return a.kind is b.kind and a.value is b.value
    if record := record_of(a):
        return record is record_of(b)
    is_value = type(a) is type(b) and isinstance(
        a, int | float | complex | str | np.generic | np.dtype
    )
    return a is b or (is_value and repr(a) == repr(b))


def _options(value: Any) -> Sequence[Any]:
    return () if value is IRRELEVANT else value.options if isinstance(value, Choice) else (value,)


def _kind(value: Any, joins_lists: bool = False) -> Any:
    """Values of one kind share a template that is not a union."""
    if joins_lists and type(value) is list:
        return _ANY_LIST
    if isinstance(value, Compound):
        fresh(value)
        return type(value), value.label, len(value.parts)
    if isinstance(value, Array):
        return value.dtype.str, value.ndim, value.writeable
    if isinstance(value, Scalar) or (is_number(value) and within_64_bits(value)):
        return python_type(value)
    if is_nest(value):
        return type(value), tuple(value) if isinstance(value, dict) else range(len(value))
    return Fixed(value)


def common(values: Sequence[Any], outer: Scope, known: Any) -> Template:
    """The narrowest template of these values, for use in the `outer` scope.

    `known` holds the bases that exist there.
    """
    values = [value for value in values if value is not IRRELEVANT]
    if not values:
        return Fixed(IRRELEVANT)
    if all(_is_same(values[0], value) for value in values) and _exists(values[0], outer, known):
        return Fixed(original(values[0]))
    kinds: list[Any] = []
    options = [option for value in values for option in _options(value)]
    joins = _joins_lists([option for option in options if type(option) is list])
    for option in options:
        kinds += [_kind(option, joins)] * (_kind(option, joins) not in kinds)
    if len(kinds) > 1:
        by_kind = ([each for each in options if _kind(each, joins) == kind] for kind in kinds)
        return Union(tuple(common(alike, outer, known) for alike in by_kind), kinds)
    if len(options) > len(values):
        raise _lists_differ()
    first = values[0]
    if isinstance(first, Array):
        return _common_array(values, outer, known)
    if isinstance(kinds[0], type):
        return ScalarSlot(kinds[0])
    if isinstance(kinds[0], Fixed):
        cause = (
            f"a {python_type(first).__name__} that holds run-time values cannot leave a branch or "
            "be carried around a loop"
        )
        raise NeedsConstant(cause, active().location, "keep its parts in variables or a tuple")
    if type(first) in (list, dict):
        records = [record_of(value) for value in values]
        may_change = all(record and not record.token.is_copy for record in records)
        tokens = frozenset(record.token for record in records if record)
        site = next((each.outer_site for each in records if each and each.outer_site), None)
        return Container((_contents(values, kinds[0], outer, known),), may_change, tokens, site)
    return _contents(values, kinds[0], outer, known)


def _joins_lists(lists: Sequence[list[Any]]) -> bool:
    """Whether they meet as one list of run-time length. The last resort is to keep them apart."""
    trace, differ = current(), len(set(map(len, lists))) > 1
    if any(map(is_growing, lists)):
        return True
    if trace.most_unrolled < MAX_UNROLLED or not (differ and any(map(record_of, lists))):
        return differ
    trace.kept_apart += sum(map(len, lists))
    if trace.kept_apart > _MOST_KEPT_APART:
        raise Untracked("lists may have too many lengths, and that cannot be tracked")
    return False


def _contents(values: Sequence[Any], kind: Any, outer: Scope, known: Any) -> Template:
    if kind is _ANY_LIST:
        from stepwell_numpy.runs import RunSlot  # its items have templates

        return RunSlot.of(values, outer)
    columns = zip(*map(parts_of, values), strict=True)
    return Items(kind, tuple(common(column, outer, known) for column in columns))


def _exists(value: Any, outer: Scope, known: Any) -> bool:
    """Whether the value means the same outside the region that it comes from."""
    if record := record_of(value):
        return record.token in known
    if isinstance(value, Run):
        return False
    if isinstance(value, Array):
        atoms = [atom for number in _numbers(value) for atom in number.atoms]
        return value.base in known and _in_sight([*atoms, value.identity.which], outer)
    if isinstance(value, Scalar):
        return _in_sight([value.value], outer)
    if isinstance(value, Choice) and not _in_sight([value.tag], outer):
        return False
    if isinstance(value, Symbolic) and value.home and not _encloses(value.home, outer):
        return False
    return all(_exists(part, outer, known) for part in parts_of(value))


def _in_sight(values: Iterable[Value], scope: Scope) -> bool:
    return all(active().sees(value, scope) for value in values)


def _encloses(home: Scope, scope: Scope | None) -> bool:
    return scope is not None and (scope is home or _encloses(home, scope.parent))


def _common_array(arrays: Sequence[Array], outer: Scope, known: Any) -> ArraySlot:
    first = arrays[0]
    types = {array.base.type for array in arrays}
    copies = len(types) > 1 or len({array.layout.is_flat for array in arrays}) > 1
    is_shared = not copies and first.base in known and all(a.base is first.base for a in arrays)
    copies |= not is_shared and current().copies_arguments and any(a.base.origins for a in arrays)
    if copies:
        columns = zip(*([n.constant for n in array.extents] for array in arrays), strict=True)
        shape = tuple(column[0] if len(set(column)) == 1 else None for column in columns)
        types = {TensorType(memory.type_of(first.dtype), shape)}
    orders = {tuple(memory.memory_order([array])) for array in arrays}
    current().guesses_orders |= len(orders | ({tuple(range(first.ndim))} if copies else set())) > 1
    alike = [
        whole(Base(a.base.type, a.extents), a.extents, range(a.ndim)) if copies else a
        for a in arrays
    ]
    numbers = tuple(
        column[0] if len(set(column)) == 1 and _in_sight(column[0].atoms, outer) else None
        for column in zip(*map(_numbers, alike), strict=True)
    )
    return ArraySlot(
        first.dtype,
        first.ndim,
        first.base if is_shared else None,
        types.pop(),
        alike[0].layout.is_flat,
        numbers,
        first.writeable,
        frozenset().union(*(array.base.origins for array in arrays)),
        copies,
        copies or any(array.base.is_copy for array in arrays),
        frozenset().union(*(array.identity.numbers for array in arrays)),
        any(array.identity.may_be_view for array in arrays),
        frozenset(array.base for array in arrays),
    )
