"""A scan that starts afresh at regular intervals is many short scans, which blocks can take on their own."""

from dataclasses import replace

from dslc.dtypes import I64
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.ir import name_of
from dslc.plan.rewrite.split import pieces, with_axis_replaced
from dslc.program.bounds import is_rectangular, restrict_faults
from dslc.program.build import const
from dslc.program.combiners import combine, combiner_of, masked
from dslc.program.expr import TRUE, Argument, Const, Exchange, Op, Scan, walk
from dslc.program.ir import Statement


def split_periods(statements: list[Statement], context: Context) -> list[Statement]:
    return [_split(store, context) for store in statements]


def _split(store: Statement, context: Context) -> Statement:
    scan = store.value
    if not (isinstance(scan, Scan) and scan.along in store.axes and all(map(is_rectangular, store.axes))):
        return store
    parts = list(walk(*scan.values))
    if combiner_of(scan).fixes_grouping or any(isinstance(part, Scan | Exchange) for part in parts):
        return store
    divisors = (part.args[1] for part in parts if isinstance(part, Op) and part.name == "mod" and part.dtype == I64)
    periods = sorted({int(by.value) for by in divisors if isinstance(by, Const) and by.value > 1})
    period = next((period for period in periods if restarts_every(scan, period, context)), None)
    if period is None or not context.choose(f"split {name_of(store)} at its resets", {True: Work(), False: Work()}):
        return store
    piece, within, point, real = pieces(scan.along, period, context)
    move = context.substitution({scan.along: point})
    values = masked(real if scan.reverse else TRUE, restrict_faults(map(move, scan.values), real), combiner_of(scan))
    split = with_axis_replaced(replace(store, value=const(0)), scan.along, (piece, within), move, real)
    return replace(split, value=replace(scan, along=within, values=values))


def restarts_every(scan: Scan, period: int, context: Context) -> bool:
    """Whether the result at the first point of each piece owes nothing to the points before it."""
    _, within, point, _ = pieces(scan.along, period, context)
    first = context.substitution({within: const(period - 1 if scan.reverse else 0)})(point)
    values = list(map(context.substitution({scan.along: first}), scan.values))
    earlier = [Argument(value.dtype, 0, item) for item, value in enumerate(values)]
    return not any(isinstance(node, Argument) for node in walk(*combine(combiner_of(scan).results, earlier, values)))
