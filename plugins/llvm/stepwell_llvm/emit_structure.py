"""Emitters for control flow and calls."""

from typing import Any

from stepwell import CompileError, Op, Region, rule
from stepwell.structure import call, check, const, extern, if_, loop
from stepwell_affine.loops import spawn
from stepwell_arith.types import lanes_of
from stepwell_llvm import axioms as machine
from stepwell_llvm.emitter import Emitter, literal, llvm_type, quoted, real


@rule(const)
def emit_constant(out: Emitter, op: Op) -> Any:
    return literal(op.attrs["value"], op.result.type)


@rule(check)
def emit_check(out: Emitter, op: Op) -> Any:
    condition, *details = real(op.operands)
    out.failures.append((op.attrs["error"], op.attrs.get("message", "")))
    out.exit_unless(out[condition], str(len(out.failures) - 1), details)
    return ()


@rule(if_)
def emit_branch(out: Emitter, op: Op) -> Any:
    starts, join = [out.fresh("then"), out.fresh("else")], out.fresh("join")
    out.do(f"br i1 {out[op.operands[0]]}, label %{starts[0]}, label %{starts[1]}")
    incoming = []
    for start, region in zip(starts, op.regions, strict=True):
        out.begin(start)
        yields = out.region(region)
        incoming.append([f"[{out[value]}, %{out.block}]" for value in yields])
        out.do(f"br label %{join}")
    out.begin(join)
    merged = zip(real(op.results), *incoming, strict=True)
    return [out.value(f"phi {llvm_type(result.type)} {a}, {b}") for result, a, b in merged]


@rule(loop)
def emit_loop(out: Emitter, op: Op) -> Any:
    (region,), before, head, done = op.regions, out.block, out.fresh("loop"), out.fresh("done")
    out.do(f"br label %{head}")
    out.begin(head)
    top, params = len(out.lines), real(region.params)
    out.names.update({param: out.fresh() for param in params})
    again, *yields = out.region(region)
    out.lines[top:top] = [
        f"  {out[param]} = phi {llvm_type(param.type)} [{out[first]}, %{before}], "
        f"[{out[following]}, %{out.block}]"
        for param, first, following in zip(params, real(op.operands), yields, strict=True)
    ]
    hint = f", !llvm.loop {out.as_it_stands()}" if _is_scheduled(region) else ""
    out.has_scalar_loops |= not hint
    out.do(f"br i1 {out[again]}, label %{head}, label %{done}{hint}")
    out.begin(done)
    return [out[value] for value in yields]


def _is_scheduled(body: Region) -> bool:
    """Unrolling a vector loop or an outer loop further would only cost compile time."""
    has_vectors = (lanes_of(value.type) for op in body.walk() for value in op.operands)
    return not body.axioms.isdisjoint((loop, spawn)) or any(has_vectors)


@rule(call)
def emit_call(out: Emitter, op: Op) -> Any:
    return _call(out, op.attrs["callee"], out.typed(*real(op.operands)))


def _call(out: Emitter, name: str, args: str) -> list[str]:
    callee, symbol = out.functions[name], quoted(out.symbols[name])
    results, returns = real(callee.body.yields), out.return_type(callee)
    if out.is_plain(callee):
        whole = out.invoke(returns, symbol, args)
        if len(results) < 2:
            return [whole] * len(results)
        return [out.value(f"extractvalue {returns} {whole}, {i}") for i in range(len(results))]
    if out.function.attrs.get("c"):
        raise CompileError(f"a C function cannot call @{name}, which may fail")
    # A plain caller has no record. Its callee is the first function, pure, and needs none.
    caller = "ptr null" if out.is_plain(out.function) else "ptr %call"
    record = out.record(results)
    out.pass_on_failure(out.invoke("i64", symbol, f"{caller}, ptr {record}, {args}".rstrip(", ")))
    return out.read_record(record, results)


@rule(extern)
def emit_extern(out: Emitter, op: Op) -> Any:
    returns = out.types(real(op.results)) or "void"
    return out.call(returns, op.attrs["symbol"], *map(out.typed, real(op.operands))) or ()


@rule(machine.invoke)
def emit_invoke(out: Emitter, op: Op) -> Any:
    address, *args = real(op.operands)
    callee = out.value(f"inttoptr {out.typed(address)} to ptr")
    return out.invoke(out.types(real(op.results)) or "void", callee, out.typed(*args)) or ()


@rule(spawn)
def emit_spawn(out: Emitter, op: Op) -> Any:
    """The pool calls a small function, which unpacks the arguments and calls the task."""
    count, *args = real(op.operands)
    record, unpacker = out.record(args), out.fresh("@sw.unpack")
    out.write_record(record, args)
    passed = ("ptr %call", f"ptr {unpacker}", f"ptr {record}", out.typed(count))
    out.pass_on_failure(out.call("i64", "stepwell_parallel", *passed))
    with out.aside(unpacker, "ptr %call, ptr noalias %record, i64 %task"):
        loaded = zip(args, out.read_record("%record", args), strict=True)
        typed = ["i64 %task", *(f"{llvm_type(arg.type)} {name}" for arg, name in loaded)]
        _call(out, op.attrs["callee"], ", ".join(typed))
    return ()
