"""Proves inequalities between sizes and indices, by eliminating one atom at a time. False means "not proved"."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from dslc.dtypes import BOOL, I64
from dslc.program.build import cast, conjuncts, const, op, unnamed
from dslc.program.expr import TRUE, Const, Expr, Index, Named, Op, Var, free_in, rewriter
from dslc.program.intervals import Intervals, whole
from dslc.program.poly import RING_OPERATIONS, Poly, poly

_STEPS = 300  # a proof
_ORDERINGS = {"lt": (1, 1), "le": (1, 0), "gt": (-1, 1), "ge": (-1, 0)}  # sign * (right - left) - gap >= 0

# Polynomials of which an atom, times a positive scale, is at least (or at most) one. A proof must cover them all.
_Bound = tuple[int, list[Poly]]


class _Relations:
    """Polynomials that are 0 or more, found by the atoms that they bound, so that no step of a proof looks at all."""

    def __init__(self, facts: Iterable[Poly], earlier: _Relations | None = None) -> None:
        self._earlier = earlier
        self._facts = dict.fromkeys(fact for fact in facts if earlier is None or fact not in earlier)
        self._bounds: dict[tuple[Expr, int], list[tuple[Poly, int, Poly]]] = {}
        for fact in self._facts:
            for atom in fact.atoms:
                slope, remainder = fact.linear_in(atom) or (Poly(), fact)
                if scale := slope.constant:
                    sign = 1 if scale > 0 else -1
                    self._bounds.setdefault((atom, sign), []).append((fact, abs(scale), remainder * -sign))

    def __contains__(self, fact: Poly) -> bool:
        return fact in self._facts or (self._earlier is not None and fact in self._earlier)

    def bounds(self, atom: Expr, sign: int) -> Iterator[tuple[Poly, int, Poly]]:
        """Each fact with its scale and its bound: a lower one for `sign` 1, and an upper one for -1."""
        if self._earlier is not None:
            yield from self._earlier.bounds(atom, sign)
        yield from self._bounds.get((atom, sign), ())


@dataclass
class _Proof:
    """The state of one search."""

    relations: _Relations
    steps: int = _STEPS  # that are left
    used: set[Poly] = field(default_factory=set)  # the facts on the way to the present goal
    goals: set[Poly] = field(default_factory=set)  # likewise


class Facts:
    """What follows from some true conditions, and from each index that a question uses being within its range."""

    def __init__(self, conditions: Iterable[Expr] = (), earlier: Facts | None = None) -> None:
        """What `earlier` has learnt is shared, and not learnt again."""
        own = [term for condition in conditions for term in conjuncts(unnamed(condition))]
        self._intervals: Intervals = earlier._intervals if earlier else Intervals()
        self._usual: Intervals = earlier._usual if earlier else Intervals(lambda _: 2**31)
        self._widen: Callable[[Expr], Expr] = earlier._widen if earlier else rewriter(_widened)
        self._multiples: ChainMap[Poly, int] = earlier._multiples.new_child() if earlier else ChainMap()
        self._true: tuple[frozenset[Expr], ...] = (*(earlier._true if earlier else ()), frozenset(own))
        self._answers: dict[Expr, bool] = {}
        self._known_multiples: dict[Expr, int] = {}
        facts = [fact for condition in own for fact in self._learn(unnamed(condition))]
        self._relations: _Relations = _Relations(facts, earlier._relations if earlier else None)

    def given(self, *conditions: Expr) -> Facts:
        return self if set(conditions) <= {TRUE} else Facts(conditions, self)

    def equal(self, a: Expr, b: Expr) -> bool:
        return poly(a) == poly(b) or self.holds(op("eq", a, b))

    def at_most(self, a: Expr | int, b: Expr | int) -> bool:
        return self.holds(op("le", a, b))

    def within(self, subscript: Expr, size: Expr) -> bool:
        if isinstance(subscript, Index) and subscript.start == const(0) and subscript.stop == size:
            return True
        return self.holds(op("ge", subscript, 0)) and self.holds(op("lt", subscript, size))

    def holds(self, condition: Expr) -> bool:
        if condition not in self._answers:
            stated = any(condition in conditions for conditions in self._true)
            self._answers[condition] = stated or self._decide(unnamed(condition))
        return self._answers[condition]

    def is_exact(self, value: Expr) -> bool:
        """Whether `value` is no sum or product that may wrap. Sizes and their products are taken not to."""
        inner = unnamed(value)
        return not (isinstance(inner, Op) and inner.name in RING_OPERATIONS and self._usual(value) == whole(I64))

    def multiple(self, value: Expr) -> int:
        """A number that divides `value`, or 0 if that is 0."""
        if value not in self._known_multiples:
            whole_value = poly(value)
            by_terms = (
                math.gcd(*(c * math.prod(map(self._atom_multiple, m)) for m, c in form.terms))
                for form in {whole_value, whole_value.with_atoms(self._in_whole_quotients)}
            )
            self._known_multiples[value] = math.lcm(*by_terms, self._multiples.get(whole_value, 1))
        return self._known_multiples[value]

    def _in_whole_quotients(self, atom: Expr) -> Poly | None:
        """A form whose terms may cancel those beside it: (N - 1) // 2 + 1 is N // 2 if N is even."""
        match atom:
            case Op(name="floordiv" | "mod", args=(value, Const(value=int(by)))) if by > 0 and self.is_exact(value):
                dividend = poly(value)
                if atom.name == "mod":
                    return dividend - poly(op("floordiv", value, by)) * by
                if dividend.offset and self.multiple(rest := (dividend - dividend.offset).expr()) % by == 0:
                    return poly(op("floordiv", rest, by)) + dividend.offset // by
        return None

    def _atom_multiple(self, atom: Expr) -> int:
        known = self._multiples.get(poly(atom), 1)
        match atom:
            case Op(name="floordiv", args=(value, Const(value=int(divisor)))) if divisor > 0:
                whole_multiple = self.multiple(value)
                return math.lcm(known, whole_multiple // divisor) if whole_multiple % divisor == 0 else known
            case Op(name="mul", args=factors):  # of too many for a polynomial, as in a stride of five dimensions
                return math.lcm(known, math.prod(map(self.multiple, factors)))
        return known

    def _learn(self, condition: Expr) -> list[Poly]:
        """Notes a multiple, and gives the polynomials that the condition makes 0 or more."""
        match condition:
            case Op(name="eq", args=(Op(name="mod", args=(value, Const(value=int(divisor)))), Const(value=0))):
                if divisor > 0 and value.dtype == I64:
                    self._multiples[poly(value)] = math.lcm(divisor, self._multiples.get(poly(value), 1))
        return self._as_polynomials(condition) or []

    def _as_polynomials(self, condition: Expr) -> list[Poly] | None:
        """Polynomials that are all 0 or more exactly when an integer comparison holds."""
        if not (isinstance(condition, Op) and condition.name in (*_ORDERINGS, "eq")):
            return None
        if condition.args[0].dtype.kind != "int":
            return None
        left, right = (self._exact(cast(arg, I64)) for arg in condition.args)
        if condition.name == "eq":
            return [right - left, left - right]
        sign, gap = _ORDERINGS[condition.name]
        return [(right - left) * sign - gap]

    def _exact(self, value: Expr) -> Poly:
        """`value` as a polynomial over the integers: arithmetic that may wrap stays one atom."""
        value = self._widen(value) if value.depth < 12 else value
        return poly(value) if self.is_exact(value) else Poly((((value,), 1),))

    def _decide(self, condition: Expr) -> bool:
        match condition:
            case Const():
                return bool(condition.value)
            case Op(dtype=dtype, name="and" | "or" as name) if dtype == BOOL:
                return (all if name == "and" else any)(self.holds(arg) for arg in condition.args)
            case Op(name="ne", args=(left, right)) if left.dtype.kind == "int":
                return self.holds(op("lt", left, right)) or self.holds(op("gt", left, right))
        goals = self._as_polynomials(condition)
        if goals is None:
            return False
        indices = sorted(free_in([condition]), key=lambda index: index.order)
        relations = _Relations((fact for index in indices for fact in self._not_empty(index)), self._relations)
        return all(self._prove(goal, _Proof(relations)) for goal in goals)

    def _not_empty(self, index: Index) -> Iterator[Poly]:
        start = self._exact(index.start)
        yield self._exact(index.stop) - start - 1
        match index.stop:
            case Op(name="floordiv", args=(value, Const(value=int(divisor)))) if divisor > 0:
                yield self._exact(value) - (start + 1) * divisor

    def _prove(self, goal: Poly, proof: _Proof) -> bool:
        """Whether `goal` is 0 or more."""
        if goal.constant is not None:
            return goal.constant >= 0
        if not proof.steps or goal in proof.goals:  # an equality leads back the way it came
            return False
        proof.steps -= 1
        proof.goals.add(goal)
        proved = self._eliminate(max(goal.atoms, key=lambda atom: atom.order), goal, proof)
        proof.goals.remove(goal)
        return proved

    def _eliminate(self, atom: Expr, goal: Poly, proof: _Proof) -> bool:
        parts = goal.linear_in(atom)
        if parts is None:
            return all(c > 0 and all(self._intervals(a)[0] >= 0 for a in m) for m, c in goal.terms)
        factor, rest = parts
        sign = next((sign for sign in (1, -1) if self._prove(factor * sign, proof)), 0)
        if not sign:
            return False

        def follows(scale: int, bounds: list[Poly]) -> bool:
            # An integer is 0 or more once its multiple is above -scale.
            return all(self._prove(factor * bound + rest * scale + (scale - 1), proof) for bound in bounds)

        if any(follows(scale, bounds) for scale, bounds in self._bounds(atom, sign, proof)):
            return True
        for fact, scale, bound in proof.relations.bounds(atom, sign):
            if fact not in proof.used:
                proof.used.add(fact)
                proved = follows(scale, [bound])
                proof.used.remove(fact)
                if proved:
                    return True
        return False

    def _bounds(self, atom: Expr, sign: int, proof: _Proof) -> Iterator[_Bound]:
        """Lower bounds of an atom for `sign` 1, and upper ones for -1."""
        lower = sign > 0
        match atom:
            case Index():
                yield 1, [self._exact(atom.start) if lower else self._exact(atom.stop) - 1]
            case Named():
                yield 1, [self._exact(atom.value)]
            case Op(name="min" | "max") if (atom.name == "min") == lower:
                yield 1, [self._exact(arg) for arg in atom.args]
            case Op(name="min" | "max"):
                yield from ((1, [self._exact(arg)]) for arg in atom.args)
            case Op(name="where"):
                yield 1, [self._exact(arg) for arg in atom.args[1:]]
            case Op(name="floordiv", args=(value, Const(value=int(divisor)))) if divisor > 0:
                slack = divisor - math.gcd(divisor, self.multiple(value))
                yield divisor, [self._exact(value) - (slack if lower else 0)]
            case Op(name="floordiv", args=(value, divisor)):
                if all(self._prove(self._exact(arg), proof) for arg in (value, divisor)):
                    yield 1, [Poly() if lower else self._exact(value)]
            case Op(name="mod", args=(_, divisor)) if self._prove(self._exact(divisor) - 1, proof):
                yield 1, [Poly() if lower else self._exact(divisor) - 1]
        if lower or not isinstance(atom, Var):
            yield 1, [Poly() + self._intervals(atom)[0 if lower else 1]]


def _widened(node: Expr) -> Expr:
    """Moves a cast to i64 inside min, max and where, whose bounds are then seen."""
    match node:
        case Op(name="cast", args=(value,)) if node.dtype == I64 and value.dtype.kind == "int":
            inner = unnamed(value)
            if isinstance(inner, Op) and inner.name in ("min", "max", "where"):
                return op(inner.name, *(arg if arg.dtype == BOOL else _widened(cast(arg, I64)) for arg in inner.args))
    return node
