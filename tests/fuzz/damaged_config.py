"""A pyproject.toml and the environment. Settings that are accepted must set up a compiler."""

import json
import os
from pathlib import Path
from unittest import mock

from damage import ODD, spliced

from stepwell import Compiler, ConfigError, PluginError, StepwellError
from stepwell.config import load_settings

KNOWN = Compiler().registry
SAMPLE = (Path(__file__).parents[2] / "examples/matmul.swir").read_text()
NAMES = [*KNOWN.phases, *KNOWN.plugins, "", ".", "mem.", "os:system", "a" * 5000]
OPTIONS = [(phase.name, name) for phase in KNOWN.phases.values() for name in phase.options]
SCALARS = ["0", "-1", "1", "7", "65", str(2**40), str(2**70), "0x" + "f" * 5000, "9" * 5000]
SCALARS += ["1.5", "nan", "true", "false", "1979-05-27", "07:32:00", '""', r'"\u0000"']
VARIABLES = ["BACKEND", "PLUGINS", "CACHE", "CACHE_SIZE"]


def name(chance):
    return json.dumps(chance.choice(NAMES))


def names(chance):
    return f"[{', '.join(name(chance) for _ in range(chance.choice([0, 1, 1, 2, 5])))}]"


def anything(chance, depth=2):
    match chance.randrange(5 if depth else 3):
        case 0 | 1:
            return chance.choice(SCALARS)
        case 2:
            return name(chance)
        case 3:
            return f"[{', '.join(anything(chance, depth - 1) for _ in range(chance.randrange(3)))}]"
    return f"{{{name(chance)} = {anything(chance, depth - 1)}}}"


def table(chance):
    usual = {key: names(chance) for key in ("pipeline", "enable", "disable", "plugins", "phases")}
    usual |= {"backend": chance.choice(['"llvm"', '"interp"']), "frontend": '"numpy"'}
    usual |= {"cache": "false"}
    lines = [chance.choice(["[tool.stepwell]"] * 12 + ["[tool]", "[[tool.stepwell]]", "[[tool]]"])]
    for key in chance.sample(sorted(usual), chance.randrange(3)):
        lines.append(f"{key} = {usual[key] if chance.random() < 0.8 else anything(chance)}")
    for phase, option in chance.sample(OPTIONS, chance.randrange(3)):
        quoted = json.dumps(phase) if chance.random() < 0.9 else phase
        value = chance.choice(SCALARS[:8]) if chance.random() < 0.7 else anything(chance)
        lines += [f"[tool.stepwell.phases.{quoted}]", f"{option} = {value}"]
    return "\n".join(lines)


def make(chance):
    text = table(chance)
    for _ in range(chance.choice([0, 0, 0, 1, 1, 3])):
        text = spliced(text, chance)
    data = text.encode(chance.choice(["utf-8"] * 20 + ["utf-8-sig", "utf-16", "cp1252"]), "replace")
    values = [*NAMES, *SCALARS, *ODD[1:], "arith,mem"]
    chosen = chance.sample(VARIABLES, chance.choice([0, 0, 0, 1]))
    environment = {f"STEPWELL_{variable}": chance.choice(values) for variable in chosen}
    return data, environment, chance.random() < 0.03


def attempt(case):
    data, environment, is_compiled = case
    Path("pyproject.toml").write_bytes(data)
    try:
        with mock.patch.dict(os.environ, environment):
            compiler = Compiler(load_settings(Path()))
    except ConfigError as error:
        assert str(error)
        return False
    try:
        if is_compiled:
            compiler.code(compiler.parse(SAMPLE))
    except PluginError:
        if compiler.settings.pipeline is None and not (
            compiler.settings.disable or compiler.unloaded
        ):
            raise  # otherwise a phase may rightly find that an earlier one is missing
    except StepwellError:
        pass
    return True
