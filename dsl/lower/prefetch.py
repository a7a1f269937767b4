"""Asks for data before they are needed: a pass ahead into registers, and further ahead into the second-level cache."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from dslc.dtypes import I32, I64
from dslc.lower.arithmetic import convert, index_op
from dslc.lower.builder import Builder
from dslc.lower.expressions import Lowering
from dslc.lower.scope import Scope
from dslc.plan.analysis.accesses import power_above
from dslc.plan.cost.cards import LINE
from dslc.program.build import all_of, conjuncts, const, folded, op, product
from dslc.program.expr import Const, Expr, Op, rewriter, walk
from dslc.tile.ir import Access, Body, Carried, Instruction, Load, Loop, Position, Prefetch
from dslc.tile.walking import operands, results

_PASSES_AHEAD = 3  # of a prefetch; the loads themselves are one pass ahead
_PACE_BITS = 6  # of a block's elements, after the point: over many blocks, rounding would add up


def load_ahead(body: Body, builder: Builder) -> Body:
    """For loops in blocks too few to hide the wait otherwise."""
    return _with_inner_loops(body, partial(_pipelined, builder=builder))


def with_prefetches(body: Body, lowering: Lowering, block: Expr, blocks: Expr) -> Body:
    if lowering.stage.prefetches.in_loops:
        body = _with_inner_loops(body, _prefetching)
    return *_sweeps(lowering, block, blocks), *body


def _sweeps(lowering: Lowering, block: Expr, blocks: Expr) -> Iterator[Prefetch]:
    builder, stage = lowering.builder, lowering.stage
    for tensor, sweep in stage.prefetches.sweeps.items():
        elements, per_line = product(tensor.shape), LINE // tensor.dtype.size
        pace = op("min", op("floordiv", op("mul", elements, 1 << _PACE_BITS), op("max", blocks, 1)), I32.largest)
        pace = builder.from_host(f"{tensor.name}_pace", pace)
        line = Position(builder.axis("line", power_above(sweep.lines), stage.threads * stage.cluster))
        within = index_op("mul", line, per_line)
        start = op("shr", index_op("mul", convert(block, I64), convert(pace, I64)), _PACE_BITS)
        offset = builder.labelled("ahead", index_op("add", index_op("add", start, sweep.ahead), convert(within, I64)))
        end = convert(lowering.wide(elements, Scope()), I64)
        mask = op("and", op("lt", within, op("shr", pace, _PACE_BITS)), op("lt", offset, end))
        yield Prefetch(Access(builder.buffer(tensor), offset, mask))


def _with_inner_loops(body: Body, change: Callable[[Loop], list[Instruction]]) -> Body:
    done: list[Instruction] = []
    for instruction in body:
        if not isinstance(instruction, Loop):
            done.append(instruction)
        elif any(isinstance(inner, Loop) for inner in instruction.body):
            done.append(replace(instruction, body=_with_inner_loops(instruction.body, change)))
        else:
            done += change(instruction)
    return tuple(done)


def _folded(node: Expr) -> Expr:
    """The tile IR's casts go step by step, and must not be joined."""
    if isinstance(node, Op) and node.name == "index_add" and node.args[0] == const(0, node.dtype):
        return node.args[1]
    is_second_cast = isinstance(node, Op) and node.name == "cast" and isinstance(node.args[0], Op)
    return node if is_second_cast else folded(node)


def _foreseeable_loads(loop: Loop) -> list[Load]:
    varying = {*results(loop), *(result for step in loop.body for result in results(step))}
    return [
        step
        for step in loop.body
        if isinstance(step, Load) and not step.access.buffer.written and varying.isdisjoint(walk(*operands(step)))
    ]


def _in_pass(access: Access, loop: Loop, counter: Expr) -> Access:
    move = rewriter(_folded, {loop.counter: counter})
    return replace(access, offset=move(access.offset), mask=all_of([op("lt", counter, loop.stop), move(access.mask)]))


def _pipelined(loop: Loop, builder: Builder) -> list[Instruction]:
    loads = _foreseeable_loads(loop)

    def moved(counter: Expr, suffix: str) -> list[Load]:
        return [
            Load(
                builder.value(f"{load.result.name}_{suffix}", load.result.dtype, load.result.axes),
                _in_pass(load.access, loop, counter),
                load.zeroed,
            )
            for load in loads
        ]

    first, following = moved(loop.start, "first"), moved(index_op("add", loop.counter, loop.step), "next")
    carried = [Carried(a.result, b.result, c.result) for a, b, c in zip(loads, first, following, strict=True)]
    rest = [step for step in loop.body if step not in loads]
    return [*first, replace(loop, carried=(*loop.carried, *carried), body=(*following, *rest))]


def _prefetching(loop: Loop) -> list[Instruction]:
    """Of a window's loads within one line, the one with the fewest conditions speaks for all."""
    accesses = [_first_lanes(load.access) for load in _foreseeable_loads(loop) if loop.counter in walk(*operands(load))]
    lines: dict[object, Access] = {}
    for access in sorted(accesses, key=lambda access: len(conjuncts(access.mask))):
        terms = list(_terms(access.offset))
        shift = sum(int(term.value) for term in terms if isinstance(term, Const)) * access.buffer.dtype.size
        start = frozenset(term for term in terms if not isinstance(term, Const))
        lines.setdefault((access.buffer, start, round(shift / LINE)), access)
    later = index_op("add", loop.counter, index_op("mul", loop.step, _PASSES_AHEAD))
    prefetches = (Prefetch(_in_pass(access, loop, later)) for access in lines.values())
    return [replace(loop, body=(*prefetches, *loop.body))]


def _first_lanes(access: Access) -> Access:
    """Where a run is all of an axis, its first element stands for it."""
    lanes = access.along if access.along and access.along.size == access.width else None
    first = rewriter(lambda n: const(0, n.dtype) if isinstance(n, Position) and n.axis == lanes else _folded(n))
    return Access(access.buffer, first(access.offset), first(access.mask))


def _terms(offset: Expr) -> Iterator[Expr]:
    match offset:
        case Op(name="index_add", args=(first, second)):
            yield from (*_terms(first), *_terms(second))
        case Op(name="index_sub", args=(first, Const(value=shift))):
            yield from (*_terms(first), const(-shift))
        case _:
            yield offset
