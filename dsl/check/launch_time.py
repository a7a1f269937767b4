"""What dimensions and `require`s may hold, since they are computed before launch."""

from dslc.check.context import Context
from dslc.check.mistakes import Mistake
from dslc.errors import Span
from dslc.operations import OPERATIONS
from dslc.program import build
from dslc.program.build import fold
from dslc.program.expr import Const, Expr, Named, Op, Var, rewriter, walk
from dslc.program.ir import Requirement
from dslc.program.text import show
from dslc.syntax import tree

_HINT = "it is computed before launch, with integer operators, `+ - * /`, `sqrt`, rounding, casts and choices"


def refuse_device_operations(value: Expr, what: str, span: Span) -> None:
    """Names the operation that keeps a value from the host. An index or a tensor is left for the caller to report."""
    nodes = list(walk(value))
    if not all(isinstance(node, Const | Var | Named | Op) for node in nodes):
        return
    for node in nodes:
        if isinstance(node, Op) and fold(node.name, node.dtype) is None:
            symbol = OPERATIONS[node.name].symbol
            spelled = f"`{symbol}` on floats" if symbol else f"`{node.name}`"
            raise Mistake(f"{what} cannot use {spelled}", _HINT, span)


def specialised(value: Expr, written: tree.Node, context: Context) -> Expr:
    """`value` as a constant, for which the kernel is compiled anew. It stays as it is while a name has no value."""
    state = context.state
    nodes = (node for node in walk(value) if isinstance(node, Var) and node not in state.unknowns)
    known: dict[Expr, Expr] = {}
    for node in nodes:
        if node.name in state.counts:
            known[node] = build.const(state.counts[node.name], node.dtype)
        else:
            state.missing.setdefault(node.name, written.span)
    result = rewriter(lambda node: build.folded(build.unnamed(node)), known)(value)
    if known and isinstance(result, Const):
        message = f"the loop was written out for {show(value)} = {result.value}"
        state.requirements.append(Requirement(build.op("eq", value, result), message, written.span))
    return result
