"""Rewrites that keep an expression's bits wherever its indices are within their ranges."""

import math
from collections.abc import Callable, Mapping

from dslc.dtypes import BOOL, I64
from dslc.program.build import const, folded, op
from dslc.program.expr import FALSE, TRUE, Const, Expr, Index, Op, Read, rewriter
from dslc.program.poly import RING_OPERATIONS, poly
from dslc.program.prove import Facts

Rewrite = Callable[[Expr], Expr]


def normalizer(facts: Facts, known: Mapping[Expr, Expr] | None = None) -> Rewrite:
    """Folds constants and gives index arithmetic one form, after putting in the `known` replacements."""
    return rewriter(lambda node: normal(node, facts), known)


def normal(node: Expr, facts: Facts) -> Expr:
    node = folded(node)
    match node:
        case Op(dtype=dtype, name=name) if dtype == I64 and name in RING_OPERATIONS:
            return poly(node).expr()
        case Op(name="floordiv" | "mod", args=(value, Const(value=int(divisor)))) if node.dtype == I64 and divisor > 0:
            # Undoes a split: (g * G + k) // G is g.
            quotient, rest = poly(value).split_multiples(divisor)
            if facts.within(rest.expr(), const(divisor)) and facts.is_exact(value):
                return (quotient if node.name == "floordiv" else rest).expr()
            # Neighbours share a quotient: (8 * p + 3) // 128 is p // 16.
            step = math.gcd(divisor, *(coefficient for monomial, coefficient in poly(value).terms if monomial))
            if node.name == "floordiv" and step > 1 and value.free and facts.is_exact(value):
                return op("floordiv", poly(value).split_multiples(step)[0].expr(), divisor // step)
    return node


def tightener(facts: Facts) -> Rewrite:
    """As `normalizer`, and decides the integer comparisons, minima and maxima that ranges decide.

    This comes last, since it makes neighbouring clamped reads look less alike than they are.
    """
    done: dict[Expr, Expr] = {}

    def tighten(node: Expr) -> Expr:
        if node not in done:
            new = node if isinstance(node, Index) else _settled_by_facts(normal(node.map(tighten), facts), facts)
            # A fault counts only where the read's indices are in range, so a checked read keeps them all.
            done[node] = node if isinstance(node, Read) and node.guard != FALSE and new.free != node.free else new
        return done[node]

    return tighten


def _settled_by_facts(node: Expr, facts: Facts) -> Expr:
    match node:
        case Op(name="min" | "max", args=(a, b)) if node.dtype.kind == "int":
            for low, high in ((a, b), (b, a)):
                if facts.at_most(low, high):
                    return low if node.name == "min" else high
        case Op(dtype=dtype, args=(a, _)) if dtype == BOOL and a.dtype.kind == "int":
            if facts.holds(node):
                return TRUE
            if facts.holds(op("not", node)):
                return FALSE
    return node
