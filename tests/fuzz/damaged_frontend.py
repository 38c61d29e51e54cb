"""Everyday programs with parts of their syntax trees replaced, called with odd arguments.

Each must translate or raise a `CompileError`. None is run, as it need not end.
"""

import ast
import copy
import linecache
import runpy
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

import stepwell
from stepwell_numpy import library, table

FILE = Path(__file__).parents[2] / "benchmarks/programs/numpy_programs.py"
NAMESPACE = runpy.run_path(FILE)
TREES = {n.name: n for n in ast.parse(FILE.read_text()).body if isinstance(n, ast.FunctionDef)}
CALLS = {f.__name__: make("small") for _, f, make in NAMESPACE["PROGRAMS"].values()}
FUNCTIONS = sorted(
    f"{prefix}.{name}"
    for prefix, module in {"np": np, "np.linalg": np.linalg, "np.fft": np.fft}.items()
    for name, value in vars(module).items()
    if callable(value) and value.__hash__ and name[0] != "_" and value in library.FUNCTIONS
)
FUNCTIONS += ["abs", "min", "max", "sum", "len", "int", "float", "range", "zip", "round"] * 5
FUNCTIONS += ["list", "tuple", "dict", "pow", "divmod", "enumerate", "math.sqrt", "sorted", "str"]
FUNCTIONS += ["map", "math.fma", "math.sumprod", "frozendict", "complex"]

CONSTANTS = [
    *["0", "1", "-1", "2", "3", "64", "5000", "10**9", "2**62", "2**63", "-2**63", "10**30", "0.5"],
    *["1e308", "np.nan", "-0.0", "1j", "True", "None", "...", "''", "'{}'", "b'x'", "()", "[]"],
    *["{}", "(0, 1)", "[1, 2]", "np.float32", "int", "np.uint8(200)", "slice(None)", "missing"],
]
EXPRESSIONS = [
    *["_ + _", "_ * _", "_ ** _", "_ @ _", "_ // _", "_ % _", "_ << _", "_ & _", "-_", "~_"],
    *["_ < _ < _", "_ is _", "_ in _", "not _", "_ and _", "_ or _", "_ if _ else _", "(y := _)"],
    *[
        "_[_]",
        "_[_, _]",
        "_[_:_]",
        "_[::_]",
        "_[..., None]",
        "_[_ > 0]",
        "_.T",
        "_.shape",
        "_.real",
    ],
    *["(_, _)", "[_, _]", "[*_]", "{_: _}", "{_}", "[y for y in _]", "(_ for y in _ if _)"],
    *["[*y for y in _]", "{**y for y in _}", "(*_ for y in _)", "t'{_}'", "frozendict(a=_)"],
    *["(lambda y=_: y)()", "lambda: _", "_(_)", "f'{_!r:{_}}'", "[_] * _", "_.dtype", "_.size"],
    *["F(_)", "F(_, _)", "F(_, _, _)", "F(_, axis=_)", "F(_, out=_)", "F(_, dtype=_)", "F(*_)"] * 3,
    *["_.M()", "_.M(_)", "_.M(_, _)", "_.M(axis=_)", "ITSELF(*_)"] * 2,
]
STATEMENTS = [
    *["x = _", "x += _", "x[_] = _", "x[_:_] *= _", "x, *y = _", "x = y = _", "x.shape = _", "_"],
    *["del x", "del x[_]", "return _", "raise _", "assert _, _", "x: int = _", "import math as x"],
    *["if _:\n S", "if _:\n S\nelse:\n return _", "while _:\n S", "while True:\n S\n if _: break"],
    *["for y in _:\n S", "for x in range(_, _, _):\n S", "for y in range(_):\n S\nelse:\n S"],
    *["for y in range(_):\n if _: continue\n S", "try:\n S\nfinally:\n S", "with _:\n S"],
    *["def x(y):\n return x(_)\nx(_)", "match _:\n case 1: S", "class x: pass", "yield _"],
    *["y = [x]\ny.append(y)\nx = y", "y = []\nfor _y in range(_):\n y.append(_)", "x.append(_)"],
]
ARGUMENTS = [
    *["x[::-1]", "x[:0]", "x[:1]", "x.T", "x[None]", "x[0]", "x.astype('f2')", "x.astype('i1')"],
    *["x.astype('c8')", "x > 0", "x.astype(object)", "x.tolist()", "(x, x)", "{'x': x}", "None"],
    *["np.broadcast_to(x, (2**40, *np.shape(x)))", "np.reshape(x, (*np.shape(x), *[1] * 60))"],
    *["0", "-1", "2**62", "2**70", "1.5", "'text'", "np.float32(2)", "np.array(3)", "np.matrix(x)"],
    *["(y := [x]).append(y) or y", "np.zeros(3, 'f8,i4')"],
]


