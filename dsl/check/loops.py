"""`for` loops, which are written out pass by pass."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from dslc.check.context import Binding, Context
from dslc.check.mistakes import Excess, Mistake
from dslc.check.values import constant
from dslc.program import build
from dslc.program.expr import FALSE, Expr
from dslc.syntax import limits, tree


def run_loop(node: tree.For, context: Context, run: Callable[[Iterable[tree.Statement], Context], object]) -> None:
    name, state, kernel_scope = node.binder.index, context.state, context.scope.maps[-1]
    try:
        start, stop = _ends(node.binder, context)
    except Mistake:
        inside = context.nested()
        inside.define(name, Binding(None, name.span))
        run(node.body, inside)  # so that what it stores is not reported as missing
        raise
    values: list[Expr] = [start]  # with an end that has no value yet, one pass stands for all
    if (first := constant(start)) is not None and (last := constant(stop)) is not None:
        count = max(int(last - first) + node.binder.inclusive, 0)
        state.passes += count
        if state.passes > limits.PASSES:
            raise Excess(f"the kernel's loops make more than the limit of {limits.PASSES:,} passes", span=node.span)
        values = [build.const(first + step) for step in range(max(count, 1))]
        context = context if count else replace(context, guard=FALSE)
    known, mistakes = set(kernel_scope), len(state.mistakes)
    for value in values:
        for temporary in set(kernel_scope) - known:  # each pass makes its own
            del kernel_scope[temporary]
        inside = context.nested()
        inside.define(name, Binding(value, name.span))
        run(node.body, inside)
        if len(state.mistakes) > mistakes:
            return


def _ends(binder: tree.Binder, context: Context) -> list[Expr]:
    if not binder.bounds:
        hint = f"write `for {binder.index.name} in 0..4`; to run a block at every point, write `forall`"
        raise Mistake("a `for` loop needs its range", hint, binder.span)
    return [_end(bound, context) for bound in binder.bounds]


def _end(node: tree.Expression, context: Context) -> Expr:
    end = build.unnamed(context.integer(node, "the end of a range"))
    if not context.is_compile_time(end):
        hint = "for every element write `forall`, for a recurrence a scan, and for a count `kernel f[STEPS = 4]`"
        raise Mistake("the range of a `for` loop must be known at compile time", hint, node.span)
    return end
