"""The f32 logarithm of a value that is known to be normal, positive and finite, as a random number is.

These are the steps and constants of CUDA's `logf`, and so its bits, without the third that it spends on other values.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

from dslc.dtypes import F32, I32
from dslc.lower.arithmetic import convert, has_exact_reciprocal, reinterpret
from dslc.lower.names import Naming
from dslc.program.build import const, op, unnamed
from dslc.program.expr import Const, Expr, Named, Op, walk
from dslc.program.floats import Range, finite_range
from dslc.program.intervals import Intervals

_LEAST_NORMAL = 2.0**-126
_ERROR = 2.0**-16  # relative, and far more than a logarithm has
_TWO_THIRDS = 0x3F2AAAAB  # the bits of the least mantissa
# Of (log(1 + f) - f) / f^2 for f within a third of 0, highest power first.
_SERIES = (
    *(-0.13018856942653656, 0.14084610342979431, -0.12148627638816833, 0.1398061066865921, -0.16684235632419586),
    *(0.20012299716472626, -0.24999669194221497, 0.333331823348999, -0.5),
)


def is_normal(value: Expr, intervals: Intervals) -> bool:
    """Whether a Program's f32 is positive, normal and finite, as far as that follows from the integers in it."""
    known: dict[Expr, Range] = {}
    for node in walk(value, stop=lambda node: not isinstance(node, Op | Named) or node.dtype != F32):
        if isinstance(node, Op) and node.dtype == F32 and (ends := _ends(node, known, intervals)):
            known[node] = min(ends := [F32.convert(end) for end in ends]), max(ends)
    return (found := finite_range(value, known)) is not None and found[0] >= _LEAST_NORMAL


def _ends(node: Op, known: Mapping[Expr, Range], intervals: Intervals) -> Sequence[float]:
    """Values whose hull holds the result, for the operations that `finite_range` does not follow."""
    if node.name == "cast":
        return intervals(node.args[0]) if node.args[0].dtype.kind == "int" else ()
    if node.name not in ("neg", "div", "log") or not (ends := finite_range(node.args[0], known)):
        return ()
    match node.name, unnamed(node.args[-1]):
        case "neg", _:
            return [-end for end in ends]
        case "div", Const(value=divisor) if has_exact_reciprocal(divisor):
            return [end / divisor for end in ends]
        case "log", _ if ends[0] > 0:
            return [math.log(end) * (1 + error) for end in ends for error in (-_ERROR, _ERROR)]
    return ()


def log_of_normal(naming: Naming, value: Expr) -> Expr:
    bits = reinterpret(value, I32)
    exponent = naming.hinted("exponent", op("and", op("sub", bits, _TWO_THIRDS), -(1 << F32.mantissa)))
    excess = naming.hinted("excess", op("sub", reinterpret(op("sub", bits, exponent), F32), 1))
    series: Expr = const(_SERIES[0], F32)
    series = reduce(lambda total, term: naming.hinted("series", op("fma", total, excess, term)), _SERIES[1:], series)
    of_mantissa = naming.hinted("of_mantissa", op("fma", op("mul", series, excess), excess, excess))
    return op("fma", convert(exponent, F32), math.log(2) / (1 << F32.mantissa), of_mantissa)
