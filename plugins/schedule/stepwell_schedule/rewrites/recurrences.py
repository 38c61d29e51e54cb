"""Carry the element that one trip of a loop writes and the next reads, as filters and tables do."""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Effect, Op, Replacement, Rewriter, Rule, Value, rule
from stepwell.structure import branch
from stepwell_affine.axioms import INDEX, index
from stepwell_affine.forms import Form
from stepwell_affine.loops import for_, for_range
from stepwell_affine.ranges import form
from stepwell_arith import axioms as arith
from stepwell_arith.types import kind_of
from stepwell_buffer.axioms import map_, read, write
from stepwell_schedule.accesses import Access
from stepwell_schedule.kernel import Kernel, is_leaf
from stepwell_schedule.rewrites.trips import is_transparent


def _reads_of_last_write(loop: Kernel, written: Access) -> list[Op]:
    """The reads before a buffer's only write that take what the trip before wrote."""
    (region,), step = loop.op.regions, loop.op.attrs.get("step", 1)
    counter, place = region.params[0], written.place()[1]
    is_only = all(a == written or not a.writes for a in loop.accesses if a.buffer is written.buffer)
    is_only = is_only and loop.is_outer(written.buffer)
    if not (is_only and all(loop.is_outer(*at.atoms - {counter}) for at in place)):
        return []
    last = written.place({counter: form(counter) - step})
    return [
        op
        for op in region.ops[: region.ops.index(written.op)]
        if op.axiom is read
        and Access.of(op).place() == last
        and (Access.of(op).is_in_bounds or not loop.op.effects & Effect.FAIL)
    ]


@rule(for_)
def carry_last_write(new: Rewriter, op: Op) -> Replacement:
    (region,) = op.regions
    writes = [Access.of(each) for each in region.ops if each.axiom is write]
    if not writes or map_ in region.axioms or op.operands[0].type is not INDEX or not is_leaf(op):
        return None
    loop = Kernel(op)
    found = {w: reads for w in writes if (reads := _reads_of_last_write(loop, w))}
    if not found or not is_transparent(loop):
        return None
    (start, stop, *initial), count = new.all(op.operands), len(op.results)

    def first(access: Access) -> Value:
        def moved(at: Form) -> Value:
            known = {atom: form(new[atom]) for atom in at.atoms} | {region.params[0]: form(start)}
            return index(at.substitute(known))

        return read(new[access.buffer], *(moved(form(at)) for at in access.coordinates))

    def trip(i: Value, *carried: Value) -> list[Value]:
        held = {
            r: v for reads, v in zip(found.values(), carried[count:], strict=True) for r in reads
        }
        rules = [Rule((read,), lambda _, each: held.get(each)), _late_last(carried)]
        inner = new.nested(op, rules)
        yields = inner.inline(region, i, *carried[:count])
        return [*yields, *(inner[written.op.operands[1]] for written in found)]

    def run() -> Sequence[Value]:
        before = [first(Access.of(reads[0])) for reads in found.values()]
        return for_range(start, stop, trip, [*initial, *before], **op.attrs)[:count]

    return branch(start < stop, run, lambda: initial)


def _late_last(carried: Sequence[Value]) -> Rule:
    """min(min(a, late), b)  =>  min(min(a, b), late), so that a trip waits for one op, not two"""

    def is_late(value: Value) -> bool:
        inputs = value.op.operands if value.op and not value.is_param else ()
        return any(each in carried for each in (value, *inputs))

    def reorder(new: Rewriter, op: Op) -> Replacement:
        for inner, other in (new.all(op.operands), new.all(op.operands[::-1])):
            if (pair := inner.made_by(op.axiom)) and kind_of(other.type) in "iu":
                early, late = sorted(pair.operands, key=is_late)
                if is_late(late) and not is_late(other):
                    return op.axiom(op.axiom(early, other), late)
        return None

    return Rule((arith.minimum, arith.maximum), reorder)
