"""The benchmark's runner, on a program too small to time."""

import importlib.util
import sys
from pathlib import Path

import pytest

RACE = Path(__file__).parents[2] / "benchmarks/race.py"


@pytest.fixture
def race(monkeypatch):
    spec = importlib.util.spec_from_file_location("race", RACE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
    return module


def test_a_missing_peer_is_skipped(race, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "jax", None)
    monkeypatch.setattr(sys, "argv", ["race", "--size=small", "--who=numpy,jax", "gelu_tanh"])
    assert race.main() == 0
    out, err = capsys.readouterr()
    assert "numpy: 1/1 right" in out and "jax" not in out
    assert "skipping jax" in err and "`peers` extra" in err


def test_a_markdown_row(race):
    runs = {
        "numpy": {"time": 0.006, "compile": 0},
        "jax": {"error": "a | b"},
        "stepwell": {"time": 0.002, "compile": 0.05},
    }
    assert race.markdown_row("p", runs) == r"| p | 6.0000 | a \| b | 2.0000 | 3.00x | 0.050 |"
