"""Forgets how statements were arranged: the order of independent ones, and which of them shared a `forall`."""

from collections import Counter, defaultdict

from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.program.combiners import first_item
from dslc.program.expr import TRUE, Expr, Index, Reduce, Scan, Tensor, rewriter
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.recurrences import is_recurrence
from dslc.program.simplify import Rewrite, normal


def order_statements(statements: list[Statement], context: Context, *, scalars_first: bool = False) -> list[Statement]:
    """The fills, then each result as the header lists them, after all that it needs.

    With `scalars_first`, what all of a statement's points need does not come between it and what each needs alone.
    """
    ranks = {tensor: rank for rank, tensor in enumerate(context.program.interface)}

    def rank(position: int) -> tuple[bool, int]:
        return statements[position].version > 0, ranks.get(statements[position].tensor, len(ranks))

    needs: list[list[int]] = []
    stores: dict[Tensor, list[int]] = defaultdict(list)
    readers: dict[Tensor, list[int]] = defaultdict(list)  # since the last store
    for position, store in enumerate(statements):
        seen = dict.fromkeys((read.tensor, read.version) for read in reads_in(store))
        writers = (
            next((at for at in reversed(stores[tensor]) if statements[at].version <= version), None)
            for tensor, version in seen
        )
        earlier = [*stores[store.tensor][-1:], *(at for at in writers if at is not None)]
        earlier.sort(key=lambda at: scalars_first and bool(statements[at].axes))
        needs.append([*earlier, *sorted(readers.pop(store.tensor, []), key=rank)])
        for tensor, _ in seen:
            readers[tensor].append(position)
        stores[store.tensor].append(position)
    placed: dict[int, Statement] = {}

    def place(position: int) -> None:
        if position not in placed:
            for needed in needs[position]:
                place(needed)
            placed[position] = statements[position]

    for position in sorted(range(len(statements)), key=rank):
        place(position)
    return list(placed.values())


def gather_loop_items(statements: list[Statement], context: Context) -> list[Statement]:
    """Moves the items of a recurrence up to its first. A launch that came between them would make it run twice."""
    stores = Counter(store.tensor for store in statements)
    groups: dict[object, list[Statement]] = defaultdict(list)
    for position, store in enumerate(statements):
        is_own = store.tensor.role == "temporary" and stores[store.tensor] == 1 and store.subscripts == store.axes
        key = first_item(node) if is_recurrence(node := store.value) and is_own and store.guard == TRUE else position
        groups[key].append(store)
    gathered = [store for group in groups.values() for store in group]
    directions = {node.reverse for store in statements if is_recurrence(node := store.value) and isinstance(node, Scan)}
    matters = gathered != statements or len(directions) > 1
    context.keeps_loops = matters and context.opts_in("keep loops together", Work(), Work(context.launch_bytes))
    return gathered if context.keeps_loops else statements


def separate_indices(statements: list[Statement], context: Context) -> list[Statement]:
    """Gives each statement indices of its own. Only the items of one tuple go on sharing theirs."""

    def renamed(node: Expr) -> Expr:
        return context.index(node.name, node.stop, node.start) if isinstance(node, Index) else normal(node, facts)

    facts, result = context.facts, []
    used: set[Index] = set()
    tuples: dict[Expr, Rewrite] = {}
    for store in statements:
        indices = {node for node in nodes_in(store) if isinstance(node, Index)}
        rewrite = rewriter(renamed) if indices & used else _same
        if isinstance(store.value, Reduce | Scan):
            rewrite = tuples.setdefault(first_item(store.value), rewrite)
        used |= indices
        result.append(store.map(rewrite))
    return result


def _same(node: Expr) -> Expr:
    return node
