"""Objects of the user's classes: making them, their attributes and their special methods."""

from __future__ import annotations

import abc
import dataclasses
import inspect
from functools import partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from stepwell.convention import ABSENT
from stepwell.jitted import Jitted
from stepwell_numpy import prelude_sequences, prelude_tables
from stepwell_numpy.captures import Captures
from stepwell_numpy.containers import changing, fresh, owned
from stepwell_numpy.control import either, is_unbound, learn, narrowed
from stepwell_numpy.failures import attempt, ensure, fail, literal
from stepwell_numpy.installed import signature_of
from stepwell_numpy.table import implements
from stepwell_numpy.trace import current, refuse
from stepwell_numpy.values import UNBOUND, Choice, Compound, Instance, Symbolic, python_type

_PLAYERS = prelude_sequences.__name__, prelude_tables.__name__
_HEAP_TYPE = 1 << 9  # the flag of a class that a `class` statement has made


class Bound(Compound):
    """A function with its first arguments and some keywords. Those three are the `parts`."""

    stands_for = MethodType


class Super(Compound):
    """`super()` in a method of the class `label`, on the object that is its one part."""

    stands_for = super


def bound(function: Any, /, *args: Any, **kwargs: Any) -> Bound:
    return Bound(None, (function, args, kwargs))


implements(partial)(bound)
implements(super)(lambda kind, obj, /: Super(kind, (obj,)))


def with_value(value: Any, error: type[Exception], message: str) -> Any:
    """The value of a variable or an attribute that may have none."""
    if isinstance(value, Choice) or value is UNBOUND:
        condition = is_unbound(value)
        ensure(~condition, error, literal(message))
        learn(condition, False)
        return narrowed(value)
    return value


def no_attribute(kind: type, name: str) -> str:
    return f"'{kind.__name__}' object has no attribute '{name}'"


def played_type(value: Any) -> type:
    """Its type, or the one that its class in the prelude plays."""
    kind: Any = python_type(value)
    played: type = kind.plays if kind.__module__ in _PLAYERS else kind
    return played


def is_plain_class(kind: Any) -> bool:
    """Whether its objects are nothing but their attributes."""
    if type(kind) not in (type, abc.ABCMeta) or inspect.isabstract(kind):
        return False
    hooks = ("__new__", "__del__", "__getattribute__")
    return kind is SimpleNamespace or all(
        base.__flags__ & _HEAP_TYPE and vars(base).keys().isdisjoint(hooks)
        for base in kind.__mro__[:-1]
    )


def construct(kind: type, args: Any, kwargs: Any) -> Instance:
    trace, made = current(), Instance(kind, (owned({}, has_slots=True),))
    if kind is SimpleNamespace:
        named = trace.call(dict, args, kwargs)
        ensure(all(type(key) is str for key in named), TypeError, "keywords must be strings")
        made.attributes.update(named)
    elif has_special(made, "__init__"):
        trace.call(trace.attribute(made, "__init__"), args, kwargs)
    else:
        ensure(not (args or kwargs), TypeError, literal(f"{kind.__name__}() takes no arguments"))
    return made


def _fill_fields(kind: type, made: Any, /, *args: Any, **kwargs: Any) -> None:
    """What the `__init__` of a dataclass does, which has no source."""
    trace, signature = current(), signature_of(vars(kind)["__init__"])
    given = attempt(signature.bind, made, *args, **kwargs).arguments
    fields = dataclasses.fields(kind)
    if not set(list(signature.parameters)[1:]) <= {each.name for each in fields}:
        refuse("a dataclass with an InitVar is not supported")
    for each in fields:
        if each.name in given:
            value = given[each.name]
        elif each.default_factory is not dataclasses.MISSING:
            value = trace.call(each.default_factory, (), {})
        elif (value := each.default) is dataclasses.MISSING:
            continue
        changing(made.attributes)[each.name] = value
    if has_special(made, "__post_init__"):
        trace.call(trace.attribute(made, "__post_init__"), (), {})


def has_special(value: Any, name: str) -> bool:
    """Whether it is of a user's class that has written this method."""
    kind = python_type(value)
    is_users = kind.__flags__ & _HEAP_TYPE and not kind.__module__.startswith(("numpy", "enum"))
    is_traced = isinstance(value, Symbolic) and not isinstance(value, Instance)
    found = getattr(kind, name, None) if is_users and not is_traced else None
    return isinstance(found, FunctionType) and found.__module__ != "enum"


def special(value: Any, name: str, *args: Any) -> Any:
    return current().call(current().attribute(value, name), args, {})


