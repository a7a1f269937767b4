"""Reads and stores, as masked accesses that are as wide as can be proved safe.

Memory safety rests on this file alone: an access is masked by every bound that is not proved right here.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING

from dslc.dtypes import BOOL, F32, I32, I64
from dslc.errors import Span
from dslc.lower.arithmetic import cast, common, convert, index_op, widen
from dslc.lower.scope import Scope
from dslc.plan.analysis.alignment import run_length, stride_of
from dslc.plan.analysis.lanes import Run
from dslc.plan.launch.shared import SHARED_ACCESS_BYTES
from dslc.program.bounds import inside, is_rectangular
from dslc.program.build import all_of, conjuncts, const, op, unnamed
from dslc.program.expr import FALSE, TRUE, Const, Expr, Index, Op, Read, Tensor, free_in
from dslc.program.ir import Statement
from dslc.program.poly import poly
from dslc.tile.ir import (
    Access,
    Atomic,
    Axis,
    Instruction,
    Let,
    Load,
    Pack,
    Position,
    Store,
    Unpack,
    View,
    axes_in,
    split_shift,
)

if TYPE_CHECKING:
    from dslc.lower.expressions import Lowering

_FARTHEST_SHIFT = 1024  # elements


def access(
    lowering: Lowering,
    tensor: Tensor,
    subscripts: Sequence[Expr],
    scope: Scope,
    indices: frozenset[Index],
    guard: Expr = TRUE,
) -> Access:
    """The elements at `subscripts`, for the valid points of `indices` where `guard` holds."""
    builder, context = lowering.builder, lowering.context
    tests = [*conjuncts(inside(subscripts, tensor.shape, context.facts)), *conjuncts(guard)]
    mask = all_of([scope.valid(indices), *(lowering.wide(test, scope) for test in tests)])
    plain = Access(
        builder.buffer(tensor), offset(lowering, tensor, subscripts, scope), builder.hinted(f"{tensor.name}_mask", mask)
    )
    for index in free_in(subscripts) & builder.axis_of.keys():
        axis, whole = builder.axis_of[index], scope.coordinate(index).valid == TRUE
        width = math.gcd(axis.vector, run_length(tensor, subscripts, index, context, guard, whole_tiles=whole))
        if width > 1 and axis in axes_in(plain.offset):
            return _in_runs(plain, axis, width)
    return plain


def _in_runs(place: Access, along: Axis, width: int) -> Access:
    most = SHARED_ACCESS_BYTES // place.buffer.dtype.size if place.buffer.space == "shared" else width
    return replace(place, along=along, width=min(width, most))


def offset(lowering: Lowering, tensor: Tensor, subscripts: Sequence[Expr], scope: Scope) -> Expr:
    """Scalar terms come first, so that a tile adds them once, and a constant last, so that a window has one address."""
    layout = lowering.context.layout(tensor)
    if lowering.builder.views is not None:
        return _element(lowering, tensor, subscripts, scope)
    if tensor in lowering.stage.shared:
        return _within_part(lowering, tensor, subscripts, scope)
    shift = 0
    if layout.unit is not None and subscripts[layout.unit].free:
        # The rest is then no greater than the whole, and so cannot wrap.
        shift = (at := poly(subscripts[layout.unit])).offset % _FARTHEST_SHIFT
        subscripts = [
            (at - shift).expr() if shift and dim == layout.unit else own for dim, own in enumerate(subscripts)
        ]
    dtype = I64 if layout.wide else I32
    terms = []
    for dim, subscript in enumerate(subscripts):
        stride = lowering.builder.hinted(f"{tensor.name}_stride{dim}", _stride(lowering, tensor, dim, scope))
        terms.append(index_op("mul", convert(lowering.wide(subscript, scope), dtype), stride))
    total: Expr = const(0, dtype)
    for term in sorted(terms, key=lambda term: len(axes_in(term))):
        total = index_op("add", total, lowering.builder.offset_of(tensor, term))
        lowering.builder.offset_of(tensor, total)
    return _shifted(lowering, total, shift)


def _within_part(lowering: Lowering, tensor: Tensor, subscripts: Sequence[Expr], scope: Scope) -> Expr:
    """The offset in a block's own part of a temporary."""
    builder, shape = lowering.builder, lowering.builder.part_shape(tensor)
    total: Expr = const(0, I32)
    for dim, (share, subscript) in enumerate(zip(lowering.stage.shared[tensor], subscripts, strict=True)):
        if isinstance(share, int) or share in builder.axis_of:
            at = convert(lowering.wide(subscript, scope), I32) if isinstance(share, int) else builder.position(share)
            total = builder.offset_of(tensor, index_op("add", total, index_op("mul", at, math.prod(shape[dim + 1 :]))))
    return total


