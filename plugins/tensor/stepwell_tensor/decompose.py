"""Rewrite composite ops into the primitives, so that they fuse and need no buffer counterparts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from stepwell import (
    Context,
    Effect,
    Function,
    Op,
    Phase,
    Region,
    Replacement,
    Rewriter,
    Value,
    rule,
)
from stepwell_arith.axioms import constant
from stepwell_buffer.shaped import extents_of
from stepwell_tensor import arranging, builders, composites, growth, lookups, sweeps
from stepwell_tensor.axioms import get, literal, set_


def _copy(tensor: Value, like: Value) -> Value:
    return builders.generate(extents_of(tensor), lambda *at: tensor[at], like.type.shape)[0]


class _Decomposer(Rewriter):
    def __init__(self, function: Function, context: Context) -> None:
        super().__init__(context.rules)
        self.writes_in_place = bool(function.body.effects & Effect.WRITE)

    def detached(self, old: Value) -> Value:
        """A loop of no trips gives back the very tensor it got, which a write might then change."""
        return _copy(self[old], old) if self.writes_in_place else self.all([old])[0]


def _typed_as(old: Value, new: Value) -> Value:
    """A builder may know an extent that the op's type leaves to run time."""
    return new if new.type is old.type else _copy(new, old)


def _apply(new: Rewriter, region: Region, *args: Value) -> Sequence[Value]:
    with new.afresh():
        return new.inline(region, *args)


def _combiner(new: Rewriter, op: Op) -> Callable[[Value, Value], Value]:
    return lambda so_far, value: _apply(new, op.regions[0], so_far, value)[0]


@rule(literal)
def fill_uniform_literal(new: Rewriter, op: Op) -> Replacement:
    data, type = op.attrs["data"], op.result.type
    if not data:
        return builders.empty(type.element, type.shape)
    bits = np.array(data, np.float64).view(np.int64) if isinstance(data[0], float) else data
    if any(each != bits[0] for each in bits):
        return None
    return builders.splat(constant(data[0], type.element), type.shape)


@rule(composites.splat)
def decompose_splat(new: Rewriter, op: Op) -> Replacement:
    value, *extents = new.all(op.operands)
    return _typed_as(op.result, builders.splat(value, extents))


@rule(composites.broadcast)
def decompose_broadcast(new: Rewriter, op: Op) -> Replacement:
    source, *extents = new.all(op.operands)
    return _typed_as(op.result, arranging.broadcast(source, extents))


@rule(composites.pad)
def decompose_pad(new: Rewriter, op: Op) -> Replacement:
    source, *value = new.all(op.operands)
    return _typed_as(op.result, arranging.pad(source, op.attrs["widths"], op.attrs["mode"], *value))


@rule(composites.concat)
def decompose_concat(new: Rewriter, op: Op) -> Replacement:
    return _typed_as(op.result, arranging.concat(new.all(op.operands), op.attrs["axis"]))


@rule(composites.gather)
def decompose_gather(new: Rewriter, op: Op) -> Replacement:
    source, *indices = new.all(op.operands)
    return _typed_as(op.result, lookups.gather(source, indices, op.attrs["axis"]))


@rule(composites.scatter)
def decompose_scatter(new: _Decomposer, op: Op) -> Replacement:
    target, values, *indices = new.all(op.operands)
    if not all(values.type.shape):
        target = new.detached(op.operands[0])
    combine = _combiner(new, op) if op.regions else None
    return lookups.scatter(target, values, indices, op.attrs["axis"], combine)


@rule(composites.checked_get)
def decompose_checked_get(new: Rewriter, op: Op) -> Replacement:
    source, *point = new.all(op.operands)
    return get(source, *lookups.checked_point(source, point))


@rule(composites.checked_set)
def decompose_checked_set(new: Rewriter, op: Op) -> Replacement:
    target, value, *point = new.all(op.operands)
    return set_(target, value, *lookups.checked_point(target, point))


@rule(composites.scan)
def decompose_scan(new: _Decomposer, op: Op) -> Replacement:
    return sweeps.scan(new.detached(op.operands[0]), op.attrs["axis"], _combiner(new, op))


@rule(composites.compress)
def decompose_compress(new: Rewriter, op: Op) -> Replacement:
    return _typed_as(op.result, sweeps.compress(*new.all(op.operands)))


@rule(composites.grow)
def decompose_grow(new: Rewriter, op: Op) -> Replacement:
    return growth.grown(*new.all(op.operands))


@rule(composites.map_reduce)
def decompose_map_reduce(new: Rewriter, op: Op) -> Replacement:
    """The kernel's grid has the order of the first result, and the others are transposed."""
    parts = composites.Parts(new.all(op.operands), op.regions, **op.attrs)
    order = list(parts.order(0))

    def step(
        point: Sequence[Value], inner: Sequence[Value], so_far: Sequence[Value]
    ) -> Sequence[Value]:
        at = [*(point[order.index(dim)] for dim in range(len(order))), *inner]
        read = [source[_apply(new, index_map, *at)] for source, index_map in parts.inputs]
        return _apply(new, parts.combine, *so_far, *read)

    def arranged(at: int, made: Value) -> Value:
        if not order:
            return builders.splat(made, [])
        return arranging.transpose(made, [order.index(dim) for dim in parts.order(at)])

    merge = partial(_apply, new, parts.merge) if parts.merge else None
    epilogue = [partial(_apply, new, parts.epilogue)] if parts.epilogue else []
    extents = [parts.parallel[dim] for dim in order]
    results = builders.map_reduce(extents, parts.reduced, parts.initial, step, merge, *epilogue)
    return [_typed_as(op.results[at], arranged(at, made)) for at, made in enumerate(results)]


_COMPOSITE_RULES = [
    decompose_splat,
    decompose_broadcast,
    decompose_pad,
    decompose_concat,
    decompose_gather,
    decompose_scatter,
    decompose_checked_get,
    decompose_checked_set,
    decompose_scan,
    decompose_compress,
    decompose_grow,
    decompose_map_reduce,
]

DECOMPOSE = Phase(
    "tensor.decompose",
    "Rewrite map_reduce, pad, gather and the like into checks, kernels and loops.",
    lambda function, context: _Decomposer(function, context).function(growth.reserve(function)),
    rules=[fill_uniform_literal, *_COMPOSITE_RULES],
    before=["tensor.fuse", "tensor.lower_to_mem"],
    removes=[axiom.name for each in _COMPOSITE_RULES for axiom in each.axioms],
    looks_at=[literal.name],
)
