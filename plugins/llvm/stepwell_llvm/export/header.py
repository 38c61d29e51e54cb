"""The C header of an exported function. No text of the user's enters it but checked names."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from stepwell.backend import HEADER_BANNER
from stepwell_llvm.export.interface import MESSAGE_BYTES, STATUSES, Input, Interface, Output

_TYPES = {
    "bool": "bool",
    "float16": "_Float16",
    "float32": "float",
    "float64": "double",
    "complex64": "float _Complex",
    "complex128": "double _Complex",
}

_FRAME = """\
/* {banner}
 * It is for {processor}. Link with -lm -pthread. */
#ifndef STEPWELL_{name}_H
#define STEPWELL_{name}_H

#include <stdbool.h>
#include <stdint.h>

#ifndef STEPWELL_TYPES
#define STEPWELL_TYPES
typedef enum {{
{statuses}
}} stepwell_status;

typedef struct {{
    char message[{message_bytes}];
}} stepwell_error;
#endif

#ifdef __cplusplus
extern "C" {{
#endif

{structures}/* Arrays are dense, and one that is written must not overlap another.
 * On success, each result is set. On failure, `error` says why unless it is NULL,
 * and there is nothing to release. */
stepwell_status {name}(
{parameters}
);

/* Releases the `data` of a result. NULL is ignored. */
void {name}_free(void *data);

#ifdef __cplusplus
}}
#endif

#endif
"""


def header(interface: Interface, processor: str) -> str:
    name, outputs = interface.name, list(enumerate(interface.outputs))
    lines = [line for each in interface.inputs for line in _input(each, interface.knows_writes)]
    for number, output in outputs:
        kind = _c_type(output.dtype) if output.rank is None else f"{name}_result{number}"
        lines.append(f"{kind} *result{number},")
    return _FRAME.format(
        banner=HEADER_BANNER,
        processor=processor,
        name=name,
        statuses=",\n".join(f"    STEPWELL_{each} = {i}" for i, each in enumerate(STATUSES)),
        message_bytes=MESSAGE_BYTES,
        structures="".join(_structure(f"{name}_result{i}", output) for i, output in outputs),
        parameters="\n".join(f"    {line}" for line in [*lines, "stepwell_error *error"]),
    )


def _c_type(dtype: np.dtype[Any]) -> str:
    return _TYPES.get(dtype.name, f"{dtype.name}_t")


def _input(given: Input, knows_writes: bool) -> Iterator[str]:
    name, kind, array = given.name, _c_type(given.dtype), given.array
    if array is None:
        yield f"const {kind} *{name}," if given.dtype.kind == "c" else f"{kind} {name},"
        return
    extents = [f"{name}_extent{axis}" if n is None else n for axis, n in enumerate(array.shape)]
    stored = "".join(f"[{extents[axis]}]" for axis in array.order) or "one element"
    is_in_c_order = list(array.order) == sorted(array.order)
    note = stored if is_in_c_order else f"{stored}: the axes lie in the order {array.order}"
    yield f"{'const ' * (knows_writes and not array.written)}{kind} *{name}, /* {note} */"
    yield from (f"int64_t {extents[axis]}," for axis in given.open_axes)


def _structure(name: str, output: Output) -> str:
    if output.rank is None:
        return ""
    fields = [f"{_c_type(output.dtype)} *data;"]
    if output.rank:
        fields += [f"int64_t shape[{output.rank}];"]
        fields += [f"int64_t strides[{output.rank}]; /* in elements */"]
    return "typedef struct {\n" + "".join(f"    {field}\n" for field in fields) + f"}} {name};\n\n"
