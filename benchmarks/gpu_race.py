#!/usr/bin/env python3
"""Time the `cuda` backend beside CuPy, JAX and torch.compile, and against the device's bandwidth.

    gpu_race.py [--size small|large] [--who cupy,jax,torch,stepwell] [--markdown] [NAME...]

Arguments start on the device and results stay there. A time is that of one call, from Python until
the device is idle, and counts only if the answer is NumPy's. CuPy runs the NumPy source with `np`
bound to `cupy`; the others enter as in race.py. Exits 1 if stepwell fails or differs anywhere.
"""

import argparse
import importlib.util
import os
import statistics
import sys
import timeit
import types
from pathlib import Path

import numpy as np
import race

import stepwell
from stepwell_gpu import dlpack, testing

CONTENDERS = ("cupy", "jax", "torch", "stepwell")
KINDS = ("elementwise", "reduction", "stencil")
STREAMED_BYTES = {"small": 1 << 16, "large": 1 << 30}
STREAMS = {
    "scale": (lambda x, y: 2 * x, 2),
    "triad": (lambda x, y: x + 2 * y, 3),
    "sum": (lambda x, y: x.sum(), 1),
}
"""Each function, with the number of arrays that it reads or writes."""


def wait():
    with (device := testing.device()):
        device.synchronize(None)


def leaves(value):
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return race.leaves(value if dlpack.ordinal_of(value) is None else testing.to_host(value))


def with_cupy(function):
    import cupy

    names = {**function.__globals__, "np": cupy}
    for name, each in function.__globals__.items():
        if isinstance(each, types.FunctionType):
            names[name] = types.FunctionType(each.__code__, names, name, each.__defaults__)
    return names[function.__name__], cupy.array


def with_torch(function):
    import torch

    if race.has_loop(function):
        raise RuntimeError("not entered")
    compiled = torch.compile(torch.compiler.wrap_numpy(function))

    def call(*args):
        with torch.device("cuda"):
            return compiled(*args)

    return call, lambda array: torch.from_numpy(array).cuda()


def with_stepwell(function):
    """It gets CuPy's arrays if there are any, so that its time includes their exchange."""
    has_cupy = testing.BACKEND == "cuda" and importlib.util.find_spec("cupy")
    upload = __import__("cupy").array if has_cupy else testing.to_device
    return stepwell.jit(function, backend=testing.BACKEND), upload


def contender(who, name, original, args):
    if who == "jax":
        if __import__("jax").default_backend() != "gpu":
            raise RuntimeError("this JAX has no CUDA")
        return race.contender(who, name, original, args)
    function, upload = {"cupy": with_cupy, "torch": with_torch, "stepwell": with_stepwell}[who](
        original
    )

    def call(*given):
        result = function(*given)
        wait()
        return result

    def fresh():
        given = [upload(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
        wait()
        return given

    return call, fresh


def measure(name, who, size):
    try:
        return race.run_one(name, who, size, contender, leaves)
    except Exception as error:  # one peer's failure must not end the race
        return {"error": (str(error).strip().splitlines() or [repr(error)])[0][:160]}


def over_the_peers(table):
    def over_cupy(runs):
        return race.lead({who: runs[who] for who in ("cupy", "stepwell") if who in runs})

    for title, lead, target in (("CuPy", over_cupy, 2), ("the best peer", race.lead, 1)):
        if ratios := list(filter(None, map(lead, table.values()))):
            mean = statistics.geometric_mean(ratios)
            yield f"over {title}: geomean {mean:.2f}x on {len(ratios)} programs (target {target}x)"


def against_bandwidth(size):
    """The yardstick is the driver's own copy within the device."""
    device, (x, y) = testing.device(), (testing.to_device(np.ones(size // 4, "f4")) for _ in "xy")
    source, target = (dlpack.imported(array, device.stream).address for array in (x, y))

    def copy():
        with device:
            device.copy(target, source, size, device.stream)
            device.synchronize(device.stream)

    def rate(call, arrays):
        return arrays * size / statistics.median(timeit.repeat(call, number=1, repeat=21))

    yield f"copy: {(peak := rate(copy, 2)) / 1e9:.1f} GB/s"
    for name, (function, arrays) in STREAMS.items():
        compiled, _ = with_stepwell(function)
        found = rate(lambda compiled=compiled: compiled(x, y), arrays)
        yield f"{name}: {found / 1e9:.1f} GB/s, {found / peak:.0%} of that (target 80%)"


def main():
    cli = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    cli.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(KINDS)}")
    cli.add_argument("--size", default="large", choices=["small", "large"])
    cli.add_argument("--who", default=",".join(CONTENDERS), help="contenders, with commas between")
    cli.add_argument("--backend", default="cuda", help="cuda-sim tries the script without a GPU")
    cli.add_argument("--markdown", action="store_true", help="print a Markdown table")
    options = cli.parse_intermixed_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    sys.path.insert(0, str(Path(__file__).with_name("programs")))
    programs, wanted = __import__("numpy_programs").PROGRAMS, options.who.split(",")
    for given, known in ((options.names, programs), (wanted, CONTENDERS)):
        if unknown := [name for name in given if name not in known]:
            cli.error(f"{unknown[0]!r} is not one of {', '.join(known)}")
    testing.BACKEND = options.backend
    try:
        testing.device()
    except stepwell.StepwellError as error:
        sys.exit(f"error: {error}")
    table, field = {}, list(race.installed(wanted))
    row = race.markdown_row if options.markdown else race.plain_row
    if options.markdown:
        print(race.markdown_head(field))
    for name in options.names or [name for name in programs if programs[name][0] in KINDS]:
        table[name] = {who: measure(name, who, options.size) for who in field}
        print(row(name, table[name]), flush=True)
    print("", *over_the_peers(table), *against_bandwidth(STREAMED_BYTES[options.size]), sep="\n")
    return int(any("error" in runs.get("stepwell", {}) for runs in table.values()))


if __name__ == "__main__":
    sys.exit(main())
