"""Time calls on tiny arrays, in each common form, beside Numba where it is installed and can."""

import argparse
import importlib.util
import timeit

import numpy as np

import stepwell

WEIGHTS = np.ones(4)


def total(x):
    return x.sum()


def doubled(x):
    return x * 2


def scaled(x, factor=2.0):
    return x.sum() * factor


def named(x, *, factor=2.0):
    return x.sum() * factor


def weighted(x):
    return x[0] * WEIGHTS[0]


def paired(pair):
    return pair[0][0] + pair[1][0]


def helped(x):
    return np.sqrt(total(x))


def tail(x):
    return x[1:]


def both(x):
    return [x[0], x[1]]


def ordered(x):
    return np.sort(x)


CALLS = {
    "one array": (total, "f(x)"),
    "run-time extents": (total, "f(x)"),
    "an array result": (doubled, "f(x)"),
    "a helper": (helped, "f(x)"),
    "a keyword": (scaled, "f(x, factor=3.0)"),
    "a default": (scaled, "f(x)"),
    "a keyword-only default": (named, "f(x)"),
    "a strided array": (total, "f(strided)"),
    "a captured array": (weighted, "f(x)"),
    "a tuple of arrays": (paired, "f(pair)"),
    "a view as the result": (tail, "f(x)"),
    "a list as the result": (both, "f(x)"),
    "a library call": (ordered, "f(x)"),
}


def nanoseconds(function, call, title):
    x = np.ones(4)
    names = {"f": function, "x": x, "strided": np.ones(8)[::2], "pair": (x, x + 1)}
    try:
        for size in (2, 3) if title == "run-time extents" else ():
            function(np.ones(size))
        eval(call, names)
    except Exception:
        if isinstance(function, stepwell.jitted.Jitted):
            raise
        return ""
    return f"{min(timeit.repeat(call, globals=names, number=20_000, repeat=7)) / 20_000 * 1e9:.0f}"


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    compilers = {"Stepwell": stepwell.jit}
    if importlib.util.find_spec("numba"):
        compilers["Numba"] = importlib.import_module("numba").njit
    print(f"| Call | {' | '.join(f'{name} (ns)' for name in compilers)} |")
    print("|---|" + "--:|" * len(compilers))
    for title, (function, call) in CALLS.items():
        cells = [nanoseconds(jit(function), call, title) for jit in compilers.values()]
        print(f"| {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
