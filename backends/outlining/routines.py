"""Functions that printed kernels call, and the places where a call may stand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from dslc.backends.tidying import definitions_of
from dslc.dtypes import BOOL
from dslc.program.expr import Expr, Op, walk
from dslc.tile import ir, walking
from dslc.tile.ir import Body


@dataclass(frozen=True)
class Routine:
    """A pure function of single elements, whose types are wide or bool. One with a `purpose` serves any kernel."""

    name: str
    parameters: tuple[ir.Value, ...]
    body: tuple[ir.Let, ...]
    result: Expr
    purpose: str = ""
    is_handwritten: bool = False  # it is among each backend's own helpers, and has no body here

    def __call__(self, arguments: Sequence[Expr]) -> "Call":
        return Call(self.result.dtype, "call", tuple(arguments), self)


@dataclass(frozen=True, eq=False, repr=False)
class Call(Op):
    routine: Routine


def with_lines(result: Expr, names: Mapping[Expr, str]) -> tuple[tuple[ir.Let, ...], Expr]:
    """A routine's body and result. The parts that have `names` get a line."""
    body: list[ir.Let] = []
    values: dict[Expr, Expr] = {}
    for node in walk(result):
        values[node] = node.map(values.__getitem__)
        if node in names and node != result:
            body.append(ir.Let(ir.Value(node.dtype, names[node]), values[node]))
            values[node] = body[-1].result
    return tuple(body), values[result]


def routines_in(*exprs: Expr) -> list[Routine]:
    """Those that are called and have a body, each after the ones that it calls."""
    calls = (node for node in walk(*exprs) if isinstance(node, Call))
    called = dict.fromkeys(call.routine for call in calls if not call.routine.is_handwritten)
    inner = (routines_in(*(let.value for let in routine.body), routine.result) for routine in called)
    return list(dict.fromkeys([*(routine for routines in inner for routine in routines), *called]))


def routines_of(kernel: ir.Kernel) -> list[Routine]:
    return routines_in(*(operand for step in walking.instructions(kernel.body) for operand in walking.operands(step)))


def steering(kernel: ir.Kernel) -> set[Expr]:
    """The integers and bools behind addresses, masks and control flow. Printers must see how those are made."""
    steps = list(walking.instructions(kernel.body))
    definitions = definitions_of(kernel)
    accesses = (step for step in steps if isinstance(step, ir.Accessing))
    placed = (step.access for step in accesses if not (isinstance(step, ir.Atomic) and is_counted(step.access)))
    pending = [each for access in placed for each in (access.offset, access.mask)]
    pending += [bound for step in steps if isinstance(step, ir.Loop) for bound in (step.start, step.stop, step.step)]
    pending += [step.condition for step in steps if isinstance(step, ir.If)]
    found: set[Expr] = set()
    while pending:
        if (node := pending.pop()) not in found and not node.dtype.is_float:
            found.add(node)
            pending += [definitions[node]] if node in definitions else node.children
    return found


def is_counted(access: ir.Access) -> bool:
    """Whether an atomic goes to single bins of a block's own table. No printer asks how it finds them."""
    return access.buffer.space == "shared" and access.along is None


def is_logic(node: Expr) -> bool:
    """TileLang refuses a macro in an operand of `and`, `or` or `not`."""
    return isinstance(node, Op) and node.dtype == BOOL and node.args[0].dtype == BOOL


def definitions_in(body: Body) -> dict[Expr, ir.Let]:
    """The body's own, so that nothing moves into a loop from before it. The arms of a branch give their results."""
    arms = (inner for step in body if isinstance(step, ir.If) for inner in (*step.body, *step.otherwise))
    return {step.result: step for step in (*body, *arms) if isinstance(step, ir.Let)}


def replacing(find: Callable[[Expr], Expr | None], closed: Callable[[Expr], bool]) -> Callable[[Expr], Expr]:
    """A function that rewrites from the top down, and leaves what is `closed` as it is."""
    done: dict[Expr, Expr] = {}

    def rewrite(node: Expr) -> Expr:
        if node not in done:
            done[node] = node if closed(node) else (find(node) or node).map(rewrite)
        return done[node]

    return rewrite
