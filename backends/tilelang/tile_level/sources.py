"""The fragments that must be given a layout. TileLang passes it on to those that are computed from them."""

from collections.abc import Callable, Iterator, Sequence

from dslc.backends.tilelang.tile_level.lines import Copy, Move, Step, operands_of
from dslc.program.expr import walk
from dslc.tile import ir


def layout_sources(steps: Sequence[Step], is_fragment: Callable[[ir.Value], bool]) -> set[ir.Value]:
    """Those that are loaded or moved, and the first result of a loop that reads no fragment with the same axes.

    TileLang also wants the layout beforehand of a fragment that is read in other places than the loop's own.
    """
    known, sources = set[ir.Value](), set[ir.Value]()
    for step in steps:
        if step.kind in ("move", "lanes"):
            operands = (operand for line in step.lines for operand in operands_of(line))
            sources.update(node for node in walk(*operands) if isinstance(node, ir.Value))
        for results, inputs in _flows(step):
            frames = {value.axes for value in inputs if value in known}
            for result in (result for result in results if is_fragment(result) and result not in known):
                sources.update([result] * (result.axes not in frames))
                frames.add(result.axes)
                known.add(result)
    return sources


def _flows(step: Step) -> Iterator[tuple[list[ir.Value], list[ir.Value]]]:
    """For each loop or copy, what it writes and what it reads in the same places."""
    lets = [line for line in step.lines if isinstance(line, ir.Let)]
    for part in [[let] for let in lets] if step.kind == "convert" else [lets]:
        nodes = walk(*(operand for let in part for operand in operands_of(let)))
        yield [let.result for let in part], [node for node in nodes if isinstance(node, ir.Value)]
    for line in step.lines:
        if isinstance(line, ir.Load | Move):
            yield [line.result], []
        elif isinstance(line, Copy) and line.is_load:
            yield [line.fragment], []
