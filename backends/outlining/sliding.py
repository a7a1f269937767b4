"""In the code of one thread, the copies of a window's work for neighbouring points become a loop over lanes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from dslc.backends.outlining.lanes import rolled_body
from dslc.backends.outlining.rows import Neighbour, Window, rows_in
from dslc.lower.names import Names, names_in
from dslc.program.expr import Expr, Op, walk
from dslc.tile import ir, walking
from dslc.tile.ir import Body


def with_sliding_windows(kernel: ir.Kernel) -> ir.Kernel:
    """In a kernel without control flow, or in its loops that carry nothing."""
    kernel = replace(kernel, body=_rolled(kernel.body, kernel))
    for at, step in enumerate(kernel.body):
        if isinstance(step, ir.Loop) and not step.carried:
            loop = replace(step, body=_rolled(step.body, kernel))
            kernel = replace(kernel, body=(*kernel.body[:at], loop, *kernel.body[at + 1 :]))
    return kernel


def _rolled(body: Body, kernel: ir.Kernel) -> Body:
    """Only if that is shorter, and no work that points share is done twice."""
    if any(isinstance(step, ir.Loop | ir.If) for step in body):
        return body
    lanes = {step.result.axes[-1] for step in body if isinstance(step, ir.Pack)}
    lanes = lanes or {step.value.axes[-1] for step in body if isinstance(step, ir.Unpack)}
    if len(lanes) != 1:
        return tuple(map(_as_neighbour, body)) if ir.held(kernel.axes) == 1 else body
    rolled = rolled_body(tuple(_with_packed_counts(body, lanes.pop(), kernel)), kernel) or body
    rolled = tuple(Window(step.result, step.values) if isinstance(step, ir.Pack) else step for step in rolled)
    is_better = rows_in(rolled) and _lines(rolled) < _lines(body) and _operations(rolled) <= _operations(body)
    return rolled if is_better else body


def _as_neighbour(step: ir.Instruction) -> ir.Instruction:
    return Neighbour(**vars(step)) if isinstance(step, ir.Load) else step


def _with_packed_counts(body: Body, lanes: ir.Axis, kernel: ir.Kernel) -> Iterator[ir.Instruction]:
    """An atomic for each lane, with no other effect between them, is one atomic on a tile."""
    names = Names(names_in(kernel))

    def pack(wish: str, values: Sequence[Expr]) -> ir.Pack:
        return ir.Pack(ir.Value(values[0].dtype, names.new(wish), (*kernel.axes_of(*values), lanes)), tuple(values))

    for is_free, group in groupby(body, lambda step: isinstance(step, ir.Let | ir.Atomic)):
        steps = list(group)
        counts = [step for step in steps if isinstance(step, ir.Atomic)]
        kinds = {(step.access.buffer, step.how, step.value) for step in counts}
        if not (is_free and len(kinds) == 1 and len(counts) % lanes.size == 0 and all(map(_is_single, counts))):
            yield from steps
            continue
        run: list[ir.Atomic] = []
        for step in steps:
            if not isinstance(step, ir.Atomic):
                yield step
            elif len(run := [*run, step]) == lanes.size:
                offsets = pack("bucket", [each.access.offset for each in run])
                masks = pack("counted", [each.access.mask for each in run])
                access, run = replace(step.access, offset=offsets.result, mask=masks.result), []
                yield from (offsets, masks, replace(step, access=access))


def _is_single(count: ir.Atomic) -> bool:
    return not (count.access.along or count.releases) and ir.held(ir.axes_in(*walking.operands(count))) == 1


def _lines(body: Body) -> int:
    """About. An array takes one to allocate it."""
    rows = rows_in(body)
    steps = (step for step in body if not any(step in row.steps for row in rows))
    return len(rows) + sum(
        len(step.values) if isinstance(step, ir.Pack) else 1 + any(ir.held(v.axes) > 1 for v in walking.results(step))
        for step in steps
        if not isinstance(step, ir.Unpack)
    )


def _operations(body: Body) -> int:
    """Of one thread."""
    nodes = walk(*(operand for step in body for operand in walking.operands(step)))
    return sum(ir.held(ir.axes_in(node)) for node in nodes if isinstance(node, Op))
