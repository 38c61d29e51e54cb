"""Emitters for arithmetic. LLVM leaves some operands undefined where `arith` does not."""

from typing import Any

from stepwell import BOOL, Op, Type, Value, rule
from stepwell_arith import axioms as arith
from stepwell_arith import complexes, vectors
from stepwell_arith.types import F32, F64, I32, I64, VectorType, element_of, kind_of, with_element
from stepwell_llvm.emitter import Emitter, literal, llvm_type, suffix

_INSTRUCTIONS = {
    arith.add: ("add", "fadd"),
    arith.accumulate: ("", "fadd"),
    arith.sub: ("sub", "fsub"),
    arith.mul: ("mul", "fmul"),
    arith.div: ("", "fdiv"),
    arith.fmod: ("", "frem"),
    arith.and_: ("and", ""),
    arith.or_: ("or", ""),
    arith.xor: ("xor", ""),
}
_INTRINSICS = {
    arith.sqrt: "sqrt",
    arith.floor: "floor",
    arith.ceil: "ceil",
    arith.trunc: "trunc",
    arith.rint: "roundeven",
    arith.copysign: "copysign",
    arith.fma: "fma",
    arith.mul_add: "fmuladd",
}


class _Text:
    """Instructions on operands that all have one type."""

    def __init__(self, out: Emitter, type: Type) -> None:
        self.out, self.type, self.name = out, type, llvm_type(type)

    @property
    def flags(self) -> str:
        return llvm_type(with_element(self.type, BOOL))

    def number(self, value: int) -> str:
        return literal(value, self.type)

    def apply(self, instruction: str, x: str, y: str) -> str:
        return self.out.value(f"{instruction} {self.name} {x}, {y}")

    def logic(self, instruction: str, x: str, y: str) -> str:
        return self.out.value(f"{instruction} {self.flags} {x}, {y}")

    def select(self, condition: str, x: str, y: str) -> str:
        return self.out.value(f"select {self.flags} {condition}, {self.name} {x}, {self.name} {y}")


def _unpack(out: Emitter, op: Op) -> tuple[_Text, str, str, str]:
    x, y = op.operands[0], op.operands[-1]
    return _Text(out, x.type), kind_of(x.type), out[x], out[y]


@rule(*_INSTRUCTIONS)
def emit_instruction(out: Emitter, op: Op) -> Any:
    text, kind, x, y = _unpack(out, op)
    instruction = _INSTRUCTIONS[op.axiom][kind == "f"]
    if kind == "f" and out.function.attrs.get("fastmath"):
        instruction += " contract reassoc arcp"
    return text.apply(instruction, x, y)


@rule(*_INTRINSICS)
def emit_intrinsic(out: Emitter, op: Op) -> Any:
    return out.intrinsic(_INTRINSICS[op.axiom], *op.operands)


@rule(arith.neg)
def emit_negation(out: Emitter, op: Op) -> Any:
    text, kind, x, _ = _unpack(out, op)
    return (
        out.value(f"fneg {text.name} {x}") if kind == "f" else text.apply("sub", text.number(0), x)
    )


@rule(arith.not_)
def emit_not(out: Emitter, op: Op) -> Any:
    text, kind, x, _ = _unpack(out, op)
    return text.apply("xor", x, text.number(1 if kind == "b" else -1))


@rule(arith.absolute)
def emit_magnitude(out: Emitter, op: Op) -> Any:
    (x,) = op.operands
    if kind_of(x.type) == "f":
        return out.intrinsic("fabs", x)
    return out.call(llvm_type(x.type), f"llvm.abs.{suffix(x.type)}", out.typed(x), "i1 false")


@rule(arith.minimum, arith.maximum)
def emit_extreme(out: Emitter, op: Op) -> Any:
    text, kind, x, y = _unpack(out, op)
    name = "min" if op.axiom is arith.minimum else "max"
    if kind != "f":
        return out.intrinsic(("s" if kind == "i" else "u") + name, *op.operands)
    if not out.triple.startswith("x86"):
        return out.intrinsic(name + "imum", *op.operands)
    # x86 has no instruction that keeps NaN. Its own gives the second operand if either is one.
    first, second = op.operands
    if second.constant is not None or (first.is_param and first.op):
        x, y = y, x  # a constant then needs no test, and a loop need not wait for its own value's
    plain = text.select(text.apply("fcmp olt" if name == "min" else "fcmp ogt", x, y), x, y)
    plain = out.value(f"freeze {text.name} {plain}")  # or LLVM makes one select of the two
    return text.select(text.apply("fcmp uno", x, x), x, plain)


