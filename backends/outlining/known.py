"""A kernel calls the routines that another variant has printed already, even for a single point."""

from collections.abc import Iterator, Mapping, Sequence

from dslc.backends.outlining.lanes import is_like
from dslc.backends.outlining.routines import Routine, definitions_in, is_logic, replacing, steering
from dslc.backends.tidying import inliner, with_bodies, without_unused
from dslc.program.expr import Expr, Op
from dslc.tile import ir, walking
from dslc.tile.ir import Body


def with_known_routines(kernel: ir.Kernel, routines: Sequence[Routine]) -> ir.Kernel:
    """Where a thread has one of each value, so that no call repeats what its elements would share."""
    fixed = steering(kernel)
    firsts = {each.name: each for each in reversed(routines)}.values()  # other kernels' routines may share a name
    patterns = {each: inliner({let.result: let.value for let in each.body})(each.result) for each in firsts}

    def outline(body: Body) -> Iterator[ir.Instruction]:
        definitions = definitions_in(body)

        def find(node: Expr) -> Expr | None:
            for routine, pattern in patterns.items() if isinstance(node, Op) else ():
                if found := _match(pattern, node, definitions):
                    return routine([found[parameter] for parameter in routine.parameters])
            return None

        rewrite = replacing(find, lambda node: node in fixed or is_logic(node))
        return (walking.map_operands(step, rewrite) for step in body)

    return without_unused(with_bodies(kernel, outline)) if routines and ir.held(kernel.axes) == 1 else kernel


def _match(pattern: Expr, node: Expr, definitions: Mapping[Expr, ir.Let]) -> dict[Expr, Expr] | None:
    """What stands at each part of the pattern, if the operations are the same."""
    found: dict[Expr, Expr] = {}
    pending = [(pattern, node)]
    while pending:
        part, own = pending.pop()
        value = definitions[own].value if own in definitions else own
        if part in found or not isinstance(part, Op | ir.Value):
            if found.get(part, part) != own:
                return None
        elif isinstance(part, Op) and is_like(value, part):
            pending += zip(part.args, value.children, strict=True)
        elif isinstance(part, Op) or part.dtype != own.dtype:
            return None
        found[part] = own
    return found
