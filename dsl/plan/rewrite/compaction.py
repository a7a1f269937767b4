"""A compaction, `if keep[i] { y[cumsum(keep[i], exclusive=true)] = ... }`, writes its own zeros.

There are as many dropped points as places left over. So each dropped point clears one, counting from the end.
"""

from collections import Counter
from dataclasses import replace
from functools import partial

from dslc.dtypes import I32, I64
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.rewrite.owners import starts_as_zeros
from dslc.program.build import cast, const, op, unnamed
from dslc.program.expr import FALSE, TRUE, Expr, Index, Scan, rewriter, walk
from dslc.program.intervals import fits
from dslc.program.ir import Statement, reads_in
from dslc.program.poly import poly


def clear_while_compacting(statements: list[Statement], context: Context) -> list[Statement]:
    stores = Counter(store.tensor for store in statements)
    seen_as_zeros = {read.tensor for read in reads_in(*statements) if read.version == 0}

    def is_all_of_its_tensor(store: Statement) -> bool:
        is_filled = starts_as_zeros(store) and store.tensor not in context.unfilled
        return is_filled and stores[store.tensor] == 1 and store.tensor not in seen_as_zeros

    return [(is_all_of_its_tensor(store) and _with_zeros(store, context)) or store for store in statements]


def _with_zeros(store: Statement, context: Context) -> Statement | None:
    places = [dim for dim, at in enumerate(store.subscripts) if not isinstance(unnamed(at), Index)]
    if store.accumulate or store.guard == TRUE or len(places) != 1:
        return None
    [dim] = places
    place = store.subscripts[dim]
    if not (scan := _count_of_kept(place, store.guard)):
        return None
    axes = [scan.along if at is place else unnamed(at) for at in store.subscripts]
    if Counter(axes) != Counter(store.axes) or not all(map(_spans, axes, store.tensor.shape)):
        return None
    size = context.elements(store.tensor) * store.tensor.dtype.size
    if not context.opts_in(f"dropped points clear {store.tensor.name}", Work(size), Work(2 * size)):
        return None
    narrow = partial(cast, dtype=I32 if fits(context.intervals(scan.along.stop), I32) else I64)  # no count is larger
    from_the_end = op("add", narrow(op("sub", op("sub", scan.along.stop, 1), scan.along)), narrow(scan))
    own_place = cast(op("where", store.guard, narrow(place), from_the_end), I64)
    subscripts = (*store.subscripts[:dim], own_place, *store.subscripts[dim + 1 :])
    context.unfilled.add(store.tensor)
    value = op("where", store.guard, store.value, const(0, store.value.dtype))
    return replace(store, guard=TRUE, subscripts=subscripts, value=value, checked=False)


def _count_of_kept(place: Expr, keep: Expr) -> Scan | None:
    """The scan by which `place` is the number of kept points before a kept one."""
    bare = rewriter(unnamed)
    ones = (bare(cast(keep, I64)), bare(op("where", keep, const(1), const(0))))
    for scan in walk(place, stop=lambda node: isinstance(node, Scan)):
        if isinstance(scan, Scan) and scan.how == "sum" and not scan.reverse and scan.reset == FALSE:
            counts_itself = not scan.exclusive
            if bare(scan.values[0]) in ones and (poly(bare(scan)) - poly(bare(place))).constant == counts_itself:
                return scan
    return None


def _spans(axis: Expr, length: Expr) -> bool:
    return isinstance(axis, Index) and axis.start == const(0) and poly(axis.stop) == poly(length)
