"""Find the specialization that fits a call, or compile one.

The first is made for the extents at hand. Those that change become run-time values in the second,
and all of them in the third. Short axes, which gain most from being constant, are given up later.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from stepwell import CompileError, Module, StepwellError
from stepwell.backend import Linker
from stepwell.garbage import collecting_rarely
from stepwell.jitted import Jitted
from stepwell.locking import COMPILING
from stepwell.nesting import flatten, unflatten
from stepwell_numpy.contributions import FunctionTable
from stepwell_numpy.direct import direct_convention
from stepwell_numpy.inputs import MAX_GENERALIZATIONS, Knowledge
from stepwell_numpy.results import Call
from stepwell_numpy.signature import ArrayKind, kind_of, overlapping
from stepwell_numpy.source import location_of
from stepwell_numpy.translate import Translation, Translator

if TYPE_CHECKING:
    from stepwell.exporting import Exportable

MAX_LEAVES = 8192
"""Arrays, numbers and other objects in a call's arguments, and in their containers."""

_MISFIT = object()
_MOST_SPECULATIONS = 6  # specializations of one family before it assumes nothing that it need not
_MOST_INSTALLED = 16  # each adds a few nanoseconds to the calls that it does not take
_MOST_FAMILIES = 256
_MOST_ATTEMPTS = 8  # compilations for one call; more than one only if another thread interferes


class _Specialization:
    """If it `is_direct`, its entry takes the call's own arguments and gives the result."""

    def __init__(self, translation: Translation, linker: Linker, is_direct: bool) -> None:
        self.translation, self.linker = translation._replace(module=Module(())), linker
        self.entry = linker(lambda *args, **kwargs: _MISFIT)
        self.copied, self.is_direct = translation.signature.copied, is_direct

    def is_current(self) -> bool:
        """Whether the captured state is as it was."""
        made = self.translation
        return all(guard.read() is guard.expected for guard in made.convention.guards) and all(
            snapshot.holds() for snapshot in made.snapshots
        )

    def call(self, leaves: Sequence[Any], kinds: tuple[Any, ...], call: Any) -> Any:
        made, signature = self.translation, self.translation.signature
        count = len(signature.kinds)
        leaves = leaves[:count]
        if kinds[:count] != signature.kinds:
            return _MISFIT
        if self.is_direct:
            args, kwargs = unflatten(call, iter(self._as_compiled(leaves)))
            return self.entry(*args, **kwargs)
        if not (all(each.holds() for each in made.snapshots) and made.updates.are_apart(call)):
            return _MISFIT
        hides_overlap = signature.groups or self.copied  # otherwise the entry itself checks
        if hides_overlap and signature.groups != overlapping(leaves, made.written):
            return _MISFIT
        carried = [Call(leaves, call)] if made.needs_call else []
        arguments = self._as_compiled(signature.arguments(leaves) + carried)
        try:
            return self.entry(*arguments)
        finally:
            self._copy_back(leaves, arguments)

    def _as_compiled(self, arguments: Sequence[Any]) -> list[Any]:
        """A constant may be equal to the one that was compiled for, and not identical."""
        pairs = zip(self.translation.convention.params, arguments, strict=True)
        return [getattr(param, "value", argument) for param, argument in pairs]

    def _copy_back(self, leaves: Sequence[Any], arguments: Sequence[Any]) -> None:
        changed = self.translation.written.intersection(self.copied)
        for position, feed in self.translation.signature.placed() if changed else ():
            if isinstance(feed, int) and feed in changed:
                leaves[feed][...] = arguments[position]


@dataclass(eq=False, repr=False)
class _Family:
    """The specializations for one set of dtypes, ranks and layouts. `kept` pins objects' ids."""

    kept: Sequence[Any]
    knowledge: Knowledge = field(default_factory=Knowledge)
    members: list[_Specialization] = field(default_factory=list)

    def call(self, given: list[Any], kinds: tuple[Any, ...], call: Any) -> Any:
        hidden = [place.read() for place in self.knowledge.hidden]
        leaves, kinds = given + hidden, kinds + tuple(map(kind_of, hidden))
        for member in self.members:
            if (result := member.call(leaves, kinds, call)) is not _MISFIT:
                return result
        return _MISFIT

    def drop_stale(self) -> None:
        """A captured number that has changed is passed at run time from now on."""
        for member in self.members:
            for place, number in member.translation.captured_numbers:
                if place.read() is not number:
                    self.knowledge.varying_places.add(place.identity)
        self.members = [member for member in self.members if member.is_current()]


