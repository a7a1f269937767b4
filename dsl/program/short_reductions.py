"""A reduction over a few points, as plain operations in the order of the source."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce

from dslc.operations import ORDERED_POINTS
from dslc.program.build import cast, const, op
from dslc.program.combiners import combine, fixed_points, is_box, masked, simple, working_type
from dslc.program.expr import Combiner, Expr, Reduce
from dslc.program.prove import Facts
from dslc.program.simplify import normalizer
from dslc.program.steering import KINKED, steered


def written_out(node: Reduce, facts: Facts) -> Expr | None:
    """None if there are too many points, or for a kind that has no such form."""
    is_few = is_box(Reduce(node.dtype, node.how, node.axes, node.values)) and fixed_points(node.axes)
    if not is_few or is_few > ORDERED_POINTS:
        return None
    ranges = ([op("add", axis.start, step) for step in range(fixed_points([axis]) or 0)] for axis in node.axes)
    moves = [normalizer(facts, dict(zip(node.axes, at, strict=True))) for at in itertools.product(*ranges)]
    kept, values = [move(node.filter) for move in moves], [move(node.values[0]) for move in moves]
    match node.how:
        case Combiner() as how if not how.recurrent:
            points = (masked(move(node.filter), list(map(move, node.values)), how) for move in moves)
            return reduce(lambda a, b: combine(how.results, a, b), points)[node.item]
        case "sum" | "prod" | "any" | "all":
            return _total(node.how, kept, values)
        case "mean":
            return op("div", _total("sum", kept, values), _count(kept, values))
        case "max" | "min":
            return _extreme(node.how, kept, values)
        case "logsumexp":
            top = _total("max", kept, values)
            shift = steered(op("where", op("lt", op("abs", top), math.inf), top, 0), const(0, top.dtype), KINKED)
            return op("add", shift, op("log", _total("sum", kept, [op("exp", op("sub", v, shift)) for v in values])))
    return None


def _total(how: str, kept: Sequence[Expr], values: Sequence[Expr]) -> Expr:
    dtype = values[0].dtype
    wide = working_type(dtype)
    identity, combiner = cast(simple(how, dtype).identity[0], wide), simple(how, wide)
    terms = (op("where", keep, cast(value, wide), identity) for keep, value in zip(kept, values, strict=True))
    return cast(reduce(lambda a, b: combine(combiner.results, [a], [b])[0], terms), dtype)


def _count(kept: Sequence[Expr], values: Sequence[Expr]) -> Expr:
    return _total("sum", kept, [const(1, value.dtype.widened) for value in values])


def _extreme(how: str, kept: Sequence[Expr], values: Sequence[Expr]) -> Expr:
    """All ties share the derivative evenly, which they would not in a chain of pairs."""
    if not (best := _total(how, kept, values)).dtype.is_float:
        return best
    wide = [cast(value, value.dtype.widened) for value in values]
    wins = [op("or", op("eq", value, cast(best, value.dtype)), op("isnan", value)) for value in wide]
    ties = [op("and", *pair) for pair in zip(kept, wins, strict=True)]
    return steered(best, cast(op("div", _total("sum", ties, wide), _count(ties, wide)), best.dtype), KINKED)
