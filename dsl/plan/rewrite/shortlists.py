"""Where only the first ranks of a long row are wanted, a threshold picks the few points that need to be sorted."""

from dataclasses import replace

from dslc.dtypes import I32, I64
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.rewrite.columns import Column, Columns, Selections
from dslc.program.bounds import restrict_faults
from dslc.program.build import cast, const, op
from dslc.program.expr import FALSE, Expr, Index, Read, Reduce, Scan
from dslc.program.ir import Statement, nodes_in
from dslc.program.simplify import Rewrite
from dslc.program.sorting import KEY, is_place

_COUNT_BITS = 32  # of each of two counts that share a word


def shortlist_points(statements: list[Statement], context: Context) -> list[Statement]:
    if not any(map(is_place, nodes_in(*statements))):
        return statements
    selections = Selections[_Shortlist](context)

    def shortened(node: Expr) -> Expr:
        if not is_place(node) or not (count := _ranks_wanted(node, context)):
            return node
        keys = replace(node, values=node.values[:1])
        shortlist, moved = selections.shared(keys, lambda columns: _Shortlist(node, count, columns, context), count)
        return shortlist.place(moved, node.values[1])

    return selections.rewritten(statements, shortened)


def _ranks_wanted(node: Reduce, context: Context) -> int | None:
    """How many, if this rewrite is taken."""
    (point,), rank = node.axes, node.values[1]
    longest, limit = context.longest(point), rank.stop if isinstance(rank, Index) else None
    count = (limit and context.bound(limit)) or max(context.intervals(rank)[1] + 1, 1)
    if not longest or longest > I32.largest or 2 * count >= longest:
        return None
    words = context.points(node.free - rank.free) * I64.size
    options = {False: Work(words * context.length(point)), True: Work(words * 2 * count + context.launch_bytes)}
    if not context.choose("select before sorting", options):
        return None
    context.assume(point.stop, int(I32.largest))
    context.assume(limit or const(0), count)
    return count


class _Shortlist:
    """`count` slots for the points below the threshold, then as many for the first at it. Both keep their order."""

    def __init__(self, node: Reduce, count: int, columns: Columns, context: Context) -> None:
        self._node, self._columns, self._context = node, columns, context
        self._slots = const(2 * count)
        (point,), narrow = node.axes, node.values[0]
        key = cast(columns.steady("keys", narrow, point), narrow.dtype.widened)
        kept = columns.steady("kept", node.filter, point)
        threshold = Reduce(key.dtype, KEY, node.axes, (key, const(count - 1), const(narrow.dtype.bits)), kept)
        cut = columns.read(columns.keep("cut", threshold))
        key, kept = restrict_faults([key, kept], FALSE)  # the threshold has met them all
        below, level = (op("and", kept, op(test, key, cut)) for test in ("lt", "eq"))
        mark = op("where", below, const(1), op("where", level, const(1 << _COUNT_BITS), 0))
        earlier = Scan(I64, "sum", point, (mark,), exclusive=True)
        ties = op("shr", earlier, _COUNT_BITS)
        slot = op("where", below, op("and", earlier, (1 << _COUNT_BITS) - 1), op("add", ties, count))
        listed = op("or", below, op("and", level, op("lt", ties, count)))

        def at_slot(name: str, value: Expr) -> Column:
            return columns.store(columns.new(name, value, self._slots, zeroed=True), [point], [slot], value, listed)

        self._keys = at_slot("listed_keys", cast(key, narrow.dtype))
        self._numbers = at_slot("listed", cast(op("add", point, 1), I32))  # from 1, so that 0 is an empty slot

    def place(self, moved: Rewrite, rank: Expr) -> Expr:
        slot = self._context.index("slot", self._slots)
        key, number = (moved(self._columns.read(column, slot)) for column in (self._keys, self._numbers))
        best = replace(self._node, axes=(slot,), values=(key, rank), filter=op("gt", number, 0))
        assert isinstance(number, Read)
        return op("sub", cast(replace(number, subscripts=(*number.subscripts[:-1], best)), I64), 1)
