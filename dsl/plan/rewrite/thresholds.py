"""Finds each `KEY` from its highest bits down: by counting below trial keys, or by a histogram of each digit."""

from functools import partial

from dslc.dtypes import I32, I64
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.rewrite.columns import Columns, Selections
from dslc.plan.schedule import Option
from dslc.program.bounds import restrict_faults
from dslc.program.build import cast, const, op
from dslc.program.expr import FALSE, Const, Expr, Reduce, Scan
from dslc.program.ir import Statement, nodes_in
from dslc.program.sorting import STEP_BITS, bisected, is_key

_BISECT = "bisect"
_DIGIT_BITS = (8, 11)
_PASS_COST = 10  # instructions for each point


def find_thresholds(statements: list[Statement], context: Context) -> list[Statement]:
    if not any(map(is_key, nodes_in(*statements))):
        return statements
    selections = Selections[Expr](context)

    def found(node: Expr) -> Expr:
        if not is_key(node):
            return node
        if isinstance(width := _chosen(node, context), str):
            return _by_trials(node, context)
        key, moved = selections.shared(node, partial(_by_digits, node, width, context=context))
        return moved(key)

    return selections.rewritten(statements, found)


def _bits(node: Reduce) -> int:
    bits = node.values[2]
    assert isinstance(bits, Const)
    return int(bits.value)


def _chosen(node: Reduce, context: Context) -> int | str:
    """The bits of a digit, or else bisection."""
    (point,), bits = node.axes, _bits(node)
    longest, length, count = context.longest(point), context.length(point), context.points(node.free)
    if not (context.target.fuse and longest and longest <= I32.largest):
        return _BISECT

    def work(step: int, row_bytes: int, launches: int) -> Work:
        passes = -(-bits // step)
        return Work(
            passes * (count * row_bytes + launches * context.launch_bytes), passes * count * length * _PASS_COST
        )

    def legal(option: Option) -> bool:
        return type(option) is int and 1 <= option <= _DIGIT_BITS[-1]

    whole = length * bits // 8
    options: dict[int | str, Work] = {_BISECT: work(STEP_BITS, whole * (length > context.target.resident_points), 0)}
    options |= {width: work(width, whole + (3 * I32.size << width), 3) for width in _DIGIT_BITS if 1 << width <= length}
    return context.choose("threshold", options, legal)


def _by_trials(node: Reduce, context: Context) -> Expr:
    (point,), (key, rank, _) = node.axes, node.values

    def count_below(trial: Expr) -> Expr:
        own = context.index(point.name, point.stop)  # since these nest
        moved = context.substitution({point: own})
        return Reduce(I64, "sum", (own,), (const(1),), op("and", moved(node.filter), op("lt", moved(key), trial)))

    return bisected(count_below, rank, _bits(node), key.dtype)


def _by_digits(node: Reduce, width: int, columns: Columns, context: Context) -> Expr:
    """Each pass counts the next digit of those keys that begin as the wanted one does."""
    (point,), rank, top = node.axes, node.values[1], _bits(node)
    key, kept = columns.steady("keys", node.values[0], point), columns.steady("kept", node.filter, point)
    context.assume(point.stop, int(I32.largest))
    start: Expr | None = None  # the wanted key's bits from `top` up
    first: Expr  # of the values that those bits and the next digit can have
    one = const(1, I32)
    for shift in reversed(range(0, top, width)):
        digits, high = 1 << (top - shift), op("shr", key, shift)
        if start is None:  # the first digit has a sign
            digit, counted, first = op("add", high, digits // 2), kept, const(-digits // 2, key.dtype)
        else:
            digit, counted = high, op("and", kept, op("eq", op("shr", key, top), start))
            first = op("shl", start, top - shift)
        place = cast(op("and", digit, digits - 1), I64)
        table = columns.count(columns.new("counts", one, const(digits), zeroed=True), [point], [place], counted)
        cell = context.index("digit", digits)
        count = cast(columns.read(table, cell), I64)
        passed = op("le", Scan(I64, "sum", cell, (count,)), rank)
        skipped, before = (Reduce(I64, "sum", (cell,), (each,), passed) for each in (const(1), count))
        found = op("add", first, cast(op("min", skipped, digits - 1), key.dtype))
        start, top = columns.read(columns.keep("key", found)), shift
        if shift:
            rank = columns.read(columns.keep("rank", op("sub", rank, before)))
            key, kept = restrict_faults([key, kept], FALSE)  # the first pass has met them all
    assert start
    return start