@rule(arith.floordiv, arith.mod)
def emit_integer_division(out: Emitter, op: Op) -> Any:
    text, kind, x, y = _unpack(out, op)
    wants_quotient, zero, known = (
        op.axiom is arith.floordiv,
        text.number(0),
        op.operands[1].constant,
    )
    if kind == "i" and (known or 0) > 0 and known.bit_count() == 1:
        if wants_quotient:
            return text.apply("ashr", x, text.number(known.bit_length() - 1))
        return text.apply("and", x, text.number(known - 1))
    if kind == "u" and known:
        return text.apply("udiv" if wants_quotient else "urem", x, y)
    by_zero = text.apply("icmp eq", y, zero)
    traps = by_zero
    if kind == "i":
        traps = text.logic("or", by_zero, text.apply("icmp eq", y, text.number(-1)))
    safe = text.select(traps, text.number(1), y)
    quotient = _truncated_quotient(text, x, safe, is_by_constant=known is not None)
    rest = text.apply("sub", x, text.apply("mul", quotient, safe))
    if kind == "u":
        return text.select(by_zero, zero, quotient) if wants_quotient else rest
    opposite = text.apply("icmp slt", text.apply("xor", rest, y), zero)
    rounded_up = text.logic("and", text.apply("icmp ne", rest, zero), opposite)
    if not wants_quotient:
        return text.select(rounded_up, text.apply("add", rest, y), rest)
    quotient = text.select(rounded_up, text.apply("sub", quotient, text.number(1)), quotient)
    return text.select(traps, text.apply("mul", x, y), quotient)


def _truncated_quotient(text: _Text, x: str, y: str, is_by_constant: bool) -> str:
    """Vectors of integers divide lane by lane. Floats of twice the width do not, and are exact."""
    bits, sign = element_of(text.type).bits, "s" if kind_of(text.type) == "i" else "u"
    if is_by_constant or bits > 32 or not isinstance(text.type, VectorType):
        return text.apply(f"{sign}div", x, y)
    wide = _Text(text.out, with_element(text.type, F64 if bits == 32 else F32))
    exact = wide.apply("fdiv", *(_convert(text.out, n, text.type, wide.type) for n in (x, y)))
    return _convert(text.out, exact, wide.type, text.type)


@rule(arith.shl, arith.shr)
def emit_shift(out: Emitter, op: Op) -> Any:
    text, kind, x, count = _unpack(out, op)
    instruction = "shl" if op.axiom is arith.shl else "ashr" if kind == "i" else "lshr"
    bits, known = element_of(text.type).bits, op.operands[1].constant
    if known is not None and 0 <= known < bits:
        return text.apply(instruction, x, count)
    last = text.number(bits - 1)
    in_range = text.apply("icmp ule", count, last)
    if instruction == "ashr":
        return text.apply(instruction, x, text.select(in_range, count, last))
    return text.select(in_range, text.apply(instruction, x, count), text.number(0))


@rule(arith.compare)
def emit_comparison(out: Emitter, op: Op) -> Any:
    text, kind, x, y = _unpack(out, op)
    predicate = op.attrs["predicate"]
    if kind == "f":
        return text.apply("fcmp une" if predicate == "ne" else f"fcmp o{predicate}", x, y)
    sign = "" if predicate in ("eq", "ne") else "s" if kind == "i" else "u"
    return text.apply(f"icmp {sign}{predicate}", x, y)


@rule(arith.select)
def emit_select(out: Emitter, op: Op) -> Any:
    return out.value(f"select {out.typed(*op.operands)}")


@rule(arith.unlikely)
def emit_hint(out: Emitter, op: Op) -> Any:
    return out.call("i1", "llvm.expect.i1", out.typed(*op.operands), "i1 false")


@rule(arith.bitcast)
def emit_bitcast(out: Emitter, op: Op) -> Any:
    return out.value(f"bitcast {out.typed(*op.operands)} to {llvm_type(op.result.type)}")


@rule(arith.cast)
def emit_cast(out: Emitter, op: Op) -> Any:
    return _convert(out, out[op.operands[0]], op.operands[0].type, op.result.type)


