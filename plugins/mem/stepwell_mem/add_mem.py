"""Make the order of effects explicit, by threading tokens through every op that has one."""

from stepwell import Builder, Context, Function, Op, Phase, Rewriter, Value
from stepwell.structure import is_control
from stepwell_mem.axioms import HOST
from stepwell_mem.carrying import Carrier
from stepwell_mem.tokens import TokenType, has_tokens, spaces_among, spaces_touched


class _Threader(Carrier[str]):
    """store(p, x); y = load(q)  =>  m1 = store(p, x, m0); y, m2 = load(q, m1)"""

    def threaded(self, function: Function, spaces: list[str]) -> Function:
        body = function.body
        for position, space in enumerate(spaces, len(body.params)):
            self.current[space] = Value(TokenType(space), None, position, True)
        self.reuses = True
        with Builder([*body.params, *self.current.values()]) as builder:
            yields = self.inline(body, *body.params)
            body = builder.top.close([*yields, *self.current.values()])
        return Function(function.name, body, function.attrs)

    def visit(self, op: Op) -> None:
        if not op.effects:
            super().visit(op)
        elif op.regions:
            self.carry(op, list(self.current))  # normalizers take out those that do not change
        else:
            touched = spaces_touched(op) or self.current
            spaces = [space for space in self.current if space in touched]
            self.extend(op, spaces, [self.current[space] for space in spaces])


def _run(function: Function, context: Context) -> Function:
    if not function.body.effects or has_tokens(function):
        return function
    values = list(function.body.params)
    for op in function.body.walk():
        values += op.results
        for region in op.regions:
            if op.effects and not is_control(op):
                return function  # no token can pass this op, and a chain around it would lie
            values += region.params
    spaces = [HOST, *sorted(spaces_among(values) - {HOST})]
    function = _Threader(context.rules).threaded(function, spaces)
    return Rewriter().function(function) if function.body.idle else function


ADD_MEM = Phase(
    "mem.add_mem",
    "Thread one token per address space through effects, and forward stores to loads.",
    _run,
    after=["mem.mem2reg", "buffer.lower_ptr", "affine.lower_index", "affine.outline_parallel"],
    before=["affine.lower_for", "arith.expand_math"],
    always=True,
)
