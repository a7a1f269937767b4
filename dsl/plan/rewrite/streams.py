"""Finds what a walk along a slow axis could keep in registers: tensors that windows slide over, and temporaries."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

from dslc.plan.analysis.accesses import fastest_overall
from dslc.plan.analysis.footprint import covers
from dslc.plan.context import Context
from dslc.plan.rewrite.delays import Dimension, Streams, place_of
from dslc.plan.rewrite.sliding import slides_with
from dslc.program.bounds import inside, is_rectangular, may_fault
from dslc.program.combiners import combiner_of, fixed_points
from dslc.program.expr import FALSE, TRUE, Exchange, Expr, Index, Read, Reduce, Scan, Tensor, free_in, walk
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.poly import may_wrap, poly

Point = dict[Index, Expr]
_MOST_TAPS = 32  # sums that one walk keeps for a statement, which bounds the code's size


def slow_axes(store: Statement, context: Context) -> list[Index]:
    """The axes that a statement can walk along: its own, or those of the reduction that it stores."""
    nodes, value = nodes_in(store), store.value
    if store.checked or store.accumulate or may_fault(*store.expressions):
        return []
    if any(isinstance(node, Reduce | Scan | Exchange) and node != value for node in nodes) or isinstance(
        value, Scan | Exchange
    ):
        return []
    if isinstance(value, Reduce) and not (combiner_of(value).commutative and len(value.values) == 1):
        return []
    if not all(is_rectangular(node) and not may_wrap(node) for node in nodes if isinstance(node, Index)):
        return []
    fastest = fastest_overall([store], context)
    axes = value.axes if isinstance(value, Reduce) else store.axes
    return [axis for axis in axes if axis != fastest and context.length(axis) > 1]


def taps(store: Statement, context: Context) -> list[Point]:
    """The points of a reduction's short axes that shift what it reads, as `k` does in a convolution's `dw[k]`."""
    value, nodes = store.value, nodes_in(store)
    if not isinstance(value, Reduce):
        return [{}]
    axes = [axis for axis in store.axes if fixed_points([axis]) and set(slides_with(axis, nodes)) & set(value.axes)]
    if (fixed_points(axes) or 0) > _MOST_TAPS:
        return [{}]
    values = [[context.op("add", axis.start, step) for step in range(fixed_points([axis]) or 0)] for axis in axes]
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*values)]


def streams_in(statements: Sequence[Statement], context: Context) -> Streams:
    sliding: set[Dimension] = set()
    for store in statements:
        if axes := slow_axes(store, context):
            sliding |= _window_dimensions(store, axes, context)
    if not sliding:
        return Streams((), {}, ())
    readers: dict[Tensor, list[list[Read]]] = defaultdict(list)
    for reads in map(reads_in, statements):
        for tensor in {read.tensor for read in reads}:
            readers[tensor].append([read for read in reads if read.tensor == tensor])
    stores = Counter(store.tensor for store in statements)
    producers = {
        (store.tensor, dim): store
        for store in statements
        if stores[store.tensor] == 1 and _is_pointwise_temporary(store, context)
        for dim in range(len(store.subscripts))
        if all(_is_one_column(reads, store.version, dim) for reads in readers[store.tensor])
    }
    reads = [read for tensor in {tensor for tensor, _ in producers} for some in readers[tensor] for read in some]
    padded = {read.tensor for read in reads if inside(read.subscripts, read.tensor.shape, context.facts) != TRUE}
    return Streams(sliding, producers, padded)


def _window_dimensions(store: Statement, axes: Sequence[Index], context: Context) -> set[Dimension]:
    offsets: dict[tuple[Dimension, tuple[Expr, ...]], set[int]] = defaultdict(set)
    for point in taps(store, context):
        reads = map(context.substitution(point), reads_in(store)) if point else reads_in(store)
        for read, axis in itertools.product(reads, axes):
            if isinstance(read, Read) and (place := place_of(read, axis)):
                dim, ahead = place
                offsets[(read.tensor, dim), (*read.subscripts[:dim], *read.subscripts[dim + 1 :])].add(ahead)
    return {dimension for (dimension, _), found in offsets.items() if len(found) > 1}


def _is_pointwise_temporary(store: Statement, context: Context) -> bool:
    if store.tensor.role != "temporary" or store.checked or not covers([store], context.facts):
        return False
    faults = any(read.guard != FALSE for read in reads_in(store))
    if faults or any(isinstance(node, Reduce | Scan | Exchange) for node in walk(store.value)):
        return False
    counted = {(poly(axis) - poly(axis.start)).expr() for axis in store.axes}
    return len(store.subscripts) == len(store.axes) and set(store.subscripts) == counted


def _is_one_column(reads: Sequence[Read], version: int, dim: int) -> bool:
    """Whether one statement's reads differ only by constants that they add to one index, in this dimension."""
    others = {(*read.subscripts[:dim], *read.subscripts[dim + 1 :]) for read in reads}
    moving = {(poly(read.subscripts[dim]) - poly(read.subscripts[dim]).offset).expr() for read in reads}
    if len(others) > 1 or len(moving) > 1 or any(read.version != version for read in reads):
        return False
    axis = moving.pop()
    return isinstance(axis, Index) and axis not in free_in(others.pop())
