"""What statements access, along which indices their memory runs, and roughly what they compute."""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from dslc.operations import OPERATIONS
from dslc.plan.context import Context
from dslc.plan.cost.cards import WARP
from dslc.plan.estimates import data_in
from dslc.program.build import on_host
from dslc.program.expr import Expr, Index, Op, Read, Reduce, Scan, Tensor, free_in, walk
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.poly import Poly, extent, poly

LOAD_COST = 2  # instructions, for a load that the cache serves


def power_above(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()


def multiple_above(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def arithmetic(*roots: Expr, along: Index | None = None, subscripts: bool = False) -> int:
    """Roughly the instructions for one point, without what all points share."""
    nodes = [node for node in walk(*roots, stop=lambda node: isinstance(node, Read) and not subscripts) if node.free]
    nodes = [node for node in nodes if along is None or along in node.free]
    return sum(
        OPERATIONS[node.name].cost if isinstance(node, Op) else LOAD_COST for node in nodes if _costs_instructions(node)
    )


def _costs_instructions(node: Expr) -> bool:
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
        for node in walk(subscripts[dim], stop=_hides_steps):
            if isinstance(node, Index):
                steps[node] = _step(subscripts[dim], node, context)
        # In `tile * 1024 + order[tile, n]`, data take the small steps.
        if steps and (min(steps.values()) < WARP or not free_in(data_in(subscripts[dim])) - steps.keys()):
            return min(steps, key=lambda index: (steps[index], -context.length(index)))
        if subscripts[dim].free or context.estimate(tensor.shape[dim]) >= WARP:
            break
    return None


def _step(subscript: Expr, index: Index, context: Context) -> int:
    """By how much a subscript moves with an index, or 1 if that is not plain."""
    factor, _ = poly(subscript).linear_in(index) or (Poly(), None)
    if factor.constant is not None:
        return abs(factor.constant) or 1
    return abs(context.estimate(factor.expr())) if on_host(factor.expr()) else 1


def _hides_steps(node: Expr) -> bool:
    """A remainder of multiples of sizes, such as a row's misalignment, jumps about."""
    if isinstance(node, Op) and node.name == "mod":
        return all(len(monomial) > 1 for monomial, _ in poly(node.args[0]).terms)
    return isinstance(node, Read | Index | Reduce | Scan)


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


def most_points(statement: Statement, context: Context) -> int:
    return max(map(context.points, nests([statement])))


def read_bytes(statements: Sequence[Statement], estimate: Callable[[Expr], int]) -> Counter[Tensor]:
    """For each tensor, what the largest read of it takes."""
    sizes: Counter[Tensor] = Counter()
    for read in reads_in(*statements):
        points = math.prod(estimate(extent(index)) for index in free_in(read.subscripts))
        elements = min(points, math.prod(map(estimate, read.tensor.shape)))
        sizes[read.tensor] = max(sizes[read.tensor], elements * read.tensor.dtype.size)
    return sizes


def least_bytes(
    statements: Sequence[Statement],
    estimate: Callable[[Expr], int],
    *,
    temporaries: bool,
    without: Container[Tensor] = (),
) -> tuple[int, int]:
    """The bytes that statements must read, which excludes what they write first, and those that they must write."""

    def touched(places: Iterable[Read | Statement]) -> int:
        points: Counter[Tensor] = Counter()
        for tensor, subscripts in {(place.tensor, place.subscripts) for place in places}:
            if (temporaries or tensor.role != "temporary") and tensor not in without:
                points[tensor] += math.prod(estimate(extent(index)) for index in free_in(subscripts))
        return sum(min(n, math.prod(map(estimate, tensor.shape))) * tensor.dtype.size for tensor, n in points.items())

    written = {store.tensor for store in statements}
    reads = [read for read in reads_in(*statements) if read.tensor.role == "inout" or read.tensor not in written]
    updates = [store for store in statements if store.accumulate and store.tensor.role == "inout"]
    return touched([*reads, *updates]), touched(statements)
