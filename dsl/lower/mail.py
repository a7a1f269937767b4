"""Lets the first links of a chain hand over their few results without a fence, which would keep each block waiting.

Each such result also goes to a mailbox: a zeroed i64 that takes its 32 bits and a mark in one atomic. Later links read
the mailbox until it is marked. They read only their own row and earlier ones, whose writers have earlier tickets.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from dslc.dtypes import I32, I64
from dslc.lower.arithmetic import convert
from dslc.lower.builder import Builder
from dslc.plan.analysis.footprint import covers, is_injective
from dslc.plan.ir import Plan, Stage
from dslc.program.build import bits_of, from_bits, op
from dslc.program.expr import Tensor
from dslc.program.ir import Statement, reads_in
from dslc.tile import ir
from dslc.tile.ir import Body
from dslc.tile.walking import with_steps_replaced

_MOST_POSTED = 128  # elements of one tensor, by one block; more would make the mailboxes slow to clear
_MOST_TENSORS = 2  # of one link; a reader fetches one after the other, and more would outlast the fence
_MARK = 1 << 32


def posting_links(stages: Sequence[Stage], plan: Plan) -> Sequence[Stage]:
    """The links that need no fence. None follows one that does, since a link passes on the order that it has seen."""
    context = plan.context
    stores = Counter(context.storage(store.tensor) for stage in plan.stages for store in stage.group.statements)

    def can_post(store: Statement, stage: Stage) -> bool:
        tensor = store.tensor
        is_plain = tensor.role == "temporary" and tensor.dtype.size == I32.size and stores[tensor] == 1
        is_whole = tensor in context.partial or (covers([store], context.facts) and is_injective(store, context.facts))
        inner = [axis for axis in store.axes if axis not in stage.group.grid]
        points = context.points(inner) * math.prod(stage.tiles[axis].size for axis in stage.group.grid)
        return is_plain and is_whole and not store.accumulate and points <= _MOST_POSTED

    for number, stage in enumerate(stages[:-1]):
        statements = stage.group.statements
        overwritten = {context.storage(s.tensor) for later in stages[number + 1 :] for s in later.group.statements}
        is_read_first = any(context.storage(read.tensor) in overwritten for read in reads_in(*statements))
        if is_read_first or len(statements) > _MOST_TENSORS or not all(can_post(store, stage) for store in statements):
            return stages[:number]
    return stages[:-1]


def with_mail(body: Body, stage: Stage, boxes: Mapping[Tensor, ir.Buffer], builder: Builder) -> Body:
    """One link's body. It posts the tensors that it stores, and receives the others."""
    own = {store.tensor for store in stage.group.statements}
    posted = {builder.buffer(tensor): boxes[tensor] for tensor in boxes if tensor in own}
    received = {builder.buffer(tensor): boxes[tensor] for tensor in boxes if tensor not in own}

    def changed(step: ir.Instruction) -> list[ir.Instruction]:
        match step:
            case ir.Store(access, value) if box := posted.get(access.buffer):
                bits = op("and", convert(bits_of(value), I64), _MARK - 1)
                return [step, ir.Atomic(ir.Access(box, access.offset, access.mask), op("or", bits, _MARK), "add")]
            case ir.Load(result, access) if box := received.get(access.buffer):
                mail = builder.value(f"{result.name}_mail", I64, result.axes)
                receive = ir.Receive(mail, ir.Access(box, access.offset, access.mask))
                return [receive, ir.Let(result, from_bits(convert(mail, I32), result.dtype))]
        return [step]

    return with_steps_replaced(body, changed)
