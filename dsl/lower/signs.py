"""A choice between a sum and a difference, as in a butterfly or a rotation, in one instruction."""

from dslc.program.build import const, op, unnamed
from dslc.program.expr import Expr, Op


def as_signed_sum(node: Op) -> Expr | None:
    """`where(c, a - b, a + b)` as `fma(where(c, -1, 1), b, a)`. The product is exact, so the bits are the same."""
    if node.name != "where" or not node.dtype.is_float:
        return None
    condition, *arms = node.args
    for (difference, total), sign in ((arms, -1), (arms[::-1], 1)):
        match unnamed(difference), unnamed(total):
            case Op(name="sub", args=(a, b)), Op(name="add", args=terms) if terms in ((a, b), (b, a)):
                return signed_sum(condition, sign, a, b)
    return None


def signed_sum(test: Expr, sign: int, a: Expr, b: Expr) -> Expr:
    """`b` is added with this sign where `test` holds, and elsewhere with the opposite."""
    return op("fma", op("where", test, const(sign, a.dtype), const(-sign, a.dtype)), b, a)
