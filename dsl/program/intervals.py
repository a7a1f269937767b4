"""Numeric bounds of integer expressions. They remove checks, and let 64-bit arithmetic run in 32 bits."""

from collections.abc import Callable

from dslc.dtypes import DType
from dslc.program.expr import Const, Expr, Index, Named, Op, Var, walk
from dslc.program.floats import finite_range

Interval = tuple[int, int]  # both ends included
LARGEST_SIZE = 2**48


def whole(dtype: DType) -> Interval:
    return (0, 0) if dtype.is_float else (int(dtype.smallest), int(dtype.largest))


def fits(interval: Interval, dtype: DType) -> bool:
    return dtype.smallest <= interval[0] and interval[1] <= dtype.largest


class Intervals:
    """Bounds that hold while every index is within its range and every size at most its `limit`."""

    def __init__(self, limit: Callable[[Var], int] = lambda _: LARGEST_SIZE) -> None:
        self._limit = limit
        self._given: dict[Expr, Interval] = {}
        self._known: dict[Expr, Interval] = {}

    def given(self, expr: Expr, interval: Interval) -> "Intervals":
        result = Intervals(self._limit)
        result._given = self._given | {expr: interval}
        result._known = dict(result._given)
        return result

    def __call__(self, expr: Expr) -> Interval:
        if expr not in self._known:
            for node in walk(expr, stop=lambda node: node in self._known or node.dtype.kind != "int"):
                if node not in self._known:
                    found = self._bound(node)
                    self._known[node] = found if found and fits(found, node.dtype) else whole(node.dtype)
        return self._known[expr]

    def _bound(self, node: Expr) -> Interval | None:
        match node:
            case _ if node.dtype.kind != "int":
                return None
            case Const():
                return int(node.value), int(node.value)
            case Var(is_size=True):
                return 0, self._limit(node)
            case Index():
                low = self(node.start)[0]
                return low, max(low, self(node.stop)[1] - 1)
            case Named():
                return self(node.value)
            case Op(name="cast") if not node.args[0].dtype.is_float:
                return self(node.args[0])
            case Op(name="cast"):
                ends = finite_range(node.args[0])
                return ends and (int(ends[0]), int(ends[1]))
            case Op(name="where"):
                return _hull(*self(node.args[1]), *self(node.args[2]))
            case Op(name="neg" | "not" | "abs"):
                low, high = self(node.args[0])
                return {"neg": (-high, -low), "not": (~high, ~low), "abs": (0, max(high, -low))}[node.name]
            case Op(args=(left, right)):
                return _binary(node.name, *self(left), *self(right))
        return None


def _hull(*values: int) -> Interval:
    return min(values), max(values)


def _binary(name: str, a: int, b: int, c: int, d: int) -> Interval | None:
    """Bounds of `name` applied to a..=b and c..=d."""
    match name:
        case "add":
            return a + c, b + d
        case "sub":
            return a - d, b - c
        case "mul":
            return _hull(a * c, a * d, b * c, b * d)
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "floordiv" if c > 0:
            return _hull(a // c, a // d, b // c, b // d)
        case "floordiv":
            return _hull(0, a, b) if c == 0 else _hull(a, b, -a, -b)
        case "mod":
            return min(c + 1, 0), max(min(d - 1, b) if a >= 0 else d - 1, 0)
        case "and" if a >= 0 or c >= 0:
            return 0, min(high for low, high in ((a, b), (c, d)) if low >= 0)
        case "or" | "xor" if a >= 0 and c >= 0:
            return 0, (1 << max(b, d).bit_length()) - 1
        case "shr":
            return _hull(0, a >> max(c, 0), b >> max(c, 0)) if c >= 0 else _hull(0, a, b)
        case "shl" if a >= 0 and d < 64:
            return 0, b << max(d, 0)
    return None
