"""Give each thread its own copy of an integer table that a loop only adds to, as a histogram."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from stepwell import Effect, Op, Replacement, Rewriter, Value, rule
from stepwell.structure import branch, is_control
from stepwell_affine.algebra import choose, minimum, product
from stepwell_affine.axioms import INDEX, from_int, index
from stepwell_affine.loops import for_, for_range, in_parallel
from stepwell_arith import axioms as arith
from stepwell_arith.types import kind_of
from stepwell_buffer.axioms import allocate, for_each, read, write
from stepwell_buffer.shaped import extents_of
from stepwell_schedule.kernel import Kernel, is_leaf
from stepwell_schedule.rewrites.neighbours import Moves, may_copy, move_access
from stepwell_schedule.rewrites.sparing import SparingRewriter
from stepwell_schedule.rewrites.trips import is_transparent

_FEWEST_TRIPS = 1 << 15  # for each copy, beside those that repay clearing and adding it
_TRIPS_PER_ELEMENT = 4


def _only_adds(loop: Kernel, table: Value) -> bool:
    """Whether each element that it reads serves only to be written back with something added."""
    uses = Counter(value for op in loop.op.walk() for value in op.mentions)
    accesses = [access for access in loop.accesses if access.buffer is table]
    if len(accesses) != 2 or (accesses[0].op.axiom, accesses[1].op.axiom) != (read, write):
        return False
    (old, new), total = accesses, accesses[1].op.operands[1]
    is_sum = (made := total.made_by(arith.add)) is not None and old.op.result in made.operands
    is_private = uses[old.op.result] == uses[total] == 1
    return is_sum and is_private and old.coordinates == new.coordinates


class _Redirector(Rewriter):
    def __init__(self, outer: Rewriter, loop: Op, moved: Moves) -> None:
        super().__init__([move_access], outer.nested(loop).values)
        self.moved = moved


class Privatizer(SparingRewriter):
    def __init__(self, threads: int) -> None:
        super().__init__([privatize_table])
        self.threads = threads

    def spares(self, op: Op) -> bool:
        """The other points of a kernel, or other tasks, may be using the same table."""
        return not is_control(op)


def tables_added_to(op: Op) -> list[Value]:
    """The tables of a loop that threads can share out, or none."""
    is_plain = not (op.results or op.attrs or op.effects & Effect.FAIL) and is_leaf(op)
    if not is_plain or from_int not in op.regions[0].axioms or op.operands[0].type is not INDEX:
        return []
    loop = Kernel(op)
    tables = list(dict.fromkeys(access.buffer for access in loop.accesses if access.writes))
    are_sums = all(kind_of(t.type.element) in "iu" and _only_adds(loop, t) for t in tables)
    return tables if are_sums and all(map(may_copy, tables)) and is_transparent(loop) else []


@rule(for_)
def privatize_table(new: Privatizer, op: Op) -> Replacement:
    if not (tables := tables_added_to(op)):
        return None
    (region,) = op.regions
    (start, stop), shapes = new.all(op.operands), [extents_of(new[table]) for table in tables]
    size = index(sum(map(product, shapes), product([0])))
    copies = minimum((stop - start) // (size * _TRIPS_PER_ELEMENT + _FEWEST_TRIPS), new.threads)

    def in_copies() -> None:
        pairs = list(zip(tables, shapes, strict=True))
        parts = {t: allocate(t.type.element, [copies, *shape]) for t, shape in pairs}

        def fill(copy: Value) -> None:
            for table, shape in pairs:
                _clear(parts[table], copy, shape)
            moved: Moves = {t: lambda at, t=t: (parts[t], [copy, *at]) for t in tables}  # type: ignore[misc]
            first, last = (start + (stop - start) // copies * n for n in (copy, copy + 1))
            last = choose((copy + 1).eq(copies), stop, last)
            for_range(first, last, lambda i: _Redirector(new, op, moved).inline(region, i))

        in_parallel(copies, fill)
        for table, shape in pairs:
            _add_up(new[table], parts[table], copies, shape)

    return branch(copies > 1, in_copies, lambda: _Redirector(new, op, {}).clone(op))


def _clear(parts: Value, copy: Value, shape: Sequence[Value]) -> None:
    zero = arith.constant(0, parts.type.element)
    for_each(shape, lambda *at: write.emit(parts, zero, copy, *at))


def _add_up(table: Value, parts: Value, copies: Value, shape: Sequence[Value]) -> None:
    def add(*at: Value) -> None:
        (table[at],) = for_range(0, copies, lambda n, total: total + parts[n, *at], [table[at]])

    for_each(shape, add)
