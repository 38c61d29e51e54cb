"""Find plugins, backends and frontends through entry points, and gather what they contribute."""

from __future__ import annotations

__lazy_modules__ = ["difflib"]  # needed only for a name that is not known

import difflib
import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import Distribution, EntryPoint, entry_points
from typing import Any, NoReturn

import pluggy
import stevedore

from stepwell import hooks, structure
from stepwell.axiom import Axiom, axioms_in
from stepwell.errors import ConfigError, DisabledPluginError, PluginError, StepwellError, suggest
from stepwell.phase import NORMALIZE, Phase
from stepwell.rewrite import Rule
from stepwell.types import BOOL, Type

PLUGINS, BACKENDS, FRONTENDS = "stepwell.plugins", "stepwell.backends", "stepwell.frontends"

API_VERSION = 1
"""A plugin states the one that it is written for in `STEPWELL_API`."""

_NEARLY_EQUAL = 0.9

_entry_points = functools.cache(entry_points)  # each call reads every distribution's metadata


@functools.cache
def installed(group: str) -> dict[str, EntryPoint]:
    """The entry points of a group by name. Nothing is imported."""
    found: dict[str, EntryPoint] = {}
    for point in sorted(_entry_points().select(group=group), key=lambda point: point.name):
        if (first := found.setdefault(point.name, point)) is not point:
            both = f"{distribution(first)} and {distribution(point)}"
            raise PluginError(f"{both} both provide {point.name!r} in {group}")
    return found


def own_distributions() -> list[Distribution | None]:
    """The one that Stepwell came in, known by its command, as reading names is slow."""
    return [p.dist for p in _entry_points().select(group="console_scripts", name="stepwell")]


def distribution(point: EntryPoint) -> str:
    return f"{point.dist.name} {point.dist.version}" if point.dist else point.value


class _Loader(stevedore.ExtensionManager[Any]):
    """Loads the given entry points, so that stevedore's disk cache cannot supply stale ones."""

    def __init__(self, group: str, points: Iterable[EntryPoint]) -> None:
        self.points = list(points)
        self.failure: PluginError | None = None
        super().__init__(group)

    def list_entry_points(self) -> list[EntryPoint]:
        return self.points

    def _load_one_plugin(self, ep: EntryPoint, *args: Any, **kwargs: Any) -> Any:
        # Not through `on_load_failure_callback`, which never hears of an AssertionError.
        try:
            return super()._load_one_plugin(ep, *args, **kwargs)
        except (Exception, SystemExit) as error:
            disable = f', or add "{ep.name}" to `disable` in [tool.stepwell]'
            self.failure = PluginError(
                f"{ep.name!r} of {distribution(ep)} ({ep.value}) failed to load: {error!r}",
                hint="repair or uninstall it" + (disable if ep.group == PLUGINS else ""),
            )
            self.failure.__cause__ = error
            return None

    def loaded(self) -> dict[str, Any]:
        if self.failure:
            raise self.failure
        return {extension.name: extension.plugin for extension in self}


def load(group: str, name: str) -> Any:
    """The backend or frontend of this name."""
    points = installed(group)
    if name not in points:
        raise ConfigError(f"nothing in {group} is named {name!r}", hint=suggest(name, points))
    return _Loader(group, [points[name]]).loaded()[name]


