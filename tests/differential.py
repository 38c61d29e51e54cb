"""Compare many random programs with NumPy: `python tests/differential.py 0:1000 1234`.

Each seed or range of seeds names programs. A line is printed for each, and a failure or a crash
does not end the run. `skipped` is a program that was refused, or whose answer NumPy leaves open.

To save time, most array programs are short, and LLVM optimizes only one program in five.
"""

import collections
import contextlib
import multiprocessing
import os
import random
import runpy
import signal
import sys
import traceback
from functools import partial
from pathlib import Path

from stepwell_llvm.machine import Machine

ROOT = Path(__file__).parents[1]
ARRAYS = ROOT / "tests/end_to_end/test_random_array_programs.py"
CONTROL = ROOT / "plugins/numpy/tests/test_random_programs.py"
SEEDS_PER_PROCESS = 250
MOST_CPU_SECONDS = 120


@contextlib.contextmanager
def unoptimized(machine, text):
    with machine.gluing(text) as assemble:
        yield list, assemble


def check_each(seeds, pipe):
    arrays, control = (runpy.run_path(str(path))["check_program"] for path in (ARRAYS, CONTROL))
    checks = [arrays, *[partial(arrays, is_short=True)] * 10, *[control] * 12]
    usual = Machine.assembling
    for seed in seeds:
        said = []
        Machine.assembling = unoptimized if seed % 5 else usual
        signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
        try:
            compared = checks[seed % len(checks)](random.Random(seed), said.append)
            pipe.send(("passed" if compared else "skipped", ""))
        except Exception:
            pipe.send(("FAILED", "\n".join(["", *said, traceback.format_exc(-4)])))


def outcomes(seeds):
    """One for each seed, up to and with the first that kills its process."""
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.Process(target=check_each, args=(seeds, theirs))
    child.start()
    theirs.close()
    try:
        for _ in seeds:
            yield ours.recv()
    except EOFError:
        child.join()
        yield "CRASHED", f"exit code {child.exitcode}"
    child.join()


def main(words):
    if not words or not all(word.replace(":", "", 1).isdigit() for word in words):
        return __doc__
    os.environ["STEPWELL_CACHE"] = "0"
    seeds, counts = collections.deque(), collections.Counter()
    for word in words:
        start, _, stop = word.partition(":")
        seeds += range(int(start), int(stop or int(start) + 1))
    while seeds:
        for verdict, details in outcomes(list(seeds)[:SEEDS_PER_PROCESS]):
            counts[verdict] += 1
            print(seeds.popleft(), verdict, details, flush=True)
    print(dict(counts))
    return bool(counts["FAILED"] or counts["CRASHED"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