def _convert(out: Emitter, x: str, source: Type, target: Type) -> str:
    have, want, text = kind_of(source), kind_of(target), _Text(out, source)
    if llvm_type(target) == text.name:
        return x
    if want == "b":
        return text.apply("fcmp une" if have == "f" else "icmp ne", x, "zeroinitializer")
    bits = element_of(target).bits
    widens = have == "b" or element_of(source).bits < bits
    if have == "f" and want != "f" and (bits, want) < (32, "v") and element_of(target) is not I32:
        # Through a signed integer that holds the type, as NumPy's C does: -1.0 becomes 255.
        wide = with_element(target, I32 if bits < 32 else I64)
        return _convert(out, _convert(out, x, source, wide), wide, target)
    if have == "f":
        instruction = {"i": "fptosi", "u": "fptoui", "f": "fpext" if widens else "fptrunc"}[want]
    elif want == "f":
        instruction = "sitofp" if have == "i" else "uitofp"
    else:
        instruction = "trunc" if not widens else "sext" if have == "i" else "zext"
    result = out.value(f"{instruction} {text.name} {x} to {llvm_type(target)}")
    may_be_poison = have == "f" and want != "f"
    return out.value(f"freeze {llvm_type(target)} {result}") if may_be_poison else result


@rule(arith.overflows)
def emit_overflow_test(out: Emitter, op: Op) -> Any:
    text, kind, _, _ = _unpack(out, op)
    name = f"llvm.{'s' if kind == 'i' else 'u'}{op.attrs['operation']}.with.overflow"
    pair = f"{{{text.name}, {text.flags}}}"
    both = out.call(pair, f"{name}.{suffix(text.type)}", *map(out.typed, op.operands))
    return out.value(f"extractvalue {pair} {both}, 1")


def shuffled(out: Emitter, typed: str, lanes: Any, beyond: str = "poison") -> str:
    """A vector of the listed lanes of a typed operand. Those past its end are `beyond`."""
    order = ", ".join(f"i32 {lane}" for lane in lanes)
    type = typed[: typed.index(">") + 1]
    return out.value(f"shufflevector {typed}, {type} {beyond}, <{len(lanes)} x i32> <{order}>")


def splatted(out: Emitter, scalar: str, element: str, lanes: int) -> str:
    one = out.value(f"insertelement <1 x {element}> poison, {element} {scalar}, i32 0")
    return shuffled(out, f"<1 x {element}> {one}", [0] * lanes)


def counting(element: str, lanes: int) -> str:
    return "<" + ", ".join(f"{element} {lane}" for lane in range(lanes)) + ">"


@rule(vectors.splat)
def emit_splat(out: Emitter, op: Op) -> Any:
    (x,), lanes = op.operands, op.result.type.lanes
    if x.type is not BOOL or not out.triple.startswith("x86"):
        return splatted(out, out[x], llvm_type(x.type), lanes)
    # Without mask registers, LLVM would put a vector of flags together lane by lane.
    element = next(f"i{bits}" for bits in (64, 32, 16, 8) if bits * lanes <= 512 or bits == 8)
    wide = splatted(out, out.value(f"sext {out.typed(x)} to {element}"), element, lanes)
    frozen = out.value(f"freeze <{lanes} x {element}> {wide}")
    return out.value(f"icmp slt <{lanes} x {element}> {frozen}, zeroinitializer")


@rule(vectors.iota)
def emit_iota(out: Emitter, op: Op) -> Any:
    return counting(llvm_type(op.result.type.element), op.result.type.lanes)


@rule(vectors.pack, arith.complex_)
def emit_pack(out: Emitter, op: Op) -> Any:
    vector, type = "poison", llvm_type(op.result.type)
    for lane, x in enumerate(op.operands):
        vector = out.value(f"insertelement {type} {vector}, {out.typed(x)}, i32 {lane}")
    return vector


@rule(vectors.extract)
def emit_extract(out: Emitter, op: Op) -> Any:
    return out.value(f"extractelement {out.typed(*op.operands)}, i32 {op.attrs['lane']}")


@rule(complexes.real, complexes.imag)
def emit_part(out: Emitter, op: Op) -> Any:
    lane = int(op.axiom is complexes.imag)
    return out.value(f"extractelement {out.typed(*op.operands)}, i32 {lane}")


@rule(vectors.shuffle)
def emit_shuffle(out: Emitter, op: Op) -> Any:
    return shuffled(out, out.typed(*op.operands), op.attrs["lanes"])


@rule(vectors.any_lane)
def emit_any(out: Emitter, op: Op) -> Any:
    flags: Value = op.operands[0]
    return out.call("i1", f"llvm.vector.reduce.or.{suffix(flags.type)}", out.typed(flags))
