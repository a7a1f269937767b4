"""Values whose derivative is another's. Every stage but that of derivatives gets a Program without them."""

from dataclasses import replace

from dslc.program.build import folded, on_host
from dslc.program.combiners import in_combiner
from dslc.program.expr import Expr, Op, rewriter
from dslc.program.ir import Program

STEERED = "with_gradient"  # as the user asked
KINKED = "at_kinks"  # a built-in's own derivative, which differs from that of its parts only at ties


def steered(value: Expr, guide: Expr, why: str = STEERED) -> Expr:
    """The bits of `value`, with the derivative of `guide`."""
    if not value.dtype.is_float or (on_host(value) and on_host(guide)):
        return value
    return Op(value.dtype, why, (value, guide))


def is_steered(node: Expr) -> bool:
    return isinstance(node, Op) and node.name in (STEERED, KINKED)


def plain(program: Program) -> Program:
    def strip(node: Expr) -> Expr:
        return node.children[0] if is_steered(node) else folded(in_combiner(node, rewrite))

    rewrite = rewriter(strip)
    return replace(program, statements=tuple(statement.map(rewrite) for statement in program.statements))
