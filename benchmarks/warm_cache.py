"""Time the first call of each program in a fresh process: cache off, empty, and then warm.

    python benchmarks/warm_cache.py [--size small|large] [NAME...]

The time that a later call takes is subtracted, which leaves what compiling or loading costs.
Each figure is the best of three.
"""

import argparse
import copy
import itertools
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAMS = runpy.run_path(Path(__file__).with_name("programs") / "numpy_programs.py")["PROGRAMS"]
ROUNDS = 3


def first_call(name, size):
    _, function, make_args = PROGRAMS[name]
    calls = [make_args(size)]
    calls.append(copy.deepcopy(calls[0]))
    marks = [time.perf_counter()]
    import stepwell

    jitted = stepwell.jit(function)
    for args in calls:
        marks.append(time.perf_counter())
        jitted(*args)
    marks.append(time.perf_counter())
    setup, first, second = (stop - start for start, stop in itertools.pairwise(marks))
    return {"setup": setup, "first": first - second, "hits": jitted.cache_hits}


def in_a_process(name, size, folder, switch):
    env = os.environ | {"STEPWELL_CACHE_DIR": folder, "STEPWELL_CACHE": switch}
    command = [sys.executable, __file__, "--size", size, "--one", name]
    return json.loads(subprocess.check_output(command, env=env))


def one_round(name, size):
    with tempfile.TemporaryDirectory() as folder:
        return [in_a_process(name, size, folder, switch) for switch in "011"]


def main():
    cli = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    cli.add_argument("names", nargs="*", default=list(PROGRAMS), metavar="NAME")
    cli.add_argument("--size", default="large", choices=["small", "large"])
    cli.add_argument("--one", help=argparse.SUPPRESS)
    options = cli.parse_args()
    if options.one:
        print(json.dumps(first_call(options.one, options.size)))
        return 0
    print("| Program | Off (ms) | Empty (ms) | Warm (ms) | Warm / off | Import and `jit` (ms) |")
    print("|---|" + "--:|" * 5)
    rows, misses = [], []
    for name in options.names:
        off, empty, warm = zip(*(one_round(name, options.size) for _ in range(ROUNDS)), strict=True)
        misses += [name] * (not all(run["hits"] for run in warm))
        times = [min(run["first"] for run in runs) * 1e3 for runs in (off, empty, warm)]
        rows.append([*times, times[2] / times[0], min(run["setup"] for run in warm) * 1e3])
        print(line(f"`{name}`", rows[-1]), flush=True)
    for title, summary in (("Median", statistics.median), ("Greatest", max)):
        print(line(title, list(map(summary, zip(*rows, strict=True)))))
    return f"not found in the cache: {', '.join(misses)}" if misses else 0


def line(title, row):
    return "| {} | {:.0f} | {:.0f} | {:.0f} | {:.2f} | {:.0f} |".format(title, *row)


if __name__ == "__main__":
    sys.exit(main())
