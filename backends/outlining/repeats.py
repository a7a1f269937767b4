"""Where a thread computes several points, what it does for each is printed once and called for each.

Points that share a part then each spell it, and the backend's compiler shares it again. It may not do so for
inline assembly, so that stays in the kernel if points share it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace

from dslc.backends.outlining.routines import Routine, definitions_in, is_logic, replacing, steering, with_lines
from dslc.backends.tidying import Body, with_bodies, without_unused
from dslc.dtypes import BOOL
from dslc.lower.names import Names
from dslc.operations import ESTIMATES
from dslc.program.expr import Const, Expr, Op, rewriter, walk
from dslc.tile import ir, walking

# The length of printed code, in operands.
_LINE, _HEADING = 2, 16
_ASSEMBLY = frozenset({"seal", "e2m1", "call", *ESTIMATES, *ir.SATURATING})


@dataclass(frozen=True)
class _Cone:
    """All that one point computes for a value, down to what the source names or other points need as it is."""

    root: Expr
    name: str
    shape: Expr  # of numbered parameters
    arguments: tuple[Expr, ...]
    lines: dict[ir.Value, Expr]  # those of the kernel that it takes in, as parts of the shape


def with_repeats(kernel: ir.Kernel) -> ir.Kernel:
    combining = (step for step in walking.instructions(kernel.body) if isinstance(step, ir.TileReduce | ir.TileScan))
    fixed, names = steering(kernel), Names({step.function.name for step in combining})

    def outline(body: Body) -> Iterator[ir.Instruction]:
        alike: dict[Expr, list[_Cone]] = defaultdict(list)
        for cone in _Cones(body, fixed, _shared_assembly(body, fixed)).all():
            alike[cone.shape].append(cone)
        calls: dict[Expr, Expr] = {}
        length = _length(body, calls)
        for cones in (cones for cones in alike.values() if len(cones) > 1):
            routine, order = _routine(cones[0], cones[0].name)
            tried = calls | {cone.root: routine([cone.arguments[at] for at in order]) for cone in cones}
            if (shorter := _length(body, tried)) + _own_length(routine) < length:
                routine = replace(routine, name=names.new(routine.name))
                calls |= {cone.root: routine([cone.arguments[at] for at in order]) for cone in cones}
                length = shorter
        rewrite = replacing(calls.get, lambda node: node in fixed or (is_logic(node) and node not in calls))
        return (walking.map_operands(step, rewrite) for step in body)

    return without_unused(with_bodies(kernel, outline))


def _assembly_in(value: Expr) -> set[str]:
    """The operations that a backend may spell as inline assembly."""
    nodes = (node for node in walk(value) if isinstance(node, Op))
    return {
        node.name for node in nodes if node.name in _ASSEMBLY or (node.name in ("min", "max") and node.dtype.is_float)
    }


def _shared_assembly(body: Body, fixed: Container[Expr]) -> set[str]:
    cones = _Cones(body, fixed, set()).all()
    uses = Counter(value for cone in cones for value in cone.lines)
    definitions = definitions_in(body)
    return {name for value, count in uses.items() if count > 1 for name in _assembly_in(definitions[value].value)}


class _Cones:
    def __init__(self, body: Body, fixed: Container[Expr], staying: set[str]) -> None:
        """The operations that are `staying` do so with their conversions, so that all points are cut alike."""
        self._body, self._fixed, self._staying = body, fixed, staying
        self._definitions = definitions_in(body)
        others = (step for step in walking.instructions(body) if not isinstance(step, ir.Let) or step not in body)
        self._kept = set(walk(*(operand for step in others for operand in walking.operands(step))))

    def all(self) -> Iterator[_Cone]:
        roots: dict[Expr, str] = {}
        for step in reversed(self._body):
            if isinstance(step, ir.Let):
                if self._stays(step) and step.result not in self._fixed:
                    roots[step.value] = step.label or roots.get(step.result) or _stem(step.result.name)
            elif isinstance(step, ir.Pack | ir.Store):
                name = step.result.name if isinstance(step, ir.Pack) else step.access.buffer.name
                for operand in reversed(walking.operands(step)):
                    roots.setdefault(operand, re.sub(r"_(ptr|run)(_\d+)?$", "", name))
        for root, name in reversed(roots.items()):
            while _is_narrowing(root):
                [root] = root.children
            if self._may_move(root, ir.axes_in(root)):
                yield self._cone(root, name)

    def _stays(self, let: ir.Let) -> bool:
        return bool(let.label) or let.result in self._kept or not self._staying.isdisjoint(_assembly_in(let.value))

    def _may_move(self, node: Expr, axes: set[ir.Axis]) -> bool:
        """Not what is computed for fewer elements, nor narrow types and outer products, which printers look for."""
        if not isinstance(node, Op) or node in self._fixed or any(map(_is_narrow, (node, *node.args))):
            return False
        inner = node.args[0] if node.name in ("cast", "bitcast") else node
        if isinstance(inner, Op) and inner.name in self._staying:
            return False
        return any(ir.axes_in(arg) == axes for arg in node.args) and not any(
            isinstance(a, ir.TileSize) for a in node.args
        )

    def _cone(self, root: Expr, name: str) -> _Cone:
        axes = ir.axes_in(root)
        arguments: list[Expr] = []
        lines: dict[ir.Value, Expr] = {}
        done: dict[Expr, Expr] = {}

        def shape_of(node: Expr) -> Expr:
            if node not in done:
                let = self._definitions.get(node)
                if let and not self._stays(let) and node not in self._fixed and self._may_move(let.value, axes):
                    done[node] = lines[let.result] = shape_of(let.value)
                elif isinstance(node, Const) or self._may_move(node, axes):
                    done[node] = node.map(shape_of)
                else:
                    done[node] = ir.Value(node.dtype, str(len(arguments)))
                    arguments.append(node)
            return done[node]

        return _Cone(root, name, shape_of(root), tuple(arguments), lines)


def _is_narrow(node: Expr) -> bool:
    return node.dtype != BOOL and node.dtype.size < 4


def _is_narrowing(node: Expr) -> bool:
    return isinstance(node, Op) and node.name == "cast" and _is_narrow(node)


def _stem(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def _routine(cone: _Cone, name: str) -> tuple[Routine, list[int]]:
    """With the positions of the cone's arguments that it takes. Those with like names come together."""
    wishes = [
        next((each.name for each in walk(argument) if isinstance(each, ir.Value)), "index")
        for argument in cone.arguments
    ]
    order = sorted(range(len(wishes)), key=lambda at: _stem(wishes[at]))
    names = _numbered([*(wishes[at] for at in order), *(value.name for value in cone.lines)])
    parameters = tuple(ir.Value(cone.arguments[at].dtype, own) for at, own in zip(order, names, strict=False))
    placed: dict[Expr, Expr] = {ir.Value(each.dtype, str(at)): each for at, each in zip(order, parameters, strict=True)}
    rename = rewriter(lambda node: node, placed)
    lines = {rename(part): own for part, own in zip(cone.lines.values(), names[len(order) :], strict=True)}
    return Routine(name, parameters, *with_lines(rename(cone.shape), lines)), order


