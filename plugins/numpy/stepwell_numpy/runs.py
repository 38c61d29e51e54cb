"""The storage of a list whose length is known only at run time.

An item is first packed: each array in it goes into the pool of its dtype, and leaves its offset and
extents behind. What is left is numbers, and each has a column. Columns and pools double when full.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace
from functools import partial
from typing import Any

from stepwell import Value, active
from stepwell.builder import Scope
from stepwell.nesting import is_nest
from stepwell.records import record
from stepwell.structure import boolean, branch
from stepwell_affine.algebra import product
from stepwell_affine.axioms import INDEX, from_int, index, to_int, within
from stepwell_affine.ranges import form
from stepwell_arith.types import I64, dtype_of
from stepwell_numpy import memory, templates
from stepwell_numpy.containers import changing, fresh, owned, record_of
from stepwell_numpy.operands import as_array, is_c_ordered
from stepwell_numpy.scalars import as_index, number_of, truth, within_64_bits
from stepwell_numpy.templates import Made, Parts, ScalarSlot, Template
from stepwell_numpy.trace import current
from stepwell_numpy.values import (
    IRRELEVANT,
    Array,
    Base,
    Choice,
    Compound,
    DType,
    Run,
    Scalar,
    is_growing,
    is_number,
    parts_of,
    python_type,
)
from stepwell_tensor import builders
from stepwell_tensor.axioms import TensorType, empty, set_
from stepwell_tensor.composites import grow

_LONGEST = 2**60  # no memory holds more, and sums of such lengths cannot overflow


class PackedArray(Compound):
    """`label` is the dtype, and `parts` are the offset and the extents."""


class PackedNumbers(Compound):
    """A growing list of numbers of the type `label`. Its one part is a `PackedArray`."""


class PackedRun(Compound):
    """Any other growing list. `label` is a `RunSlot`, and `parts` its length, columns and pools."""


class PackedContainer(Compound):
    """`label` is `list`, or the keys of a dict."""


type Pack = Callable[[Any, DType, Sequence[Value], Value], Any]


def _packed(item: Any, store: Pack, number: Callable[[Any], Any], when: Value) -> Any:
    """`store` gives the offset of an array or a list of numbers, which exists only `when`."""

    def inner(parts: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(_packed(part, store, number, when) for part in parts)

    if isinstance(item, Array):
        offset = store(item, item.dtype, item.extents, when)
        return PackedArray(item.dtype, (offset, *map(number_of, item.extents)))
    if is_growing(item):
        if not isinstance(slot := item[0].item, ScalarSlot):
            return _packed_run(item, store, when)
        length, dtype = item[0].length, memory.dtype_from(slot.kind)
        offset = store(item[0], dtype, [length], when)
        return PackedNumbers(slot.kind, (PackedArray(dtype, (offset, number_of(length))),))
    if isinstance(item, Choice):
        options = enumerate(item.options)
        packed = (_packed(each, store, number, when & item.tag.eq(at)) for at, each in options)
        return Choice(item.tag, tuple(packed))
    if isinstance(item, Compound):
        return replace(item, parts=inner(item.parts))
    if type(item) in (list, dict):
        return PackedContainer(list if type(item) is list else tuple(item), inner(parts_of(item)))
    if is_nest(item):
        return getattr(item, "_make", tuple)(inner(item))
    is_scalar = isinstance(item, Scalar) or (is_number(item) and within_64_bits(item))
    return number(item) if is_scalar else item


def _packed_run(items: list[Any], store: Pack, when: Value) -> PackedRun:
    samples = items[0].samples
    item = templates.common(samples, active().top, {})
    slot = RunSlot(item, ScalarSlot(int), samples, frozenset())
    run = widened(items[0], item, samples)
    spans = [(column, run.start, run.length) for column in run.columns]
    spans += [(pool, index(0), used) for pool, used in map(partial(_pool, run), slot.dtypes)]
    parts = []
    for tensor, start, count in spans:
        dtype, source = dtype_of(tensor.type.element), replace(run, columns=(tensor,), start=start)
        parts.append(PackedArray(dtype, (store(source, dtype, [count], when), number_of(count))))
    return PackedRun(slot, (number_of(run.length), *parts))


def _unpacked_run(slot: RunSlot, length: Any, arrays: Sequence[Array], outer: Base) -> Run:
    def tensor(array: Array) -> Value:
        read = memory.reader(array)
        return builders.generate(array.extents, lambda at: read([at]), (None,))[0]

    count = len(_types(slot.item))
    pools = {array.dtype: (tensor(array), array.extents[0]) for array in arrays[count:]}
    memory.link(token := new_token(), outer)
    columns = tuple(map(tensor, arrays[:count]))
    return Run(
        index(0), _bounded(length), boolean(False), slot.item, slot.samples, columns, pools, token
    )


def samples_of(item: Any) -> list[Any]:
    """Two packed items like this one, which agree only in their types and extents."""

    def sample(n: int) -> Any:
        return _packed(item, lambda *_: n, lambda x: python_type(x)(n), boolean(True))

    return [sample(0), sample(1)]


def _held(item: Any) -> Iterator[Base]:
    """What a list refers to, and its storage only copies."""
    if isinstance(item, Array):
        yield item.base
    elif isinstance(item, Run):
        yield item.token
    elif record := record_of(fresh(item)):
        yield record.token
    for part in parts_of(item):
        yield from _held(part)


def _stored(value: Value) -> Value:
    return to_int(value) if value.type is INDEX else value


def _room(element: Any, count: Value) -> Value:
    return empty(count, type=TensorType(I64 if element is INDEX else element, (None,)))


def _types(item: Template) -> list[Any]:
    return [part.type for part in item.take_apart(IRRELEVANT)]


def _bounded(number: Any) -> Value:
    found = as_index(number)
    return found if found.constant is not None else within(found, index(0), index(_LONGEST))


def blank(samples: Sequence[Any], capacity: Value, item: Template | None = None) -> Run:
    """No items yet, and room for some."""
    item = item or templates.common(samples, active().scope, {})
    columns = tuple(_room(type, capacity) for type in _types(item))
    return Run(index(0), index(0), boolean(False), item, tuple(samples), columns, {}, new_token())


def new_token() -> Base:
    current().has_runs = True
    return memory.new_token()


def of_numbers(kind: type, length: Value, number: Callable[[Value], Value]) -> Run:
    (column,) = builders.generate([length], lambda at: _stored(number(at)), (None,))
    samples, is_filled = (kind(0), kind(1)), boolean(current().assumes(1, length))
    return Run(index(0), length, is_filled, ScalarSlot(kind), samples, (column,), {}, new_token())


def of_items(items: Sequence[Any], samples: Sequence[Any] = (), item: Any = None) -> Run:
    kinds = {type(each) if is_number(each) and within_64_bits(each) else None for each in items}
    if len(items) > 2 and len(kinds) == 1 and (kind := kinds.pop()):
        read = memory.reader(as_array(list(items)))
        run = of_numbers(kind, index(len(items)), lambda at: read([at]))
        return widened(run, item, samples) if item else run
    samples = samples or [sample for each in items for sample in samples_of(each)]
    run = blank(samples, index(len(items)), item)
    for at, each in enumerate(items):
        run = _put(run, index(at), each)
    return replace(run, length=index(len(items)), is_filled=boolean(bool(items)))


def run_of(items: Any) -> Run:
    run: Run = items[0] if is_growing(items) else of_items(items)
    return run


def repeated(item: Any, count: Value) -> Run:
    once = of_items([item])
    first = [column[0] for column in once.columns]
    columns = builders.generate([count], lambda _: first, (None,)) if first else ()
    is_filled = boolean(current().assumes(1, count))
    return replace(once, length=count, is_filled=is_filled, columns=tuple(columns))


def _packed_at(run: Run, position: Value) -> Any:
    reads = zip(run.columns, _types(run.item), strict=True)
    parts = (from_int(c[position]) if type is INDEX else c[position] for c, type in reads)
    return run.item.assemble(parts, [])


def widened(run: Run, item: Template, samples: Sequence[Any]) -> Run:
    """The same items, in columns that suit a wider template."""
    if item == run.item:
        return run

    def elements(position: Value) -> list[Value]:
        return [_stored(part) for part in item.take_apart(_packed_at(run, position))]

    columns = builders.generate([run.stop], elements, (None,)) if _types(item) else ()
    return replace(run, item=item, samples=tuple(samples), columns=tuple(columns))


def _admitting(run: Run, item: Any) -> Run:
    samples = [*run.samples, *samples_of(item)]
    return widened(run, templates.common(samples, active().scope, {}), samples)


def _pool(run: Run, dtype: DType) -> tuple[Value, Value]:
    return run.pools.get(dtype) or (_room(memory.type_of(dtype), index(0)), index(0))


def _put(run: Run, position: Value, item: Any) -> Run:
    memory.require_fresh(run.token)
    pools = dict(run.pools)

    def store(source: Any, dtype: DType, extents: Sequence[Value], when: Value) -> Any:
        pool, used = _pool(replace(run, pools=pools), dtype)
        if isinstance(source, Array):
            read = memory.reader(source)
            current().guesses_orders |= not is_c_ordered(source)
        else:
            read = lambda point: source.columns[0][source.start + point[0]]  # noqa: E731

        def write() -> tuple[Value, Value]:
            roomy = grow(pool, used, end := used + index(product(extents)))
            change = lambda *at: (read(at), [_offset(used, at, extents)])  # noqa: E731
            return builders.update(roomy, extents, change), end

        pool, end = branch(when, write, lambda: (pool, used))
        pools[dtype] = pool, end
        return number_of(used)

    parts = run.item.take_apart(_packed(item, store, lambda x: x, boolean(True)))
    columns = (set_(c, _stored(part), position) for c, part in zip(run.columns, parts, strict=True))
    held = [*_held(item)]
    token = new_token() if held else run.token  # another path may still have the old one
    for base in [run.token, *held] if held else ():
        memory.link(token, base)
    return replace(run, columns=tuple(columns), pools=pools, token=token)


def _offset(start: Value, point: Sequence[Value], extents: Sequence[Value]) -> Value:
    steps = zip(point, memory.dense_steps(extents), strict=True)
    return index(sum((form(at) * step for at, step in steps), form(start)))


def appended(run: Run, item: Any) -> Run:
    run = _admitting(run, item)
    run = replace(run, columns=tuple(grow(each, run.stop, run.stop + 1) for each in run.columns))
    return replace(_put(run, run.stop, item), length=run.length + 1, is_filled=boolean(True))


def append(items: list[Any], item: Any, /) -> None:
    changing(items, resizes=True)
    if is_growing(items):
        items[0] = appended(items[0], item)
    else:
        items.append(item)


def with_item(run: Run, at: Value, item: Any) -> Run:
    return _put(_admitting(run, item), run.start + at, item)


def item_at(run: Run, at: Value) -> Any:
    """Arrays and containers are copies, and a write to one is refused if the list could tell."""
    memory.require_fresh(run.token)
    return _unpacked(run, _packed_at(run, run.start + at), boolean(True))


def _unpacked(run: Run, packed: Any, when: Value) -> Any:
    if isinstance(packed, PackedArray):
        array = _array(run, packed, when)
        array.base.is_copy = True
        memory.link(array.base, run.token)
        return array
    if isinstance(packed, Choice):
        options = enumerate(packed.options)
        found = (_unpacked(run, each, when & packed.tag.eq(at)) for at, each in options)
        return Choice(packed.tag, tuple(found))
    if not (is_nest(packed) or isinstance(packed, Compound)):
        return packed
    parts = [_unpacked(run, part, when) for part in parts_of(packed)]
    if isinstance(packed, PackedNumbers):
        read = memory.reader(parts[0])
        container: Any = [of_numbers(packed.label, parts[0].extents[0], lambda at: read([at]))]
    elif isinstance(packed, PackedRun):
        container = [_unpacked_run(packed.label, parts[0], parts[1:], run.token)]
    elif isinstance(packed, PackedContainer):
        container = parts if packed.label is list else dict(zip(packed.label, parts, strict=True))
    elif isinstance(packed, Compound):
        return replace(packed, parts=tuple(parts))
    else:
        return getattr(packed, "_make", tuple)(parts)
    record = record_of(owned(container))
    assert record
    memory.link(record.token, run.token)
    return container


def _array(run: Run, packed: PackedArray, when: Value) -> Array:
    start, *extents = map(_bounded, packed.parts)
    pool, axes = _pool(run, packed.label)[0], memory.stored_axes(extents, None)
    grid = [extents[axis] for axis in axes]

    def read() -> Sequence[Value]:
        return builders.generate(grid, lambda *at: pool[_offset(start, at, grid)])

    (tensor,) = branch(when, read, lambda: builders.empty(pool.type.element, grid))
    return memory.adopt(tensor, extents, axes)


def _numbers(items: list[Any]) -> tuple[Any, ...]:
    if not is_growing(items):
        return 0, len(items), bool(items)
    return tuple(map(number_of, (items[0].start, items[0].length, items[0].is_filled)))


@record
class RunSlot(Template):
    """The contents of lists that differ in length."""

    item: Template
    numbers: Template
    samples: tuple[Any, ...] = field(compare=False)
    sources: frozenset[Base] = field(compare=False)

    @staticmethod
    def of(lists: Sequence[list[Any]], outer: Scope) -> RunSlot:
        samples: dict[int, Any] = {}
        sources: set[Base] = set()
        for each in lists:
            found = [s for item in each for s in getattr(item, "samples", ()) or samples_of(item)]
            samples |= {id(sample): sample for sample in found}
            sources |= {each[0].token} if is_growing(each) else {*_held(tuple(each))}
        item = templates.common([*samples.values()], outer, {})
        numbers = templates.common([_numbers(each) for each in lists], outer, {})
        current().has_runs = True
        return RunSlot(item, numbers, tuple(samples.values()), frozenset(sources))

    @property
    def dtypes(self) -> list[DType]:
        kinds = (getattr(each, "kind", None) for each in self.item.walk())
        found = (kind[1] for kind in kinds if type(kind) is tuple and kind[0] is PackedArray)
        return list(dict.fromkeys(found))

    def take_apart(self, value: Any) -> list[Value]:
        if value is not IRRELEVANT and is_growing(value):
            memory.require_fresh(value[0].token)
            run = widened(value[0], self.item, self.samples)
        else:
            run = of_items([] if value is IRRELEVANT else value, self.samples, self.item)
        pools = [part for dtype in self.dtypes for part in _pool(run, dtype)]
        numbers = value if value is IRRELEVANT else _numbers(value)
        return [*self.numbers.take_apart(numbers), *run.columns, *pools]

    def assemble(self, parts: Parts, made: Made) -> Any:
        start, length, is_filled = self.numbers.assemble(parts, made)
        columns = tuple(next(parts) for _ in _types(self.item))
        pools = {dtype: (next(parts), _bounded(number_of(next(parts)))) for dtype in self.dtypes}
        made.append((token := new_token(), self))
        numbers = _bounded(start), _bounded(length), truth(is_filled)
        return [Run(*numbers, self.item, self.samples, columns, pools, token)]
