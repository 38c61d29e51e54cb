#!/usr/bin/env python3
"""Time the compiler's own machinery beside xDSL: parse, verify, fold and print one function.

    ir_speed.py [--ops 10000]

The function is a chain of integer arithmetic with constants to fold. Each figure is
the best of three runs in a fresh process. Start-up is the whole command on an empty module.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec

RUNS = 3
STEPWELL = {
    "head": "swir 1\nfunc @f(%x0: i64) {\n",
    "constant": "  %{0} = const [value={1}] : i64\n",
    "add": "  %{0} = arith.add(%{1}, %{2}) : i64\n",
    "mul": "  %{0} = arith.mul(%{1}, %{2}) : i64\n",
    "tail": "  return %{0}\n}}\n",
}
XDSL = {
    "head": "func.func @f(%x0: i64) -> i64 {\n",
    "constant": "  %{0} = arith.constant {1} : i64\n",
    "add": "  %{0} = arith.addi %{1}, %{2} : i64\n",
    "mul": "  %{0} = arith.muli %{1}, %{2} : i64\n",
    "tail": "  func.return %{0} : i64\n}}\n",
}


def program(syntax, ops):
    """Groups of six: two constants, their sum, and three ops that depend on the argument."""
    lines = [syntax["head"]]
    for n in range(ops // 6):
        lines += [
            syntax["constant"].format(f"a{n}", n + 2),
            syntax["constant"].format(f"b{n}", 3 * n + 1),
            syntax["add"].format(f"c{n}", f"a{n}", f"b{n}"),
            syntax["mul"].format(f"d{n}", f"x{n}", f"c{n}"),
            syntax["add"].format(f"e{n}", f"d{n}", f"x{n}"),
            syntax["mul"].format(f"x{n + 1}", f"e{n}", f"d{n}"),
        ]
    return "".join([*lines, syntax["tail"].format(f"x{ops // 6}")])


def with_stepwell():
    from stepwell import Compiler, Settings, print_module

    compiler = Compiler(Settings(pipeline=("normalize",)))
    return STEPWELL, "arith.add(", lambda text: print_module(compiler.lower(compiler.parse(text)))


def with_xdsl():
    from xdsl.context import Context
    from xdsl.dialects import arith, builtin, func
    from xdsl.parser import Parser
    from xdsl.transforms.canonicalize import CanonicalizePass

    context = Context()
    for dialect in (builtin.Builtin, func.Func, arith.Arith):
        context.load_dialect(dialect)

    def run(text):
        module = Parser(context, text).parse_module()
        module.verify()
        CanonicalizePass().apply(context, module)
        return str(module)

    return XDSL, "arith.addi ", run


def time_one(who, ops):
    syntax, addition, run = {"stepwell": with_stepwell, "xdsl": with_xdsl}[who]()
    text = program(syntax, ops)
    start = time.perf_counter()
    printed = run(text)
    seconds = time.perf_counter() - start
    assert printed.count(addition) == ops // 6, "the sums of constants were not folded"
    return seconds


def best(who, ops):
    command = [sys.executable, __file__, "--one", who, "--ops", str(ops)]
    return min(float(subprocess.check_output(command)) for _ in range(RUNS))


def start_up(name, *args, text):
    path = shutil.which(name, path=sys.prefix + "/bin") or name

    # pip compiles what it installs to bytecode. For a checkout, the first run must.
    env = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}

    def once():
        start = time.perf_counter()
        subprocess.run(
            [path, *args], input=text, text=True, check=True, capture_output=True, env=env
        )
        return time.perf_counter() - start

    return min(once() for _ in range(2 * RUNS))


def main():
    cli = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    cli.add_argument("--ops", type=int, default=10_000)
    cli.add_argument("--one", help=argparse.SUPPRESS)
    options = cli.parse_args()
    if options.one:
        print(time_one(options.one, options.ops))
        return
    ours, larger = best("stepwell", options.ops), best("stepwell", 10 * options.ops)
    start = start_up("stepwell", "opt", "-", text="swir 1")
    print(f"stepwell {options.ops:7} ops {ours:7.3f} s")
    print(f"stepwell {10 * options.ops:7} ops {larger:7.3f} s, {larger / ours:.1f} times as long")
    print(f"stepwell start-up    {start:7.3f} s")
    if not find_spec("xdsl"):
        print("xdsl is not installed; the `peers` extra has it")
        return
    theirs = best("xdsl", options.ops)
    print(f"xdsl     {options.ops:7} ops {theirs:7.3f} s, {theirs / ours:.1f} times Stepwell's")
    print(f"xdsl     start-up    {start_up('xdsl-opt', text='builtin.module {}'):7.3f} s")


if __name__ == "__main__":
    main()
