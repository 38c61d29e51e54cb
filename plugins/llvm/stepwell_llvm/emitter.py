"""Walk a module and write LLVM IR as text, through one rule per axiom.

A function that can neither fail nor allocate, or has the attribute `c`, takes and returns its
values plainly; a failed check in a `c` function returns zero. The first and any other is
`i64 (ptr call, ptr results, params...)`: it returns a status, and on success fills one slot of
`results` per value. `call` is the record of the call from Python, as `record.py` lays it out.
"""

from __future__ import annotations

import functools
import itertools
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from stepwell import BOOL, CompileError, Effect, Function, Module, Op, Region, Rule, Type, Value
from stepwell.rewrite import rules_by_axiom
from stepwell_arith.types import C128, NumberType, VectorType, part_of
from stepwell_llvm.emit_polls import guard_recursion
from stepwell_mem.axioms import PointerType

if TYPE_CHECKING:
    from stepwell_llvm.polling import Polls

SCALAR_LOOPS = '"stepwell-scalar-loops"'
"""The attribute of a function with loops that no schedule has shaped."""
_MOST_TUNED_LINES = 1000  # the whole pipeline takes too long on a larger function


@functools.cache
def llvm_type(type: Type) -> str:
    match type:
        case NumberType(kind="f"):
            return {16: "half", 32: "float", 64: "double"}[type.bits]
        case NumberType(kind="c"):
            return f"<2 x {llvm_type(part_of(type))}>"
        case NumberType():
            return f"i{type.bits}"
        case VectorType():
            return f"<{type.lanes} x {llvm_type(type.element)}>"
        case PointerType():
            return "ptr"
    if type is not BOOL:
        raise CompileError(f"no phase lowers the type {type} for the llvm backend")
    return "i1"


def literal(value: Any, type: Type) -> str:
    if isinstance(type, VectorType):
        return f"splat ({llvm_type(type.element)} {literal(value, type.element)})"
    if isinstance(type, NumberType) and type.kind == "f":
        return "0x" + struct.pack(">d", float(type.literal(value))).hex()
    return str(int(value))


@functools.lru_cache(maxsize=256)
def quoted(symbol: str) -> str:
    """A global's name, whatever characters it holds."""
    if re.fullmatch(r"[A-Za-z_][\w.]*", symbol, re.ASCII):
        return f"@{symbol}"
    return '@"' + "".join(f"\\{byte:02x}" for byte in symbol.encode(errors="replace")) + '"'


def real(values: Iterable[Value]) -> list[Value]:
    """The values that have bits."""
    return [value for value in values if not value.type.erased]


def aggregate(values: Sequence[Value]) -> str:
    return "{" + ", ".join(llvm_type(value.type) for value in values) + "}"