def _numbered(names: Sequence[str]) -> list[str]:
    """Names with one stem are numbered afresh. A lone one stays, since its stem may be a reserved word."""
    counts, seen = Counter(map(_stem, names)), Counter[str]()
    numbered = []
    for name in names:
        seen[stem := _stem(name)] += 1
        numbered.append(f"{stem}_{seen[stem]}" if counts[stem] > 1 else name)
    return numbered


def _operands_in(*exprs: Expr) -> int:
    return sum(len(node.children) for node in walk(*exprs))


def _own_length(routine: Routine) -> int:
    exprs = [*(let.value for let in routine.body), routine.result]
    return _HEADING + len(routine.parameters) + _LINE * len(exprs) + _operands_in(*exprs)


def _length(body: Body, calls: dict[Expr, Expr]) -> int:
    """Of the body with these calls in it, less the lines that nothing reads any more."""
    rewrite = replacing(calls.get, lambda _: False)
    read: set[Expr] = set()
    length = 0
    for step in reversed(body):
        if not isinstance(step, ir.Let) or step.result in read or step.label:
            operands = [
                rewrite(operand) for inner in walking.instructions((step,)) for operand in walking.operands(inner)
            ]
            read.update(walk(*operands))
            length += _LINE + _operands_in(*operands)
    return length
