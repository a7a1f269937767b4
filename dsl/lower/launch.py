"""One Stage becomes one kernel: its grid, then its phases with the barriers between them."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from dslc.dtypes import I32
from dslc.lower import memory
from dslc.lower.arithmetic import convert
from dslc.lower.bindings import bind_values
from dslc.lower.builder import Builder
from dslc.lower.combining import reduce_in_loops, riders_for, sees_threads
from dslc.lower.expressions import Lowering
from dslc.lower.float_seals import seal_floats
from dslc.lower.fp8 import without_fp8
from dslc.lower.joining import join_reductions
from dslc.lower.loops import bind, bind_tile, lowered_tile_count, tile_count
from dslc.lower.loose_runs import store_loose_run
from dslc.lower.names import comment_lines
from dslc.lower.pipeline import Launch
from dslc.lower.prefetch import load_ahead, with_prefetches
from dslc.lower.scope import Coordinate, Scope
from dslc.lower.sealing import seal_negations
from dslc.lower.staging import with_turned_loads
from dslc.lower.summary import summary
from dslc.lower.tables import Table
from dslc.lower.twins import without_twins
from dslc.plan.analysis.footprint import determined, disjoint
from dslc.plan.analysis.lanes import Run, store_runs
from dslc.plan.ir import Phase, Plan, Stage
from dslc.plan.launch.private import is_persistent, persistent_blocks
from dslc.program.build import op, product
from dslc.program.expr import TRUE, Expr, Index, Read, Reduce, Scan, Tensor, walk
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.poly import extent
from dslc.program.recurrences import is_recurrence
from dslc.tile.ir import Atomic, Barrier, Buffer, Comment, If, Instruction, Kernel, Load, Loop, Scalar, Store, Value
from dslc.tile.walking import buffers_in, instructions, values_in

_Rivals = Mapping[Statement, Sequence[Read]]  # for a store, the reads that other threads may have yet to make


def lower_stage(stage: Stage, plan: Plan, name: str, faults: dict[str, int], *, shaped: bool = False) -> Launch:
    builder = Builder(stage, plan.context, faults, shaped=shaped)
    name, block = builder.names.new(name), builder.value("block", I32)
    body, blocks = lower_block(Lowering(builder, plan.sources), block, {})
    return finish_launch(name, [stage], builder, block, body, blocks)


def lower_block(lowering: Lowering, block: Expr, given: Mapping[Index, Expr]) -> tuple[tuple[Instruction, ...], Expr]:
    """What a block does, and how many blocks there are for the `given` values of some indices of the grid."""
    stage, root = lowering.stage, Scope()
    for index, tile in stage.tiles.items():
        if tile.resident:
            bind(lowering, root, index, lowering.wide(index.start, root))
    root.coordinates |= {index: Coordinate(value, TRUE, value) for index, value in given.items()}
    grid = [index for index in stage.block_order if index in lowering.counted and index not in given]
    blocks = product(tile_count(lowering, index) for index in grid)
    if is_persistent(stage.private):
        blocks = _persistent(lowering, root, grid, block, blocks)
    else:
        _bind_grid(lowering, root, grid, block)
        if grid and stage.tiles[grid[0]].peeled:
            _peel_whole_tiles(lowering, root, grid[0], block)
        else:
            tables = {tensor: Table(lowering, tensor, root) for tensor in stage.private}
            _phases(lowering, root, tables)
            for table in tables.values():
                table.flush()
    body = tuple(root.body)
    if any(map(is_recurrence, nodes_in(*stage.group.statements))):  # other copies are one expression, or differ
        body = without_twins(body, lowering.builder)
    if lowering.context.target.fuse and sees_threads(lowering):
        body = join_reductions(body, lowering)
    if lowering.builder.views is None:  # a kernel with views is there to be read
        body = with_prefetches(with_turned_loads(body, lowering.builder), lowering, block, blocks)
    return load_ahead(body, lowering.builder) if stage.loads_ahead else body, blocks


def finish_launch(
    name: str, stages: Sequence[Stage], builder: Builder, block: Value, body: tuple[Instruction, ...], blocks: Expr
) -> Launch:
    context = builder.context
    body = seal_floats(body if context.target.card.converts_fp8 else without_fp8(body, builder), builder)
    body = seal_negations(bind_values(body, builder))
    used: set[object] = {*buffers_in(body), *values_in(body)}
    views = tuple(view for view in (builder.views or {}).values() if view.buffer in used)
    used.update(walk(*(size for view in views for size in (*view.shape, *view.strides))))
    parameters = {s: p for s, p in builder.parameters.items() if (p.value if isinstance(p, Scalar) else p) in used}
    sources = sorted(parameters, key=lambda source: not isinstance(parameters[source], Buffer))
    kernel = Kernel(
        name,
        tuple(parameters[source] for source in sources),
        tuple(builder.shared),
        tuple(builder.axes),
        builder.stage.threads,
        block,
        body,
        context.target.fast_math,
        summary(stages),
        views,
        builder.stage.cluster,
        narrow=_is_narrow(stages, body),
    )
    return Launch(kernel, op("mul", blocks, kernel.cluster) if kernel.cluster > 1 else blocks, tuple(sources))


def _is_narrow(stages: Sequence[Stage], body: tuple[Instruction, ...]) -> bool:
    has_runs = any(step.access.width > 1 for step in instructions(body) if isinstance(step, Load | Store))
    return not has_runs and not any(stage.forecast.survey.vectors for stage in stages)


def _bind_grid(lowering: Lowering, scope: Scope, grid: Sequence[Index], number: Expr) -> None:
    """Neighbouring blocks take neighbouring tiles of the last index."""
    for index in reversed(grid[1:]):
        count = convert(lowered_tile_count(lowering, index, scope), I32)
        lowering.builder.hinted(f"{index.name}_tiles", count)
        bind_tile(lowering, scope, index, op("mod", number, count))
        number = lowering.builder.hinted("outer_block", op("floordiv", number, count))
    if grid:
        bind_tile(lowering, scope, grid[0], number)


def _peel_whole_tiles(lowering: Lowering, root: Scope, index: Index, block: Expr) -> None:
    """A tile within the range needs no mask, and so can use vectors whatever the range's length."""
    coordinate, size = root.coordinates.pop(index), lowering.stage.tiles[index].size
    within, last = Scope(root, {index: replace(coordinate, valid=TRUE)}), Scope(root, {index: coordinate})
    for scope in (within, last):
        _phases(lowering, scope, {})
    whole_tiles = convert(lowering.wide(op("floordiv", extent(index), size), root), I32)
    root.body.append(If(op("lt", block, whole_tiles), tuple(within.body), tuple(last.body)))


