"""Arithmetic on literals alone, which is Python's."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from dslc.check.mistakes import Mistake
from dslc.check.values import Literal, Scalar
from dslc.dtypes import BOOL
from dslc.operations import Operation, Typing
from dslc.program import build
from dslc.syntax import limits

NAMED_LITERALS = {"inf": Literal(math.inf), "nan": Literal(math.nan), "pi": Literal(math.pi)}

_PYTHON_NAMES = {"div": "truediv", "and": "and_", "or": "or_", "not": "invert", "shl": "lshift", "shr": "rshift"}


def fold_literals(operation: Operation, operands: Sequence[Literal]) -> Scalar:
    numbers = [operand.value for operand in operands]
    if _result_bits(operation.name, numbers) > limits.LITERAL_BITS:
        raise Mistake(f"this integer is larger than the limit of {limits.LITERAL_BITS:,} bits")
    function: Callable[..., Any] = getattr(operator, _PYTHON_NAMES.get(operation.name, operation.name))
    try:
        result = function(*numbers)
    except ZeroDivisionError:
        raise Mistake("these literals divide by zero", "the constants `inf` and `nan` have names") from None
    except OverflowError:
        raise Mistake("this number is too large for a float", "the constant `inf` has a name") from None
    except ValueError:
        raise Mistake("a literal cannot be shifted by a negative literal") from None
    if isinstance(result, complex):
        raise Mistake("this power is not a real number", "the constant `nan` has a name")
    if isinstance(result, bool):
        return build.const(result, BOOL)
    on_bits = operation.typing in (Typing.BITWISE, Typing.SHIFT)
    return Literal(result, on_bits and any(operand.bit_pattern for operand in operands))


def _result_bits(name: str, numbers: Sequence[int | float]) -> float:
    """Roughly, and without computing it. Other operations add a bit at most."""
    match name, numbers:
        case "pow", [int(base), int(exponent)] if abs(base) > 1 and exponent > 0:
            return min(exponent, 1 << 32) * math.log2(abs(base))
        case "shl", [int(value), int(count)] if value:
            return value.bit_length() + count
        case "mul", [int(left), int(right)]:
            return left.bit_length() + right.bit_length()
    return 0
