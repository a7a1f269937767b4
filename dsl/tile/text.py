"""A tile kernel as text, for `--emit ir`."""

from collections.abc import Iterable

from dslc.program.expr import TRUE, Expr
from dslc.program.text import show
from dslc.tile import ir, walking


def show_kernel(kernel: ir.Kernel) -> str:
    parameters = [
        _typed(entry.value) if isinstance(entry, ir.Scalar) else f"{entry.name}: *{entry.dtype}"
        for entry in kernel.parameters
    ]
    lines = [
        f"axis {axis.name}: {axis.registers} registers x {axis.threads} threads x vector {axis.vector}"
        for axis in kernel.axes
    ]
    lines += [f"shared {buffer.name}: {buffer.dtype}[{buffer.size}]" for buffer in kernel.shared]
    heading = f"kernel {kernel.name}({', '.join(parameters)}) with {kernel.threads} threads"
    heading += f" in each of {kernel.cluster} blocks" * (kernel.cluster > 1)
    return "\n".join([heading, *_indented([*lines, *_block(kernel.body)])])


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _block(body: tuple[ir.Instruction, ...]) -> list[str]:
    return [line for instruction in body for line in _instruction(instruction)]


def _label(node: Expr) -> str | None:
    if isinstance(node, ir.Position):
        return f"positions({node.axis.name})"
    return node.name if isinstance(node, ir.Value) else None


def _show(*exprs: Expr) -> str:
    return ", ".join(show(expr, _label) for expr in exprs)


def _typed(value: ir.Value) -> str:
    axes = ", ".join(axis.name for axis in value.axes)
    return f"{value.name}: {value.dtype}{f'[{axes}]' if axes else ''}"


def _access(access: ir.Access) -> str:
    width = f" by {access.width} along {access.along.name}" if access.along else ""
    mask = "" if access.mask == TRUE else f" if {_show(access.mask)}"
    return f"{access.buffer.name}[{_show(access.offset)}]{width}{mask}{' for the last time' * access.last_use}"


def _instruction(step: ir.Instruction) -> list[str]:
    defined = ", ".join(map(_typed, walking.results(step)))
    match step:
        case ir.Comment():
            return [f"# {step.text}"]
        case ir.Let():
            return [f"{defined} = {_show(step.value)}"]
        case ir.Load():
            return [f"{defined} = load {_access(step.access)}{' or 0' * step.zeroed}"]
        case ir.Prefetch():
            return [f"prefetch {_access(step.access)}"]
        case ir.Store():
            return [f"store {_show(step.value)} to {_access(step.access)}"]
        case ir.Atomic():
            return [f"atomic {step.how} {_show(step.value)} to {_access(step.access)}{', releasing' * step.releases}"]
        case ir.Ticket():
            return [f"{defined} = ticket from {_access(step.access)}"]
        case ir.Receive():
            return [f"{defined} = receive {_access(step.access)}"]
        case ir.Wait():
            return [f"wait for {_show(step.least)} in {_access(step.access)}"]
        case ir.TileReduce() | ir.TileScan():
            if isinstance(step, ir.TileReduce):
                verb = "reduce in each thread" if step.each_thread else "reduce pairs of" if step.into else "reduce"
                verb = "reduce each vector of" if step.each_thread and step.into else verb
                verb = f"reduce {step.levels} levels of pairs of" if step.levels > 1 else verb
            else:
                verb = "scan in reverse" if step.reverse else "scan"
                verb += f" on from {_show(*step.before)} over" * bool(step.before)
            return [f"{defined} = {verb} {_show(*step.values)} along {step.axis.name} with {step.function.name}"]
        case ir.Swap():
            return [f"{defined} = swap {_show(step.value)} at distance {step.distance} along {step.axis.name}"]
        case ir.Pick():
            return [f"{defined} = pick {_show(step.value)} at position {step.position} of {step.axis.name}"]
        case ir.Repeat():
            return [f"{defined} = repeat {_show(step.value)} along {step.axis.name}"]
        case ir.Histogram():
            return [f"{defined} = histogram of {_show(step.bins)} if {_show(step.mask)}"]
        case ir.Unpack():
            return [f"{defined} = unpack {_show(step.value)}"]
        case ir.Pack():
            return [f"{defined} = pack {_show(*step.values)}"]
        case ir.Loop():
            updates = [f"carry {carried.value.name} = {_show(carried.update)}" for carried in step.carried]
            return [
                *(f"{_typed(carried.value)} = {_show(carried.initial)}" for carried in step.carried),
                f"for {step.counter.name} in range({_show(step.start, step.stop, step.step)}):",
                *_indented([*_block(step.body), *updates]),
            ]
        case ir.If():
            taken, other = (_indented(_block((*arm, *ends))) for arm, ends in step.arms)
            return [f"if {_show(step.condition)}:", *taken, *(["else:", *other] if other else [])]
        case ir.Barrier():
            return ["barrier"]
