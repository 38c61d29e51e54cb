#!/usr/bin/env python3
"""Measure the machine's limits, and how near to its own limit each program runs.

    limits.py [--race race.json] [NAME...]

The limits come from bare loops in LLVM IR, which no phase of Stepwell has shaped. `NEEDS` says how
much of each a program takes, at the large size, if it keeps the steps that its source has. Each
program takes five turns with its limits, and the best of each counts. It needs Linux.
With `--race`, only the programs under 2x the best peer are shown.
"""

import argparse
import copy
import ctypes
import json
import os
import re
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import race

import stepwell
from stepwell_llvm.linker import Library
from stepwell_llvm.machine import host

TARGET = host().target
WIDTH = TARGET.vector_bytes
CHAINS = 12  # independent values, which hide any latency
SECONDS = 0.02  # of one measurement
CORES = sorted(os.sched_getaffinity(0))
POOL = ThreadPoolExecutor(TARGET.threads)


def loop(type, step, chains=1, streams=1):
    """A C function of two addresses and two counts: `rounds` times `trips` trips of a loop.

    `step` is IR on the type T that makes %newN from %oldN, for each chain N. %aN and %bN are the
    addresses of its own elements, and the chains go through that many parts of memory at once.
    """
    lines, run = [], chains // streams
    for n in range(chains):
        lines += [f"%part{n} = mul i64 %trips, {n // run * run}"]
        lines += [f"%run{n} = add i64 %part{n}, %first  %at{n} = add i64 %run{n}, {n % run}"]
        lines += [f"%{p}{n} = getelementptr {type}, ptr %{p}, i64 %at{n}" for p in "ab"]
        lines += [re.sub(r"\bT\b", type, step).replace("N", str(n))]
    each = [
        (
            f"%in{n} = load volatile {type}, ptr %a",
            f"%from{n} = phi {type} [%in{n}, %entry], [%new{n}, %again]",
            f"%old{n} = phi {type} [%from{n}, %round], [%new{n}, %trip]",
            f"store volatile {type} %new{n}, ptr %sink",
        )
        for n in range(chains)
    ]
    loads, rounds, trips, stores = ("\n".join(part) for part in zip(*each, strict=True))
    body = "\n".join(lines)
    text = f"""
    define void @run(ptr %a, ptr %b, i64 %rounds, i64 %trips) {{
    entry: %sink = alloca {type}  {loads}  br label %round
    round: %r = phi i64 [0, %entry], [%r1, %again]  {rounds}  br label %trip
    trip: %i = phi i64 [0, %round], [%i1, %trip]  {trips}
      %first = mul i64 %i, {run}  {body}
      %i1 = add i64 %i, 1  %more = icmp ult i64 %i1, %trips  br i1 %more, label %trip, label %again
    again: %r1 = add i64 %r, 1  %on = icmp ult i64 %r1, %rounds  br i1 %on, label %round, label %end
    end: {stores}  ret void }}"""
    library = Library(
        [host().object_code(f'target triple = "{host().triple}"' + text)], ["run"], {}
    )
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(library.addresses["run"])
    function.library, function.chains = library, chains
    return function


DOUBLES, FLOATS = f"<{WIDTH // 8} x double>", f"<{WIDTH // 4} x float>"
FMA = "%newN = call T @llvm.fma(T %oldN, T splat (E 0.5), T splat (E 1.0))"
STREAMS = {
    "read": "%xN = load volatile T, ptr %aN  %newN = fadd T %oldN, %xN",
    "update": "%newN = load volatile T, ptr %aN  store volatile T %newN, ptr %aN",
    "copy": "%newN = load volatile T, ptr %aN  store volatile T %newN, ptr %bN",
}
LOOPS = {
    **{(kind, n): loop(DOUBLES, step, 8, n) for kind, step in STREAMS.items() for n in (1, 4)},
    "fma f64": loop(DOUBLES, FMA.replace("E", "double"), CHAINS),
    "fma f32": loop(FLOATS, FMA.replace("E", "float"), CHAINS),
    "divide": loop(DOUBLES, "%newN = fdiv T splat (double 3.0), %oldN", CHAINS),
    "root and divide": loop(
        DOUBLES,
        "%xN = call T @llvm.sqrt(T %oldN)  %newN = fdiv T splat (double 3.0), %xN",
        CHAINS,
    ),
    "integer chain": loop("i64", "%xN = xor T %oldN, %i  %newN = sub T %trips, %xN"),
    "divide chain": loop(
        "double",
        "%xN = call T @llvm.fma(T %oldN, T 0.25, T 1.0)  %yN = fsub T 9.0, %xN"
        "  %newN = fdiv T %yN, 7.0",
    ),
    "scatter": loop(
        "i64",
        """%newN = load T, ptr %aN  %pN = getelementptr T, ptr %b, T %newN
        %nN = load T, ptr %pN  %mN = add T %nN, 1  store T %mN, ptr %pN
        %qN = getelementptr T, ptr %pN, T 1024
        %xN = load double, ptr %qN  %yN = fadd double %xN, 1.0  store double %yN, ptr %qN""",
    ),
    "gather": loop(
        "i64",
        "%kN = load T, ptr %aN  %pN = getelementptr T, ptr %b, T %kN"
        "  %xN = load T, ptr %pN  %newN = add T %oldN, %xN",
        4,
    ),
}


