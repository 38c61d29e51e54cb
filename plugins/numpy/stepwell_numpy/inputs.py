"""The compiled function's parameters, and the traced value of each leaf of the call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stepwell import CompileError, Location, Type, Value
from stepwell.convention import AddressParam, ArrayParam, FixedParam, Param, ScalarParam
from stepwell_affine.axioms import INDEX, index
from stepwell_affine.forms import Form
from stepwell_affine.ranges import form
from stepwell_arith.complexes import parts
from stepwell_arith.operators import reinterpret
from stepwell_arith.types import NumberType, kind_of
from stepwell_numpy.captures import Place
from stepwell_numpy.constants import require_plain
from stepwell_numpy.scalars import as_scalar
from stepwell_numpy.signature import Addressed, ArrayKind, Signature, Span
from stepwell_numpy.trace import Restart, Trace
from stepwell_numpy.values import Array, Base, Layout, Scalar, Source, Stream, element_type, whole
from stepwell_tensor.axioms import TensorType, dim

type Key = tuple[int, int | None]
"""A number of the call: an argument of the compiled code, and an axis if that is an array."""

MAX_GENERALIZATIONS = 2
_LONGEST_SHORT_AXIS = 64  # of a large call
_LONGEST_TINY_AXIS = 4
_LARGE_ARRAY = 1 << 16  # elements


@dataclass(eq=False, repr=False)
class Knowledge:
    """What the calls with one set of dtypes, ranks and layouts have shown so far."""

    hidden: list[Place] = field(default_factory=list)
    varying_places: set[Any] = field(default_factory=set)
    first_seen: dict[Any, Any] = field(default_factory=dict)
    varying: set[Any] = field(default_factory=set)
    needed: set[Any] = field(default_factory=set)
    extents: set[Any] = field(default_factory=set)
    """The integer arguments that have turned out to give extents, and are treated as those are."""
    generalizations: int = 0
    has_spared: bool = False
    short: set[Any] = field(default_factory=set)
    """The extents that were worth unrolling at the last change. They are given up last."""

    def observe(self, numbers: dict[Any, int], is_large: bool) -> None:
        """Note a call's extents and strides. Once, a large call may set its short extents anew."""
        changed = {
            k for k, n in numbers.items() if self.first_seen.setdefault(k, n) != n
        } - self.varying
        if changed:
            longest = _LONGEST_SHORT_AXIS if is_large else _LONGEST_TINY_AXIS
            axes = (key for key in numbers if key[1][1] is not None)
            self.short = {key for key in axes if numbers[key] <= longest}
        if is_large and not self.has_spared and (spared := changed & self.short):
            self.first_seen |= {key: numbers[key] for key in spared}
            self.has_spared, changed = True, changed - spared
        self.varying |= changed
        self.generalizations += bool(changed)

    def is_constant(self, key: Any) -> bool:
        most = MAX_GENERALIZATIONS + (key in self.short)
        is_steady = key not in self.varying and self.generalizations < most
        return key in self.needed or is_steady


