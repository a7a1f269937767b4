"""Splits an axis in two, and rows into the groups that `n // G` names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import permutations

from dslc.plan.analysis.accesses import LOAD_COST, accesses, most_points
from dslc.plan.analysis.exchanges import spans
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.rewrite.delays import walks
from dslc.program.bounds import inside, is_rectangular, restrict_faults
from dslc.program.build import all_of, ceil_div, const, on_host, op, unnamed
from dslc.program.combiners import combiner_of
from dslc.program.expr import (
    FALSE,
    TRUE,
    Const,
    Exchange,
    Expr,
    Index,
    Op,
    Read,
    Reduce,
    Scan,
    Tensor,
    free_in,
    rewriter,
    walk,
)
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.poly import count_of, may_wrap, poly
from dslc.program.prove import Facts
from dslc.program.simplify import Rewrite, normalizer
from dslc.program.text import show


def whole_name(label: str) -> str:
    """The label of an index, as it was before `pieces` cut it."""
    return label.replace("_piece", "")


def pieces(axis: Index, length: int, context: Context) -> tuple[Index, Index, Expr, Expr]:
    """An index over pieces of an axis, one within a piece, the old index by these two, and where that is in range."""
    whole = count_of(axis)
    exact = context.facts.multiple(whole) % length == 0
    count = context.op("floordiv", whole, length) if exact else context.substitution({})(ceil_div(whole, length))
    outer, inner = context.index(f"{axis.name}_piece", count), context.index(axis.name, length)
    passed = poly(outer) * length + poly(inner)
    old = (poly(axis.start) + passed).expr()
    real = op("lt", passed.expr(), whole) if may_wrap(axis) else op("lt", old, axis.stop)
    return outer, inner, old, TRUE if exact else real


def with_axis_replaced(
    statement: Statement, axis: Index, axes: Sequence[Index], move: Rewrite, real: Expr, context: Context | None = None
) -> Statement:
    """`statement` over `axes` in place of `axis`, which `move` replaces, at the points where that is `real`."""
    guard, value, *subscripts = restrict_faults(
        map(move, (statement.guard, statement.value, *statement.subscripts)), real
    )
    # A store past the end is skipped anyway, and without a guard it can be forwarded.
    shape = map(context.substitution({}), statement.tensor.shape) if context else statement.tensor.shape
    skipped = not statement.checked and (axis, axis.stop) in zip(statement.subscripts, shape, strict=True)
    new_axes = [new for own in statement.axes for new in (axes if own == axis else [move(own)])]
    return replace(
        statement,
        axes=tuple(new for new in new_axes if isinstance(new, Index)),
        subscripts=tuple(subscripts),
        value=value,
        guard=guard if skipped else all_of([guard, real]),
    )


def split_groups(statements: list[Statement], context: Context) -> list[Statement]:
    """Gives a statement over `n` the axes `g` and `k` of its neighbours that use `g * G + k` or `n // G`."""
    grouped: dict[tuple[Tensor, int], Expr] = {}

    def note(statement: Statement) -> None:
        points = most_points(statement, context)
        for tensor, subscripts in accesses([statement]):
            for dim, subscript in enumerate(subscripts):
                everywhere = context.points(free_in(subscripts)) >= points
                if tensor.role != "input" and everywhere and (length := _group_length(subscript)):
                    grouped.setdefault((tensor, dim), length)

    for statement in statements:
        note(statement)
    result = []
    rows: dict[Expr, Expr] = {}  # the lengths of those that were split, each with that of its groups
    for statement in statements:
        scanned = {node.along for node in walk(*statement.expressions) if isinstance(node, Scan)}
        whole = scanned | spans([statement]).keys()
        for axis in statement.axes if all(map(is_rectangular, statement.axes)) and not walks(statement) else ():
            if axis.start == const(0) and axis not in whole and (split := _split(statement, axis, grouped, context)):
                rows.setdefault(axis.stop, split.axes[statement.axes.index(axis) + 1].stop)
                note(statement := split.map(rewriter(partial(_unchecked, context))))
        result.append(statement)
    return _reduced_in_groups(result, rows, context) if rows else result


def _reduced_in_groups(statements: list[Statement], rows: Mapping[Expr, Expr], context: Context) -> list[Statement]:
    """A reduction over a whole row takes the row's groups too, so that one tile and one load serve both."""
    # Not this class of arguments' facts, since a schedule that names the choice serves all.
    required = Facts(requirement.condition for requirement in context.program.requirements)
    cut = cache(lambda axis, length: pieces(axis, length, context))  # the items of one tuple share theirs

    def regrouped(store: Statement) -> Statement:
        if not (isinstance(node := store.value, Reduce) and _is_over_a_row(node)):
            return store
        (axis,), length = node.axes, rows.get(node.axes[0].stop)
        if not isinstance(length, Const) or required.multiple(axis.stop) % int(length.value):
            return store
        again = Work(instructions=context.points({*store.axes, axis}) * LOAD_COST)
        if not context.opts_in(f"reduce rows in groups of {show(length)}", Work(), again):
            return store
        outer, inner, old, _ = cut(axis, int(length.value))
        keep, *values = map(context.substitution({axis: old}), (node.filter, *node.values))
        return replace(store, value=replace(node, axes=(outer, inner), values=tuple(values), filter=keep))

    return list(map(regrouped, statements))


