"""Which names in a function may stand for the same memory, wherever they are."""

from __future__ import annotations

from collections.abc import Iterator

from stepwell import Function, Op, Value
from stepwell.structure import is_control
from stepwell_buffer.axioms import ALLOCATES, is_buffer
from stepwell_buffer.liveness import handovers


def allocates(op: Op) -> bool:
    answer = ALLOCATES.get(op.axiom)
    return bool(answer and answer(op))


def _links(op: Op) -> Iterator[tuple[Value, Value]]:
    """A view, or any op that is not known to do otherwise, may give what it was given."""
    if is_control(op):
        yield from handovers(op)
    elif op.axiom not in ALLOCATES:
        given = [*op.uses, *(value for region in op.regions for value in region.yields)]
        yield from ((source, result) for result in op.results for source in given)


class Families:
    """Buffers are of one family if a chain of views, branches and loops joins them."""

    def __init__(self, function: Function) -> None:
        self.makers = [op for op in function.body.walk() if any(map(is_buffer, op.results))]
        self._parents: dict[Value, Value] = {}
        for op in self.makers:
            for source, result in _links(op):
                if is_buffer(source) and is_buffer(result):
                    self._parents[self[result]] = self[source]
        passed = [value for op in self.makers if op.regions for value in op.results]
        self._leaving = {self[value] for value in (*function.body.yields, *passed)}

    def stays(self, buffer: Value) -> bool:
        """Whether the buffer is never returned, nor passed on by a branch or a loop."""
        return self[buffer] not in self._leaving

    def __getitem__(self, buffer: Value) -> Value:
        """The member that stands for the buffer's family."""
        parents = self._parents
        while (parent := parents.get(buffer, buffer)) is not buffer:
            parents[buffer] = parents.get(parent, parent)
            buffer = parents[buffer]
        return buffer
