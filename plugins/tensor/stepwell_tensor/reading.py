"""Which tensors an op reads, and which it uses up."""

from stepwell import Op, Value
from stepwell_affine.loops import reduce
from stepwell_tensor.axioms import dim, generate, get, is_tensor, set_, update
from stepwell_tensor.callbacks import callback

KERNELS = (generate, update, reduce)


def tensors_used(op: Op) -> set[Value]:
    return set() if op.axiom is dim else set(filter(is_tensor, op.uses))


def tensors_consumed(op: Op) -> set[Value]:
    """The tensors whose memory the op may write or hand on, so that no read should move past it."""
    if op.axiom in (update, set_):
        return {op.operands[0]}
    if op.axiom in (get, dim, callback, *KERNELS):
        return set()
    consumed = set(filter(is_tensor, op.operands))
    for region in op.regions:
        consumed.update(filter(is_tensor, region.yields), *map(tensors_consumed, region.ops))
    return consumed
