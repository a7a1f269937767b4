"""Decides where each subscript is checked: nowhere, at compile time, before launch, or in the kernel."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from dslc.errors import CompileError, Diagnostic, Span
from dslc.program.build import all_of, cast, const, on_host, op, product
from dslc.program.depth import deep_recursion
from dslc.program.expr import FALSE, TRUE, Const, Expr, Index, Named, Op, Read, Reduce, Tensor, free_in, rewriter, walk
from dslc.program.floats import finite_range
from dslc.program.ir import Program, Requirement, Statement, nodes_in, reads_in
from dslc.program.poly import poly
from dslc.program.prove import Facts
from dslc.program.simplify import normal
from dslc.program.text import show


@deep_recursion()
def subscript_requirements(program: Program) -> tuple[Requirement, ...]:
    """What the sizes must satisfy for the unconditional subscripts to be in range. Raises CompileError if none can."""
    facts = Facts(requirement.condition for requirement in program.requirements)
    requirements: dict[Expr, Requirement] = {}
    errors: dict[Span, Diagnostic] = {}
    for tensor, subscripts, condition, span in _checked_accesses(with_fault_guards(program, facts)):
        for dim, (subscript, size) in enumerate(zip(subscripts, tensor.shape, strict=True)):
            ends = _extremes(subscript) if on_host(condition) else None
            if ends is None or facts.within(subscript, size) or facts.holds(op("not", condition)):
                continue
            inside = all_of([op("ge", ends[0], 0), op("lt", ends[1], size)])
            where = f"dimension {dim} of `{tensor.name}`, whose size is {show(size)}"
            reached = facts.given(condition)
            if reached.holds(inside):
                continue
            if _is_unconditional(condition) and (reached.at_most(ends[0], -1) or reached.at_most(size, ends[1])):
                errors.setdefault(span, _out_of_range(span, ends, where, negative=reached.at_most(ends[0], -1)))
            needed = op("or", op("not", condition), inside)
            message = f"the subscript {show(subscript)} must stay within {where}"
            requirements.setdefault(needed, Requirement(needed, message, span))
    if errors:
        raise CompileError(list(errors.values()))
    return tuple(requirements.values())


def resolve_bounds(program: Program, facts: Facts) -> list[Statement]:
    """The statements without boundary modes, and with only those checks that the kernel itself has to make."""

    def by_host(tensor: Tensor, subscripts: Sequence[Expr], condition: Expr) -> bool:
        pairs = zip(subscripts, tensor.shape, strict=True)
        return on_host(condition) and all(facts.within(*pair) or _extremes(pair[0]) for pair in pairs)

    def settle(node: Expr) -> Expr:
        if not isinstance(node, Read):
            return node
        if node.guard != FALSE and by_host(node.tensor, _subscripts_to_check(node), _has_points(node.guard, node.free)):
            node = replace(node, guard=FALSE, span=None)
        if node.boundary is None:
            return node
        subscripts = (
            within_boundary(node.boundary, at, size, facts) if (node.tensor, dim) in overstepped else at
            for dim, (at, size) in enumerate(zip(node.subscripts, node.tensor.shape, strict=True))
        )
        return replace(node, subscripts=tuple(subscripts), boundary=None)

    statements = with_fault_guards(program, facts)
    # Along these dimensions all reads with a mode are mapped, so that neighbouring points' reads look alike.
    overstepped = {
        (read.tensor, dim)
        for read in reads_in(*statements)
        for dim, (at, size) in enumerate(zip(read.subscripts, read.tensor.shape, strict=True))
        if read.boundary and not facts.within(at, size)
    }
    rewrite = rewriter(settle)
    return [
        replace(s.map(rewrite), checked=s.checked and not by_host(s.tensor, s.subscripts, _has_points(s.guard, s.axes)))
        for s in statements
    ]


def inside(subscripts: Sequence[Expr], shape: Sequence[Expr], facts: Facts) -> Expr:
    """The condition that subscripts are in range, without the parts that are certain."""
    ends = [(op("ge", at, 0), op("lt", at, size)) for at, size in zip(subscripts, shape, strict=True)]
    return all_of(test for pair in ends for test in pair if not facts.holds(test))


def may_fault(*roots: Expr) -> bool:
    return any(isinstance(node, Read) and node.guard != FALSE for node in walk(*roots))


def restrict_faults(roots: Iterable[Expr], condition: Expr, *, unless: Index | None = None) -> list[Expr]:
    """`roots`, in which reads fault only where `condition` holds too. Those that use the index `unless` stay."""

    def restrict(node: Expr) -> Expr:
        if isinstance(node, Read) and node.guard != FALSE and unless not in node.free:
            return replace(node, guard=all_of([node.guard, condition]))
        return node

    roots = list(roots)
    if condition == TRUE:
        return roots
    return list(map(rewriter(restrict, {index: index for index in free_in(roots)}), roots))


def is_rectangular(index: Index) -> bool:
    """Whether the host knows the index's range."""
    return on_host(index.start) and on_host(index.stop)


