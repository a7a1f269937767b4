"""Turns a written-out maximum or minimum of f32 terms, one for each lane of a run, back into a reduction."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from dslc.backends.outlining.routines import replacing
from dslc.backends.tidying import definitions_of, without_unused
from dslc.dtypes import F32
from dslc.lower.names import Names, names_in
from dslc.program.expr import Expr, Op, walk
from dslc.tile import ir, walking

_FEWEST_TERMS = 4


def with_reductions_over_lanes(kernel: ir.Kernel) -> ir.Kernel:
    """For a kernel with no loop or branch. The terms are packed. An extreme has the same bits in any order."""
    definitions, names = definitions_of(kernel), Names(names_in(kernel))
    runs = {step.results: step.value for step in kernel.body if isinstance(step, ir.Unpack)}
    lanes = {lane for run in runs for lane in run}
    body: list[ir.Instruction] = []

    def reduced(node: Expr) -> Expr | None:
        if not (isinstance(node, Op) and node.name in ("max", "min") and node.dtype == F32):
            return None
        terms = tuple(_terms(node, node.name, definitions))
        tile = runs.get(tuple(part for term in terms for part in walk(term) if part in lanes))
        if tile is None or not _FEWEST_TERMS <= len(terms) == tile.axes[-1].size:
            return None
        if kernel.axes_of(*terms) != tile.axes[:-1]:
            return None
        a, b, total = (ir.Value(node.dtype, names.new(wish)) for wish in ("a", "b", f"run_{node.name}"))
        packed = ir.Value(node.dtype, names.new(f"{total.name}_terms"), tile.axes)
        function = ir.Function(names.new(f"combine_{node.name}"), (a,), (b,), (), (replace(node, args=(a, b)),))
        total = replace(total, axes=tile.axes[:-1])
        body.extend([ir.Pack(packed, terms), ir.TileReduce((total,), (packed,), tile.axes[-1], function)])
        return total

    rewrite = replacing(reduced, lambda _: False)
    for step in kernel.body:
        rewritten = walking.map_operands(step, rewrite)  # which may add to the body first
        body.append(rewritten)
    return without_unused(replace(kernel, body=tuple(body)))


def _terms(node: Expr, name: str, definitions: Mapping[Expr, Expr]) -> Iterator[Expr]:
    value = definitions.get(node, node)
    if isinstance(value, Op) and value.name == name:
        for operand in value.args:
            yield from _terms(operand, name, definitions)
    else:
        yield node
