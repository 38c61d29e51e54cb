"""Ops that move values between lanes, and between scalars and vectors."""

from typing import Any

import numpy as np

from stepwell import BOOL, Op, Replacement, Type, axiom, require
from stepwell_arith.axioms import constant, fold_constants, require_vector
from stepwell_arith.types import VectorType, dtype_of, is_scalar, kind_of


@axiom("arith.splat", floats=True, semantics=lambda x, type: np.full(type.lanes, x))
def splat(x: Type, *, type: Type) -> Type:
    """A vector with the scalar in every lane."""
    require(require_vector(type).element is x, f"it cannot give {type}")
    return type


splat.normalizer(fold_constants)


@axiom(
    "arith.iota", floats=True, semantics=lambda type: np.arange(type.lanes, dtype=dtype_of(type))
)
def iota(*, type: Type) -> Type:
    """A vector with each lane's own number: 0, 1, 2 and so on."""
    require(kind_of(require_vector(type)) in "iu", "the lanes must be integers")
    return type


@axiom("arith.pack", total=True, semantics=lambda *lanes: np.array(lanes))
def pack(first: Type, *rest: Type) -> Type:
    """A vector of the operands."""
    require(is_scalar(first) and all(t is first for t in rest), "it needs scalars of one type")
    return VectorType(first, 1 + len(rest))


@axiom("arith.extract", total=True, semantics=lambda vector, lane: vector[lane])
def extract(vector: Type, *, lane: int) -> Any:
    """One lane of a vector."""
    _require_lanes(vector, (lane,))
    return require_vector(vector).element


@extract.normalizer
def extract_known_lane(op: Op) -> Replacement:
    (vector,) = op.operands
    if vector.constant is not None:
        return constant(vector.constant, op.result.type)
    if packed := vector.made_by(pack):
        return packed.operands[int(op.attrs["lane"])]
    return source.operands[0] if (source := vector.made_by(splat)) else None


@axiom("arith.shuffle", total=True, semantics=lambda vector, lanes: vector[list(lanes)])
def shuffle(vector: Type, *, lanes: tuple[int, ...]) -> Type:
    """A vector of the listed lanes, which may be fewer or more and may repeat."""
    _require_lanes(vector, lanes)
    return VectorType(require_vector(vector).element, len(lanes))


@axiom("arith.any", total=True, semantics=np.any)
def any_lane(flags: Type) -> Type:
    """Whether some lane is true."""
    require(require_vector(flags).element is BOOL, "it works on bools")
    return BOOL


def _require_lanes(vector: Type, lanes: tuple[int, ...]) -> None:
    count = require_vector(vector).lanes
    require(all(type(i) is int and 0 <= i < count for i in lanes), "there is no such lane")
