"""The `stepwell` command."""

import argparse
import dataclasses
import gc
import io
import json
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stepwell import registry
from stepwell.backend import Processor
from stepwell.cache import MIB, DiskCache
from stepwell.compiler import Compiler
from stepwell.config import load_settings, names_in
from stepwell.debugging import Debug, debug
from stepwell.errors import StepwellError
from stepwell.garbage import RARELY
from stepwell.ir import Module
from stepwell.printer import print_module
from stepwell.report import Explanation
from stepwell.scaffold import create_package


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
    source, module = _read_module(compiler, options.file)
    text = (
        Explanation(compiler, module, source).html()
        if options.html
        else print_module(compiler.lower(module))
    )
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))


def run(compiler: Compiler, options: argparse.Namespace) -> None:
    """Compile the first function of a file, call it and print its results."""
    from stepwell import running  # here, as it imports NumPy

    _, module = _read_module(compiler, options.file)
    for result in running.run(compiler, module, options.args):
        print(result)


def compile_file(compiler: Compiler, options: argparse.Namespace) -> None:
    """Write the first function of a file as an object file and a C header."""
    from stepwell.exporting import Exportable, export  # here, as it imports NumPy

    program = Exportable.plain(_read_module(compiler, options.file)[1])
    processor = Processor(options.cpu, options.triple, options.threads)
    export(compiler, program, options.output, options.name, processor)


def show_cache(options: argparse.Namespace) -> None:
    """Show the compile cache, or clear it."""
    cache = DiskCache.of_user()
    try:
        if options.verb == "clear":
            cache.clear()
        files = cache.files()
    except OSError as error:
        raise StepwellError(f"cannot use {error.filename}: {error.strerror}") from None
    size = sum(each.size for each in files) / MIB
    print(f"folder:  {cache.folder}\nentries: {len(files)}")
    print(f"size:    {size:.1f} of {cache.limit // MIB} MiB")
    print(f"state:   {'on' if load_settings(Path()).cache else 'off'}")


def _read_module(compiler: Compiler, file: str) -> tuple[str, Module]:
    name = "<stdin>" if file == "-" else file
    try:
        data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except OSError as error:
        raise StepwellError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise StepwellError(f"cannot read {name}: {error}", hint="save it as UTF-8") from None
    return text, compiler.parse(text, name)


def new(options: argparse.Namespace) -> None:
    """Create a plugin package, with an op, a phase that lowers it, and tests."""
    for file in create_package(Path(options.name)):
        print(file)


def _phase_option(text: str) -> tuple[str, str, Any]:
    key, _, value = text.partition("=")
    phase, _, name = key.rpartition(".")
    if not (phase and name and value):
        raise argparse.ArgumentTypeError(f"expected PHASE.NAME=VALUE, found {text!r}")
    try:
        return phase, name, json.loads(value)
    except ValueError:
        return phase, name, value


def _add_settings(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--backend", help="the backend to compile for")
    add("--pipeline", type=names_in, help='phases to run, with commas between ("" runs none)')
    add(
        "--option",
        type=_phase_option,
        action="append",
        default=[],
        metavar="PHASE.NAME=VALUE",
        help="set an option of a phase",
    )


def _add_export(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("-o", dest="output", type=Path, required=True, metavar="OUT.o", help="OUT.h goes beside it")
    add("--name", help="the name of the C function")
    add("--cpu", help="the processor, as LLVM names it (default: this one)")
    add("--triple", help="the architecture and system, as in aarch64-unknown-linux-gnu")
    add("--threads", type=int, help="the most threads to use (default: as many as here)")


def _add_debugging(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("debugging, to standard error").add_argument
    for what, shows in (
        ("before", "the IR before"),
        ("after", "the IR after"),
        ("changes", "what changed in"),
    ):
        add(
            f"--print-{what}",
            type=lambda text: text == "all" or names_in(text),
            default=False,
            metavar="PHASES",
            help=f'show {shows} these phases, or "all"',
        )
    add("--time", action="store_true", help="show how long each phase takes")
    add("--rules", action="store_true", help="show which rules fire in each phase")
    add("--traceback", action="store_true", help="show Python's traceback for an error")


def _parse_options(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="stepwell", description="A tensor compiler.")
    parser.set_defaults(traceback=False)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    actions = {
        "plugins": list_plugins,
        "pipeline": list_pipeline,
        "opt": optimize,
        "run": run,
        "compile": compile_file,
        "cache": show_cache,
        "new": new,
    }
    for name, action in actions.items():
        command = commands.add_parser(name, help=action.__doc__, description=action.__doc__)
        command.set_defaults(action=action)
        if action is new:
            command.add_argument("name", metavar="NAME", help="the folder, which names the plugin")
            continue
        if action is show_cache:
            command.add_argument("verb", nargs="?", choices=["show", "clear"], default="show")
            continue
        _add_settings(command)
        if action is compile_file:
            _add_export(command)
        if action in (optimize, run, compile_file):
            command.add_argument("file", metavar="FILE", help="a .swir file, or - for stdin")
            _add_debugging(command)
        if action is optimize:
            command.add_argument("--html", action="store_true", help="print the way down as a page")
        if action is run:
            command.usage = "%(prog)s [options] FILE [ARG ...]"
            command.epilog = "Each ARG is a .npy file or a literal such as -1e-3 or [[1,2],[3,4]]."
    # The ARGs are what is left over, because argparse takes -1e5 and -inf for options.
    options, rest = parser.parse_known_args(argv)
    options.args = [arg for arg in rest if arg != "--"]
    if extra := [arg for arg in options.args if options.action is not run or arg.startswith("--")]:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    return options


def _execute(options: argparse.Namespace) -> None:
    if options.action in (new, show_cache):
        options.action(options)
        return
    phases: dict[str, dict[str, Any]] = {}
    for phase, name, value in options.option:
        phases.setdefault(phase, {})[name] = value
    settings = load_settings(
        Path(), backend=options.backend, pipeline=options.pipeline, phases=phases or None
    )
    watched = {field.name for field in dataclasses.fields(Debug)} - {"file"}
    with debug(**{name: value for name, value in vars(options).items() if name in watched}):
        options.action(Compiler(settings, verifies=True), options)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse_options(argv)
    try:
        _execute(options)
        sys.stdout.flush()
    except StepwellError as error:
        if options.traceback:
            traceback.print_exception(error.__cause__ or error)
        print(f"error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader has had enough; Python's last flush must not complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return 0


def main_of_process() -> int:
    """`main`, where the process ends with it. Most objects live that long, so collect rarely."""
    gc.set_threshold(RARELY)
    status = main()
    gc.freeze()  # or Python would search them all again as it exits
    return status
