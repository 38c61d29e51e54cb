#!/usr/bin/env python3
"""Time plain matrix products beside NumPy's BLAS: square, skinny, transposed and by a vector.

Unset OPENBLAS_CORETYPE first if it is set, or NumPy may use slower kernels.
"""

import argparse
import itertools
import statistics
import time

import numpy as np
from families import seconds

import stepwell

TURNS = 3  # the best counts, as either side can have a slow second
SIZES = (16, 50, 128, 300, 1_000, 2_048)
FORMS = {
    "square": lambda n: ((n, n), (n, n), ""),
    "a.T @ b": lambda n: ((n, n), (n, n), "a"),
    "a @ b.T": lambda n: ((n, n), (n, n), "b"),
    "n x n by n x 16": lambda n: ((n, n), (n, 16), ""),
    "16 x n by n x n": lambda n: ((16, n), (n, n), ""),
    "n x 16 by 16 x n": lambda n: ((n, 16), (16, n), ""),
    "16 x n by n x 16": lambda n: ((16, n), (n, 16), ""),
    "matrix by vector": lambda n: ((n, n), (n,), ""),
    "vector by matrix": lambda n: ((n,), (n, n), ""),
}


def product(a, b):
    return a @ b


def cases():
    rng = np.random.default_rng(0)
    for (name, form), dtype, n in itertools.product(FORMS.items(), ("f4", "f8"), SIZES):
        *shapes, turned = form(n)
        a, b = (rng.standard_normal(shape).astype(dtype) for shape in shapes)
        args = (a.T if turned == "a" else a, b.T if turned == "b" else b)
        jitted = stepwell.jit(product)
        np.testing.assert_allclose(jitted(*args), product(*args), atol=1e-2)
        yield (name, dtype), jitted, args


def report(compiled):
    # OpenBLAS's threads spin for a while after each call, so each side runs all its cases in turn.
    theirs, ours = [], []
    for _ in range(TURNS):
        theirs.append([seconds(product, args, 0.02) for _, _, args in compiled])
        time.sleep(0.5)
        ours.append([seconds(jitted, args, 0.02) for _, jitted, args in compiled])
    ratios = list(np.min(theirs, axis=0) / np.min(ours, axis=0))
    print("| Product | dtype | " + " | ".join(map(str, SIZES)) + " |")
    print("|---|---|" + "--:|" * len(SIZES))
    for at in range(0, len(ratios), len(SIZES)):
        cells = [*compiled[at][0], *(f"{ratio:.2f}" for ratio in ratios[at : at + len(SIZES)])]
        print(f"| {' | '.join(cells)} |")
    print(f"\ngeomean {statistics.geometric_mean(ratios):.2f}x NumPy, worst {min(ratios):.2f}x")


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    report(list(cases()))
