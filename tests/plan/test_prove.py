"""Whatever the analyses claim of random index arithmetic holds at every point, as Python computes it."""

import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dslc.dtypes import I64
from dslc.program.build import const, op
from dslc.program.expr import Const, Index, Var
from dslc.program.intervals import Intervals
from dslc.program.prove import Facts
from dslc.program.simplify import tightener

N, M = Var(I64, "N"), Var(I64, "M")
ROW = Index("i", 0, const(0), N)
PAIR = Index("j", 1, const(-1), op("floordiv", M, 2))
FACTS = Facts([op("eq", op("mod", M, 2), 0), op("le", M, op("mul", N, 2))])
PYTHON = {name: getattr(operator, name) for name in ("add", "sub", "mul")} | {
    "min": min,
    "max": max,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
}
POINTS = [
    {N: n, M: m, ROW: i, PAIR: j}
    for n, m in itertools.product(range(1, 6), range(0, 9, 2))
    for i, j in itertools.product(range(n), range(-1, m // 2))
    if m <= 2 * n
]
EXPRESSIONS = st.recursive(
    st.sampled_from([N, M, ROW, PAIR]) | st.integers(-3, 4).map(const),
    lambda inner: st.builds(op, st.sampled_from(sorted(PYTHON)), inner, inner),
    max_leaves=6,
)


def value(expr, point):
    if expr in point:
        return point[expr]
    if isinstance(expr, Const):
        return expr.value
    return PYTHON[expr.name](*(value(arg, point) for arg in expr.args))


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(EXPRESSIONS, EXPRESSIONS)
def test_claims_hold_at_every_point(a, b):
    low, high = Intervals(lambda _: 8)(a)
    ordered, multiple, simpler = FACTS.at_most(a, b), FACTS.multiple(a), tightener(FACTS)(a)
    for point in POINTS:
        actual = value(a, point)
        assert low <= actual <= high
        assert not ordered or actual <= value(b, point)
        assert (actual % multiple if multiple else actual) == 0
        assert value(simpler, point) == actual


@pytest.mark.parametrize(
    ("expr", "multiple"),
    [
        (op("mul", op("add", op("floordiv", op("sub", op("mul", M, 4), 1), 2), 1), 3), 12),
        (op("add", op("mul", ROW, N), op("mod", op("mul", op("mul", ROW, N), -1), 8)), 8),
        (op("mul", op("mul", op("mul", op("mul", ROW, N), N), N), M), 2),
    ],
)
def test_multiples_that_no_single_term_shows(expr, multiple):
    assert FACTS.multiple(expr) == multiple
    assert all(value(expr, point) % multiple == 0 for point in POINTS)


@pytest.mark.parametrize(
    ("subscript", "size", "provable"),
    [
        (op("add", op("mul", PAIR, 2), 3), op("add", M, 2), True),
        (op("add", op("mul", PAIR, 2), 3), op("add", M, 1), False),
        (op("min", op("max", op("sub", ROW, 1), 0), op("sub", N, 1)), N, True),
        (op("mod", op("sub", ROW, 2), N), N, True),
        (op("add", ROW, 1), N, False),
        (op("mul", ROW, 2**62), op("mul", N, 2**62), False),  # wraps
    ],
)
def test_usual_subscripts(subscript, size, provable):
    assert FACTS.within(subscript, size) == provable
