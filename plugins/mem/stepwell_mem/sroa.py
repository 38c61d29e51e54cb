"""Split small arrays on the stack into their elements."""

from stepwell import Context, Function, Op, Phase, Rewriter, Value, active
from stepwell_mem import axioms as mem
from stepwell_mem.slots import Load, Store
from stepwell_mem.survey import Cell, Survey


class _Splitter(Rewriter):
    """s = slot [4, 4]; load(lea(s, 3, 3))  =>  s15 = slot; load(s15)"""

    def __init__(self, survey: Survey, context: Context) -> None:
        super().__init__(context.rules)
        self.survey = survey
        self.parts: dict[Cell, Value] = {}

    def is_untouched(self, op: Op) -> bool:
        return not self.survey.reaches_into(op) and super().is_untouched(op)

    def visit(self, op: Op) -> None:
        if found := self.survey.use_by(op):
            use, cell = found
            active().location = op.location
            if isinstance(use, Load):
                self.values[op.result] = mem.load(self.parts[cell], type=op.result.type)
            elif isinstance(use, Store):
                mem.store.emit(self.parts[cell], self[use.value])
            return
        super().visit(op)
        for result in op.results:
            for offset in sorted(self.survey.slots.get(result, ())):
                self.parts[Cell(result, offset)] = mem.slot(type=result.type.to_element)


def _run(function: Function, context: Context) -> Function:
    sizes = range(2, context.options["max-elements"] + 1)
    while (survey := Survey(function, sizes)).slots:
        function = _Splitter(survey, context).function(function)
    return function


SROA = Phase(
    "mem.sroa",
    "Split a small slot that is indexed by constants into one slot per element.",
    _run,
    after=["buffer.lower_ptr", "affine.lower_index", "affine.outline_parallel"],
    always=True,  # any plugin's op may make a slot
    options={"max-elements": 16},
)
