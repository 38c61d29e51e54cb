"""IR text of every level. What parses must print, parse again, and compile or be refused."""

import re
import runpy
from pathlib import Path

from damage import spliced

import stepwell
from stepwell import Compiler, IRError, PluginError, StepwellError, testing

ROOT = Path(__file__).parents[2]
PROGRAMS = runpy.run_path(ROOT / "benchmarks/programs/numpy_programs.py")["PROGRAMS"]
COMPILER = Compiler(verifies=True)
OPS = sorted(COMPILER.registry.axioms)

TOKEN = re.compile(r'"[^"\n]*"|-?[\w.%]+|\S|\n')
LITERALS = [
    *("0", "-1", "3", "1.5", "nan", "-inf", "1e400", str(2**63), str(-(2**63)), "9" * 5000),
    *("?", "true", '""', '"{"', '"{0}"', r'"\ud800"', r'"\u0000"', '"int8"', '"mixed bag"'),
    *("[]", "[?]", "[[]]", "[-1]", "[1.0]", "[f64, f64]", '[["bool", ?]]', f"[{2**62}, {2**62}]"),
    *("65", "1000000", str(2**40), "bool", "u8", "i64", "f16", "f64", "c64", "index", "vec"),
    *("vec<bool, 3>", "ptr<ptr<i8>>", "ptr<f64, [0]>", "tensor<f64, [?]>", "buffer<i8, []>"),
]


def samples():
    files = [*ROOT.glob("tests/core/samples/*.swir"), *ROOT.glob("examples/*.swir")]
    yield from (re.sub("//.*", "", file.read_text()) for file in sorted(files))
    for name in (
        "haversine",
        "softmax",
        "lu",
        "mandelbrot",
        "histogram",
        "csr_matvec",
        "attention",
    ):
        _, function, arguments = PROGRAMS[name]
        module = stepwell.jit(function).frontend.translate(*arguments("small"))
        steps = [module, *(after for _, after in Compiler().steps(module))]
        yield from (t for t in dict.fromkeys(map(stepwell.print_module, steps)) if len(t) < 9000)


SAMPLES = list(samples())


def swapped(text, chance):
    """Mostly like for like, so that the fault gets past the grammar."""
    tokens = TOKEN.findall(text) or [""]
    at = chance.choices(range(len(tokens)), [1 + 5 * (len(t) > 1 or t.isdigit()) for t in tokens])[
        0
    ]
    token = tokens[at]
    if chance.random() < 0.1:
        choices = ["", f"{token} {token}", chance.choice(tokens)]
    elif token.startswith("%"):
        choices = [each for each in tokens[: at + 1] if each.startswith("%")]
    elif token in OPS:
        choices = [name for name in OPS if name[:3] == token[:3] or chance.random() < 0.1]
    else:
        choices = LITERALS
    tokens[at] = chance.choice(choices)
    return " ".join(tokens)


def make(chance):
    text = chance.choice(SAMPLES[:4] if chance.random() < 0.2 else SAMPLES)
    for _ in range(chance.choice([1, 1, 1, 2, 3])):
        text = (spliced if chance.random() < 0.25 else swapped)(text, chance)
    return text


def attempt(text):
    try:
        module = COMPILER.parse(text)
    except IRError as error:
        assert error.location and error.location.column and str(error)
        return False
    testing.round_trip(module)
    if len(text) % 8 == 0:  # compiling takes far longer than parsing
        try:
            COMPILER.compile(module)
        except PluginError:
            raise
        except StepwellError as error:
            assert "LLVM rejects" not in error.cause
    return True