class Inputs:
    def __init__(
        self,
        signature: Signature,
        leaves: Sequence[Any],
        knowledge: Knowledge,
        equal: dict[Key, Key],
        location: Location,
    ) -> None:
        self.signature, self.leaves, self.location = signature, leaves, location
        self.knowledge, self.equal = knowledge, equal
        self.arguments = signature.arguments(leaves)
        self.feeds = dict(signature.placed())
        self.traced: list[Any] = list(leaves)
        self.keys: dict[Value, Key] = {}
        self._values: dict[Key, Value] = {}
        self.structural = set(self._structural())
        self.structural |= {key for groups, key in knowledge.extents if groups == signature.groups}

    def _structural(self) -> Iterator[Key]:
        """The extents, offsets and strides."""
        starts = self.feeds
        for position, argument in enumerate(self.arguments):
            if position not in starts:
                yield position, None
            elif isinstance(argument, np.ndarray) and not isinstance(starts[position], Span):
                yield from ((position, axis) for axis in range(argument.ndim))

    def number(self, key: Key) -> Any:
        position, axis = key
        return self.arguments[position] if axis is None else self.arguments[position].shape[axis]

    def numbers(self) -> dict[Any, int]:
        return {(self.signature.groups, key): self.number(key) for key in self.structural}

    def is_large(self) -> bool:
        return any(isinstance(x, np.ndarray) and x.size >= _LARGE_ARRAY for x in self.leaves)

    def _is_constant(self, key: Key) -> bool:
        known = (self.signature.groups, key)
        return (
            self.knowledge.is_constant(known)
            if key in self.structural
            else known in self.knowledge.needed
        )

    def params(self, written: set[int]) -> list[Param]:
        kinds = self.feeds
        params: list[Param] = []
        for position, argument in enumerate(self.arguments):
            feed = kinds.get(position)
            kind = self.signature.kinds[feed] if isinstance(feed, int) else int
            if isinstance(feed, Span):
                self._require_supported(feed.members)
                params.append(ArrayParam(argument.dtype, (None,), (0,), position in written))
            elif isinstance(kind, ArrayKind) and isinstance(feed, int):
                self._require_supported([feed])
                shape = enumerate(argument.shape)
                known = tuple(
                    n if self._is_constant((position, axis)) else None for axis, n in shape
                )
                params.append(ArrayParam(argument.dtype, known, kind.order, position in written))
            elif isinstance(kind, Addressed):
                params.append(AddressParam(kind.type))
            else:
                params.append(ScalarParam(kind) if isinstance(kind, type) else FixedParam(argument))
        return params

    def _require_supported(self, members: Sequence[int]) -> None:
        kinds = [self.signature.kinds[number] for number in members]
        for kind in kinds:
            cause = None
            if kind.type not in (np.ndarray, np.memmap):
                cause = f"{kind.type.__module__}.{kind.type.__name__} has other rules than ndarray"
            elif element_type(kind.dtype) is None:
                cause = f"the dtype {kind.dtype} is not supported"
            elif len(kinds) > 1 and (kind.needs_copy or kind.dtype != kinds[0].dtype):
                cause = "arrays that overlap and are written must be aligned and have one dtype"
            if cause:
                hint = "pass a plain array of bools, integers, floats or complex numbers"
                raise CompileError(cause, self.location, hint)

    def types(self) -> list[Type]:
        types: list[Any] = []
        for param in self.params(set()):
            if isinstance(param, ArrayParam):
                shape = tuple(param.shape[axis] for axis in param.order)
                types.append(TensorType(element_type(param.dtype), shape))
            elif isinstance(param, ScalarParam):
                types.append(INDEX if param.type is int else element_type(np.dtype(param.type)))
            elif isinstance(param, AddressParam):
                types.append(INDEX)
        return types

    def bind(self, trace: Trace, params: Sequence[Value]) -> None:
        """Make the traced value of each leaf."""
        self.trace, rest = trace, iter(params)
        given = enumerate(self.params(set()))
        self._params = {at: next(rest) for at, param in given if not isinstance(param, FixedParam)}
        trace.make_constant, trace.make_equal = self._make_constant, self._make_equal
        trace.make_extents = self._make_extents
        for position, feed in self.feeds.items():
            if isinstance(feed, Span):
                self._bind_span(position, feed)
            elif isinstance(kind := self.signature.kinds[feed], ArrayKind):
                self.traced[feed] = self._dense(position, feed, kind)
            elif isinstance(kind, type):
                value = self._value((position, None), self._params[position])
                self.traced[feed] = as_scalar(Scalar(kind, value), fold=True)
            elif isinstance(kind, Addressed):
                self.traced[feed] = Stream(Scalar(int, self._params[position]), kind.type)
            else:
                require_plain(self.leaves[feed])

    def _value(self, key: Key, value: Value) -> Value:
        """What stands for a number: itself, or under a guard a constant or an equal number."""
        trace, number = self.trace, self.number(key)
        if value.constant is not None:
            return value
        trace.examples[value], self.keys[value] = value.type.literal(number), key
        same = (
            as_scalar(number).value
            if self._is_constant(key)
            else self._values.get(self.equal.get(key, key))
        )
        if same is not None:
            trace.decide(_identical(value, same), insist=True)
        return self._values.setdefault(key, value if same is None else same)

    def _base(self, position: int, extents: Sequence[Value]) -> Base:
        tensor = self._params[position]
        base = Base(tensor.type, tuple(extents), frozenset([position]), index(position))
        self.trace.versions[base] = tensor
        return base

    def _dense(self, position: int, number: int, kind: ArrayKind) -> Array:
        tensor, stored = self._params[position], {axis: at for at, axis in enumerate(kind.order)}
        extents = [self._value((position, a), dim(tensor, axis=stored[a])) for a in sorted(stored)]
        base = self._base(position, [extents[axis] for axis in kind.order])
        return replace(
            whole(base, extents, kind.order), writeable=kind.writeable, source=Source.of(number)
        )

    def _bind_span(self, position: int, span: Span) -> None:
        base = self._base(position, [dim(self._params[position], axis=0)])
        at = position + 1
        for number in span.members:
            kind, rank = self.signature.kinds[number], self.leaves[number].ndim
            offset, *rest = (
                self._value((n, None), self._params[n]) for n in range(at, at + 1 + 2 * rank)
            )
            at += 1 + 2 * rank
            steps = [form(stride) for stride in rest[rank:]]
            for axis in kind.standing:
                steps[axis] = Form.of(0)
            if kind.is_unit and rank and not kind.is_dense:
                steps[kind.order[-1]] = Form.of(1)
            layout = Layout((form(offset),), tuple((step,) for step in steps), is_flat=True)
            extents, source = tuple(rest[:rank]), Source.of(number)
            self.traced[number] = Array(base, extents, layout, kind.writeable, source)

    def _make_constant(self, values: set[Value]) -> None:
        needed = {(self.signature.groups, self.keys[value]) for value in values}
        if not needed <= self.knowledge.needed:
            self.knowledge.needed |= needed
            raise Restart

    def _make_extents(self, values: set[Value]) -> None:
        keys = {self.keys[value] for value in values if value.type is INDEX} - self.structural
        if keys:
            self.knowledge.extents |= {(self.signature.groups, key) for key in keys}
            raise Restart

    def _make_equal(self, a: Value, b: Value) -> None:
        """Have the number that is bound later stand for the earlier one."""
        keys = [key for value, key in self.keys.items() if value is a or value is b]
        if len(keys) == 2 and keys[1] not in self.equal:
            self.equal[keys[1]] = keys[0]
            raise Restart


def _identical(a: Value, b: Value) -> Value:
    if kind_of(a.type) == "c":
        real, imag = map(_identical, parts(a), parts(b))
        return real & imag
    if kind_of(a.type) == "f":
        a, b = (reinterpret(x, NumberType("i", x.type.bits)) for x in (a, b))
    return a.eq(b)
