"""What a caller must know of the functions that it passes tensors to."""

from __future__ import annotations

from collections import defaultdict

from stepwell import Function, Module
from stepwell.structure import call
from stepwell_tensor.axioms import is_tensor
from stepwell_tensor.storage import Storage


class Callees:
    """The functions that something calls, by name.

    Those in `use_memory` hold tensors or call one that does, so with buffers they have effects.
    `writes` has the positions of the parameters that each may change in place.
    """

    def __init__(self, module: Module) -> None:
        self.callers: dict[str, list[Function]] = defaultdict(list)
        self.use_memory: set[str] = set()
        self.writes: dict[str, set[int]] = defaultdict(set)
        for function in module.functions:
            if call in function.body.axioms:
                called = {op.attrs["callee"] for op in function.body.walk() if op.axiom is call}
                for name in called:
                    self.callers[name].append(function)
        pending = [each for each in module.functions if self.callers and _holds_tensors(each)]
        while pending:
            function = pending.pop()
            if function.name in self.callers and self._learn(function):
                pending += self.callers[function.name]

    def _learn(self, function: Function) -> bool:
        """Returns whether the function's callers must be looked at again."""
        name, written = function.name, Storage(function, self.writes).written_through
        positions = {param.index for param in function.body.params if param in written}
        is_news = name not in self.use_memory or positions != self.writes[name]
        self.use_memory.add(name)
        self.writes[name] = positions
        return is_news


def _holds_tensors(function: Function) -> bool:
    body = function.body
    return any(map(is_tensor, body.params)) or any(
        is_tensor(result) for op in body.walk() for result in op.results
    )
