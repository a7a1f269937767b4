"""Which kernels the tile-level form can express, with the same results and the same accesses."""

import math
from collections.abc import Iterator, Mapping

from dslc.backends.extremes import with_own_extremes
from dslc.backends.tilelang.names import Names
from dslc.backends.tilelang.tile_level.indices import spelled_out, stays_wide
from dslc.dtypes import F32, I16
from dslc.plan.ir import Stage
from dslc.program.combiners import paired_indices
from dslc.program.expr import Const, Expr, Op
from dslc.program.ir import nodes_in
from dslc.tile import ir, walking
from dslc.tile.runs import Runs

Frame = tuple[ir.Axis, ...]

_ASSUMED_ALIGNMENT = 16
_MORE_INSTRUCTIONS = 5  # for each access, whose offset has 64 bits; as counted in the examples' SASS
_ORDERED_BITS = 5  # more for each element than `max.NaN` takes
_OWN_TEST = 2  # more for each element that a division tests
_MOST_SLOWDOWN = 1.03
_NEEDS: dict[type, str] = {
    ir.Atomic: "it has atomics",
    ir.Barrier: "",
    ir.Comment: "",
    ir.If: "its threads branch",
    ir.Let: "",
    ir.Load: "",
    ir.Loop: "it carries registers through a loop",
    ir.Pack: "neighbouring points share their work",
    ir.Pick: "its threads exchange elements",
    ir.Store: "",
    ir.Swap: "its threads exchange elements",
    ir.TileReduce: "",
    ir.TileScan: "it scans",
    ir.Unpack: "neighbouring points share their work",
}


def obstacle(stage: Stage, kernel: ir.Kernel) -> str:
    """A sentence on why the kernel needs the per-thread form, or nothing."""
    kernel = with_own_extremes(kernel)
    is_ordered = paired_indices(nodes_in(*stage.group.statements))
    reason = "it combines in a fixed order" if is_ordered else next(_reasons(kernel), "")
    # With no known stride it is a general variant, which is slow in any form.
    is_planned = any(isinstance(stride, Const) for view in kernel.views for stride in view.strides)
    detours = _detours(kernel)
    is_weighed = not reason and (is_planned or detours > 0)
    if is_weighed and stage.forecast.slowdown(_MORE_INSTRUCTIONS, per_thread=detours) > _MOST_SLOWDOWN:
        reason = "its instructions bound it, and the tile-level form has more"
    return reason and f"It is written for one thread, since {reason}."


def _detours(kernel: ir.Kernel) -> int:
    """A thread's further instructions, for want of a maximum that keeps NaN and of a reduction of its own elements."""
    definitions: dict[Expr, Expr] = {}
    total = 0
    for step in kernel.body:
        if isinstance(step, ir.Let):
            definitions[step.result] = step.value
        elif isinstance(step, ir.TileReduce) and step.each_thread:
            total += _OWN_TEST * ir.held(ir.axes_in(*step.values))
        elif isinstance(step, ir.TileReduce):
            total += _ORDERED_BITS * ir.held(ir.axes_in(*step.values)) * needs_ordered_bits(step, definitions)
            note_reduction(step, definitions)
    return total


def _is_shortcut(step: ir.Instruction) -> bool:
    """Whether it is part of what a thread does on its own to save time. With views, only a division has such parts."""
    return (isinstance(step, ir.If) and bool(step.merged)) or (isinstance(step, ir.TileReduce) and step.each_thread)


