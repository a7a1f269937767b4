"""Estimates of work and parallelism, from which the planner chooses."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from dslc.operations import OPERATIONS
from dslc.plan.context import Context
from dslc.program.expr import Expr, Index, Op, Read, Reduce, Scan, Tensor, free_in, walk
from dslc.program.ir import Statement, nodes_in
from dslc.program.poly import poly

MOST_RESIDENT = 16384  # points of a row that one block keeps in registers
LOAD_COST = 2  # instructions, for a load that the cache serves
SEGMENT = 32  # neighbouring elements that a block should take at the least, so that it uses whole cache lines
_LEAST_COST = 16  # a point, since a lone block waits on memory however little it computes
_BLOCK_WORK = 1 << 20  # instructions that a block runs in about the time that one more launch takes


def power_above(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()


def power_below(value: float) -> int:
    return 1 << max(int(value), 1).bit_length() - 1


def arithmetic(*roots: Expr, along: Index | None = None) -> int:
    """Roughly the instructions for one point, without what all points share and without index arithmetic."""
    nodes = [node for node in walk(*roots, stop=lambda node: isinstance(node, Read)) if node.free]
    nodes = [node for node in nodes if along is None or along in node.free]
    return sum(OPERATIONS[node.name].cost if isinstance(node, Op) else LOAD_COST for node in nodes if _works(node))


def _works(node: Expr) -> bool:
    return isinstance(node, Op | Read | Scan)


def nests(statements: Iterable[Statement]) -> list[frozenset[Index]]:
    """The sets of indices that vary together: each statement's, and each reduction's with those around it."""
    statements = list(statements)
    nodes = nodes_in(*statements)
    reductions = [node.free | set(node.axes) for node in nodes if isinstance(node, Reduce)]
    return list(dict.fromkeys([*(frozenset(statement.axes) for statement in statements), *reductions]))


def accesses(statements: Iterable[Statement]) -> Iterator[tuple[Tensor, tuple[Expr, ...]]]:
    statements = list(statements)
    yield from ((statement.tensor, statement.subscripts) for statement in statements)
    nodes = nodes_in(*statements)
    yield from ((node.tensor, node.subscripts) for node in nodes if isinstance(node, Read))


def fastest_index(tensor: Tensor, subscripts: tuple[Expr, ...], context: Context) -> Index | None:
    """The index that takes an access through memory in the smallest steps."""
    unit = context.unit_dim(tensor)
    for dim in range(-1 if unit is None else unit, -1, -1):
        steps: dict[Index, int] = {}
        for node in walk(subscripts[dim], stop=lambda node: isinstance(node, Read | Index | Reduce | Scan)):
            if isinstance(node, Index):
                steps[node] = abs(dict(poly(subscripts[dim]).terms).get((node,), 1))
        if steps:
            return min(steps, key=lambda index: (steps[index], -context.length(index)))
        if subscripts[dim].free or context.estimate(tensor.shape[dim]) >= SEGMENT:
            break
    return None


def contiguity(statements: Iterable[Statement], context: Context) -> Counter[Index]:
    """For each index, the bytes of the accesses that it is the fastest index of."""
    weights: Counter[Index] = Counter()
    for tensor, subscripts in accesses(statements):
        if index := fastest_index(tensor, subscripts, context):
            weights[index] += context.points(free_in(subscripts)) * tensor.dtype.size
    return weights


def fastest_overall(statements: Iterable[Statement], context: Context) -> Index | None:
    """The index along which the most bytes lie next to each other."""
    return next((index for index, _ in contiguity(statements, context).most_common(1)), None)


def bytes_a_point(statements: Iterable[Statement], grid: Iterable[Index], context: Context) -> float:
    """What the grid's points move if each tensor is moved whole, and once."""
    tensors = {tensor for tensor, _ in accesses(statements)}
    return sum(context.elements(tensor) * tensor.dtype.size for tensor in tensors) / context.points(grid)


def most_blocks(statement: Statement, grid: Collection[Index], context: Context, width: int = SEGMENT) -> int:
    """How many blocks can share the points of `grid` if each takes `width` neighbouring elements."""
    blocks = context.points(grid)
    if (fastest := fastest_overall([statement], context)) and fastest in grid:
        blocks //= min(context.length(fastest), width)
    return blocks


def most_points(statement: Statement, context: Context) -> int:
    return max(map(context.points, nests([statement])))


def is_light(statement: Statement, grid: Collection[Index], context: Context) -> bool:
    """Whether spreading only `grid` over blocks leaves too little to each for more blocks to be worth a launch."""
    work = most_points(statement, context) * max(arithmetic(statement.value), _LEAST_COST)
    return work <= max(most_blocks(statement, grid, context), 1) * _BLOCK_WORK


def has_parallelism(statement: Statement, grid: Collection[Index], context: Context) -> bool:
    fills_card = most_blocks(statement, grid, context) >= context.target.card.multiprocessors
    return fills_card or is_light(statement, grid, context)
