"""Stages that do not depend on each other become one kernel. Each takes the blocks after those of the one before."""

from collections.abc import Sequence

from dslc.dtypes import I32
from dslc.lower.arithmetic import index_op
from dslc.lower.builder import Builder
from dslc.lower.expressions import Lowering
from dslc.lower.launch import finish_launch, lower_block
from dslc.lower.pipeline import Launch
from dslc.plan.ir import Plan, Stage
from dslc.program.build import all_of, const, op
from dslc.program.expr import Expr
from dslc.tile.ir import If, Instruction, Let


def lower_companions(stages: Sequence[Stage], plan: Plan, name: str, faults: dict[str, int]) -> Launch:
    builder = Builder(stages[0], plan.context, faults)
    name, block = builder.names.new(name), builder.value("block", I32)
    arms: list[Instruction] = []
    total: Expr = const(0)
    start: Expr = const(0, I32)
    for number, own in enumerate(builder.for_stages(stages), 1):
        own_block = builder.value("block", I32)
        body, blocks = lower_block(Lowering(own, plan.sources), own_block, {})
        total = op("add", total, blocks)
        stop = builder.from_host(f"stop{number}", total)
        tests = [op("ge", block, start)] * (number > 1) + [op("lt", block, stop)] * (number < len(stages))
        arms.append(If(all_of(tests), (Let(own_block, index_op("sub", block, start)), *body)))
        start = stop
    return finish_launch(name, stages, builder, block, tuple(arms), total)