class Case(NamedTuple):
    name: str
    source: str
    changes: dict

    def __str__(self):
        return f"{self.source}\narguments changed: {self.changes}"


class Filler(ast.NodeTransformer):
    """Fills the blanks of a template with parts of the function."""

    def __init__(self, chance, tree, old):
        self.chance, self.tree, self.old = chance, tree, old
        self.names = [n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n.id != "np"]
        self.names += [arg.arg for arg in tree.args.args] * 4

    def visit_Name(self, node):
        choose = self.chance.choice
        if node.id == "_" and isinstance(self.old, ast.expr) and self.chance.random() < 0.4:
            return copy.deepcopy(self.old)
        blank = choose(self.names if self.chance.random() < 0.5 else CONSTANTS)
        texts = {"_": blank, "x": choose(self.names), "F": choose(FUNCTIONS)}
        return expression((texts | {"ITSELF": self.tree.name}).get(node.id, node.id))

    def visit_Attribute(self, node):
        node.attr = self.chance.choice(sorted(table.METHODS)) if node.attr == "M" else node.attr
        return self.generic_visit(node)

    def visit_Expr(self, node):
        is_blank = getattr(node.value, "id", "") == "S"
        return copy.deepcopy(self.old) if is_blank else self.generic_visit(node)


def expression(text):
    return ast.parse(text, mode="eval").body


def mutate(tree, chance):
    nodes = [node for statement in tree.body for node in ast.walk(statement)]
    if chance.random() < 0.35:
        old = chance.choice([node for node in nodes if isinstance(node, ast.stmt)])
        new = Filler(chance, tree, old).visit(ast.parse(chance.choice(STATEMENTS))).body
        new += [old] * chance.randrange(2)
    else:
        loads = [n for n in nodes if isinstance(n, ast.expr) and getattr(n, "id", "") != "np"]
        old = chance.choice(loads or [None])
        text = chance.choice(EXPRESSIONS if chance.random() < 0.8 else CONSTANTS)
        if chance.random() < 0.003:
            text = chance.choice(["_" + " + x" * 100, "-" * 90 + "_", "_" + "[None]" * 70])
        new = Filler(chance, tree, old).visit(expression(text))

    class Replacer(ast.NodeTransformer):
        def visit(self, node):
            return new if node is old else self.generic_visit(node)

    Replacer().visit(tree)


def make(chance):
    while True:
        name = chance.choice(sorted(CALLS))
        tree = copy.deepcopy(TREES[name])
        for _ in range(chance.choice([0, 1, 1, 1, 1, 1, 2, 3])):
            mutate(tree, chance)
        changed = chance.sample(range(len(CALLS[name])), chance.random() < 0.15)
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(source := ast.unparse(ast.fix_missing_locations(tree)), "", "exec")
        except (SyntaxError, ValueError):
            continue
        return Case(name, source, {at: chance.choice(ARGUMENTS) for at in changed})


def attempt(case):
    warnings.simplefilter("ignore")
    file, namespace, args = "<damaged>", dict(NAMESPACE), list(CALLS[case.name])
    # With no source the function itself is run, which would take an endless `while` for a hang.
    has_source = len(case.source) % 16 or "while" in case.source
    lines = case.source.splitlines(keepends=True) if has_source else []
    linecache.cache[file] = (0, None, lines, file)
    try:
        exec(compile(case.source, file, "exec"), namespace)
        for at, change in case.changes.items():
            args[at] = eval(change, {"np": np, "x": args[at]})
    except Exception:
        return False
    function = stepwell.jit(namespace[case.name])
    try:
        (function.code if len(case.source) % 10 == 1 else function.ir)(*args)
    except stepwell.CompileError as error:
        if "fault in Stepwell" in error.hint:
            raise error.__cause__ from None
        assert error.location and str(error)
        return False
    return True
