"""Signals reach long compiled code. A timer on processor time stands for the keyboard."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

import stepwell
from stepwell import Compiler, testing
from stepwell_llvm import polling
from stepwell_numpy.snippets import compiling, scheduled
from stepwell_numpy.testing import assert_matches

FOR_EVER = 2**60


@contextmanager
def signalled(handler, after=0.01, again=0.0):
    usual = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, after, again)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, usual)


def counting(n):
    x = 0.0
    for i in range(n):
        x = x * 0.5 + i
    return x


def waiting(n):
    x = 0.5
    while n > 1 and x < 2:
        x = 3.9 * x * (1 - x)
    return x


def stepping(n):
    x = np.linspace(0, 1, 100_000)
    for _ in range(n):
        x = np.cumsum(x) / 100_000
    return x


def iterating(n):
    """The loop may move inside the kernel, where it is a vector loop that no array bounds."""
    x = np.linspace(0, 1, 100_000)
    for _ in range(n):
        x = np.sin(x) + 1
    return x


def summing(n):
    return np.sin(np.arange(n % (2**50 + 1))).sum()


def uneven(n):
    """The last task is endless, so the caller may be left waiting for a worker."""
    out = np.zeros(4096)
    for i in range(4096):
        x = 0.5
        while n > 1 and i == 4095 and x < 2:
            x = 3.9 * x * (1 - x)
        out[i] = x
    return out


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("function", [counting, waiting, stepping, iterating, summing, uneven])
def test_each_kind_of_long_code_stops_and_runs_again(function, threads):
    jitted = scheduled(function, is_threaded=threads > 1, threads=threads)
    with compiling("careful"):
        jitted(1)
    with pytest.raises(KeyboardInterrupt), signalled(signal.default_int_handler, after=0.02):
        jitted(FOR_EVER)
    assert_matches(jitted, 1, tolerance=1e-12)


def test_a_handler_that_returns_lets_the_call_go_on_and_may_call_compiled_code():
    jitted, answers = stepwell.jit(waiting), []

    def handler(*_):
        answers.append(jitted(1))
        if len(answers) == 3:
            raise TimeoutError

    jitted(1)
    with pytest.raises(TimeoutError), signalled(handler, again=0.01):
        jitted(FOR_EVER)
    assert answers[:3] == [0.5] * 3


def test_a_call_on_another_thread_is_left_alone():
    def until_told(flag):
        while np.sort(flag)[0] == 0:
            for i in range(5_000_000):
                flag[1] += i * 0.0 + 1

    flag, jitted = np.array([1.0, 1.0]), stepwell.jit(until_told)
    other = stepwell.jit(waiting)
    jitted(flag), other(1)
    flag[0] = 0
    thread = threading.Thread(target=jitted, args=(flag,))
    thread.start()
    try:
        with pytest.raises(KeyboardInterrupt), signalled(signal.default_int_handler, after=0.05):
            other(FOR_EVER)
        assert thread.is_alive()
    finally:
        flag[0] = 1
        thread.join()


def test_a_loop_that_runs_in_stretches_misses_no_trip(monkeypatch):
    def strided(x, start, stop):
        total = 0
        for i in range(start, stop, 3):
            total = (total * 31 + i) % 1000003
        return total, (x * 2).max()

    monkeypatch.setattr(polling, "MOST_UNPOLLED_OPS", 100)
    jitted = scheduled(strided, threads=1)
    for count in [*range(40), 1000]:
        assert_matches(jitted, np.arange(1.0 + 97 * count), -7, count - 7)


def test_short_loops_and_vector_loops_have_no_poll():
    assert "stepwell_poll" not in stepwell.jit(lambda x: np.exp(x).sum(1)).code(np.ones((99, 99)))
    assert "stepwell_poll" in stepwell.jit(counting).code(5)


def test_unbounded_recursion_in_ir_is_a_recursion_error():
    depth = Compiler().compile(
        testing.parse("""swir 1 func @depth(%n: i64) {
          %zero = const [value=0] : i64
          %one = const [value=1] : i64
          %done = arith.compare(%n, %zero) [predicate="eq"]
          %found = if(%done) { yield %zero } {
            %less = arith.sub(%n, %one)
            %inner = call(%less) [callee="depth", results=[i64], pure=true]
            %more = arith.add(%inner, %one)
            yield %more
          }
          return %found
        }""")
    )
    with pytest.raises(RecursionError, match="MiB of stack"):
        depth(np.int64(-1))
    assert depth(np.int64(3000)) == 3000


SCRIPT = """
import numpy as np
import stepwell

@stepwell.jit
def spin(x, steps):
    for _ in range(steps):
        x = np.sin(x) + x.max()
    return x

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096

x = np.zeros(1 << 20)
spin(x, 3)
before = resident()
for _ in range(5):
    try:
        print(flush=True)
        spin(x, 2**60)
    except KeyboardInterrupt:
        pass
print(resident() - before < 2 * x.nbytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ctrl_c_leaks_nothing(tmp_path):
    (tmp_path / "spin.py").write_text(SCRIPT)
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import spin"
    command = [sys.executable, "-c", restore]  # a shell's background job ignores SIGINT
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as child:
        while (line := child.stdout.readline()) == "\n":
            time.sleep(0.05)
            child.send_signal(signal.SIGINT)
    assert line == "True\n"
