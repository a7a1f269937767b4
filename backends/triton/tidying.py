"""Joins the lines that Triton's users would write as one, in kernels that people read."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from dslc.backends.tidying import Body, rewritten, rounded_up, with_bodies, with_zeroed_loads, without_lets
from dslc.program.depth import deep_recursion
from dslc.program.expr import Expr, Op, rewriter, walk
from dslc.tile import ir, walking


@deep_recursion()
def joined(kernel: ir.Kernel) -> ir.Kernel:
    kernel = with_zeroed_loads(kernel)
    uses: Counter[Expr] = Counter()
    frames = set()
    for step in walking.instructions(kernel.body):
        operands = walking.operands(step)
        frames.add(frozenset(ir.axes_in(*operands)))
        uses.update([*operands, *(child for node in walk(*operands) for child in node.children)])
    kernel = with_bodies(kernel, partial(_widening_loads, uses=uses, frames=frames))
    return rewritten(_without_short_scalars(kernel), rewriter(_as_cdiv))


def _widening_loads(body: Body, uses: Counter[Expr], frames: set[frozenset[ir.Axis]]) -> Iterator[ir.Instruction]:
    """A load that is only widened, or only renamed, takes the name and the type of that result.

    Not if it is broadcast later: Triton would change its layout at once, behind a barrier that holds up later loads.
    """
    once = (step.result for step in body if isinstance(step, ir.Load) and uses[step.result] == 1)
    loads = {tile for tile in once if not any(set(tile.axes) < frame for frame in frames)}
    results: dict[Expr, ir.Value] = {}
    for let in (step for step in body if isinstance(step, ir.Let)):
        source = let.value.children[0] if _widens(let.value) else let.value
        if isinstance(source, ir.Value) and source in loads and uses[let.value] == 1 and source.axes == let.result.axes:
            results[source] = let.result
    for step in body:
        if isinstance(step, ir.Load):
            yield replace(step, result=results.get(step.result, step.result))
        elif not (isinstance(step, ir.Let) and step.result in results.values()):
            yield step


def _widens(value: Expr) -> bool:
    match value:
        case Op(name="cast", args=(source,)):
            return value.dtype.size > source.dtype.size and value.dtype.kind == source.dtype.kind
    return False


def _without_short_scalars(kernel: ir.Kernel) -> ir.Kernel:
    """A converted parameter, or the opposite of a scalar condition, is as short as a name for it."""
    parameters = {each.value for each in kernel.parameters if isinstance(each, ir.Scalar)}
    short: dict[Expr, Expr] = {}
    for step in kernel.body:
        match step:
            case ir.Let(result, Op(name="cast" | "not", args=(ir.Value() as source,)) as value) if not result.axes:
                if source not in short and (source in parameters or value.name == "not"):
                    short[result] = value
    return rewritten(without_lets(kernel, short), rewriter(lambda node: node, short))


def _as_cdiv(node: Expr) -> Expr:
    dividend = rounded_up(node)
    return Op(node.dtype, "cdiv", (dividend, node.children[1])) if dividend else node
