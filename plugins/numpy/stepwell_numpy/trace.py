"""The state of one translation: versions of memory, guards, and what may be assumed."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from stepwell import Builder, CompileError, Effect, Op, Region, Rewriter, Value, active
from stepwell.convention import MISFIT
from stepwell.structure import check
from stepwell_affine.axioms import INDEX, Index, index
from stepwell_affine.forms import Form
from stepwell_affine.ranges import LEAST, MAX_EXTENT, at_most, form, interval, lower_bound
from stepwell_numpy.values import Base
from stepwell_tensor.axioms import dim, is_tensor

MAX_VALUES = 400_000
MAX_STEPS = 200_000
MAX_UNROLLED = 4096
"""Trips of a loop that has to be unrolled."""


class Unreachable(Exception):
    """The path being traced has ended in a check that always fails."""


class Restart(Exception):
    """Something was learnt about the inputs that the trace must begin with."""


class Unroll(Exception):
    """A loop had better be unrolled than give a list a run-time length. The argument names it."""


class NeedsConstant(CompileError):
    """A run-time value is used where a constant is needed. A loop may mend that by unrolling."""

    value: Value | None = None
    site: Any = None
    """The syntax that made a dict, if that would not need a constant were it hashed."""


class Untracked(CompileError):
    """Whether two things are the same object depends on the run. Unrolling may mend that too."""

    wants_copies = False
    """Whether it might help if a branch that chooses an argument gave a copy of it."""


def refuse(cause: str, hint: str = "") -> NoReturn:
    raise CompileError(cause, active().location, hint)


class Trace:
    """`examples` holds what each input value is in the call being compiled.

    A condition on those alone can be settled by the example, and guarded at the function's entry.
    With `is_careful`, that is done only where nothing could be compiled without it.
    """

    def __init__(self, builder: Builder, is_careful: bool) -> None:
        self.builder, self.is_careful = builder, is_careful
        self.examples: dict[Value, Any] = {}
        self.versions: dict[Base, Value] = {}
        self.stale: frozenset[Base] = frozenset()  # may have been written under another name
        self.facts: dict[Value, bool] = {}  # what the conditions on the current path are
        self.written: set[int] = set()
        self.errors: dict[str, Callable[..., BaseException]] = {}
        self.callbacks: dict[str, Callable[..., Sequence[Any]]] = {}
        self.guards: dict[Value, None] = {}
        self.clock, self.steps = itertools.count(), 0
        # These are for `containers.py`.
        self.records: dict[int, tuple[object, Any]] = {}
        self.journal: tuple[Any, dict[Any, Any]] = {}, {}
        self.make_changeable: Callable[[Any], None] = lambda container: None
        # A loop of up to `most_unrolled` trips is unrolled if it changes a list's length.
        self.most_unrolled, self.has_runs = 0, False
        self.kept_apart = 0  # items of lists that met with different lengths, and kept them
        self.rather_unrolled: list[Any] = []
        self.hashed: set[Any] = set()  # where the lists and dicts are made that classes play
        self.kernels: Mapping[Any, Any] = {}
        self.catcher: Any = None  # of the `try` that is being traced
        self.suspects: set[Any] = set()  # where lists were made whose own lists have changed
        self.copies_arguments = False  # where a branch chooses among arrays
        self.copies = 1  # of the code being traced, that comprehensions have unrolled
        self.masks: dict[Value, Any] = {}  # by the extent of what they select
        self.bit_generators: dict[Any, Sequence[Value]] = {}  # for `scalar_draws.py`
        self.relies_on_read_only = False
        # Set once arrays of different memory orders have met after a branch or in a loop.
        self.guesses_orders = False
        self.make_constant: Callable[[set[Value]], None] = lambda inputs: None
        self.make_extents: Callable[[set[Value]], None] = lambda inputs: None
        self.make_equal: Callable[[Value, Value], None] = lambda a, b: None
        # These call a traced value, get its attribute, turn its lists into arrays, and reach
        # captured state.
        self.call: Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]
        self.attribute: Callable[[Any, str], Any]
        self.as_arrays: Callable[[Any], Any]
        self.read: Callable[[Any, Any], Any]
        self.assign: Callable[[Any, Any, Any], None]
        self._evaluated: dict[Value, Any] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with self.builder, np.errstate(all="ignore"):
                yield
        finally:
            _current.reset(token)

    def example(self, value: Value) -> Any:
        """What the value is in the call being compiled, or None if the inputs do not settle it."""
        known, pending = self._evaluated, [value]
        while value not in known:
            last, op = pending[-1], pending[-1].op
            if last in self.examples or op is None or last.is_param or not op.axiom.total:
                known[last] = self.examples.get(last)
            elif missing := [operand for operand in op.operands if operand not in known]:
                pending += missing
                continue
            elif op.axiom.evaluate is None or any(known[v] is None for v in op.operands):
                known[last] = None
            else:
                known[last] = op.axiom.evaluate(*(known[v] for v in op.operands), **op.attrs)
            pending.pop()
        return known[value]

    def decide(self, condition: Value, insist: bool = False) -> bool | None:
        """Whether the condition holds, if it is constant or can be guarded to stay as it is."""
        if condition.constant is not None:
            return bool(condition.constant)
        found = None if self.is_careful and not insist else self.example(condition)
        if found is None:
            return None
        self.guards[self._at_top(condition if found else ~condition)] = None
        return bool(found)

    def assumes(self, small: Index, large: Index) -> bool:
        """Whether small <= large is proved, or follows from a guard that this call passes."""
        if at_most(small, large):
            return True
        bound = lower_bound(form(large) - form(small), lambda v: self.example(v) is not None)
        if bound is None or self.is_careful or not self.example(holds := index(bound) >= 0):
            return False
        if interval(bound)[0] < LEAST and not self._are_modest(bound.atoms):
            return False  # the guard would hold where the difference wraps
        are_extents = all(atom.made_by(dim) for atom in bound.atoms) and not bound.offset
        if are_extents and self.example(index(bound)) == 0:
            self._equate(bound)  # as for the two sides of a matrix that one loop indexes
        return bool(self.decide(holds))

    def _are_modest(self, atoms: Iterable[Value]) -> bool:
        """Guard that none is further from zero than an extent can be."""
        ordered = sorted(atoms, key=lambda atom: atom.serial)
        sides = [side for atom in ordered for side in (atom >= -MAX_EXTENT, atom <= MAX_EXTENT)]
        return all(map(self.example, sides)) and all(map(self.decide, sides))

    def equal(self, a: Index, b: Index) -> bool | None:
        """Whether two indices are equal, if that can be proved or guarded."""
        gap = form(a) - form(b)
        if not (self.is_careful or self.example(index(gap))):
            self._equate(gap)
        return self.decide(index(gap).eq(0))

    def _equate(self, gap: Form) -> None:
        """Have two equal inputs be one, if what the gap adds and what it takes away differ in them.

        So the lengths of x[i:j] and y[i:j] become one value where those of x and y are equal.
        """
        sides = set[Value](), set[Value]()
        for monomial, coefficient in gap.terms.items():
            for atom in monomial:
                sides[coefficient < 0].update(self.examples.keys() & _cone(atom, _NOT_INDICES))
        match [*(sides[0] - sides[1])], [*(sides[1] - sides[0])]:
            case [a], [b] if a.type is b.type is INDEX and self.examples[a] == self.examples[b]:
                self.make_equal(a, b)

    def constant(self, value: Value, purpose: str) -> Any:
        """The value as a Python constant, which makes the inputs that it comes from constants."""
        if value.constant is not None:
            return value.constant
        if self.example(value) is not None:
            self.make_constant(self.examples.keys() & _cone(value, self.examples))
        error = NeedsConstant(
            f"{purpose} must be known when the function is compiled",
            active().location,
            "derive it from arguments, shapes or constants, not from array contents",
        )
        error.value = value
        raise error

    def depends_on_arrays(self, value: Value) -> bool:
        """Whether no unrolling would make it a constant."""
        return any(map(is_tensor, _cone(value, self.examples)))

    def specialize_on(self, extent: Value) -> None:
        """Have the arguments that settle an extent be constants until a call changes them."""
        if extent.constant is None and self.example(extent) is not None:
            self.make_extents(self.examples.keys() & _cone(extent, self.examples))

    def _at_top(self, value: Value) -> Value:
        if self.builder.homes[value] is self.builder.top:
            return value
        new = Rewriter()
        location = self.builder.location
        with self.builder.inside(self.builder.top):
            for each in sorted(_cone(value, self.examples), key=lambda v: v.serial):
                if each.op and self.builder.homes[each] is not self.builder.top:
                    new.visit(each.op)
        self.builder.location = location
        return new.all([value])[0]

    def close(self, results: Sequence[Value]) -> Region:
        """The function's body, with its guards before anything that has an effect."""
        top, late = self.builder.top, self._late_checks()
        guards = [op for condition in self.guards if (op := self._guard(condition))]
        reached: set[Value] = set()
        for op in guards:
            reached |= _cone(op.operands[0], reached)
        needed = {value.op for value in reached}
        first = [op for op in top.ops if op in needed] + guards
        moved = {*first, *late}
        rest = [op for op in top.ops if op not in moved]
        return Region(top.params, first + rest, results, prune=True)

    def _late_checks(self) -> list[Op]:
        """Checks on the inputs alone that follow a write. As guards they keep no kernels apart."""
        late, has_written = [], False
        for op in list(self.builder.top.ops):
            has_written |= bool(op.effects & Effect.WRITE)
            if has_written and op.axiom is check and self.example(op.operands[0]):
                late += [op] if self.decide(op.operands[0]) else []
        return late

    def _guard(self, condition: Value) -> Op | None:
        before = len(self.builder.top.ops)
        check.emit(condition, error=MISFIT)
        return self.builder.top.ops[-1] if len(self.builder.top.ops) > before else None


class _NotIndices:
    def __contains__(self, value: Value) -> bool:
        return value.type is not INDEX


_NOT_INDICES = _NotIndices()


def _cone(value: Value, stops: Any) -> set[Value]:
    """The value and all that it is computed from."""
    found, pending = {value}, [value]
    while pending:
        last = pending.pop()
        if last.op and not last.is_param and last not in stops:
            pending += [operand for operand in last.op.operands if operand not in found]
            found.update(last.op.operands)
    return found


_current: ContextVar[Trace] = ContextVar("stepwell trace")


def current() -> Trace:
    try:
        return _current.get()
    except LookupError:
        raise CompileError("a traced array is used after its function was compiled") from None


def take_steps(count: int = 1) -> None:
    """Steps are counted as well as values, since a loop may only repeat what is already built."""
    trace = current()
    trace.steps += count
    if trace.steps > MAX_STEPS or len(trace.builder.homes) > MAX_VALUES:
        refuse("the function is too large once its loops and helpers are unrolled")
