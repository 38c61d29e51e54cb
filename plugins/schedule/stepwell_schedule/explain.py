"""Say in words how each kernel is run, and why it is not run faster."""

from collections.abc import Iterator

from stepwell import Function, Op, Region
from stepwell.report import source_of
from stepwell_affine.loops import for_, reduce
from stepwell_buffer.axioms import copy, map_, read, write
from stepwell_schedule.kernel import Kernel, is_cold, is_leaf, loops_of
from stepwell_schedule.raise_loops import why_kept_in_order
from stepwell_schedule.rewrites.privatize import tables_added_to
from stepwell_schedule.rewrites.trips import lent_memory
from stepwell_schedule.rewrites.wavefront import trips_in_a_pass


def describe_loops(function: Function) -> Iterator[str]:
    """The loops that have not become kernels."""
    lent = lent_memory(function)
    in_kernels = {each for op in function.body.walk() if op.axiom is map_ for each in op.walk()}
    for op in function.body.walk():
        if op.axiom is not for_ or not (reason := why_kept_in_order(op, lent)):
            continue
        if function.attrs.get("distinct") and op not in in_kernels and tables_added_to(op):
            yield f"{source_of([op])}loop that adds to a table, with a copy for each thread if long"
        else:
            yield f"{source_of([op])}loop in order, as {reason}"


def describe(region: Region, indent: str = "") -> Iterator[str]:
    """One paragraph for each decided kernel, with the kernels inside it indented."""
    for op in region.ops:
        if is_cold(op):
            continue
        if trips := trips_in_a_pass(op):
            yield f"{indent or source_of([op])}time loop in bands of rows, {trips} trips to a pass"
        is_kernel = op.axiom in (map_, reduce) and len(op.attrs) > (op.axiom is reduce)
        inner = [line for r in op.regions for line in describe(r, indent + "  " * is_kernel)]
        if op.axiom is copy:
            yield f"{indent or source_of([op])}copy of a whole array, to leave the original alone"
        elif is_kernel:
            yield "\n".join([(indent or source_of(op.walk())) + _line(op, bool(indent)), *inner])
        else:
            yield from inner


def _line(op: Op, is_inner: bool) -> str:
    given, pattern = op.attrs, op.attrs.get("expansion", "map")
    grid = " x ".join(str(n.constant or "?") for n in loops_of(op).values())
    facts = [f"{_kind(op)} over {grid or 'one point'}"]
    if len({each.location[:2] for each in op.walk() if each.location}) > 1 and not is_inner:
        facts[0] = f"fused {facts[0]}"
    if pattern not in ("map", "reduce"):
        facts.append(f"by the {pattern} pattern")
    if any(given.get("tiles", ())):
        facts.append("tiles of " + " x ".join(str(size or "all") for size in given["tiles"]))
    if given.get("lanes", 1) > 1:
        facts.append(
            f"{given['lanes']} lanes" + f" on axis {given.get('vector')}" * (op.axiom is map_)
        )
    elif pattern == "map" and op.axiom is map_ and (reason := _why_no_lanes(op)):
        facts.append(f"no lanes ({reason})")
    facts += [
        f"axis {axis} unrolled {n} times" for axis, n in enumerate(given.get("unroll", ())) if n > 1
    ]
    if given.get("threads"):
        facts.append("threads on axis " + " and ".join(map(str, given["threads"])))
    elif pattern == "split":
        facts.append("in chunks that threads may share")
    elif not is_inner and ("threads" in given or pattern == "reduce"):
        facts.append("one thread (too little work, or no other core)")
    return ", ".join(facts)


def _kind(op: Op) -> str:
    if op.axiom is reduce:
        return "reduction"
    work = [each for each in op.regions[0].ops if not each.axiom.floats]
    return "copy" if [each.axiom for each in work] == [read, write] else "kernel"


def _why_no_lanes(op: Op) -> str | None:
    """None if the kernels or reductions in it have them."""
    if not is_leaf(op) or any(inner.attrs.get("lanes", 1) > 1 for inner in op.walk()):
        return None
    kernel = Kernel(op)
    if len(kernel.errors) > 1:
        return "it may raise errors of several classes, of which the first must win"
    if kernel.unmaskable.issuperset(kernel.axes):
        return "its points loop for different lengths, or hold an op that has no vector form"
    return "its elements are too few or lie too far apart"