def _is_over_a_row(node: Reduce) -> bool:
    """In any order, and along the last dimension of something that it reads."""
    (axis, *others), combiner, parts = node.axes, combiner_of(node), list(walk(node))
    if others or axis.start != const(0) or not combiner.commutative or combiner.fixes_grouping:
        return False
    reads = (part for part in parts if isinstance(part, Read))
    return any(read.subscripts[-1:] == (axis,) for read in reads) and not any(
        isinstance(part, Scan | Exchange) for part in parts
    )


def _unchecked(context: Context, node: Expr) -> Expr:
    """A group's number is plainly in range where the quotient was not."""
    if isinstance(node, Read) and node.guard != FALSE and all(isinstance(at, Index) for at in node.subscripts):
        safe = inside(node.subscripts, node.tensor.shape, context.facts) == TRUE
        return replace(node, guard=FALSE, span=None) if safe else node
    return node


def _group_length(subscript: Expr) -> Expr | None:
    """`G`, for `g * G + k` with `k in 0..G`."""
    indices = [atom for atom in poly(subscript).atoms if isinstance(atom, Index)]
    for outer, inner in permutations(indices) if len(indices) == 2 else ():
        if inner.start == const(0) and poly(subscript) == poly(outer) * poly(inner.stop) + poly(inner):
            return poly(inner.stop).expr()
    return None


def _split(
    statement: Statement, axis: Index, grouped: Mapping[tuple[Tensor, int], Expr], context: Context
) -> Statement | None:
    for length, shared in _lengths(statement, axis, grouped):
        if not _can_group(axis, length, context):
            continue
        points = context.points(statement.axes)
        # Apart, the statements read a row twice. Together, a short group costs the wide accesses.
        narrow = context.estimate(length) * 4 <= context.target.access_bytes
        options = {False: Work(points * shared), True: Work(2 * points * narrow)}
        if context.choose(f"groups of {show(length)}", options):
            return in_groups(statement, axis, length, context)
    return None


def _can_group(axis: Index, length: Expr, context: Context) -> bool:
    return length.value > 1 if isinstance(length, Const) else _exact_count(axis, length, context) is not None


def in_groups(statement: Statement, axis: Index, length: Expr, context: Context) -> Statement | None:
    """`statement` over the groups of an axis that starts at 0, and over the members of each, if that can be done."""
    if isinstance(length, Const) and length.value > 1:
        outer, inner, old, real = pieces(axis, int(length.value), context)
        return with_axis_replaced(statement, axis, (outer, inner), context.substitution({axis: old}), real)
    if isinstance(length, Const) or (count := _exact_count(axis, length, context)) is None:
        return None
    outer, inner = context.index(f"{axis.name}_piece", count), context.index(axis.name, length)
    known: dict[Expr, Expr] = {axis: (poly(outer) * poly(length) + poly(inner)).expr()}
    for node in nodes_in(statement):
        if isinstance(node, Op) and node.name in ("floordiv", "mod") and _divisor(node, axis) == length:
            known[node] = outer if node.name == "floordiv" else inner
    return with_axis_replaced(statement, axis, (outer, inner), normalizer(context.facts, known), TRUE)


def _lengths(
    statement: Statement, axis: Index, grouped: Mapping[tuple[Tensor, int], Expr]
) -> Iterator[tuple[Expr, bool]]:
    """The lengths of groups along an axis, each with whether another statement has those groups too."""
    places: list[Read | Statement] = [*reads_in(statement), statement]
    for place in (place for place in places if place.tensor.role != "input"):
        for dim, subscript in enumerate(place.subscripts):
            node = unnamed(subscript)
            if isinstance(node, Op) and node.name == "floordiv" and (length := _divisor(node, axis)):
                yield length, isinstance(place, Read)
            elif subscript == axis and (place.tensor, dim) in grouped:
                yield grouped[place.tensor, dim], True


def _divisor(node: Op, axis: Index) -> Expr | None:
    return poly(node.args[1]).expr() if unnamed(node.args[0]) == axis and on_host(node.args[1]) else None


def _exact_count(axis: Index, length: Expr, context: Context) -> Expr | None:
    """How many groups of a run-time length make up an axis, if they certainly do."""
    facts = context.facts

    def divides(divisor: Expr) -> bool:
        if isinstance(divisor, Const):
            return divisor.value > 0 and facts.multiple(axis.stop) % int(divisor.value) == 0
        return facts.at_most(1, divisor) and facts.holds(op("eq", op("mod", axis.stop, divisor), 0))

    match length:
        case Op(name="floordiv", args=(whole, count)) if facts.equal(whole, axis.stop) and divides(count):
            return count
    if (parts := poly(axis.stop).linear_in(length)) and not parts[1].terms and facts.at_most(0, length):
        return parts[0].expr()
    return context.op("floordiv", axis.stop, length) if divides(length) else None