def aligned(values):
    room = np.empty(values.nbytes + 4096, np.uint8)
    array = room[-room.ctypes.data % 4096 :][: values.nbytes].view(values.dtype)
    array[:] = values
    return array


def seconds_for(kind, arrays, trips):
    """The time of one round, with a thread on each pair of arrays."""

    def run(core, pair, rounds):
        os.sched_setaffinity(0, [core])  # of this thread alone
        together.wait()
        start = time.perf_counter()
        LOOPS[kind](*(array.ctypes.data for array in pair), rounds, trips)
        return (time.perf_counter() - start) / rounds

    def on_all(rounds):
        return max(POOL.map(run, CORES, arrays, [rounds] * len(arrays)))

    together = threading.Barrier(len(arrays))
    return on_all(max(int(SECONDS / on_all(2)), 2))


def stream(kind, size, passes=1):
    """Reading, updating or copying `size` bytes, on all threads."""
    count = int(size) // TARGET.threads // 8
    arrays = [[aligned(np.ones(count)) for _ in "ab"] for _ in range(TARGET.threads)]
    return (
        f"{kind} bandwidth",
        lambda: (
            passes * min(seconds_for((kind, streams), arrays, count // WIDTH) for streams in (1, 4))
        ),
    )


def arithmetic(kind, count, threads=TARGET.threads):
    """`count` elements through a loop that touches no memory."""
    arrays = [[aligned(np.full(64, 1.1, "f4" if "f32" in kind else "f8"))] * 2] * threads
    lanes = 1 if "chain" in kind else WIDTH // arrays[0][0].itemsize
    per_round = 10_000 * lanes * LOOPS[kind].chains * threads
    return kind, lambda: count / per_round * seconds_for(kind, arrays, 10_000)


def lookups(kind, keys, size, threads):
    """Following each of the keys into a table."""
    arrays = [
        (part.astype("i8"), np.zeros(size, "i8") + 1) for part in np.array_split(keys, threads)
    ]
    return kind, lambda: seconds_for(kind, arrays, len(keys) // threads // LOOPS[kind].chains)


def in_numpy(name, function, *args):
    return name, lambda: median_time(function, args)


def histogram_needs(x, values, low, high, bins):
    keys = ((x[(x >= low) & (x < high)] - low) / (high - low) * bins).astype(int)
    return [stream("read", x.nbytes), lookups("scatter", keys, 2048, threads=1)]


def bilinear_needs(image, x, y):
    height, width = image.shape
    corner = np.clip(y, 0, height - 2).astype(int) * width + np.clip(x, 0, width - 2).astype(int)
    keys = np.add.outer(corner, [0, 1, width, width + 1]).ravel()
    return [stream("read", x.nbytes * 2), lookups("gather", keys, image.size, TARGET.threads)]


def iterations(a, b):
    """How many products the conjugate gradients take."""
    products = []

    class Counted(np.ndarray):
        def __matmul__(self, other):
            products.append(1)
            return a @ other

    PROGRAMS["conjugate_gradient"][1](a.view(Counted), b)
    return len(products)


def pressure_needs(*args):
    sweeps, size = PROGRAMS["pressure_poisson"][1](*copy.deepcopy(args)), args[0].size
    return [arithmetic("divide", sweeps * size, threads=1)]


def attention_needs(x, *weights_and_heads):
    _, length, width = x.shape
    return [arithmetic("fma f32", x.size * (4 * width + 2 * length))]


def conv2d_needs(images, kernel, bias):
    (batch, height, width, _), (rows, columns, *_) = images.shape, kernel.shape
    return [
        arithmetic("fma f32", batch * (height - rows + 1) * (width - columns + 1) * kernel.size)
    ]


NEEDS = {
    "adam_step": lambda p, *_: [stream("update", 3 * p.nbytes), stream("read", p.nbytes)],
    "softmax": lambda x: [stream("copy", x.nbytes)],
    "layer_norm": lambda x, *_: [stream("copy", x.nbytes)],
    "logsumexp": lambda x: [stream("read", x.nbytes, passes=2)],
    "standardise": lambda x: [stream("read", x.nbytes), stream("copy", x.nbytes)],
    "describe": lambda x: [stream("read", x.nbytes)],
    "heat_2d": lambda u, alpha, steps: [stream("update", u.nbytes, steps)],
    "wave_3d": lambda u, *rest: [stream("copy", 2 * u.nbytes, rest[-1])],
    "gray_scott": lambda u, v, steps: [stream("copy", 2 * u.nbytes, steps)],
    "game_of_life": lambda board, steps: [stream("copy", board.nbytes, 2 * steps)],
    "sobel": lambda image: [stream("copy", image.nbytes)],
    "pressure_poisson": pressure_needs,
    "matmul": lambda a, b: [arithmetic("fma f64", len(a) * b.size)],
    "mlp": lambda x, *rest: [arithmetic("fma f32", len(x) * sum(w.size for w in rest[::2]))],
    "attention": attention_needs,
    "conv2d": conv2d_needs,
    "conjugate_gradient": lambda a, b: [stream("read", a.nbytes, iterations(a, b))],
    "batched_4x4": lambda view, a, b: [stream("read", a.nbytes), stream("copy", a.nbytes)],
    "cholesky": lambda a: [arithmetic("divide chain", a.size // 2, threads=1)],
    "lu": lambda a: [stream("update", a.nbytes // 2, len(a) * 2 / 3)],
    "gram_schmidt": lambda a: [stream("read", a.nbytes, a.shape[1] / 2 * TARGET.threads)],
    "thomas": lambda a, *_: [
        stream("read", 2 * a.nbytes),
        stream("copy", 2 * a.nbytes),
        stream("read", a.nbytes),
        stream("update", a.nbytes),
    ],
    "floyd_warshall": lambda a: [stream("update", a.nbytes, len(a))],
    "edit_distance": lambda a, b: [arithmetic("integer chain", len(a) * len(b), threads=1)],
    "crc32": lambda data: [arithmetic("integer chain", 8 * len(data), threads=1)],
    "nbody": lambda x, v, m, dt, steps: [arithmetic("root and divide", steps * len(m) ** 2)],
    "csr_matvec": lambda data, keys, starts, x: [
        stream("read", data.nbytes),
        lookups("gather", keys, len(x), TARGET.threads),
    ],
    "bilinear": bilinear_needs,
    "histogram": histogram_needs,
    "lorenz_fit": lambda x: [in_numpy("NumPy's sort", np.sort, x)],
}
"""From a program's arguments, the loops whose times add up to its limit."""


def median_time(function, args):
    times, stop = [], time.perf_counter() + 3 * SECONDS
    while len(times) < 3 or time.perf_counter() < stop:
        times.append(race.seconds_of(function, args))
    return statistics.median(times)


def row(name):
    _, function, make_args = PROGRAMS[name]
    args, compiled = make_args("large"), stepwell.jit(function)
    kinds, loops = zip(*NEEDS[name](*args), strict=True)
    turns = [(median_time(compiled, args), sum(each() for each in loops)) for _ in range(5)]
    ours, limit = map(min, zip(*turns, strict=True))
    kinds = ", ".join(dict.fromkeys(kinds))
    return f"| {name} | {kinds} | {limit * 1e3:.2f} | {ours * 1e3:.2f} | {ours / limit:.2f} |"


sys.path.insert(0, str(Path(__file__).with_name("programs")))
PROGRAMS = __import__("numpy_programs").PROGRAMS


def main():
    cli = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    cli.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NEEDS)}")
    cli.add_argument("--race", type=Path, help="what `race.py --json` wrote")
    options = cli.parse_args()
    if unknown := [name for name in options.names if name not in NEEDS]:
        cli.error(f"there is no limit for {unknown[0]!r}")
    table = json.loads(options.race.read_text()) if options.race else {}
    print("| Program | Limit | Its time (ms) | Stepwell (ms) | Ratio |\n|---|---|--:|--:|--:|")
    for name in options.names or NEEDS:
        if (race.lead(table.get(name, {})) or 0) < 2:
            print(row(name), flush=True)


if __name__ == "__main__":
    main()
