"""Numbers the points of a scatter, and elects one of those that hit a row as that row's owner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dslc.dtypes import I32, I64
from dslc.plan.context import Context
from dslc.program.bounds import is_rectangular
from dslc.program.build import all_of, conjuncts, const, op, product
from dslc.program.expr import Expr, Index, Read, Reduce, Scan, free_in, walk
from dslc.program.ir import Statement
from dslc.program.poly import extent


@dataclass(frozen=True)
class Slots:
    """Points with one `number`, from 0 to below `count`, store to one row: the one at `key`, within `shape`."""

    key: tuple[Expr, ...]
    shape: tuple[Expr, ...]
    row: tuple[Index, ...]  # the subscripts that run along a row
    number: Expr
    count: Expr

    def elect(self, store: Statement, context: Context) -> tuple[Statement, Read]:
        """The store that elects the owners, and the read of a point's owner: -1 for a row out of range."""
        owners = context.scratch(f"{store.tensor.name}_owner", I64, self.shape)
        tests = [test for test in conjuncts(store.guard) if test.free.isdisjoint(self.row)]
        used = free_in([*self.key, self.number, *tests])
        axes = tuple(axis for axis in store.axes if axis in used or not is_rectangular(axis))
        axes = tuple(axis for axis in store.axes if axis in free_in(axes))
        running = [op("lt", axis.start, axis.stop) for axis in store.axes if axis not in axes]
        guard = all_of([*tests, *running])
        election = Statement(owners, 1, axes, self.key, self.number, store.span, store.text, guard, checked=False)
        return election, Read(I64, owners, 1, self.key, const(-1))

    def count_hits(self, store: Statement, election: Statement, owner: Read, context: Context) -> Statement:
        """Counts each row's points in its owner's slot. Test a count with `!= 1` by owner, and `> 1` by slot."""
        hits = context.temporary(f"{store.tensor.name}_hits", I32, [self.count])
        # As if the points fell on the rows at random.
        lone = math.exp(-context.estimate(self.count) / math.prod(map(context.estimate, self.shape)))
        context.estimate.chances |= {(hits, "ne"): 1 - lone, (hits, "gt"): (1 - lone) / 2}
        return replace(election, tensor=hits, subscripts=(owner,), value=const(1, I32), accumulate="add")


def starts_as_zeros(store: Statement) -> bool:
    return store.version == 1 and store.tensor.role != "inout"


def slots_for(store: Statement, context: Context) -> Slots | None:
    """None where the points that choose a row cannot be counted before launch."""
    if any(isinstance(node, Scan) for node in walk(store.guard, *store.subscripts)):
        return None
    places = list(zip(store.subscripts, store.tensor.shape, strict=True))
    others = free_in(axis for axis in store.axes if not is_rectangular(axis))
    row = [
        at
        for dim, (at, size) in enumerate(places)
        if isinstance(at, Index)
        and (at.start, at.stop) == (const(0), size)
        and at not in others | free_in([*store.subscripts[:dim], *store.subscripts[dim + 1 :]])
    ]
    key, shape = (tuple(place[side] for place in places if place[0] not in row) for side in (0, 1))
    digits = _digits(key, [axis for axis in store.axes if axis in free_in(key)], context)
    if digits is None:
        return None
    number: Expr = const(0)
    for digit, base in digits:
        number = context.op("add", context.op("mul", number, base), digit)
    return Slots(key, shape, tuple(row), number, product(base for _, base in digits))


def _digits(key: Sequence[Expr], axes: Sequence[Index], context: Context) -> list[tuple[Expr, Expr]] | None:
    """Values that together decide the key, each with the number that it stays below."""
    if all(map(is_rectangular, axes)):
        return [(context.op("sub", axis, axis.start), op("max", extent(axis), 0)) for axis in axes]
    # Over a ragged range, the key may still be decided by places in tensors. All places outside count as one more.
    leaves = [node for node in walk(*key, stop=lambda node: isinstance(node, Read | Index | Reduce)) if node.free]
    digits: list[tuple[Expr, Expr]] = []
    for node in leaves:
        if isinstance(node, Read) and not node.fill.free:
            for at, size in zip(node.subscripts, node.tensor.shape, strict=True):
                within = op("and", op("ge", at, 0), op("lt", at, size))
                digits.append((op("where", within, at, size), context.op("add", size, 1)))
        elif isinstance(node, Index) and is_rectangular(node):
            digits += _digits([node], [node], context) or []
        elif isinstance(node, Read | Index | Reduce):
            return None
    return digits
