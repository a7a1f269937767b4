"""Temporaries that have a row for each row of a selection, and the statements that fill them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from dslc.plan.analysis.numbering import Numbering
from dslc.plan.context import Context, plain_read, plain_store
from dslc.program.build import const
from dslc.program.expr import TRUE, Expr, Index, Read, Reduce, Scan, Tensor, rewriter, walk
from dslc.program.ir import Statement
from dslc.program.poly import extent
from dslc.program.simplify import Rewrite

Column = tuple[Tensor, int]  # with its version
_Made = TypeVar("_Made")


class Columns:
    def __init__(self, rows: Sequence[Index], origin: Statement, context: Context) -> None:
        order = {axis: number for number, axis in enumerate(origin.axes)}
        self.rows = tuple(sorted(rows, key=lambda row: order.get(row, len(order))))
        self._origin, self._context = origin, context
        self._row = tuple(context.op("sub", row, row.start) for row in self.rows)
        self.statements: list[Statement] = []

    def new(self, name: str, like: Expr, *lengths: Expr, zeroed: bool = False) -> Tensor:
        make = self._context.temporary if zeroed else self._context.scratch
        return make(f"{self._origin.tensor.name}_{name}", like.dtype, [*map(extent, self.rows), *lengths])

    def store(
        self, tensor: Tensor, axes: Sequence[Index], place: Sequence[Expr], value: Expr, guard: Expr = TRUE
    ) -> Column:
        version = 1 + sum(store.tensor == tensor for store in self.statements)
        origin, axes = self._origin, (*self.rows, *axes)
        store = plain_store(tensor, version, axes, (*self._row, *place), value, origin.span, origin.text)
        self.statements.append(replace(store, guard=guard))
        return tensor, version

    def count(self, tensor: Tensor, axes: Sequence[Index], place: Sequence[Expr], guard: Expr) -> Column:
        """Adds 1 for each point."""
        column = self.store(tensor, axes, place, const(1, tensor.dtype), guard)
        self.statements[-1] = replace(self.statements[-1], accumulate="add")
        return column

    def keep(self, name: str, value: Expr, *axes: Index) -> Column:
        """The axes start at 0."""
        return self.store(self.new(name, value, *(axis.stop for axis in axes)), axes, axes, value)

    def steady(self, name: str, value: Expr, point: Index) -> Expr:
        """`value`, with the same bits in every pass. Two copies of a sum within it could take different orders."""
        if not any(isinstance(node, Reduce | Scan) for node in walk(value)):
            return value
        return self.read(self.keep(name, value, point), point)

    def read(self, column: Column, *at: Expr) -> Read:
        return plain_read(*column, (*self._row, *at))


class Selections(Generic[_Made]):
    """Rewrites a program's selections. Those that differ only in their indices share the columns of the first."""

    def __init__(self, context: Context) -> None:
        self._context, self._numbering = context, Numbering()
        self._known: dict[Hashable, tuple[_Made, tuple[Index, ...]]] = {}  # with the indices of its rows
        self._done: list[Statement] = []

    def rewritten(self, statements: list[Statement], rule: Callable[[Expr], Expr]) -> list[Statement]:
        rewrite = rewriter(rule)
        for self._origin in statements:
            self._done.append(self._origin.map(rewrite))
        return self._done

    def shared(self, node: Expr, make: Callable[[Columns], _Made], variant: Hashable = None) -> tuple[_Made, Rewrite]:
        """What `make` gave for such a node, and what moves that to this one's rows."""
        number, rows = self._numbering(node)
        if (number, variant) not in self._known:
            columns = Columns(rows, self._origin, self._context)
            self._known[number, variant] = make(columns), rows
            self._done += columns.statements
        made, first_rows = self._known[number, variant]
        return made, self._context.substitution(dict(zip(first_rows, rows, strict=True)))
