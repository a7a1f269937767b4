"""The derivatives of reductions."""

from collections.abc import Iterator
from dataclasses import replace

from dslc.derive.flows import Flow
from dslc.derive.tape import Tape
from dslc.dtypes import I64
from dslc.program.build import all_of, cast, const, op, product
from dslc.program.combiners import is_box
from dslc.program.expr import Combiner, Expr, Reduce, Scan
from dslc.program.poly import count_of


def through_reduction(node: Reduce, flow: Flow, tape: Tape) -> Iterator[tuple[Expr, Flow]]:
    if isinstance(node.how, Combiner) or node.how == "prod":
        yield _by_scans(node, flow, tape)
        return
    result = tape.known(node)
    axes, move = tape.renamed(node.axes)
    value, gradient, guard = move(node.values[0]), flow.value, move(node.filter)
    match node.how:
        case "mean":
            count = product(map(count_of, node.axes)) if is_box(node) else _count(node, node.filter)
            gradient = op("div", gradient, cast(count, node.dtype))
        case "logsumexp":
            gradient = op("mul", gradient, op("exp", op("sub", value, result)))
        case "max" | "min":
            others, there = tape.renamed(node.axes)
            ties = _count(replace(node, axes=others), all_of([there(node.filter), wins(there(node.values[0]), result)]))
            gradient, guard = op("div", gradient, cast(ties, node.dtype)), all_of([guard, wins(value, result)])
    yield value, replace(flow.then(gradient, guard), axes=flow.axes | set(axes))


def wins(value: Expr, extreme: Expr) -> Expr:
    return op("or", op("eq", value, extreme), op("isnan", value))


def _count(node: Reduce, condition: Expr) -> Expr:
    return Reduce(I64, "sum", node.axes, (cast(condition, I64),))


def _by_scans(node: Reduce, flow: Flow, tape: Tape) -> tuple[Expr, Flow]:
    """Takes the first axis, whose points are reductions over the others."""
    (axis, *inner), move = tape.renamed(node.axes)
    values, keep = tuple(map(move, node.values)), move(node.filter)
    if inner:
        values = tuple(Reduce(v.dtype, node.how, tuple(inner), values, keep, item) for item, v in enumerate(values))
    else:
        identity = node.how.identity if isinstance(node.how, Combiner) else (const(1, node.dtype),)
        values = tuple(op("where", keep, *pair) for pair in zip(values, identity, strict=True))
    flow = replace(flow, axes=flow.axes | {axis})
    scan = Scan(node.dtype, node.how, axis, values, item=node.item)
    if isinstance(node.how, Combiner):  # the result is the scan's last
        return scan, flow.then(flow.value, op("eq", axis, op("sub", axis.stop, 1)))
    # The product of the other factors, since dividing by a point's own would fail on a zero.
    before = tape.kept("product_before", replace(scan, exclusive=True))
    after = tape.kept("product_after", replace(scan, exclusive=True, reverse=True))
    return values[0], flow.then(op("mul", flow.value, op("mul", before, after)))
