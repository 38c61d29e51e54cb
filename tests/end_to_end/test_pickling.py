"""Compiled functions in other processes: pickle, cloudpickle, multiprocessing and Dask."""

import ast
import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import stepwell
from stepwell_numpy.snippets import function_from

X = np.arange(4.0)


@stepwell.jit(fastmath=True)
def decorated(x):
    return x + 1


def plain(x):
    return x + 2


class Model:
    def __init__(self):
        self.weights = X * 2

    @stepwell.jit
    def apply(self, x):
        return x * self.weights


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_what_has_a_name_travels_by_it(pickler):
    def travelled(thing):
        return pickle.loads(pickler.dumps(thing))

    assert travelled(decorated) is decorated is copy.deepcopy(decorated)
    assert travelled(Model().apply)(X).tolist() == [0, 2, 8, 18]
    first, second = (travelled(stepwell.jit(plain, backend="interp")) for _ in range(2))
    assert first is second and first.compiler.settings.backend == "interp"
    assert travelled(stepwell.jit(plain)) is not first


def test_a_copy_has_the_state_of_the_moment_that_it_was_sent():
    function = function_from("x", "return helper(x) * GAIN", GAIN=2, helper=lambda x: x + 1)
    jitted = stepwell.jit(function)
    sent = [cloudpickle.dumps(jitted) for _ in range(2)]
    for change in ({"GAIN": 3}, {"helper": lambda x: x + 2}):
        function.__globals__.update(change)
        sent.append(cloudpickle.dumps(jitted))
    copies = list(map(pickle.loads, sent))
    assert [each(1) for each in copies] == [4, 4, 6, 9]
    assert copies[0] is copies[1] and copies[0].compile_count == 1


def test_copies_share_no_array_but_still_compile_once(monkeypatch):
    def add(amount):
        counts[0] += amount
        return counts[0]

    monkeypatch.setenv("STEPWELL_CACHE_DIR", os.devnull)
    counts = np.zeros(1)
    sent = cloudpickle.dumps(stepwell.jit(add, cache=True))
    copies = [pickle.loads(sent) for _ in range(3)]
    assert [each(5) for each in copies] == [5, 5, 5]
    assert [each.cache_hits for each in copies] == [0, 1, 1]


MAIN = """
import multiprocessing, os, sys
import cloudpickle
import numpy as np
import stepwell

def halve(x):
    return x / 2 if x.max() > 1 else x

@stepwell.jit
def settle(x):
    while x.max() > 1:
        x = halve(x)
    return x.sum()

def task(function):
    return function(np.arange(9.0)), function.compile_count

if __name__ == "__main__":
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(*{f"{total} {count}" for total, count in pool.map(task, [settle] * 4, 1)})
    with open("sent", "wb") as file:
        cloudpickle.dump(settle, file)
"""
RECEIVER = """
import pickle, cloudpickle, numpy as np
relayed = pickle.loads(cloudpickle.dumps(pickle.load(open("sent", "rb"))))
print(relayed.__qualname__, relayed(np.arange(9.0)))
"""


def printed(*arguments, **options):
    return subprocess.check_output([sys.executable, *arguments], text=True, timeout=600, **options)


def test_a_script_s_function_runs_in_workers_and_where_its_file_is_not(tmp_path):
    (tmp_path / "main.py").write_text(MAIN)
    assert printed("main.py", cwd=tmp_path) == "4.5 1\n" * 2
    (tmp_path / "main.py").unlink()
    assert printed("-c", RECEIVER, cwd=tmp_path) == "settle 4.5\n"


def test_the_dask_example_on_a_cluster_of_processes():
    env = os.environ | {"STEPWELL_CACHE": "1", "STEPWELL_CACHE_DIR": os.devnull}
    lines = printed(Path(__file__).parents[2] / "examples/dask_cluster.py", env=env).splitlines()
    assert lines[:2] == ["map_blocks agrees with NumPy", "map_overlap agrees with NumPy"]
    counts = np.array([ast.literal_eval(line.rpartition(": ")[2]) for line in lines[2:]])
    assert counts.shape == (2, 2, 2) and counts[..., 1].max() == 1
    assert counts[..., 0].max() <= 2  # a block from the network may be unaligned
