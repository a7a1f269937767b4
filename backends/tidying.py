"""Takes out of a kernel what would only cost its reader time. The results stay as they are."""

import math
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeGuard

from dslc.dtypes import BOOL, F32, I32, I64
from dslc.lower.arithmetic import index_op
from dslc.lower.division import least_safe_key
from dslc.lower.pipeline import FaultBase, Launch, Pipeline
from dslc.program.build import all_of, conjuncts, const, op
from dslc.program.depth import deep_recursion
from dslc.program.expr import Const, Expr, Op, rewriter, walk
from dslc.tile import ir, walking
from dslc.tile.ir import Body

_CHEAP = frozenset({"index_add", "index_sub", "index_mul", "shr", "cast", "lt", "le", "gt", "ge", "eq", "ne"})
_SHORTEST_NAMED = 2  # operations, apart from casts
WHY_DIVISIONS_BRANCH = ir.Comment(
    "The quick way is exact for dividends of size 2^-96 to 2^64, or 0, and divisors of 2^-50 to 2^28."
)
_WHAT_KEYS_ARE = ir.Comment(
    "Twice a float's bits plus 0x7FFFFFFF orders sizes, with 0 last, and is -0x61000001 for 2^-96."
)


def with_kernels(pipeline: Pipeline, change: Callable[[ir.Kernel], ir.Kernel]) -> Pipeline:
    return replace(pipeline, launches=tuple(replace(each, kernel=change(each.kernel)) for each in pipeline.launches))


def with_bodies(kernel: ir.Kernel, change: Callable[[Body], Iterator[ir.Instruction]]) -> ir.Kernel:
    """Changes the kernel's body, and that of each loop and branch."""
    return replace(kernel, body=walking.with_bodies_changed(kernel.body, change))


def tidied(kernel: ir.Kernel) -> ir.Kernel:
    kernel = _with_scalar_faults(with_bodies(_without_second_runs(kernel), _without_repeats))
    kernel = _without_anonymous_tests(_without_anonymous_scalars(without_unused(kernel)))
    parameters = {each.value for each in kernel.parameters if isinstance(each, ir.Scalar)}
    kernel = rewritten(kernel, rewriter(lambda node: _as_written(_one_shift(_low_word(_unsealed(node, parameters))))))
    kernel = rewritten(kernel, rewriter(partial(_less_a_plain_choice, definitions=definitions_of(kernel))))
    return with_bodies(_without_second_names(kernel), partial(_explaining_branches, with_keys=not kernel.views))


def _explaining_branches(body: Body, *, with_keys: bool) -> Iterator[ir.Instruction]:
    """A kernel with views has a helper for its keys, which explains them."""
    for step in body:
        if isinstance(step, ir.If) and step.merged:  # nothing else chooses between values
            yield WHY_DIVISIONS_BRANCH
            if with_keys and least_safe_key() in walk(step.condition):
                yield _WHAT_KEYS_ARE
        yield step


def _with_scalar_faults(kernel: ir.Kernel) -> ir.Kernel:
    """A fault that is the same for all points of a tile needs only the first of them to be in range.

    A scalar condition is written at its store.
    """
    definitions = definitions_of(kernel)

    def at_first_point(test: Expr) -> Expr:
        match definitions.get(test, test):
            case Op(name="lt", args=(place, end)) as bound if not ir.axes_in(end):
                match definitions.get(place, place):
                    case ir.Position():
                        return replace(bound, args=(const(0, place.dtype), end))
                    case Op(name="index_add", args=(start, ir.Position())) if not ir.axes_in(start):
                        return replace(bound, args=(start, end))
        return test

    def scalar(step: ir.Instruction) -> ir.Instruction:
        if not is_fault(step):
            return step
        first = all_of(map(at_first_point, conjuncts(definitions.get(step.access.mask, step.access.mask))))
        return step if ir.axes_in(first) else replace(step, access=replace(step.access, mask=first))

    return with_bodies(kernel, lambda body: map(scalar, body))


