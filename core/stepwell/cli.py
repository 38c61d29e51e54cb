"""The `stepwell` command."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from stepwell import registry
from stepwell.compiler import Compiler
from stepwell.config import load_settings
from stepwell.errors import StepwellError
from stepwell.ir import Module
from stepwell.printer import print_module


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
    from stepwell import running  # here, as it imports NumPy

    module = _read_module(compiler, options.file)
    for result in running.run(compiler, module, options.args):
        print(result)


def _read_module(compiler: Compiler, file: str) -> Module:
    name = "<stdin>" if file == "-" else file
    try:
        data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except OSError as error:
        raise StepwellError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise StepwellError(f"cannot read {name}: {error}", hint="save it as UTF-8") from None
    return compiler.parse(text, name)


def _parse_options(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="stepwell", description="A tensor compiler.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    actions = {"plugins": list_plugins, "pipeline": list_pipeline, "opt": optimize, "run": run}
    for name, action in actions.items():
        command = commands.add_parser(name, help=action.__doc__, description=action.__doc__)
        command.set_defaults(action=action)
        if action in (optimize, run):
            command.add_argument("file", metavar="FILE", help="a .swir file, or - for stdin")
        if action is run:
            command.usage = "%(prog)s [options] FILE [ARG ...]"
            command.epilog = "Each ARG is a .npy file or a literal such as -1e-3 or [[1,2],[3,4]]."
        command.add_argument("--backend", help="the backend to compile for")
        command.add_argument(
            "--pipeline",
            type=lambda text: text.replace(",", " ").split(),
            help='phases to run, with commas between ("" runs none)',
        )
    # The ARGs are what is left over, because argparse takes -1e5 and -inf for options.
    options, rest = parser.parse_known_args(argv)
    options.args = [arg for arg in rest if arg != "--"]
    if extra := [arg for arg in options.args if options.action is not run or arg.startswith("--")]:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    return options


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse_options(argv)
    try:
        settings = load_settings(Path(), backend=options.backend, pipeline=options.pipeline)
        options.action(Compiler(settings, verifies=True), options)
        sys.stdout.flush()
    except StepwellError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader has had enough; Python's last flush must not complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return 0
