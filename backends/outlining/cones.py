"""Cuts a kernel's arithmetic into what each point computes, and finds the pieces that are alike.

Points that share a part then each spell it, and the backend's compiler shares it again. It may not do so for
inline assembly, so that stays in the kernel if points share it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence, Set
from dataclasses import dataclass, replace

from dslc.backends.outlining.routines import Call, definitions_in, is_counted
from dslc.dtypes import BOOL
from dslc.operations import ESTIMATES
from dslc.program.expr import Const, Expr, Op, walk
from dslc.tile import ir, walking
from dslc.tile.ir import Body

_ASSEMBLY = frozenset({"e2m1", "call", *ESTIMATES, *ir.SATURATING})  # a seal is too, but takes no instruction
_FLOAT_EXTREMES = frozenset({"float min", "float max"})  # assembly only in CUDA C


@dataclass(frozen=True)
class Cone:
    """All that one point computes for a value, down to what the source names or other points need as it is."""

    root: Expr
    name: str
    shape: Expr  # of numbered parameters
    arguments: tuple[Expr, ...]
    lines: dict[ir.Value, Expr]  # those of the kernel that it takes in, as parts of the shape
    labelled: frozenset[ir.Value]  # those of them that the source names


def cones_in(body: Body, fixed: Container[Expr], named: Container[Expr], *, on_tiles: bool) -> list[Cone]:
    """What is `fixed` stays in the kernel, and cones end at what is `named`."""
    assembly = _ASSEMBLY if on_tiles else _ASSEMBLY | _FLOAT_EXTREMES
    return list(_Cones(body, fixed, named, _shared_assembly(body, fixed, named, assembly)).all())


def named_in(body: Body, *, by_points: bool) -> set[Expr]:
    """The values that keep their lines. `by_points`, those of a name that points do not share need not, nor tests."""
    named: set[Expr] = set()
    shared: set[str] = set()
    readers: dict[Expr, set[Expr]] = defaultdict(set)  # the ends and named values that each value goes into
    for step in reversed(body):
        if isinstance(step, ir.Let):
            count = len(readers[step.result])
            if step.label and (not by_points or count == 0 or (count > 1 and step.result.dtype != BOOL)):
                named.add(step.result)
                shared.add(step.label)
            for node in walk(step.value):
                readers[node] |= {step.result} if step.result in named else readers[step.result]
            continue
        ends = {end for end, _ in _final_operands(step) if by_points and isinstance(end, Op)}
        for operand in (operand for inner in walking.instructions((step,)) for operand in walking.operands(inner)):
            for node in walk(operand):
                readers[node].add(operand)
                named.update([node] * (operand not in ends))
    return named | {step.result for step in body if isinstance(step, ir.Let) and step.label in shared}


def _final_operands(step: ir.Instruction) -> list[tuple[Expr, str]]:
    """The operands in which points' work ends, each with a name for it."""
    match step:
        case ir.Histogram():
            return [(step.bins, "bucket")]
        case ir.Atomic(access) if is_counted(access):
            return [(access.offset, "bucket")]
        case ir.Pack() | ir.Store():
            name = step.result.name if isinstance(step, ir.Pack) else step.access.buffer.name
            return [(operand, re.sub(r"_(ptr|run)(_\d+)?$", "", name)) for operand in walking.operands(step)]
    return []


def _shared_assembly(body: Body, fixed: Container[Expr], named: Container[Expr], assembly: Set[str]) -> set[str]:
    uses = Counter(value for cone in _Cones(body, fixed, named, set()).all() for value in cone.lines)
    definitions = definitions_in(body)
    shared = (definitions[value].value for value, count in uses.items() if count > 1)
    return {name for value in shared for name in _operations_in(value) if name in assembly}


def _operations_in(value: Expr) -> set[str]:
    return {_kind(node) for node in walk(value) if isinstance(node, Op)}


def is_formula(node: Expr) -> bool:
    """Whether it calls a routine of one line and no assembly, which is as good as an operation."""
    if not isinstance(node, Call) or node.routine.is_handwritten or node.routine.body:
        return False
    return _operations_in(node.routine.result).isdisjoint(_ASSEMBLY | _FLOAT_EXTREMES)


