"""Find plugins, backends and frontends through entry points, and gather what they contribute."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pluggy
import stevedore

from stepwell import hooks, structure
from stepwell.axiom import Axiom, axioms_in
from stepwell.errors import ConfigError, PluginError, suggest
from stepwell.phase import Phase
from stepwell.types import BOOL, Type

PLUGINS, BACKENDS, FRONTENDS = "stepwell.plugins", "stepwell.backends", "stepwell.frontends"


@functools.cache
def installed(group: str) -> dict[str, EntryPoint]:
    """The entry points of a group by name. Nothing is imported."""
    found: dict[str, EntryPoint] = {}
    for point in sorted(entry_points(group=group), key=lambda point: point.name):
        if (first := found.setdefault(point.name, point)) is not point:
            both = f"{distribution(first)} and {distribution(point)}"
            raise PluginError(f"{both} both provide {point.name!r} in {group}")
    return found


def distribution(point: EntryPoint) -> str:
    return f"{point.dist.name} {point.dist.version}" if point.dist else point.value


class _Loader(stevedore.ExtensionManager[Any]):
    """Loads the given entry points, so that stevedore's disk cache cannot supply stale ones."""

    def __init__(self, group: str, points: Iterable[EntryPoint]) -> None:
        self.points = list(points)
        super().__init__(group)

    def list_entry_points(self) -> list[EntryPoint]:
        return self.points

    def _load_one_plugin(self, ep: EntryPoint, *args: Any, **kwargs: Any) -> Any:
        # Not through `on_load_failure_callback`, which never hears of an AssertionError.
        try:
            return super()._load_one_plugin(ep, *args, **kwargs)
        except Exception as error:
            self.failure = PluginError(
                f"{ep.name!r} of {distribution(ep)} ({ep.value}) failed to load: {error!r}",
                hint=f'repair or uninstall it, or add "{ep.name}" to `disable` in [tool.stepwell]',
            )
            self.failure.__cause__ = error
            return None

    failure: PluginError | None = None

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
        try:
            for name, plugin in plugins.items():
                self.manager.register(plugin, name)
            for specs in self.hook.stepwell_hookspecs():
                self.manager.add_hookspecs(specs)
            self.manager.check_pending()
        except pluggy.PluginValidationError as error:
            raise PluginError(str(error)) from None
        self.types: dict[str, Any] = {"bool": BOOL} | self.gather("stepwell_types", _type_name)
        self.axioms: dict[str, Axiom] = {axiom.name: axiom for axiom in axioms_in(structure)}
        self.axioms |= self.gather("stepwell_axioms")
        self.phases: dict[str, Phase] = self.gather("stepwell_phases")

    def contributions(self, hook: str) -> dict[str, list[Any]]:
        """What each plugin returns from a hook that takes no arguments."""
        implementations = getattr(self.hook, hook).get_hookimpls()
        return {each.plugin_name: list(each.function() or ()) for each in implementations}

    def gather(
        self, hook: str, name_of: Callable[[Any], str] = lambda item: item.name
    ) -> dict[str, Any]:
        """Everything that plugins return from a hook, by name. A name given twice is an error."""
        items: dict[str, Any] = {}
        owners: dict[str, str] = {}
        for plugin, given in self.contributions(hook).items():
            for item in given:
                name = name_of(item)
                if name in items:
                    raise PluginError(f"plugins {owners[name]} and {plugin} both define {name}")
                items[name], owners[name] = item, plugin
        return items


def _type_name(type: Type | type[Type]) -> str:
    return str(type) if isinstance(type, Type) else type.keyword


@functools.cache
def discover(disabled: frozenset[str] = frozenset()) -> Registry:
    """The registry of all installed plugins but the disabled ones, which are not imported."""
    points = [point for name, point in installed(PLUGINS).items() if name not in disabled]
    return Registry(_Loader(PLUGINS, points).loaded())