def _persistent(lowering: Lowering, root: Scope, grid: Sequence[Index], block: Expr, tiles: Expr) -> Expr:
    """Few blocks take all tiles in turn, each with its tables. Gives the number of blocks."""
    stage = lowering.stage
    blocks = op("min", tiles, persistent_blocks(stage.group, stage.private, stage.threads, lowering.context.target))
    tables = {tensor: Table(lowering, tensor, root) for tensor in stage.private}
    scope, number = Scope(root), lowering.builder.value("tile", I32)
    _bind_grid(lowering, scope, grid, number)
    _phases(lowering, scope, tables)
    stop, step = (convert(lowering.wide(count, root), I32) for count in (tiles, blocks))
    carried = tuple(value for table in tables.values() for value in table.carried())
    root.body.append(Loop(number, block, stop, step, carried, tuple(scope.body)))
    for table in tables.values():
        table.flush()
    return blocks


def _phases(lowering: Lowering, scope: Scope, tables: Mapping[Tensor, Table]) -> None:
    read: list[Read] = []
    written: set[Tensor] = set()  # since the last barrier
    for phase in lowering.stage.group.phases:
        reads, writes = reads_in(*phase.statements), {store.tensor for store in phase.statements}
        if written & (writes | {each.tensor for each in reads}):
            scope.body.append(Barrier())
            written.clear()
        read += reads
        written |= writes
        rivals = {store: [r for r in read if _may_be_late(r, store, lowering)] for store in phase.statements}
        contested = {store: reads for store, reads in rivals.items() if reads}
        _phase(lowering, phase, scope, contested, tables)


