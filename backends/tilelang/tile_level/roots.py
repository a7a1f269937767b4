"""Where TileLang's own square root will do. It has the bits of `_sqrt`, in no more instructions but with a branch."""

from dslc.backends.outlining import Call
from dslc.backends.tidying import definitions_of, rewritten
from dslc.program.expr import Expr, Op, rewriter
from dslc.tile import ir


def with_plain_roots(kernel: ir.Kernel) -> ir.Kernel:
    """For the root of a plain quotient. Each element has just branched to divide, and a zero was slow there too."""
    definitions = definitions_of(kernel)

    def plain(node: Expr) -> Expr:
        if isinstance(node, Call) and node.routine.name == "sqrt" and node.routine.purpose:
            square = definitions.get(node.args[0], node.args[0])
            if isinstance(square, Op) and square.name == "div":
                return Op(node.dtype, "sqrt", node.args)
        return node

    return rewritten(kernel, rewriter(plain))
