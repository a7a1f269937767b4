"""Takes out of a kernel what would only cost its reader time. The results stay as they are."""

import math
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace

from dslc.dtypes import I32
from dslc.lower.pipeline import FaultBase, Launch, Pipeline
from dslc.program.build import const
from dslc.program.depth import deep_recursion
from dslc.program.expr import Const, Expr, Op, rewriter
from dslc.tile import ir, walking

Body = tuple[ir.Instruction, ...]


@dataclass(frozen=True)
class ZeroedLoad(ir.Load):
    """It gives 0 where the mask is false."""


def with_kernels(pipeline: Pipeline, *changes: Callable[[ir.Kernel], ir.Kernel]) -> Pipeline:
    launches = pipeline.launches
    for change in changes:
        launches = tuple(replace(each, kernel=change(each.kernel)) for each in launches)
    return replace(pipeline, launches=launches)


def with_bodies(kernel: ir.Kernel, change: Callable[[Body], Iterator[ir.Instruction]]) -> ir.Kernel:
    """Changes the kernel's body, and that of each loop and branch."""

    def body(steps: Body) -> Body:
        return tuple(change(tuple(map(nested, steps))))

    def nested(step: ir.Instruction) -> ir.Instruction:
        if isinstance(step, ir.If):
            return replace(step, body=body(step.body), otherwise=body(step.otherwise))
        return replace(step, body=body(step.body)) if isinstance(step, ir.Loop) else step

    return replace(kernel, body=body(kernel.body))


def tidied(kernel: ir.Kernel) -> ir.Kernel:
    return rewritten(without_unused(with_bodies(kernel, _without_repeats)), rewriter(_subtracting))


def _subtracting(node: Expr) -> Expr:
    match node:
        case Op(name="add", args=(value, Const(value=int(number)))) if node.dtype.smallest < number < 0:
            return Op(node.dtype, "sub", (value, const(-number, node.dtype)))
    return node


def _without_repeats(body: Body) -> Iterator[ir.Instruction]:
    """Copies of a statement quote it once. Of the faults under one condition, the last overwrites the others."""
    last_faults = {step.access: step for step in body if isinstance(step, ir.Store) and _is_fault(step)}
    quoted = set()
    for step in body:
        if isinstance(step, ir.Comment):
            if step in quoted:
                continue
            quoted.add(step)
        if not (isinstance(step, ir.Store) and _is_fault(step)) or last_faults[step.access] is step:
            yield step


def without_unused(kernel: ir.Kernel) -> ir.Kernel:
    lets = {step.result for step in walking.instructions(kernel.body) if isinstance(step, ir.Let)}
    if not (unused := lets - walking.values_in(kernel.body)):
        return kernel
    return without_unused(without_lets(kernel, unused))


def without_lets(kernel: ir.Kernel, results: Container[Expr]) -> ir.Kernel:
    return with_bodies(kernel, lambda body: (s for s in body if not (isinstance(s, ir.Let) and s.result in results)))


def rewritten(kernel: ir.Kernel, rewrite: Callable[[Expr], Expr]) -> ir.Kernel:
    return with_bodies(kernel, lambda body: (walking.map_operands(step, rewrite) for step in body))


def _is_fault(store: ir.Store) -> bool:
    return store.access.buffer.space == "host"


@deep_recursion()
def with_zeroed_loads(kernel: ir.Kernel) -> ir.Kernel:
    """A choice between what was loaded and 0, by the load's own mask, is left to the load."""
    loads: dict[Expr, ir.Load] = {s.result: s for s in walking.instructions(kernel.body) if isinstance(s, ir.Load)}
    zeroed = set()

    def rule(node: Expr) -> Expr:
        match node:
            case Op(name="where", args=(mask, chosen, Const(value=0) as zero)) if math.copysign(1, zero.value) > 0:
                loaded = chosen.args[0] if isinstance(chosen, Op) and chosen.name == "cast" else chosen
                # Neither backend has constants of fp8.
                if loaded in loads and loads[loaded].access.mask == mask and loaded.dtype.size > 1:
                    zeroed.add(loaded)
                    return chosen
        return node

    def marked(body: Body) -> Iterator[ir.Instruction]:
        for step in body:
            yield ZeroedLoad(step.result, step.access) if isinstance(step, ir.Load) and step.result in zeroed else step

    return with_bodies(rewritten(kernel, rewriter(rule)), marked)


def rounded_up(expr: Expr) -> Expr | None:
    """The `n` of `(n + size - 1) // size`, for a tile's size."""
    match expr:
        case Op(name="floordiv", args=(Op(name="index_sub", args=(Op(name="index_add") as padded, one)), size)):
            if isinstance(size, ir.TileSize) and padded.args[1] == size and one == const(1, size.dtype):
                return padded.args[0]
    return None


def with_one_fault(launch: Launch) -> Launch:
    """For a launcher that does not tell faults apart. The kernel stores 1 for each, and needs no base."""
    kernel = without_unused(with_bodies(launch.kernel, _storing_one))
    pairs = [pair for pair in zip(kernel.parameters, launch.arguments, strict=True) if pair[1] != FaultBase()]
    kernel = replace(kernel, parameters=tuple(parameter for parameter, _ in pairs))
    return replace(launch, kernel=kernel, arguments=tuple(argument for _, argument in pairs))


def _storing_one(body: Body) -> Iterator[ir.Instruction]:
    for step in body:
        yield replace(step, value=const(1, I32)) if isinstance(step, ir.Store) and _is_fault(step) else step
