"""Functions that take functions or iterators, those of the preludes, and a few small modules."""

from __future__ import annotations

import bisect
import functools
import heapq
import itertools
import math
import operator
import time
from functools import partial
from typing import Any

import numpy as np

from stepwell.convention import ABSENT
from stepwell.nesting import is_nest
from stepwell_numpy import (
    creation,
    lists,
    objects,
    operators,
    prelude,
    prelude_heaps,
    prelude_itertools,
)
from stepwell_numpy.constants import computed
from stepwell_numpy.containers import give_up
from stepwell_numpy.control import either, is_option, is_unbound
from stepwell_numpy.failures import attempt, ensure
from stepwell_numpy.iteration import (
    Generator,
    Items,
    collected,
    enumerated,
    iterable_of,
    mapped,
    unrolled,
    zipped,
)
from stepwell_numpy.library_calls import Row
from stepwell_numpy.prelude_sequences import Deque
from stepwell_numpy.prelude_tables import Counter, DefaultDict, Set
from stepwell_numpy.scalars import as_index, constant_int, number_of, truth
from stepwell_numpy.table import implements, implements_if_present, traced
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import (
    Array,
    Instance,
    Symbolic,
    python_type,
)

_ITERTOOLS = """accumulate batched chain compress count cycle dropwhile islice pairwise repeat
    starmap takewhile zip_longest"""
_TRACED: Any = {
    filter: prelude.filter_each,
    functools.reduce: prelude.reduce,
    **{getattr(itertools, name): getattr(prelude_itertools, name) for name in _ITERTOOLS.split()},
    itertools.chain.from_iterable: prelude_itertools.from_iterable,
    bisect.insort_left: prelude.insort_left,
    bisect.insort_right: prelude.insort_right,
    heapq.nlargest: prelude_heaps.nlargest,
    heapq.nsmallest: prelude_heaps.nsmallest,
    np.rollaxis: prelude.rollaxis,
    np.trim_zeros: prelude.trim_zeros,
    np.unstack: prelude.unstack,
    bisect.bisect_left: prelude.bisect_left,
    bisect.bisect_right: prelude.bisect_right,
    **{each.plays: each for each in (Deque, Set, DefaultDict, Counter)},
    math.gcd: prelude.gcd,
    np.ndenumerate: prelude.ndenumerate,
    np.fromfunction: prelude.fromfunction,
    np.fromiter: prelude.fromiter,
    np.apply_along_axis: prelude.apply_along_axis,
    np.piecewise: prelude.piecewise,
}
for _function, _helper in _TRACED.items():
    implements(_function)(traced(_helper))
for _name in ("heapify", "heappop", "heappush", "heappushpop", "heapreplace"):
    _on_heap = traced(getattr(prelude_heaps, _name))
    implements(getattr(heapq, _name))(partial(_on_heap, prelude_heaps.is_less))
    implements_if_present(heapq, f"{_name}_max", partial(_on_heap, prelude_heaps.is_greater))

for _action in (*operators.BINARY, *operators.COMPARISONS):
    implements(_action)(partial(lambda action, a, b, /: operators.binary(action, a, b), _action))
for _action in operators.UNARY:
    implements(_action)(partial(operators.unary, _action))
for _clock in (time.time, time.perf_counter, time.monotonic, time.process_time):
    implements(_clock)(Row().of(_clock))
implements(operator.index)(lambda a, /: number_of(as_index(a)))
implements(operator.not_)(lambda a, /: number_of(~truth(operators.condition(a))))
implements_if_present(operator, "is_none", lambda a, /: number_of(is_option(a, None)))
implements_if_present(operator, "is_not_none", lambda a, /: number_of(~is_option(a, None)))
implements(operator.attrgetter)(lambda attr, /: objects.bound(_attribute_of, attr))
implements(operator.getitem)(operators.get_item)
implements(operator.itemgetter)(lambda item, /: objects.bound(_item_of, item))


def _attribute_of(name: Any, owner: Any) -> Any:
    return getattr(owner, name)


def _item_of(key: Any, container: Any) -> Any:
    return container[key]


@implements(callable)
def _is_callable(obj: Any, /) -> bool:
    return any("__call__" in vars(each) for each in python_type(obj).__mro__)


