"""Finds matrix products, which need tensor cores to be fast."""

import math
from collections.abc import Callable, Collection, Iterator
from itertools import combinations

from dslc.errors import Diagnostic
from dslc.program.expr import Const, Expr, Index, Named, Op, Read, Reduce, free_in, walk
from dslc.program.ir import Program, Statement, nodes_in
from dslc.program.poly import extent

Length = Callable[[Expr], float]
_LONG = 32  # points along each side of a product, from which arithmetic outweighs memory
_MESSAGE = "this sum is a matrix product, and dslc does not use tensor cores"
_HINT = "torch.matmul is many times faster: call it for the product, and keep the rest in a kernel"


def _fixed_or_long(length: Expr) -> float:
    return length.value if isinstance(length, Const) else _LONG


def matrix_products(program: Program, length: Length = _fixed_or_long) -> list[Diagnostic]:
    """A warning for each statement that has one. Unless `length` knows better, a size is taken to be long."""
    spans = (
        statement.span
        for statement in program.statements
        if any(_is_product(value, summed, length) for value, summed in _sums(statement))
    )
    return [Diagnostic(span, _MESSAGE, _HINT, severity="warning") for span in dict.fromkeys(spans)]


def _sums(statement: Statement) -> Iterator[tuple[Expr, frozenset[Index]]]:
    if statement.accumulate == "add":
        yield statement.value, frozenset(statement.axes) - free_in(statement.subscripts)
    for node in nodes_in(statement):
        if isinstance(node, Reduce) and node.how in ("sum", "mean"):
            yield node.values[0], frozenset(node.axes)


def _is_product(value: Expr, summed: frozenset[Index], length: Length) -> bool:
    """Whether each of two factors is used again for many values of an index that only the other has."""

    def is_long(indices: Collection[Index]) -> bool:
        return math.prod(length(extent(index)) for index in indices) >= _LONG

    varying = [factor for factor in _factors(value) if factor.free & summed]
    loaded = dict.fromkeys(f.free for f in varying if any(isinstance(node, Read) for node in walk(f)))
    for left, right in combinations(loaded, 2):
        rows, columns = left - right - summed, right - left - summed
        mixed = any(factor.free & rows and factor.free & columns for factor in varying)
        if not mixed and all(map(is_long, (rows, columns, left & right & summed))):
            return True
    return False


def _factors(value: Expr) -> list[Expr]:
    def joins(node: Expr) -> bool:
        return isinstance(node, Named) or (isinstance(node, Op) and node.name in ("mul", "cast", "neg"))

    return [node for node in walk(value, stop=lambda node: not joins(node)) if not joins(node)]
