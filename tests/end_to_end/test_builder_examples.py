"""The programs that are built with the tensor API, in examples/ and in its manual."""

import re
import runpy
from pathlib import Path

import pytest

from stepwell import Compiler, testing

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["attention", "convolutional_network"])
def test_an_example_agrees_with_numpy(name):
    example = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    compiled = Compiler(verifies=True).compile(example["build"]())
    for size in (1, 37):
        args = example["arguments"](size)
        testing.assert_same(example["with_numpy"](*args), compiled(*args), 1e-5)


def test_the_manuals_code_runs():
    page = (ROOT / "docs/building.md").read_text("utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
    assert blocks
    exec("\n".join(blocks), {})
