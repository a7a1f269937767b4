"""What dimensions and `require`s may hold, since they are computed before launch."""

from dslc.check.mistakes import Mistake
from dslc.errors import Span
from dslc.operations import OPERATIONS
from dslc.program.build import fold
from dslc.program.expr import Const, Expr, Named, Op, Var, walk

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
