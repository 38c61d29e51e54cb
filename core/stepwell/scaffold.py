"""`stepwell new`: a plugin package to start from."""

from __future__ import annotations

import re
import string
from importlib import resources
from pathlib import Path

from stepwell import registry
from stepwell.errors import StepwellError

_FILES = {
    "pyproject.toml": "pyproject.toml",
    "tox.ini": "tox.ini",
    "README.md": "README.md",
    "stepwell_$name/__init__.py": "init.py",
    "stepwell_$name/axioms.py": "axioms.py",
    "stepwell_$name/lower.py": "lower.py",
    "stepwell_$name/plugin.py": "plugin.py",
    "stepwell_$name/py.typed": "",
    "tests/test_$name.py": "test.py",
}


def create_package(folder: Path) -> list[Path]:
    """Write the package, whose plugin is named after the folder. Returns the files."""
    name = folder.name.replace("-", "_").lower()
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name):
        hint = "use letters and digits, with single - or _ between"
        raise StepwellError(f"{folder.name!r} cannot be a plugin's name", hint=hint)
    if point := registry.installed(registry.PLUGINS).get(name):
        raise StepwellError(f"{registry.distribution(point)} already has a plugin {name!r}")
    fields = {"name": name, "distribution": folder.name, "api": registry.API_VERSION}
    made = []
    try:
        folder.mkdir(parents=True)
        for path, template in _FILES.items():
            source = resources.files("stepwell") / "templates" / f"{template}.in"
            text = source.read_text(encoding="utf-8") if template else ""
            made.append(folder / string.Template(path).substitute(fields))
            made[-1].parent.mkdir(exist_ok=True)
            made[-1].write_text(string.Template(text).substitute(fields), encoding="utf-8")
    except OSError as error:
        raise StepwellError(f"cannot create {error.filename}: {error.strerror}") from None
    return made
