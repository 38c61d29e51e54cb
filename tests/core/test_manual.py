"""The examples in the manuals work as written."""

import re
from pathlib import Path

import numpy as np

from stepwell import Compiler, testing
from stepwell.config import load_settings

ROOT = Path(__file__).parents[2]


def blocks(page):
    return re.findall(r"^```\w*\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)


def test_the_ir_examples():
    triangle, _grammar, ports = blocks("docs/ir.md")
    assert testing.run(testing.parse(triangle), np.int64(100), backend="llvm") == 5050
    testing.run(testing.parse("swir 1 " + ports), np.zeros((2, 3), np.float32), np.float64(1))


def test_the_configuration_example(tmp_path):
    (tmp_path / "pyproject.toml").write_text(blocks("docs/configuration.md")[0])
    assert Compiler(load_settings(tmp_path, backend="llvm")).pipeline


def test_ci_runs_the_readmes_test_command():
    assert (ROOT / ".ci/run").read_text().splitlines(keepends=True)[-1] in blocks("README.md")
