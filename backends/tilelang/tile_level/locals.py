"""The values that need no fragment, since only the loop that computes them reads them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Sequence

from dslc.backends.outlining import Call
from dslc.backends.tilelang.tile_level.layouts import Frame
from dslc.backends.tilelang.tile_level.lines import Copy, Line, Reduction, Step, operands_of
from dslc.dtypes import BOOL, F32
from dslc.program.expr import Expr, Op, walk
from dslc.tile import ir, walking


def loop_locals(
    steps: Sequence[Step], held: Collection[Expr], is_widest: Callable[[Frame], bool], *, fast_math: bool
) -> set[Expr]:
    """Each reads a fragment or a variable itself. TileLang would write any other out, and apply algebra to it."""
    places: dict[Expr, set[int]] = defaultdict(set)
    for at, step in enumerate(steps):
        for node in walk(*_touched(step)):
            places[node].add(at)
    stored = set(held)
    for step in _outside_branches(steps):
        if step.kind == "compute" and is_widest(step.frame) and _stays_scalar(step, fast_math):
            for line in step.lines:
                if type(line) is ir.Let and len(places[line.result]) == 1 and cannot_fold(line.value, stored):
                    stored.discard(line.result)
    return set(held) - stored


def cannot_fold(value: Expr, held: Container[Expr]) -> bool:
    """Whether it reads a variable or a fragment, or calls C code, in a way that no folding could drop."""
    if isinstance(value, Call) and value.routine.is_handwritten:
        return True
    if isinstance(value, Op) and value.name == "bitcast" and value.dtype.is_float:
        return any(node in held for node in walk(value))
    if isinstance(value, Op) and value.name == "where" and value.dtype.is_float:
        return cannot_fold(value.args[0], held) or all(cannot_fold(arm, held) for arm in value.args[1:])
    if isinstance(value, Op) and value.dtype.is_float:
        return any(cannot_fold(arg, held) for arg in value.args)
    if isinstance(value, Op) and value.dtype == BOOL and value.args[0].dtype.is_float:
        return any(cannot_fold(arg, held) for arg in value.args)
    return value in held


def _touched(step: Step) -> Iterator[Expr]:
    yield step.mask
    yield from walking.operands(step.loop) if step.loop else ()
    for line in step.lines:
        yield from operands_of(line)
        yield from _fragments_of(line)


def _fragments_of(line: Line) -> list[Expr]:
    match line:
        case Reduction(_, terms, _, _):
            return [terms]
        case Copy(_, box, fragment):
            return [*box.corner, fragment]
        case ir.Let(result):
            return [result]
    return []


def _outside_branches(steps: Sequence[Step]) -> Iterator[Step]:
    """Within an `if`, TileLang does write names out."""
    blocks: list[str] = []
    for step in steps:
        if step.kind in ("for", "if"):
            blocks.append(step.kind)
        elif step.kind == "end":
            blocks.pop()
        elif "if" not in blocks:
            yield step


def _stays_scalar(step: Step, fast_math: bool) -> bool:
    """Whether a call keeps its loop from being vectorised. TileLang cannot always undo that for a named value."""
    nodes = walk(*(operand for line in step.lines for operand in operands_of(line)))
    return not fast_math and any(isinstance(n, Op) and n.name in ("mul", "fma") and n.dtype == F32 for n in nodes)
