"""Tells a user what a plan does and what it costs."""

import math
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence

from dslc.dtypes import Number
from dslc.plan.analysis.accesses import accesses, least_bytes
from dslc.plan.cost.chains import launch_counts, start_microseconds
from dslc.plan.cost.forecast import estimate_for
from dslc.plan.cost.strides import Estimate
from dslc.plan.cost.timing import limits, lost_rereads, memory_bytes, microseconds
from dslc.plan.ir import Plan, Stage, Tile
from dslc.program.build import const, unnamed
from dslc.program.depth import deep_recursion
from dslc.program.expr import Index, Named, Read, Reduce, Tensor, walk
from dslc.program.ir import Program, nodes_in, reads_in
from dslc.program.products import matrix_products
from dslc.program.recurrences import state_name
from dslc.program.signature import LEADING
from dslc.program.text import show, show_tensor

Values = Mapping[str, Number]
_NOTABLE = 0.01  # the share of a launch's reads from which a second read is worth a line
_WIDEST_LIST = 100  # columns


@deep_recursion()
def fewest_bytes(program: Program, values: Values) -> int:
    """The bytes that any implementation moves: what is read of each argument once, and what is written once."""
    estimate = estimate_for(program, values)
    updates = [store for store in program.statements if store.tensor.role == "inout"]
    read, _ = least_bytes(program.statements, estimate, temporaries=False)
    _, updated = least_bytes(updates, estimate, temporaries=False)
    return read + updated + sum(_bytes_of(tensor, estimate) for tensor in program.outputs)


@deep_recursion()
def predicted_microseconds(plan: Plan, values: Values) -> float:
    """For one call's own sizes, whereas `Plan.microseconds` is for its whole class."""
    return sum(_LaunchCost(stages, plan, values).microseconds for stages in plan.launches)


def temporaries(plan: Plan) -> list[Tensor]:
    """The temporaries that reach memory. One that is read only over an empty range may have no store."""
    used = (t for stage in plan.stages for t, _ in accesses(stage.group.statements) if t not in stage.shared)
    return list(dict.fromkeys(plan.context.storage(tensor) for tensor in used if tensor.role == "temporary"))


class _LaunchCost:
    def __init__(self, stages: Sequence[Stage], plan: Plan, values: Values) -> None:
        target, estimate = plan.context.target, estimate_for(plan.context.program, values)
        card, constants = target.card, target.constants
        self.statements = [store for stage in stages for store in stage.group.statements]
        self.shared = {tensor for stage in stages for tensor in stage.shared}
        countings = [stage.forecast.counting(values) for stage in stages]
        self.rereads = [reread for counting in countings for reread in counting.rereads]
        links = [counting.counts for counting in countings]
        is_chain = bool(stages[0].group.link)
        parts = [launch_counts(stages, links, estimate, target)] if is_chain else links
        work = [microseconds(counts, card, constants) - constants.launch for counts in parts]
        # Companions run at the same time, and hinder each other a little.
        self.microseconds = constants.launch + math.hypot(*work) + is_chain * start_microseconds(links, target)
        times = {"the launch itself": constants.launch, **limits(parts[work.index(max(work))], card, constants)}
        self.bound = max(times, key=times.__getitem__)
        read = sum(memory_bytes(counts, card, constants) - counts.written for counts in parts)
        self.cached = sum(counts.reread - lost_rereads(counts, card, constants) for counts in parts)
        least_read, least_written = least_bytes(self.statements, estimate, temporaries=True, without=self.shared)
        self.read, self.written = max(read, least_read), max(sum(each.written for each in parts), least_written)


@deep_recursion()
def explain(plan: Plan, values: Values) -> str:
    program, count = plan.context.program, len(plan.launches)
    estimate, costs = estimate_for(program, values), [_LaunchCost(stages, plan, values) for stages in plan.launches]
    sizes = ", ".join(f"{size.name}={values[size.name]}" for size in program.sizes)
    heading = f"{program.name} on {plan.context.target.card.arch}{f' for {sizes}' if sizes else ''}"
    lines = [f"{heading}: {count} launch{'' if count == 1 else 'es'}"]
    for number, (stages, cost) in enumerate(zip(plan.launches, costs, strict=True), 1):
        own = [line for at, stage in enumerate(stages, 1) for line in _part(stage, plan, at, len(stages))]
        own += [*_traffic(cost), *_read_before(plan, number, cost, estimate)]
        own.append(f"predicted time: {cost.microseconds:,.1f} us, bound by {cost.bound}")
        lines += ["", f"launch {number}", *(f"  {line}" for line in own)]
    moved = sum(cost.read + cost.written for cost in costs)
    # A plan that drops reads which the source asks for shows that fewer bytes will do.
    least = min(fewest_bytes(program, values), moved)
    stored = _temporaries(plan, estimate) or ["none"]
    lines += ["", ("\n  " if len(stored) > 1 else " ").join(["temporaries in memory:", *stored])]
    lines.append(f"bytes moved: {_size(moved)}; the least possible is {_size(least)}")
    lines.append(f"predicted time: {sum(cost.microseconds for cost in costs):,.1f} us")
    return "\n".join([*lines, *(f"\n{warning}" for warning in matrix_products(program, estimate))])


def _part(stage: Stage, plan: Plan, number: int, count: int) -> list[str]:
    if count == 1:
        return _stage(stage, plan)
    title = f"part {number} of {count}, with blocks of its own"
    if link := stage.group.link:
        rows = ", ".join(index.name + f" // {show(band)}" * (band != const(1)) for index, band in link.rows)
        title = f"link {number} of {count} in a chain by {rows}" + f", {stage.lag} blocks behind" * bool(stage.lag)
    return [title, *(f"  {line}" for line in _stage(stage, plan))]


