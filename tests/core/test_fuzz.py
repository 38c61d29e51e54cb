"""Damaged IR text is either still valid or an error with a place: never a traceback."""

import random
import re
from pathlib import Path

import pytest
from hypothesis import settings

from stepwell import Compiler, IRError, Settings, StepwellError, testing
from stepwell.cli import main

SAMPLES = Path(__file__).with_name("samples")
ARGUMENTS = {"scale": ["[1, 2]", "3"], "mixed": ["1.5", "2"], "squares": ["[[1, 2]]", "0"]}
ROUNDS = settings().max_examples

TOKEN = re.compile(r'"[^"\n]*"|-?[\w.%]+|\S')
LITERALS = [
    *("0", "-1", "3", "1.5", "nan", "-inf", "1e400", str(2**63), str(-(2**63)), "9" * 400),
    *("?", "true", '""', '"{"', '"{0}"', r'"\ud800"', r'"\u0000"', '"int8"', '"mixed bag"'),
    *("[]", "[?]", "[[]]", "[-1]", "[1.0]", "[f64, f64]", '[["bool", ?]]', f"[{2**62}, {2**62}]"),
]
TYPES = [
    "bool",
    "u8",
    "i64",
    "f64",
    "index",
    "vec<bool, 3>",
    "ptr<ptr<i8>>",
    "ptr<f64, [0]>",
    "vec",
]


def mutated(text, rng, ops):
    tokens = TOKEN.findall(re.sub("//.*", "", text))
    values = [token for token in tokens if token.startswith("%")]
    for _ in range(rng.choice([1, 1, 2, 3])):
        at = rng.randrange(len(tokens))
        token = tokens[at]
        # Mostly like for like, so that the fault gets past the grammar.
        if rng.random() < 0.2:
            choices = ["", f"{token} {token}", rng.choice(tokens), rng.choice("\0é٣\\'#")]
        elif token in values:
            choices = values
        elif token in ops:
            choices = ops
        else:
            choices = TYPES + LITERALS
        tokens[at] = rng.choice(choices)
    return " ".join(tokens)


def mutants(name, count):
    text, ops = (SAMPLES / f"{name}.swir").read_text(), sorted(Compiler().registry.axioms)
    return (mutated(text, random.Random(seed), ops) for seed in range(count))


def parsed_or_none(text):
    try:
        return testing.parse(text)
    except IRError as error:
        assert error.location and error.location.column and str(error), text
        return None


@pytest.mark.parametrize("name", ARGUMENTS)
def test_every_truncation(name):
    text = (SAMPLES / f"{name}.swir").read_text()
    whole = [length for length in range(len(text)) if parsed_or_none(text[:length])]
    assert all(text[:length].count("{") == text[:length].count("}") for length in whole)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_mutants_that_parse_also_print_and_compile(name):
    compiler, valid = Compiler(Settings(backend="llvm"), verifies=True), 0
    for text in mutants(name, 30 * ROUNDS):
        if module := parsed_or_none(text):
            valid += 1
            testing.round_trip(module)
            try:
                compiler.compile(module)
            except StepwellError as error:
                assert "LLVM rejects" not in error.cause, text
    assert valid


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_commands_report_every_fault(name, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    for text in mutants(name, 2 * ROUNDS):
        Path("f.swir").write_text(text, encoding="utf-8")
        for command in (["opt"], ["run", "--backend", "interp"]):
            args = ARGUMENTS[name] if "run" in command else []
            status, err = main([*command, "f.swir", *args]), capfd.readouterr().err
            assert (status, err[:7]) in [(0, ""), (1, "error: ")], text
            assert "Traceback" not in err and "without a result" not in err, text
