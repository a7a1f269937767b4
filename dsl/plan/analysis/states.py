"""A scan within a reduction over other indices has a state for each of their values, which a tile must hold."""

import math
from collections.abc import Sequence

from dslc.plan.analysis.accesses import fastest_index
from dslc.plan.analysis.exchanges import spans
from dslc.plan.classes import SMALL_BATCH
from dslc.plan.context import Context
from dslc.plan.rewrite.steps import is_replay
from dslc.program.combiners import combiner_of
from dslc.program.expr import Index, Read, Reduce, Scan, walk
from dslc.program.ir import Statement, nodes_in

_MOST_CARRIED = 64  # points of a reduction over which scans carry their state


def states_fit(statements: Sequence[Statement], context: Context) -> bool:
    return _tile_holds_states(statements, context) or _tile_holds_scans(statements, context)


def whole_indices(statements: Sequence[Statement], context: Context) -> set[Index]:
    """Those that must fit one tile: the reductions', so that it holds all states, or else the scans'."""
    if not _tile_holds_states(statements, context) and _tile_holds_scans(statements, context):
        return {scan.along for scan in _scans(statements)}
    return {axis for node in _reductions_of_states(statements) for axis in node.axes}


def scans_along_short_rows(node: Reduce, context: Context) -> bool:
    """Whether a reduction takes in scans that run along memory, and of which a block could hold each whole."""
    temporaries = {part.tensor for part in walk(node) if isinstance(part, Read) and part.tensor.role == "temporary"}
    values = (store.value for store in context.program.statements if store.tensor in temporaries)
    return any(
        _fits_a_block(scan.along, context) and fastest_index(read.tensor, read.subscripts, context) == scan.along
        for scan in walk(node, *values)
        if isinstance(scan, Scan) and scan.along not in node.axes
        for read in walk(scan)
        if isinstance(read, Read) and read.tensor.role != "temporary"
    )


def _scans(statements: Sequence[Statement]) -> list[Scan]:
    return [node for node in nodes_in(*statements) if isinstance(node, Scan) and not is_replay(node)]


def _reductions_of_states(statements: Sequence[Statement]) -> list[Reduce]:
    """Only a reduction's own scans count, since others may share its indices."""
    scans, reductions = set(_scans(statements)), (node for node in nodes_in(*statements) if isinstance(node, Reduce))
    return [node for node in reductions if scans and any(_has_states(node, scan) for scan in scans & set(walk(node)))]


def _bounding(statements: Sequence[Statement]) -> set[Index]:
    """The indices that other ranges depend on, and which so take one value at a time."""
    return {outer for index in nodes_in(*statements) if isinstance(index, Index) for outer in index.free - {index}}


def _tile_holds_states(statements: Sequence[Statement], context: Context) -> bool:
    nodes = _reductions_of_states(statements)
    return all(_can_be_resident(node, context) and _bounding(statements).isdisjoint(node.axes) for node in nodes)


def _tile_holds_scans(statements: Sequence[Statement], context: Context) -> bool:
    """Then nothing is carried, and the reduction can be the loop."""
    scans = _scans(statements)
    along = {scan.along for scan in scans}
    if len(along) > 1 or any(combiner_of(scan).fixes_grouping for scan in scans):
        return False
    is_free = context.target.fuse and along.isdisjoint(_bounding(statements)) and not spans(statements)
    return is_free and all(_fits_a_block(axis, context) for axis in along)


def _fits_a_block(axis: Index, context: Context) -> bool:
    return (context.longest(axis) or math.inf) <= context.target.card.block_points // 2


def _has_states(node: Reduce, scan: Scan) -> bool:
    return scan.along not in node.axes and not scan.free.isdisjoint(node.axes)


def _can_be_resident(node: Reduce, context: Context) -> bool:
    bounded = all(context.longest(axis) is not None for axis in node.axes)
    combiner = combiner_of(node)
    tiled = context.target.fuse and not combiner.serial and (combiner.commutative or len(node.axes) == 1)
    return (
        tiled
        and bounded
        and all((context.longest(axis) or 0) <= max(context.length(axis), SMALL_BATCH) for axis in node.axes)
        and math.prod(context.longest(axis) or 1 for axis in node.axes) <= _MOST_CARRIED
    )
