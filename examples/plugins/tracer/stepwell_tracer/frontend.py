import inspect
from typing import Any

from stepwell import Module, Value, build_function
from stepwell.backend import Entry
from stepwell.convention import Convention, ScalarParam, ScalarResult
from stepwell.jitted import Jitted
from stepwell_arith.axioms import constant
from stepwell_arith.types import F64


class Tracer:
    """Every argument becomes a float, so a function has one specialization."""

    def __init__(self, jitted: Jitted) -> None:
        self.jitted = jitted
        self.entry: Entry | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        floats = self._floats(args, kwargs)
        if self.entry is None:
            convention = Convention((ScalarParam(float),) * len(floats), ScalarResult(0, float))
            linker = self.jitted.load(self.translate(*floats), convention)
            self.entry = linker(self)
            self.jitted.install([linker])  # a call with floats alone now bypasses this method
        return self.entry(*floats)

    def translate(self, *args: Any, **kwargs: Any) -> Module:
        def trace(*params: Value) -> Value:
            result = self.jitted.__wrapped__(*params)
            return result if isinstance(result, Value) else constant(result, F64)

        return Module((build_function("traced", [F64] * len(self._floats(args, kwargs)), trace),))

    def _floats(self, args: Any, kwargs: Any) -> list[float]:
        signature = inspect.signature(self.jitted.__wrapped__)
        if any(p.kind > p.POSITIONAL_OR_KEYWORD for p in signature.parameters.values()):
            raise TypeError("the tracer frontend takes no *args, **kwargs or keyword-only ones")
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return [float(arg) for arg in bound.args]
