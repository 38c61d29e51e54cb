"""Time how long compiled code runs on after a signal, for each kind of long call."""

import argparse
import os
import signal
import time

import numpy as np

import stepwell

TRIES = 5


def counted_loop(n):
    x = 0.0
    for i in range(n):
        x = x * 0.5 + i
    return x


def while_loop(n):
    x = 0.5
    while n > 1 and x < 2:
        x = 3.9 * x * (1 - x)
    return x


def random_reads(n, links):
    at = 0
    for _ in range(n):
        at = links[at]
    return at


def time_steps(n, u):
    for _ in range(n):
        u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])


def one_kernel(n):
    return np.sin(np.arange(n)).sum()


def matrix_product(n, a):
    return a[:n] @ a


CALLS = {
    counted_loop: (),
    while_loop: (),
    random_reads: (np.random.default_rng(0).permutation(50_000_000),),
    time_steps: (np.zeros((2000, 2000)),),
    one_kernel: (),
    matrix_product: (np.ones((6000, 6000)),),
}


def delay(jitted, args, seconds):
    start = time.perf_counter()
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        jitted(2**50, *args)
    except KeyboardInterrupt:
        return time.perf_counter() - start - seconds
    raise AssertionError("the call was too short to interrupt")


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    print(f"STEPWELL_NUM_THREADS={os.environ.get('STEPWELL_NUM_THREADS', '')}")
    print("| Call | Longest delay (s) |\n|---|--:|")
    for function, args in CALLS.items():
        jitted = stepwell.jit(function)
        delay(jitted, args, 1.0)  # which compiles
        longest = max(delay(jitted, args, 0.11 + 0.021 * turn) for turn in range(TRIES))
        print(f"| `{function.__name__}` | {longest:.2f} |", flush=True)


if __name__ == "__main__":
    main()
