"""Which kernels the tile-level form can express, with the same results and the same accesses."""

import math
from collections.abc import Iterable, Iterator, Sequence

from dslc.backends.outlining import Unrolled
from dslc.backends.reading import readable
from dslc.backends.tidying import with_zeroed_loads
from dslc.backends.tilelang.names import Names
from dslc.backends.tilelang.tile_level.fragments import for_fragments
from dslc.backends.tilelang.tile_level.indices import spelled_out, stays_wide, unsigned_subscripts
from dslc.backends.tilelang.tile_level.lanes import Lanes
from dslc.backends.tilelang.tile_level.layouts import Frame, counts_threads, widest_frames
from dslc.backends.tilelang.tile_level.reductions import (
    by_item,
    identity_of,
    needs_ordered_bits,
    note_reduction,
    reduction_of,
)
from dslc.dtypes import I16, I32
from dslc.plan.cost.cards import WARP
from dslc.plan.ir import Stage
from dslc.program.combiners import paired_indices
from dslc.program.expr import Const, Expr, walk
from dslc.program.ir import nodes_in
from dslc.tile import ir, walking
from dslc.tile.runs import Runs

_ASSUMED_ALIGNMENT = 16
_WIDE_OFFSET, _WIDE_SUM = 3, 2  # more instructions to make an offset in 64 bits, and to add it to an address
_ORDERED_BITS = 5  # more for each element than `max.NaN` takes
_PLAIN_TEST = 2  # more for each element that a division tests by itself, than by a thread's extremes
_CLEARED_BYTES = 8  # by one instruction
_MOST_SLOWDOWN = 1.03
_MOST_LANES = 8  # that are taken out of tiles one by one, each in a loop of its own
_MOST_COPIES = 2  # of a point's work; the per-thread form prints more as calls
_NEEDS: dict[type, str] = {
    ir.Atomic: "it has atomics",
    ir.Barrier: "",
    ir.Comment: "",
    ir.If: "its threads branch",
    ir.Let: "",
    ir.Load: "",
    ir.Loop: "",
    ir.Pack: "",
    ir.Pick: "its threads exchange elements",
    ir.Prefetch: "",  # lowering with views makes none
    ir.Store: "",
    ir.Swap: "",
    ir.TileReduce: "",
    ir.TileScan: "it scans, which TileLang would leave to one warp",
    ir.Unpack: "",
}


def obstacle(stage: Stage, kernel: ir.Kernel) -> str:
    """A sentence on why the kernel needs the per-thread form, or nothing. Only a kernel with views shows all causes."""
    is_ordered = paired_indices(nodes_in(*stage.group.statements))
    reason = "it combines in a fixed order" if is_ordered else next(_missing_instructions(kernel), "")
    if kernel.views and not reason:
        kernel = readable(kernel, on_tiles=False)
        spelled = spelled_out(for_fragments(kernel), Names(kernel))
        reason = next(_reasons(kernel, spelled), "")
        if not reason and _is_slower(stage, kernel, spelled):
            reason = "its instructions bound it, and the tile-level form has more"
    return reason and f"It is written for one thread, since {reason}."


def _missing_instructions(kernel: ir.Kernel) -> Iterator[str]:
    if kernel.cluster > 1:
        yield "the blocks of a cluster share its rows"
    if kernel.shared:
        yield "it works on shared memory"
    for step in walking.instructions(kernel.body):
        is_division = isinstance(step, ir.If) and bool(step.merged)  # nothing else chooses between values
        if not is_division and (reason := _NEEDS.get(type(step), "it works on shared memory")):
            yield reason


def _is_slower(stage: Stage, kernel: ir.Kernel, spelled: ir.Kernel) -> bool:
    definitions: dict[Expr, Expr] = {}
    once = _detours(kernel.body, definitions)
    # A loop's are charged to its accesses, which are as many as it has passes.
    loops = [step.body for step in walking.instructions(kernel.body) if isinstance(step, ir.Loop)]
    per_access = max(
        (_detours(body, definitions) / max(sum(map(_per_thread, _accesses(body))), 1) for body in loops), default=0
    )
    # With no known stride it is a general variant, which is slow in any form.
    is_planned = any(isinstance(stride, Const) for view in kernel.views for stride in view.strides)
    is_weighed = is_planned or once + per_access > 0
    per_access += _address_instructions(spelled)
    once -= _choices_left_to_loads(kernel)
    return is_weighed and stage.forecast.slowdown(per_access, per_thread=once) > _MOST_SLOWDOWN


def _choices_left_to_loads(kernel: ir.Kernel) -> int:
    """A thread's fewer instructions: it clears the words of a masked load, and need not choose for each element."""
    saved = 0
    for step in with_zeroed_loads(kernel).body:
        passes, body = (step.passes, step.body) if isinstance(step, Unrolled) else (1, (step,))
        for load in (each for each in body if isinstance(each, ir.Load) and each.zeroed):
            elements = ir.held(load.result.axes)
            saved += passes * (elements - math.ceil(elements * load.result.dtype.size / _CLEARED_BYTES))
    return saved


def _accesses(steps: Iterable[ir.Instruction]) -> list[ir.Access]:
    return [step.access for step in steps if isinstance(step, ir.Load | ir.Store)]


def _per_thread(access: ir.Access) -> float:
    return ir.held(ir.axes_in(access.offset)) / access.width


