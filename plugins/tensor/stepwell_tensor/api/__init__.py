"""Build tensor IR from Python, with NumPy's names and conventions. docs/building.md is the manual.

Importing this gives tensors Python's arithmetic operators and slicing.
"""

from stepwell_buffer.shaped import extents_of as shape
from stepwell_tensor.api.creation import arange, full, generate, literal, tensor_type, zeros
from stepwell_tensor.api.elementwise import (
    astype,
    broadcast_arrays,
    broadcast_to,
    exp,
    log,
    map,
    maximum,
    minimum,
    sqrt,
    tanh,
    where,
)
from stepwell_tensor.api.indexing import compress, gather, get, scatter, set
from stepwell_tensor.api.products import conv, dot, einsum, matmul, max_pool, mean_pool
from stepwell_tensor.api.reductions import (
    all,
    any,
    argmax,
    argmin,
    cumsum,
    map_reduce,
    max,
    mean,
    min,
    prod,
    scan,
    sum,
)
from stepwell_tensor.api.shapes import (
    concat,
    expand_dims,
    flip,
    pad,
    reshape,
    sliding_windows,
    stack,
    tile,
    transpose,
)

__all__ = [
    "all", "any", "arange", "argmax", "argmin", "astype", "broadcast_arrays", "broadcast_to",
    "compress", "concat", "conv", "cumsum", "dot", "einsum", "exp", "expand_dims", "flip", "full",
    "gather", "generate", "get", "literal", "log", "map", "map_reduce", "matmul", "max", "max_pool",
    "maximum", "mean", "mean_pool", "min", "minimum", "pad", "prod", "reshape", "scan", "scatter",
    "set", "shape", "sliding_windows", "sqrt", "stack", "sum", "tanh", "tensor_type",
    "tile", "transpose", "where", "zeros",
]  # fmt: skip
