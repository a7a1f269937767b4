"""Finds the sequences that lowering spells out, such as an exact division, and calls them by name."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

from dslc.backends.outlining.routines import Call, Routine, definitions_in, is_logic, replacing, steering, with_lines
from dslc.backends.tidying import with_bodies, without_unused
from dslc.dtypes import BOOL, F32, I8, I16, I32, I64, U8, DType
from dslc.lower import arithmetic, division, logarithm, newton, signs
from dslc.lower.float_seals import seal_floats
from dslc.lower.names import Names, Naming, names_in
from dslc.program.build import const, op
from dslc.program.combiners import combine, exponential_sum
from dslc.program.expr import Const, Expr, Op, rewriter, walk
from dslc.tile import ir, walking
from dslc.tile.ir import Body

_COMMUTATIVE = ("add", "mul", "xor")
_X = ir.Value(F32, "x")


@dataclass(frozen=True)
class _Idiom:
    pattern: Expr  # the routine's result, as one expression of its parameters
    routine: Routine


def _idiom(name: str, purpose: str, spell: Callable[..., Expr], **parameters: DType) -> _Idiom:
    """`spell` is lowering's own function. It gets a Naming, and then the parameters."""
    naming, values = Naming(), tuple(ir.Value(dtype, each) for each, dtype in parameters.items())
    result = spell(naming, *values)
    [let] = seal_floats((ir.Let(ir.Value(result.dtype, name), result),), naming)
    [pattern] = walking.operands(let)
    return _Idiom(pattern, Routine(name, values, *with_lines(pattern, naming.hints | naming.labels), purpose))


def _saturation(dtype: DType) -> _Idiom:
    purpose = f"Truncates to {dtype}, with the nearest end for what does not fit and 0 for NaN."
    return _idiom(f"saturate_{dtype}", purpose, lambda _, x: arithmetic.saturated(x, dtype), x=F32)


def _square_root(naming: Naming, x: Expr) -> Expr:
    """With a line for the last arm, around which CUDA would branch."""
    result = newton.square_root(naming, x)
    naming.hinted("unscaled", result.children[2])
    return result


def _merged_sum(naming: Naming, top: Expr, total: Expr, other_top: Expr, other_total: Expr) -> Expr:
    _, merged = combine(exponential_sum(F32).results, (top, total), (other_top, other_total))
    [scale] = (node for node in walk(merged) if isinstance(node, Op) and node.name == "rough_exp2")
    naming.hinted("scale", scale)
    return merged


def _signed_sum(sign: int, _: Naming, test: Expr, a: Expr, b: Expr) -> Expr:
    return signs.signed_sum(test, sign, a, b)


@cache
def _idioms() -> list[_Idiom]:
    """The larger ones first, since they hold the smaller."""
    by_inverse = {"dividend": F32, "divisor": F32, "inverse": F32}
    signed = {"test": BOOL, "a": F32, "b": F32}
    return [
        _idiom(
            "sigmoid", "1 / (1 + exp(-x)), as an estimate and a Newton step. It needs no branch.", newton.sigmoid, x=F32
        ),
        _idiom("sqrt", "The correctly rounded root, as an estimate and a Newton step.", _square_root, x=F32),
        _idiom("log", "CUDA's logarithm, for a value that is normal and positive.", logarithm.log_of_normal, x=F32),
        _idiom(
            "divide_coarsely",
            "Correctly rounded for a quotient from 2^-30 to 2^40. Elements with one divisor share most of the work.",
            division.by_scaled,
            dividend=F32,
            divisor=F32,
        ),
        _idiom(
            "taming_scale",
            "A power of two whose product with the divisor is positive, and far from 0 and infinity.",
            division.taming_scale,
            divisor=F32,
        ),
        _idiom(
            "divide_tamed",
            "Correctly rounded for a quotient from 2^-30 to 2^40. `capped` is the divisor times `taming`, kept finite.",
            division.by_tamed,
            **dict.fromkeys(["dividend", "taming", "capped", "inverse"], F32),
        ),
        _idiom(
            "divide_by_constant",
            "Divides by a constant above 1. The exact remainder corrects the product with the inverse.",
            division.by_constant,
            **by_inverse,
        ),
        _idiom(
            "divide_by_count",
            "The correctly rounded quotient for a count from 0 to 65535. It needs no branch.",
            division.by_count,
            dividend=F32,
            divisor=F32,
        ),
        _idiom(
            "divide_by_inverse",
            "The correctly rounded quotient, as long as no step overflows or underflows.",
            division.by_inverse,
            **by_inverse,
        ),
        _idiom(
            "divides_safely",
            "Whether no step of `_divide_by_inverse` can overflow or underflow.",
            division.divides_safely,
            dividend=F32,
            divisor=F32,
        ),
        _idiom(
            "merged_sum",
            "Adds two sums of exponentials, each taken relative to its own top. The result is relative to the higher.",
            _merged_sum,
            **dict.fromkeys(["top", "total", "other_top", "other_total"], F32),
        ),
        _idiom(
            "as_float",
            "1.0 or 0.0. The choice is made between sealed bits, since ptxas could lose the sign of a negated 0.",
            lambda _, test: op("where", test, const(1, F32), const(0, F32)),
            test=BOOL,
        ),
        _idiom(
            "plus_if",
            "a + b where `test` holds and otherwise a - b, in one instruction. The sign is chosen between sealed bits.",
            partial(_signed_sum, 1),
            **signed,
        ),
        _idiom(
            "minus_if",
            "a - b where `test` holds and otherwise a + b, in one instruction. The sign is chosen between sealed bits.",
            partial(_signed_sum, -1),
            **signed,
        ),
        _Idiom(division.size_key(_X), Routine("size_key", (_X,), (), const(0, I32), "A key", is_handwritten=True)),
        *map(_saturation, (I8, U8, I16, I32, I64)),
    ]


