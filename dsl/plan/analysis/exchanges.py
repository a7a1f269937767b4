"""What a launch needs if its threads are to exchange values: tiles that hold both partners."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from dslc.plan.analysis.accesses import nests, power_above
from dslc.plan.context import Context
from dslc.plan.schedule import Option
from dslc.program.combiners import combiner_of
from dslc.program.expr import Const, Exchange, Expr, Index, Reduce, Scan, summarizer, walk
from dslc.program.ir import Statement, nodes_in

MOST_PARTNERS = 4096  # points that one tile has to hold together; any block can
SITES = {False: "exchange across bits", True: "exchange within small dimensions"}  # by whether the partner is fixed
SORT = "sort"  # the other site that may bring exchanges
WITHOUT_EXCHANGES: dict[str, Option] = {SORT: "radix", **dict.fromkeys(SITES.values(), False)}


@summarizer
def _spans_in(node: Expr, below: list[frozenset[tuple[Index, int]]]) -> frozenset[tuple[Index, int]]:
    return frozenset([(node.along, span_of(node))] if isinstance(node, Exchange) else []).union(*below)


def span_of(node: Exchange) -> int:
    """The length of the aligned runs of its index within which all partners lie."""
    if node.fixed:
        assert isinstance(node.along.stop, Const)
        return power_above(int(node.along.stop.value))
    return power_above(node.bits + 1)


def spans(statements: Sequence[Statement]) -> dict[Index, int]:
    """The least size of a tile, for each index along which values are exchanged."""
    found = (pair for statement in statements for expr in statement.expressions for pair in _spans_in(expr))
    return dict(sorted(found, key=lambda pair: (pair[1], pair[0].serial)))


def keeps_exchanges(value: Expr, point: Mapping[Index, Expr]) -> bool:
    """Whether a value can be computed at another point as it is. Without its exchanges, each would double its size."""
    found = (node for node in walk(value) if isinstance(node, Exchange)) if _spans_in(value) else ()
    return all(node.survives(lambda index: point.get(index, index)) for node in found)


def exchanges_fit(statements: Iterable[Statement], grid: Collection[Index], context: Context) -> bool:
    """Whether there are such tiles. Indices over equal ranges may yet become one."""
    taken = context.choices.taken
    statements = list(statements) if any(map(taken.get, SITES.values())) or SORT in taken else []
    if not (needed := spans(statements)):
        return True
    if any(math.prod(needed.get(index, 1) for index in {*nest, *grid}) > MOST_PARTNERS for nest in nests(statements)):
        return False
    serial: set[Index] = set()
    for node in nodes_in(*statements):
        if isinstance(node, Index):
            serial |= node.free - {node}
        elif isinstance(node, Reduce) and not combiner_of(node).commutative:
            serial.update(node.axes if combiner_of(node).serial else node.axes[:-1])
        elif isinstance(node, Scan) and node.along.free != {node.along}:
            serial |= node.free
    return not any(context.facts.equal(one.stop, other.stop) for one in serial for other in needed)
