"""Lets a loop carry each value once. Copies of one recurrence, as unrolling makes them, would each carry their own.

Triton looks for such twins too, but by a search whose time is exponential in the length of an iteration.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

from dslc.lower.names import Naming
from dslc.lower.rewriting import BodyRewriter
from dslc.program.expr import Expr, rewriter
from dslc.tile.ir import Body, Carried, Instruction, Loop
from dslc.tile.walking import instructions, with_steps_replaced


def without_twins(body: Body, naming: Naming) -> Body:
    first: dict[Expr, Expr] = {}
    for step in instructions(body):
        if isinstance(step, Loop):
            first |= _twins(step.carried)
    if not first:
        return body

    def without_copies(step: Instruction) -> list[Instruction]:
        if isinstance(step, Loop):
            step = replace(step, carried=tuple(each for each in step.carried if each.value not in first))
        return [step]

    rewrite = BodyRewriter(lambda old, new: first.get(old, new))
    body = rewrite(with_steps_replaced(body, without_copies))
    rewrite.carry_names(naming)
    return body


def _twins(carried: tuple[Carried, ...]) -> dict[Expr, Expr]:
    """For each value that always equals an earlier one, the first such.

    Values that start alike are taken to be equal, and are parted until their updates bear that out.
    """
    first = _first_alike((each.value, (each.value.dtype, each.value.axes, each.initial)) for each in carried)
    while twins := {value: other for value, other in first.items() if value != other}:
        assuming = rewriter(lambda node: node, twins)
        parted = _first_alike((each.value, (first[each.value], assuming(each.update))) for each in carried)
        if parted == first:
            break
        first = parted
    return twins


def _first_alike(keyed: Iterable[tuple[Expr, Hashable]]) -> Mapping[Expr, Expr]:
    by_key: dict[Hashable, Expr] = {}
    return {value: by_key.setdefault(key, value) for value, key in keyed}
