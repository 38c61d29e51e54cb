"""The `stepwell` command."""

import argparse
import ast
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stepwell import registry
from stepwell.compiler import Compiler
from stepwell.config import load_settings
from stepwell.errors import StepwellError
from stepwell.ir import Module
from stepwell.printer import print_module
from stepwell.types import Port


def list_plugins(compiler: Compiler, options: argparse.Namespace) -> None:
    """List plugins, backends and frontends."""
    contributed = {
        kind: compiler.registry.contributions(f"stepwell_{kind}") for kind in ("axioms", "phases")
    }
    for group in (registry.PLUGINS, registry.BACKENDS, registry.FRONTENDS):
        for name, point in registry.installed(group).items():
            is_plugin = group == registry.PLUGINS
            state = ", disabled" if is_plugin and name not in compiler.registry.plugins else ""
            kind = group.removeprefix("stepwell.").removesuffix("s")
            print(f"{kind} {name} ({registry.distribution(point)}, {point.value}{state})")
            for label, by_plugin in contributed.items():
                if is_plugin and by_plugin.get(name):
                    print(f"  {label}: {' '.join(item.name for item in by_plugin[name])}")


def list_pipeline(compiler: Compiler, options: argparse.Namespace) -> None:
    """Print the phases in effect, one a line."""
    for phase in compiler.pipeline:
        print(phase.name)


def optimize(compiler: Compiler, options: argparse.Namespace) -> None:
    """Print the IR after the pipeline."""
    text = print_module(compiler.lower(_read_module(compiler, options.file)))
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))


def run(compiler: Compiler, options: argparse.Namespace) -> None:
    """Compile the first function of a file, call it and print its results."""
    from stepwell.convention import ports

    module = _read_module(compiler, options.file)
    takes, _ = ports(module.main)
    if len(takes) != len(options.args):
        name = module.main.name
        raise StepwellError(f"@{name} takes {len(takes)} arguments, not {len(options.args)}")
    args = [_read_argument(text, port) for text, port in zip(options.args, takes, strict=True)]
    function = compiler.compile(module)
    try:
        results = function(*args)
    except Exception as error:  # whatever the program's checks name
        raise StepwellError(f"the program raised {type(error).__name__}: {error}") from None
    for result in results if isinstance(results, tuple) else [results]:
        if result is not None:
            print(result)


def _read_module(compiler: Compiler, file: str) -> Module:
    name = "<stdin>" if file == "-" else file
    try:
        data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
        return compiler.parse(data.decode("utf-8-sig"), name)
    except (OSError, UnicodeDecodeError) as error:
        raise StepwellError(f"cannot read {name}: {error}") from None


def _read_argument(text: str, port: Port) -> Any:
    import numpy as np

    try:
        given = np.asarray(np.load(text) if text.endswith(".npy") else ast.literal_eval(text))
        with np.errstate(all="ignore"):
            value = given.astype(port.dtype, order="C")
    except (OSError, EOFError, ValueError, TypeError, SyntaxError, OverflowError) as error:
        raise StepwellError(f"cannot read the argument {text!r}: {error}") from None
    if value.dtype.kind != "f" and not np.array_equal(value, given):
        raise StepwellError(f"the argument {text!r} does not fit {port.dtype}")
    shape = port.shape or ()
    fits = (want in (None, got) for want, got in zip(shape, value.shape, strict=False))
    if len(shape) != value.ndim or not all(fits):
        raise StepwellError(f"the argument {text!r} has shape {value.shape}, not {shape}")
    return value[()] if port.shape is None else value


def _arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="stepwell", description="A tensor compiler.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    actions = {"plugins": list_plugins, "pipeline": list_pipeline, "opt": optimize, "run": run}
    for name, action in actions.items():
        command = commands.add_parser(name, help=action.__doc__, description=action.__doc__)
        command.set_defaults(action=action)
        if action in (optimize, run):
            command.add_argument("file", metavar="FILE", help="a .swir file, or - for stdin")
        if action is run:
            command.add_argument("args", nargs="*", metavar="ARG", help="a .npy file or a literal")
        command.add_argument("--backend", help="the backend to compile for")
        command.add_argument(
            "--pipeline",
            type=lambda text: text.replace(",", " ").split(),
            help='phases to run, with commas between ("" runs none)',
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = _arguments().parse_args(argv)
    try:
        settings = load_settings(Path.cwd(), backend=options.backend, pipeline=options.pipeline)
        options.action(Compiler(settings, verifies=True), options)
    except StepwellError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0
