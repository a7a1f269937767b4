"""The links of a chain become one kernel, in which a ticket tells each block what to do.

Tickets go round in steps. A step has a row's worth of blocks for each link in turn, and later links lag, so that their
blocks belong to earlier rows. Each row has one counter of its finished blocks, and a block waits until that has all
blocks of the earlier links. Those have earlier tickets, so they are running or done, and the chain cannot deadlock.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from dslc.dtypes import I32, I64
from dslc.lower.arithmetic import convert, index_op
from dslc.lower.builder import Builder
from dslc.lower.expressions import Lowering
from dslc.lower.hints import loads_first, with_last_uses
from dslc.lower.launch import finish_launch, lower_block
from dslc.lower.loops import type_of
from dslc.lower.mail import posting_links, with_mail
from dslc.lower.names import Names
from dslc.lower.pipeline import Launch
from dslc.plan.context import Context
from dslc.plan.cost.cards import LINE, WARP
from dslc.plan.ir import Link, Plan, Stage
from dslc.program.build import all_of, ceil_div, const, op, product
from dslc.program.expr import TRUE, Const, Expr, Index, Tensor
from dslc.tile import ir
from dslc.tile.ir import Body

_SPACING = LINE // I32.size  # each counter has a cache line to itself; the first one gives out the tickets
_ZEROING_THREADS = 128


@dataclass(frozen=True)
class _Role:
    """What the blocks of one link do."""

    link: Link
    lag: int
    bands: list[Expr]  # how many values of each of the rows' indices one row has, at least one
    body: Body
    block: ir.Value  # numbers the blocks that share their values of the rows' indices
    values: list[ir.Value]  # of those indices
    blocks: Expr  # that share them, which may be none
    share: Expr  # tickets for each row, at least one
    posts: bool = False  # its results go by mail, so its count is only a hint that they are there


def lower_chain(
    stages: Sequence[Stage], plan: Plan, name: str, faults: dict[str, int], scratch: Context
) -> tuple[list[Tensor], Launch, Launch]:
    """Gives the counters and mailboxes, named in `scratch`, which each call has to itself; their zeroing; the chain."""
    builder = Builder(stages[0], plan.context, faults)
    name, block = builder.names.new(name), builder.value("block", I32)
    roles = [_role(Lowering(own, plan.sources)) for own in builder.for_stages(stages)]
    posting = posting_links(stages, plan)
    posted = (store.tensor for stage in posting for store in stage.group.statements)
    boxes = {each: scratch.temporary(f"{each.name}_mail", I64, each.shape) for each in posted}
    buffers = {each: _buffer_of(box, builder.names.new(f"{box.name}_ptr")) for each, box in boxes.items()}
    builder.parameters |= {boxes[each]: buffer for each, buffer in buffers.items()}
    bodies = [with_mail(role.body, stage, buffers, builder) for role, stage in zip(roles, stages, strict=True)]
    bodies = with_last_uses(bodies, [role.link.streams for role in roles])
    roles = [
        replace(role, body=body, posts=role.link.number < len(posting))
        for role, body in zip(roles, bodies, strict=True)
    ]
    chain = _Chain(builder, roles, scratch)
    launch = finish_launch(name, stages, builder, block, chain.body(), chain.tickets)
    return [chain.counters, *boxes.values()], _zeroing(f"{name}_reset", chain.counters, boxes.values()), launch


def _role(lowering: Lowering) -> _Role:
    builder, link = lowering.builder, lowering.stage.group.link
    assert link
    block = builder.value("block", I32)
    values = [builder.value(index.name, type_of(lowering, index)) for index in link.indices]
    body, blocks = lower_block(lowering, block, dict(zip(link.indices, values, strict=True)))
    bands = [_band(index, divisor) for index, divisor in link.rows]
    share = product([_at_least(blocks, 1, lowering.context), *bands])
    return _Role(link, lowering.stage.lag, bands, body, block, values, blocks, share)


def _band(index: Index, divisor: Expr) -> Expr:
    """A divisor of 0 or less puts no value of the index beyond the first row."""
    if isinstance(divisor, Const):
        return divisor
    return op("max", op("where", op("lt", 0, divisor), op("min", divisor, index.stop), index.stop), 1)


def _quotient_above(count: Expr, divisor: Expr) -> Expr:
    return op("floordiv", op("add", count, op("sub", divisor, 1)), divisor)


def _at_least(count: Expr, least: int, context: Context) -> Expr:
    return count if context.facts.at_most(least, count) else op("max", count, least)


class _Chain:
    def __init__(self, builder: Builder, roles: Sequence[_Role], scratch: Context) -> None:
        self._builder, self._roles, context = builder, roles, builder.context
        normal = context.substitution({})
        self._extents = [  # of the rows, along each of their indices
            _at_least(
                _largest([normal(_quotient_above(r.link.indices[at].stop, r.bands[at])) for r in roles]), 0, context
            )
            for at in range(len(roles[0].bands))
        ]
        self._rows = product(self._extents)
        self._starts: list[Expr] = [const(0)]  # of each link within a step, which is also the count that it waits for
        self._shifts: list[Expr] = []  # each link's tickets that come before its first block
        late: Expr = const(0)  # the most steps by which a block of the links so far comes after its row's
        for role in roles:
            self._starts.append(normal(op("add", self._starts[-1], role.share)))
            self._shifts.append(normal(op("add", op("mul", late, role.share), role.lag)))
            if role.lag:
                late = op("add", late, _quotient_above(const(role.lag), role.share))
        self.tickets = op("where", op("lt", 0, self._rows), op("mul", op("add", self._rows, late), self._starts[-1]), 0)
        self.counters = scratch.temporary("counters", I32, [op("add", self._rows, 1), const(_SPACING)])
        self._buffer = builder.parameters[self.counters] = _buffer_of(self.counters, builder.names.new("counters_ptr"))
        self._poller = ir.Position(builder.axis("poll", threads=builder.stage.threads))

    def body(self) -> Body:
        builder = self._builder
        ticket, period = builder.value("ticket", I32), builder.from_host("period", self._starts[-1])
        step = builder.labelled("step", op("floordiv", ticket, period))
        place = builder.labelled("place", op("mod", ticket, period))
        # One after the other, since Python limits how deeply the printed branches can nest.
        arms = [each for role in self._roles for each in self._arm(role, step, place)]
        return ir.Ticket(ticket, ir.Access(self._buffer, const(0, I32))), *arms

    def _start(self, number: int) -> Expr:
        return self._builder.from_host(f"start{number}", self._starts[number])

    def _arm(self, role: _Role, step: Expr, place: Expr) -> Body:
        builder, number = self._builder, role.link.number
        share, rows = builder.from_host(f"share{number}", role.share), builder.from_host("rows", self._rows)
        serial, row, within = (builder.value(name, I32) for name in ("serial", "row", "within"))
        passed = index_op("add", index_op("mul", step, share), index_op("sub", place, self._start(number)))
        lets, exists = self._coordinates(role, row, within)
        wait = (self._wait(role, row),) if number else ()
        earlier = [step for each in self._roles[:number] for step in each.body]
        work = loads_first(role.body, wait, earlier)
        # A ticket without work still counts, in its turn, so that all rows count alike.
        signal = (ir.Barrier(), ir.Atomic(self._counter(row), const(1, I32), "add", releases=not role.posts))
        is_awaited = role is not self._roles[-1] or role.link.looks_back
        body = (
            ir.Let(row, op("floordiv", serial, share)),
            ir.Let(within, op("mod", serial, share)),
            *lets,
            *(work if exists == TRUE else [ir.If(exists, work, wait * is_awaited)]),
            *(signal * is_awaited),
        )
        tests = [op("ge", place, self._start(number))] if number else []
        tests += [op("lt", place, self._start(number + 1))] if role is not self._roles[-1] else []
        tests += [op("ge", serial, 0), op("lt", serial, index_op("mul", rows, share))]
        return (
            ir.Let(serial, index_op("sub", passed, builder.from_host(f"shift{number}", self._shifts[number]))),
            ir.If(all_of(tests), body),
        )

    def _coordinates(self, role: _Role, row: Expr, within: Expr) -> tuple[list[ir.Let], Expr]:
        """Defines the role's values, and tells whether there is a block with those."""
        builder, context = self._builder, self._builder.context
        if role.link.backward:
            row = index_op("sub", index_op("sub", builder.from_host("rows", self._rows), 1), row)
        lets, tests = [], []
        for at in reversed(range(len(role.values))):
            index, value, is_banded = role.link.indices[at], role.values[at], role.bands[at] != const(1)
            own = row
            if at:
                extent = builder.from_host(f"{index.name}_rows", _at_least(self._extents[at], 1, context))
                row, own = op("floordiv", row, extent), op("mod", row, extent)
            if is_banded:
                band = builder.from_host(f"{index.name}_band", role.bands[at])
                own = index_op("add", index_op("mul", own, band), op("mod", within, band))
                within = op("floordiv", within, band)
            lets.append(ir.Let(value, convert(own, value.dtype)))
            if is_banded or self._extents[at] != index.stop:
                stop = builder.from_host(f"{index.name}_stop", _at_least(index.stop, 0, context))
                tests.append(op("lt", own, stop))
        if not context.facts.at_most(1, role.blocks):
            tests.append(op("lt", 0, builder.from_host("blocks", role.blocks)))
        return [*lets, ir.Let(role.block, within)], all_of(tests)

    def _wait(self, role: _Role, row: Expr) -> ir.Wait:
        """To look back, a warp polls the nearest rows. Once this link has finished a row, all before it are ready."""
        number, back = role.link.number, self._poller
        if not role.link.looks_back:
            return ir.Wait(replace(self._counter(row), mask=op("eq", back, 0)), self._start(number))
        least = op("where", op("lt", back, WARP - 1), self._start(number), self._start(number + 1))
        mask = op("and", op("lt", back, WARP), op("le", back, row))
        return ir.Wait(replace(self._counter(index_op("sub", row, back)), mask=mask), least)

    def _counter(self, row: Expr) -> ir.Access:
        return ir.Access(self._buffer, _offset(index_op("add", row, 1)))