def _without_second_names(kernel: ir.Kernel) -> ir.Kernel:
    """Outside loops and branches nothing changes, so a value's first name will do."""
    lets = [step for step in kernel.body if isinstance(step, ir.Let) and not step.label]
    aliases: dict[Expr, Expr] = {
        let.result: let.value for let in lets if isinstance(let.value, ir.Value) and let.value.axes == let.result.axes
    }
    return rewritten(without_lets(kernel, aliases), inliner(aliases))


def _without_second_runs(kernel: ir.Kernel) -> ir.Kernel:
    """Two statements may each load, widen and unpack one run of an input."""
    if not any(isinstance(step, ir.Unpack) for step in kernel.body):
        return kernel
    firsts: dict[object, tuple[ir.Value, ...]] = {}
    seconds: dict[Expr, Expr] = {}
    body, rename = [], rewriter(lambda node: seconds.get(node, node))
    for step in kernel.body:
        key: object = None
        match walking.map_operands(step, rename):
            case ir.Load(_, access) if access.along and not access.buffer.written:
                key = access
            case ir.Let(result, Op(name="cast") as value, label="") if result.axes:
                key = value, result.axes
            case ir.Unpack(_, value):
                key = value
        if key is not None and firsts.setdefault(key, results := walking.results(step)) != results:
            seconds |= zip(results, firsts[key], strict=True)
        else:
            body.append(step)
    return rewritten(replace(kernel, body=tuple(body)), rename)


def _unsealed(node: Expr, parameters: Container[Expr]) -> Expr:
    """No compiler can find a negation in the product of two parameters."""
    match node:
        case Op(name="seal", args=(Op(name="index_mul", args=factors) as product,)):
            sources = (each.args[0] if isinstance(each, Op) and each.name == "cast" else each for each in factors)
            if all(source in parameters and source.dtype.kind == "int" for source in sources):
                return product
    return node


def _less_a_plain_choice(node: Expr, definitions: Mapping[Expr, Expr]) -> Expr:
    """A choice of 1.0 or 0.0 is sealed for the sign of a negated 0. That cannot show beside a power, never -0.0."""
    match node:
        case Op(name="sub", args=(first, Op(name="bitcast", args=(Op(name="seal", args=(choice,)),)))):
            match definitions.get(first, first), choice:
                case Op(name="exp" | "exp2"), Op(name="where", args=(test, Const(value=0x3F800000), Const(value=0))):
                    if node.dtype == F32:
                        return replace(node, args=(first, op("where", test, const(1, F32), const(0, F32))))
    return node


def _without_anonymous_scalars(kernel: ir.Kernel) -> ir.Kernel:
    """`slot >= 0` says more than a name for it would, and is hardly longer."""
    short: dict[Expr, Expr] = {}
    for step in walking.instructions(kernel.body):
        if isinstance(step, ir.Let) and step.is_anonymous and not step.result.axes:
            value = rewriter(lambda node: node, short)(step.value)
            operations = [node for node in walk(value) if isinstance(node, Op)]
            if sum(node.name != "cast" for node in operations) <= _SHORTEST_NAMED and all(map(_is_cheap, operations)):
                short[step.result] = value
    return rewritten(without_lets(kernel, short), rewriter(lambda node: node, short))


def _without_anonymous_tests(kernel: ir.Kernel) -> ir.Kernel:
    """The same goes for `c <= 1.0`."""
    tests: dict[Expr, Expr] = {}
    for step in walking.instructions(kernel.body):
        match step:
            case ir.Let(result, Op(args=args) as test, label="") if test.dtype == BOOL and args[0].dtype.is_float:
                if not any(isinstance(arg, Op) for arg in args) and ir.axes_in(test) == set(result.axes):
                    tests[result] = test
    return rewritten(without_lets(kernel, tests), rewriter(lambda node: node, tests))


def _is_cheap(node: Op) -> bool:
    return node.name in _CHEAP and node.args[0].dtype.kind == "int" and not node.dtype.is_float


def definitions_of(kernel: ir.Kernel) -> dict[Expr, Expr]:
    return {step.result: step.value for step in walking.instructions(kernel.body) if isinstance(step, ir.Let)}


