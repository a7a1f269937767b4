"""The statements that store the items of one recurrence. Their gradients go back together, in one reverse loop."""

from collections.abc import Sequence
from dataclasses import replace

from dslc.derive.tape import Tape
from dslc.plan.analysis.numbering import Numbering
from dslc.program.bounds import is_rectangular
from dslc.program.build import const, op, unnamed
from dslc.program.combiners import first_item, items
from dslc.program.expr import Index, Reduce, Scan
from dslc.program.ir import Statement
from dslc.program.recurrences import is_recurrence


def with_shared_indices(statements: Sequence[Statement], tape: Tape) -> list[Statement]:
    """Recurrences that differ only in their indices, as those of a loop's several stores do, become one."""
    numbering, result = Numbering(), []
    firsts: dict[int, tuple[Reduce | Scan, tuple[Index, ...]]] = {}
    for store in statements:
        store = _counted_from_zero(store, tape)
        if is_recurrence(node := unnamed(store.value)) and node.free == set(store.axes):
            number, indices = numbering(first_item(node))
            first, theirs = firsts.setdefault(number, (node, indices))
            move = tape.substitution(dict(zip(indices, theirs, strict=True)))
            store = replace(store.map(move), value=items(first)[node.item])
        result.append(store)
    return result


def _counted_from_zero(store: Statement, tape: Tape) -> Statement:
    """A recurrence's index is then its temporaries' subscript, which lets the planner keep them in registers."""
    if not (is_recurrence(node := unnamed(store.value)) and all(map(is_rectangular, store.axes))):
        return store
    old = node.along if isinstance(node, Scan) else node.axes[0]
    if old.start == const(0):
        return store
    new = tape.index(old.name, const(0), tape.length(old))
    move = tape.substitution({old: op("add", new, old.start)})
    node = replace(node, values=tuple(map(move, node.values)))
    return replace(
        store,
        axes=tuple(new if axis == old else axis for axis in store.axes),
        subscripts=tuple(map(move, store.subscripts)),
        guard=move(store.guard),
        value=replace(node, along=new) if isinstance(node, Scan) else replace(node, axes=(new,)),
    )


def pulled_together(statements: Sequence[Statement]) -> list[tuple[Statement, list[Statement]]]:
    """Each statement, with those whose gradients go back at its place. A recurrence's first item takes all items."""
    groups: dict[object, list[Statement]] = {}
    result: list[tuple[Statement, list[Statement]]] = []
    for store in statements:
        group = groups.setdefault(first_item(node) if is_recurrence(node := unnamed(store.value)) else store, [])
        result.append((store, [] if group else group))
        group.append(store)
    return result
