import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from stepwell import Compiler, ConfigError, testing
from stepwell_llvm.cores import thread_count

# Each task adds its number to its own cell by way of the heap, unless it is the one that fails.
COUNTING = """swir 1
func @f(%p: ptr<i64>, %n: i64, %bad: i64) [takes=[["int64", [?]], ["int64", ?]]] {
  affine.parallel(%n) { |%i: i64|
    %spare = mem.alloc(%n) : ptr<i64>
    mem.store(%spare, %i)
    %good = arith.compare(%i, %bad) [predicate="ne"]
    check(%good, %i) [error="ValueError", message="task {}"]
    %at = mem.lea(%p, %i)
    %old = mem.load(%at) : i64
    %own = mem.load(%spare) : i64
    %new = arith.add(%old, %own)
    mem.store(%at, %new)
    mem.free(%spare)
  }
}"""

# Each task waits, for a bounded time, until all have started, and notes its thread.
MEETING = """swir 1
func @f(%p: ptr<i64>, %n: i64, %counter: i64) [takes=[["int64", [?]], ["int64", ?]]] {
  %one = const [value=1] : i64
  %nap = const [value=1000] : i32
  %patience = const [value=20000] : i64
  affine.parallel(%n) { |%i: i64|
    %_ = llvm.atomic(%counter, %one) [operation="add"]
    %left = loop(%patience) { |%naps: i64|
      extern(%nap) [symbol="usleep"]
      %started = llvm.peek(%counter) [atomic=true] : i64
      %early = arith.compare(%started, %n) [predicate="lt"]
      %patient = arith.compare(%naps, %one) [predicate="gt"]
      %again = arith.and(%early, %patient)
      %fewer = arith.sub(%naps, %one)
      yield %again, %fewer
    }
    %thread = extern [symbol="pthread_self", results=[i64]]
    %at = mem.lea(%p, %i)
    mem.store(%at, %thread)
  }
}"""
NONE = np.int64(-1)


def compiled(text):
    return Compiler().compile(testing.parse(text))


@pytest.fixture(scope="module")
def counting():
    return compiled(COUNTING)


def assert_counts(counting, size, rounds):
    cells = np.zeros(size, np.int64)
    for _ in range(rounds):
        counting(cells, NONE)
    testing.assert_same(np.arange(size) * rounds, cells)


@pytest.mark.parametrize("size", [0, 1, 2, 3, 1000])
def test_each_task_runs_once(counting, size):
    assert_counts(counting, size, 100)


def test_sleeping_workers_wake(counting):
    for _ in range(5):
        time.sleep(0.01)
        assert_counts(counting, 64, 1)


@pytest.mark.parametrize("bad", [0, 31, 63])
def test_a_task_that_fails_fails_the_call_and_no_later_one(counting, bad):
    with pytest.raises(ValueError, match=f"^task {bad}$"):
        counting(np.zeros(64, np.int64), np.int64(bad))
    assert_counts(counting, 64, 1)


def test_parallel_loops_nest():
    function = compiled("""swir 1 func @f(%n: i64, %counter: i64) {
      affine.parallel(%n) { |%i: i64|
        affine.parallel(%n) { |%j: i64| %_ = llvm.atomic(%counter, %j) [operation="add"] }
      }
    }""")
    counter = np.zeros(1, np.int64)
    function(np.int64(10), np.int64(counter.ctypes.data))
    assert counter[0] == 450


def test_python_threads_share_the_pool(counting):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda size: assert_counts(counting, size, 200), range(60, 68)))


def test_python_threads_compile_at_once():
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda size: assert_counts(compiled(COUNTING), size, 2), range(4)))


def test_the_gil_is_released():
    """The native code waits for a flag that Python sets only after it has seen the code start."""
    function = compiled("""swir 1 func @f(%started: i64, %flag: i64, %patience: i64) {
      %one = const [value=1] : i64
      %nap = const [value=1000] : i32
      llvm.poke(%started, %one) [release=true]
      %left = loop(%patience) { |%naps: i64|
        extern(%nap) [symbol="usleep"]
        %seen = llvm.peek(%flag) [atomic=true] : i64
        %unset = arith.compare(%seen, %one) [predicate="ne"]
        %patient = arith.compare(%naps, %one) [predicate="gt"]
        %again = arith.and(%unset, %patient)
        %fewer = arith.sub(%naps, %one)
        yield %again, %fewer
      }
      return %left
    }""")
    flags = np.zeros(2, np.int64)

    def answer():
        while not flags[0]:
            time.sleep(0.001)
        flags[1] = 1

    threading.Thread(target=answer, daemon=True).start()
    assert function(*np.array([flags.ctypes.data, flags.ctypes.data + 8, 20_000])) > 0


SCRIPT = """
import os, sys
import numpy as np
from stepwell import Compiler, testing

def team(tasks):
    threads, counter = np.zeros(tasks, np.int64), np.zeros(1, np.int64)
    counter += tasks - int(os.environ["STEPWELL_NUM_THREADS"])
    meeting(threads, np.int64(counter.ctypes.data))
    return len(set(threads))

meeting = Compiler().compile(testing.parse(sys.stdin.read()))
print(team(12), flush=True)
if child := os.fork():
    print(os.waitpid(child, 0)[1], team(12))
else:
    print(team(12))
"""


@pytest.mark.parametrize("count", ["1", "3"])
def test_the_environment_sets_the_team_which_a_forked_child_has_too(count):
    env = os.environ | {"STEPWELL_NUM_THREADS": count}
    command = [sys.executable, "-c", SCRIPT]
    out = subprocess.check_output(command, input=MEETING, text=True, env=env, timeout=120)
    assert out.split() == [count, count, "0", count]


CROWDED = """
cores, threads = os.sched_getaffinity(0), [int(each) for each in os.listdir("/proc/self/task")]
for thread in threads:
    os.sched_setaffinity(thread, {min(cores)})
print(team(12))
for thread in threads[1:]:
    os.sched_setaffinity(thread, cores)
print(team(12))
while any(os.sched_getaffinity(thread) != cores for thread in threads[1:]):
    os.sched_yield()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only there do workers change cores")
def test_workers_on_their_callers_core_work_and_end_up_unpinned():
    env = os.environ | {"STEPWELL_NUM_THREADS": "3"}
    command = [sys.executable, "-c", SCRIPT.partition("if child")[0] + CROWDED]
    out = subprocess.check_output(command, input=MEETING, text=True, env=env, timeout=120)
    assert out.split() == ["3"] * 3


@pytest.mark.parametrize("given", ["0", "-1", "two", "1.5", "100000"])
def test_a_bad_thread_count_is_refused(monkeypatch, given):
    monkeypatch.setenv("STEPWELL_NUM_THREADS", given)
    with pytest.raises(ConfigError, match="STEPWELL_NUM_THREADS must be from 1 to 1024"):
        thread_count()
