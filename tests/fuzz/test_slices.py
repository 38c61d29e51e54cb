"""The first cases of each fuzzer."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("target", "cases"), [("parser", 800), ("config", 800), ("frontend", 120)])
def test_no_case_is_a_fault(target, cases):
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), target, "--cases", str(cases)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith(f"{cases} cases") and " 0 accepted" not in done.stdout