def with_fault_guards(program: Program, facts: Facts) -> list[Statement]:
    """Drops the checks that cannot fail. The others get guards that say all, so that they can move anywhere."""

    def safe(tensor: Tensor, subscripts: Sequence[Expr], guard: Expr) -> bool:
        unsure = inside(subscripts, tensor.shape, facts)
        return unsure == TRUE or facts.given(guard).holds(unsure)

    def under(axes: Sequence[Index], roots: list[Expr]) -> list[Expr]:
        if may_fault(*roots):
            for axis in axes:
                roots = restrict_faults(roots, op("lt", axis.start, axis.stop), unless=axis)
        return roots

    def condition(node: Expr) -> Expr:
        match node:
            case Read() if node.guard == FALSE or safe(node.tensor, _subscripts_to_check(node), node.guard):
                return replace(node, guard=FALSE, span=None)
            case Reduce():
                keep, *values = under(node.axes, [node.filter, *node.values])
                return replace(node, filter=keep, values=tuple(values))
        return normal(node, facts)

    rewrite = rewriter(condition)
    statements = []
    for statement in (_with_tested_floats(statement.map(rewrite)) for statement in program.statements):
        guard, value, *subscripts = under(statement.axes, [statement.guard, statement.value, *statement.subscripts])
        checked = not safe(statement.tensor, subscripts, guard)
        statements.append(replace(statement, guard=guard, value=value, subscripts=tuple(subscripts), checked=checked))
    return statements


def _with_tested_floats(store: Statement) -> Statement:
    """Shows a subscript that is cast from a float what the guard has found out about that float."""

    def shown(node: Expr) -> Expr:
        if isinstance(node, Op) and node.name == "cast" and node.args[0].dtype.is_float and node.dtype.kind == "int":
            tested = op("where", store.guard, node.args[0], 0)
            return cast(tested, node.dtype) if finite_range(tested) else node
        return node

    if store.guard == TRUE:
        return store
    nodes = walk(*store.subscripts, stop=lambda node: not isinstance(node, Op | Named))
    elsewhere = {node: node for node in nodes if not isinstance(node, Op | Named)}  # these use other points too
    return replace(store, subscripts=tuple(map(rewriter(shown, elsewhere), store.subscripts)))


def _subscripts_to_check(read: Read) -> tuple[Expr, ...]:
    """With a boundary mode, a read is in range exactly when element 0 is."""
    return read.subscripts if read.boundary is None else (const(0),) * len(read.subscripts)


def _has_points(guard: Expr, axes: Iterable[Index]) -> Expr:
    return all_of([guard, *(op("lt", axis.start, axis.stop) for axis in sorted(axes, key=lambda axis: axis.order))])


def _is_unconditional(condition: Expr) -> bool:
    """Whether large enough sizes satisfy the condition, as they do when it only says that ranges are not empty."""
    match condition:
        case Op(name="and"):
            return all(map(_is_unconditional, condition.args))
        case Op(name="lt", args=(start, stop)) if start.dtype.kind == "int":
            return all(coefficient > 0 for monomial, coefficient in (poly(stop) - poly(start)).terms if monomial)
    return condition == TRUE


def _checked_accesses(statements: Sequence[Statement]) -> Iterator[tuple[Tensor, tuple[Expr, ...], Expr, Span]]:
    for node in nodes_in(*statements):
        if isinstance(node, Read) and node.guard != FALSE and node.span:
            yield node.tensor, _subscripts_to_check(node), _has_points(node.guard, node.free), node.span
    for statement in statements:
        if statement.checked:
            yield statement.tensor, statement.subscripts, _has_points(statement.guard, statement.axes), statement.span


def _extremes(subscript: Expr) -> tuple[Expr, Expr] | None:
    """The least and greatest value that a subscript takes, if the host can compute them exactly."""
    low = high = poly(const(0))
    used: set[Index] = set()
    for monomial, coefficient in poly(subscript).terms:
        varying = [atom for atom in monomial if not on_host(atom)]
        factor = op("mul", product(atom for atom in monomial if atom not in varying), coefficient)
        ends = _atom_extremes(varying[0]) if varying else (const(1), const(1))
        if ends is None or len(varying) > 1 or used & free_in(varying):
            return None
        used |= free_in(varying)
        first, last = (op("mul", factor, end) for end in ends)
        if varying and not Facts().at_most(0, factor):
            ordered = isinstance(factor, Const)
            first, last = (last, first) if ordered else (op("min", first, last), op("max", first, last))
        low, high = low + poly(first), high + poly(last)
    return low.expr(), high.expr()


def _atom_extremes(atom: Expr) -> tuple[Expr, Expr] | None:
    match atom:
        case Index() if is_rectangular(atom):
            return atom.start, op("sub", atom.stop, 1)
        case Op(name="floordiv", args=(value, divisor)) if on_host(divisor) and Facts().at_most(0, divisor):
            ends = _extremes(value)
            return ends and (op("floordiv", ends[0], divisor), op("floordiv", ends[1], divisor))
    return None


def _out_of_range(span: Span, ends: tuple[Expr, Expr], where: str, *, negative: bool) -> Diagnostic:
    hint = "narrow the range, guard the access with `if` or `where`, or read with a boundary mode such as `.clamp[...]`"
    if negative:
        hint = f"a negative subscript never wraps: count from the size, as in `N - 1`, or {hint}"
    return Diagnostic(span, f"this subscript reaches {show(ends[0 if negative else 1])}, outside {where}", hint)


def within_boundary(boundary: str, at: Expr, size: Expr, facts: Facts) -> Expr:
    """Needs no division where a subscript reaches less than a whole size beyond either end."""
    last = op("sub", size, 1)
    if boundary != "clamp" and not facts.within(at, size):
        before, after = op("lt", at, 0), op("gt", at, last)
        period = size if boundary == "wrap" else op("max", op("mul", last, 2), 1)
        if not (facts.at_most(op("neg", last), at) and facts.at_most(at, op("mul", last, 2))):
            outside = op("mod", at, period)
            if boundary == "reflect":
                outside = op("min", outside, op("sub", period, outside))
            at = op("where", op("or", before, after), outside, at)
        elif boundary == "wrap":
            at = op("where", before, op("add", at, size), op("where", after, op("sub", at, size), at))
        else:
            at = op("min", op("max", at, op("neg", at)), op("sub", op("mul", last, 2), at))
    return op("min", op("max", at, 0), last)
