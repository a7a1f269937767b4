"""Finds the earlier reductions that a sum depends on, where they run over the very points that it does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dslc.operations import ORDERED_POINTS
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.ir import name_of
from dslc.program.bounds import is_rectangular
from dslc.program.combiners import combiner_of, simple
from dslc.program.expr import FALSE, TRUE, Combiner, Expr, Index, Named, Read, Reduce, Scan, rewriter, walk
from dslc.program.ir import Statement


@dataclass(frozen=True)
class Statistic:
    """A reduction with a statement of its own, as a later sum sees it."""

    store: Statement
    node: Reduce
    read: Read
    value: Expr  # its first one, spelled out, over the indices of the later sum


class Statistics:
    def __init__(self, statements: Sequence[Statement], context: Context) -> None:
        self._context = context
        self._stores = {(store.tensor, store.version): store for store in statements if _is_plain(store)}
        self.spelled_out = rewriter(self._spell_out)

    def sums(self) -> Iterator[tuple[Statement, Reduce]]:
        """The statements that are one float sum in any order."""
        for store in self._stores.values():
            node = store.value
            if isinstance(node, Reduce) and node.dtype.is_float and combiner_of(node) == simple("sum", node.dtype):
                yield store, node

    def find(self, read: Expr, how: Combiner, later: Reduce) -> Statistic | None:
        """What `read` gives, if that combines the points of `later` with `how`."""
        store = self._store_of(read)
        if not (store and isinstance(read, Read) and isinstance(node := store.value, Reduce) and node.how == how):
            return None
        if len(node.axes) != len(later.axes) or not read.free.isdisjoint(later.axes):
            return None
        outer = dict(zip(store.axes, read.subscripts, strict=True))
        move = self._context.substitution(outer | dict(zip(node.axes, later.axes, strict=True)))
        own = [move(part) for part in (node.filter, *(bound for axis in node.axes for bound in axis.children))]
        wanted = [later.filter, *(bound for axis in later.axes for bound in axis.children)]
        if [*map(self.spelled_out, own)] != [*map(self.spelled_out, wanted)]:
            return None
        return Statistic(store, node, read, self.spelled_out(move(node.values[0])))

    def _store_of(self, read: Expr) -> Statement | None:
        if not isinstance(read, Read) or read.guard != FALSE:
            return None
        store, facts = self._stores.get((read.tensor, read.version)), self._context.facts
        pairs = zip(read.subscripts, store.axes, strict=True) if store else ()
        covered = all(facts.at_most(axis.start, at) and facts.within(at, axis.stop) for at, axis in pairs)
        return store if covered else None

    def _spell_out(self, node: Expr) -> Expr:
        """Without names, and with the values of pointwise temporaries. Shifted reads stay, or copies would multiply."""
        if isinstance(node, Named):
            return node.value
        if not (isinstance(node, Read) and all(isinstance(at, Index) for at in node.subscripts)):
            return node
        store = self._store_of(node)
        if store is None or any(isinstance(part, Reduce | Scan) for part in walk(store.value)):
            return node
        move = self._context.substitution(dict(zip(store.axes, node.subscripts, strict=True)))
        return self.spelled_out(move(store.value))


def takes_one_pass(store: Statement, node: Reduce, instructions: int, context: Context) -> bool:
    """Offers to make a sum in the pass of what it depends on, for so many more `instructions` at each point."""
    if context.points(node.axes) <= ORDERED_POINTS:
        return False
    points = context.points([*store.axes, *node.axes])
    length, target, once = context.points(node.axes), context.target, points * node.dtype.size
    options = {False: Work(0 if length <= target.card.block_points else once), True: Work(0, points * instructions)}
    if target.card.block_points < length <= target.resident_points:  # only the tiles will tell whether the row stays
        options = {True: Work(once), False: Work(once)}
    return context.choose(f"one pass for {name_of(store)}", options)


def _is_plain(store: Statement) -> bool:
    whole = store.subscripts == store.axes and all(map(is_rectangular, store.axes))
    return whole and store.guard == TRUE and not (store.accumulate or store.checked)
