"""The forward pass of training. It also gives statistics and checkpoints, which spare the backward pass work."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

from dslc.derive.checkpoints import add_checkpoints, bytes_of, checkpoints_in, is_worth_resuming
from dslc.derive.reverse import Backward
from dslc.derive.shapes import with_roles
from dslc.derive.tape import Tape
from dslc.operations import OPERATIONS, ORDERED_POINTS
from dslc.program.bounds import with_fault_guards
from dslc.program.build import unnamed
from dslc.program.combiners import fixed_points
from dslc.program.depth import deep_recursion
from dslc.program.expr import Expr, Op, Read, Reduce, Scan, Tensor, Var, walk
from dslc.program.ir import Program, Statement, reads_in
from dslc.program.recurrences import is_recurrence
from dslc.program.runaway import without_runaways
from dslc.program.signature import LEADING

_ROUNDED = ("add", "sub", "div", "sqrt")  # differently under fast_math, as their neighbours allow


@dataclass(frozen=True)
class Forward:
    name: str  # of the kernel
    program: Program
    saved: tuple[Tensor, ...]  # its last outputs

    def backward(self, wrt: Collection[str]) -> Backward:
        """It also takes each result that spares it more bytes than that result has, as `x + residual` does."""
        best = Backward(self.program, wrt, self.saved, f"{self.name}_backward")
        for result in _plain_results(self.program):
            if result.name in {tensor.name for tensor in best.program().temporaries}:
                other = Backward(self.program, wrt, (*best.saved, result), best.name)
                best = min(best, other, key=_bytes_read)
        return best

    def unused_seeds(self, backward: Backward) -> list[str]:
        """Those of the statistics, which only a second derivative gives."""
        return [seed.name for output, seed in backward.seeds.items() if output in self.saved]


@deep_recursion()
def forward_of(program: Program) -> Forward:
    """`program` is pure."""
    tape = Tape(program)
    statements = with_fault_guards(without_runaways(program), tape.facts)
    tape.extract(statements, lambda node: _is_statistic(node) or is_worth_resuming(node, statements))
    stores = Counter(store.tensor for store in tape.statements)
    candidates = [store for store in tape.statements if stores[store.tensor] == 1 and _may_save(store)]
    resumable = checkpoints_in(tape.statements, program.outputs)
    checkpoints = [
        add_checkpoints(store, tape)
        for store in filter(tape.is_definition, candidates)
        if (scan := unnamed(store.value)) not in resumable and is_worth_resuming(scan, tape.statements)
    ]
    offered = [store.tensor for store in candidates if _is_statistic(unnamed(store.value))] + checkpoints
    whole = replace(tape.program(program), name=f"{program.name}_forward")

    def saving(tensors: list[Tensor]) -> Forward:
        outputs = {tensor: replace(tensor, role="output") for tensor in tensors}
        unwanted = set(checkpoints) - set(tensors)
        wanted = tuple(store for store in whole.statements if store.tensor not in unwanted)
        temporaries = tuple(tensor for tensor in whole.temporaries if tensor not in unwanted)
        saver = with_roles(replace(whole, statements=wanted, temporaries=temporaries), outputs)
        return Forward(program.name, saver, saver.outputs[len(program.outputs) :])

    if not offered:
        return saving([])
    generous = saving(offered)
    backward = Backward(generous.program, differentiable(program), generous.saved)
    read = {each.tensor.name for each in reads_in(*backward.program(generous.unused_seeds(backward)).statements)}
    return saving([tensor for tensor in offered if tensor.name in read])


def differentiable(program: Program) -> list[str]:
    """The parameters that can have a gradient."""
    return [entry.name for entry in program.parameters if isinstance(entry, Tensor) and entry.dtype.is_float]


def _plain_results(program: Program) -> list[Tensor]:
    """The outputs that one pointwise store gives, and that nothing reads before it."""
    stores = Counter(store.tensor for store in program.statements)
    early = {read.tensor for read in reads_in(*program.statements) if read.version == 0}
    return [
        store.tensor
        for store in program.statements
        if store.tensor in program.outputs and stores[store.tensor] == 1 and store.tensor not in early
        if not store.accumulate and not any(isinstance(node, Reduce | Scan) for node in walk(*store.expressions))
    ]


def _bytes_read(backward: Backward) -> int:
    return bytes_of({each.tensor for each in reads_in(*backward.program().statements) if each.tensor.role == "input"})


def _is_statistic(node: Expr) -> bool:
    """A long reduction whose result has fewer dimensions than what it reads, and so is cheap to keep."""
    if is_recurrence(node):  # apart, its items would each need a backward pass
        return False
    if not isinstance(node, Reduce) or (fixed_points(node.axes) or ORDERED_POINTS + 1) <= ORDERED_POINTS:
        return False
    rank = max((len(read.subscripts) for read in walk(node) if isinstance(read, Read)), default=0)
    # The backward pass finds the winner of a `max` by its value, which it must compute to the same bits.
    return len(node.free) < rank and (node.how not in ("max", "min") or all(map(_repeats, walk(*node.values))))


def _repeats(node: Expr) -> bool:
    if isinstance(node, Op) and node.name in OPERATIONS and node.dtype.is_float:
        return OPERATIONS[node.name].exact and node.name not in _ROUNDED
    return node.tensor.role == "input" if isinstance(node, Read) else not isinstance(node, Reduce | Scan)


def _may_save(store: Statement) -> bool:
    """A shape has `...` only at its start, and a float that changes between calls must not decide one."""
    shape = store.tensor.shape
    floats = any(isinstance(node, Var) and node.dtype.is_float for node in walk(*shape))
    return store.tensor.role == "temporary" and LEADING not in shape[1:] and not floats and not store.accumulate
