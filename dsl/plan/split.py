"""Splits axes in two: long reductions and scans into chunks that fill the card, and rows into their groups."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dslc.plan.combiners import Combining, combine, combiner_of, flipped, items, masked
from dslc.plan.context import Context
from dslc.plan.cost import SEGMENT, accesses, is_light, most_blocks, most_points, power_below
from dslc.program.bounds import is_rectangular, restrict_faults
from dslc.program.build import all_of, ceil_div, const, op
from dslc.program.expr import TRUE, Const, Expr, Index, Op, Read, Reduce, Scan, Tensor, free_in, walk
from dslc.program.ir import Statement
from dslc.program.poly import count_of, may_wrap, poly
from dslc.program.simplify import Rewrite

_BLOCKS_A_MULTIPROCESSOR = 16  # enough that the last wave of blocks matters little
_LEAST_CHUNK = 4096  # points for a block
_LONGEST_CHUNK = 1 << 22  # a block walks all of its chunk, even where the range is far shorter than was guessed
_STRIP = 256  # columns
_LEAST_GROUP = 5  # a shorter inner axis would cost the wide accesses


def pieces(axis: Index, length: int, context: Context) -> tuple[Index, Index, Expr, Expr]:
    """An index over pieces of an axis, one within a piece, the old index by these two, and where that is in range."""
    whole = count_of(axis)
    exact = context.facts.multiple(whole) % length == 0
    count = context.op("floordiv", whole, length) if exact else context.substitution({})(ceil_div(whole, length))
    outer, inner = context.index(f"{axis.name}_piece", count), context.index(axis.name, length)
    passed = poly(outer) * length + poly(inner)
    old = (poly(axis.start) + passed).expr()
    real = op("lt", passed.expr(), whole) if may_wrap(axis) else op("lt", old, axis.stop)
    return outer, inner, old, TRUE if exact else real


def moved(statement: Statement, axis: Index, axes: Sequence[Index], move: Rewrite, real: Expr) -> Statement:
    """`statement` over `axes` in place of `axis`, which `move` replaces, at the points where that is `real`."""
    guard, value, *subscripts = restrict_faults(
        map(move, (statement.guard, statement.value, *statement.subscripts)), real
    )
    # A store past the end is skipped anyway, and without a guard it can be forwarded.
    skipped = not statement.checked and (axis, axis.stop) in zip(
        statement.subscripts, statement.tensor.shape, strict=True
    )
    new_axes = [new for own in statement.axes for new in (axes if own == axis else [move(own)])]
    return replace(
        statement,
        axes=tuple(new for new in new_axes if isinstance(new, Index)),
        subscripts=tuple(subscripts),
        value=value,
        guard=guard if skipped else all_of([guard, real]),
    )


def split_long_axes(statements: list[Statement], context: Context) -> list[Statement]:
    """Chunks are combined in a fixed order, so that results do not vary from run to run."""
    result: list[Statement] = []
    shared: dict[Expr, list[Statement] | None] = {}  # the items of one tuple share their first passes
    for store in statements:
        node = store.value
        if isinstance(node, Reduce | Scan) and node.free <= set(store.axes) and all(map(is_rectangular, store.axes)):
            whole = replace(node, dtype=node.values[0].dtype, item=0)
            if whole not in shared:
                passes = shared[whole] = _in_chunks(replace(store, value=whole), context)
                result += (passes or [])[: -len(node.values)]
            if passes := shared[whole]:
                last = passes[node.item - len(node.values)]
                store = replace(store, axes=last.axes, subscripts=last.subscripts, value=last.value, guard=last.guard)
        result.append(store)
    return result


def _in_chunks(store: Statement, context: Context) -> list[Statement] | None:
    """The first passes, then `store` for each item."""
    node = store.value
    assert isinstance(node, Reduce | Scan)
    combiner = combiner_of(node)
    long_axes = node.axes if isinstance(node, Reduce) else (node.along,)
    grid = [axis for axis in store.axes if axis not in long_axes]
    # Columns that are only reduced are best taken in wide strips, and many of those.
    blocks = most_blocks(store, grid, context, _STRIP if isinstance(node, Reduce) else SEGMENT)
    multiprocessors = context.target.card.multiprocessors
    enough = multiprocessors * (8 if blocks < most_blocks(store, grid, context) else 1)
    if combiner.serial or blocks >= enough or is_light(store, grid, context):
        return None
    wanted = multiprocessors * _BLOCKS_A_MULTIPROCESSOR
    chunks = min(wanted // blocks, context.points([*grid, *long_axes]) // blocks // _LEAST_CHUNK)
    candidates = [axis for axis in (long_axes if combiner.commutative else long_axes[:1]) if is_rectangular(axis)]
    if chunks < 2 or not candidates:
        return None
    axis = max(candidates, key=lambda axis: min(context.length(axis), chunks))
    length = min(power_below(context.length(axis) / chunks), _LONGEST_CHUNK)
    parts = pieces(axis, length, context)
    if isinstance(node, Reduce):
        return _reduction_passes(store, node, axis, parts, context)
    nested = any(isinstance(part, Scan) for part in walk(*node.values))
    return None if nested else _scan_passes(store, node, parts, context)


_Pieces = tuple[Index, Index, Expr, Expr]


def _kept(
    name: str, node: Combining, axes: Sequence[Index], origin: Statement, context: Context
) -> Iterator[tuple[Statement, Read]]:
    for part in items(node):
        yield context.stored(f"{origin.tensor.name}_{name}", part, axes, origin)


def _reduction_passes(store: Statement, node: Reduce, axis: Index, parts: _Pieces, context: Context) -> list[Statement]:
    chunk, within, old, real = parts
    move = context.substitution({axis: old})
    keep, *values = restrict_faults(map(move, (node.filter, *node.values)), real)
    axes = tuple(new for own in node.axes if isinstance(new := within if own == axis else move(own), Index))
    first = replace(node, axes=axes, values=tuple(values), filter=all_of([keep, real]))
    stores, reads = zip(*_kept("part", first, [chunk, *store.axes], store, context), strict=True)
    second = replace(node, axes=(chunk,), values=reads, filter=TRUE)
    return [*stores, *(replace(store, value=part) for part in items(second))]


def _scan_passes(store: Statement, node: Scan, parts: _Pieces, context: Context) -> list[Statement]:
    """Totals of chunks, a scan of those, and then each chunk's own scan, started from the chunks before it."""
    chunk, within, old, real = parts
    combiner = combiner_of(node)
    values = tuple(restrict_faults(map(context.substitution({node.along: old}), node.values), real))
    axes = [chunk if axis == node.along else axis for axis in store.axes]
    total = Reduce(node.dtype, flipped(combiner) if node.reverse else combiner, (within,), values, real)
    total_stores, totals = zip(*_kept("part", total, axes, store, context), strict=True)
    carry_stores, carries = zip(
        *_kept(
            "carry", replace(node, how=replace(combiner, step=()), along=chunk, values=totals), axes, store, context
        ),
        strict=True,
    )
    previous = context.substitution({chunk: context.op("add", chunk, 1 if node.reverse else -1)})
    before = [previous(replace(carry, fill=start)) for carry, start in zip(carries, combiner.identity, strict=True)]
    local = items(replace(node, along=within, values=masked(real, values, combiner)))
    last = moved(
        replace(store, value=const(0)), node.along, (chunk, within), context.substitution({node.along: old}), real
    )
    return [*total_stores, *carry_stores, *(replace(last, value=v) for v in combine(combiner.results, before, local))]


