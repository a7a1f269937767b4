"""Small launches that do not depend on each other share one kernel, in which each has blocks of its own."""

from collections.abc import Sequence
from dataclasses import replace

from dslc.plan.context import Context
from dslc.plan.cost.counts import Counts
from dslc.plan.cost.timing import microseconds
from dslc.plan.ir import Stage
from dslc.program.expr import Tensor
from dslc.program.ir import reads_in

_NOTABLE = 0.02  # the share of a plan's time that one launch less must save, since the kernel gets harder to read
_MOST_STAGES = 4  # of one kernel


def with_companions(stages: Sequence[Stage], counts: Sequence[Counts], context: Context) -> list[Stage]:
    """Each stage joins the earliest launch that it can."""
    if not context.target.fuse:
        return list(stages)
    card, constants, joined = context.target.card, context.target.constants, list(stages)

    def time(place: int, threads: int) -> float:
        return microseconds(replace(counts[place], threads=threads), card, constants)

    times = [time(place, stage.threads) for place, stage in enumerate(stages)]
    if constants.launch < _NOTABLE * sum(times):
        return joined

    def pays(places: Sequence[int]) -> bool:
        """All blocks have the threads of the widest, of which some then only repeat the others' work."""
        if len(places) > _MOST_STAGES or any(stages[place].group.link or stages[place].cluster > 1 for place in places):
            return False
        if sum(counts[place].shared_bytes for place in places) > card.shared_bytes / 2:
            return False
        threads = max(stages[place].threads for place in places)
        return sum(time(place, threads) - times[place] for place in places) < constants.launch / 2

    touched = [_reads_and_writes(stage, context) for stage in stages]
    launches: list[list[int]] = []
    for place, (read, written) in enumerate(touched):
        host = None
        for launch in reversed(launches):
            if any(written & touched[other][0] or (read | written) & touched[other][1] for other in launch):
                break
            host = launch if pays([*launch, place]) else host
        if host:
            host.append(place)
            joined[place] = replace(stages[place], joins=host[0])
        else:
            launches.append([place])
    return joined


def _reads_and_writes(stage: Stage, context: Context) -> tuple[set[Tensor], set[Tensor]]:
    """What it reads, and what it writes."""
    statements = stage.group.statements
    read = {context.storage(each.tensor) for each in reads_in(*statements)}
    return read, {context.storage(store.tensor) for store in statements}
