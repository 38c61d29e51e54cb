#!/usr/bin/env python3
"""Time each family of NumPy functions alone, beside NumPy, on each dtype, layout and size.

    families.py [--dtypes f8,f4] [--layouts C,F,strided] [--sizes small,large] [NAME...]

Prints how many times as fast as NumPy each function is, with the slowest of its cases. `a` and `b`
are matrices, and `v` is as many elements in one axis. A case that NumPy refuses is left out.
"""

import argparse
import itertools
import statistics
import time
import warnings

import numpy as np

import stepwell

SHAPES = {"small": (23, 41), "large": (701, 1_003)}
DTYPES = "f8,f4,f2,i8,i4,i2,i1,u8,u4,u2,u1,?,c16,c8"


def assign(target, key, value):
    target[key] = value


FAMILIES = {
    "zeros_like": lambda a: np.zeros_like(a),
    "full_like": lambda a: np.full_like(a, 1),
    "arange": lambda v: np.arange(len(v)),
    "linspace": lambda v: np.linspace(0, 1, len(v)),
    "eye": lambda a: np.eye(len(a), dtype=a.dtype),
    "meshgrid": lambda a: np.meshgrid(a[0], a[:, 0]),
    "copy": lambda a: a.copy(),
    "astype": lambda a: a.astype(np.float32),
    "add": lambda a, b: a + b,
    "add_in_place": lambda a, b: np.add(a, b, out=a),
    "add_row": lambda a, b: a + b[0],
    "add_where": lambda a, b: np.add(a, b, out=a, where=b > 2),
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "floor_divide": lambda a, b: a // b,
    "divide_by_7": lambda a: a // 7,
    "remainder": lambda a, b: a % b,
    "power": lambda a, b: a**b,
    "compare": lambda a, b: a < b,
    "maximum": lambda a, b: np.maximum(a, b),
    "shift": lambda a, b: a >> b,
    "gcd": lambda a, b: np.gcd(a, b),
    "abs": lambda a: np.abs(a),
    "sqrt": lambda a: np.sqrt(a),
    "exp": lambda a: np.exp(a),
    "log": lambda a: np.log(a),
    "sin": lambda a: np.sin(a),
    "tanh": lambda a: np.tanh(a),
    "arctan2": lambda a, b: np.arctan2(a, b),
    "isnan": lambda a: np.isnan(a),
    "where": lambda a, b: np.where(a > 2, a, b),
    "clip": lambda a: np.clip(a, 2, 4),
    "select": lambda a, b: np.select([a > 4, b > 4], [a, b]),
    "round": lambda a: np.round(a, 1),
    "ufunc_outer": lambda a: np.subtract.outer(a[0], a[:, 0]),
    "sum": lambda a: a.sum(),
    "sum_rows": lambda a: a.sum(axis=1),
    "sum_columns": lambda a: a.sum(axis=0),
    "prod": lambda a: a.prod(axis=1),
    "max": lambda a: a.max(),
    "max_rows": lambda a: a.max(axis=1),
    "max_columns": lambda a: a.max(axis=0),
    "argmax": lambda a: a.argmax(),
    "argmax_rows": lambda a: a.argmax(axis=1),
    "argmax_columns": lambda a: a.argmax(axis=0),
    "mean": lambda a: a.mean(),
    "std_columns": lambda a: a.std(axis=0),
    "nanmean": lambda a: np.nanmean(a, axis=1),
    "any": lambda a: a.any(),
    "all": lambda a: a.all(),
    "count_nonzero": lambda a: np.count_nonzero(a),
    "norm": lambda a: np.linalg.norm(a),
    "cumsum": lambda v: np.cumsum(v),
    "cumsum_rows": lambda a: np.cumsum(a, axis=1),
    "cumsum_columns": lambda a: np.cumsum(a, axis=0),
    "running_max": lambda v: np.maximum.accumulate(v),
    "matmul": lambda a, b: a[:100] @ b[:100].T,
    "matvec": lambda a, b: a @ b[0],
    "vecmat": lambda a, b: b[:, 0] @ a,
    "dot": lambda v: v @ v,
    "outer": lambda a: np.outer(a[0], a[:, 0]),
    "cross": lambda v: np.cross(v[:900].reshape(-1, 3), v[3:903].reshape(-1, 3)),
    "einsum": lambda a, b: np.einsum("ij,ij->i", a, b),
    "trace": lambda a: np.trace(a),
    "convolve": lambda v: np.convolve(v, v[:25], "same"),
    "ravel": lambda a: a.T.flatten(),
    "flip": lambda a: np.flip(a).copy(),
    "roll": lambda a: np.roll(a, 3, axis=1),
    "tile": lambda a: np.tile(a, (1, 2)),
    "repeat": lambda a: np.repeat(a, 3, axis=1),
    "pad": lambda a: np.pad(a, 2),
    "pad_reflect": lambda a: np.pad(a, 2, mode="reflect"),
    "concatenate": lambda a, b: np.concatenate([a, b]),
    "hstack": lambda a, b: np.hstack([a, b]),
    "stack_last": lambda a, b: np.stack([a, b, a], axis=-1),
    "diff": lambda a: np.diff(a),
    "diag": lambda a: np.diag(a[0]),
    "triu": lambda a: np.triu(a),
    "windows": lambda v: np.lib.stride_tricks.sliding_window_view(v, 9).max(axis=1),
    "take_rows": lambda a, rows: a[rows],
    "take_columns": lambda a, rows: a[:, rows],
    "gather": lambda v, at: v[at],
    "scatter": lambda v, at: assign(v, at, 1),
    "add_at": lambda v, at: np.add.at(v, at, v[0]),
    "take_along": lambda a, rows: np.take_along_axis(a, rows[:, None] % len(a[0]), axis=1),
    "mask_read": lambda a: a[a > 2],
    "mask_write": lambda a, b: assign(a, b > 2, 1),
    "nonzero": lambda a: np.nonzero(a > 2),
    "bincount": lambda at: np.bincount(at % 1000),
    "view": lambda a: a.T[1:],
    "sort": lambda v: np.sort(v),
    "median": lambda a: np.median(a, axis=1),
    "fft": lambda a: np.fft.fft(a[:, :32]),
}


