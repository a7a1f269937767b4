"""Lets rows be written in the launch that reduces them, although sums over all rows stand in between.

A count of the labels that matter can come first. A loss that reads `logits[m, target[m]]` can come last, even if
the gradient replaces the logits, once those elements are saved.
"""

from collections import defaultdict

from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.rewrite.extract import can_stage, extract
from dslc.plan.rewrite.order import order_statements
from dslc.program.expr import Read, Reduce, Tensor
from dslc.program.ir import Statement, reads_in


def release_rows(statements: list[Statement], context: Context) -> list[Statement]:
    if early := _early_reads(statements, context):
        return order_statements(extract(statements, early.__contains__, context), context, scalars_first=True)
    if all(store.axes for store in statements):
        return statements
    ordered = order_statements(statements, context, scalars_first=True)
    differs = ordered != order_statements(statements, context)
    return ordered if differs and context.opts_in("scalars first", Work(), Work(context.launch_bytes)) else statements


def _early_reads(statements: list[Statement], context: Context) -> set[object]:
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
        again = context.elements(tensor) * tensor.dtype.size
        early.update(reads if context.opts_in(f"read {tensor.name} early", Work(saved), Work(again)) else ())
    return early
