"""f32 functions as the hardware's estimate and one Newton step, which rounds them correctly.

These are CUDA's own steps. It guards each with a branch to a slow routine, which zeros take too; here a scale does.
"""

import math

from dslc.dtypes import F32
from dslc.lower.names import Naming
from dslc.program.build import const, op
from dslc.program.expr import Expr, Op

_LEAST_ROOTED = 2.0**-100  # below it, the error of a root's square would underflow


def sigmoid(naming: Naming, value: Expr) -> Expr:
    """1 / (1 + exp(-value)). The estimate drops subnormals, and the inverse of a quarter of the divisor is none."""
    quarter = naming.hinted("quarter", op("fma", op("exp", op("neg", value)), 0.25, 0.25))
    guess = naming.hinted("guess", op("rough_inverse", quarter))
    return op("mul", refined_inverse(guess, finite(quarter)), 0.25)


def finite(positive: Expr) -> Expr:
    """The largest float in place of infinity. For NaN it may be that too."""
    return Op(F32, "fmin", (positive, const(F32.largest, F32)))


def refined_inverse(guess: Expr, value: Expr) -> Expr:
    """From the hardware's estimate, where neither the value nor its inverse is subnormal."""
    return op("fma", guess, op("fma", op("neg", value), guess, 1), guess)


def square_root(naming: Naming, value: Expr) -> Expr:
    tiny = naming.hinted("tiny", op("lt", value, _LEAST_ROOTED))
    square = naming.hinted("square", op("where", tiny, op("mul", value, 2.0**64), value))
    inverse = naming.hinted("inverse", op("rough_rsqrt", square))
    guess = naming.hinted("guess", op("mul", square, inverse))
    root = naming.hinted("root", op("fma", op("fma", op("neg", guess), guess, square), op("mul", inverse, 0.5), guess))
    is_own_root = op("or", op("eq", value, 0), op("eq", value, math.inf))
    return op("where", is_own_root, value, op("where", tiny, op("mul", root, 2.0**-32), root))