def _address_instructions(spelled: ir.Kernel) -> float:
    """More for each access, on average. Those whose last subscripts differ only by a constant share an offset."""
    accesses = [each for each in _accesses(walking.instructions(spelled.body)) if each.offset.children]
    views = {view.buffer: view for view in spelled.views}
    addresses, offsets = {}, {}
    for each in (each for each in accesses if len(each.offset.children) > 1):  # a lone subscript is the offset
        if not unsigned_subscripts(each, views[each.buffer]):
            place = *each.offset.children[:-1], ir.split_shift(each.offset.children[-1])[0]
            addresses[each.buffer, place] = offsets[views[each.buffer].strides, place] = _per_thread(each)
    total = _WIDE_OFFSET * sum(offsets.values()) + _WIDE_SUM * sum(addresses.values())
    return total / max(sum(map(_per_thread, accesses)), 1)


def _detours(body: Sequence[ir.Instruction], definitions: dict[Expr, Expr]) -> int:
    """A thread's further instructions, for want of a maximum that keeps NaN, and for a division's plainer test."""
    total = 0
    tests = {step.condition for step in body if isinstance(step, ir.If)}
    for step in reversed(body):
        if isinstance(step, ir.TileReduce) and not tests.isdisjoint(step.results):
            tests.update(step.values)
            total += _PLAIN_TEST * ir.held(ir.axes_in(*step.values))
    for step in body:
        if isinstance(step, ir.Let):
            definitions[step.result] = step.value
        for part in by_item(step) if isinstance(step, ir.TileReduce) and not step.each_thread else ():
            total += _ORDERED_BITS * ir.held(ir.axes_in(*part.values)) * needs_ordered_bits(part, definitions)
            note_reduction(part, definitions)
    return total


def _reasons(kernel: ir.Kernel, spelled: ir.Kernel) -> Iterator[str]:
    steps, frames = list(walking.instructions(kernel.body)), widest_frames(kernel)
    lanes = {lane for step in steps if isinstance(step, ir.Unpack) for lane in step.results}
    alone = lanes & Lanes(kernel.body).read_alone
    computed = (set(step.values) - lanes for step in steps if isinstance(step, ir.Pack))
    if len(alone) > _MOST_LANES or any(len(copies) > _MOST_COPIES for copies in computed):
        yield "neighbouring points share their work"
    for step in steps:
        yield from _against_step(step, steps, frames)
    for frame in frames:
        if len(frame) > 1 and any(map(counts_threads, frame)):
            yield "each thread keeps totals for several rows"
        if math.prod(axis.threads for axis in frame) != kernel.threads:
            yield "some of its tiles are smaller than its block"
    if _reduces_a_loose_tile(steps, frames):
        yield "TileLang may find no layout for the rows of a smaller tile"
    views = {view.buffer: view for view in kernel.views}
    if len(views) < len(kernel.views):
        yield "it sees one tensor in two shapes"
    runs, accesses = Runs(spelled), _accesses(walking.instructions(spelled.body))
    if not all(stays_wide(each, views[each.buffer], spelled, runs) for each in accesses if each.buffer in views):
        yield "TileLang would not see how wide its accesses can be"
    for view in kernel.views:
        has_unit = any(isinstance(stride, Const) for stride in view.strides)
        if has_unit and view.buffer.alignment < _ASSUMED_ALIGNMENT:
            yield "TileLang would take its tensors to be better aligned than they are"


def _reduces_a_loose_tile(steps: Sequence[ir.Instruction], frames: Sequence[Frame]) -> bool:
    """TileLang lays out as it likes what does not come from a widest tile. Other threads may then get a row's total."""
    widest, tied = list(map(set, frames)), set[Expr]()
    for step in steps:
        operands, results = walking.operands(step), walking.results(step)
        axes = ir.axes_in(*operands, *results) | ({step.axis} if isinstance(step, ir.TileReduce) else set())
        if axes in widest or any(node in tied and axes <= ir.axes_in(node) for node in walk(*operands)):
            tied.update(results)
        elif isinstance(step, ir.TileReduce) and results[0].axes:
            return True
    return False


def _lines_across_warps(step: ir.Instruction) -> int:
    """For how many of a thread's results a reduction leaves the warp. TileLang has barriers for each."""
    if not isinstance(step, ir.TileReduce) or step.meeting.threads <= max(WARP // step.meeting.stride, 1):
        return 0
    return ir.held(step.results[0].axes)


def _against_step(step: ir.Instruction, steps: Sequence[ir.Instruction], frames: Sequence[Frame]) -> Iterator[str]:
    match step:
        case ir.TileReduce(each_thread=True):
            folds = (each for each in steps if isinstance(each, ir.TileReduce) and each.each_thread)
            if step.results[0].axes and not any(each.values == step.results for each in folds):
                yield "each thread keeps totals for several rows"
            if any(identity_of(part) is None for part in by_item(step)):
                yield "TileLang lacks one of its reductions"
        case ir.TileReduce() if not all(map(reduction_of, by_item(step))):
            yield "TileLang lacks one of its reductions"
        case ir.Load(access=access) | ir.Store(access=access) if access.buffer.dtype == I16 and access.width == 16:
            yield "TileLang has no vector of sixteen i16"
        case ir.Unpack(_, tile) if set(tile.axes) not in map(set, frames):
            yield "TileLang may find no layout for the lanes of a smaller tile"
        case ir.Swap(result, _, axis, distance):
            in_reach = distance < axis.vector * min(axis.threads, max(WARP // axis.stride, 1))
            if not in_reach or result.axes not in frames:
                yield "its threads exchange elements"
        case ir.Loop():
            loaded = {each.result for each in step.body if isinstance(each, ir.Load)}
            if any(carried.update in loaded for carried in step.carried):
                yield "its loop loads ahead"
            if any(_lines_across_warps(inner) for inner in step.body) or max(map(_lines_across_warps, steps)) > 2:
                yield "its warps meet often, and TileLang's reductions take more barriers"
            if not (isinstance(step.step, Const) and step.step.dtype == I32):
                yield "TileLang would count its loop in 32 bits"
