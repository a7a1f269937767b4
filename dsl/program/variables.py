"""The sizes and scalars that expressions use."""

from itertools import chain

from dslc.program.expr import Expr, Var, summarizer


def names_in(*exprs: Expr) -> list[str]:
    return list(dict.fromkeys(name for expr in exprs for name in _names(expr)))


@summarizer
def _names(node: Expr, below: list[tuple[str, ...]]) -> tuple[str, ...]:
    return (node.name,) if isinstance(node, Var) else tuple(dict.fromkeys(chain.from_iterable(below)))
