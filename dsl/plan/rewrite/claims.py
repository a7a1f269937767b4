"""Updates rows that data choose, as in `state[slot[b], j] = f(state[slot[b], ...])`, in place.

Two points may choose one row, and would then spoil each other's reads. One of their values stays in any case, so the
point that claims the row does the update alone.
"""

from dataclasses import dataclass, replace
from functools import partial

from dslc.plan.analysis.footprint import own_claim
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.ir import name_of
from dslc.plan.rewrite.owners import Slots
from dslc.program.bounds import inside, is_rectangular, restrict_faults
from dslc.program.build import all_of, const, op
from dslc.program.expr import Expr, Index, Read, Reduce, Scan, free_in, rewriter, walk
from dslc.program.ir import Statement


@dataclass(frozen=True)
class _Update:
    """Each value of `chooser` stores to the same elements of the row at its `key`, in dimension `dim`."""

    store: Statement
    dim: int
    chooser: Index

    @property
    def key(self) -> Expr:
        return self.store.subscripts[self.dim]

    def is_of_row(self, node: Expr, version: int) -> bool:
        if not isinstance(node, Read) or (node.tensor, node.version) != (self.store.tensor, version):
            return False
        return node.subscripts[self.dim] == self.key

    def only_computes(self, value: Expr, version: int) -> bool:
        """Whether the row is read, and decides no subscript, range or fault. Other points then do no harm with 0."""
        nodes = list(walk(value))
        deciding = walk(*(child for node in nodes if isinstance(node, Read | Index) for child in node.children))
        found = [any(self.is_of_row(node, version) for node in each) for each in (nodes, deciding)]
        return found == [True, False] and not any(isinstance(node, Scan) for node in nodes)

    def with_key(self, subscripts: tuple[Expr, ...], key: Expr) -> tuple[Expr, ...]:
        return (*subscripts[: self.dim], key, *subscripts[self.dim + 1 :])

    def redirected(self, key: Expr, counts: Expr) -> Expr:
        """The stored value with another key in its reads of the row, which fault only where it `counts`."""

        def redirect(node: Expr) -> Expr:
            if not (isinstance(node, Read) and self.is_of_row(node, self.store.version - 1)):
                return node
            return restrict_faults([replace(node, subscripts=self.with_key(node.subscripts, key))], counts)[0]

        return rewriter(redirect)(self.store.value)


def claim_rows(statements: list[Statement], context: Context) -> list[Statement]:
    result, pending = [], list(statements)
    while pending:
        store = pending.pop(0)
        update = _update_in(store)
        if update is None or not context.choose(f"claim rows of {name_of(store)}", _options(store, context)):
            result.append(store)
            continue
        key, size = update.key, store.tensor.shape[update.dim]
        row = tuple(axis for axis in store.axes if axis != update.chooser)
        election, owner = Slots((key,), (size,), row, update.chooser, update.chooser.stop).elect(store, context)
        context.estimate.supposed[owner.tensor] = update.chooser.start  # most points own their rows
        own, owns = own_claim(owner, update.chooser), op("eq", owner, update.chooser)
        # Nobody owns a row that is out of range, and that stays a fault.
        counts = op("or", owns, op("not", inside([key], [size], context.facts)))
        value = update.redirected(own, counts)
        subscripts, guard = update.with_key(store.subscripts, own), all_of([store.guard, counts])
        result += [election, replace(store, subscripts=subscripts, value=value, guard=guard)]
        sooner = rewriter(partial(_from_registers, update, value, all_of([store.guard, owns]), context))
        pending = [replace(later, value=sooner(later.value)) for later in pending]
    return result


def _options(store: Statement, context: Context) -> dict[bool, Work]:
    copied = 2 * context.points(store.axes) * store.tensor.dtype.size
    return {False: Work(copied), True: Work(context.launch_bytes)}


def _update_in(store: Statement) -> _Update | None:
    if store.accumulate or not all(map(is_rectangular, store.axes)):
        return None
    for dim, key in enumerate(store.subscripts):
        if len(key.free) != 1 or not any(isinstance(node, Read) for node in walk(key)):
            continue
        update = _Update(store, dim, *key.free)
        others = free_in(update.with_key(store.subscripts, const(0)))
        alike = update.chooser.start == const(0) and update.chooser not in others and store.guard.free <= key.free
        if alike and update.only_computes(store.value, store.version - 1):
            return update
    return None


def _from_registers(update: _Update, value: Expr, stored: Expr, context: Context, node: Expr) -> Expr:
    """A reduction of the new row is made from `value` where that was `stored`. Only the other points read it back."""
    if (
        not isinstance(node, Reduce)
        or update.chooser not in node.free
        or not update.only_computes(node, update.store.version)
    ):
        return node
    store, parts = update.store, list(walk(*node.children))
    reads = [part for part in parts if isinstance(part, Read) and update.is_of_row(part, store.version)]
    points = [_point_of(update, read) for read in reads]
    captured = {axis for part in walk(value) if isinstance(part, Reduce) for axis in part.axes}
    if None in points or any(isinstance(part, Reduce) or part in captured for part in parts):
        return node
    known: dict[Expr, Expr] = {
        read: context.substitution(point or {})(value) for read, point in zip(reads, points, strict=True)
    }
    first = node.axes[0]
    unless_stored = context.index(first.name, op("where", stored, first.start, first.stop), first.start)
    read_back = context.substitution({first: unless_stored})(node)
    return op("where", stored, rewriter(lambda part: part, known)(node), read_back)


def _point_of(update: _Update, read: Read) -> dict[Index, Expr] | None:
    """The point of the update that stores what a read of its row gives, if that is plain to see."""
    point: dict[Index, Expr] = {}
    for dim, (axis, at) in enumerate(zip(update.store.subscripts, read.subscripts, strict=True)):
        if dim != update.dim:
            if not (isinstance(axis, Index) and isinstance(at, Index) and axis.children == at.children):
                return None
            point[axis] = at
    return point if len(point) + 1 == len(read.subscripts) == len(update.store.axes) else None
