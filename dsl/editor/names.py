"""Every place where a definition mentions a name, and which of its places gives that name."""

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from dslc.check.names import combiner_name, free_names
from dslc.errors import Span
from dslc.syntax import tree

Role = Literal["value", "function", "keyword", "title"]


@dataclass(frozen=True)
class Mention:
    name: tree.Name
    role: Role
    owner: tree.Definition
    calls: tuple[tree.Call, ...]  # around it, the innermost last


def mentions(owner: tree.Definition) -> list[Mention]:
    found: list[Mention] = []
    stack: list[tuple[object, Role, tuple[tree.Call, ...]]] = [(owner, "value", ())]
    while stack:
        node, role, calls = stack.pop()
        if isinstance(node, tree.Name):
            found += [Mention(node, role, owner, calls)] * (node.name != tree.ELLIPSIS)
        elif isinstance(node, tuple):
            stack += [(item, role, calls) for item in node]
        elif isinstance(node, tree.Node):
            inside = (*calls, node) if isinstance(node, tree.Call) else calls
            stack += [(part, its_role, inside) for part, its_role in _parts(node)]
    return sorted(found, key=lambda mention: position(mention.name.span))


def _parts(node: tree.Node) -> Iterator[tuple[object, Role]]:
    if isinstance(node, tree.Call):
        yield node.function, "function"
        yield from ((each, "function" if each is combiner_name(node) else "value") for each in node.arguments)
        yield node.clauses, "value"
        for keyword, value in node.keywords:
            yield from ((keyword, "keyword"), (value, "value"))
        return
    is_titled = isinstance(node, tree.Kernel | tree.Function | tree.Const)
    for field in dataclasses.fields(node):
        if field.name != "mode":
            yield getattr(node, field.name), "title" if is_titled and field.name == "name" else "value"


def position(span: Span) -> tuple[int, int]:
    return span.line, span.column


def giver(mention: Mention, others: Collection[Mention], given: Collection[Span]) -> Span | None:
    """`given` has the places at which the checker saw a kernel give a name."""
    name = mention.name
    for call in reversed(mention.calls):
        if (index := _bound_by(call, name.name)) and not _is_outside(name, call):
            return index.span
    if isinstance(function := mention.owner, tree.Function):
        targets = [step.target for step in function.body if isinstance(step, tree.Assign)]
        given = [each.span for each in free_names(function.parameters, *targets)]
    places = [
        other.name.span
        for other in others
        if other.owner is mention.owner and other.name == name and other.name.span in given
        if not any(_bound_by(call, name.name) is other.name for call in other.calls)
    ]
    earlier = [place for place in places if position(place) <= position(name.span)]
    if earlier:
        return earlier[-1]
    # A signature may use a name before it gives it.
    return places[0] if places and not _is_in_body(mention) else None


def _bound_by(call: tree.Call, name: str) -> tree.Name | None:
    binders = (clause for clause in call.clauses if isinstance(clause, tree.Binder))
    return next((binder.index for binder in binders if binder.index.name == name), None)


def _is_outside(name: tree.Name, call: tree.Call) -> bool:
    """As a rank is, and the range of the index itself."""
    return any(use is name for use in free_names(call))


def _is_in_body(mention: Mention) -> bool:
    owner = mention.owner
    return isinstance(owner, tree.Kernel) and any(
        position(s.span) <= position(mention.name.span) for s in owner.body[:1]
    )
