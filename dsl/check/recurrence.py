"""Spots statements that look like recurrences, which they are not: a statement reads all before it writes."""

from collections.abc import Sequence

from dslc.check.context import Context, Storage
from dslc.check.mistakes import Mistake
from dslc.check.names import descendants
from dslc.errors import Diagnostic
from dslc.program.build import unnamed
from dslc.program.expr import Expr, Op, Read, walk
from dslc.program.poly import poly
from dslc.syntax import tree

_HINT = "for h[t] = a * h[t - 1] + b, write `linrec(a, b, along=t)`; for a running total, `cumsum`"


def check_not_recursive(temporary: tree.Name, value: tree.Expression) -> None:
    for node in descendants(value):
        if isinstance(node, tree.Element) and node.tensor == temporary:
            raise Mistake(f"`{temporary.name}` is read in its own definition", _HINT, node.span)


def warn_of_recurrence(storage: Storage, where: Sequence[Expr], value: Expr, context: Context) -> None:
    """A plain shift, and a stencil that looks both ways, are what they seem."""
    shifted = {read: step for read in storage.reads if (step := _step(read, where))}
    if not shifted or _is_copy(value):
        return
    used = [node for node in walk(value) if isinstance(node, Read) and node in shifted]
    if len({shifted[read] for read in used}) == 1:
        span = used[0].span
        message = f"this reads `{storage.tensor.name}` as it was before the statement, so it is no recurrence"
        if span is not None:
            context.session.warnings.append(Diagnostic(span, message, _HINT, severity="warning"))


def _step(read: Read, where: Sequence[Expr]) -> int:
    """-1 or 1 if a read lies a fixed distance before or after the element that is written, and else 0."""
    gaps = [(poly(at) - poly(to)).constant for at, to in zip(read.subscripts, where, strict=True)]
    if None in gaps or not any(to.free for to in where):
        return 0
    return next((1 if gap > 0 else -1 for gap in gaps if gap), 0)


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
