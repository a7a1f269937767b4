"""One sentence on what a launch does, for the head of its printed kernel."""

from collections.abc import Sequence

from dslc.plan.ir import Stage
from dslc.program.expr import Index


def summary(stages: Sequence[Stage]) -> str:
    """It names no number, so that kernels which differ only in their tiles' sizes have one text."""
    written = _listed([store.tensor.name for stage in stages for store in stage.group.statements])
    if len(stages) > 1 and not stages[0].group.link:
        return f"Writes {written} in {len(stages)} independent parts, each with blocks of its own."
    if len(stages) > 1:
        return f"Writes {written} in {len(stages)} steps. A block takes a ticket, and waits for earlier blocks."
    [stage] = stages
    taken = [
        f"{'all of' if tile.resident else 'one' if tile.size == 1 else 'a tile of'} {name_of(index, stage)}"
        for index, tile in stage.tiles.items()
        if tile.resident or index in stage.group.grid
    ]
    looped = [name_of(i, stage) for i, tile in stage.tiles.items() if not (tile.resident or i in stage.group.grid)]
    doings = [f"takes {_listed(taken)}"] * bool(taken) + [f"loops over {_listed(looped)}"] * bool(looped)
    return f"Writes {written}." + f" A block {', and '.join(doings)}." * bool(doings)


def name_of(index: Index, stage: Stage) -> str:
    """Where the pieces of an index are cut again, `n_piece` counts the outer ones and `n_subpiece` the inner."""
    if not index.name.endswith("_piece") or index not in stage.tiles:
        return index.name if index.name.strip(".") else "row"
    namesakes = [other for other in stage.tiles if other.name == index.name]
    return f"{index.name.removesuffix('piece')}{'sub' * namesakes.index(index)}piece"


def _listed(words: Sequence[str]) -> str:
    *first, last = dict.fromkeys(words or ["nothing"])
    return f"{', '.join(first)} and {last}" if first else last