def _reasons(kernel: ir.Kernel) -> Iterator[str]:
    if kernel.cluster > 1:
        yield "the blocks of a cluster share its rows"
    if kernel.shared:
        yield "it works on shared memory"
    for step in walking.instructions(kernel.body):
        if _is_shortcut(step):
            continue
        if reason := _NEEDS.get(type(step), "it works on shared memory"):
            yield reason
        elif isinstance(step, ir.TileReduce) and not reduction_of(step):
            yield "TileLang lacks one of its reductions"
        elif isinstance(step, ir.Load | ir.Store):
            yield from _against_access(step.access, kernel)
    for frame in widest_frames(kernel):
        strides = [math.prod(later.threads for later in frame[at + 1 :]) for at in range(len(frame))]
        in_order = all(axis.threads == 1 or axis.stride == stride for axis, stride in zip(frame, strides, strict=True))
        if not in_order or any(axis.vector > 1 for axis in frame[:-1]):
            yield "its threads do not lie in the order of its axes"
        if math.prod(axis.threads for axis in frame) != kernel.threads:
            yield "some of its tiles are smaller than its block"
    buffers = [view.buffer for view in kernel.views]
    if len(set(buffers)) < len(buffers):
        yield "it sees one tensor in two shapes"
    if kernel.views:
        runs = Runs(spelled := spelled_out(kernel, Names(kernel)))
        views = {view.buffer: view for view in kernel.views}
        accesses = [step.access for step in spelled.body if isinstance(step, ir.Load | ir.Store)]
        if not all(stays_wide(each, views[each.buffer], runs) for each in accesses if each.buffer in views):
            yield "TileLang would not see how wide its accesses can be"
    for view in kernel.views:
        has_unit = any(isinstance(stride, Const) for stride in view.strides)
        if has_unit and view.buffer.alignment < _ASSUMED_ALIGNMENT:
            yield "TileLang would take its tensors to be better aligned than they are"


def _against_access(access: ir.Access, kernel: ir.Kernel) -> Iterator[str]:
    if access.buffer.dtype == I16 and access.width == 16:
        yield "TileLang has no vector of sixteen i16"
    if access.along and access.along != kernel.axes_of(access.offset, access.mask)[-1]:
        yield "it transposes"


def widest_frames(kernel: ir.Kernel) -> list[Frame]:
    """The sets of axes that tiles have, less those that lie within another."""
    frames = dict.fromkeys(kernel.axes_of(*walking.operands(step), *walking.results(step)) for step in kernel.body)
    frames |= {
        kernel.axes_of(*step.results, ir.Position(step.axis)): None
        for step in kernel.body
        if isinstance(step, ir.TileReduce)
    }
    return [frame for frame in frames if frame and not any(set(frame) < set(other) for other in frames)]


def reduction_of(reduce: ir.TileReduce) -> str | None:
    """Which `T.reduce_*` does it. Those drop NaN, so an extreme of floats is that of their bits as integers."""
    operation = reduce.function.sole_operation
    if operation is None or reduce.each_thread:
        return None
    if operation.name in ("add", "index_add"):
        return "sum"
    if operation.name in ("fmax", "fmin"):
        return operation.name.removeprefix("f")
    is_extreme = operation.name in ("max", "min") and (operation.dtype.kind == "int" or operation.dtype == F32)
    return operation.name if is_extreme else None


def goes_by_bits(reduce: ir.TileReduce) -> bool:
    """Whether it is an extreme of floats that must keep NaN."""
    operation = reduce.function.sole_operation
    return operation is not None and operation.dtype == F32 and operation.name in ("max", "min")


def needs_ordered_bits(reduce: ir.TileReduce, definitions: Mapping[Expr, Expr]) -> bool:
    """The bits of magnitudes are in order as they are, with NaN on top."""
    how = reduction_of(reduce) if goes_by_bits(reduce) else None
    return how == "min" or (how == "max" and not _is_magnitude(reduce.values[0], definitions))


def note_reduction(reduce: ir.TileReduce, definitions: dict[Expr, Expr]) -> None:
    """The greatest of some magnitudes is one too."""
    if reduction_of(reduce) == "max" and goes_by_bits(reduce) and not needs_ordered_bits(reduce, definitions):
        definitions[reduce.results[0]] = Op(F32, "abs", reduce.values)


def _is_magnitude(value: Expr, definitions: Mapping[Expr, Expr]) -> bool:
    """Whether a value has no sign, or is the padding of a maximum."""
    match definitions.get(value, value):
        case Op(name="where", args=(_, *sides)):
            return all(_is_magnitude(side, definitions) for side in sides)
        case Const(value=number):
            return number == -math.inf
        case Op(name=name):
            return name == "abs"
    return False
