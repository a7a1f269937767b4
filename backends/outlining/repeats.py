"""Where a thread computes several points, what it does for each is printed once and called for each."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

from dslc.backends.outlining.cones import Cone, by_shape, cones_in, is_formula, named_in, stem
from dslc.backends.outlining.routines import (
    Call,
    Routine,
    is_logic,
    replacing,
    routines_of,
    steering,
    with_lines,
)
from dslc.backends.tidying import with_bodies, without_unused
from dslc.lower.names import Names
from dslc.program.expr import Expr, rewriter, walk
from dslc.tile import ir, walking
from dslc.tile.ir import Body

# The length of printed code, in operands.
_LINE, _HEADING = 2, 16
_DEEPEST = 12  # operations within each other, from which on a line of the kernel stays one


def with_repeats(kernel: ir.Kernel, *, on_tiles: bool) -> ir.Kernel:
    """A routine does all of a point's work if that is shorter than one for each value that the source names."""
    options = [kernel]
    if (by_points := _with_routines(kernel, on_tiles=on_tiles, by_points=True)) != kernel:
        options.append(by_points)
    return min((_with_routines(each, on_tiles=on_tiles, by_points=False) for each in options), key=_whole_length)


def _with_routines(kernel: ir.Kernel, *, on_tiles: bool, by_points: bool) -> ir.Kernel:
    combining = (step for step in walking.instructions(kernel.body) if isinstance(step, ir.TileReduce | ir.TileScan))
    names = Names({step.function.name for step in combining} | {routine.name for routine in routines_of(kernel)})
    fixed, wishes = steering(kernel), _names_in_routines(kernel)

    def outline(body: Body) -> Iterator[ir.Instruction]:
        named = named_in(body, by_points=by_points)
        alike = by_shape(cones_in(body, fixed, named, on_tiles=on_tiles))
        calls: dict[Expr, Expr] = {}
        length = _length(body, calls, named)
        for model, cones in alike:
            routine, order = _routine(model, cones[0].name, wishes)
            tried = calls | {cone.root: routine([cone.arguments[at] for at in order]) for cone in cones}
            if (shorter := _length(body, tried, named)) + _own_length(routine) < length:
                routine = replace(routine, name=names.new(routine.name))
                calls |= {cone.root: routine([cone.arguments[at] for at in order]) for cone in cones}
                length = shorter
        rewrite = replacing(calls.get, lambda node: node in fixed or (is_logic(node) and node not in calls))
        return (walking.map_operands(step, rewrite) for step in body)

    return without_unused(with_bodies(kernel, outline))


def _names_in_routines(kernel: ir.Kernel) -> dict[Expr, str]:
    """A name for each value within a routine. Those with one stem get the same, as do those from one tensor.

    Each is one of the kernel's, since a stem alone may be a reserved word. The source's comes before the tensor's.
    """
    kinds: dict[ir.Value, str] = {}
    for step in walking.instructions(kernel.body):
        for value in walking.results(step):
            kinds[value] = step.access.buffer.name if isinstance(step, ir.Load) else stem(value.name)
        if isinstance(step, ir.Unpack) and kinds.get(step.value, "").endswith("_ptr"):
            kinds |= dict.fromkeys(step.results, kinds.pop(step.value))
    best: dict[str, str] = {}
    for value in sorted(kinds, key=lambda value: (f"{stem(value.name)}_ptr" == kinds[value], len(value.name))):
        best.setdefault(kinds[value], value.name)
    return {value: best[kind] for value, kind in kinds.items()}


def _routine(cone: Cone, name: str, known: Mapping[Expr, str]) -> tuple[Routine, list[int]]:
    """With the positions of the cone's arguments that it takes. Those with like names come together."""
    wishes = [
        next((known.get(each, each.name) for each in walk(argument) if isinstance(each, ir.Value)), "index")
        for argument in cone.arguments
    ]
    order = sorted(range(len(wishes)), key=lambda at: stem(wishes[at]))
    kept = _needed_lines(cone)
    names = _numbered([*(wishes[at] for at in order), *(known[value] for value in kept)])
    parameters = tuple(ir.Value(cone.arguments[at].dtype, own) for at, own in zip(order, names, strict=False))
    placed: dict[Expr, Expr] = {ir.Value(each.dtype, str(at)): each for at, each in zip(order, parameters, strict=True)}
    rename = rewriter(lambda node: node, placed)
    lines = {rename(part): own for part, own in zip(kept.values(), names[len(order) :], strict=True)}
    return Routine(name, parameters, *with_lines(rename(cone.shape), lines)), order


def _needed_lines(cone: Cone) -> dict[ir.Value, Expr]:
    """Not those that the kernel had only because points share them. A call keeps its line, and so out of logic."""
    uses = Counter(child for node in walk(cone.shape) for child in node.children)
    values = {part: value for value, part in cone.lines.items()}
    depths: dict[Expr, int] = {}
    for node in walk(cone.shape):
        stays = isinstance(node, Call) and not is_formula(node)
        depth = _DEEPEST if stays else 1 + max((depths[child] for child in node.children), default=0)
        is_line = node in values and (values[node] in cone.labelled or uses[node] > 1 or depth >= _DEEPEST)
        depths[node] = 0 if is_line else depth
    in_logic = walk(*filter(is_logic, walk(cone.shape)), stop=lambda node: depths[node] == 0 and not is_logic(node))
    calling = {part for part in in_logic if any(map(is_formula, walk(part)))}
    return {value: part for part, value in values.items() if depths[part] == 0 or part in calling}


def _numbered(names: Sequence[str]) -> list[str]:
    """Names with one stem are numbered afresh. A lone one stays, since its stem may be a reserved word."""
    counts, seen = Counter(map(stem, names)), Counter[str]()
    numbered = []
    for name in names:
        seen[own := stem(name)] += 1
        numbered.append(f"{own}_{seen[own]}" if counts[own] > 1 else name)
    return numbered


def _operands_in(*exprs: Expr) -> int:
    return sum(len(node.children) for node in walk(*exprs))


def _own_length(routine: Routine) -> int:
    exprs = [*(let.value for let in routine.body), routine.result]
    return _HEADING + len(routine.parameters) + _LINE * len(exprs) + _operands_in(*exprs)


def _whole_length(kernel: ir.Kernel) -> int:
    own = sum(_LINE + _operands_in(*walking.operands(step)) for step in walking.instructions(kernel.body))
    return own + sum(map(_own_length, routines_of(kernel)))


def _length(body: Body, calls: dict[Expr, Expr], named: Container[Expr]) -> int:
    """Of the body with these calls in it, less the lines that nothing reads any more."""
    rewrite = replacing(calls.get, lambda _: False)
    read: set[Expr] = set()
    length = 0
    for step in reversed(body):
        if not isinstance(step, ir.Let) or step.result in read or (step.label and step.result in named):
            operands = [
                rewrite(operand) for inner in walking.instructions((step,)) for operand in walking.operands(inner)
            ]
            read.update(walk(*operands))
            length += _LINE + _operands_in(*operands)
    return length
