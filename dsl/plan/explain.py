"""Tells a user what a plan does and what it costs."""

import math
from collections.abc import Iterable, Mapping, Sequence

from dslc.dtypes import Number
from dslc.plan.ir import Plan, Stage, Tile
from dslc.program.build import evaluate, on_host
from dslc.program.depth import deep_recursion
from dslc.program.expr import Expr, Index, Named, Reduce, Tensor, Var, free_in, walk
from dslc.program.ir import Program, Statement, nodes_in, reads_in
from dslc.program.poly import extent
from dslc.program.text import show, show_tensor

Values = Mapping[str, Number]


def least_bytes(program: Program, values: Values) -> int:
    """The bytes that any implementation moves: what is read of each argument once, and what is written once."""
    read = [(r.tensor, r.subscripts) for r in reads_in(*program.statements) if r.tensor.role in ("input", "inout")]
    written = [(store.tensor, store.subscripts) for store in program.statements if store.tensor.role == "inout"]
    read += [(s.tensor, s.subscripts) for s in program.statements if s.accumulate and s.tensor.role == "inout"]
    outputs = sum(_elements(tensor, values) * tensor.dtype.size for tensor in program.outputs)
    return _bytes(read, values) + _bytes(written, values) + outputs


def temporaries(plan: Plan) -> list[Tensor]:
    """The temporaries that reach memory."""
    written = (plan.context.storage(store.tensor) for stage in plan.stages for store in stage.group.statements)
    return [tensor for tensor in dict.fromkeys(written) if tensor.role == "temporary"]


@deep_recursion()
def explain(plan: Plan, values: Values) -> str:
    program, count = plan.context.program, len(plan.stages)
    sizes = ", ".join(f"{size.name}={values[size.name]}" for size in program.sizes)
    heading = f"{program.name} on {plan.context.target.card.arch}{f' for {sizes}' if sizes else ''}"
    lines = [f"{heading}: {count} launch{'' if count == 1 else 'es'}"]
    for number, stage in enumerate(plan.stages, 1):
        lines += ["", f"launch {number}", *(f"  {line}" for line in _stage(stage, plan, values))]
    kept = [f"{show_tensor(t)} ({_size(_elements(t, values) * t.dtype.size)})" for t in temporaries(plan)]
    moved = sum(sum(_traffic(stage.group.statements, values)) for stage in plan.stages)
    lines += ["", f"temporaries in memory: {', '.join(kept) or 'none'}"]
    lines.append(f"bytes moved: {_size(moved)}; the least possible is {_size(least_bytes(program, values))}")
    return "\n".join(lines)


def _stage(stage: Stage, plan: Plan, values: Values) -> list[str]:
    statements = stage.group.statements
    nodes = nodes_in(*statements)
    fused = [plan.sources[node.name] for node in nodes if isinstance(node, Named) and node.name in plan.sources]
    texts = dict.fromkeys(" ".join(text.split()) for text in (*fused, *(statement.text for statement in statements)))
    lines = [f"| {text}" for text in texts]
    if stage.group.reason:
        lines.append(f"not fused with an earlier launch: {stage.group.reason}")
    reduced = {axis for node in nodes if isinstance(node, Reduce) for axis in node.axes}
    lines.append(f"{stage.threads} threads a block")
    lines += [_axis(index, tile, index in stage.group.grid, index in reduced) for index, tile in stage.tiles.items()]
    lines += ["loops start each pass's loads in the pass before"] * stage.loads_ahead
    lines += [
        *(f"{count} neighbouring values of {name} share their work" for name, count in stage.schedule.copies or ()),
        *(f"each block counts `{tensor.name}` in a table of its own" for tensor in stage.private),
    ]
    names = (
        ", ".join(dict.fromkeys(access.tensor.name for access in side)) for side in (reads_in(*statements), statements)
    )
    for verb, tensors, size in zip(("reads", "writes"), names, _traffic(statements, values), strict=True):
        lines += [f"{verb} {tensors}: {_size(size)}"] if tensors else []
    return lines


def _axis(index: Index, tile: Tile, in_grid: bool, reduced: bool) -> str:
    place = "held in one tile" if tile.resident else "across blocks" if in_grid else "in a loop"
    shape = f"tile {tile.size} = {tile.registers} registers x {tile.threads} threads x vector {tile.vector}"
    return f"{index.name} in {show(index.start)}..{show(index.stop)}: {'reduced, ' * reduced}{place}, {shape}"


def _traffic(statements: Sequence[Statement], values: Values) -> tuple[int, int]:
    """Bytes read and written, counting once what a launch reads again."""
    read = _bytes([(read.tensor, read.subscripts) for read in reads_in(*statements)], values)
    return read, _bytes([(store.tensor, store.subscripts) for store in statements], values)


def _bytes(accesses: Iterable[tuple[Tensor, tuple[Expr, ...]]], values: Values) -> int:
    points: dict[Tensor, int] = {}
    for tensor, subscripts in set(accesses):
        lengths = [extent(index) for index in free_in(subscripts)]
        known = all(on_host(length) and all(_is_given(node, values) for node in walk(length)) for length in lengths)
        touched = (
            math.prod(max(evaluate(length, values), 0) for length in lengths) if known else _elements(tensor, values)
        )
        points[tensor] = points.get(tensor, 0) + touched
    return sum(min(count, _elements(tensor, values)) * tensor.dtype.size for tensor, count in points.items())


def _is_given(node: Expr, values: Values) -> bool:
    return not isinstance(node, Var) or node.name in values


def _elements(tensor: Tensor, values: Values) -> int:
    """A shape that depends on a scalar without a value counts as empty."""
    if not all(_is_given(node, values) for node in walk(*tensor.shape)):
        return 0
    return math.prod(max(evaluate(size, values), 0) for size in tensor.shape)


def _size(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"
