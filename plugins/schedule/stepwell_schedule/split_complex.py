"""The phase that leaves kernels, branches and loops with the parts of complex numbers."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Body, Context, Function, Op, Phase, Region, Replacement, Rewriter, Value, rule
from stepwell.structure import if_, is_control, loop
from stepwell_affine.axioms import from_int, index
from stepwell_affine.loops import for_, reduce
from stepwell_arith.axioms import complex_
from stepwell_arith.complexes import parts
from stepwell_arith.types import is_complex, part_of
from stepwell_arith.vectors import pack
from stepwell_buffer import axioms as buffer
from stepwell_buffer.axioms import BufferType, is_buffer
from stepwell_buffer.liveness import used_whole
from stepwell_buffer.shaped import extents_of
from stepwell_buffer.strides import position, view_of_parts

_ELEMENT_WISE = (buffer.read, buffer.write, buffer.copy, buffer.dim)


class _Splitter(Rewriter):
    """A temporary that is only read and written becomes one buffer for each part.

    Any other buffer stays as it is, and is reached through a view with the parts on a last axis.
    """

    def __init__(self, function: Function, context: Context) -> None:
        super().__init__([*context.rules, split_alloc, split_read, split_write, split_copy, split])
        self.planes: dict[Value, Sequence[Value]] = {}
        self.pairs: dict[Value, Value] = {}
        self.whole = used_whole(function, _ELEMENT_WISE)
        self.is_in_scatter, self.may_pack = False, context.accepts(pack)

    def visit(self, op: Op) -> None:
        outer = self.is_in_scatter, self.may_pack
        if op.regions:
            self.may_pack &= is_control(op)  # a kernel makes vectors of its own
            self.is_in_scatter = self.may_pack and from_int in op.regions[0].axioms
        super().visit(op)
        self.is_in_scatter, self.may_pack = outer

    def bind(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        super().bind(old, new)
        for value in filter(_holds_complex, old):
            if value not in self.planes:
                self.pairs[value] = view_of_parts(self[value])

    def places(self, old: Value, at: Sequence[Value]) -> list[list[Value]]:
        """The buffer and the coordinates of each part of an element."""
        if old in self.planes:
            return [[plane, *at] for plane in self.planes[old]]
        return [[self.pairs[old], *at, index(part)] for part in (0, 1)]

    def read(self, old: Value, at: Sequence[Value]) -> Value:
        return complex_(*(buffer.read(*place) for place in self.places(old, at)))

    def write(self, old: Value, value: Value, at: Sequence[Value]) -> tuple[()]:
        if self.is_in_scatter and old in self.pairs:  # with one store, twice as many misses overlap
            target, *place = self.places(old, at)[0]
            buffer.store.emit(target, pack(*parts(value)), position(target, place))
            return ()
        for part, (target, *place) in zip(parts(value), self.places(old, at), strict=True):
            buffer.write.emit(target, part, *place)
        return ()


def _holds_complex(value: Value) -> bool:
    return is_buffer(value) and is_complex(value.type.element)


@rule(buffer.alloc)
def split_alloc(new: _Splitter, op: Op) -> Replacement:
    if not _holds_complex(op.result) or op.result in new.whole:
        return None
    old = op.result.type
    attrs = {**op.attrs, "type": BufferType(part_of(old.element), *old.parameters[1:])}
    new.planes[op.result] = [buffer.alloc(*new.all(op.operands), **attrs) for _ in range(2)]
    return new.planes[op.result][0]  # for its extents


@rule(buffer.read)
def split_read(new: _Splitter, op: Op) -> Replacement:
    source, *at = op.operands
    return new.read(source, new.all(at)) if _holds_complex(source) else None


@rule(buffer.write)
def split_write(new: _Splitter, op: Op) -> Replacement:
    target, value, *at = op.operands
    return new.write(target, new[value], new.all(at)) if _holds_complex(target) else None


@rule(buffer.copy)
def split_copy(new: _Splitter, op: Op) -> Replacement:
    target, source = op.operands
    if not _holds_complex(target):
        return None
    buffer.for_each(
        extents_of(new[target]), lambda *at: new.write(target, new.read(source, at), at)
    )
    return ()


@rule(if_, loop, for_, reduce)
def split(new: _Splitter, op: Op) -> Replacement:
    """Yield and carry two real numbers for each complex one."""
    if not any(is_complex(result.type) for result in op.results):
        return None

    def body(region: Region) -> Body:
        types = [part_of(p.type) for p in region.params for _ in range(1 + is_complex(p.type))]
        return Body(types, lambda *flat: _flat(new.inline(region, *_joined(region.params, flat))))

    bodies = [body(region) for region in op.regions]
    results = op.axiom.emit(*_flat(new.all(op.operands)), regions=bodies, **op.attrs)
    return _joined(op.results, results)


def _flat(values: Sequence[Value]) -> list[Value]:
    return [part for v in values for part in (parts(v) if is_complex(v.type) else [v])]


def _joined(like: Sequence[Value], flat: Sequence[Value]) -> list[Value]:
    rest = iter(flat)
    return [complex_(next(rest), next(rest)) if is_complex(v.type) else next(rest) for v in like]


def _run(function: Function, context: Context) -> Function:
    body = function.body
    values = [*body.params, *(result for op in body.walk() for result in op.results)]
    if not any(is_complex(getattr(value.type, "element", value.type)) for value in values):
        return function
    return _Splitter(function, context).function(function, reuse=False)


SPLIT_COMPLEX = Phase(
    "schedule.split_complex",
    "Read, write and carry the parts of complex numbers, which can then go in lanes.",
    _run,
    after=["schedule.share"],
    before=["schedule.decide"],
    looks_at=[buffer.map_.name, buffer.copy.name, reduce.name],
)
