"""The operators `is` and `in`."""

from __future__ import annotations

import operator
from collections.abc import KeysView
from functools import partial
from typing import Any

import numpy as np

from stepwell import Value
from stepwell_numpy import operators, prelude, texts
from stepwell_numpy.constants import computed
from stepwell_numpy.containers import record_of
from stepwell_numpy.control import is_option, on_each_option
from stepwell_numpy.installed import FrozenDict
from stepwell_numpy.objects import has_special, special
from stepwell_numpy.scalars import number_of, truth
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import (
    Array,
    Choice,
    Instance,
    Scalar,
    is_constant,
    is_growing,
    is_random,
    python_type,
)


def is_same(a: Any, b: Any) -> Value:
    if b is None or b is prelude.NOTHING:
        return is_option(a, b)
    return truth(on_each_option(lambda x: on_each_option(partial(_is_same_object, x), b), a))


def _is_same_object(a: Any, b: Any) -> Any:
    if isinstance(a, Instance) and isinstance(b, Instance):
        a, b = a.attributes, b.attributes
    records = record_of(a), record_of(b)
    if a is not b and type(a) is type(b) and any(each and each.token.links for each in records):
        refuse("whether these are the same object depends on a branch or a loop")
    if a is not b and is_random(a) and is_random(b):
        refuse("whether two random generators are the same object cannot be compiled")
    if (
        a is b
        or python_type(a) is not python_type(b)
        or not any(isinstance(x, Array | Scalar) for x in (a, b))
    ):
        return a is b
    if python_type(a) is not bool:
        refuse("whether two arrays or numbers are the same object cannot be compiled")
    return operators.binary(operator.eq, a, b)


def contains(container: Any, item: Any) -> Value:
    if isinstance(container, Choice):
        return truth(on_each_option(lambda each: number_of(contains(each, item)), container))
    if has_special(container, "__contains__"):
        return truth(operators.condition(special(container, "__contains__", item)))
    if isinstance(container, dict | FrozenDict | KeysView | frozenset):
        container = tuple(container)
    if isinstance(container, tuple | list) and not is_growing(container):
        return operators.any_pair(True, [(each, item) for each in container])
    if is_constant((item, container)):
        return truth(computed(operator.contains, container, item))
    if isinstance(container, Array):
        return truth(current().call(np.any, [operators.binary(operator.eq, container, item)], {}))
    if type(container) is str and texts.code_of(item) is not None:
        return contains(tuple(container), item)
    if python_type(container) is str:
        refuse("`in` with text that shows run-time values is not supported")
    return truth(current().call(prelude.contains, [container, item], {}))
