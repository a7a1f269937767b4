"""Lets a tensor be overwritten in the launch that reads it, although a sum over all rows needs a few of its elements.

A loss that reads `logits[m, target[m]]` would otherwise have to finish before any gradient replaces the logits.
"""

from collections import defaultdict

from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.rewrite.extract import can_stage, extract
from dslc.plan.rewrite.order import order_statements
from dslc.program.expr import Read, Reduce, Tensor
from dslc.program.ir import Statement, reads_in


def release_overwritten(statements: list[Statement], context: Context) -> list[Statement]:
    holding: dict[Tensor, list[Read]] = defaultdict(list)
    for position, store in enumerate(statements):
        if isinstance(node := store.value, Reduce):
            overwritten = {later.tensor for later in statements[position + 1 :] if later.tensor.role == "inout"}
            for read in (read for read in reads_in(store) if read.tensor in overwritten):
                is_sparse = len(read.free) < len(read.subscripts) and not read.free.isdisjoint(node.axes)
                if is_sparse and can_stage([read], statements[:position], context):
                    holding[read.tensor].append(read)
    early: set[object] = set()
    for tensor, reads in holding.items():
        saved = sum(2 * context.points(read.free) * tensor.dtype.size for read in reads)
        options = {True: Work(saved), False: Work(context.elements(tensor) * tensor.dtype.size)}
        early.update(reads if context.choose(f"read {tensor.name} early", options) else ())
    if not early:
        return statements
    return order_statements(extract(statements, early.__contains__, context), context, scalars_first=True)
