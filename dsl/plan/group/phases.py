"""The rules for putting one more statement into a launch with a given grid."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from dslc.plan.analysis.exchanges import exchanges_fit, keeps_exchanges
from dslc.plan.analysis.footprint import determined, disjoint, writer_of
from dslc.plan.analysis.held import rows_fit
from dslc.plan.analysis.states import states_fit
from dslc.plan.context import Context
from dslc.plan.group.places import Roster
from dslc.plan.ir import Group, Phase, name_of
from dslc.plan.rewrite.atomics import can_interleave
from dslc.plan.rewrite.inline import forwarded, is_cheap
from dslc.plan.rewrite.steps import is_replay, replays_fit
from dslc.program.combiners import combiner_of
from dslc.program.expr import FALSE, TRUE, Const, Expr, Index, Read, Reduce, Scan, Tensor, free_in, walk
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.simplify import normal

Stores = Mapping[tuple[Tensor, int], Statement]


def forward(
    statement: Statement, stores: Stores, grid: Collection[Index], context: Context, *, repeating: bool
) -> Statement:
    """Replaces reads of what the launch has just computed by the values themselves.

    With `repeating`, it does so even where that puts a reduction into a loop that may have to make it again.
    """
    done: dict[Expr, Expr] = {}
    reads = reads_in(statement)
    counts = Counter((read.tensor, read.version) for read in reads)
    shifted = {key for r in reads if (key := (r.tensor, r.version)) in stores and _is_shifted(r, stores[key])}
    costly = {key for key in shifted if not is_cheap(stores[key], counts[key] - 1, context)}
    stores = {key: store for key, store in stores.items() if key not in costly} if costly else stores

    def rewrite(node: Expr) -> Expr:
        if node not in done:
            new = normal(node.map(rewrite), context.facts)
            done[node] = (_value_of(new, stores, grid, context, repeating) if isinstance(new, Read) else None) or new
        return done[node]

    return statement.map(rewrite)


def _is_shifted(read: Read, store: Statement) -> bool:
    pairs = zip(read.subscripts, store.subscripts, strict=True)
    return not all(isinstance(at, Const | Index) or at == own for at, own in pairs)


def _value_of(read: Read, stores: Stores, grid: Collection[Index], context: Context, repeating: bool) -> Expr | None:
    store = stores.get((read.tensor, read.version))
    while store and disjoint(store.subscripts, read.subscripts, context.facts):
        store = stores.get((read.tensor, store.version - 1))
    if store is None or store.accumulate or store.checked or store.guard != TRUE or read.guard != FALSE:
        return None
    point = writer_of(store, read.subscripts, context)
    if point is None or any(point[axis] != axis for axis in grid):
        return None
    changed = {axis: at for axis, at in point.items() if at != axis}
    if not keeps_exchanges(store.value, changed):
        return None
    for node in walk(store.value, stop=lambda node: node.free.isdisjoint(changed)):
        if isinstance(node, Scan) and node.along in point:
            along, others = point[node.along], [at for axis, at in point.items() if axis != node.along]
            if not _same_range(node.along, along) or along in free_in(others):
                return None
        if isinstance(node, Reduce | Scan) and not all(
            _is_shared(at, node, context, repeating) for at in _at(node, changed)
        ):
            return None
    return forwarded(store, read, changed, context)


def _at(node: Expr, changed: Mapping[Index, Expr]) -> Iterator[Expr]:
    return (at for axis, at in changed.items() if axis in node.free)


def _is_shared(at: Expr, node: Reduce | Scan, context: Context, repeating: bool) -> bool:
    """Whether computing a reduction or a scan again at `at` will come to no more work than reading it back."""
    if isinstance(node, Scan) or repeating:
        return isinstance(at, Const | Index)
    return isinstance(at, Const) or (
        isinstance(at, Index) and context.points([at, *node.axes]) <= context.target.card.block_points
    )


def _same_range(axis: Index, other: Expr) -> bool:
    return isinstance(other, Index) and (axis.start, axis.stop) == (other.start, other.stop)


def scans_fit(statements: Sequence[Statement], context: Context) -> bool:
    """Whether each scan has a loop, running its way, that can carry its state."""
    nodes = nodes_in(*statements)
    if not replays_fit(nodes):
        return False
    scans = [node for node in nodes if isinstance(node, Scan) and not is_replay(node)]
    if not scans:
        return True
    axes = {axis for statement in statements for axis in statement.axes}
    loops = {(scan.along, scan.reverse) for scan in scans if scan.along in axes}
    if len(loops) > 1 or any(along in axis.free - {axis} for along, _ in loops for axis in axes):
        return False
    for node in nodes:
        if isinstance(node, Reduce):
            inside = [scan for scan in scans if not scan.free.isdisjoint(node.axes)]
            own = {(scan.along, scan.reverse) for scan in inside if scan.along in node.axes}
            if own and (len(own) > 1 or len(node.axes) > 1 or (not combiner_of(node).commutative and own.pop()[1])):
                return False
    return states_fit(statements, context)


def stale(reads: Iterable[Read], earlier: Mapping[Tensor, Sequence[Statement]], context: Context) -> list[Read]:
    """The reads that want what one of the `earlier` stores has overwritten."""
    return [
        read
        for read in reads
        if any(
            store.version > read.version and not disjoint(store.subscripts, read.subscripts, context.facts)
            for store in earlier.get(read.tensor, ())
        )
    ]


def racing_reads(phase: Phase, grid: Sequence[Index], context: Context, held: Collection[Tensor] = ()) -> list[Read]:
    """The reads of a phase that its own stores could reach first, or that have to wait for those."""
    stores = by_tensor(phase.statements)
    roots = [expr for statement in phase.statements for expr in statement.expressions]
    reads = [node for node in walk(*roots) if isinstance(node, Read) and node.tensor in stores]
    if not reads:
        return []
    looped = {node for node in walk(*roots, stop=lambda node: node.free <= set(grid)) if not node.free <= set(grid)}

    def races(read: Read, store: Statement) -> bool:
        if disjoint(store.subscripts, read.subscripts, context.facts):
            return False
        owners = store.axes if read in looped and store.tensor not in held else grid
        known = determined(store.subscripts, read.subscripts, store.axes, context.facts)
        return store.version <= read.version or not known >= set(owners)

    return [read for read in reads if any(races(read, store) for store in stores[read.tensor])]


def by_tensor(statements: Iterable[Statement]) -> dict[Tensor, list[Statement]]:
    stores: dict[Tensor, list[Statement]] = {}
    for statement in statements:
        stores.setdefault(statement.tensor, []).append(statement)
    return stores


def appended(
    group: Group, statement: Statement, roster: Roster, before: Mapping[Tensor, Sequence[Statement]], context: Context
) -> Group | None:
    """`group` with `statement` in its last phase or in a new one. `before` has the stores of earlier launches."""
    inner = tuple(axis for axis in statement.axes if axis not in group.grid)
    reads, near, last = reads_in(statement), roster.near(statement), len(group.phases) - 1
    earlier, beside = ([other for phase, other in near if (phase == last) == own] for own in (False, True))
    if stale(reads, before, context) or stale(reads, by_tensor(earlier), context):
        return None
    if not exchanges_fit(chain([statement], *(phase.statements for phase in group.phases)), group.grid, context):
        return None
    if name_of(statement) in context.holding:
        group = replace(group, held=group.held | {statement.tensor})
    if group.held and not rows_fit([*group.statements, statement], group.grid, group.held, context):
        return None
    if group.phases and (merged := _last_phase_with(group, inner, statement, beside, context)):
        return replace(group, phases=(*group.phases[:-1], merged))
    phase = Phase(inner, (statement,))
    if stale(reads, by_tensor(beside), context) or racing_reads(phase, group.grid, context, group.held):
        return None
    return replace(group, phases=(*group.phases, phase)) if scans_fit([statement], context) else None


def _last_phase_with(
    group: Group, inner: tuple[Index, ...], statement: Statement, beside: list[Statement], context: Context
) -> Phase | None:
    """The last phase with one more statement, which may meet only those `beside` it."""
    phase = group.phases[-1]
    if phase.inner and inner and set(phase.inner) != set(inner):
        return None
    met = [
        other
        for other in beside
        if other.tensor == statement.tensor and not disjoint(other.subscripts, statement.subscripts, context.facts)
        if not can_interleave(other, statement, context)
    ]
    if not all(_overwrites(statement, other) for other in met):
        return None
    together = Phase(inner, (*(other for other in beside if other not in met), statement))
    if racing_reads(together, group.grid, context, group.held):
        return None
    statements = (*((other for other in phase.statements if other not in met) if met else phase.statements), statement)
    if any(isinstance(node, Scan) for node in nodes_in(statement)) and not scans_fit(statements, context):
        return None
    return Phase(phase.inner or inner, statements)


def _overwrites(later: Statement, earlier: Statement) -> bool:
    same_place = later.subscripts == earlier.subscripts and set(later.axes) == set(earlier.axes)
    unseen = not any(read.tensor == earlier.tensor and read.version >= earlier.version for read in reads_in(later))
    return same_place and unseen and later.guard == TRUE and not later.accumulate and not earlier.checked
