"""Translate one call of a function to a module, and say how Python calls that."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from stepwell import Builder, CompileError, Function, Module, Value
from stepwell.convention import CarriedParam, Convention
from stepwell.nesting import leaves_of, unflatten
from stepwell.results import FixedResult
from stepwell_numpy.captures import Captures, Place, Snapshot
from stepwell_numpy.functions import Tracer
from stepwell_numpy.inputs import Inputs, Key, Knowledge
from stepwell_numpy.lists import as_arrays
from stepwell_numpy.outside import Changed, Outside, Updates
from stepwell_numpy.results import Exporter
from stepwell_numpy.signature import Groups, Signature, kind_of, overlapping
from stepwell_numpy.source import location_of
from stepwell_numpy.trace import MAX_UNROLLED, NeedsConstant, Restart, Trace, Unreachable, Untracked
from stepwell_numpy.values import Array


class Translation(NamedTuple):
    """`written` numbers the leaves that the compiled code may write.

    If it `needs_call`, the last parameter is for a `results.Call`.
    """

    module: Module
    convention: Convention
    signature: Signature
    needs_call: bool
    snapshots: Sequence[Snapshot]
    captured_numbers: Sequence[tuple[Place, Any]]
    written: set[int]
    relies_on_read_only: bool
    updates: Updates


class Translator:
    """Traces the function again each time that the trace learns something about its inputs."""

    def __init__(
        self,
        function: Any,
        table: Mapping[Any, Callable[..., Any]],
        fastmath: bool,
        call: tuple[tuple[Any, ...], dict[str, Any]],
        knowledge: Knowledge,
    ) -> None:
        self.function, self.table, self.fastmath = function, table, fastmath
        self.call, self.knowledge = call, knowledge
        self.given = leaves_of(call)
        self.location = location_of(function.__code__)
        self.groups: Groups = ()
        self.equal: dict[Key, Key] = {}
        self.changed, self.has_runs = Changed(), False
        self.hashed: set[Any] = set()
        self.copies_arguments = False
        self.suspects: set[Any] = set()

    def translate(self, is_careful: bool) -> Translation:
        """Lists of run-time length cannot do all that others can. If need be, loops unroll."""
        first: Any = None
        for most_unrolled in (0, 32, MAX_UNROLLED):
            self.has_runs, needed = False, set(self.knowledge.needed)
            try:
                return self._settled(is_careful, most_unrolled)
            except (NeedsConstant, Untracked) as error:
                first, self.knowledge.needed = first or error, needed
                if sites := {getattr(error, "site", None), *self.suspects} - {None, *self.hashed}:
                    self.hashed |= sites
                    return self.translate(is_careful)
                if getattr(error, "wants_copies", False) and not self.copies_arguments:
                    self.copies_arguments = True
                    with suppress(NeedsConstant, Untracked):
                        return self.translate(is_careful)
                if not self.has_runs:
                    break
        assert first
        raise first

    def _settled(self, is_careful: bool, most_unrolled: int) -> Translation:
        while True:
            leaves = self.given + [place.read() for place in self.knowledge.hidden]
            signature = Signature(tuple(map(kind_of, leaves)), self.groups)
            inputs = Inputs(signature, leaves, self.knowledge, self.equal, self.location)
            self.knowledge.observe(inputs.numbers(), inputs.is_large())
            params = [Value(type, None, at, True) for at, type in enumerate(inputs.types())]
            trace = Trace(Builder(params), is_careful)
            trace.most_unrolled, trace.hashed = most_unrolled, self.hashed
            trace.copies_arguments = self.copies_arguments
            trace.kernels = getattr(self.table, "kernels", {})
            try:
                return self._trace(inputs, trace)
            except Restart:
                continue
            except RecursionError:
                raise CompileError("the function nests too deeply", self.location) from None
            finally:
                self.has_runs, self.suspects = trace.has_runs, trace.suspects

    def _trace(self, inputs: Inputs, trace: Trace) -> Translation:
        captures = Captures(
            lambda place: self._hidden(inputs, place), self.knowledge.varying_places
        )
        with trace.running():
            inputs.bind(trace, trace.builder.top.params)
            tracer, call = Tracer(self.table, captures), unflatten(self.call, iter(inputs.traced))
            outside = Outside(self.changed, captures, call)
            trace.call, trace.attribute = tracer.calls.call, tracer.calls.attribute
            trace.read, trace.assign, trace.as_arrays = captures.read, outside.assign, as_arrays
            exporter, updates = Exporter(inputs, outside), Updates((), (), ())
            try:
                result = tracer.calls.call(self.function, *call)
                trace.builder.location = tracer.result_location or self.location
                updates, changes = outside.updates()
                updates.require_apart(self.call)
                export = exporter.export(result, updates, changes)
            except Unreachable:
                export, exporter.values = FixedResult(None), []
            body = trace.close(exporter.values)
        written = self._written_leaves(inputs, trace.written)
        self._require_separate(inputs, written)
        read = tuple(sorted(exporter.read))
        attrs = {"distinct": True, "fastmath": bool(self.fastmath), "read_results": read}
        attrs = {name: value for name, value in attrs.items() if value}
        takes, guards = tuple(inputs.params(trace.written)), tuple(captures.guards)
        return Translation(
            Module((Function(self.function.__name__, body, attrs),)),
            Convention(
                takes + (CarriedParam(),) * exporter.needs_call,
                export,
                guards,
                trace.errors,
                trace.callbacks,
            ),
            inputs.signature,
            exporter.needs_call,
            captures.snapshots,
            captures.numbers,
            written,
            trace.relies_on_read_only,
            updates,
        )

    def _hidden(self, inputs: Inputs, place: Place) -> Any:
        hidden = self.knowledge.hidden
        for number, known in enumerate(hidden, start=len(self.given)):
            if known.identity == place.identity:
                return inputs.traced[number]
        hidden.append(place)
        raise Restart

    def _written_leaves(self, inputs: Inputs, positions: set[int]) -> set[int]:
        return {
            number
            for number, leaf in enumerate(inputs.traced)
            if isinstance(leaf, Array) and leaf.base.origins & positions
        }.union(*self.groups)

    def _require_separate(self, inputs: Inputs, written: set[int]) -> None:
        """Arrays that overlap are separate tensors only as long as none of them is written."""
        groups = overlapping(inputs.leaves, written)
        if groups != self.groups:
            self.groups, self.equal = groups, {}
            raise Restart
        for number in written:
            kind = inputs.signature.kinds[number]
            if kind.overlaps_itself and kind.writeable:
                cause = "writing to an array whose elements share memory is not supported"
                raise CompileError(cause, self.location, "pass a copy")