def with_idioms(kernel: ir.Kernel, *, on_tiles: bool) -> ir.Kernel:
    """In the code of one thread, no routine takes in a line that several elements share."""
    fixed, names = steering(kernel), Names(names_in(kernel))

    def find(node: Expr, definitions: Mapping[Expr, ir.Let]) -> Expr | None:
        for idiom in _idioms() if isinstance(node, Op) else ():
            for found in _matches(idiom.pattern, node, {}, definitions):
                lines = (line for part, line in found.items() if isinstance(part, Op) and line in definitions)
                if on_tiles or kernel.views or all(ir.axes_in(line) == ir.axes_in(node) for line in lines):
                    return idiom.routine([found[parameter] for parameter in idiom.routine.parameters])
        return None

    def rewriter_in(definitions: Mapping[Expr, ir.Let]) -> Callable[[Expr], Expr]:
        return replacing(partial(find, definitions=definitions), lambda node: node in fixed or is_logic(node))

    def outline(body: Body) -> Iterator[ir.Instruction]:
        definitions = definitions_in(body)
        rewrite = rewriter_in(definitions)
        shared: dict[Expr, Expr] = {}
        for step in body:
            if isinstance(step, ir.Loop):
                inside = rewriter_in(definitions_in(step.body))
                step = replace(step, carried=tuple(replace(each, update=inside(each.update)) for each in step.carried))
            is_test = isinstance(step, ir.TileReduce) and step.each_thread and bool(kernel.views)
            is_subscript = isinstance(step, ir.Let) and step.value in fixed and step.result.dtype.kind == "int"
            whole = is_test or is_subscript  # an integer that comes from a float tells no printer anything
            step = walking.map_operands(step, (lambda value: find(value, definitions) or value) if whole else rewrite)
            if not on_tiles and isinstance(step, ir.Let | ir.Store | ir.Pack):
                for name, argument in _shared_arguments(step):
                    if argument not in shared:
                        shared[argument] = result = ir.Value(F32, names.new(name), kernel.axes_of(argument))
                        yield ir.Let(result, argument)
                step = walking.map_operands(step, rewriter(lambda node: node, shared))
            yield step

    return without_unused(with_bodies(kernel, outline))


def _shared_arguments(step: ir.Instruction) -> Iterator[tuple[str, Expr]]:
    """Limits that many elements pass to a call, each with its parameter's name. nvcc would work them out for each."""
    for node in walk(*walking.operands(step)):
        if isinstance(node, Call):
            for parameter, argument in zip(node.routine.parameters, node.args, strict=False):
                if isinstance(argument, Op) and argument.name == "fmin" and ir.axes_in(argument) < ir.axes_in(node):
                    yield parameter.name, argument


def _matches(
    pattern: Expr, node: Expr, found: dict[Expr, Expr], definitions: Mapping[Expr, ir.Let]
) -> Iterator[dict[Expr, Expr]]:
    """Each way to extend `found`, which pairs the pattern's parts with the kernel's, so that the two are the same."""
    if pattern in found or isinstance(pattern, Const):
        if found.get(pattern, pattern) == node:
            yield found
    elif pattern.dtype != node.dtype:
        return
    elif not isinstance(pattern, Op):
        yield found | {pattern: node}
    else:
        value = definitions[node].value if node in definitions else node
        if isinstance(value, Op) and value.name == pattern.name:
            for args in [value.args, *[value.args[::-1]] * (value.name in _COMMUTATIVE)]:
                yield from _all_match(pattern.args, args, found | {pattern: node}, definitions)
        elif pattern.name == "seal":
            yield from _matches(pattern.args[0], node, found, definitions)


def _all_match(
    patterns: tuple[Expr, ...], nodes: tuple[Expr, ...], found: dict[Expr, Expr], definitions: Mapping[Expr, ir.Let]
) -> Iterator[dict[Expr, Expr]]:
    if not patterns:
        yield found
        return
    for more in _matches(patterns[0], nodes[0], found, definitions):
        yield from _all_match(patterns[1:], nodes[1:], more, definitions)
