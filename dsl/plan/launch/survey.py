"""What tiles have to respect in a launch: its indices, which of them vary together, and how each moves in memory."""

from collections.abc import Sequence

from dslc.plan.analysis.accesses import accesses, contiguity, fastest_index, nests
from dslc.plan.analysis.alignment import run_length
from dslc.plan.analysis.exchanges import spans
from dslc.plan.analysis.held import held_spans
from dslc.plan.analysis.states import whole_indices
from dslc.plan.context import Context
from dslc.plan.ir import Bins, Group, Part, Tile
from dslc.plan.launch.shared import block_parts, fitting_parts, room_for_temporaries
from dslc.program.combiners import combiner_of, paired_indices
from dslc.program.expr import TRUE, Index, Read, Reduce, Scan, Tensor, free_in
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.threads import cached_property


class Survey:
    def __init__(self, group: Group, context: Context, tables: tuple[Bins, ...] = ()) -> None:
        self.context = context
        self.grid = group.grid
        self._tables = tables
        self.group = group.map(context.tightened)
        statements = self.group.statements
        self._accesses = list(dict.fromkeys(accesses(statements)))
        self._weights = contiguity(statements, context)
        nodes = nodes_in(*group.statements)
        found = dict.fromkeys([*group.grid, *(node for node in nodes if isinstance(node, Index))])
        self.indices = sorted(found, key=self._speed)  # as memory has them, with the fastest last
        self.labels = labels_of(list(found))
        self.nests = sorted(
            (nest | set(group.grid) for nest in nests(group.statements)), key=context.points, reverse=True
        )
        self._reductions = [node for node in nodes if isinstance(node, Reduce)]
        self.scanned = {node.along for node in nodes if isinstance(node, Scan)}
        self.paired = paired_indices(nodes)
        self.partners = spans(statements)  # the least size of a tile, for each index along which values are exchanged
        self.held = held_spans(statements, group.grid, group.held, context)
        # One axis with nothing inside it can have its last tile apart, so that the others have whole vectors.
        alone = len(found) == len(group.grid) == 1 and context.target.fuse and not tables
        self.peelable = group.grid[0] if alone else None
        self._vectors: dict[Read | Statement, tuple[Index | None, int]] = {}

    def is_fast(self, index: Index) -> bool:
        """Whether a fair share of the bytes lie next to each other along an index."""
        return self._weights[index] * 8 >= max(self._weights.values(), default=1)

    def _speed(self, index: Index) -> tuple[int, int]:
        using = [subscripts for _, subscripts in self._accesses if index in free_in(subscripts)]
        largest = max(using, key=lambda subscripts: self.context.points(free_in(subscripts)), default=())
        dims = [dim - len(largest) for dim, subscript in enumerate(largest) if index in subscript.free]
        return self._weights[index] * self.is_fast(index), max(dims, default=0)

    @cached_property
    def block_order(self) -> list[Index]:
        """The grid's indices. Neighbouring blocks take neighbouring tiles of the last.

        Where misaligned stores run along an index, two blocks share the sector between their tiles. It is cheap to fill
        only while it is in the cache, so those blocks should be neighbours.
        """
        order = [index for index in self.indices if index in self.grid]
        stores = (self.vector_of(store) for store in self.group.statements if not store.accumulate)
        ways = {along: run for along, run in stores if along in order and self.is_fast(along)}
        is_transposed = bool(order) and order[-1] not in ways
        return sorted(order, key=lambda index: is_transposed and ways.get(index) == 1)

    @cached_property
    def serial(self) -> dict[Index, str]:
        """The indices that a block takes one value at a time, each with the reason."""
        reasons = {outer: f"the range of {i.name} depends on it" for i in self.indices for outer in i.free - {i}}
        for node in self._reductions:
            combiner = combiner_of(node)
            ordered = node.axes if combiner.serial else () if combiner.commutative else node.axes[:-1]
            reasons |= dict.fromkeys(ordered, "its points are combined in order")
        scans = (node for node in nodes_in(*self.group.statements) if isinstance(node, Scan))
        reasons |= {scan.along: "each pass hands values to the next" for scan in scans if combiner_of(scan).serial}
        reasons |= {index: "each has a table of its own" for bins in self._tables for index in free_in(bins.row)}
        if self.group.link:
            reasons |= dict.fromkeys(self.group.link.indices, "it numbers the rows of a chain")
        if not self.context.target.fuse:
            reasons |= {index: "fusion is switched off" for index in self.indices if index not in self.grid}
        return reasons

    @cached_property
    def whole(self) -> set[Index]:
        """The indices that must fit one tile, since a scan within a reduction has a state for each of its points."""
        return whole_indices(self.group.statements, self.context) if self.scanned else set()

    @cached_property
    def clustered(self) -> set[Index]:
        """The indices that the blocks of a cluster may divide. Of their threads, only plain reductions ever meet."""
        if self._tables or self.group.link or not self._reductions:
            return set()
        combiners = {node: combiner_of(node) for node in self._reductions}
        ordered = {axis for node, how in combiners.items() if not (how.commutative or how.paired) for axis in node.axes}
        return set(self.indices) - {*self.grid, *self.scanned, *self.partners, *self.held, *self.serial, *ordered}

    @cached_property
    def parts(self) -> dict[Tensor, Part]:
        return block_parts(self.group, self.context)

    def in_shared_memory(self, tiles: Sequence[Tile], cluster: int) -> dict[Tensor, int]:
        """The temporaries that stay there if `indices` have these tiles, each with a block's bytes."""
        if not self.parts or cluster > 1:
            return {}
        sizes = {index: tile.size for index, tile in zip(self.indices, tiles, strict=True)}
        return fitting_parts(self.parts, sizes, self._room)

    @cached_property
    def _room(self) -> int:
        return room_for_temporaries(self.group, self.context)

    def vector_of(self, access: Read | Statement) -> tuple[Index | None, int]:
        """The index along which an access is fastest, and how many neighbouring values can share one instruction."""
        if access not in self._vectors:
            tensor, subscripts = access.tensor, access.subscripts
            along, run = fastest_index(tensor, subscripts, self.context), 1
            if along is not None:
                guard = access.guard if isinstance(access, Statement) else TRUE
                run = run_length(tensor, subscripts, along, self.context, guard, whole_tiles=along == self.peelable)
            self._vectors[access] = along, run
        return self._vectors[access]

    @cached_property
    def vectors(self) -> dict[Index, int]:
        """For each index with wide accesses along it, the most elements that one of them takes."""
        statements = self.group.statements
        places: list[Read | Statement] = [*statements, *reads_in(*statements)]
        widest: dict[Index, int] = {}
        for along, run in map(self.vector_of, places):
            if along is not None and run > widest.get(along, 1):
                widest[along] = run
        return widest


def labels_of(indices: list[Index]) -> dict[Index, str]:
    """The names that schedules use. Later indices of one name are `n.2`, `n.3` and so on."""
    labels: dict[Index, str] = {}
    for index in indices:
        name = index.name if index.name.strip(".") else "row"
        names = (name if number == 1 else f"{name}.{number}" for number in range(1, len(indices) + 1))
        labels[index] = next(label for label in names if label not in labels.values())
    return labels
