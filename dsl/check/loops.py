"""`for` loops. One is checked once, for `program/loops.py` to make a recurrence of, or else pass by pass."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from dslc.check.calls import calls_kernel
from dslc.check.context import Binding, Context, Storage
from dslc.check.launch_time import refuse_device_operations, specialised
from dslc.check.mistakes import Excess, Mistake
from dslc.check.names import descendants
from dslc.check.temporaries import widen
from dslc.check.values import constant
from dslc.dtypes import Number
from dslc.errors import Diagnostic
from dslc.program import build
from dslc.program.expr import FALSE, Expr, Var
from dslc.program.loop_pass import Loop, NotRollable
from dslc.program.poly import poly
from dslc.syntax import limits, tree

_FEW_PASSES = 8  # which are better written out, since their state can then be spread over threads
Run = Callable[[Iterable[tree.Statement], Context], object]


def run_loop(node: tree.For, context: Context, run: Run) -> None:
    name, state = node.binder.index, context.state
    try:
        start, stop = _ends(node.binder, context)
    except Mistake:
        inside = context.nested()
        inside.define(name, Binding(None, name.span))
        run(node.body, inside)  # so that what it stores is not reported as missing
        raise
    first, last = constant(start), constant(stop)
    _warn_of_counting_down(node.binder, start, last, context)
    is_long = first is not None and last is not None and last - first > _FEW_PASSES
    may_roll = is_long or not (context.is_compile_time(start) and context.is_compile_time(stop))
    if may_roll and context.live and not context.in_rolled_loop and node.span not in state.written_out:
        _roll(node, start, stop, context, run)
    else:
        _write_out(
            node, specialised(start, node.binder, context), specialised(stop, node.binder, context), context, run
        )


def _warn_of_counting_down(binder: tree.Binder, start: Expr, stop: Number | None, context: Context) -> None:
    """From a size down to 0, as in `T - 1..0`."""
    terms = [(atoms, factor) for atoms, factor in poly(start).terms if atoms]
    grows = all(factor > 0 and all(isinstance(a, Var) and a.is_size for a in atoms) for atoms, factor in terms)
    if terms and grows and stop is not None and poly(start).offset >= -1 and stop <= 1:
        name = binder.index.name
        hint = f"to go backward, write `for step in 0..N {{ {name} = N - 1 - step; ... }}`"
        message = "a range only counts up, so this one is empty"
        context.state.warnings.append(Diagnostic(binder.span, message, hint, severity="warning"))


def _roll(node: tree.For, start: Expr, stop: Expr, context: Context, run: Run) -> None:
    name, state = node.binder.index, context.state
    parts = list(descendants(*node.body))
    if any(calls_kernel(part, context) for part in parts if isinstance(part, tree.Call)):
        raise NotRollable(node.span, "it calls a kernel")
    found_as = {}
    for part in (part for part in parts if isinstance(part, tree.Assign)):
        target = part.target.tensor if isinstance(part.target, tree.Element) else part.target
        known = context.scope.get(target.name) if isinstance(target, tree.Name) else None
        if known and isinstance(known.meaning, Storage) and known.meaning.tensor.name not in found_as:
            assert isinstance(target, tree.Name)
            storage = widen(part, target, known.meaning, context)  # since no pass may change its type
            storage.version += 1
            found_as[storage.tensor.name] = storage.version
    index = state.ranges.index(name.name, start, stop)
    inside, mistakes = replace(context.nested(), in_rolled_loop=True), len(state.mistakes)
    before = len(state.statements) - len(state.tables)  # a table's statement goes to the very start
    inside.define(name, Binding(index, name.span))
    run(node.body, inside)
    if len(state.mistakes) > mistakes:
        raise NotRollable(node.span, f"`{name.name}` is needed at compile time")
    body = slice(before + len(state.tables), None)
    state.statements[body] = [replace(store, axes=(index, *store.axes)) for store in state.statements[body]]
    state.loops.append(Loop(index.serial, node.span, found_as))


def _write_out(node: tree.For, start: Expr, stop: Expr, context: Context, run: Run) -> None:
    name, state, kernel_scope = node.binder.index, context.state, context.scope.maps[-1]
    values: list[Expr] = [start]  # with an end that has no value yet, one pass stands for all
    if (first := constant(start)) is not None and (last := constant(stop)) is not None:
        count = max(int(last - first), 0)
        state.passes += count
        if state.passes > limits.PASSES:
            why = f"this one is written out, because {reason}" if (reason := state.written_out.get(node.span)) else ""
            raise Excess(
                f"the kernel's loops make more than the limit of {limits.PASSES:,} passes", why, node.binder.span
            )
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


def _ends(binder: tree.Binder, context: Context) -> tuple[Expr, Expr]:
    if not binder.bounds:
        hint = f"write `for {binder.index.name} in 0..4`; to run a block at every point, write `forall`"
        raise Mistake("a `for` loop needs its range", hint, binder.span)
    start, stop = (_end(bound, context) for bound in binder.bounds)
    return start, build.op("add", stop, int(binder.inclusive))


def _end(node: tree.Expression, context: Context) -> Expr:
    end = build.unnamed(context.integer(node, "the end of a range"))
    if not build.on_host(end):
        refuse_device_operations(end, "the range of a `for` loop", node.span)
        hint = "loop up to a size, and put the block under a condition such as `if t < length[b]`"
        raise Mistake("the range of a `for` loop must be known before launch", hint, node.span)
    return end
