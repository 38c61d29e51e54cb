"""Turn slots of one element into SSA values."""

from stepwell import Context, Function, Op, Phase, Type, Value
from stepwell_arith.axioms import constant
from stepwell_mem import axioms as mem
from stepwell_mem.carrying import Carrier
from stepwell_mem.slots import Load, Store
from stepwell_mem.survey import Survey


class _Promoter(Carrier[Value]):
    """s = slot; if c { store(s, x) }; load(s)  =>  if c { x } else { 0 }"""

    def __init__(self, survey: Survey, context: Context) -> None:
        super().__init__(context.rules)
        self.survey = survey

    def visit(self, op: Op) -> None:
        if found := self.survey.use_by(op):
            use, cell = found
            if isinstance(use, Load):
                self.values[op.result] = self.current[cell.slot]
            elif isinstance(use, Store):
                self.current[cell.slot] = self[use.value]
            return
        if self.survey.reaches_into(op):
            inside = self.survey.inside[op].items()
            self.carry(op, [slot for slot, stores in inside if stores and slot in self.current])
        else:
            super().visit(op)
        for result in op.results:
            if result in self.survey.slots:
                self.current[result] = _before_any_store(result.type.element)


def _before_any_store(type: Type) -> Value:
    return mem.slot(type=type) if isinstance(type, mem.PointerType) else constant(0, type)


def _run(function: Function, context: Context) -> Function:
    # Promoting a slot that holds a pointer may free the slot that it points to.
    while (survey := Survey(function, range(1, 2))).slots:
        function = _Promoter(survey, context).function(function)
    return function


MEM2REG = Phase(
    "mem.mem2reg",
    "Turn a slot of one element into values that branches and loops carry.",
    _run,
    after=["mem.sroa", "buffer.lower_ptr", "affine.lower_index", "affine.outline_parallel"],
    always=True,  # any plugin's op may make a slot
)