def scalar_definitions(kernel: ir.Kernel) -> dict[Expr, Expr]:
    return {name: value for name, value in definitions_of(kernel).items() if not ir.axes_in(name)}


def inliner(definitions: Mapping[Expr, Expr]) -> Callable[[Expr], Expr]:
    """A function that writes these names out, also where one's definition has another."""
    inlined: Callable[[Expr], Expr] = rewriter(lambda node: inlined(definitions[node]) if node in definitions else node)
    return inlined


def conditions_in(mask: Expr, definitions: Mapping[Expr, Expr]) -> frozenset[Expr]:
    """Those that `mask` joins with `and`, also behind names."""
    parts = (
        conditions_in(definitions[each], definitions) if each in definitions else {each} for each in conjuncts(mask)
    )
    return frozenset[Expr]().union(*parts)


def _low_word(node: Expr) -> Expr:
    """Narrowing to an i32 needs no mask that keeps those bits, and undoes a widening."""
    match node:
        case Op(name="cast", args=(Op(name="and", args=(value, Const(value=int(bits)))),)) if node.dtype == I32:
            if value.dtype == I64 and ~bits & 0xFFFFFFFF == 0:
                return _low_word(Op(I32, "cast", (value,)))
        case Op(name="cast", args=(Op(name="cast", args=(value,)) as wide,)) if wide.dtype == I64:
            if node.dtype == value.dtype == I32:
                return value
    return node


def _one_shift(node: Expr) -> Expr:
    """The upper bits of a field are a field."""
    match node:
        case Op(name="shr", args=(Op(name="and", args=(inner, Const(value=int(mask)))), Const(value=int(more)))):
            match inner:
                case Op(name="shr", args=(value, Const(value=int(count)))):
                    if mask >= 0 and count + more < node.dtype.bits:
                        shifted = replace(inner, args=(value, const(count + more, node.dtype)))
                        return Op(node.dtype, "and", (shifted, const(mask >> more, node.dtype)))
    return node


def _as_written(node: Expr) -> Expr:
    """Lowering adds negative numbers, converts a bool by a choice, and gives each exponential a weight."""
    match node:
        case Op(name="mul", args=(Const(value=1), Op(name="rough_exp2") as term)):
            return term
        case Op(name="where", args=(test, Const(value=1), Const(value=0))) if node.dtype == I32:
            return Op(I32, "cast", (test,))
        case Op(name="add", args=(value, Const(value=int(number)))) if node.dtype.smallest < number < 0:
            return Op(node.dtype, "sub", (value, const(-number, node.dtype)))
    return node


def _without_repeats(body: Body) -> Iterator[ir.Instruction]:
    """Copies of a statement quote it once. Of the faults under one condition, the last overwrites the others."""
    last_faults = {step.access: step for step in body if is_fault(step)}
    quoted = set()
    for step in body:
        if isinstance(step, ir.Comment):
            if step in quoted:
                continue
            quoted.add(step)
        if not is_fault(step) or last_faults[step.access] is step:
            yield step


def without_unused(kernel: ir.Kernel) -> ir.Kernel:
    if not (unused := definitions_of(kernel).keys() - walking.values_in(kernel.body)):
        return kernel
    return without_unused(without_lets(kernel, unused))


def without_lets(kernel: ir.Kernel, results: Container[Expr]) -> ir.Kernel:
    return with_bodies(kernel, lambda body: (s for s in body if not (isinstance(s, ir.Let) and s.result in results)))


def rewritten(kernel: ir.Kernel, rewrite: Callable[[Expr], Expr]) -> ir.Kernel:
    return with_bodies(kernel, lambda body: (walking.map_operands(step, rewrite) for step in body))


def is_fault(step: ir.Instruction) -> TypeGuard[ir.Store]:
    return isinstance(step, ir.Store) and step.access.buffer.space == "host"


