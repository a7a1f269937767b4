"""What one operation costs, and which kind of instruction it takes."""

from typing import Literal

from dslc.dtypes import BOOL, F64, I64
from dslc.operations import OPERATIONS
from dslc.plan.cost.cards import Card
from dslc.program.expr import Const, Op

Unit = Literal["arithmetic", "division", "indexing"]  # each is a field of Counts
_BY_CONSTANT_COST = 3  # of a quotient or a remainder that is a product and a shift
_BY_VARIABLE_COST = 20
_BY_SHARED_COST = 4  # of a float quotient whose divisor's inverse serves many points


def unit_of(node: Op) -> Unit:
    if node.dtype in (I64, BOOL) and not node.args[0].dtype.is_float:
        return "indexing"
    return "division" if node.name == "div" else "arithmetic"


def cost_of(node: Op, card: Card) -> int:
    cost, divisor = OPERATIONS[node.name].cost, node.args[-1]
    if node.name in ("floordiv", "mod") and not node.dtype.is_float:
        if not isinstance(divisor, Const):
            return _BY_VARIABLE_COST
        return 1 if abs(int(divisor.value)).bit_count() == 1 else _BY_CONSTANT_COST
    if node.name == "div" and divisor.free != node.free:
        cost = _BY_SHARED_COST
    return cost * (card.f64_cost if F64 in (node.dtype, divisor.dtype) else 1)