def split_groups(statements: list[Statement], context: Context) -> list[Statement]:
    """Gives a statement over `n` the axes `g` and `k` of its neighbours that use `g * G + k` or `n // G`."""
    grouped: dict[tuple[Tensor, int], int] = {}

    def note(statement: Statement) -> None:
        for tensor, subscripts in accesses([statement]):
            for dim, subscript in enumerate(subscripts):
                whole = context.points(free_in(subscripts)) >= most_points(statement, context)
                if tensor.role != "input" and whole and (length := _group_length(subscript)):
                    grouped.setdefault((tensor, dim), length)

    for statement in statements:
        note(statement)
    result = []
    for statement in statements:
        scanned = {node.along for node in walk(*statement.expressions) if isinstance(node, Scan)}
        for axis in statement.axes if all(map(is_rectangular, statement.axes)) else ():
            if axis.start == const(0) and axis not in scanned and (length := _wanted_length(statement, axis, grouped)):
                outer, inner, old, real = pieces(axis, length, context)
                statement = moved(statement, axis, (outer, inner), context.substitution({axis: old}), real)
                note(statement)
        result.append(statement)
    return result


def _group_length(subscript: Expr) -> int | None:
    match poly(subscript).terms:
        case (((Index(),), length), ((Index(stop=Const(value=stop)) as inner,), 1)) if inner.start == const(0):
            return length if length == stop and length >= _LEAST_GROUP else None
    return None


def _wanted_length(statement: Statement, axis: Index, grouped: dict[tuple[Tensor, int], int]) -> int | None:
    for tensor, subscripts in accesses([statement]):
        for dim, subscript in enumerate(subscripts):
            match poly(subscript).expr():
                case Op(name="floordiv", args=(index, Const(value=int(length)))) if index == axis:
                    if tensor.role != "input" and length >= _LEAST_GROUP:
                        return length
                case Index() if subscript == axis and (tensor, dim) in grouped:
                    return grouped[tensor, dim]
    return None
