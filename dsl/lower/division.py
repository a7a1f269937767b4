"""Exact f32 division by a divisor that many elements share, in three instructions each instead of ten.

With r the correctly rounded 1 / d, and q = a * r, the value q - (q * d - a) * r in two fused steps is the correctly
rounded a / d (Markstein; Brisebarre, Muller and Raina), as long as no step overflows or underflows. Each form here
rules that out in its own way. The last checks that its operands are far from both, and otherwise divides as usual.
"""

from __future__ import annotations

import math
import struct
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING

from dslc.dtypes import BOOL, F8E4M3, F8E5M2, F16, F32, I8, I16, I32, U8
from dslc.lower.arithmetic import float_operation, has_exact_reciprocal, reinterpret
from dslc.lower.builder import Builder
from dslc.lower.combining import reduce_tile
from dslc.lower.names import Naming
from dslc.lower.newton import finite, refined_inverse
from dslc.lower.scope import Scope
from dslc.program.build import all_of, bitcast, const, op, unnamed
from dslc.program.combiners import product_of, simple
from dslc.program.expr import Const, Expr, Named, Op, Read, Reduce, Scan, walk
from dslc.program.ir import Statement, nodes_in
from dslc.tile.ir import Axis, If, Let, Merged, axes_in, held

if TYPE_CHECKING:
    from dslc.lower.expressions import Lowering

_DIVIDENDS = (2.0**-96, 2.0**64)  # and 0
_DIVISORS = (2.0**-50, 2.0**28)
_LARGEST_COUNT = 2**16
_COARSE_TYPES = (F16, F8E4M3, F8E5M2, I8, U8, I16, I32)
_CALM_FUNCTIONS = ("erf", "erfc", "tanh", "atan", "exp", "sigmoid")  # near 0, they do not magnify an error
_LEAST_SHARING = 8  # elements of a thread with one divisor
_LEAST_ELEMENTS = 16  # of a thread, to pay for the check
_PLAIN_COST, _NOTABLE_SLOWDOWN = 4, 1.015  # instructions that a plain division takes more


def divide(lowering: Lowering, node: Op, dividend: Expr, divisor: Expr, scope: Scope) -> Expr:
    target = lowering.context.target
    if dividend.dtype != F32 or not target.fuse or target.fast_math:
        return float_operation("div", [dividend, divisor])
    if _has_no_mantissa(divisor):
        return op("mul", dividend, lowering.builder.hinted("inverse", op("div", 1, divisor)))
    divisor = _harmless_where_unused(lowering, node, divisor, scope)
    if isinstance(divisor, Const) and 1 < divisor.value < _LARGEST_COUNT and not has_exact_reciprocal(divisor.value):
        is_odd = divisor.value % 2 == 1  # then the remainder never underflows, and the quotient is never a tie
        if is_odd or node in lowering.calm:
            return by_constant(lowering.builder, dividend, divisor, op("div", 1, divisor))
    sharing = _elements_per_divisor(dividend, divisor)
    if node in lowering.coarse and sharing * lowering.quotients[node.args[1]] >= _LEAST_SHARING:
        return by_scaled(lowering.builder, dividend, divisor)
    # If threads must meet for the check and have not met in a reduction already, that costs what it saves.
    checks_cheaply = lowering.functions or not target.features.own_layout
    is_many = sharing >= _LEAST_SHARING and held(axes_in(dividend)) >= _LEAST_ELEMENTS
    if is_many and checks_cheaply and scope.takes_steps and _is_worth_a_branch(lowering, dividend):
        return _by_shared(lowering, node, dividend, divisor, scope)
    if _is_count(node.args[1], lowering) and lowering.is_worth_speeding(node):
        return by_count(lowering.builder, dividend, divisor)
    return float_operation("div", [dividend, divisor])


def _is_count(divisor: Expr, lowering: Lowering) -> bool:
    match unnamed(divisor):
        case Op(name="cast", args=(count,)) if count.dtype.kind == "int":
            least, most = lowering.context.intervals(count)
            return least >= 0 and most < _LARGEST_COUNT
    return False


def _harmless_where_unused(lowering: Lowering, node: Op, divisor: Expr, scope: Scope) -> Expr:
    """In `where(d == 0, x, x / d)`, the card would take its slow detour for each quotient that is thrown away."""
    given = node.args[1]
    tests = [test for test in lowering.uses.get(node, ()) if test.free == given.free and given in walk(test)]
    if not tests or not lowering.is_worth_speeding(node):
        return divisor
    return lowering.builder.hinted("divisor", op("where", lowering.wide(all_of(tests), scope), divisor, 1))


