"""How a temporary is stored, and the patterns that allocate, free, read and write it.

These decisions go on `buffer.alloc`, with one entry for each axis:

order    the axes from the outermost in memory to the innermost
ranges   [begin, end, step] if only those coordinates are ever used, or ?
stripes  how many rows of a shared loop are kept at a time, or ?; `share_loops.py` applies it
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from stepwell import Context, Function, IRError, Op, Replacement, Rewriter, Value, active, rule
from stepwell.errors import raise_all
from stepwell_affine.axioms import index
from stepwell_affine.forms import Form
from stepwell_affine.ranges import GREATEST, at_most, form, less
from stepwell_buffer.axioms import BufferType, alloc, free, read, write
from stepwell_buffer.liveness import used_whole
from stepwell_buffer.shaped import shape_of
from stepwell_schedule.accesses import Access
from stepwell_schedule.expansion import Expansion, Site, is_list
from stepwell_schedule.kernel import Kernel
from stepwell_schedule.patterns import Patterns

MEMORY_OPS = (alloc, free, read, write)


class Layout(NamedTuple):
    order: Sequence[int]
    ranges: Sequence[range | None]

    @staticmethod
    def of(buffer: Value) -> Layout | None:
        """None if the buffer is stored as its type says."""
        made = buffer.made_by(alloc)
        if made is None or why_malformed(made):
            return None
        axes = tuple(range(len(made.operands)))
        ranges = [each and range(*each) for each in made.attrs.get("ranges", [None] * len(axes))]
        order = made.attrs.get("order", axes)
        return None if order == axes and ranges.count(None) == len(axes) else Layout(order, ranges)

    def extents(self, whole: Sequence[Value]) -> list[Value]:
        pairs = zip(whole, self.ranges, strict=True)
        kept = [extent if used is None else index(len(used)) for extent, used in pairs]
        return [kept[axis] for axis in self.order]

    def place(self, coordinates: Sequence[Value]) -> list[Value]:
        pairs = zip(coordinates, self.ranges, strict=True)
        stored = [at if used is None else (at - used.start) // used.step for at, used in pairs]
        return [stored[axis] for axis in self.order]


def why_malformed(allocation: Op) -> str | None:
    given, rank = allocation.attrs, len(allocation.operands)
    order, ranges, stripes = (
        given.get(name, default)
        for name, default in (
            ("order", tuple(range(rank))),
            ("ranges", (None,) * rank),
            ("stripes", (None,) * rank),
        )
    )
    if not is_list(order, range(rank)) or sorted(order) != list(range(rank)):
        return "`order` must list each axis once"
    if not (isinstance(ranges, tuple) and len(ranges) == rank and all(map(_is_range, ranges))):
        return "`ranges` must give [begin, end, step] or ? for each axis"
    if not is_list(stripes, range(1, GREATEST), blanks=True) or len(stripes) != rank:
        return "`stripes` must give a positive number or ? for each axis"
    return None


def _is_range(given: Any) -> bool:
    return given is None or (is_list(given, range(GREATEST)) and len(given) == 3 and given[2] > 0)


def _match_layout(kernel: Kernel) -> str | None:
    if reason := why_malformed(kernel.op):
        return reason
    if any(kernel.op.attrs.get("stripes", ())):
        return "only a buffer that kernels use along a loop that they share can be cut to stripes"
    return None


def _match_alloc(kernel: Kernel) -> str | None:
    is_plain = Layout.of(kernel.op.result) is None
    return _match_layout(kernel) or (None if is_plain else "its layout is not the identity")


def _emit_layout(kernel: Kernel, site: Site) -> Sequence[Value]:
    op, layout = kernel.op, Layout.of(kernel.op.result)
    if layout is None:
        return _emit_plainly(kernel, site)
    type, extents = op.result.type, layout.extents(op.operands)
    return [
        alloc(*extents, type=BufferType(type.element, shape_of(extents), type.strides, type.space))
    ]


def _emit_plainly(kernel: Kernel, site: Site) -> Sequence[Value]:
    op = kernel.op
    kept = {name: op.attrs[name] for name in op.attrs if name not in op.decisions}
    return op.axiom.emit(*op.operands, **kept)


def _match_access(kernel: Kernel) -> str | None:
    access = Access.of(kernel.op)
    layout = Layout.of(access.buffer)
    for axis, used in enumerate(layout.ranges if layout else ()):
        at = form(access.coordinates[axis])
        if used is not None and not (
            at_most(used.start, at)
            and less(at, used.stop)
            and (at - used.start).divide(Form.of(used.step))[1] == 0
        ):
            return f"its coordinate on axis {axis} is not known to be in the buffer's {used}"
    return None


def _emit_access(kernel: Kernel, site: Site) -> Sequence[Value]:
    op, access = kernel.op, Access.of(kernel.op)
    at = site.layout.place(access.coordinates) if site.layout else access.coordinates
    return op.axiom.emit(*op.operands[: len(op.operands) - len(at)], *at)


_LAYOUT = ("order", "ranges", "stripes")
PATTERNS = [
    Expansion(
        "alloc", _match_alloc, _emit_plainly, priority=1, decisions=_LAYOUT, implements=[alloc.name]
    ),
    Expansion("layout", _match_layout, _emit_layout, decisions=_LAYOUT, implements=[alloc.name]),
    Expansion("free", lambda kernel: None, _emit_plainly, implements=[free.name]),
    Expansion("load", _match_access, _emit_access, implements=[read.name]),
    Expansion("store", _match_access, _emit_access, implements=[write.name]),
]


def layout_used_by(op: Op) -> Layout | None:
    return None if op.axiom is alloc else Layout.of(op.operands[0])


def needs_pattern(op: Op) -> bool:
    """Whether a memory op is more than what its own pattern would emit again."""
    return op.axiom in MEMORY_OPS and bool((op.attrs and op.decisions) or layout_used_by(op))


def misused_layouts(function: Function) -> list[IRError]:
    """A buffer with a layout of its own has no other use than by its elements."""
    cause = "buffer.alloc: the expansion 'layout' does not fit: the buffer is also used as a whole"
    return [
        IRError(cause, made.location)
        for value in used_whole(function, MEMORY_OPS)
        if isinstance(value.type, BufferType)
        and (made := value.made_by(alloc))
        and Layout.of(value)
    ]


class _Placer(Rewriter):
    def __init__(self, context: Context) -> None:
        super().__init__([expand_memory_op])
        self.target, self.patterns = context.target, Patterns(context)


@rule(*MEMORY_OPS)
def expand_memory_op(new: _Placer, op: Op) -> Replacement:
    if not needs_pattern(op):
        return None
    site = Site(new.target, layout=layout_used_by(op))
    pattern = new.patterns.choose(Kernel(op), site)
    return pattern.emit(Kernel(active().draft(op.axiom, new.all(op.operands), op.attrs, ())), site)


def apply_layouts(function: Function, context: Context) -> Function:
    if not any(op.attrs and needs_pattern(op) for op in function.body.walk()):
        return function
    raise_all(misused_layouts(function))
    return _Placer(context).function(function)
