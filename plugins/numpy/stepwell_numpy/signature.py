"""Describe the values of a call, and turn them into what compiled code takes.

Compiled code takes dense, aligned arrays. Any other array is passed as the span of memory that it
lies in, with its offset, extents and strides; arrays that overlap can share one span.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from stepwell.layouts import ArrayKind as ArrayKind
from stepwell.layouts import NDArray, array_kind, span_arguments
from stepwell_numpy.scalars import within_64_bits
from stepwell_numpy.values import Keepsakes, is_number, is_random, parts_of

type Groups = tuple[tuple[int, ...], ...]

_BY_VALUE = (str, bytes, int, complex, range, np.generic, np.dtype, type(None))


class Addressed(NamedTuple):
    """An object that is passed by its address, so that another of its type needs no compile."""

    type: type


def kind_of(leaf: Any) -> Any:
    """What a specialization is made for: an array's layout, a number's type, or the very value."""
    if isinstance(leaf, np.ndarray):
        return array_kind(leaf)
    if is_number(leaf) and within_64_bits(leaf):
        return type(leaf)
    if is_random(leaf) or type(leaf) is Keepsakes:
        return Addressed(type(leaf))
    if isinstance(leaf, MethodType):  # a new object each time that it is looked up
        return MethodType, id(leaf.__func__), id(leaf.__self__)
    if type(leaf) is slice and all(isinstance(end, _BY_VALUE) for end in parts_of(leaf)):
        return slice, repr(leaf)
    return (type(leaf), repr(leaf)) if isinstance(leaf, _BY_VALUE) else id(leaf)


def overlapping(leaves: Sequence[Any], written: Set[int]) -> Groups:
    """The groups of arrays that may share memory, and that have a written one among them."""
    groups: list[list[int]] = []
    for number, leaf in enumerate(leaves):
        if isinstance(leaf, np.ndarray):
            joined = [g for g in groups if any(np.may_share_memory(leaves[n], leaf) for n in g)]
            groups = [group for group in groups if group not in joined]
            groups.append([*sorted(n for group in joined for n in group), number])
    return tuple(sorted(tuple(group) for group in groups if group[1:] and written & set(group)))


class Span(NamedTuple):
    """Arrays that are passed as one span, each followed by its offset, extents and strides."""

    members: tuple[int, ...]

    def arguments(self, leaves: Sequence[Any]) -> list[Any]:
        return span_arguments([np.asarray(leaves[number]) for number in self.members])


class Signature(NamedTuple):
    """One kind for each leaf, and the groups of leaves that share a span."""

    kinds: tuple[Any, ...]
    groups: Groups

    @property
    def copied(self) -> list[int]:
        """The leaves that are passed as aligned copies."""
        kinds = enumerate(self.kinds)
        return [number for number, kind in kinds if isinstance(kind, ArrayKind) and kind.needs_copy]

    def feeds(self) -> list[int | Span]:
        """What the compiled code's arguments come from, in order: a leaf as it is, or a span."""
        grouped = {number: group for group in self.groups for number in group}
        feeds: list[int | Span] = []
        for number, kind in enumerate(self.kinds):
            if number in grouped:
                feeds += [Span(grouped[number])] * (number == grouped[number][0])
            else:
                is_strided = isinstance(kind, ArrayKind) and not kind.is_dense
                feeds.append(Span((number,)) if is_strided else number)
        return feeds

    def placed(self) -> Iterator[tuple[int, int | Span]]:
        """Each feed, with the position of its first argument."""
        position = 0
        for feed in self.feeds():
            yield position, feed
            members = feed.members if isinstance(feed, Span) else ()
            position += 1 + sum(1 + 2 * len(self.kinds[number].order) for number in members)

    def arguments(self, leaves: Sequence[Any]) -> list[Any]:
        arguments: list[Any] = []
        for feed in self.feeds():
            if isinstance(feed, Span):
                arguments += feed.arguments(leaves)
            elif isinstance(kind := self.kinds[feed], ArrayKind):
                arguments.append(_dense(np.asarray(leaves[feed]), kind))
            else:
                arguments.append(leaves[feed])
        return arguments


def _dense(array: NDArray, kind: ArrayKind) -> NDArray:
    if not kind.needs_copy:
        return array
    return array.transpose(kind.order).copy().transpose(np.argsort(kind.order).tolist())