def _is_worth_a_branch(lowering: Lowering, dividend: Expr) -> bool:
    """A kernel with views is there to be read, so it divides plainly if memory hides that."""
    if lowering.builder.views is None:
        return True
    return lowering.stage.forecast.slowdown(per_thread=_PLAIN_COST * held(axes_in(dividend))) > _NOTABLE_SLOWDOWN


def coarsely_used(statements: Sequence[Statement]) -> set[Expr]:
    """The values of which only sizes from 2^-30 to 2^40 matter, since they all end in f16, fp8 or at most an i32."""
    fine = {expr for statement in statements for expr in statement.expressions}
    nodes = nodes_in(*statements)
    for node in reversed(nodes):
        match node:
            case Op(name="cast") if node.dtype in _COARSE_TYPES:
                pass
            case Named() | Op(name="round" | "trunc") if node not in fine:
                pass
            case Op(name="min" | "max", args=(_, Const())) if node not in fine:
                pass
            case _:
                fine.update(node.children)
    return set(nodes) - fine


def calmly_used(statements: Sequence[Statement]) -> set[Expr]:
    """The values that are only operands of _CALM_FUNCTIONS. Below 2^-100, such a quotient may be off by one place."""
    nodes = nodes_in(*statements)
    calm = [node for node in nodes if isinstance(node, Op) and node.name in _CALM_FUNCTIONS]
    others = (child for node in set(nodes).difference(calm) for child in node.children)
    return {node.args[0] for node in calm}.difference(others, *(statement.expressions for statement in statements))


def _has_no_mantissa(value: Expr) -> bool:
    """Whether a float is made from bits so that it is a power of two, 0 or infinite. Then its inverse is exact."""
    match value:
        case Op(name="bitcast", args=(Op(name="and", args=operands),)):
            return any(isinstance(mask, Const) and int(mask.value) % 2**F32.mantissa == 0 for mask in operands)
        case Op(name="bitcast", args=(Op(name="shl", args=(_, Const(value=count))),)):
            return count >= F32.mantissa
    return False


def _corrected(guess: Expr, dividend: Expr, divisor: Expr, inverse: Expr) -> Expr:
    """In this order of signs, a zero keeps its own."""
    return op("fma", op("neg", op("fma", guess, divisor, op("neg", dividend))), inverse, guess)


def by_inverse(naming: Naming, dividend: Expr, divisor: Expr, inverse: Expr) -> Expr:
    return _corrected(naming.hinted("guess", op("mul", dividend, inverse)), dividend, divisor, inverse)


def by_constant(naming: Naming, dividend: Expr, divisor: Expr, inverse: Expr) -> Expr:
    """For a constant above 1, so that nothing overflows."""
    guess = naming.hinted("guess", op("mul", dividend, inverse))
    corrected = naming.hinted("corrected", _corrected(guess, dividend, divisor, inverse))
    return op("where", float_operation("isinf", [dividend]), guess, corrected)


def by_count(naming: Naming, dividend: Expr, divisor: Expr) -> Expr:
    """For a whole number from 0 to below _LARGEST_COUNT. The card's own division takes a slow detour for each zero.

    The remainder is always exact. Only a subnormal quotient can be a tie, which the rounded inverse would not see.
    """
    rough = naming.hinted("rough", op("rough_inverse", divisor))
    inverse = naming.hinted("inverse", refined_inverse(rough, divisor))
    guess = naming.hinted("guess", op("mul", dividend, inverse))
    excess = naming.hinted("excess", op("fma", guess, divisor, op("neg", dividend)))
    corrected = op("fma", op("neg", excess), inverse, guess)
    halves = op("mul", op("mul", op("abs", excess), 2.0**75), 2.0**75)  # of a subnormal's last place
    is_tie = naming.hinted("tie", op("eq", halves, divisor))
    last_place = naming.hinted("last_place", bitcast(op("or", op("and", bitcast(excess, I32), I32.smallest), 1), F32))
    rounded = naming.hinted("rounded", op("where", is_tie, op("fma", last_place, -0.5, guess), corrected))
    return op("where", op("eq", excess, excess), rounded, op("mul", dividend, rough))


