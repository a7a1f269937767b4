"""Prints a kernel as TileLang, from the view of one thread."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from dslc.backends.base import Source
from dslc.backends.outlining import Unrolled, routines_of, rows_in
from dslc.backends.tilelang.allocations import in_few_lines
from dslc.backends.tilelang.body import Body
from dslc.backends.tilelang.collectives import Collectives
from dslc.backends.tilelang.heading import (
    SPARING_REGISTERS,
    compile_flags,
    element_type,
    factory,
    may_alias,
    preludes,
    with_kernel,
)
from dslc.backends.tilelang.macros import own_macros, shared_macros, stands_alone
from dslc.backends.tilelang.memory import (
    print_load,
    print_prefetch,
    print_receive,
    print_ticket,
    print_wait,
    print_write,
)
from dslc.backends.tilelang.names import Names
from dslc.backends.tilelang.rows import print_row
from dslc.backends.tilelang.source import with_library
from dslc.backends.tilelang.swaps import print_pick, print_repeat, print_swap
from dslc.backends.tilelang.tiles import Tile, lanes_of, layout, weighted_sum
from dslc.backends.wrapping import INDENT, wrap
from dslc.dtypes import I32
from dslc.program.depth import deep_recursion
from dslc.program.expr import Const, Expr, walk
from dslc.tile import ir, walking


@lru_cache(maxsize=32)  # a kernel is printed for its key in the cache, and then to compile it
@deep_recursion()
def print_kernel(kernel: ir.Kernel) -> Source:
    """The function's first parameter is the number of blocks; the kernel's own follow."""
    shared, printer = shared_macros(routines_of(kernel)), _Printer(kernel)
    source = with_library(printer.definition(shared), macros=shared)
    return replace(source, nested=tuple(text for routine, text in printer.own.items() if stands_alone(routine)))


def _spent_loads(kernel: ir.Kernel) -> set[Expr]:
    """Those that only start a value of the loop beside them, which can therefore take their registers.

    Not those of single narrow elements, which CUDA would then pack and unpack in every pass.
    """
    steps = list(walking.instructions(kernel.body))
    uses = Counter(node for step in steps for operand in walking.operands(step) for node in walk(operand))
    spent = set()
    for body in [kernel.body, *(step.body for step in steps if isinstance(step, ir.Loop | ir.If))]:
        own = (step for step in body if isinstance(step, ir.Load))
        whole = (load.result for load in own if load.result.dtype.size * load.access.width >= I32.size)
        loads: dict[Expr, object] = {result: result.axes for result in whole}
        carried = (each for step in body if isinstance(step, ir.Loop) for each in step.carried)
        spent |= {each.initial for each in carried if loads.get(each.initial) == each.value.axes}
    return {load for load in spent if uses[load] == 1}


def _as_memory(names: Sequence[str]) -> str:
    listed = ", ".join(names)
    return f"{listed} = _memory({listed})" if len(names) == 1 else f"{listed} = map(_memory, ({listed}))"


class _Printer:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.kernel = kernel
        self.names = Names(kernel)
        self.blocks = self.names.fresh("blocks")
        self.thread = ir.Value(I32, self.names.fresh("thread"))
        self.buffers = [parameter for parameter in kernel.parameters if isinstance(parameter, ir.Buffer)]
        self.body = Body(kernel, self.names, depth=3)
        self.used = walking.values_in(kernel.body)
        loops = (step for step in walking.instructions(kernel.body) if isinstance(step, ir.Loop))
        self.carried = {value for loop in loops for value in walking.results(loop)}
        self.spent = _spent_loads(kernel)
        self.collectives = Collectives(self.body)
        self.own = own_macros(kernel, self.names)
        scalars = [parameter.value for parameter in kernel.parameters if isinstance(parameter, ir.Scalar)]
        for value in (*scalars, kernel.block, self.thread):
            self.body.tiles[value] = Tile(self.names.of(value.name))

    def definition(self, shared: list[str]) -> str:
        if self.kernel.cluster > 1:
            self.in_cluster(self.kernel.body)
        else:
            self.instructions(self.kernel.body)
        macros, own = self.collectives.macros(), list(self.own.values())
        prelude = preludes(self.kernel, "\n".join([*shared, *macros, *own, *self.body.lines]))
        lines = [
            *(text for line in self.entry(prelude) for text in wrap(line, INDENT * 2)),
            *(INDENT * 3 + line for line in self.prologue()),
            *self.body.lines,
        ]
        return "\n\n\n".join([*macros, factory(self.kernel, (), self.blocks, self.names, lines, setup=own)])

    def in_cluster(self, body: tuple[ir.Instruction, ...]) -> None:
        """The other blocks must have started before the first meeting. What comes before it need not wait for that."""

        def meets(step: ir.Instruction) -> bool:
            return isinstance(step, ir.Barrier) or (isinstance(step, ir.TileReduce) and self.collectives.leaves(step))

        first = next((at for at, step in enumerate(body) if any(map(meets, walking.instructions((step,))))), len(body))
        self.body.line('_cluster("open")')
        self.instructions(body[:first])
        if first < len(body) and isinstance(meeting := body[first], ir.TileReduce):
            self.collectives.reduce(meeting, before_leaving='_cluster("ready")')
            first += 1
        else:
            self.body.line('_cluster("ready")')
        self.instructions(body[first:])

    def entry(self, prelude: list[str]) -> list[str]:
        flags = ", ".join(f'"{flag}"' for flag in compile_flags(self.kernel))
        lines = ["T.annotate_pass_configs(_known(_PASSES))", f"T.annotate_compile_flags([{flags}])"]
        names = [self.names.of(buffer.name) for buffer in self.buffers]
        lines += in_few_lines(names, _as_memory, INDENT * 2)
        launch = [self.blocks, f"threads={self.kernel.threads}"]
        if self.kernel.cluster > 1:
            launch += [f"cluster_dims={self.kernel.cluster}", *prelude]
            return [*lines, f"with T.Kernel({', '.join(launch)}):"]
        return [*lines, with_kernel(self.kernel, self.names, [*launch, *prelude])]

    def prologue(self) -> list[str]:
        lines = [SPARING_REGISTERS]
        if written := [self.names.of(buffer.name) for buffer in self.buffers if buffer.written]:
            lines += may_alias(written)
        first = len(lines)
        for buffer in self.kernel.shared:
            lines.append(f"{self.names.of(buffer.name)} = _shared(({buffer.size},), {element_type(buffer)})")
        lines += self.collectives.allocations()
        for axis in self.kernel.axes:
            if axis in self.body.positioned:
                lines += self.positions(axis)
        if (blocks := self.kernel.cluster) > 1:
            thread = f"T.get_block_binding() % {blocks} * {self.kernel.threads} + T.get_thread_binding()"
            lines.insert(first, f"{self.thread.name} = {thread}")
            if self.kernel.block in self.used:
                lines.insert(first, f"{self.names.of(self.kernel.block.name)} = T.get_block_binding() // {blocks}")
        elif re.search(rf"\b{self.thread.name}\b", re.sub("#.*", "", "\n".join([*lines, *self.body.lines]))):
            lines.insert(first, f"{self.thread.name} = T.get_thread_binding()")
        return lines

    def positions(self, axis: ir.Axis) -> list[str]:
        """The positions of the axis that this thread holds."""
        name, i = self.body.position(axis).name, self.names.counter(0)
        rank = self.thread.name + f" // {axis.stride}" * (axis.stride > 1)
        rank += f" % {axis.threads}" * (axis.stride * axis.threads < self.kernel.all_threads)
        is_split = axis.registers > 1 and axis.vector > 1
        terms = [
            (axis.registers, axis.threads * axis.vector, f"({i} // {axis.vector})" if is_split else i),
            (axis.threads, axis.vector, rank if rank.isidentifier() or axis.vector == 1 else f"({rank})"),
            (axis.vector, 1, f"{i} % {axis.vector}" if is_split else i),
        ]
        is_array = self.body.position(axis).is_array
        terms = terms if is_array else terms[1:2]
        position = weighted_sum((weight, text) for extent, weight, text in terms if extent > 1)
        if not is_array:
            return [f"{name} = _variable({position})"]
        allocation = f"{name} = T.alloc_local(({axis.held},), T.int32)"
        return [allocation, f"for {i} in T.unroll({axis.held}):", f"    {name}[{i}] = {position}"]

    def instructions(self, instructions: tuple[ir.Instruction, ...]) -> None:
        rows = {step: row for row in rows_in(instructions) for step in row.steps}
        columns: dict[str, str] = {}
        for instruction in instructions:
            if not (row := rows and rows.get(instruction)):
                self.instruction(instruction)
            elif instruction == row.last:
                print_row(self.body, row, columns)

    def instruction(self, instruction: ir.Instruction) -> None:
        match instruction:
            case ir.Comment(text):
                self.body.comment(text)
            case ir.Let(result, ir.Position(axis, dtype)) if dtype == I32 and result.axes == (axis,):
                self.body.positioned.add(axis)
                self.body.tiles[result] = self.body.position(axis)
            case ir.Let(result, value):
                self.body.define(result, value, self.body.needed(result))
            case ir.Load():
                print_load(self.body, instruction)
            case ir.Prefetch():
                print_prefetch(self.body, instruction)
            case ir.Store() | ir.Atomic():
                print_write(self.body, instruction, self.thread)
            case ir.Ticket():
                print_ticket(self.body, instruction, self.thread)
            case ir.Receive():
                print_receive(self.body, instruction)
            case ir.Wait():
                print_wait(self.body, instruction)
            case ir.TileReduce():
                self.collectives.reduce(instruction)
            case ir.TileScan():
                self.collectives.scan(instruction)
            case ir.Swap():
                print_swap(self.body, self.collectives, instruction)
            case ir.Pick():
                print_pick(self.body, instruction)
            case ir.Repeat():
                print_repeat(self.body, instruction)
            case ir.Unpack():
                self.unpack(instruction)
            case ir.Pack(result, values):
                values = tuple(map(self.body.prepared, values))
                for lane, value in zip(lanes_of(self.body.declare(result)), values, strict=True):
                    self.body.assign(lane, value)
            case ir.Loop():
                self.loop(instruction)
            case ir.If():
                self.branch(instruction)
            case ir.Barrier():
                self.body.line('_cluster("sync")' if self.kernel.cluster > 1 else "T.sync_threads()")
            case ir.Histogram():
                raise TypeError("the TileLang backend counts with shared atomics, and has no Histogram")

    def unpack(self, unpack: ir.Unpack) -> None:
        """The parts are read in place, but for those of a value that a loop overwrites."""
        body, value = self.body, unpack.value
        value = body.temporary(value.name, value) if value in self.carried else value
        body.tiles |= zip(unpack.results, lanes_of(body.array_of(value, layout(value.axes), value.name)), strict=True)

    def branch(self, branch: ir.If) -> None:
        condition = self.body.show(self.body.prepared(branch.condition))
        for merged in branch.merged:
            self.body.declare(merged.value)
        for header, (arm, ends) in zip((f"if {condition}:", "else:"), branch.arms, strict=True):
            if arm or ends or header != "else:":
                with self.body.block(header):
                    self.instructions(arm)
                    for end in ends:
                        self.body.assign(self.body.tiles[end.result], end.value)

    def loop(self, loop: ir.Loop) -> None:
        body = self.body
        for carried in loop.carried:
            if carried.initial in self.spent:
                body.tiles[carried.value] = body.tiles[carried.initial]
            else:
                body.define(carried.value, carried.initial)
        stop, step = body.prepared(loop.stop), body.prepared(loop.step)
        is_counted = isinstance(step, Const) and step.dtype == I32  # TileLang would narrow an i64 counter
        if is_counted:
            counter = body.tiles[loop.counter] = Tile(self.names.of(loop.counter.name))
            bounds = [body.untyped(bound) for bound in (body.prepared(loop.start), stop, step)]
            serial = f"T.serial({', '.join(bounds).removesuffix(', 1')})"
            header = f"for {counter.name} in {f'T.unroll({loop.passes})' if isinstance(loop, Unrolled) else serial}:"
        else:
            counter = body.define(loop.counter, loop.start)
            header = f"while {counter.name} < {body.show(stop)}:"
        with body.block(header):
            self.instructions(loop.body)
            self.update(loop.carried)
            if not is_counted:
                body.line(f"{counter.name} += {body.show(step)}")

    def update(self, all_carried: tuple[ir.Carried, ...]) -> None:
        """Updates in order, so whatever reads an earlier one's old value is computed first."""
        updates = {}
        for carried in all_carried:
            update = self.body.prepared(carried.update)
            if any(node in updates for node in walk(update)):
                update = self.body.temporary(f"{carried.value.name}_next", update)
            updates[carried.value] = update
        for value, update in updates.items():
            if update != value:
                self.body.assign(self.body.tiles[value], update)
