"""A recurrence: a serial Combiner that is not associative, and takes one step for each point.

Its items are the states, then the inputs of a step, then whether there is a point at all. A point brings the states
that hold before the first step. So the identity is one on the right alone, and each fold must start from it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

from dslc.dtypes import DType
from dslc.program.build import cast, const, folded, op
from dslc.program.combiners import Combining, Items, arguments_of, combine, combiner_of, items, working_type
from dslc.program.expr import TRUE, Argument, Combiner, Const, Expr, Index, Reduce, Scan, rewriter, walk


def is_recurrence(node: Expr) -> TypeGuard[Reduce | Scan]:
    return isinstance(node, Reduce | Scan) and isinstance(node.how, Combiner) and node.how.recurrent


def state(item: int, dtype: DType) -> Expr:
    """Stands for a state as a step finds it."""
    return cast(Argument(working_type(dtype), 0, item), dtype)


def with_states(roots: Sequence[Expr]) -> dict[Expr, None]:
    """The nodes that depend on a state, children first."""
    found: dict[Expr, None] = {}
    for node in walk(*roots):
        if isinstance(node, Argument) or any(child in found for child in node.children):
            found[node] = None
    return found


def after_each_step(
    along: Index, starts: Items, steps: Items, names: Sequence[str] = (), *, reverse: bool = False
) -> list[Scan]:
    """Each of `steps` gives a state its next value. Only operations may lead from a `state` to that.

    A state of a narrow type comes back widened. The `names` of the states only serve plans and printed code.
    """
    combiner, values = _recurrence(starts, steps, names)
    return items(Scan(values[0].dtype, combiner, along, values, reverse))[: len(steps)]


def after_last_step(along: Index, starts: Items, steps: Items, names: Sequence[str] = ()) -> list[Reduce]:
    """Likewise. Over an empty range these are zeros."""
    combiner, values = _recurrence(starts, steps, names)
    return items(Reduce(values[0].dtype, combiner, (along,), values))[: len(steps)]


def _recurrence(starts: Items, steps: Items, names: Sequence[str]) -> tuple[Combiner, tuple[Expr, ...]]:
    varying = with_states(steps)
    operands = dict.fromkeys([*(child for node in varying for child in node.children), *steps])
    inputs = [node for node in operands if node not in varying and not isinstance(node, Const)]
    values = (*(cast(value, working_type(value.dtype)) for value in (*starts, *inputs)), TRUE)
    dtypes = [value.dtype for value in values]
    a, b = arguments_of(dtypes)
    count, identity = len(starts), tuple(const(0, dtype) for dtype in dtypes)
    known = {a[item]: op("where", a[-1], a[item], b[item]) for item in range(count)}
    known |= {node: cast(item, node.dtype) for node, item in zip(inputs, b[count:-1], strict=True)}
    inside = rewriter(folded, known)
    states = (op("where", b[-1], cast(inside(step), dtypes[item]), a[item]) for item, step in enumerate(steps))
    results = (*states, *identity[count:-1], op("or", a[-1], b[-1]))
    item_names = (*names, *[""] * len(inputs), "started") if names else ()
    return Combiner("loop", results, identity, serial=True, recurrent=True, item_names=item_names), values


def state_name(node: Expr) -> str:
    """What the source calls an item of a recurrence, or nothing."""
    if is_recurrence(node) and (names := combiner_of(node).item_names):
        return names[node.item % len(names)]  # `several_steps` repeats the items
    return ""


def steps_of(combiner: Combiner) -> Items:
    """What a recurrence was made from, with the items of the later operand for its inputs."""
    a, b = arguments_of([value.dtype for value in combiner.identity])
    count = len(a) - len(input_items(combiner)) - 1
    return combine(combiner.results[:count], [*a[:-1], TRUE], [*b[:-1], TRUE])


def input_items(combiner: Combiner) -> list[int]:
    """The items that only bring a step its inputs, so that nothing has to carry them."""
    return [at for at, result in enumerate(combiner.results) if combiner.recurrent and isinstance(result, Const)]


def several_steps(node: Combining, points: Sequence[Items]) -> tuple[Combining, list[int]]:
    """A recurrence that takes these points at once, and the number of its item for `node` after each."""
    combiner, width = combiner_of(node), len(node.values)
    identity = combiner.identity * len(points)
    a, b = arguments_of([value.dtype for value in identity])
    states: Items = a[-width:]
    results: list[Expr] = []
    for first in range(0, len(identity), width):
        states = combine(combiner.results, states, b[first : first + width])
        results += states if isinstance(node, Scan) or first + width == len(identity) else combiner.identity
    wider = replace(combiner, results=tuple(results), identity=identity)
    values = tuple(value for point in points for value in point)
    return replace(node, how=wider, values=values), list(range(node.item, len(identity), width))
