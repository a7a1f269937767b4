"""What the choice of tiles needs to know of a launch: its indices, and how each moves through memory."""

from collections import Counter

from dslc.plan.alignment import run_length
from dslc.plan.context import Context
from dslc.plan.cost import accesses, contiguity, fastest_index, nests, power_below
from dslc.plan.ir import Group
from dslc.program.expr import TRUE, Expr, Index, Read, Reduce, Scan, Tensor, free_in, walk
from dslc.program.ir import nodes_in
from dslc.program.simplify import tightener

MANY_SCANS = 4  # with this many states, a thread has work enough in stepping through them alone
_MOST_COLUMNS = 8  # that a thread scans down, each with its own state and steps
_LEAST_PEELED = 1 << 18  # points, below which a launch takes longer to start than to run
_VECTOR_BYTES = 16  # what the narrowest type should move at once
_MOST_VECTOR_BYTES = 64  # of the widest type; beyond it, a warp's accesses stride through the cache
_SHORT_WINDOW = 4  # points, with which wide stores still pay for scattered loads
_GATHER_REGISTERS = 6  # an address, a mask and a value


class Survey:
    def __init__(self, group: Group, context: Context, *, persistent: bool) -> None:
        self.context = context
        self.grid = group.grid
        self.persistent = persistent
        tighten = tightener(context.facts)
        self.statements = [statement.map(tighten) for statement in group.statements]
        self.accesses = list(accesses(self.statements))
        self.weights = contiguity(self.statements, context)
        nodes = nodes_in(*group.statements)
        self.indices = list(dict.fromkeys([*group.grid, *(node for node in nodes if isinstance(node, Index))]))
        self.nests = [nest | set(group.grid) for nest in nests(group.statements)]
        self.nests.sort(key=context.points, reverse=True)
        self.reductions = [node for node in nodes if isinstance(node, Reduce)]
        self._states = list(dict.fromkeys((node.along, node.values) for node in nodes if isinstance(node, Scan)))
        counts = Counter(along for along, _ in self._states)
        self.scanned = set(counts)
        self.stepped = [along for along, count in counts.items() if count >= MANY_SCANS and not self.is_fast(along)]
        # One long axis with nothing inside it can have its last tile apart, so that the others have whole vectors.
        alone = len(self.indices) == len(group.grid) == 1 and context.target.fuse and not persistent
        self.peelable = group.grid[0] if alone and context.length(group.grid[0]) >= _LEAST_PEELED else None

    def is_fast(self, index: Index) -> bool:
        """Whether a fair share of the bytes lie next to each other along an index."""
        return self.weights[index] * 8 >= max(self.weights.values(), default=1)

    def speed(self, index: Index) -> tuple[int, int]:
        """Sorts indices as memory has them, with the fastest last."""
        using = [subscripts for _, subscripts in self.accesses if index in free_in(subscripts)]
        largest = max(using, key=lambda subscripts: self.context.points(free_in(subscripts)), default=())
        dims = [dim - len(largest) for dim, subscript in enumerate(largest) if index in subscript.free]
        return self.weights[index] * self.is_fast(index), max(dims, default=0)

    def streams(self, index: Index, over: set[Index]) -> list[int]:
        """The element sizes of the accesses that vary with all of `over`, and fastest with `index`."""
        return [
            tensor.dtype.size
            for tensor, subscripts in self.accesses
            if over <= free_in(subscripts) and fastest_index(tensor, subscripts, self.context) == index
        ]

    def is_read_twice(self, index: Index) -> bool:
        """Whether a row is reduced in one pass and written in another."""
        return any(index in s.axes for s in self.statements) and any(index in node.axes for node in self.reductions)

    def registers_a_point(self, over: set[Index]) -> float:
        """What a thread holds at once for each of its points: loaded values, addresses of gathers, scans' states."""
        registers = sum(value.dtype.size / 8 for _, values in self._states for value in values)
        for tensor, subscripts in set(self.accesses):
            if over <= free_in(subscripts):
                indirect = any(isinstance(node, Read | Scan) and node.free >= over for node in walk(*subscripts))
                scattered = indirect or fastest_index(tensor, subscripts, self.context) is None
                registers += _GATHER_REGISTERS if scattered else tensor.dtype.size / 4
        return max(registers, 1)

    def vector(self, index: Index, most: int) -> int:
        """How many neighbouring values of an index a thread should take, up to `most`."""
        context, target = self.context, self.context.target
        runs = self._runs(index)
        stores = [s for s in self.statements if (s.tensor, s.subscripts) in runs and not s.accumulate]
        if not runs or any(self._run(s.tensor, s.subscripts, index, s.guard) == 1 for s in stores):
            return 1
        if self.slides_in_a_loop(index):
            return 1  # single elements load faster when neighbouring threads take neighbouring ones
        sizes = [tensor.dtype.size for (tensor, _), run in runs.items() if run > 1] or [1]
        limits = [max(_VECTOR_BYTES // min(sizes), target.access_bytes // max(sizes)), _MOST_VECTOR_BYTES // max(sizes)]
        if not target.features.own_layout:
            # Two stores to one vector would each write half of every sector.
            large = [store for store in stores if context.points(store.axes) * 4 >= context.points(self.nests[0])]
            limits += [target.access_bytes // store.tensor.dtype.size for store in large]
        if self.scanned - {index}:
            limits.append(_MOST_COLUMNS)
        return min(power_below(min(limits) * 2.0**target.tuning.vector), max(runs.values()), most)

    def slides_in_a_loop(self, index: Index) -> bool:
        """Whether most loads along an index are a window's, which a loop shifts out of line with any vector."""
        grid = set(self.grid)
        singles = [subscripts for (_, subscripts), run in self._runs(index).items() if run == 1]
        loads = sum(self.context.points(free_in(at)) for at in singles if not at[-1].free <= grid)
        return index in grid and loads > _SHORT_WINDOW * self.context.points(grid)

    def _runs(self, index: Index) -> dict[tuple[Tensor, tuple[Expr, ...]], int]:
        along = [access for access in self.accesses if fastest_index(*access, self.context) == index]
        return {access: self._run(*access, index) for access in along}

    def _run(self, tensor: Tensor, subscripts: tuple[Expr, ...], index: Index, guard: Expr = TRUE) -> int:
        return run_length(tensor, subscripts, index, self.context, guard, whole_tiles=index == self.peelable)
