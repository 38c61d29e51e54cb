"""`dict()`, and the methods of lists, tuples and dicts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from stepwell_numpy import lists, operators, prelude, runs
from stepwell_numpy.containers import changing, owned
from stepwell_numpy.control import over_options
from stepwell_numpy.failures import attempt, ensure
from stepwell_numpy.installed import FrozenDict
from stepwell_numpy.iteration import (
    unrolled,
)
from stepwell_numpy.table import CONTAINER_METHODS, implements, traced
from stepwell_numpy.values import (
    is_constant,
    is_growing,
)


@implements(dict)
def _dict(given: Any = (), /, **named: Any) -> Any:
    _update(made := owned({}), given, **named)
    return made


def _update(target: Any, given: Any = (), /, **named: Any) -> None:
    pairs = [
        *(given.items() if isinstance(given, dict | FrozenDict) else map(unrolled, unrolled(given)))
    ]
    for pair in [*pairs, *named.items()]:
        ensure(len(pair) == 2, ValueError, "a dictionary update needs pairs")
        operators.set_item(target, *pair)


def _by_key(name: str, table: Any, key: Any, /, *rest: Any) -> Any:
    def call(known: Any) -> Any:
        return attempt(getattr(changing(table), name), operators.dict_key(known, table), *rest)

    return over_options(call, key)


def _either_way(name: str, general: Callable[..., Any], items: Any, /, *args: Any) -> Any:
    """A method that keeps the length of a list known, if it is."""
    if is_growing(items) or not is_constant(args[:1]):
        return general(items, *args)
    return attempt(getattr(changing(items, resizes=bool(args)), name), *args)


def _named_fields(record: Any, /, **changes: Any) -> Any:
    return attempt(record._replace, **changes)


_METHODS: Any = {
    (list, "append"): runs.append,
    (list, "extend"): lists.extend,
    (list, "pop"): lists.pop,
    (list, "insert"): partial(_either_way, "insert", traced(prelude.insert)),
    (list, "reverse"): partial(_either_way, "reverse", traced(prelude.reverse)),
    (list, "remove"): traced(prelude.remove),
    (list, "sort"): traced(prelude.sort),
    **{(kind, "index"): traced(prelude.index) for kind in (list, tuple)},
    **{(kind, "count"): traced(prelude.count_of) for kind in (list, tuple)},
    **{(kind, "copy"): lambda given: owned(given.copy()) for kind in (list, dict)},
    **{(kind, "clear"): lambda given: changing(given).clear() for kind in (list, dict)},
    (dict, "get"): lambda table, key, default=None, /: over_options(
        lambda k: operators.look_up(table, k, lambda: default), key
    ),
    (dict, "pop"): partial(_by_key, "pop"),
    (dict, "setdefault"): partial(_by_key, "setdefault"),
    (dict, "update"): _update,
    (dict, "keys"): lambda table: table.keys(),
    (dict, "values"): lambda table: table.values(),
    (dict, "items"): lambda table: table.items(),
    (tuple, "_replace"): _named_fields,
    (tuple, "_asdict"): lambda record: owned(record._asdict()),
}
_METHODS |= {
    (FrozenDict, name): _METHODS[dict, name] for name in ("get", "keys", "values", "items")
}
CONTAINER_METHODS.update(_METHODS)
implements(dict.fromkeys)(
    lambda keys, value=None, /: _dict([(key, value) for key in unrolled(keys)])
)
