"""Restates a kernel with views in what fragments have: plain subscripts, an order of axes, and typed elements."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from dslc.backends.tidying import definitions_of, in_subscripts, inliner, rewritten, with_bodies, without_lets
from dslc.backends.tilelang.tile_level.layouts import access_frame, counts_threads
from dslc.backends.tilelang.tile_level.roots import with_plain_roots
from dslc.dtypes import BOOL
from dslc.program.expr import Expr, Op, rewriter, walk
from dslc.tile import ir, walking
from dslc.tile.ir import Body


def for_fragments(kernel: ir.Kernel) -> ir.Kernel:
    kernel = _with_lanes_in_subscripts(_swapping_floats(rewritten(kernel, rewriter(_as_one_choice))))
    kernel = with_plain_roots(_without_magnitudes(kernel))
    steps = list(walking.instructions(kernel.body))
    values = (value for step in steps for value in walking.results(step))
    # What each thread has one of is a variable.
    changed = {value: replace(value, axes=()) for value in values if any(map(counts_threads, value.axes))}
    for load in (step for step in steps if isinstance(step, ir.Load)):
        changed[load.result] = replace(load.result, axes=access_frame(load.access, load.result.axes))
    return _with_values(kernel, changed)


def _as_one_choice(node: Expr) -> Expr:
    """As where a loop keeps its best so far, unless a term is both in range and better."""
    match node:
        case Op(name="where", args=(outer, Op(name="where", args=(inner, chosen, kept)), other)) if kept == other:
            return Op(node.dtype, "where", (Op(BOOL, "and", (inner, outer)), chosen, other))
    return node


def _without_magnitudes(kernel: ir.Kernel) -> ir.Kernel:
    """A float's magnitude takes no instruction, and so deserves no fragment unless the source names it."""
    magnitudes: dict[Expr, Expr] = {}
    for step in walking.instructions(kernel.body):
        match step:
            case ir.Let(result, Op(name="abs", args=(ir.Value() as value,)), label="") if value.dtype.is_float:
                magnitudes |= {result: step.value} if value.axes == result.axes else {}
    return rewritten(without_lets(kernel, magnitudes), inliner(magnitudes))


def _with_values(kernel: ir.Kernel, changed: Mapping[ir.Value, ir.Value]) -> ir.Kernel:
    def defining(step: ir.Instruction) -> ir.Instruction:
        if isinstance(step, ir.Loop):
            carried = (replace(each, value=changed.get(each.value, each.value)) for each in step.carried)
            return replace(step, carried=tuple(carried))
        if isinstance(step, ir.Let | ir.Load):
            return replace(step, result=changed.get(step.result, step.result))
        return step

    kernel = rewritten(kernel, rewriter(lambda node: node, dict[Expr, Expr](changed.items())))
    return with_bodies(kernel, lambda body: map(defining, body))


def _with_lanes_in_subscripts(kernel: ir.Kernel) -> ir.Kernel:
    offsets: dict[Expr, Expr] = {}
    for name, value in definitions_of(kernel).items():
        if any(node in offsets or (isinstance(node, Op) and node.name == "element") for node in walk(value)):
            offsets[name] = value

    def subscripted(step: ir.Instruction) -> ir.Instruction:
        if isinstance(step, ir.Load | ir.Store):
            return replace(step, access=in_subscripts(step.access, kernel))
        return step

    kernel = rewritten(without_lets(kernel, offsets), inliner(offsets))
    return with_bodies(kernel, lambda body: map(subscripted, body))


def _swapping_floats(kernel: ir.Kernel) -> ir.Kernel:
    """Lowering swaps a float's bits, which Triton needs."""

    def swaps(body: Body) -> Iterator[ir.Instruction]:
        for step in body:
            match step:
                case ir.Swap(result, Op(name="bitcast", args=(value,))) if value.dtype.is_float:
                    partner = replace(result, dtype=value.dtype)
                    bits[result] = Op(result.dtype, "bitcast", (partner,))
                    yield replace(step, result=partner, value=value)
                case _:
                    yield step

    def cancelled(node: Expr) -> Expr:
        match node:
            case Op(name="bitcast", args=(Op(name="bitcast", args=(value,)),)) if value.dtype == node.dtype:
                return value
        return node

    bits: dict[Expr, Expr] = {}
    kernel = with_bodies(kernel, swaps)
    return rewritten(kernel, rewriter(cancelled, bits))