def by_scaled(naming: Naming, dividend: Expr, divisor: Expr) -> Expr:
    """Exact for a quotient from 2^-30 to 2^40. Outside that it has the right sign, and is as tiny or as huge."""
    taming = naming.hinted("taming", taming_scale(naming, divisor))
    tamed = naming.hinted("tamed", op("mul", divisor, taming))
    return by_tamed(naming, dividend, taming, finite(tamed), naming.labelled("inverse", op("div", 1, tamed)))


def taming_scale(_: Naming, divisor: Expr) -> Expr:
    """It has the divisor's sign, the opposite of its exponent's two highest bits, and a 1 below those."""
    return bitcast(op("xor", op("and", bitcast(divisor, I32), -0x20000000), 0x70000000), F32)


def by_tamed(naming: Naming, dividend: Expr, taming: Expr, tamed: Expr, inverse: Expr) -> Expr:
    scaled = naming.hinted("scaled", op("mul", dividend, taming))
    guess = naming.hinted("guess", op("mul", scaled, inverse))
    corrected = naming.hinted("corrected", _corrected(guess, scaled, tamed, inverse))
    return op("where", float_operation("isinf", [guess]), guess, corrected)


def _elements_per_divisor(dividend: Expr, divisor: Expr) -> int:
    """How many of a thread's elements have one divisor that is worth inverting."""
    if isinstance(divisor, Const) and (has_exact_reciprocal(divisor.value) or not divisor.value > 0):
        return 0
    return held(axes_in(dividend) - axes_in(divisor))


def _by_shared(lowering: Lowering, node: Op, dividend: Expr, divisor: Expr, scope: Scope) -> Expr:
    builder = lowering.builder
    # Padding must not decide the branch.
    dividend = builder.labelled("dividend", op("where", scope.valid(node.args[0].free), dividend, 0))
    divisor = builder.hinted("divisor", op("where", scope.valid(node.args[1].free), divisor, 1))
    axes = axes_in(dividend, divisor)
    inverse = builder.value("inverse", F32, axes_in(divisor))
    guess, result = (builder.value(name, F32, axes) for name in ("guess", "quotient"))
    steps = (Let(inverse, op("div", 1, divisor)), Let(guess, op("mul", dividend, inverse)))
    otherwise, usual = (
        _beside_infinities(builder, dividend, divisor)
        if _is_given(node.args[1])
        else ((), op("div", dividend, divisor))
    )
    merged = Merged(result, _corrected(guess, dividend, divisor, inverse), usual)
    scope.body.append(If(_is_ordinary(lowering, dividend, divisor, scope), steps, otherwise, (merged,)))
    return result


def batches_of_quotients(roots: Sequence[Expr]) -> list[list[Op]]:
    """Those that do not depend on each other, where they are many and share their divisors. Earlier ones come first."""
    depths: dict[Expr, int] = {}
    batches: dict[int, list[Op]] = defaultdict(list)
    for node in walk(*roots):
        depths[node] = max((depths[child] for child in node.children), default=0)
        if isinstance(node, Op) and node.name == "div" and node.dtype == F32 and not isinstance(node.args[1], Const):
            depths[node] += 1
            batches[depths[node]].append(node)
    found = (batches[depth] for depth in sorted(batches))
    return [nodes for nodes in found if len(nodes) >= max(_LEAST_SHARING, 2 * len({node.args[1] for node in nodes}))]


def together(lowering: Lowering, pairs: Sequence[tuple[Expr, Expr]], scope: Scope) -> list[Expr]:
    """The quotients of these pairs. The card would branch for each, so that a thread waits for one after the other."""
    builder, steps, merged = lowering.builder, [], []
    inverses = {divisor: builder.value("inverse", F32, axes_in(divisor)) for _, divisor in pairs}
    for divisor, inverse in inverses.items():
        estimate = builder.value("guess", F32, inverse.axes)
        steps += [Let(estimate, op("rough_inverse", divisor)), Let(inverse, refined_inverse(estimate, divisor))]
    for dividend, divisor in pairs:
        guess, result = (builder.value(name, F32, axes_in(dividend, divisor)) for name in ("guess", "quotient"))
        steps.append(Let(guess, op("mul", dividend, inverses[divisor])))
        quick = _corrected(guess, dividend, divisor, inverses[divisor])
        merged.append(Merged(result, quick, op("div", dividend, divisor)))
    least = reduce(partial(op, "min"), (_size_key(reinterpret(dividend, I32)) for dividend, _ in pairs))
    most = reduce(partial(op, "max"), (op("abs", dividend) for dividend, _ in pairs))
    safe = _are_safe(least, most, inverses)
    scope.body.append(If(_for_all(lowering, safe, axes_in(safe), scope), tuple(steps), (), tuple(merged)))
    return [each.value for each in merged]


