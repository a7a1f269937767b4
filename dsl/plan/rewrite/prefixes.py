"""Scans as reductions, each over all that lies before one point."""

from dataclasses import replace

from dslc.plan.context import Context
from dslc.program.combiners import Items, combine, combiner_of, flipped, items
from dslc.program.expr import Expr, Reduce, Scan, rewriter
from dslc.program.ir import Statement
from dslc.program.poly import count_of


def scans_as_reductions(statement: Statement, context: Context) -> Statement:
    """The last resort for scans over ragged ranges that no one loop can carry: each point reduces its own prefix."""

    def convert(node: Expr) -> Expr:
        if not isinstance(node, Scan):
            return node
        if combiner_of(node).paired:
            return _paired_prefix(node, context)
        along, last = node.along, context.op("sub", node.along.stop, 1)
        first, passed = (
            (last, context.op("sub", last, along))
            if node.reverse
            else (along.start, context.op("sub", along, along.start))
        )
        step = context.index(along.name, context.op("add", passed, 1))
        move = context.substitution({along: context.op("sub" if node.reverse else "add", first, step)})
        combiner = replace(combiner_of(node), commutative=False, serial=True)
        return Reduce(node.dtype, combiner, (step,), tuple(map(move, node.values)), item=node.item)

    return statement.map(rewriter(convert))


def _paired_prefix(node: Scan, context: Context) -> Expr:
    """The whole trees that come before the point, and then the runs of its own."""
    combiner, along, op = combiner_of(node), node.along, context.op
    passed, length = op("sub", along, along.start), count_of(along)

    def run(number: Expr, size: int, count: Expr | int) -> Items:
        """The total of the first `count` points of a run of this size."""
        first = op("mul", number, size)
        point = context.index(along.name, op("min", count, op("sub", length, first)))
        move = context.substitution({along: op("add", op("add", along.start, first), point)})
        how = flipped(combiner) if node.reverse else combiner
        return items(Reduce(node.dtype, how, (point,), tuple(map(move, node.values))))

    own, last = (op("floordiv", at, combiner.paired) for at in (passed, op("sub", length, 1)))
    tree = context.index("tree", op("sub", last, own) if node.reverse else own)
    trees = run(op("sub", last, tree) if node.reverse else tree, combiner.paired, combiner.paired)
    before: Items = items(Reduce(node.dtype, replace(combiner, paired=0, serial=True), (tree,), tuple(trees)))
    for size in (combiner.paired >> level for level in range(1, combiner.paired.bit_length())):
        number = op("floordiv", passed, size)
        follows = op("mod", op("add", number, int(node.reverse)), 2)
        partner = op("add", number, 1 if node.reverse else -1)
        before = combine(combiner.results, before, run(partner, size, op("mul", follows, size)))
    return (before if node.exclusive else combine(combiner.results, before, node.values))[node.item]
