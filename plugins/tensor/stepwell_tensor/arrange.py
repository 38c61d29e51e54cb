"""Put the batch axes of a product first, and have the tensors that are made from it follow.

A frontend may give a result any order of axes, as `einsum` does. One that is only read can have the
order that suits its kernels instead.
"""

from __future__ import annotations

from collections.abc import Sequence

from stepwell import Function, Op, Replacement, Rewriter, Value, rule
from stepwell_affine.loops import reduce
from stepwell_buffer.kernels import dependences, is_long
from stepwell_buffer.liveness import used_whole
from stepwell_tensor import builders
from stepwell_tensor.axioms import dim, generate, get

type Order = Sequence[int]


def _order_of_product(op: Op) -> Order | None:
    (region,), depends = op.regions, dependences(op)
    sums = [each for each in region.ops if each.axiom is reduce and is_long(each)]
    reads = [read for each in sums for read in each.walk() if read.axiom is get]
    spans = [depends[read.result] for read in reads]
    is_own = [not all(axis in span for span in spans) for axis in region.params]
    return sorted(range(len(is_own)), key=is_own.__getitem__) if sum(is_own) > 1 else None


def _order_of_reader(op: Op, orders: dict[Value, Order]) -> Order | None:
    """That of a rearranged tensor which it reads along all its own axes."""
    params = op.regions[0].params
    for read in op.walk():
        if read.axiom is get and (order := orders.get(read.operands[0])):
            at = [read.operands[1 + axis] for axis in order]
            found = [params.index(each) for each in at if each in params]
            if sorted(found) == list(range(len(params))):
                return found
    return None


def _plan(function: Function) -> dict[Value, Order]:
    whole, orders = used_whole(function, (get, dim)).keys(), dict[Value, Order]()
    for op in function.body.walk():
        if op.axiom is generate and len(op.operands) > 1 and whole.isdisjoint(op.results):
            is_product = len(op.operands) > 2 and reduce in op.regions[0].axioms
            order = (is_product and _order_of_product(op)) or _order_of_reader(op, orders)
            if order and order != sorted(order):
                orders.update(dict.fromkeys(op.results, order))
    return orders


class _Arranger(Rewriter):
    def __init__(self, orders: dict[Value, Order]) -> None:
        super().__init__([make_in_order, read_in_order])
        self.orders = orders


@rule(generate)
def make_in_order(new: _Arranger, op: Op) -> Replacement:
    if (order := new.orders.get(op.result)) is None:
        return None

    def element(*at: Value) -> Sequence[Value]:
        return new.inline(op.regions[0], *(at[order.index(axis)] for axis in range(len(at))))

    shape = tuple(op.result.type.shape[axis] for axis in order)
    return builders.generate([new[op.operands[axis]] for axis in order], element, shape)


@rule(get, dim)
def read_in_order(new: _Arranger, op: Op) -> Replacement:
    if (order := new.orders.get(op.operands[0])) is None:
        return None
    tensor, *at = new.all(op.operands)
    if op.axiom is dim:
        return dim(tensor, axis=order.index(op.attrs["axis"]))
    return get(tensor, *(at[axis] for axis in order))


def arrange(function: Function) -> Function:
    orders = _plan(function) if reduce in function.body.axioms else {}
    return _Arranger(orders).function(function, reuse=False) if orders else function
