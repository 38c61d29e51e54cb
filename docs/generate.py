"""Bring the generated parts of the docs up to date: `python docs/generate.py`.

A part lies between `<!-- generated: NAME -->` and `<!-- end -->`. A test fails if one is stale.
"""

import bisect
import builtins
import cmath
import collections
import copy
import dataclasses
import functools
import heapq
import importlib
import inspect
import itertools
import math
import operator
import re
import sys
import textwrap
import time
from pathlib import Path

import numpy as np

import stepwell
from stepwell import Compiler, Effect, Interface, Target
from stepwell_numpy import library, table

DOCS = Path(__file__).parent
PART = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
EFFECTS = {
    "reads": Effect.READ,
    "writes": Effect.WRITE,
    "allocates": Effect.ALLOCATE,
    "may fail": Effect.FAIL,
}


def scale_rows(x):
    return x / (x * x).sum(axis=1, keepdims=True)


def walk(step):
    """The example after a phase, on a machine that is the same wherever this runs."""
    if step == "source":
        return f"```python\n{inspect.getsource(scale_rows)}```"
    compiled = stepwell.jit(scale_rows, backend="llvm")
    compiled.compiler.backend.target = Target(vector_bytes=32, threads=2)
    text = compiled.ir(np.ones((4096, 256), np.float32), after=None if step == "frontend" else step)
    return f"```\n{text}```"


def excerpt(step, needle):
    """The innermost region of the example, after a phase, that holds this text."""
    lines = walk(step).splitlines()
    at = next(number for number, line in enumerate(lines) if needle in line)
    depth = [len(line) - len(line.lstrip()) for line in lines]
    start = max(number for number in range(at) if depth[number] < depth[at])
    stop = min(number for number in range(at, len(lines)) if depth[number] < depth[at])
    return "```\n" + textwrap.dedent("\n".join(lines[start : stop + 1])) + "\n```"


def signature(axiom):
    params = inspect.signature(axiom.type_rule).parameters.values()
    operands = [
        p.name + "..." * (p.kind is p.VAR_POSITIONAL) for p in params if p.kind < p.KEYWORD_ONLY
    ]
    attrs = [
        p.name + "?" * (p.default is not p.empty)
        for p in params
        if p.kind is p.KEYWORD_ONLY and p.name not in ("regions", "type")
    ]
    attrs += ["decisions..." for p in params if p.kind is p.VAR_KEYWORD]
    names = {p.name for p in params}
    parts = [
        axiom.name + (f"({', '.join(operands)})" if operands else ""),
        f"[{', '.join(attrs)}]" if attrs else "",
        ": type" * ("type" in names),
        "{...}" * ("regions" in names),
    ]
    return " ".join(filter(None, parts))


def one_line(doc):
    return " ".join(doc.split()).replace("|", "\\|")


def effects(axiom):
    if not isinstance(axiom.effects, int):
        return "by its attributes"
    return ", ".join(name for name, flag in EFFECTS.items() if axiom.effects & flag)


def axioms():
    sections = {}
    for axiom in Compiler().registry.axioms.values():
        plugin = axiom.name.rpartition(".")[0] or "core"
        rows = sections.setdefault(plugin, ["| Op | Meaning | Effects |", "|---|---|---|"])
        rows.append(f"| `{signature(axiom)}` | {one_line(axiom.doc)} | {effects(axiom)} |")
    return "\n\n".join(f"## {plugin}\n\n" + "\n".join(rows) for plugin, rows in sections.items())


def phases():
    rows = ["| Phase | Does | Options |", "|---|---|---|"]
    for phase in Compiler().pipeline:
        options = ", ".join(f"`{name} = {value!r}`" for name, value in phase.options.items())
        rows.append(f"| `{phase.name}` | {one_line(phase.doc)} | {options} |")
    return "\n".join(rows)


def functions():
    listed = {id(function) for function in library.FUNCTIONS}
    homes = {
        "`numpy`": np,
        "`numpy.linalg`": np.linalg,
        "`numpy.fft`": np.fft,
        "`math`": math,
        **{f"`{each.__name__}`": each for each in (cmath, itertools, functools, operator, heapq)},
        **{f"`{each.__name__}`": each for each in (bisect, collections, copy, dataclasses, time)},
        "Built-in": builtins,
    }
    groups = {
        title: [
            name
            for name in getattr(module, "__all__", vars(module))
            if id(vars(module).get(name)) in listed and name[0] != "_"
        ]
        for title, module in homes.items()
    }
    groups |= {"Array methods": table.METHODS, "Array attributes": table.ATTRIBUTES}
    rows = [
        f"| {title} | {' '.join(f'`{n}`' for n in sorted(names))} |"
        for title, names in groups.items()
    ]
    return "\n".join(["| From | Names |", "|---|---|", *rows])


def call_form(function):
    """The name and the parameters, without annotations."""
    given = inspect.signature(function).parameters.values()
    params = [p.replace(annotation=p.empty) for p in given if p.name != "self"]
    return f"`{function.__name__}{inspect.Signature(params)}`"


def described(title, listed):
    rows = [f"| {call_form(each)} | {one_line(each.__doc__ or '')} |" for each in listed]
    return "\n".join([f"| {title} | Meaning |", "|---|---|", *rows])


def hooks():
    rows = ["| Hook | Owner | Meaning |", "|---|---|---|"]
    specs = [caller.spec.function for caller in vars(Compiler().registry.hook).values()]
    for spec in sorted(specs, key=lambda spec: (spec.__module__, spec.__code__.co_firstlineno)):
        owner = spec.__module__.partition(".")[0].partition("_")[2] or "core"
        rows.append(f"| {call_form(spec)} | {owner} | {one_line(spec.__doc__)} |")
    return "\n".join(rows)


def interfaces():
    Compiler()  # imports the plugins
    rows = ["| Interface | In | Answer | Meaning |", "|---|---|---|---|"]
    for path, module in sorted(sys.modules.items()):
        annotations = inspect.get_annotations(module) if path.startswith("stepwell") else {}
        for name in annotations:
            if isinstance(found := getattr(module, name, None), Interface):
                pattern = rf"^{name}: Interface\[(.+)\] ="
                answer = one_line(re.search(pattern, inspect.getsource(module), re.MULTILINE)[1])
                rows.append(f"| `{name}` | `{path}` | `{answer}` | {one_line(found.__doc__)} |")
    return "\n".join(rows)


def methods(module, name):
    members = vars(getattr(importlib.import_module(module), name)).values()
    return described("Method", [m for m in members if inspect.isfunction(m) and m.__doc__])


def helpers(module):
    """The public functions that the module defines, or exports with `import x as x`."""
    module = importlib.import_module(module)
    listed = [
        function
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if name[0] != "_"
        and (function.__module__ == module.__name__ or f" as {name}" in inspect.getsource(module))
    ]
    return described("Function", listed)


MAKERS = (walk, excerpt, axioms, phases, functions, hooks, interfaces, methods, helpers)


def regenerated(text):
    makers = {make.__name__: make for make in MAKERS}

    def fill(match):
        name, *args = match[2].split()
        return f"{match[1]}{makers[name](*args)}\n{match[3]}"

    return PART.sub(fill, text)


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(regenerated(page.read_text(encoding="utf-8")), encoding="utf-8")
