"""Say in words how each kernel is run."""

from collections.abc import Iterator

from stepwell import Op, Region
from stepwell_affine.loops import reduce
from stepwell_buffer.axioms import map_
from stepwell_schedule.kernel import loops_of


def describe(region: Region, indent: str = "") -> Iterator[str]:
    """One paragraph for each decided kernel, with the kernels inside it indented."""
    for op in region.ops:
        is_kernel = op.axiom in (map_, reduce) and len(op.attrs) > (op.axiom is reduce)
        inner = [line for r in op.regions for line in describe(r, indent + "  " * is_kernel)]
        yield from ["\n".join([indent + _line(op, bool(indent)), *inner])] if is_kernel else inner


def _line(op: Op, is_inner: bool) -> str:
    given = op.attrs
    grid = " x ".join(str(n.constant or "?") for n in loops_of(op).values())
    facts = [f"{'kernel' if op.axiom is map_ else 'reduction'} over {grid or 'one point'}"]
    if given.get("expansion", "map") not in ("map", "reduce"):
        facts.append(f"by the {given['expansion']} pattern")
    if any(given.get("tiles", ())):
        facts.append("tiles of " + " x ".join(str(size or "all") for size in given["tiles"]))
    if given.get("lanes", 1) > 1:
        facts.append(
            f"{given['lanes']} lanes" + f" on axis {given.get('vector')}" * (op.axiom is map_)
        )
    facts += [
        f"axis {axis} unrolled {n} times" for axis, n in enumerate(given.get("unroll", ())) if n > 1
    ]
    if given.get("threads"):
        facts.append("threads on axis " + " and ".join(map(str, given["threads"])))
    places = {each.location[:2] for each in op.walk() if each.location}
    if is_inner or not places:
        return ", ".join(facts)
    by_file = {file: sorted(n for f, n in places if f == file) for file, _ in sorted(places)}
    source = "; ".join(f"{file}:{','.join(map(str, lines))}" for file, lines in by_file.items())
    return f"{source}: {', '.join(facts)}"
