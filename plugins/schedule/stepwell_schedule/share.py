"""The phase that brings kernels together before each is scheduled."""

from stepwell import Context, Function, Phase, Rewriter
from stepwell_affine.loops import for_, reduce
from stepwell_arith.vectors import splat
from stepwell_buffer.axioms import map_
from stepwell_mem.axioms import slot
from stepwell_schedule.rewrites.equal_extents import equate_extents
from stepwell_schedule.rewrites.extremes import FloatBounder
from stepwell_schedule.rewrites.idle_trips import skip_idle_trips
from stepwell_schedule.rewrites.jam_pivots import jam_pivots
from stepwell_schedule.rewrites.jam_trips import jam_trips
from stepwell_schedule.rewrites.join_kernels import join_nested_kernels
from stepwell_schedule.rewrites.look_ahead import look_ahead
from stepwell_schedule.rewrites.merge_kernels import KernelMerger
from stepwell_schedule.rewrites.merge_loops import LoopMerger
from stepwell_schedule.rewrites.merge_points import PointMerger
from stepwell_schedule.rewrites.pack_reads import pack_reads
from stepwell_schedule.rewrites.pack_weights import packing_weights
from stepwell_schedule.rewrites.precompute import precomputing
from stepwell_schedule.rewrites.privatize import Privatizer
from stepwell_schedule.rewrites.promote import Promoter
from stepwell_schedule.rewrites.recurrences import carry_last_write
from stepwell_schedule.rewrites.relayout import Relayout
from stepwell_schedule.rewrites.roll_stage import StageRoller
from stepwell_schedule.rewrites.share_loops import LoopSharer
from stepwell_schedule.rewrites.sink_checks import CheckSinker
from stepwell_schedule.rewrites.sink_loops import LoopSinker
from stepwell_schedule.rewrites.sink_recurrences import RecurrenceSinker
from stepwell_schedule.rewrites.skip_runs import skip_unselected_runs
from stepwell_schedule.rewrites.sparing import OutsideKernels, SparingRewriter
from stepwell_schedule.rewrites.substitution import take_newest_steps_last
from stepwell_schedule.rewrites.swap_buffers import Swapper
from stepwell_schedule.rewrites.trim_fills import FillTrimmer
from stepwell_schedule.rewrites.wavefront import Wavefronts


def _has_lanes(context: Context) -> bool:
    """If not, scalar code must stay so."""
    return context.accepts(slot) and context.accepts(splat)


def _through_loops(function: Function, context: Context) -> Function:
    threads = context.target.threads
    given, function = function, RecurrenceSinker().apply(function)
    has_moved, sinker = function is not given, LoopSinker(threads)
    sunk = sinker.function(function)
    function = sunk if sinker.has_sunk else function
    function = Promoter(function).function(function)
    function = OutsideKernels([jam_trips, jam_pivots]).function(function)
    function = SparingRewriter([carry_last_write, skip_idle_trips]).function(function)
    function = LoopMerger().apply(function)
    if threads > 1:
        function = Privatizer(threads).function(function)
    if _has_lanes(context):
        rules = [precomputing(threads), take_newest_steps_last, skip_unselected_runs]
        function = OutsideKernels(rules).function(function)
    return KernelMerger().apply(function) if has_moved or sinker.has_sunk else function


def _run(function: Function, context: Context) -> Function:
    threads = context.target.threads
    function = KernelMerger().apply(FillTrimmer().apply(Swapper().apply(function)))
    function = PointMerger().apply(function)
    if function.attrs.get("distinct"):
        if for_ in function.body.axioms:
            function = _through_loops(function, context)
        if any(op.axiom is map_ and map_ in op.regions[0].axioms for op in function.body.walk()):
            function = Rewriter([join_nested_kernels]).function(function)
        has_products = _has_lanes(context) and {for_, reduce, map_} <= function.body.axioms
        if has_products:
            function = OutsideKernels([packing_weights(context.target)]).function(function)
        function = pack_reads(Relayout().apply(function))
        if has_products:
            function = OutsideKernels([look_ahead]).function(function)
    for rewriter in (StageRoller(threads), LoopSharer(), Wavefronts(context.target)):
        function = rewriter.apply(function)
    # The views that equate extents come late, since what moves a buffer wants it under one name.
    return FloatBounder().apply(CheckSinker().apply(equate_extents(function)))


SHARE = Phase(
    "schedule.share",
    "Merge kernels, move loops into them, have them share outer loops, and shrink temporaries.",
    _run,
    looks_at=[map_.name, for_.name, reduce.name],
)
