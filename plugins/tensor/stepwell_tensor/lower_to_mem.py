"""Give each tensor a buffer, and write in place wherever the old value is dead."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from stepwell import (
    Body,
    ConfigError,
    Context,
    Function,
    Module,
    Op,
    Phase,
    Region,
    Replacement,
    Rewriter,
    Type,
    Value,
    active,
    rule,
)
from stepwell.errors import suggest
from stepwell.structure import branch, call, if_, is_control
from stepwell_affine.algebra import minimum
from stepwell_affine.axioms import index
from stepwell_affine.ranges import at_most, less
from stepwell_buffer import axioms as buffer
from stepwell_buffer import callbacks as buffer_callbacks
from stepwell_buffer.axioms import BufferType, allocate, for_each, memory_of
from stepwell_buffer.liveness import carried, last_uses
from stepwell_buffer.shaped import are_in_range, extents_of
from stepwell_buffer.strides import duplicate
from stepwell_tensor import axioms as tensor
from stepwell_tensor.axioms import TensorType, is_tensor
from stepwell_tensor.callbacks import callback
from stepwell_tensor.calls import Callees
from stepwell_tensor.overlap import are_small, clashing_reads, is_in_written_row, span_of
from stepwell_tensor.reading import tensors_used
from stepwell_tensor.storage import Extent, Storage

POLICIES = ("in-place", "always-copy")
_LONG_ROW = 32


class ToBuffers(Rewriter):
    """While an op is visited, `spent` holds the tensors that nothing needs after it."""

    def __init__(self, function: Function, context: Context, callees: Callees) -> None:
        super().__init__(context.rules)
        self.top, self.callees = function.body, callees
        self.is_called = function.name in callees.callers
        self.storage = Storage(function, callees.writes)
        self.reuses_memory = context.options["policy"] == "in-place"
        self.spent: set[Value] = set()
        self.staged: dict[Op, Callable[[], Value]] = {}

    def convert(self, type: Type) -> Sequence[Type]:
        return (BufferType(type.element, type.shape) if isinstance(type, TensorType) else type,)

    def is_untouched(self, op: Op) -> bool:
        return not any(map(is_tensor, op.results)) and super().is_untouched(op)

    def inline(self, region: Region, *args: Value) -> Sequence[Value]:
        self.bind(region.params, args)
        own = self.block(region, set())
        return self._returned(own) if region is self.top else self.all(region.yields)

    def _returned(self, own: set[Value]) -> list[Value]:
        """A function that calls this one may overwrite each result, so none may be shared.

        For Python, `buffer.free` copies only what turns out to be borrowed.
        """
        free, results = own - self.storage.lent, []
        for value in self.top.yields:
            is_shared = is_tensor(value) and value not in free
            must_copy = is_shared and (self.is_called or value.made_by(tensor.literal))
            results.append(self.copy(value) if must_copy else self[value])
            free.discard(value)
        return results

    def block(self, region: Region, inherited: set[Value]) -> set[Value]:
        """Copy the ops. Returns the tensors that the region is free to give away at its end."""
        outer, last = self.spent, last_uses(region)
        own = inherited | set(filter(is_tensor, region.params))
        for at, op in enumerate(region.ops):
            self.spent = {value for value in op.uses if value in own and last[value] == at}
            self.visit(op)
            if op.axiom is not tensor.literal:
                own.update(filter(is_tensor, op.results))
        self.spent = outer
        return own

    def visit(self, op: Op) -> None:
        passes_tensors = any(map(is_tensor, op.results))
        if passes_tensors and is_control(op):
            active().location = op.location
            results = self._branch(op) if op.axiom is if_ else self._loop(op)
            self.bind(op.results, self._with_known_extents(op.results, results))
        else:
            super().visit(op)

    def _branch(self, op: Op) -> Sequence[Value]:
        spent = self.spent

        def side(region: Region) -> Callable[[], Sequence[Value]]:
            return lambda: self._hand_over(region.yields, op.results, self.block(region, spent))

        return branch(self[op.operands[0]], *map(side, op.regions))

    def _loop(self, op: Op) -> Sequence[Value]:
        (region,) = op.regions
        slots = carried(op, region.params)

        def trip(*args: Value) -> Sequence[Value]:
            self.bind(region.params, self._with_known_extents(region.params, args))
            return self._hand_over(region.yields, slots, self.block(region, set()))

        operands = self._hand_over(op.operands, slots, self.spent - region.captures.keys())
        body = Body(self.converted(region.params), trip)
        return op.axiom.emit(*operands, regions=[body], **op.attrs)

    def _hand_over(
        self, values: Sequence[Value], slots: Sequence[Value], spent: set[Value]
    ) -> list[Value]:
        """The new values, with a buffer of its own for each of the slots that they end in."""
        storage, leading = self.storage, len(values) - len(slots)
        given, taken = list(self.all(values[:leading])), set()
        for value, slot in zip(values[leading:], slots, strict=True):
            if not is_tensor(value):
                given.append(self[value])
                continue
            is_free = storage.must_share(value, slot) or (value in spent and value not in taken)
            if is_free and not (value in storage.lent and slot in storage.private):
                given.append(memory_of(self[value]))
                taken.add(value)
            else:
                given.append(self.copy(value))
        return given

    def _with_known_extents(self, old: Sequence[Value], new: Sequence[Value]) -> list[Value]:
        """A buffer that a branch or loop passes on keeps the extents that its origins agree on."""
        viewed = list(new)
        for at, (before, after) in enumerate(zip(old, new, strict=True)):
            if is_tensor(before) and None in before.type.shape:
                known = iter(self.storage.extents.get(before) or ())
                found = [next(known, None) if n is None else index(n) for n in before.type.shape]
                if None not in found:
                    extents = [self._extent(each) for each in found]
                    viewed[at] = buffer.view(after, *extents, type=after.type)
        return viewed

    def _extent(self, known: Extent | None) -> Value:
        assert known is not None
        if isinstance(known, tuple):
            return extents_of(self[known[0]])[known[1]]
        return self.all([known])[0]

    def copy(self, value: Value) -> Value:
        """A buffer of its own for a tensor. One that depends on no other is made afresh."""
        made = value.made_by(tensor.empty) or value.made_by(tensor.generate)
        if made and len(made.results) == 1 and not tensors_used(made):
            return self.fill(made, [self.fresh(made, value)])[0]
        return duplicate(self[value])

    def fresh(self, op: Op, result: Value) -> Value:
        return buffer.alloc(*self.all(op.operands), type=self.convert(result.type)[0])

    def fill(self, op: Op, targets: Sequence[Value]) -> Sequence[Value]:
        def body(*point: Value) -> None:
            for target, value in zip(targets, self.element(op, point), strict=True):
                target[point] = value

        if op.regions:
            for_each(self.all(op.operands), body)
        return targets

    def element(self, op: Op, point: Sequence[Value]) -> Sequence[Value]:
        with self.afresh():
            return self.inline(op.regions[0], *point)

    def may_overwrite(self, value: Value) -> bool:
        return self.reuses_memory and value in self.spent and value not in self.storage.lent

    def target(self, op: Op) -> Value:
        """The buffer that a `set` or an `update` writes to."""
        old = op.operands[0]
        if op.attrs.get("in_place") and (old in self.spent or old in self.storage.lent):
            return self.all([old])[0]
        return self.all([old])[0] if self.may_overwrite(old) else self.copy(old)


@rule(call)
def lower_call(new: ToBuffers, op: Op) -> Replacement:
    """A callee that writes in place must not change a value that is still needed here."""
    name, args = op.attrs["callee"], list(new.all(op.operands))
    if name not in new.callees.use_memory:
        return None
    for at in sorted(new.callees.writes[name]):
        given = op.operands[at]
        is_free = new.may_overwrite(given) and op.operands.count(given) == 1
        if not (is_free or given in new.storage.lent):
            args[at] = new.copy(given)
    return call.emit(*args, callee=name, results=tuple(new.converted(op.results)))


@rule(callback)
def lower_callback(new: ToBuffers, op: Op) -> Replacement:
    attrs: Any = {**op.attrs, "results": tuple(new.converted(op.results))}
    return buffer_callbacks.callback.emit(*new.all(op.operands), **attrs)


@rule(tensor.literal)
def lower_literal(new: ToBuffers, op: Op) -> Replacement:
    return buffer.constant(data=op.attrs["data"], type=new.convert(op.result.type)[0])


@rule(tensor.dim)
def lower_dim(new: ToBuffers, op: Op) -> Replacement:
    return buffer.dim(new[op.operands[0]], **op.attrs)


@rule(tensor.get)
def lower_get(new: ToBuffers, op: Op) -> Replacement:
    return new.staged[op]() if op in new.staged else buffer.read(*new.all(op.operands))


@rule(tensor.set_)
def lower_set(new: ToBuffers, op: Op) -> Replacement:
    target = new.target(op)
    buffer.write.emit(target, *new.all(op.operands[1:]))
    return target


@rule(tensor.empty)
def lower_empty(new: ToBuffers, op: Op) -> Replacement:
    return new.fresh(op, op.result)


@rule(tensor.generate)
def lower_generate(new: ToBuffers, op: Op) -> Replacement:
    """A result takes over the buffer of a spent tensor, if each element only replaces its own.

    One that a loop carries is also taken if the reads that stand in the way are small.
    """
    extents, point = list(new.all(op.operands)), op.regions[0].params
    copied = op.regions[0].yields[0].made_by(tensor.get) if len(op.results) == 1 else None
    if copied and copied.operands[1:] == point and new.may_overwrite(source := copied.operands[0]):
        is_whole = source.type is op.result.type and extents_of(new[source]) == extents
        if is_whole and len(op.regions[0].ops) == 1:
            return new.all([source])
    clashes = {
        value: clashing_reads(op, value, point)
        for value in op.regions[0].captures
        if is_tensor(value) and new.may_overwrite(value) and extents_of(new[value]) == extents
    }
    donors = [value for value, reads in clashes.items() if not reads]
    for value, reads in clashes.items() if not donors and len(op.results) == 1 else ():
        if value.is_param and value.type is op.result.type and are_small(op, reads):
            _in_place(new, op, reads, point, new[value])
            return new.all([value])
    donors.sort(key=lambda value: not value.is_param)  # a loop then keeps its buffer
    targets = []
    for result in op.results:
        donor = next((value for value in donors if value.type is result.type), None)
        donors = [value for value in donors if value is not donor]
        targets.append(new.fresh(op, result) if donor is None else new[donor])
    return new.fill(op, targets)


def _put(new: ToBuffers, op: Op, target: Value, point: Sequence[Value]) -> None:
    value, *at = new.element(op, point)
    target[at if op.axiom is tensor.update else point] = value


@rule(tensor.update)
def lower_update(new: ToBuffers, op: Op) -> Replacement:
    """Reads that the kernel might overwrite are made first: they alone, or else the window."""
    (region,), old, extents = op.regions, op.operands[0], new.all(op.operands[1:])
    target = new.target(op)
    clashes = clashing_reads(op, old, region.yields[1:]) if target is new[old] else []
    if are_small(op, clashes):
        _in_place(new, op, clashes, region.yields[1:], target)
    elif old in Region(region.params, region.ops, region.yields[1:], prune=True).captures:
        # Where it writes depends on what it overwrites, so a staged window would go astray.
        new.bind([old], [duplicate(target)])
        _in_place(new, op, [], (), target)
        new.bind([old], [target])
    else:
        window = allocate(old.type.element, extents)
        for_each(extents, lambda *at: buffer.write.emit(window, new.element(op, at)[0], *at))
        for_each(
            extents, lambda *at: buffer.write.emit(target, window[at], *new.element(op, at)[1:])
        )
    return target


def _in_place(
    new: ToBuffers, op: Op, reads: Sequence[Op], written: Sequence[Value], target: Value
) -> None:
    """Copy out what the reads see. Those in the row being written wait until that row begins."""
    params = op.regions[0].params
    extents = new.all(given := op.operands[len(op.operands) - len(params) :])
    own = [
        read
        for read in reads
        if span_of(op, read) == [params[0]]
        and all(_is_long_row(extent, read) for extent in given[1:])
        and is_in_written_row(op, read, written)
    ]
    for read in reads:
        if read not in own:
            _stage_read(new, op, read, span_of(op, read), extents)

    def row(i: Value) -> None:
        new.element(op, [i, *[index(0)] * len(params[1:])])
        new.staged |= {read: partial(lambda value: value, new[read.result]) for read in own}
        for_each(extents[1:], lambda *rest: _put(new, op, target, [i, *rest]))

    if own:
        for_each(extents[:1], row)
    else:
        for_each(extents, lambda *point: _put(new, op, target, point))


def _is_long_row(extent: Value, read: Op) -> bool:
    """One of run-time length is taken to be, if a coordinate shows that it is not empty."""
    has_room = any(are_in_range([at], [extent]) for at in read.operands[1:])
    return at_most(_LONG_ROW, extent) or (has_room and not less(extent, _LONG_ROW))


def _stage_read(
    new: ToBuffers, op: Op, read: Op, span: Sequence[Value], extents: Sequence[Value]
) -> None:
    params = op.regions[0].params
    # An axis that the read does not span counts once, or not at all if the window is empty.
    grid = [n if p in span else minimum(n, 1) for p, n in zip(params, extents, strict=True)]
    staged = allocate(read.result.type, [n for p, n in zip(params, grid, strict=True) if p in span])

    def body(*point: Value) -> None:
        new.element(op, point)
        staged[new.all(span)] = new[read.result]

    for_each(grid, body)
    new.staged[read] = lambda: staged[new.all(span)]


def _run(function: Function, context: Context, callees: Callees) -> Function:
    if (policy := context.options["policy"]) not in POLICIES:
        raise ConfigError(
            f"tensor.lower_to_mem has no policy {policy!r}", hint=suggest(policy, POLICIES)
        )
    return ToBuffers(function, context, callees).function(function)


class _AcrossCalls(Phase):
    def apply(self, module: Module, context: Context) -> Module:
        informed = replace(self, run=partial(_run, callees=Callees(module)))
        return Phase.apply(informed, module, context)


LOWER_TO_MEM = _AcrossCalls(
    "tensor.lower_to_mem",
    "Turn tensors into buffers, written in place wherever the old value is dead.",
    rules=[
        lower_call,
        lower_callback,
        lower_literal,
        lower_dim,
        lower_get,
        lower_set,
        lower_empty,
        lower_generate,
        lower_update,
    ],
    before=["schedule.share", "schedule.decide", "buffer.free"],
    removes=["tensor"],
    always=True,
    options={"policy": "in-place"},
)
