"""Reductions that need no loop of their own, since they can ride in another loop over the same indices."""

from collections.abc import Collection

from dslc.plan.ir import Group, Phase
from dslc.program.combiners import combiner_of, items
from dslc.program.expr import Expr, Index, Read, Reduce, Scan, walk
from dslc.program.ir import nodes_in

Host = Phase | Reduce  # a Reduce is always the first item of its tuple


def riders_in(group: Group, looped: Collection[Index]) -> dict[Host, list[Reduce]]:
    """For each loop, what rides in it. Column sums then come with the stores of rows, and two sums take one read."""
    first = {store.tensor: store.version for store in reversed(group.statements)}  # 0 for a fill with zeros
    hosts: list[Host] = []
    for phase in group.phases:
        hosts += [items(node)[0] for node in nodes_in(*phase.statements) if isinstance(node, Reduce)]
        hosts.append(phase)
    hosts = [host for host in dict.fromkeys(hosts) if _loops(host, looped)]
    if len(hosts) < 2:
        return {}
    inside = {host: _parts(host) for host in hosts}
    needs = {host: {items(node)[0] for node in inside[host] if isinstance(node, Reduce)} for host in hosts}
    riders: dict[Host, list[Reduce]] = {}
    carrier: dict[Host, Host] = {}

    def is_ready(node: Reduce, host: Host) -> bool:
        """Whether all that a reduction needs runs before the host's loop, or within that loop."""
        loops = _loops(node, looped)
        outer = (other for other in needs[node] if other in inside and other.free.isdisjoint(loops))
        reads = (part for part in inside[node] if isinstance(part, Read) and part.tensor in first)
        late = any(read.version >= first[read.tensor] for read in reads)
        return not late and all(hosts.index(carrier.get(other, other)) < hosts.index(host) for other in outer)

    def waits_for(node: Reduce, host: Host) -> bool:
        """Whether making a reduction, with the riders of the loops that it needs, takes the host's own result."""
        reached, pending = set[Host](), list(needs[node])
        while pending:
            if (other := pending.pop()) not in reached:
                reached.add(other)
                pending += [*needs.get(other, ()), *riders.get(other, ())]
        return host in reached

    def can_ride(node: Reduce, host: Host) -> bool:
        around = frozenset() if isinstance(host, Phase) else host.free
        alike = _loops(node, looped) == _loops(host, looped) and all(i not in looped for i in node.free ^ around)
        apart = node.free.isdisjoint(_axes(host)) if isinstance(host, Reduce) else True
        fits = alike and apart and _scans(inside[node], node) <= _scans(inside[host], host)
        runs_backward = any(reverse for _, reverse in _scans(inside[host], host))
        return (
            fits
            and (combiner_of(node).commutative or not runs_backward)
            and is_ready(node, host)
            and not waits_for(node, host)
        )

    for position, node in enumerate(hosts):
        if isinstance(node, Reduce) and _shares_loops(node):
            earlier = (host for host in hosts[:position] if host not in carrier and _shares_loops(host))
            if host := next((host for host in earlier if can_ride(node, host)), None):
                riders.setdefault(host, []).append(node)
                carrier[node] = host
    return riders


def _axes(host: Host) -> tuple[Index, ...]:
    return host.inner if isinstance(host, Phase) else host.axes


def _loops(host: Host, looped: Collection[Index]) -> frozenset[Index]:
    return frozenset(axis for axis in _axes(host) if axis in looped)


def _parts(host: Host) -> list[Expr]:
    return nodes_in(*host.statements) if isinstance(host, Phase) else list(walk(*host.children))


def _shares_loops(host: Host) -> bool:
    if isinstance(host, Phase):
        return True
    combiner = combiner_of(host)
    is_short_sum = combiner.serial and not combiner.recurrent and len(host.axes) == 1
    return combiner.commutative or bool(combiner.paired) or is_short_sum


def _scans(parts: list[Expr], host: Host) -> set[tuple[Index, bool]]:
    """The ways in which scans make the loops run."""
    return {(node.along, node.reverse) for node in parts if isinstance(node, Scan) and node.along in _axes(host)}
