"""Time threaded code beside one thread, while other processes keep cores busy.

    python benchmarks/contention.py [NAME...] [--busy N...]

Each figure is the mean time of a call, so every stall counts. The two settings take turns.
"""

import argparse
import os
import runpy
import statistics
import subprocess
import sys
from pathlib import Path

from race import seconds_of

import stepwell

PROGRAMS = runpy.run_path(Path(__file__).with_name("programs") / "numpy_programs.py")["PROGRAMS"]
TURNS, SECONDS_A_TURN = 3, 0.15


def serve():
    """For each name that comes in, answer with the mean time of a call."""
    compiled = {}
    for line in sys.stdin:
        _, function, make_args = PROGRAMS[name := line.strip()]
        if name not in compiled:
            compiled[name] = stepwell.jit(function), make_args("large")
            compiled[name][0](*make_args("large"))
        (jitted, args), times = compiled[name], []
        while sum(times) < SECONDS_A_TURN:
            times.append(seconds_of(jitted, args))
        print(statistics.mean(times), flush=True)


def contender(threads):
    env = os.environ | {"STEPWELL_NUM_THREADS": threads, "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, __file__, "--serve"], env=env, text=True, **pipes)


def ratio(contenders, name):
    """The time with threads over the time without."""
    totals = [0.0, 0.0]
    for _ in range(TURNS):
        for at, process in enumerate(contenders):
            print(name, file=process.stdin, flush=True)
            totals[at] += float(process.stdout.readline())
    return totals[0] / totals[1]


def main():
    cli = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    cli.add_argument("names", nargs="*", default=list(PROGRAMS), metavar="NAME")
    cli.add_argument("--busy", type=int, nargs="+", default=[1], help="processes beside it")
    cli.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = cli.parse_args()
    if options.serve:
        return serve()
    print(f"| Program | {' | '.join(f'{count} busy' for count in options.busy)} |")
    print("|---|" + "--:|" * len(options.busy))
    with contender("") as threaded, contender("1") as single:
        for name in options.names:
            cells = []
            for count in options.busy:
                spin = [sys.executable, "-c", "while True: pass"]
                others = [subprocess.Popen(spin) for _ in range(count)]
                try:
                    cells.append(f"{ratio([threaded, single], name):.2f}")
                finally:
                    for other in others:
                        other.kill()
                        other.wait()
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
