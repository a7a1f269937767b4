"""How long a backend takes to compile a launch, which depends on the printed text rather than on the tiles."""

from dslc.plan.cost.profile import Profile
from dslc.plan.launch.layout import Layout

_NODES = 300  # in a second
_SCANNED_WORDS = 24  # likewise, of scans across threads
_ACCESSES = 55  # in the first second; a backend that finds its own layouts compares each access with all others


def compile_seconds(profile: Profile, layout: Layout) -> float:
    nodes = accesses = words = 0.0
    for loop in profile.loops(layout.looped):
        nodes += len(loop.depths)
        printed = 2 if layout.loads_ahead and loop.parent else 1
        accesses += printed * sum([len(stream.paths) for stream in loop.streams.values()])
        words += sum([each.words for each in loop.collectives if each.scan and layout.tiles[each.axes[-1]].threads > 1])
    comparing = (accesses / _ACCESSES) ** 2 * profile.context.target.features.own_layout
    return nodes / _NODES + words / _SCANNED_WORDS + comparing