class Emitter:
    """`failures` holds the error and message of each status, `callbacks` the calls to Python.

    With `polls`, the code looks for signals and bounds its recursion.
    """

    def __init__(
        self, module: Module, rules: Iterable[Rule], triple: str, polls: Polls | None = None
    ) -> None:
        self.module, self.triple, self.polls = module, triple, polls
        self.rules = rules_by_axiom(rules)
        self.functions = {function.name: function for function in module.functions}
        # Users' names are only a hint in a symbol, so they cannot clash with C's or LLVM's.
        self.symbols = {
            f.name: f.name if f.attrs.get("c") else f"sw{i}." + re.sub(r"(?a)[^\w.]", "_", f.name)
            for i, f in enumerate(module.functions)
        }
        self.exported = {
            f.name for i, f in enumerate(module.functions) if f.attrs.get("c") or not i
        }
        self.failures = [("", ""), ("MemoryError", "out of memory"), ("KeyboardInterrupt", "")]
        self.callbacks: list[Op] = []
        self.globals: dict[str, str] = {}
        self.names: dict[Value, str] = {}
        self.count = 0

    def text(self) -> str:
        definitions = [self.define(function) for function in self.module.functions]
        defined = {quoted(symbol) for symbol in self.symbols.values()}
        others = [text for name, text in self.globals.items() if name not in defined]
        unlikely = '!0 = !{!"branch_weights", i32 2000, i32 1}'
        return "\n".join([f'target triple = "{self.triple}"', *definitions, *others, unlikely, ""])

    def define(self, function: Function) -> str:
        self.function, self.block = function, "entry"
        self.lines: list[str] = []
        self.stack: list[str] = []
        self.has_scalar_loops = False
        body, attrs = function.body, function.attrs
        params = []
        for param in real(body.params):
            self.names[param] = self.fresh()
            unaliased = attrs.get("distinct") and isinstance(param.type, PointerType)
            params.append(llvm_type(param.type) + " noalias" * bool(unaliased) + f" {self[param]}")
        if self.polls and function.name in self.polls.recursive:
            guard_recursion(self)
        results = self.region(body)
        if not self.is_plain(function):
            params = ["ptr %call", "ptr %results", *params]
        self.leave(results)
        exported = function.name in self.exported
        head = f"define {'' if exported else 'internal '}{self.return_type(function)} "
        head += f"{quoted(self.symbols[function.name])}({', '.join(params)}) nounwind"
        head += " alwaysinline" * bool(attrs.get("inline"))
        if self.has_scalar_loops and len(self.lines) <= _MOST_TUNED_LINES:
            head += f" {SCALAR_LOOPS}" * bool(
                not self.polls or self.polls.work.of_scalar_loops(body)
            )
        return "\n".join([head + " {", "entry:", *self.stack, *self.lines, "}"])

    @contextmanager
    def aside(self, symbol: str, params: str) -> Iterator[None]:
        """Define a private function that returns a status, in the middle of another."""
        outer = self.block, self.lines, self.stack
        self.block, self.lines, self.stack = "entry", [], []
        yield
        head = f"define internal i64 {symbol}({params}) nounwind {{"
        self.globals[symbol] = "\n".join(
            [head, "entry:", *self.stack, *self.lines, "  ret i64 0\n}"]
        )
        self.block, self.lines, self.stack = outer

    def is_plain(self, function: Function) -> bool:
        may_fail = function.body.effects & (Effect.FAIL | Effect.ALLOCATE)
        may_fail |= bool(self.polls and function.name in self.polls.failing)
        return bool(function.attrs.get("c")) or not (may_fail or function is self.module.main)

    def return_type(self, function: Function) -> str:
        results = real(function.body.yields)
        if not self.is_plain(function):
            return "i64"
        return aggregate(results) if len(results) > 1 else self.types(results) or "void"

    def leave(self, results: Sequence[Value]) -> None:
        if not self.is_plain(self.function):
            self.write_record("%results", results)
            self.do("ret i64 0")
        elif len(results) > 1:
            whole, type = "poison", aggregate(results)
            for position, value in enumerate(results):
                whole = self.value(f"insertvalue {type} {whole}, {self.typed(value)}, {position}")
            self.do(f"ret {type} {whole}")
        else:
            self.do(f"ret {self.typed(*results) or 'void'}")

    def record(self, values: Sequence[Value]) -> str:
        """Room on the stack for these values, where each starts on a word."""
        return self.alloca(f"[{record_offsets(values)[-1]} x i64]")

    def write_record(self, record: str, values: Sequence[Value]) -> None:
        for value, address in zip(values, self._fields(record, values), strict=True):
            self.do(f"store {self.typed(value)}, ptr {address}, align 8")

    def read_record(self, record: str, values: Sequence[Value]) -> list[str]:
        fields = zip(values, self._fields(record, values), strict=True)
        return [self.value(f"load {llvm_type(v.type)}, ptr {at}, align 8") for v, at in fields]

    def _fields(self, record: str, values: Sequence[Value]) -> list[str]:
        starts = record_offsets(values)[:-1]
        return [self.value(f"getelementptr i64, ptr {record}, i64 {start}") for start in starts]

    def region(self, region: Region) -> list[Value]:
        """Emit the ops. Returns the yielded values that have bits."""
        for op in region.ops:
            for each in self.rules[op.axiom]:
                operands: Any = each.apply(self, op)
                if operands is not None:
                    break
            else:
                raise CompileError(f"no emitter takes this {op.axiom.name}", op.location)
            if isinstance(operands, str):
                self.names[op.results[0]] = operands
            elif operands:
                self.names.update(zip(real(op.results), operands, strict=True))
        return real(region.yields)

    def __getitem__(self, value: Value) -> str:
        return self.names[value]

    def typed(self, *values: Value) -> str:
        if len(values) == 1:
            return f"{llvm_type(values[0].type)} {self.names[values[0]]}"
        return ", ".join([f"{llvm_type(value.type)} {self.names[value]}" for value in values])

    def types(self, values: Iterable[Value]) -> str:
        return ", ".join([llvm_type(value.type) for value in values])

    def fresh(self, prefix: str = "%v") -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def do(self, instruction: str) -> None:
        self.lines.append("  " + instruction)

    def value(self, instruction: str) -> str:
        name = self.fresh()
        self.lines.append(f"  {name} = {instruction}")
        return name

    def as_it_stands(self) -> str:
        """Metadata for a loop that LLVM must not unroll."""
        name = self.fresh("!")
        self.globals[name] = f'{name} = distinct !{{{name}, !{{!"llvm.loop.unroll.disable"}}}}'
        return name

    def begin(self, block: str) -> None:
        self.block = block
        self.lines.append(block + ":")

    def alloca(self, type: str) -> str:
        name = self.fresh()
        self.stack.append(f"  {name} = alloca {type}, align 64")
        return name

    def constant_bytes(self, prefix: str, data: bytes, alignment: int) -> str:
        name, escaped = self.fresh(prefix), "\\" + data.hex("\\") if data else ""
        definition = f'private unnamed_addr constant [{len(data)} x i8] c"{escaped}"'
        self.globals[name] = f"{name} = {definition}, align {alignment}"
        return name

    def call(self, returns: str, symbol: str, *args: str) -> str:
        """Call a function of another module. Each argument is a type, a space and an operand."""
        name = quoted(symbol)
        if name not in self.globals:
            types = [arg[: arg.index(">") + 1] if arg[0] == "<" else arg.split()[0] for arg in args]
            self.globals[name] = f"declare {returns} {name}({', '.join(types)}) nounwind"
        return self.invoke(returns, name, ", ".join(args))

    def invoke(self, returns: str, callee: str, args: str) -> str:
        if returns != "void":
            return self.value(f"call {returns} {callee}({args})")
        self.do(f"call void {callee}({args})")
        return ""

    def intrinsic(self, name: str, *args: Value) -> str:
        """Call an intrinsic that is overloaded on, and returns, the type of its operands."""
        type = args[0].type
        return self.call(llvm_type(type), f"llvm.{name}.{suffix(type)}", *map(self.typed, args))

    def exit_unless(self, holds: str, status: str, details: Sequence[Value] = ()) -> None:
        good, bad = self.fresh("ok"), self.fresh("fail")
        self.do(f"br i1 {holds}, label %{good}, label %{bad}, !prof !0")
        self.begin(bad)
        if self.is_plain(self.function):
            returns = self.return_type(self.function)
            self.do("ret void" if returns == "void" else f"ret {returns} zeroinitializer")
        else:
            self.write_record("%call", details)
            self.do(f"ret i64 {status}")
        self.begin(good)

    def fail_unless(
        self, holds: str, error: str, message: str, details: Sequence[Value] = ()
    ) -> None:
        """Exit with a status of its own, which stands for this error."""
        self.failures.append((error, message))
        self.exit_unless(holds, str(len(self.failures) - 1), details)

    def pass_on_failure(self, status: str) -> None:
        self.exit_unless(self.value(f"icmp eq i64 {status}, 0"), status)


def suffix(type: Type) -> str:
    """How an overloaded intrinsic names a type."""
    if isinstance(type, VectorType):
        return f"v{type.lanes}{suffix(type.element)}"
    return str(type) if isinstance(type, NumberType) and type.kind == "f" else llvm_type(type)


def record_offsets(values: Sequence[Value]) -> list[int]:
    """The word where each value starts in a record, and then the record's size."""
    words = (
        v.type.lanes if isinstance(v.type, VectorType) else 1 + (v.type is C128) for v in values
    )
    return [0, *itertools.accumulate(words)]