def _kind(node: Op) -> str:
    if is_formula(node):
        return "formula"
    return f"float {node.name}" if node.dtype.is_float and node.name in ("min", "max") else node.name


class _Cones:
    def __init__(self, body: Body, fixed: Container[Expr], named: Container[Expr], staying: set[str]) -> None:
        """The operations that are `staying` do so with their conversions, so that all points are cut alike."""
        self._body, self._fixed, self._named, self._staying = body, fixed, named, staying
        self._definitions = definitions_in(body)

    def all(self) -> Iterator[Cone]:
        roots: dict[Expr, str] = {}
        for step in reversed(self._body):
            if isinstance(step, ir.Let) and self._stays(step) and step.result not in self._fixed:
                roots[step.value] = step.label or roots.get(step.result) or stem(step.result.name)
            for end, name in reversed(_final_operands(step)):
                roots.setdefault(end, name)
        for root, name in reversed(roots.items()):
            while _is_narrowing(root):
                [root] = root.children
            if self._may_move(root, ir.axes_in(root)):
                yield self._cone(root, name)

    def _stays(self, let: ir.Let) -> bool:
        return let.result in self._named or not self._staying.isdisjoint(_operations_in(let.value))

    def _may_move(self, node: Expr, axes: set[ir.Axis]) -> bool:
        """Not what is computed for fewer elements, nor narrow types and outer products, which printers look for."""
        if not isinstance(node, Op) or node in self._fixed or any(map(_is_narrow, (node, *node.args))):
            return False
        if node.name == "where" and node.args[0] in self._fixed and all(not arm.children for arm in node.args[1:]):
            return False  # it only fills in for a masked load, which not every point has
        inner = node.args[0] if node.name in ("cast", "bitcast") else node
        if isinstance(inner, Op) and _kind(inner) in self._staying:
            return False
        return any(ir.axes_in(arg) == axes for arg in node.args) and not any(
            isinstance(a, ir.TileSize) for a in node.args
        )

    def _cone(self, root: Expr, name: str) -> Cone:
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

        shape = shape_of(root)
        labelled = frozenset(value for value in lines if self._definitions[value].label)
        return Cone(root, name, shape, tuple(arguments), lines, labelled)


def _is_narrow(node: Expr) -> bool:
    return node.dtype != BOOL and node.dtype.size < 4


def _is_narrowing(node: Expr) -> bool:
    return isinstance(node, Op) and node.name == "cast" and _is_narrow(node)


def stem(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def by_shape(cones: Sequence[Cone]) -> list[tuple[Cone, list[Cone]]]:
    """Each group with its model. A cone with one value in two places also fits a shape with a parameter for each."""
    general = {cone.shape: cone for cone in reversed(cones)}
    sized: dict[int, list[Cone]] = defaultdict(list)
    for cone in sorted(general.values(), key=lambda cone: -len(cone.arguments)):
        sized[cone.shape.depth].append(cone)
    alike: dict[Expr, list[Cone]] = defaultdict(list)
    for cone in cones:
        fitted = next(filter(None, (_in_shape_of(model, cone) for model in sized[cone.shape.depth])))
        alike[fitted.shape].append(fitted)
    return [(general[shape], members) for shape, members in alike.items() if len(members) > 1]


def _in_shape_of(model: Cone, cone: Cone) -> Cone | None:
    places: dict[Expr, Expr] = {}
    pending = [(model.shape, cone.shape)]
    while pending:
        own, other = pending.pop()
        if own in places:
            if places[own] != other:
                return None
            continue
        places[own] = other
        if isinstance(own, ir.Value):
            if not isinstance(other, ir.Value) or own.dtype != other.dtype:
                return None
        elif isinstance(own, Op) and isinstance(other, Op) and len(own.args) == len(other.args):
            if replace(own, args=other.args) != other:
                return None
            pending += zip(own.args, other.args, strict=True)
        elif own != other:
            return None
    given = dict(zip(_parameters(cone), cone.arguments, strict=True))
    return replace(cone, shape=model.shape, arguments=tuple(given[places[each]] for each in _parameters(model)))


def _parameters(cone: Cone) -> list[Expr]:
    return [ir.Value(argument.dtype, str(at)) for at, argument in enumerate(cone.arguments)]
