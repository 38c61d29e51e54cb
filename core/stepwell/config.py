"""Settings: an argument wins over the environment, which wins over `[tool.stepwell]`."""

from __future__ import annotations

__lazy_modules__ = ["tomllib"]  # needed only if there is a file

import os
import re
import reprlib
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from stepwell.errors import ConfigError, suggest

MAX_FILE_BYTES = 4 << 20
MAX_KEY_PARTS = 256  # tomllib takes time and memory by their square

_LONG_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_KEY_PARTS}}}"""
)


@dataclass(frozen=True)
class Settings:
    frontend: str = "numpy"
    backend: str = "llvm"
    pipeline: tuple[str, ...] | None = None
    enable: tuple[str, ...] = ()
    disable: tuple[str, ...] = ()
    plugins: tuple[str, ...] | None = None
    phases: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    cache: bool = field(default_factory=lambda: _cache_switch() is not False)
    file: Path | None = None
    overridden: frozenset[str] = frozenset()
    """The settings that an argument or the environment gave, for which `file` is not to blame."""

    def error(self, key: str, cause: str, hint: str = "") -> ConfigError:
        in_file = self.file and key.partition(".")[0] not in self.overridden
        where = f"{self.file}: tool.stepwell.{key}" if in_file else key
        return ConfigError(f"{where}: {cause}", hint=hint)


def _is_names(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def _is_tables(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(item, dict) for item in value.values())


_FORMS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "frontend": (lambda value: isinstance(value, str), "a name"),
    "backend": (lambda value: isinstance(value, str), "a name"),
    "pipeline": (_is_names, "a list of phase names"),
    "enable": (_is_names, "a list of phase names"),
    "plugins": (_is_names, "a list of plugin names"),
    "disable": (_is_names, "a list of phase or plugin names"),
    "phases": (_is_tables, "one table of options per phase"),
    "cache": (lambda value: isinstance(value, bool), "true or false"),
}


def names_in(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def chosen_plugins() -> tuple[str, ...] | None:
    return names_in(os.environ.get("STEPWELL_PLUGINS", "")) or None


def _cache_switch() -> bool | None:
    given = os.environ.get("STEPWELL_CACHE", "")
    if given not in ("", "0", "1"):
        raise ConfigError(f"STEPWELL_CACHE must be 0 or 1, not {reprlib.repr(given)}")
    return given == "1" if given else None


def load_settings(folder: Path, **arguments: Any) -> Settings:
    """The settings for code in `folder`. An argument that is None is not given."""
    settings = Settings()
    folder = Path(os.path.abspath(folder))  # unlike `Path.absolute`, this takes out ".."
    for parent in (folder, *folder.parents):
        if os.path.isfile(file := parent / "pyproject.toml"):
            settings = _updated(Settings(file=file), _read_table(file))
            break
    given: dict[str, Any] = {"backend": os.environ.get("STEPWELL_BACKEND") or None}
    given |= {"plugins": chosen_plugins(), "cache": _cache_switch()}
    given |= {key: value for key, value in arguments.items() if value is not None}
    given = {key: value for key, value in given.items() if value is not None}
    return _updated(replace(settings, overridden=frozenset(given)), given)


def _read_table(file: Path) -> Mapping[str, Any]:
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"the file is larger than {MAX_FILE_BYTES >> 20} MiB")
        if _LONG_KEY.search(text := file.read_text(encoding="utf-8-sig")):
            raise ValueError(f"a key has more than {MAX_KEY_PARTS} parts")
        tool = tomllib.loads(text).get("tool", {})
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"{file}: {error}") from None
    table = tool.get("stepwell", {}) if isinstance(tool, dict) else {}
    if not isinstance(table, dict):
        raise ConfigError(f"{file}: tool.stepwell must be a table")
    return table


def _updated(settings: Settings, table: Mapping[str, Any]) -> Settings:
    for key, value in table.items():
        if key not in _FORMS:
            raise settings.error(key, "there is no such setting", suggest(key, _FORMS))
        fits, form = _FORMS[key]
        if not fits(value):
            raise settings.error(key, f"expected {form}, found {reprlib.repr(value)}")
        if key == "phases":
            _require_quoted_names(settings, value)
            old = settings.phases
            value = {**old, **{name: {**old.get(name, {}), **new} for name, new in value.items()}}
        changes: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value}
        settings = replace(settings, **changes)
    return settings


def _require_quoted_names(settings: Settings, phases: Mapping[str, Mapping[str, Any]]) -> None:
    """TOML reads `phases.mem.sroa` as a table in a table."""
    for plugin, table in phases.items():
        for name, options in table.items():
            if "." not in plugin and isinstance(options, dict):
                hint = f'write [tool.stepwell.phases."{plugin}.{name}"]'
                raise settings.error("phases", "a phase's name needs quotes", hint)