def get_attribute(captures: Captures, owner: Any, name: str) -> Any:
    """Methods and properties are traced like any helper. `ABSENT` if there is no such thing."""
    start = None
    if isinstance(owner, Super):
        start, owner = owner.label, owner.parts[0]
    kind = python_type(owner)
    if isinstance(kind.__getattribute__, FunctionType):
        refuse(f"{kind.__name__} has its own __getattribute__, which is not supported")
    if name == "__class__":
        return kind
    if isinstance(owner, type):
        found = inspect.getattr_static(owner, name, None)
        is_made_anew = isinstance(found, classmethod | staticmethod)
        return getattr(owner, name) if is_made_anew else _captured(captures, owner, name)
    classes = kind.__mro__[kind.__mro__.index(start) + 1 :] if start else kind.__mro__
    home = next((each for each in classes if name in vars(each)), None)
    declared = vars(home)[name] if home else ABSENT
    if isinstance(declared, property):
        return current().call(captures.read(home, name).fget, [owner], {})
    if isinstance(owner, Instance):
        if name in fresh(owner.attributes) and not start:
            own = owner.attributes[name]
            shared = partial(_of_class, captures, owner, home, name, declared)
            if declared is ABSENT:
                return _or_missing(own, kind, name)
            return either(is_unbound(own), shared, lambda: own)
    elif name in getattr(owner, "__dict__", ()) and not start:
        return _captured(captures, owner, name)
    return _of_class(captures, owner, home, name, declared)


def _of_class(captures: Captures, owner: Any, home: Any, name: str, declared: Any) -> Any:
    kind = python_type(owner)
    if isinstance(declared, classmethod | staticmethod):
        return declared.__get__(None, kind)
    if name == "__init__" and home is object:
        return bound(_do_nothing)
    if (
        name == "__init__"
        and declared.__code__.co_filename == "<string>"
        and dataclasses.is_dataclass(home)
    ):
        return bound(_fill_fields, home, owner)
    if isinstance(declared, FunctionType | Jitted):
        return bound(captures.read(home, name), owner)
    is_slot = inspect.ismemberdescriptor(declared)
    is_computed = hasattr(declared, "__get__") and not is_slot
    if is_computed or (declared is ABSENT and hasattr(kind, "__getattr__")):
        refuse(f"{kind.__name__}.{name} is computed in a way that cannot be compiled")
    if isinstance(owner, Instance | tuple):
        return ABSENT if is_slot else _captured(captures, kind, name)
    return _captured(captures, owner, name)


implements(_fill_fields)(_fill_fields)


def _do_nothing() -> None:
    pass


def _captured(captures: Captures, owner: Any, name: str) -> Any:
    return _or_missing(captures.read(owner, name), python_type(owner), name)


def _or_missing(value: Any, kind: type, name: str) -> Any:
    if value is UNBOUND:
        return ABSENT
    return with_value(value, AttributeError, no_attribute(kind, name))


def is_plain_store(owner: Any, name: str) -> bool:
    """Whether assigning to the attribute does nothing but store."""
    kind = python_type(owner)
    is_property = isinstance(inspect.getattr_static(kind, name, None), property)
    return is_plain_class(kind) and not (is_property or has_special(owner, "__setattr__"))


def set_attribute(owner: Any, name: str, value: Any) -> None:
    kind, trace = python_type(owner), current()
    declared = inspect.getattr_static(kind, name, None)
    if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        fail(dataclasses.FrozenInstanceError, literal(f"cannot assign to field {name!r}"))
    if not is_plain_class(kind) or has_special(owner, "__setattr__"):
        refuse(f"assigning to an attribute of this {kind.__name__} is not supported")
    if isinstance(declared, property):
        ensure(bool(declared.fset), AttributeError, literal(f"property {name!r} has no setter"))
        trace.call(declared.fset, (owner, value), {})
        return
    is_slot = inspect.ismemberdescriptor(declared)
    if not is_slot and (hasattr(declared, "__get__") or hasattr(declared, "__set__")):
        refuse(f"assigning to {kind.__name__}.{name}, which the class computes, is not supported")
    message = literal(no_attribute(kind, name))
    ensure(is_slot or bool(kind.__dictoffset__), AttributeError, message)
    if isinstance(owner, Instance):
        changing(owner.attributes)[name] = value
    else:
        trace.assign(owner, name, value)


@implements(dataclasses.replace)
def replaced(obj: Any, /, **changes: Any) -> Any:
    kind = python_type(obj)
    names = [each.name for each in attempt(dataclasses.fields, kind) if each.init]
    kept = {name: current().attribute(obj, name) for name in names if name not in changes}
    return current().call(kind, (), kept | changes)


def rebuilt_object(kind: type, attributes: dict[str, Any]) -> Any:
    """The real object for an `Instance`, once the call has returned."""
    if kind is SimpleNamespace:
        return SimpleNamespace(**{k: v for k, v in attributes.items() if v is not UNBOUND})
    made: Any = object.__new__(kind)
    for name, value in attributes.items():
        if value is not UNBOUND:
            object.__setattr__(made, name, value)
    return made.real() if kind.__module__ in _PLAYERS else made