def arguments(function, dtype, layout, shape):
    rng = np.random.default_rng(0)

    def array(*extents):
        data = rng.uniform(1, 6, extents) if dtype != "?" else rng.random(extents) < 0.5
        data = (data + 1j * data[::-1] if np.dtype(dtype).kind == "c" else data).astype(dtype)
        if layout == "strided":
            return np.repeat(data, 2, axis=-1)[..., ::2]
        return np.asarray(data, order=layout)

    count = shape[0] * shape[1]
    makers = {
        "v": lambda: array(count),
        "at": lambda: rng.integers(0, count, count),
        "rows": lambda: rng.integers(0, shape[0], shape[0]),
    }
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    return [makers[name]() if name in makers else array(*shape) for name in names]


def seconds(function, args, budget=0.004):
    """The best of several batches of calls."""
    start = time.perf_counter()
    function(*args)
    once = time.perf_counter() - start
    calls, best = max(int(budget / 8 / once), 1), once
    for _ in range(min(max(int(budget / (calls * once)), 3), 8)):
        start = time.perf_counter()
        for _ in range(calls):
            function(*args)
        best = min(best, (time.perf_counter() - start) / calls)
    return best


def compiled_cases(function, options):
    for case in itertools.product(options.dtypes, options.layouts, options.sizes):
        args = arguments(function, *case[:2], SHAPES[case[2]])
        try:
            function(*args)
        except (TypeError, ValueError, OverflowError):
            continue
        jitted = stepwell.jit(function)
        try:
            jitted(*args)
        except stepwell.CompileError as error:
            print(f"  {' '.join(case)}: {error.cause}")
            continue
        yield case, jitted, args


def report(name, function, cases):
    ratios = {case: seconds(function, args) / seconds(jitted, args) for case, jitted, args in cases}
    slow = sorted((ratio, case) for case, ratio in ratios.items() if ratio < 0.9)
    worst = ", ".join(f"{' '.join(case)} {ratio:.2f}" for ratio, case in slow[:4])
    mean = statistics.geometric_mean(ratios.values()) if ratios else float("nan")
    print(f"{name:16}{mean:7.2f}x  {len(slow):2} of {len(ratios)} under 0.9x  {worst}", flush=True)
    return list(ratios.values())


def command_line():
    cli = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    cli.add_argument("names", nargs="*", metavar="NAME")
    defaults = {"dtypes": DTYPES, "layouts": "C,F,strided", "sizes": ",".join(SHAPES)}
    for name, default in defaults.items():
        cli.add_argument(f"--{name}", default=default, type=lambda text: text.split(","))
    return cli.parse_args()


def summarize(ratios):
    slow = sum(ratio < 0.9 for ratio in ratios)
    mean = statistics.geometric_mean(ratios)
    print(f"\n{len(ratios)} cases: geomean {mean:.2f}x NumPy, {slow} under 0.9x")


def main():
    options, ratios = command_line(), []
    warnings.simplefilter("ignore")
    for name in options.names or FAMILIES:
        ratios += report(name, FAMILIES[name], compiled_cases(FAMILIES[name], options))
    summarize(ratios)


if __name__ == "__main__":
    main()
