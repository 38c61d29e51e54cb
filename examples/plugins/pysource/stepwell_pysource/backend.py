from functools import partial
from typing import Any

import numpy as np

from stepwell import Axiom, Backend, Module
from stepwell.backend import Linker
from stepwell.convention import Convention
from stepwell.ir import types_of, without_tokens
from stepwell_arith.axioms import LANEWISE, unlikely
from stepwell_pysource.writer import STATEMENTS, Writer


class SourceBackend(Backend):
    def accepts(self, axiom: Axiom) -> bool:
        return axiom in STATEMENTS or axiom in LANEWISE or axiom is unlikely

    def code(self, module: Module) -> str:
        return "\n".join(Writer(module).lines) + "\n"

    def load(self, module: Module, convention: Convention) -> Linker:
        writer = Writer(module)
        exec("\n".join(writer.lines), writer.namespace)
        types = types_of(without_tokens(module.main.body.params))

        def run(*args: Any) -> Any:
            scalars = [type.literal(arg) for type, arg in zip(types, args, strict=True)]
            with np.errstate(all="ignore"):
                return writer.namespace["f0"](*scalars)

        return partial(convention.link, run)
