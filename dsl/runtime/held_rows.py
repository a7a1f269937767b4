"""A logsumexp as people write it: the maximum, and then the sum. That suits a row which is held in registers."""

import math
from dataclasses import replace
from functools import partial

from dslc.dtypes import F32
from dslc.plan import Plan, plan
from dslc.plan.classes import ArgumentClass
from dslc.plan.schedule import UNPINNED
from dslc.program.build import named, op
from dslc.program.expr import Expr, Reduce, rewriter
from dslc.program.fresh import Fresh
from dslc.runtime.simpler import PASTED_SLOWDOWN


def with_plain_logsumexps(arguments: ArgumentClass, planned: Plan) -> Plan:
    """A plan of one launch without loops, if that is predicted to be as fast."""
    program = planned.context.program
    rewrite = rewriter(partial(_in_two_steps, fresh=Fresh(program)))
    plain = replace(program, statements=tuple(statement.map(rewrite) for statement in program.statements))
    if plain.statements == program.statements or program.order == "reproducible":
        return planned
    own = plan(plain, arguments, replace(planned.context.target, schedule=UNPINNED))
    stage, *others = own.stages
    is_held = not others and all(tile.resident or index in stage.group.grid for index, tile in stage.tiles.items())
    return own if is_held and own.microseconds <= planned.microseconds * PASTED_SLOWDOWN else planned


def _in_two_steps(node: Expr, fresh: Fresh) -> Expr:
    """An infinite maximum is not subtracted. The sum is then 0 or infinite, which gives the result the same sign."""
    if not (isinstance(node, Reduce) and node.how == "logsumexp" and node.dtype == F32):
        return node
    own: dict[Expr, Expr] = {}  # the maximum lies within the sum, and so cannot bind the same indices
    for axis in node.axes:
        own[axis] = fresh.index(axis.name, *map(rewriter(lambda part: part, own), axis.children))
    top = named("top", replace(node, how="max").map(rewriter(lambda part: part, own)))
    shift = named("shift", op("where", op("lt", op("abs", top), math.inf), top, 0))
    term = op("rough_exp2", op("mul", op("sub", node.values[0], shift), math.log2(math.e)))
    return op("add", top, op("log", named("total", replace(node, how="sum", values=(term,)))))