def in_subscripts(access: ir.Access, kernel: ir.Kernel) -> ir.Access:
    """Lowering adds the lanes of a run to the offset of its first element. In a view, they go into a subscript."""
    match access.offset:
        case Op(name="index_add", args=(Op(name="element") as first, lanes)):
            [strides] = (view.strides for view in kernel.views if view.buffer == access.buffer)
            unit = max(dim for dim, each in enumerate(strides) if isinstance(each, Const) and each.value == 1)
            places = (index_op("add", at, lanes) if dim == unit else at for dim, at in enumerate(first.args))
            return replace(access, offset=replace(first, args=tuple(places)))
    return access


@deep_recursion()
def with_zeroed_loads(kernel: ir.Kernel) -> ir.Kernel:
    """A choice between 0 and what was loaded, or its square, by the load's own mask, is left to the load."""
    loads: dict[Expr, ir.Load] = {s.result: s for s in walking.instructions(kernel.body) if isinstance(s, ir.Load)}
    definitions, zeroed = definitions_of(kernel), set[Expr]()

    def zero_without(value: Expr, mask: frozenset[Expr]) -> set[Expr] | None:
        """The loads that make `value` 0 where a condition of the mask fails, if they give 0 there."""
        match definitions.get(value, value):
            case Op(name="cast" | "abs" | "add" | "mul", args=args):
                parts = [zero_without(arg, mask) for arg in args]
                return None if None in parts else set[Expr]().union(*filter(None, parts))
            case ir.Value() as loaded if loaded in loads and loaded.dtype.size > 1:  # neither backend has fp8 constants
                return {loaded} if mask <= conditions_in(loads[loaded].access.mask, definitions) else None
        return None

    def rule(node: Expr) -> Expr:
        match node:
            case Op(name="where", args=(mask, chosen, Const(value=0) as zero)) if math.copysign(1, zero.value) > 0:
                is_as_large = ir.axes_in(chosen) == ir.axes_in(node)
                if is_as_large and (found := zero_without(chosen, conditions_in(mask, definitions))):
                    zeroed.update(found)
                    return chosen
        return node

    def marked(body: Body) -> Iterator[ir.Instruction]:
        for step in body:
            yield replace(step, zeroed=True) if isinstance(step, ir.Load) and step.result in zeroed else step

    return with_bodies(rewritten(kernel, rewriter(rule)), marked)


def rounded_up(expr: Expr) -> Expr | None:
    """The `n` of `(n + size - 1) // size`, for a tile's size."""
    match expr:
        case Op(name="floordiv", args=(Op(name="index_sub", args=(Op(name="index_add") as padded, one)), size)):
            if isinstance(size, ir.TileSize) and padded.args[1] == size and one == const(1, size.dtype):
                return padded.args[0]
    return None


def with_one_fault(launch: Launch) -> Launch:
    """For a launcher that does not tell faults apart. The kernel stores 1 for each, and needs no base."""
    kernel = without_unused(with_bodies(launch.kernel, _storing_one))
    pairs = [pair for pair in zip(kernel.parameters, launch.arguments, strict=True) if pair[1] != FaultBase()]
    kernel = replace(kernel, parameters=tuple(parameter for parameter, _ in pairs))
    return replace(launch, kernel=kernel, arguments=tuple(argument for _, argument in pairs))


def _storing_one(body: Body) -> Iterator[ir.Instruction]:
    """Scalar faults with a condition in common are one, in the place of the last."""
    steps: list[ir.Instruction] = []
    waiting: ir.Store | None = None
    for step in body:
        if is_fault(step):
            step = replace(step, value=const(1, I32))
            if not ir.axes_in(step.access.mask):
                if waiting and (mask := _either(waiting.access.mask, step.access.mask)):
                    steps.remove(waiting)
                    step = replace(step, access=replace(step.access, mask=mask))
                waiting = step
        steps.append(step)
    return iter(steps)


def _either(first: Expr, second: Expr) -> Expr | None:
    """None unless the two have a condition in common."""
    common = [test for test in conjuncts(first) if test in conjuncts(second)]
    rests = (all_of(test for test in conjuncts(mask) if test not in common) for mask in (first, second))
    return all_of([*common, op("or", *rests)]) if common else None
