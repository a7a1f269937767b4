"""Integer expressions as polynomials, so that equal index arithmetic has one form."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

from dslc.dtypes import I64
from dslc.program.build import const, op, product, unnamed
from dslc.program.expr import Const, Expr, Index, Named, Op, Var
from dslc.program.intervals import Intervals

Monomial = tuple[Expr, ...]
RING_OPERATIONS = ("add", "sub", "mul", "neg")
_MOST_TERMS = 16  # beyond these a product stays an atom, since expanding grows exponentially
_HIGHEST_DEGREE = 4


@dataclass(frozen=True)
class Poly:
    """A sum of products of atoms, which are the i64 expressions that are no sum or product."""

    terms: tuple[tuple[Monomial, int], ...] = ()

    @staticmethod
    def of(terms: Iterable[tuple[Monomial, int]]) -> Poly:
        sums: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            sums[monomial] = sums.get(monomial, 0) + coefficient
        kept = [term for term in sums.items() if term[1]]
        if len(kept) > 1:
            kept.sort(key=lambda term: (not term[0], -abs(term[1]), [atom.order for atom in term[0]]))
        return Poly(tuple(kept))

    def __add__(self, other: Poly | int) -> Poly:
        return Poly.of([*self.terms, *_lift(other).terms])

    def __sub__(self, other: Poly | int) -> Poly:
        return self + _lift(other) * -1

    def __mul__(self, other: Poly | int) -> Poly:
        if isinstance(other, int) and other:  # the terms keep their order
            return Poly(tuple([(monomial, coefficient * other) for monomial, coefficient in self.terms]))
        return Poly.of(
            (tuple(sorted(left + right, key=lambda atom: atom.order)), a * b)
            for left, a in self.terms
            for right, b in _lift(other).terms
        )

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms[-1][1] if self.terms and not self.terms[-1][0] else 0

    @property
    def constant(self) -> int | None:
        return None if self.atoms else self.offset

    @property
    def atoms(self) -> list[Expr]:
        return list(dict.fromkeys(atom for monomial, _ in self.terms for atom in monomial))

    @property
    def degree(self) -> int:
        return max((len(monomial) for monomial, _ in self.terms), default=0)

    def linear_in(self, atom: Expr) -> tuple[Poly, Poly] | None:
        """`factor` and `rest` such that this is `factor * atom + rest`, unless it holds a power of the atom."""
        if any(monomial.count(atom) > 1 for monomial, _ in self.terms):
            return None
        factor = [(tuple(a for a in monomial if a != atom), c) for monomial, c in self.terms if atom in monomial]
        return Poly.of(factor), Poly(tuple(term for term in self.terms if atom not in term[0]))

    def with_atoms(self, replacement: Callable[[Expr], Poly | None]) -> Poly:
        """With other values for the atoms that have a `replacement`."""
        new = {atom: value for atom in self.atoms if (value := replacement(atom)) is not None}
        if not new:
            return self
        total = Poly()
        for monomial, coefficient in self.terms:
            term = _lift(coefficient)
            for atom in monomial:
                term *= new.get(atom, Poly((((atom,), 1),)))
            total += term
        return total

    def split_multiples(self, divisor: int) -> tuple[Poly, Poly]:
        """`quotient` and `rest` such that this is `divisor * quotient + rest`, with whole terms in the quotient."""
        quotient = Poly.of((m, c // divisor) for m, c in self.terms if not m or c % divisor == 0)
        return quotient, self - quotient * divisor

    def expr(self) -> Expr:
        return _expr(self)


@lru_cache(maxsize=1 << 15)
def _expr(value: Poly) -> Expr:
    total: Expr | None = None
    for monomial, coefficient in sorted(value.terms, key=lambda term: term[1] < 0):
        if total is None:
            total = op("mul", product(monomial), coefficient)
        else:
            total = op("add" if coefficient > 0 else "sub", total, op("mul", product(monomial), abs(coefficient)))
    return const(0) if total is None else total


def _lift(value: Poly | int) -> Poly:
    return value if isinstance(value, Poly) else Poly((((), value),) if value else ())


@lru_cache(maxsize=1 << 15)
def poly(expr: Expr) -> Poly:
    match expr:
        case Const():
            return _lift(int(expr.value))
        case Named() if _is_arithmetic(unnamed(expr)):
            return poly(expr.value)
        case Op(name="neg") if expr.dtype == I64:
            return poly(expr.args[0]) * -1
        case Op(name="add" | "sub" | "mul") if expr.dtype == I64:
            left, right = map(poly, expr.args)
            result = left * right if expr.name == "mul" else left + right * (1 if expr.name == "add" else -1)
            if len(result.terms) <= _MOST_TERMS and result.degree <= _HIGHEST_DEGREE:
                return result
    return Poly((((expr,), 1),))


def _is_arithmetic(expr: Expr) -> bool:
    if isinstance(expr, Op):
        return expr.name in RING_OPERATIONS or (expr.name in ("floordiv", "mod") and not expr.free)
    return isinstance(expr, Index | Var)


@lru_cache(maxsize=1 << 12)
def extent(index: Index) -> Expr:
    """The number of values of an index, or less than 0 for some empty ranges."""
    return (poly(index.stop) - poly(index.start)).expr()


@lru_cache(maxsize=1 << 12)
def may_wrap(index: Index) -> bool:
    """Whether an index's range may lie so near an end of i64 that `extent`, or a step past its end, wraps."""
    intervals = Intervals()
    ends = (*intervals(index.start), *intervals(index.stop))
    return index.start != const(0) and max(map(abs, ends)) >= 2**62


def count_of(index: Index) -> Expr:
    """As `extent`, and right wherever the range lies."""
    return op("where", op("lt", index.start, index.stop), extent(index), 0) if may_wrap(index) else extent(index)
