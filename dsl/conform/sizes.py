"""Finds sizes near those wished for that a program admits, and that keep its work within a budget."""

import math
from collections.abc import Mapping
from random import Random

from dslc.dtypes import Number
from dslc.program.build import evaluate, on_host, op
from dslc.program.combiners import combiner_of
from dslc.program.expr import Const, Expr, Index, Reduce, Scan, Var, walk
from dslc.program.ir import Program
from dslc.program.recurrences import is_recurrence

_STEPS = 300
_STEP_POINTS = 128  # that take the reference as long as one operation in a step of a recurrence


def unmet(program: Program, values: Mapping[str, Number]) -> list[Expr]:
    """The conditions on a call that these sizes and scalars break."""
    shapes = [op("ge", size, 0) for tensor in program.interface for size in tensor.shape]
    conditions = [requirement.condition for requirement in program.requirements] + shapes
    return [condition for condition in conditions if not evaluate(condition, values)]


def work(program: Program, values: Mapping[str, Number], window_power: float = 0.5) -> float:
    """Roughly, the points of the largest tensor or computation. A window's own count only to this power."""
    longest = max((values[size.name] for size in program.sizes), default=1)
    nodes = list(walk(*(expr for statement in program.statements for expr in statement.expressions)))
    reductions = [node for node in nodes if isinstance(node, Reduce)]
    reduced = {axis for node in reductions for axis in node.axes}

    def extent(index: Index) -> float:
        length = op("sub", index.stop, index.start)
        points: float = max(evaluate(length, values) if on_host(length) else longest, 1)
        return math.pow(points, window_power) if index in reduced and isinstance(length, Const) else points

    domains = {node.free | set(node.axes) for node in reductions} | {frozenset(s.axes) for s in program.statements}
    shapes = [[evaluate(size, values) for size in tensor.shape if on_host(size)] for tensor in program.interface]
    points = [math.prod(map(extent, domain)) for domain in domains]
    for node in filter(is_recurrence, nodes):
        operations = len(list(walk(*combiner_of(node).results)))
        points.append(extent(node.along if isinstance(node, Scan) else node.axes[0]) * operations * _STEP_POINTS)
    return max([1, *points, *(math.prod(max(size, 1) for size in shape) for shape in shapes)])


def settle(
    program: Program, fixed: Mapping[str, Number], wishes: Mapping[str, int], budget: int, random: Random
) -> dict[str, Number] | None:
    """`fixed`, with a value for each of `wishes`. It goes over the budget only if nothing admitted is within it."""
    wishes = dict(wishes)
    least: dict[str, Number] | None = None
    while True:
        if found := None if work(program, {**fixed, **wishes}) > budget else _repair(program, fixed, wishes, random):
            if work(program, found) <= 2 * budget:
                return found
            least = min(least or found, found, key=lambda values: work(program, values))
        largest = max(wishes, key=wishes.__getitem__, default=None)
        if largest is None or wishes[largest] <= 1:
            return least or _repair(program, fixed, wishes, random)
        wishes[largest] = halved(wishes[largest])


def halved(size: int) -> int:
    """About half, and as odd or as round as it was."""
    unit = math.gcd(size, 8)
    return size // 2 if size <= 2 * unit else (size // unit // 2 | size // unit % 2) * unit


def _repair(
    program: Program, fixed: Mapping[str, Number], wishes: Mapping[str, int], random: Random
) -> dict[str, Number] | None:
    """Changes one size of a broken condition at a time, to a value that the condition's own numbers suggest."""
    values = {**fixed, **wishes}
    broken = unmet(program, values)
    for _ in range(_STEPS):
        if not broken:
            return values
        nodes = list(walk(random.choice(broken)))
        names = [node.name for node in nodes if isinstance(node, Var) and node.name in wishes]
        if not names:
            return None
        name = random.choice(names)
        numbers = [abs(evaluate(node, values)) for node in nodes if node.dtype.kind == "int"]
        a, b = (max(random.choice(numbers), 1) for _ in range(2))
        current = max(int(values[name]), 1)
        multiple = math.ceil(current / a) * a
        choices = [multiple, multiple, math.lcm(current, a), a, a + 1, a - 1, a + b, a * b, a // b, wishes[name] + 1]
        changed = values | {name: random.choice(choices)}
        if min(wishes[name], 1) <= changed[name] < 1 << 24 and len(still := unmet(program, changed)) <= len(broken):
            values, broken = changed, still
    return None
