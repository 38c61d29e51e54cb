"""The phase that brings kernels together before each is scheduled."""

from stepwell import Context, Function, Phase
from stepwell_schedule.merge_kernels import KernelMerger
from stepwell_schedule.roll_stage import StageRoller
from stepwell_schedule.share_loops import LoopSharer


def _run(function: Function, context: Context) -> Function:
    for rewriter in (KernelMerger(), StageRoller(context.target.threads), LoopSharer()):
        function = rewriter.apply(function)
    return function


SHARE = Phase(
    "schedule.share",
    "Merge kernels over one grid, have others share outer loops, and shrink their temporaries.",
    _run,
    looks_at=["buffer.map"],
)
