"""Prepares a plan that is to be chained, so that what combines partial results can run row by row.

A scan of chunks' totals would need all of them. It becomes a tree of sections: each section has a total, and its own
scan starts from a reduction of the totals before it. That order is fixed, whichever block finishes first.
"""

import math
from dataclasses import replace

from dslc.plan.analysis.accesses import power_above
from dslc.plan.context import Context
from dslc.plan.ir import name_of
from dslc.plan.rewrite.split import pieces, with_axis_replaced
from dslc.program.bounds import is_rectangular, restrict_faults
from dslc.program.build import bits_of, const, from_bits
from dslc.program.combiners import Items, combine, combiner_of, first_item, flipped, items, masked, product_of, simple
from dslc.program.expr import Expr, Reduce, Scan, walk
from dslc.program.ir import Statement, reads_in

_LONGEST_SECTION = 64  # chunks, which then take little of the cache


def cut_into_sections(statements: list[Statement], context: Context) -> list[Statement]:
    partial = {store.tensor for store in statements if name_of(store) in context.streaming}
    result: list[Statement] = []
    shared: dict[Expr, list[Statement]] = {}  # the items of one tuple share their totals
    for store in statements:
        node = store.value
        combines = name_of(store) not in context.streaming and any(r.tensor in partial for r in reads_in(store))
        if not (combines and isinstance(node, Scan) and _can_be_cut(store, node)):
            result.append(store)
            continue
        whole, count = first_item(node), len(node.values)
        if whole not in shared:
            shared[whole] = _in_sections(store, items(node)[0], context)
            result += shared[whole][:count]
        last = shared[whole][count + node.item]
        result.append(replace(store, axes=last.axes, subscripts=last.subscripts, value=last.value, guard=last.guard))
    return result


def _can_be_cut(store: Statement, node: Scan) -> bool:
    plain = node.free <= set(store.axes) and all(map(is_rectangular, store.axes))
    is_ordered = combiner_of(node).serial or node.seed
    return plain and not is_ordered and not any(isinstance(part, Scan) for part in walk(*node.values))


def _in_sections(store: Statement, node: Scan, context: Context) -> list[Statement]:
    """The totals, then `store` for each item."""
    length = min(power_above(math.isqrt(context.length(node.along))), _LONGEST_SECTION)
    section, within, old, real = pieces(node.along, max(length, 2), context)
    move, combiner = context.substitution({node.along: old}), combiner_of(node).of_totals
    forward = flipped(combiner) if node.reverse else combiner
    values = tuple(restrict_faults(map(move, node.values), real))
    axes = [section if axis == node.along else axis for axis in store.axes]
    name, total = f"{store.tensor.name}_total", Reduce(node.dtype, forward, (within,), values, real)
    stores, totals = zip(*(context.stored(name, part, axes, store) for part in items(total)), strict=True)
    local = replace(node, how=combiner, along=within, values=masked(real, values, combiner))
    if combiner.paired:
        results: Items = items(replace(local, seed=_runs_before(replace(local, along=section, values=totals), context)))
    else:
        ends = (section.stop, context.op("add", section, 1)) if node.reverse else (section, 0)
        earlier = context.index("earlier", *ends)
        before = Reduce(node.dtype, forward, (earlier,), tuple(map(context.substitution({section: earlier}), totals)))
        results = combine(combiner.results, items(before), items(local))
    last = with_axis_replaced(replace(store, value=const(0)), node.along, (section, within), move, real)
    return [*stores, *(replace(last, value=v) for v in results)]


def _runs_before(totals: Scan, context: Context) -> tuple[Expr, ...]:
    """In the fixed order, each section scans all totals, and picks its own result. It reads no later section's."""
    section, earlier = totals.along, context.index("earlier", totals.along.stop)
    move = context.substitution({section: context.op("max" if totals.reverse else "min", earlier, section)})
    scans = items(replace(totals, along=earlier, values=tuple(map(move, totals.values)), exclusive=True))
    bits = tuple(map(bits_of, scans))
    how = product_of([simple("sum", each.dtype) for each in bits])
    picked = items(Reduce(bits[0].dtype, how, (earlier,), bits, context.op("eq", earlier, section)))
    return tuple(from_bits(each, scan.dtype) for each, scan in zip(picked, scans, strict=True))
