"""Which names an expression uses, as it is written."""

from collections.abc import Iterator

from dslc.syntax import tree


def parts(node: tree.Node) -> tuple[tree.Node, ...]:
    """The statements and expressions directly inside a node, in order. Names that it binds or calls are left out."""
    match node:
        case tree.Operator() | tree.Comparison():
            return node.operands
        case tree.Tuple():
            return node.items
        case tree.Binder():
            return node.bounds
        case tree.Element():
            return (node.fill, *node.subscripts) if node.fill else node.subscripts
        case tree.Call():
            return (*node.arguments, *node.clauses, *(value for _, value in node.keywords))
        case tree.Type():
            return node.shape or ()
        case tree.Assign():
            return node.target, node.value
        case tree.Declare():
            return (node.type, node.fill) if node.fill else (node.type,)
        case tree.Forall():
            return (*node.binders, *node.body)
        case tree.For():
            return (node.binder, *node.body)
        case tree.If():
            return (node.condition, *node.then, *node.otherwise)
        case tree.Require():
            return (node.condition,)
        case tree.Result():
            return (node.value,)
    return ()


def descendants(*roots: tree.Node) -> Iterator[tree.Node]:
    stack = list(reversed(roots))
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(parts(node))


def free_names(*roots: tree.Node) -> Iterator[tree.Name]:
    """The uses of names as values, in order, without those that a reduction inside binds."""
    stack: list[tuple[tree.Node, frozenset[str]]] = [(root, frozenset()) for root in reversed(roots)]
    while stack:
        node, bound = stack.pop()
        if isinstance(node, tree.Name) and node.name not in bound:
            yield node
        elif isinstance(node, tree.Call):
            stack += reversed(list(_scoped_parts(node, bound)))
        else:
            stack += [(part, bound) for part in reversed(parts(node))]


def starts_with_sign(node: tree.Expression) -> bool:
    """As a line does that was meant to go on with the one before."""
    while isinstance(node, tree.Operator) and len(node.operands) == 2:
        node = node.operands[0]
    return isinstance(node, tree.Operator) and node.symbol in ("+", "-")


def combiner_name(call: tree.Call) -> tree.Name | None:
    """The function that `reduce` or `scan` is given. A user's own function of those names takes no options."""
    match call:
        case tree.Call(tree.Name("reduce" | "scan"), [tree.Name() as name, *_]) if call.keywords or call.clauses:
            return name
    return None


def _scoped_parts(call: tree.Call, outer: frozenset[str]) -> Iterator[tuple[tree.Node, frozenset[str]]]:
    inner = outer
    for clause in call.clauses:
        yield clause, inner
        if isinstance(clause, tree.Binder):
            inner |= {clause.index.name}
    yield from ((argument, inner) for argument in call.arguments if argument is not combiner_name(call))
    yield from ((value, inner if name.name == "weight" else outer) for name, value in call.keywords)