class Registry:
    """A set of loaded plugins, and their types, axioms and phases by name."""

    def __init__(self, plugins: dict[str, Any]) -> None:
        self.plugins = plugins
        self.manager = pluggy.PluginManager("stepwell")
        self.manager.add_hookspecs(hooks)
        self.hook = self.manager.hook
        for name, plugin in plugins.items():
            with _blaming(name, "to register"):
                self.manager.register(plugin, name)
        for each in self.hook.stepwell_hookspecs.get_hookimpls():
            with _blaming(each.plugin_name, "in stepwell_hookspecs"):
                specs: Any = each.function()
                if specs is not None:
                    self.manager.add_hookspecs(specs)
        for name, plugin in plugins.items():
            self._check_hooks(name, plugin)
        core = {axiom.name: axiom for axiom in axioms_in(structure)}
        self.types: dict[str, Any] = self.gather("stepwell_types", _type_name, {"bool": BOOL})
        self.axioms: dict[str, Axiom] = self.gather("stepwell_axioms", core=core)
        self.phases: dict[str, Phase] = self.gather(
            "stepwell_phases", core={NORMALIZE.name: NORMALIZE}
        )
        self._check_rules()

    def _check_rules(self) -> None:
        """A phase may be missing only if its whole plugin is, or is installed and not loaded."""
        for each in self.hook.stepwell_rules.get_hookimpls():
            with _blaming(each.plugin_name, "in stepwell_rules"):
                given: Any = None if each.argnames else each.function()
                names = list(given) if isinstance(given, Mapping) else []
            for name in (name for name in names if name not in self.phases):
                owner = name.partition(".")[0]
                is_near = difflib.get_close_matches(name, self.phases, cutoff=_NEARLY_EQUAL)
                if owner in self.plugins or (is_near and owner not in installed(PLUGINS)):
                    cause = f"plugin {each.plugin_name} has rules for {name!r}, which is no phase"
                    raise PluginError(cause, hint=suggest(name, self.phases))

    def rules_for(self, phase: str) -> list[Rule]:
        """What plugins add to the phase."""
        given = self.hook.stepwell_rules(phase=phase)
        listed = (each.get(phase, ()) if isinstance(each, Mapping) else each for each in given)
        return [rule for rules in listed for rule in rules]

    def _check_hooks(self, name: str, plugin: Any) -> None:
        """A hook that is misspelt or not marked would silently never be called."""
        known = [hook for hook, caller in vars(self.hook).items() if caller.has_spec()]
        for attribute, function in inspect.getmembers(plugin, inspect.isroutine):
            if marks := self.manager.parse_hookimpl_opts(plugin, attribute):
                hook = marks.get("specname") or attribute
                if hook not in known and not marks.get("optionalhook"):
                    cause = f"plugin {name} implements {hook}, but there is no such hook"
                    raise PluginError(cause, hint=suggest(hook, known))
            elif attribute in known and not hasattr(function, "stepwell_spec"):
                cause = f"plugin {name} does not mark {attribute} as a hook"
                raise PluginError(cause, hint="decorate it with @stepwell.hookimpl")

    def contributions(self, hook: str) -> dict[str, list[Any]]:
        """What each plugin returns from a hook that takes no arguments."""
        given: dict[str, list[Any]] = {}
        for each in getattr(self.hook, hook).get_hookimpls():
            with _blaming(each.plugin_name, f"in {hook}"):
                given.setdefault(each.plugin_name, []).extend(each.function() or ())
        return given

    def gather(
        self,
        hook: str,
        name_of: Callable[[Any], str] = lambda item: item.name,
        core: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Everything that plugins return from a hook, by name. A name given twice is an error."""
        items = dict(core or {})
        owners = dict.fromkeys(items, "the core")
        for plugin, given in self.contributions(hook).items():
            for item in given:
                with _blaming(plugin, f"in {hook}"):
                    name = name_of(item)
                if name in items:
                    raise PluginError(f"{owners[name]} and plugin {plugin} both define {name}")
                items[name], owners[name] = item, f"plugin {plugin}"
        return items


@contextmanager
def _blaming(plugin: str, step: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise PluginError(
            f"plugin {plugin} failed {step}: {type(error).__name__}: {error}"
        ) from error


def _type_name(type: Type | type[Type]) -> str:
    return str(type) if isinstance(type, Type) else type.keyword


@functools.cache
def discover(
    disabled: frozenset[str] = frozenset(), chosen: frozenset[str] | None = None
) -> Registry:
    """The registry of the chosen plugins, by default all, and of those that they require.

    No other plugin is imported, nor is a disabled one.
    """
    points = installed(PLUGINS)
    loaded: dict[str, Any] = {}
    pending = {*(points if chosen is None else chosen)} - disabled
    while pending:
        fresh = _Loader(PLUGINS, [points[name] for name in sorted(pending)]).loaded()
        loaded |= fresh
        pending = {n for name in fresh for n in _requirements(name, fresh[name], disabled)}
        pending -= loaded.keys()
    found = Registry(dict(sorted(loaded.items())))
    if loaded.keys() == points.keys():
        _warn_of_idle_rules(found)
    return found


def _warn_of_idle_rules(found: Registry) -> None:
    """A hook that tests `phase` itself does not show the name, but a misspelt one never matches."""
    for each in found.hook.stepwell_rules.get_hookimpls():
        with _blaming(each.plugin_name, "in stepwell_rules"):
            is_idle = each.argnames and not any(map(each.function, found.phases))
        if is_idle:
            cause = (
                f"plugin {each.plugin_name} has rules for none of the phases; is a name misspelt?"
            )
            warnings.warn(cause, RuntimeWarning, stacklevel=2)


def _requirements(name: str, plugin: Any, disabled: frozenset[str]) -> Sequence[str]:
    points = installed(PLUGINS)

    def refuse(cause: str, hint: str = "", error: type[StepwellError] = PluginError) -> NoReturn:
        raise error(f"plugin {name} of {distribution(points[name])} {cause}", hint=hint)

    if (version := getattr(plugin, "STEPWELL_API", API_VERSION)) != API_VERSION:
        cause = f"is written for API version {version!r}, but this Stepwell has {API_VERSION}"
        refuse(cause, f'upgrade one of them, or add "{name}" to `disable`')
    required = getattr(plugin, "REQUIRES", ())
    if isinstance(required, str) or not isinstance(required, Sequence):
        refuse("must give a list of plugin names in REQUIRES")
    for other in required:
        if other in disabled:
            hint = f"disable {name} too, or enable {other}"
            refuse(f"requires plugin {other}, which is disabled", hint, DisabledPluginError)
        if other not in points:
            refuse(f"requires plugin {other}, which is not installed", suggest(str(other), points))
    return required
