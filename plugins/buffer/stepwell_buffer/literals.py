"""Split `init` and `lit` into an `alloc` and what fills it, so that one op allocates."""

from stepwell import Function, Op, Replacement, Rewriter, rule
from stepwell_affine.algebra import product
from stepwell_affine.axioms import index
from stepwell_affine.loops import for_range
from stepwell_buffer.axioms import alloc, constant, copy, init, lit, store


@rule(init)
def copy_from_constant(new: Rewriter, op: Op) -> Replacement:
    fresh = alloc(*map(index, op.result.type.shape), type=op.result.type)
    copy.emit(fresh, constant(**op.attrs))
    return fresh


@rule(lit)
def fill_by_loop(new: Rewriter, op: Op) -> Replacement:
    value, *extents = new.all(op.operands)
    fresh = alloc(*extents, type=op.result.type)
    for_range(0, product(extents), lambda at: store.emit(fresh, value, at))
    return fresh


LITERALS = [copy_from_constant, fill_by_loop]


def expand_literals(function: Function) -> Function:
    has_none = function.body.axioms.isdisjoint((init, lit))
    return function if has_none else Rewriter(LITERALS).function(function)
