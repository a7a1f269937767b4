"""Spots statements that look like recurrences, which they are not: a statement reads all before it writes."""

from collections.abc import Sequence

from dslc.check.context import Context, Storage
from dslc.check.mistakes import Mistake
from dslc.check.names import descendants
from dslc.errors import Diagnostic
from dslc.program.build import unnamed
from dslc.program.expr import Expr, Index, Op, Read, walk
from dslc.program.poly import poly
from dslc.syntax import tree

_HINT = "for h[t] = a * h[t - 1] + b, write `linrec(a, b, along=t)`; for a running total, `cumsum`"


def check_not_recursive(temporary: tree.Name, value: tree.Expression) -> None:
    for node in descendants(value):
        if isinstance(node, tree.Element) and node.tensor == temporary:
            raise Mistake(f"`{temporary.name}` is read in its own definition", _HINT, node.span)


def warn_of_recurrence(storage: Storage, where: Sequence[Expr], value: Expr, context: Context) -> None:
    """A plain shift, a stencil that looks both ways, and a store to every other element are what they seem."""
    shifted = {read: step for read in storage.reads if (step := _step(read, where, context.axes))}
    if not shifted or _is_copy(value) or _picks_one_residue(context.guard):
        return
    used = [node for node in walk(value) if isinstance(node, Read) and node in shifted]
    if len({shifted[read] for read in used}) == 1:
        message = f"this reads `{storage.tensor.name}` as it was before the statement, so it is no recurrence"
        context.state.warnings.append(Diagnostic(storage.reads[used[0]], message, _HINT, severity="warning"))


def _step(read: Read, where: Sequence[Expr], axes: Sequence[Index]) -> int:
    """-1 or 1 if a read is of the element that an earlier or a later point writes, and else 0."""
    steps = [_points_apart(at, to, axes) for at, to in zip(read.subscripts, where, strict=True)]
    return 0 if None in steps else next((1 if step > 0 else -1 for step in steps if step), 0)


def _points_apart(read_at: Expr, written_at: Expr, axes: Sequence[Index]) -> int | None:
    """By how much one index must move for the store's subscript to become the read's, if its range allows that."""
    gap = (poly(read_at) - poly(written_at)).constant
    if not gap:
        return gap
    for index in (axis for axis in axes if axis in written_at.free):
        parts = poly(written_at).linear_in(index)
        stride, length = parts and parts[0].constant, (poly(index.stop) - poly(index.start)).constant
        if stride and gap % stride == 0 and (length is None or abs(gap // stride) < length):
            return gap // stride
    return None


def _picks_one_residue(guard: Expr) -> bool:
    """Whether there is a test such as `i % 2 == 0`, which neighbouring points do not both pass."""
    tested = [unnamed(arg) for node in walk(guard) if isinstance(node, Op) and node.name == "eq" for arg in node.args]
    return any(isinstance(value, Op) and value.name == "mod" and value.free for value in tested)


def _is_copy(value: Expr) -> bool:
    """Whether the value is picked from reads, without arithmetic."""
    stack, seen = [unnamed(value)], set()
    while stack:
        node = stack.pop()
        if isinstance(node, Op) and node not in seen:
            if node.name not in ("cast", "where"):
                return False
            seen.add(node)
            stack += map(unnamed, node.args[-2:])
    return True
