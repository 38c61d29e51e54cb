"""Feed the parser, the config reader or the frontend damaged input, under a memory cap.

    python tests/fuzz/fuzz.py parser --minutes 10
    python tests/fuzz/fuzz.py frontend --first 1234 --cases 1     (one case again)

A case follows from its number. It passes if it is accepted, or refused with Stepwell's own error.
A traceback, a crash, a hang or reaching the cap is a fault, and makes the exit status 1.
"""

import argparse
import faulthandler
import importlib
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

MEMORY_CAP = 4 << 30  # of address space
HANG_SECONDS = 60  # of processor time, for one case


def run_cases(target, progress, stop, seconds):
    """In a child process, which a crash or a hang ends. `progress` tells the parent how far."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    while progress[0] < stop and time.process_time() < seconds:
        signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
        case = target.make(random.Random(progress[0]))
        try:
            progress[1] += target.attempt(case)
        except Exception:
            progress[2] += 1
            print(f"FAULT {progress[0]}\n{case!s:.3000}\n{traceback.format_exc(-6):.6000}")
        progress[0] += 1


def fuzz(target, first, stop, seconds):
    """Returns the number of cases, how many were accepted, and how many were faults."""
    context = multiprocessing.get_context("fork")
    progress = context.RawArray("q", [first, 0, 0])
    while progress[0] < stop and (left := seconds - sum(os.times()[2:4])) > 0.1:
        child = context.Process(target=run_cases, args=(target, progress, stop, left))
        child.start()
        child.join()
        if child.exitcode:
            how = "hang" if child.exitcode == -signal.SIGPROF else f"crash ({child.exitcode})"
            print(f"FAULT {progress[0]}\n{target.make(random.Random(progress[0]))!s:.3000}\n{how}")
            progress[0] += 1
            progress[2] += 1
    return progress[0] - first, progress[1], progress[2]


def main():
    cli = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    cli.add_argument("target", choices=["parser", "config", "frontend"])
    cli.add_argument("--minutes", type=float, default=10, help="processor time to spend")
    cli.add_argument("--first", type=int, default=0, help="the number of the first case")
    cli.add_argument("--cases", type=int, default=2**62, help="stop after this many")
    options = cli.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    os.environ |= {"STEPWELL_CACHE": "0", "OPENBLAS_NUM_THREADS": "1"}
    target = importlib.import_module(f"damaged_{options.target}")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        tempfile.tempdir = scratch
        stop = options.first + options.cases
        cases, accepted, faults = fuzz(target, options.first, stop, options.minutes * 60)
        os.chdir(Path(__file__).anchor)
    seconds = sum(os.times()[2:4])
    print(f"{cases} cases in {seconds:.0f} s: {accepted} accepted, {faults} faults")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