def _stride(lowering: Lowering, tensor: Tensor, dim: int, scope: Scope) -> Expr:
    layout = lowering.context.layout(tensor)
    dtype = I64 if layout.wide else I32
    if dim in layout.passed(len(tensor.shape)):
        return convert(lowering.builder.stride(tensor, dim), dtype)
    # A factor of a stride fits wherever the stride does.
    sizes = _factors(stride_of(tensor, dim, lowering.context))
    return reduce(partial(index_op, "mul"), (convert(lowering.wide(size, scope), dtype) for size in sizes))


def _element(lowering: Lowering, tensor: Tensor, subscripts: Sequence[Expr], scope: Scope) -> Expr:
    """The offset, for a backend that works it out from a View."""
    builder, dtype = lowering.builder, I64 if lowering.context.layout(tensor).wide else I32
    assert builder.views is not None
    if tensor not in builder.views:
        shape = tuple(convert(lowering.wide(size, scope), dtype) for size in tensor.shape)
        strides = tuple(_stride(lowering, tensor, dim, scope) for dim in range(len(shape)))
        builder.views[tensor] = View(builder.buffer(tensor), shape, strides)
    places = (lowering.wide(at, scope) for at in subscripts or [const(0)])
    return Op(dtype, "element", tuple(convert(at, I64) if dtype == I64 else at for at in places))


def _shifted(lowering: Lowering, offset: Expr, shift: int) -> Expr:
    if shift:
        lowering.builder.unnamed.add(offset := index_op("add", offset, shift))
    return offset


def _factors(value: Expr) -> list[Expr]:
    if isinstance(value, Op) and value.name == "mul":
        return [factor for arg in value.args for factor in _factors(arg)]
    return [value]


def load(lowering: Lowering, read: Read, scope: Scope) -> Expr:
    """The element as it is stored, or widened if it came with its neighbours.

    Outside the tensor it is any value, unless it `is_filled`.
    """
    if read.guard != FALSE and read.span:
        check(lowering, read.reported or read.tensor, read.subscripts, read.guard, read.span, scope, read.free)
    indices = free_in(read.subscripts)
    scope = scope.owner(indices)
    if read in lowering.runs:
        run, lane = lowering.runs[read]
        return _load_run(lowering, read, run, scope)[lane]
    key = read.tensor, read.version, read.subscripts
    if key not in scope.known:
        source = access(lowering, read.tensor, read.subscripts, scope, indices, lowering.demands.get(key, TRUE))
        name = lowering.names.get(read, read.tensor.name)
        name = name if read.dtype.size >= 4 or read.dtype == BOOL else f"{name}_{read.dtype}"
        result = lowering.builder.value(name, read.dtype, axes_in(source.offset, source.mask))
        scope.body.append(Load(result, source, zeroed := _gives_zeros(lowering, read, source)))
        scope.known[key] = (result,)
        lowering.zeroed.update([result] * zeroed)
    return scope.known[key][0]


def is_filled(lowering: Lowering, read: Read, loaded: Expr) -> bool:
    """Whether what `load` gave is the read's value outside the tensor too."""
    return _is_inside(lowering, read) or (loaded in lowering.zeroed and _has_zero_fill(read))


def tested_subscripts(lowering: Lowering, read: Read) -> Sequence[Expr]:
    """A run lies in its tensor whole, or not at all."""
    return lowering.runs[read][0].first if read in lowering.runs else read.subscripts


def _is_inside(lowering: Lowering, read: Read) -> bool:
    """Wherever its value matters."""
    shape, facts, known = read.tensor.shape, lowering.context.facts, lowering.uses.get(read, ())
    if inside(tested_subscripts(lowering, read), shape, facts) == TRUE:
        return True
    # A backend with its own layout clears a masked load for nothing, and then schedules it better.
    if lowering.context.target.features.own_layout and _has_zero_fill(read):
        return False
    return bool(known) and all(test in known for test in conjuncts(inside(read.subscripts, shape, facts)))


def _has_zero_fill(read: Read) -> bool:
    return isinstance(fill := unnamed(read.fill), Const) and fill == const(0, fill.dtype)


def _gives_zeros(lowering: Lowering, read: Read, source: Access) -> bool:
    """Clearing a load's registers is cheaper than a choice for each element. CUDA is slow to clear part of one.

    The assembler may move a cleared load down to its first use, where the thread then waits for it alone. It does so
    among a scan's steps, and in code for one thread unless that use is in the next pass.
    """
    stage = lowering.stage
    if lowering.builder.views is not None or stage.forecast.survey.scanned:
        return False
    is_cheap = stage.loads_ahead and read.dtype.size * source.width >= I32.size
    is_cheap = is_cheap or lowering.context.target.features.own_layout
    return is_cheap and _has_zero_fill(read) and not _is_inside(lowering, read)


def _over_run(place: Access, run: Run, lowering: Lowering) -> Access:
    axis = lowering.builder.lanes(run.width)
    start, shift = split_shift(place.offset)
    lanes = _shifted(lowering, lowering.builder.hinted("offset", index_op("add", start, Position(axis))), shift)
    return _in_runs(replace(place, offset=lanes), axis, run.width)


