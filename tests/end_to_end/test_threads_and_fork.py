"""Compiled functions among Python's threads, across a fork, and as the process ends."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stepwell
from stepwell_numpy.snippets import scheduled

X = np.linspace(0, 1, 1 << 16)


def smooth(x, steps):
    for _ in range(steps):
        x = np.sqrt(x + 1)
    return x


def test_sixteen_threads_compile_and_call():
    shared, barrier = scheduled(smooth, is_threaded=True, threads=4), threading.Barrier(16)

    def work(number):
        own = stepwell.jit(lambda x: x[number:].max() + number)
        barrier.wait()
        for turn in range(20):
            x = X[: 5000 + number + turn].astype(["f4", "f8"][number % 2])
            np.testing.assert_array_equal(shared(x, 3), smooth(x, 3), strict=True)
            assert own(X) == 1 + number
        return own.compile_count

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(work, range(16))) == [1] * 16
    assert shared.compile_count <= 6


def test_a_captured_array_outlives_its_name_during_a_call():
    def total(steps):
        found = 0.0
        for step in range(steps):
            found += (weights * step).sum()
        return found

    weights, jitted = np.ones(5 << 20), stepwell.jit(total)  # so large that freeing unmaps it
    jitted(1)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(jitted, 20)
        while not running.done():
            weights = np.ones(5 << 20)
        assert running.result() == 190 * weights.size


def in_a_child(action):
    child = multiprocessing.get_context("fork").Process(target=action)
    child.start()
    child.join(300)
    child.kill()
    assert child.exitcode == 0


def test_a_child_forked_after_or_during_a_threaded_call_or_a_compile():
    jitted, stop = scheduled(smooth, is_threaded=True, threads=4), threading.Event()

    def check():
        np.testing.assert_array_equal(jitted(X, 3), smooth(X, 3))
        assert stepwell.jit(lambda x: x + 1)(1) == 2

    def until_stopped(action):
        while not stop.is_set():
            action()

    check()
    in_a_child(check)
    with ThreadPoolExecutor(2) as threads:
        actions = [lambda: jitted(X, 200), lambda: stepwell.jit(lambda x: -x)(1)]
        others = [threads.submit(until_stopped, action) for action in actions]
        try:
            for _ in range(5):
                time.sleep(0.01)
                in_a_child(check)
        finally:
            stop.set()
        assert [other.result() for other in others] == [None, None]


ENDING = """
import os, threading, time
import numpy as np
import stepwell

@stepwell.jit
def spin(x, steps):
    for _ in range(steps):
        x[...] = np.sin(x) ** 2 + x.max() % 1

def others():
    tasks = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
    return [open(f"/proc/self/task/{task}/stat").read().split()[2] for task in tasks]

x = np.zeros(1 << 20)
spin(x, 2)
deadline = time.monotonic() + 200
while time.monotonic() < deadline and others() != ["S", "S"]:
    time.sleep(0.05)
print(*others())
x[0] = -1
threading.Thread(target=spin, args=(x, 2**62), daemon=True).start()
while x[0] < 0:
    time.sleep(0.01)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_idle_workers_sleep_and_busy_ones_do_not_hold_up_exit(tmp_path):
    (tmp_path / "ending.py").write_text(ENDING)
    env = os.environ | {"STEPWELL_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, tmp_path / "ending.py"]
    assert subprocess.check_output(command, env=env, text=True, timeout=400) == "S S\n"