class Dispatcher:
    """The `numpy` frontend."""

    def __init__(self, jitted: Jitted) -> None:
        self.jitted = jitted
        hooks = jitted.compiler.registry.hook.stepwell_numpy_functions.get_hookimpls()
        tables: Any = {each.plugin_name: each.function() or {} for each in hooks}
        self.table = FunctionTable(tables)
        self.families: dict[Any, _Family] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given: list[Any] = []
        nesting = self._flatten((args, kwargs), given)
        kinds = tuple(map(kind_of, given))
        family = self.families.get((nesting, kinds))
        known = list(family.members) if family else []
        result = family.call(given, kinds, (args, kwargs)) if family else _MISFIT
        attempts = 0
        while result is _MISFIT:
            with COMPILING:
                family = self._family(nesting, kinds, given)
                if family.members == known:  # else another thread has compiled meanwhile
                    attempts += 1
                    try:
                        self._specialize(family, (args, kwargs), attempts)
                    except CompileError as error:
                        raise error.with_traceback(None) from None
                known = list(family.members)
            result = family.call(given, kinds, (args, kwargs))
        return result

    def _flatten(self, call: Any, given: list[Any]) -> Any:
        try:
            nesting = flatten(call, given)
        except RecursionError:
            raise self._error("an argument contains itself, or nests too deeply") from None
        if len(given) > MAX_LEAVES:
            cause = f"the arguments hold {len(given)} objects; the limit is {MAX_LEAVES}"
            raise self._error(cause, "pass an array in place of a long list")
        return nesting

    def _error(self, cause: str, hint: str = "") -> CompileError:
        return CompileError(cause, location_of(self.jitted.__wrapped__.__code__), hint)

    def _family(self, nesting: Any, kinds: tuple[Any, ...], given: Sequence[Any]) -> _Family:
        if (nesting, kinds) not in self.families:
            if len(self.families) >= _MOST_FAMILIES:
                del self.families[next(iter(self.families))]
            kept = [
                leaf
                for leaf, kind in zip(given, kinds, strict=True)
                if not isinstance(kind, ArrayKind)
            ]
            self.families[nesting, kinds] = _Family(kept)
        return self.families[nesting, kinds]

    @collecting_rarely()
    def _specialize(self, family: _Family, call: Any, attempt: int) -> None:
        if attempt > _MOST_ATTEMPTS:
            cause = "something that the function captures is a new object each time that it is read"
            raise self._error(cause)
        family.drop_stale()
        made = self._translate(call, family.knowledge, len(family.members) >= _MOST_SPECULATIONS)
        if direct := direct_convention(made, call, family.knowledge.hidden):
            made = made._replace(convention=direct)
        linker = self.jitted.load(made.module, made.convention)
        family.members.append(_Specialization(made, linker, is_direct=direct is not None))
        members = [each for family in self.families.values() for each in family.members]
        self.jitted.install([each.linker for each in members if each.is_direct][-_MOST_INSTALLED:])

    def _translate(self, call: Any, knowledge: Knowledge, is_careful: bool) -> Translation:
        jitted = self.jitted
        self._flatten(call, [])
        translator = Translator(jitted.__wrapped__, self.table, jitted.fastmath, call, knowledge)
        try:
            return translator.translate(is_careful)
        except CompileError as error:
            plain = CompileError(error.cause, error.location or translator.location, error.hint)
            plain.callers = error.callers
        except (StepwellError, MemoryError):
            raise
        except Exception as error:
            cause = f"Stepwell failed on this function: {type(error).__name__}: {error}"
            hint = "this is a fault in Stepwell; `__wrapped__` is the plain function"
            raise CompileError(cause, translator.location, hint) from error
        raise plain

    def translate(self, *args: Any, **kwargs: Any) -> Module:
        """As a first call with these arguments would, whatever has been compiled before."""
        with COMPILING:
            return self._translate((args, kwargs), Knowledge(), is_careful=False).module

    def exportable(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], fixed_shapes: bool
    ) -> Exportable:
        """A C caller cannot compile again, so this assumes nothing that it need not."""
        from stepwell_numpy.exported import exportable  # here, as few programs export

        knowledge = Knowledge(generalizations=0 if fixed_shapes else MAX_GENERALIZATIONS)
        with COMPILING:
            made = self._translate((args, kwargs), knowledge, is_careful=True)
        return exportable(self.jitted.__wrapped__, (args, kwargs), made, knowledge.hidden)
