"""Finds which values an integer input may hold, from what the program subscripts and loops over with it."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from dslc.dtypes import I64, Number
from dslc.operations import OPERATIONS, Typing
from dslc.program.build import cast, const, evaluate, on_host, op, unnamed
from dslc.program.expr import Expr, Index, Op, Read, Reduce, Scan, Tensor, Var, rewriter, walk
from dslc.program.ir import Program
from dslc.program.sorting import PLACE

_PROBE = Var(I64, "an element")
_LARGEST_COUNT = 1 << 30
_FREE_COUNT = 16  # for a tensor that only sets the length of a loop


@dataclass(frozen=True)
class IndexRange:
    count: int  # the values `0..count` are in range
    ascending: bool  # offsets, which start and stop one range


def index_range(program: Program, tensor: Tensor, values: Mapping[str, Number]) -> IndexRange | None:
    """None for a tensor that holds plain data. This is an estimate, which only a run of the reference confirms."""
    extreme = _extremes(program, tensor)
    nodes = list(walk(*(expr for statement in program.statements for expr in statement.expressions)))

    def uses(expr: Expr) -> bool:
        return _PROBE in walk(extreme(expr))

    def counts(pairs: Iterator[tuple[Expr, Expr]]) -> list[int]:
        found = [_count(extreme(a), extreme(b), values) for a, b in pairs if uses(a) and not uses(b)]
        return [count for count in found if count < _LARGEST_COUNT]

    loops = [node for node in nodes if isinstance(node, Index) and (uses(node.start) or uses(node.stop))]
    limits = counts(_subscripts(program, nodes)) or counts(_comparisons(nodes))
    if not limits and not loops:
        return None
    count = min(*(limits or [_FREE_COUNT]), int(tensor.dtype.largest) + 1)
    return IndexRange(count, any(uses(loop.start) and uses(loop.stop) for loop in loops))


def _extremes(program: Program, tensor: Tensor) -> Callable[[Expr], Expr]:
    """Rewrites an expression for the last point of each index, with `_PROBE` for any element of `tensor`."""
    stored: dict[tuple[Tensor, int], Expr] = {}

    def rule(node: Expr) -> Expr:
        match node:
            case Index():
                return op("sub", node.stop, 1)
            case Read():
                source = _PROBE if node.tensor == tensor else stored.get((node.tensor, node.version), const(0))
                return cast(source, node.dtype)
            case Reduce() if node.how == PLACE:
                return const(0)
            case Reduce() | Scan():
                return cast(node.values[0], node.dtype)
        return node

    rewrite = rewriter(rule)
    for statement in program.statements:
        stored[statement.tensor, statement.version] = rewrite(statement.value)
    return rewrite


def _subscripts(program: Program, nodes: list[Expr]) -> Iterator[tuple[Expr, Expr]]:
    accesses: list[Read] = [node for node in nodes if isinstance(node, Read)]
    for read in accesses:
        yield from zip(read.subscripts, read.tensor.shape, strict=True)
    for statement in program.statements:
        yield from zip(statement.subscripts, statement.tensor.shape, strict=True)


def _comparisons(nodes: list[Expr]) -> Iterator[tuple[Expr, Expr]]:
    """A length or a label is compared with an index, and should be of its size."""
    for node in nodes:
        if isinstance(node, Op) and OPERATIONS[node.name].typing is Typing.COMPARISON:
            for one, other in (node.args, node.args[::-1]):
                if isinstance(index := unnamed(other), Index):
                    yield one, index.stop


def _count(subscript: Expr, size: Expr, values: Mapping[str, Number]) -> int:
    """The first value of `_PROBE` that takes `subscript` past the size, supposing that it grows with it."""
    if not (on_host(subscript) and on_host(size)):
        return _LARGEST_COUNT
    limit = evaluate(size, values)

    def too_large(value: int) -> bool:
        return bool(evaluate(subscript, {**values, _PROBE.name: value}) >= limit)

    # Doubling first, since a cast in the subscript makes large values wrap.
    above = next((1 << power for power in range(31) if too_large(1 << power)), _LARGEST_COUNT)
    return bisect_left(range(above), True, key=too_large)
