"""Lets the derivatives in the table of operations be written as formulas."""

from __future__ import annotations

from dataclasses import dataclass

from dslc.program.build import all_of, const, op
from dslc.program.expr import TRUE, Expr


@dataclass(frozen=True)
class Term:
    """`value`, which counts only where `guard` holds."""

    value: Expr
    guard: Expr = TRUE

    def op(self, name: str, *others: Term | float) -> Term:
        return Term(op(name, self.value, *(other.value if isinstance(other, Term) else other for other in others)))

    def only(self, condition: Term) -> Term:
        return Term(self.value, all_of([self.guard, condition.value]))

    def _like(self, number: float) -> Term:
        return Term(const(number, self.value.dtype))

    def __add__(self, other: Term | float) -> Term:
        return self.op("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.op("sub", other)

    def __rsub__(self, other: float) -> Term:
        return self._like(other) - self

    def __mul__(self, other: Term | float) -> Term:
        return other if isinstance(other, Term) and self == self._like(1) else self.op("mul", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.op("div", other)

    def __rtruediv__(self, other: float) -> Term:
        return self._like(other) / self

    def __neg__(self) -> Term:
        return self.op("neg")

    def __invert__(self) -> Term:
        return self.op("not")
