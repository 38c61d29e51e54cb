"""The examples in docs/gpu.md work as written, and so does the benchmark's script."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from stepwell import testing
from stepwell_gpu.sim.memory import KernelFault

ROOT = Path(__file__).parents[3]
PYTHON, IR = re.findall(
    r"^```\w*\n(.*?)^```", (ROOT / "docs/gpu.md").read_text("utf-8"), re.M | re.S
)


def test_the_python_example(tmp_path, capsys):
    (tmp_path / "example.py").write_text(PYTHON)
    runpy.run_path(str(tmp_path / "example.py"))
    assert re.search(r"(?s)gpu\.reduce.*\.entry", capsys.readouterr().out)


def test_the_kernel_example():
    x = np.arange(64, dtype=np.float32)
    assert list(testing.run(testing.parse(IR), x.copy(), backend="cuda-sim")) == list(x[::-1])
    with pytest.raises(KernelFault, match="races"):
        testing.run(testing.parse(IR.replace("gpu.barrier", "")), x, backend="cuda-sim")


def test_the_benchmark_checks_and_times_a_program():
    options = ["--backend", "cuda-sim", "--size", "small", "--who", "stepwell", "adam_step"]
    said = subprocess.check_output(
        [sys.executable, ROOT / "benchmarks/gpu_race.py", *options], text=True
    )
    assert re.search(r"(?s)adam_step +stepwell +[\d.]+ ms.*triad: .* GB/s", said)