@implements(hasattr)
def _has_attribute(obj: Any, name: Any, /) -> Any:
    if isinstance(obj, Instance) and name in obj.attributes:
        return number_of(~is_unbound(obj.attributes[name]))
    kind = python_type(obj)
    if (is_declared := attempt(hasattr, kind, name)) or isinstance(obj, Symbolic) or is_nest(obj):
        return is_declared
    if hasattr(kind, "__getattr__"):
        refuse(f"{kind.__name__} has its own __getattr__, which is not supported")
    found = current().read(obj, name)
    return found is not ABSENT and number_of(~is_unbound(found))


@implements(getattr)
def _get_attribute(obj: Any, name: Any, /, *default: Any) -> Any:
    found = partial(current().attribute, obj, computed(str, name))
    return (
        either(truth(_has_attribute(obj, name)), found, lambda: default[0]) if default else found()
    )


implements(setattr)(
    lambda obj, name, value, /: objects.set_attribute(obj, computed(str, name), value)
)


@implements(map)
def _map(function: Any, /, *iterables: Any, strict: Any = False) -> Any:
    if len(iterables) == 1 and isinstance(iterables[0], Generator):
        return traced(prelude.map_each)(function, *iterables)
    return mapped(
        lambda args: current().call(function, args, {}), zipped(*iterables, strict=strict)
    )


@implements(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if isinstance(iterable, Generator):
        return traced(prelude.enumerate_each)(iterable, number_of(as_index(start)))
    return enumerated(iterable, start)


@implements(next)
def _next(iterator: Any, /, *default: Any) -> Any:
    if not isinstance(iterator, Generator | Items):
        refuse(f"next() of this {python_type(iterator).__name__} is not supported")
    return traced(prelude.first)(iterator, *default)


def _pool(iterable: Any) -> Any:
    return iterable if python_type(iterable) in (range, tuple) else collected(iterable)


@implements(itertools.product)
def _product(*iterables: Any, repeat: Any = 1) -> Any:
    return traced(prelude_itertools.product)(
        tuple(map(_pool, iterables)) * constant_int(repeat, "`repeat`")
    )


def _combinations(gap: int, iterable: Any, r: Any) -> Any:
    ensure((count := constant_int(r, "`r`")) >= 0, ValueError, "r must be non-negative")
    return traced(prelude_itertools.combinations)(collected(iterable), count, gap)


implements(itertools.combinations)(partial(_combinations, 1))
implements(itertools.combinations_with_replacement)(partial(_combinations, 0))


@implements(itertools.permutations)
def _permutations(iterable: Any, r: Any = None) -> Any:
    pool = unrolled(iterable) if r is None else collected(iterable)
    count = len(pool) if r is None else constant_int(r, "`r`")
    ensure(count >= 0, ValueError, "r must be non-negative")
    return traced(prelude_itertools.permutations)(pool, count)


@implements(zip)
def _zip(*iterables: Any, strict: Any = False) -> Any:
    given = [iterable_of(each) for each in iterables]
    lazy = [at for at, each in enumerate(given) if isinstance(each, Generator)]
    if len(lazy) != 1 or strict is not False:
        return zipped(*given, strict=strict)
    others = [
        each if isinstance(each, Array | Generator | list) else collected(each) for each in given
    ]
    return traced(prelude.zip_each)(others[: lazy[0]], given[lazy[0]], others[lazy[0] + 1 :])


@implements(np.ndindex)
def _ndindex(*shape: Any) -> Any:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    for extent in extents:
        ensure(as_index(extent) >= 0, ValueError, "negative dimensions are not allowed")
    return _product(*(current().call(range, [extent], {}) for extent in extents))


@implements(np.vectorize)
def _vectorize(pyfunc: Any, otypes: Any = None) -> Any:
    return objects.bound(prelude.vectorized, pyfunc, otypes)


implements(refuse)(refuse)
implements(give_up)(give_up)
implements(np.poly1d)(lambda c_or_r: objects.bound(np.polyval, creation.array(c_or_r)))
implements(method="is_integer")(traced(prelude.is_integer))
implements(method="tolist")(lists.to_list)
implements(method="bit_length")(traced(prelude.bit_length))