def _may_be_late(read: Read, store: Statement, lowering: Lowering) -> bool:
    """Whether another thread than the one that stores an element may have yet to read it."""
    context, stage = lowering.context, lowering.stage
    if read.tensor != store.tensor or disjoint(store.subscripts, read.subscripts, context.facts):
        return False
    no_copies = math.prod(stage.tiles[axis].threads for axis in store.axes) == stage.threads * stage.cluster
    same_point = determined(store.subscripts, read.subscripts, store.axes, context.facts) == set(store.axes)
    return context.target.features.own_layout or not (no_copies and same_point)


def _phase(lowering: Lowering, phase: Phase, scope: Scope, contested: _Rivals, tables: Mapping[Tensor, Table]) -> None:
    roots = [expr for statement in phase.statements for expr in statement.expressions]
    scanned = {node.along for node in walk(*roots) if isinstance(node, Scan)}
    looped = sorted((axis for axis in phase.inner if not lowering.stage.tiles[axis].resident), key=scanned.__contains__)
    within = [statement for statement in phase.statements if any(axis in looped for axis in statement.axes)]
    assert lowering.stage.group.held.isdisjoint(store.tensor for store in within)
    riders = riders_for(lowering, phase, scope) if within else []
    if within:
        _before_loops(lowering, roots, frozenset(looped), scope)

    # What a block reads only once comes before its loops, and so needs no barrier in each pass.
    grid = set(lowering.stage.group.grid)
    in_passes = [store for store, reads in contested.items() if any(read.free - grid for read in reads)]

    def store_within(inner: Scope) -> None:
        _write(_stores(lowering, within, inner), inner, in_passes, tables)

    outside = _stores(lowering, [statement for statement in phase.statements if statement not in within], scope)
    if within:
        reduce_in_loops(lowering, riders, looped, scope, roots, store_within)
        if any(store in contested and store not in in_passes for store in within):
            scope.body.insert(max(at for at, step in enumerate(scope.body) if isinstance(step, Loop)), Barrier())
    _write(outside, scope, contested, tables)


def _before_loops(lowering: Lowering, roots: Sequence[Expr], looped: frozenset[Index], scope: Scope) -> None:
    """Makes the reductions that a loop only uses first, so that their passes count as the earlier ones."""
    for node in walk(*roots, stop=lambda node: isinstance(node, Reduce)):
        if isinstance(node, Reduce) and node.free.isdisjoint(looped):
            lowering.wide(node, scope)


_Stores = list[tuple[list[Statement], list[Instruction]]]


def _stores(lowering: Lowering, statements: Sequence[Statement], scope: Scope) -> _Stores:
    """Loads all that the statements need, and gives the instructions that then store."""

    def lowered(run: Run | None, stores: list[Statement]) -> list[Instruction]:
        if run is None:
            return [memory.store(lowering, stores[0], scope)]
        return (store_loose_run if run.loose else memory.store_run)(lowering, run, stores, scope)

    return [(stores, lowered(run, stores)) for run, stores in store_runs(statements, lowering.context)]


def _write(stores: _Stores, scope: Scope, contested: Collection[Statement], tables: Mapping[Tensor, Table]) -> None:
    if any(store in contested for statements, _ in stores for store in statements):
        scope.body.append(Barrier())
    shown: set[str] = set()
    for statements, steps in stores:
        texts = [text for text in dict.fromkeys(statement.text for statement in statements) if text not in shown]
        shown.update(texts)
        scope.body += [Comment(line) for text in texts for line in comment_lines(text)]
        for step in steps:
            if isinstance(step, Atomic) and statements[0].tensor in tables:
                tables[statements[0].tensor].add(step, scope)
            else:
                scope.body.append(step)