def _is_given(divisor: Expr) -> bool:
    """As a temperature is. Beside a statistic of the dividends, infinities are too rare to spend registers on."""
    nodes = walk(divisor)
    return not any(isinstance(n, Reduce | Scan) or (isinstance(n, Read) and n.tensor.role != "input") for n in nodes)


def _beside_infinities(builder: Builder, dividend: Expr, divisor: Expr) -> tuple[tuple[Let, ...], Expr]:
    """The card's division takes a long detour for an infinite dividend, and masked logits are full of those."""
    is_finite, ratio = (
        builder.value("finite", BOOL, axes_in(dividend)),
        builder.value("ratio", F32, axes_in(dividend, divisor)),
    )
    steps = (
        Let(is_finite, op("lt", op("abs", dividend), math.inf)),
        Let(ratio, op("div", op("where", is_finite, dividend, 1), divisor)),
    )
    return steps, op("where", is_finite, ratio, op("mul", dividend, ratio))


def _size_key(bits: Expr) -> Expr:
    """An i32 that grows with a float's magnitude, but is greatest for zero."""
    return op("add", op("mul", bits, 2), I32.largest)


def _is_ordinary(lowering: Lowering, dividend: Expr, divisor: Expr, scope: Scope) -> Expr:
    """A scalar: whether all operands are within the safe ranges. Where a thread can branch alone, its own operands."""
    is_shaped = lowering.builder.views is not None
    if is_shaped and axes_in(divisor):  # such a kernel has a thread's extremes only for one divisor
        test = divides_safely(lowering.builder, dividend, divisor)
        return _for_all(lowering, test, axes_in(test), scope)
    shared = [axis for axis in lowering.builder.axes if axis in axes_in(dividend) - axes_in(divisor)]
    if is_shaped:
        fold = partial(reduce_tile, lowering, axes=shared, scope=scope, each_thread=True)
        [least] = fold(simple("min", I32), (size_key(dividend),), name="least")
        [most] = fold(simple("max", F32), (op("abs", dividend),), name="most")
        return _are_safe(least, most, [divisor])
    sizes = (_size_key(reinterpret(dividend, I32)), op("abs", dividend))
    extremes = product_of([simple("min", I32), simple("max", F32)])
    each_thread = not lowering.context.target.features.own_layout
    least, most = reduce_tile(lowering, extremes, sizes, shared, scope, "extreme_size", each_thread=each_thread)
    return _for_all(lowering, _are_safe(least, most, [divisor]), axes_in(divisor), scope)


def size_key(value: Expr) -> Expr:
    """The `_size_key` of its bits, as a sum, which needs no seal."""
    bits = bitcast(value, I32)
    return op("add", op("add", bits, bits), I32.largest)


def divides_safely(naming: Naming, dividend: Expr, divisor: Expr) -> Expr:
    size = naming.hinted("size", op("abs", dividend))
    is_large_enough = op("or", op("ge", size, _DIVIDENDS[0]), op("eq", size, 0))
    limits = op("ge", divisor, _DIVISORS[0]), op("le", divisor, _DIVISORS[1])
    return op("and", op("and", is_large_enough, op("le", size, _DIVIDENDS[1])), op("and", *limits))


def least_safe_key() -> Expr:
    (bits,) = struct.unpack("i", struct.pack("f", _DIVIDENDS[0]))
    return _size_key(const(bits, I32))


def _are_safe(least: Expr, most: Expr, divisors: Iterable[Expr]) -> Expr:
    """`least` is the lowest `_size_key` of the dividends, and `most` their greatest magnitude."""
    tests = [op("ge", least, least_safe_key()), op("le", most, _DIVIDENDS[1])]
    for divisor in divisors:
        tests += [op("ge", divisor, _DIVISORS[0]), op("le", divisor, _DIVISORS[1])]
    return all_of(tests)


def _for_all(lowering: Lowering, test: Expr, axes: Collection[Axis], scope: Scope) -> Expr:
    each_thread = not lowering.context.target.features.own_layout
    ordered = [axis for axis in lowering.builder.axes if axis in axes]
    return reduce_tile(lowering, simple("all", BOOL), (test,), ordered, scope, "ordinary", each_thread=each_thread)[0]
