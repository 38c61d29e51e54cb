#!/usr/bin/env python3
"""Measure what surrounds the kernels: compiling, starting, run-time extents and memory.

`start` needs JAX, and `memory` needs Linux.
"""

import argparse
import copy
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from race import seconds_of

import stepwell

PROGRAMS = runpy.run_path(Path(__file__).with_name("programs") / "numpy_programs.py")["PROGRAMS"]
STATEMENTS = (
    "a = b * {n}.5 + c",
    "b = np.where(a > {n}, c, np.sqrt(np.abs(a)))",
    "c[1:-1] += 0.25 * (a[2:] - b[:-2])",
    "a = a - a.mean()",
)
FIRST_RESULT = """import time
import numpy as np
{imports}
def softmax(x):
    e = xp.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)
np.asarray(jit(softmax)(np.ones((300, 200), np.float32)))
print(time.time())
"""
IMPORTS = {
    "stepwell": "from stepwell import jit; xp = np",
    "jax": "from jax import jit, numpy as xp",
}


def length(folder):
    """Cold compile time against the number of statements."""
    for count in (125, 250, 500, 1_000, 2_000):
        lines = [STATEMENTS[n % len(STATEMENTS)].format(n=n) for n in range(count)]
        file = folder / f"long{count}.py"
        file.write_text(
            "import numpy as np\ndef f(a, b, c):\n    " + "\n    ".join([*lines, "return a"])
        )
        jitted, start = stepwell.jit(runpy.run_path(file)["f"]), time.perf_counter()
        jitted(*np.ones((3, 1_000)).copy())
        taken = time.perf_counter() - start
        print(f"{count:5} statements: {taken:.2f} s, {taken / count * 1e3:.2f} ms each", flush=True)


def start(folder):
    """A fresh process, with an empty compile cache, to its first result."""
    for who, imports in IMPORTS.items():
        (file := folder / f"first_{who}.py").write_text(FIRST_RESULT.format(imports=imports))
        times = []
        for run in range(7):
            env, begun = os.environ | {"STEPWELL_CACHE_DIR": f"{folder}/{run}"}, time.time()
            times.append(float(subprocess.check_output([sys.executable, file], env=env)) - begun)
        print(f"{who}: {statistics.median(times):.3f} s")


def extents(folder):
    """Each program after a call at its small size, and with no extent known at all."""
    ratios = {"second compile": {}, "none known": {}}
    for name, (_, function, make_args) in PROGRAMS.items():
        args, versions = make_args("large"), [stepwell.jit(function) for _ in range(3)]
        versions[1](*make_args("small"))
        with mock.patch("stepwell_numpy.inputs.MAX_GENERALIZATIONS", 0):
            versions[2](*copy.deepcopy(args))
        times = [[], [], []]
        for _ in range(12):
            for each, taken in zip(versions, times, strict=True):
                taken.append(seconds_of(each, args))
        for found, taken in zip(ratios.values(), times[1:], strict=True):
            found[name] = min(taken) / min(times[0])
    for kind, found in ratios.items():
        slow = ", ".join(f"{name} {ratio:.2f}" for name, ratio in found.items() if ratio > 1.15)
        print(f"{kind}: {statistics.geometric_mean(found.values()):.2f} times as long; {slow}")


def peak_of(who, name):
    """In a process of its own: how far one call raises the resident memory, in MiB."""

    def resident(field):
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    _, function, make_args = PROGRAMS[name]
    if who == "stepwell":
        stepwell.jit(function)(*make_args("small"))  # loads the compiler
        function = stepwell.jit(function)
    args = make_args("large")
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    function(*args)
    print(resident("VmHWM") - before)


def memory(folder):
    """The peak of one call. Stepwell's code comes from its cache, which a first run fills."""

    def measure(who, name):
        env = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}  # or freed inputs would be reused
        command = [sys.executable, __file__, "--peak", who, name]
        return float(subprocess.run(command, check=True, capture_output=True, env=env).stdout)

    for name in PROGRAMS:
        _, ours, theirs = (measure(who, name) for who in ("stepwell", "stepwell", "numpy"))
        print(f"{name:20} stepwell {ours:6.1f} MiB, numpy {theirs:6.1f} MiB", flush=True)


def main():
    parts = {part.__name__: part for part in (length, start, extents, memory)}
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("names", nargs="*", choices=parts, help="all, if none is named")
    cli.add_argument("--peak", nargs=2, help=argparse.SUPPRESS)
    options = cli.parse_args()
    if options.peak:
        return peak_of(*options.peak)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["STEPWELL_CACHE_DIR"] = folder
        for name in options.names or parts:
            print(f"{name}: {parts[name].__doc__}")
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