def _largest(counts: Sequence[Expr]) -> Expr:
    return reduce(lambda a, b: op("max", a, b), dict.fromkeys(counts))


def _offset(counter: Expr) -> Expr:
    return index_op("mul", convert(counter, I64), _SPACING)


def _buffer_of(tensor: Tensor, name: str) -> ir.Buffer:
    return ir.Buffer(name, tensor.dtype, tensor.dtype.size, written=True)


def _zeroing(name: str, counters: Tensor, mailboxes: Iterable[Tensor]) -> Launch:
    counts = {counters: counters.shape[0]} | {box: product(box.shape) for box in mailboxes}
    axis, block, names = ir.Axis("place_axis", threads=_ZEROING_THREADS), ir.Value(I32, "block"), Names(frozenset())
    place = ir.Value(I64, "place", (axis,))
    buffers = [_buffer_of(tensor, names.new(f"{tensor.name}_ptr")) for tensor in counts]
    sizes = [ir.Value(I64, names.new(f"{tensor.name}_count")) for tensor in counts]
    first = index_op("mul", convert(block, I64), axis.size)
    body: list[ir.Instruction] = [ir.Let(place, index_op("add", first, ir.Position(axis, I64)))]
    for tensor, buffer, size in zip(counts, buffers, sizes, strict=True):
        offset = _offset(place) if tensor == counters else place
        body.append(ir.Store(ir.Access(buffer, offset, op("lt", place, size)), const(0, tensor.dtype)))
    summary = "Zeroes the counters and mailboxes of the next launch."
    parameters: tuple[ir.Buffer | ir.Scalar, ...] = (*buffers, *map(ir.Scalar, sizes))
    kernel = ir.Kernel(name, parameters, (), (axis,), axis.size, block, tuple(body), summary=summary)
    return Launch(kernel, ceil_div(_largest([*counts.values()]), axis.size), (*counts, *counts.values()))
