"""Random numbers, as plain functions of a seed and a count, and stochastic rounding."""

import math

from dslc.check.arguments import check_form
from dslc.check.context import Context
from dslc.check.mistakes import Mismatch
from dslc.check.values import Scalar, convert, typed
from dslc.dtypes import BF16, F8E8M0, F32, I32, U32, DType
from dslc.program.build import bitcast, cast, const, named, op
from dslc.program.codes import low_bits
from dslc.program.expr import Expr
from dslc.program.steering import KINKED, steered
from dslc.syntax import tree

# Philox4x32-10, of Salmon, Moraes, Dror and Shaw (2011).
PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
PHILOX_ROUNDS = 10
_FRACTION_BITS = 23
_EXPONENT = 0x7F800000


def random_bits(node: tree.Call, context: Context) -> Expr:
    name = node.function.name
    options = check_form(node, min(max(len(node.arguments), 2), 3), ["stream"], usage=f"{name}(seed, n, stream)")
    given = [*node.arguments, *options.values()]
    if len(given) > 3:
        raise Mismatch("`stream` is given twice")
    seed, count, stream, *_ = *(context.integer(each, f"an argument of `{name}`") for each in given), const(0)
    # `//` and `%` show the planner that four neighbours share the rounds. The mask makes the count unsigned.
    block, word = op("and", op("floordiv", count, 4), (1 << 62) - 1), op("mod", count, 4)
    words = _philox([*_halves(block), *_halves(stream)], _halves(seed))
    low, high = (op("where", op("eq", word, first), *words[first : first + 2]) for first in (0, 2))
    return cast(named("bits", op("where", op("lt", word, 2), low, high)), U32)


def uniform(node: tree.Call, context: Context) -> Expr:
    steps = op("and", op("shr", cast(random_bits(node, context), I32), 9), (1 << _FRACTION_BITS) - 1)
    return op("mul", op("add", cast(steps, F32), 0.5), 2.0**-_FRACTION_BITS)


def normal(node: tree.Call, context: Context) -> Expr:
    return op("mul", op("erfinv", op("sub", op("mul", uniform(node, context), 2), 1)), math.sqrt(2))


def _halves(value: Expr) -> list[Expr]:
    return [cast(value, I32), cast(op("shr", value, 32), I32)]


def _philox(counter: list[Expr], key: list[Expr]) -> list[Expr]:
    for _ in range(PHILOX_ROUNDS):
        first, second = (_halves(op("mul", low_bits(counter[2 * at]), m)) for at, m in enumerate(PHILOX_MULTIPLIERS))
        mixed = op("xor", op("xor", second[1], counter[1]), key[0]), op("xor", op("xor", first[1], counter[3]), key[1])
        counter = [mixed[0], second[0], mixed[1], first[0]]
        key = [op("add", word, step) for word, step in zip(key, PHILOX_KEY_STEPS, strict=True)]
    return counter


def rounded_at_random(value: Scalar, dtype: DType, bits: Scalar) -> Expr:
    """Away from zero with a chance that is the distance from the neighbour nearer to zero."""
    if not dtype.is_float or dtype.size >= 4 or dtype == F8E8M0:
        raise Mismatch(f"`random=` rounds to a narrow float with a mantissa, which {dtype} is not")
    if typed(bits).dtype not in (U32, I32):
        raise Mismatch(f"`random=` takes 32 bits, and this is {bits.dtype}", "write `random=random_bits(seed, n)`")
    wide, noise = convert(value, F32), op("and", op("shr", convert(bits, I32), 8), (1 << 24) - 1)
    if dtype == BF16:
        chosen = bitcast(op("and", op("add", bitcast(wide, I32), op("shr", noise, 8)), -0x10000), F32)
    else:
        least = (127 + dtype.least_exponent) << _FRACTION_BITS
        exponent = op("max", op("and", bitcast(wide, I32), _EXPONENT), least)
        unit = bitcast(op("sub", exponent, dtype.mantissa << _FRACTION_BITS), F32)
        steps = op("div", op("abs", wide), unit)
        below = op("floor", steps)
        goes_up = op("lt", op("add", cast(noise, F32), 0.5), op("mul", op("sub", steps, below), 2.0**24))
        size = op("mul", op("where", goes_up, op("add", below, 1), below), unit)
        chosen = bitcast(op("or", bitcast(size, I32), op("and", bitcast(wide, I32), I32.smallest)), F32)
    return cast(steered(op("where", op("lt", op("abs", wide), math.inf), chosen, wide), wide, KINKED), dtype)
