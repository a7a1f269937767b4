"""Integers in the order of floats. TileLang's extremes drop NaN, and those of these keys do not."""

from functools import cache

from dslc.backends.outlining import Routine
from dslc.dtypes import F32, I32
from dslc.program.build import bitcast, op
from dslc.program.expr import Expr, Op
from dslc.tile.ir import Let, Value

_X, _BITS, _KEY = Value(F32, "x"), Value(I32, "bits"), Value(I32, "key")


def _flipped(bits: Expr) -> Expr:
    """Its own inverse."""
    return op("xor", bits, op("and", op("shr", bits, 31), I32.largest))


@cache
def key_for(extreme: str) -> Routine:
    winner = I32.largest if extreme == "max" else I32.smallest
    key = Op(I32, "seal", (op("where", op("isnan", _X), winner, _flipped(_BITS)),))
    purpose = f"An integer in the order of the floats, with which NaN wins T.reduce_{extreme}."
    return Routine(f"{extreme}_key", (_X,), (Let(_BITS, bitcast(_X, I32)),), key, purpose)


FROM_KEY = Routine("from_key", (_KEY,), (), bitcast(_flipped(_KEY), F32), "The float that has this key.")
