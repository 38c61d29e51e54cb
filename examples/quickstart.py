"""Compile a layer norm followed by GELU, check it against NumPy, and time both."""

import math
import time
import timeit

import numpy as np

import stepwell


def gelu(x):
    return 0.5 * x * (1.0 + np.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * x * x * x)))


@stepwell.jit
def norm_and_activate(x, gain, bias):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return gelu(centred / np.sqrt(variance + 1e-5) * gain + bias)


def best_time(function, args):
    return min(timeit.repeat(lambda: function(*args), number=1, repeat=20))


def main():
    rng = np.random.default_rng(0)
    args = [rng.standard_normal(shape, dtype=np.float32) for shape in ((4096, 512), 512, 512)]
    plain = norm_and_activate.__wrapped__

    start = time.perf_counter()
    result = norm_and_activate(*args)
    first_call = time.perf_counter() - start
    np.testing.assert_allclose(result, plain(*args), rtol=1e-4, atol=1e-5, strict=True)

    theirs, ours = best_time(plain, args), best_time(norm_and_activate, args)
    print(f"layer norm and GELU on {result.shape} {result.dtype}: the answers agree")
    print(f"NumPy     {theirs * 1e3:8.2f} ms")
    print(f"Stepwell  {ours * 1e3:8.2f} ms  ({theirs / ours:.1f}x)")
    print(f"compiling {(first_call - ours) * 1e3:8.2f} ms, once")


if __name__ == "__main__":
    main()
