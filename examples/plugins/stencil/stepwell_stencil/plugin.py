from stepwell import hookimpl
from stepwell_schedule.expansion import Expansion
from stepwell_stencil.pattern import STENCIL

STEPWELL_API = 1
REQUIRES = ["schedule"]


@hookimpl
def stepwell_expansions() -> list[Expansion]:
    return [STENCIL]