def _stage(stage: Stage, plan: Plan) -> list[str]:
    statements = stage.group.statements
    nodes = nodes_in(*statements)
    fused = [plan.sources[node.name] for node in nodes if isinstance(node, Named) and node.name in plan.sources]
    written = {store.text: store.span.line for store in plan.context.program.statements}
    texts = sorted(
        [*fused, *(statement.text for statement in statements)], key=lambda text: written.get(text, math.inf)
    )
    lines = [f"| {text}" for text in dict.fromkeys(" ".join(text.split()) for text in texts)]
    if stage.group.reason and stage.joins is None and not (stage.group.link and stage.group.link.number):
        lines.append(f"not fused with an earlier launch: {stage.group.reason}")
    reduced = {axis for node in nodes if isinstance(node, Reduce) for axis in node.axes}
    lines.append(f"{stage.threads} threads per block" + f", in clusters of {stage.cluster}" * (stage.cluster > 1))
    lines += [_axis(index, tile, index in stage.group.grid, index in reduced) for index, tile in stage.tiles.items()]
    lines += ["loops start each pass's loads in the pass before"] * stage.loads_ahead
    lines += ["loops prefetch the loads of later passes"] * stage.prefetches.in_loops
    lines += [
        *(f"each block turns its tile of `{tensor.name}` in shared memory" for tensor in stage.turns),
        *(f"each block prefetches a part of `{tensor.name}` for later blocks" for tensor in stage.prefetches.sweeps),
        *(f"{count} neighbouring values of {name} share their work" for name, count in stage.schedule.copies or ()),
        *(f"each block counts `{tensor.name}` in a table of its own" for tensor in stage.private),
        *(f"each block keeps its part of `{tensor.name}` in shared memory" for tensor in stage.shared),
    ]
    return lines


def _axis(index: Index, tile: Tile, in_grid: bool, reduced: bool) -> str:
    place = "held in one tile" if tile.resident else "across blocks" if in_grid else "in a loop"
    shape = f"tile {tile.size} = {tile.registers} registers x {tile.threads} threads x vector {tile.vector}"
    values = "`...`" if index.stop == LEADING else f"{show(index.start)}..{show(index.stop)}"
    if any(isinstance(node, Read) and node.tensor.role == "temporary" for node in walk(index.start, index.stop)):
        values = "a range that an earlier step works out"
    return f"{index.name} in {values}: {'reduced, ' * reduced}{place}, {shape}"


def _traffic(cost: _LaunchCost) -> list[str]:
    statements, lines = cost.statements, []
    for verb, places, size in (("reads", reads_in(*statements), cost.read), ("writes", statements, cost.written)):
        names = ", ".join(dict.fromkeys(place.tensor.name for place in places if place.tensor not in cost.shared))
        lines += _wrapped(f"{verb} {names}:", _size(size)) if names else []
    again: Counter[tuple[int, str]] = Counter()
    for stream, size in cost.rereads:
        again[stream.line, stream.tensor.name] += round(size)
    notable = sorted(place for place, size in again.items() if size > _NOTABLE * cost.read)
    lines += [f"line {line} reads `{name}` again: {_size(again[line, name])}" for line, name in notable]
    if notable and cost.cached > _NOTABLE * cost.read:
        lines.append(f"the cache serves {_size(cost.cached)} of that, which is not counted")
    return lines


def _wrapped(listed: str, size: str) -> list[str]:
    """No name is cut, and the size stays beside the last one."""
    *lines, last = textwrap.wrap(listed, _WIDEST_LIST, subsequent_indent="  ", break_long_words=False)
    return [*lines, f"{last} {size}"]


def _read_before(plan: Plan, number: int, cost: _LaunchCost, estimate: Estimate) -> list[str]:
    """The large inputs of a launch that an earlier one has read."""

    def lines_of(stages: Sequence[Stage]) -> dict[Tensor, int]:
        reads = [(read, store) for stage in stages for store in stage.group.statements for read in reads_in(store)]
        return {plan.context.storage(read.tensor): (read.span or store.span).line for read, store in reversed(reads)}

    earlier = {tensor: at for at, stages in enumerate(plan.launches[: number - 1], 1) for tensor in lines_of(stages)}
    return [
        f"line {line} reads `{tensor.name}` again, after launch {earlier[tensor]}"
        for tensor, line in sorted(lines_of(plan.launches[number - 1]).items(), key=lambda pair: pair[1])
        if tensor in earlier and _bytes_of(tensor, estimate) > _NOTABLE * cost.read
    ]


def _temporaries(plan: Plan, estimate: Estimate) -> Sequence[str]:
    stores = [store for stage in plan.stages for store in stage.group.statements]
    lines = {plan.context.storage(store.tensor): store.span.line for store in stores}
    stored = (tensor for tensor in temporaries(plan) if tensor in lines)
    states = _states(plan)
    return [
        f"{show_tensor(t)} ({_size(_bytes_of(t, estimate))}, {states.get(t, '')}from line {lines[t]})" for t in stored
    ]


def _states(plan: Plan) -> dict[Tensor, str]:
    """Says which temporaries hold the state of a `for` loop. They keep their names, since schedules pin those."""
    stores = (store for stage in plan.stages for store in stage.group.statements)
    return {store.tensor: f"the loop's `{name}`, " for store in stores if (name := state_name(unnamed(store.value)))}


def _bytes_of(tensor: Tensor, estimate: Estimate) -> int:
    return math.prod(map(estimate, tensor.shape)) * tensor.dtype.size


def _size(count: float) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"