def _load_run(lowering: Lowering, read: Read, run: Run, scope: Scope) -> tuple[Expr, ...]:
    builder, key = lowering.builder, (read.tensor, read.version, run)
    if key not in scope.known:
        first = access(lowering, read.tensor, run.first, scope, free_in(run.first))
        source, axes = _over_run(first, run, lowering), axes_in(first.offset, first.mask)
        loaded = builder.value(f"{read.tensor.name}_run", read.dtype, axes_in(source.offset, source.mask))
        scope.body.append(Load(loaded, source, zeroed := _gives_zeros(lowering, read, source)))
        if widen(loaded) != loaded:
            narrow, loaded = loaded, builder.value(f"{read.tensor.name}_run", read.dtype.widened, loaded.axes)
            scope.body.append(Let(loaded, widen(narrow)))
        lanes = tuple(builder.value(read.tensor.name, loaded.dtype, axes) for _ in range(run.width))
        scope.body.append(Unpack(lanes, loaded))
        scope.known[key] = lanes
        lowering.zeroed.update(lanes * zeroed)
    return scope.known[key]


def store_run(lowering: Lowering, run: Run, statements: Sequence[Statement], scope: Scope) -> list[Instruction]:
    """As `store`, for statements that fill a run. A cast that they all end in is made once, on the packed tile."""
    first = statements[0]
    target = access(lowering, first.tensor, run.first, scope, frozenset(first.axes), first.guard)
    return packed_store(lowering, first.tensor, lanes_of(lowering, statements, scope), _over_run(target, run, lowering))


def lanes_of(lowering: Lowering, statements: Sequence[Statement], scope: Scope) -> Sequence[Expr]:
    """The statements' values in one wide type, which is yet to be cast to their tensor's."""
    values = [unnamed(statement.value) for statement in statements]
    if all(isinstance(v, Op) and v.name == "cast" and v.args[0].dtype == F32 for v in values):
        values = [value.children[0] for value in values]
    return common(*(lowering.wide(value, scope) for value in values))


def packed_store(lowering: Lowering, tensor: Tensor, lanes: Sequence[Expr], target: Access) -> list[Instruction]:
    axes = [*axes_in(*lanes), lowering.builder.lanes(len(lanes))]
    packed = lowering.builder.value(f"{tensor.name}_run", lanes[0].dtype, axes)
    return [Pack(packed, tuple(lanes)), Store(target, cast(packed, tensor.dtype))]


def check(
    lowering: Lowering,
    tensor: Tensor,
    subscripts: Sequence[Expr],
    guard: Expr,
    span: Span,
    scope: Scope,
    indices: frozenset[Index],
    reported: Tensor | None = None,
) -> None:
    """Records a fault for the valid points where `guard` holds and a subscript is out of range."""
    facts = lowering.context.facts
    running = facts.given(*(op("lt", index.start, index.stop) for index in (*indices, *lowering.counted)))
    tests = [op("not", inside(subscripts, tensor.shape, facts)), *(t for t in conjuncts(guard) if not running.holds(t))]
    # An index that decides nothing need only have a point, so a gathered row is checked once and not for each element.
    deciding = free_in([*tests, *(index for index in indices if not is_rectangular(index))])
    padded = sorted((i for i in indices - deciding if scope.valid([i]) != TRUE), key=lambda index: index.serial)
    tests += [op("lt", index.start, index.stop) for index in padded if _may_be_empty(lowering, index)]
    mask = all_of([scope.valid(indices & deciding), *(lowering.wide(test, scope) for test in tests)])
    key = reported or tensor, span.line, mask
    if mask != FALSE and key not in scope.known:
        scope.known[key] = ()
        scope.body.append(lowering.builder.fault(reported or tensor, span, mask))


def _may_be_empty(lowering: Lowering, index: Index) -> bool:
    """A loop over an empty range does not run, and neither do blocks that would divide it."""
    resident = lowering.stage.tiles[index].resident
    return resident and not lowering.context.facts.holds(op("lt", index.start, index.stop))


def store(lowering: Lowering, statement: Statement, scope: Scope) -> Instruction:
    """Computes all that a statement stores, and gives the instruction that then stores it."""
    tensor, subscripts, axes = statement.tensor, statement.subscripts, frozenset(statement.axes)
    target = access(lowering, tensor, subscripts, scope, axes, statement.guard)
    value = lowering.stored(statement.value, scope)
    if statement.checked:
        check(lowering, tensor, subscripts, statement.guard, statement.span, scope, axes, statement.reported)
    if statement.accumulate is None:
        return Store(target, value)
    # Every point counts, also along an axis on which nothing else depends.
    unused = {lowering.builder.axis_of[axis] for axis in axes if axis in lowering.builder.axis_of}
    unused -= axes_in(target.offset, target.mask)
    everywhere = (Op(BOOL, "ge", (Position(axis), const(0, I32))) for axis in lowering.builder.axes if axis in unused)
    return Atomic(replace(target, mask=all_of([target.mask, *everywhere])), value, statement.accumulate)
