"""Lists and dicts that change while a function is traced.

They are real lists and dicts of traced values. Each path through a region notes what it changes,
and puts that back at its end, so that `control.py` can merge contents as it merges variables.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from stepwell import active
from stepwell.nesting import is_nest, rebuilt
from stepwell_numpy import memory
from stepwell_numpy.trace import NeedsConstant, Unroll, current
from stepwell_numpy.values import Base, Choice, Compound, is_growing, parts_of


@dataclass(eq=False, repr=False)
class Record:
    """A container that may change. Its `token` is linked to those of all that it may be.

    With `has_slots`, a key that one path leaves out is unbound on that path. `site` is the syntax
    that made it, and `outer_site` that of the list which it was read from.
    """

    container: Any
    token: Base
    has_slots: bool = False
    site: Any = None
    outer_site: Any = None


type Changes = Mapping[Record, Any]


class Tail(Compound):
    """A captured list that has only been appended to. Its one part holds the new items.

    Calling `label` starts the trace again, with all of the list.
    """

    stands_for = list


def owned(container: Any, has_slots: bool = False, site: Any = None) -> Any:
    """Note that the function itself made this list or dict, so that it may change it."""
    if type(container) in (list, dict) and not record_of(container):
        record = Record(container, memory.new_token(), has_slots, site)
        current().records[id(container)] = container, record
    return container


def record_of(value: Any) -> Record | None:
    if type(value) not in (list, dict):
        return None
    found: Record | None = current().records.get(id(value), (None, None))[1]
    return found


def fresh(value: Any) -> Any:
    """The value, unless it is a container that may have changed under another name."""
    if type(value) is Tail:
        value.label()
    if record := record_of(value):
        memory.require_fresh(record.token)
    return value


def changing(container: Any, resizes: bool = False) -> Any:
    """A list or a dict that is about to change."""
    trace, record = current(), record_of(fresh(container))
    if record is None or record.token.is_copy:
        trace.make_changeable(container)
        cause = f"a {type(container).__name__} that a branch or a loop has chosen cannot change"
        raise NeedsConstant(cause, active().location, "change a copy of it")
    for known in trace.rather_unrolled if resizes and not is_growing(container) else ():
        if record.token in known:
            raise Unroll(known)
    trace.suspects |= {record.outer_site} - {None}
    memory.invalidate_links(record.token)
    _note(record)
    return container


def give_up(container: Any) -> None:
    """Its items have moved elsewhere, so that any further use of it is refused."""
    if record := record_of(changing(container)):
        current().stale |= {record.token}


def _note(record: Record) -> None:
    known, saved = current().journal
    if record.token in known and record not in saved:
        saved[record] = record.container.copy()


def refill(record: Record, contents: Any) -> None:
    _note(record)
    _fill(record.container, contents)


def _fill(container: Any, contents: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(contents)


@contextmanager
def undoing(known: Any) -> Iterator[dict[Record, Any]]:
    """Undo changes to the containers whose tokens are `known`. Gives what they held at the end."""
    trace = current()
    changes: dict[Record, Any] = {}
    outer, trace.journal = trace.journal, (known, {})
    try:
        yield changes
    finally:
        for record, before in trace.journal[1].items():
            changes[record] = record.container.copy()
            _fill(record.container, before)
        trace.journal = outer


def contents_after(changes: Changes, record: Record) -> Any:
    contents = changes.get(record, record.container)
    return rebuilt(contents, [as_after(changes, part) for part in parts_of(contents)])


def as_after(changes: Changes, value: Any) -> Any:
    """The value as these changes leave it. A container's copy stands for that container."""
    if not (changes and _is_open(value)):
        return value
    record = record_of(value)
    contents = changes.get(record, value) if record else value
    parts = [as_after(changes, part) for part in parts_of(contents)]
    if contents is value and all(map(operator.is_, parts, parts_of(value))):
        return value
    copy = _with_parts(contents, parts)
    if record:
        current().records[id(copy)] = copy, record
    return copy


def original(value: Any) -> Any:
    """Undo `as_after`, for a value whose containers all exist outside the region."""
    if record := record_of(value):
        return record.container
    parts = [original(part) for part in parts_of(value)] if _is_open(value) else []
    return value if all(map(operator.is_, parts, parts_of(value))) else _with_parts(value, parts)


def _is_open(value: Any) -> bool:
    return is_nest(value) or (isinstance(value, Choice | Compound) and type(value) is not Tail)


def _with_parts(value: Any, parts: list[Any]) -> Any:
    if isinstance(value, Choice):
        return Choice(value.tag, tuple(parts))
    return (
        replace(value, parts=tuple(parts)) if isinstance(value, Compound) else rebuilt(value, parts)
    )
