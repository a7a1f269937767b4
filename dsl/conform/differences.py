"""Holds the rules of differentiation to finite differences, both on the reference and in f64."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from dslc import reference
from dslc.conform.arguments import Data, make_arguments, shape_of
from dslc.derive.forward import differentiable, forward_of
from dslc.derive.shapes import with_tensors
from dslc.dtypes import F64, DType, Number
from dslc.program.build import cast, const, folded, on_host, op
from dslc.program.combiners import in_combiner
from dslc.program.depth import deep_recursion
from dslc.program.expr import Combiner, Const, Expr, Index, Op, Read, Reduce, Scan, Tensor, Var, rewriter, walk
from dslc.program.fresh import fresh_name, names_of
from dslc.program.ir import Program, nodes_in
from dslc.program.steering import KINKED, STEERED, plain

Tensors = Mapping[str, torch.Tensor]

_STEP = 1e-6
_SMOOTH = 1e-3  # by which the slopes on an element's two sides may differ, as a share
_TOLERANCE = 1e-5
_ROUNDING = 1e-14  # of a result, as a share


class Disagreement(Exception):
    """A derived gradient is not the slope of the kernel."""


@deep_recursion()
def compare_slopes(program: Program, values: Mapping[str, Number], seed: int, data: Data) -> int:
    """Moves each input of a pure Program in a random direction. Gives the number of results that could tell."""
    if _steers_a_combiner(program):
        return 0
    wide, generator = _in_f64(program), torch.Generator().manual_seed(seed)
    forward, (moving, twins) = forward_of(wide), _with_still_twin(wide)
    inputs = make_arguments(plain(wide), values, seed=seed, data=data)
    still = {twin: inputs[name] for name, twin in twins.items()}
    try:
        known = _run(forward.program, inputs, values)
    except IndexError:
        return 0
    outputs = [output.name for output in wide.outputs if output.dtype.is_float]

    def noise(like: torch.Tensor) -> torch.Tensor:
        return torch.randn(like.shape, dtype=torch.float64, generator=generator)

    backward = forward.backward(differentiable(wide))
    pullback = backward.program(forward.unused_seeds(backward))

    def gradients(seeds: Tensors) -> Tensors:
        given = {seed.name: seeds[output.name] for output, seed in backward.seeds.items() if output.name in seeds}
        results = _run(pullback, {**inputs, **known, **given}, values)
        return {tensor.name: results[gradient.name] for tensor, gradient in backward.gradients.items()}

    seeds = {name: noise(known[name]) for name in outputs}
    first, told = gradients(seeds), 0
    for name, gradient in first.items():
        # Where PyTorch's gradient would be NaN, as for `sqrt(0) * 0`, so is ours, and a slope says nothing about that.
        direction = noise(gradient).masked_fill(~gradient.isfinite(), 0)
        try:
            moved = [{**inputs, **still, name: inputs[name] + step * _STEP * direction} for step in (-1, 0, 1, 0.37)]
            samples = [_run(moving, tensors, values) for tensors in moved]
        except IndexError:
            continue
        slopes = {output: _slope(*(sample[output] for sample in samples)) for output in outputs}
        kept = {output: seeds[output].masked_fill(slopes[output][0].isnan(), 0) for output in outputs}
        if not all(torch.equal(kept[output], seeds[output]) for output in outputs):
            gradient = gradients(kept)[name]
        terms = torch.cat([(kept[each] * slopes[each][0]).nan_to_num(0).flatten() for each in outputs])
        errors = torch.cat([(kept[each] * slopes[each][1]).nan_to_num(0).flatten() for each in outputs])
        parts = (gradient * direction).masked_fill(direction == 0, 0)
        allowed = _TOLERANCE * terms.norm() + errors.abs().sum() + _ROUNDING * 100 * parts.abs().sum() + 1e-7
        if (parts.sum() - terms.sum()).abs() > allowed:
            raise Disagreement(
                f"on {data} data, the gradient of {name} gives a slope of {parts.sum():.9g}, "
                f"and finite differences give {terms.sum():.9g}"
            )
        told += sum(int(kept[output].count_nonzero()) for output in outputs) * bool(direction.any())
    return told


def _slope(
    below: torch.Tensor, here: torch.Tensor, above: torch.Tensor, near: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each element's slope, or NaN at a jump or a kink, and how far off it may be."""
    slope, rounding = (above - below) / (2 * _STEP), _ROUNDING * (here.abs() + 1) / _STEP
    bend = (above - 2 * here + below) / _STEP**2
    error = (near - here - bend * (0.37 * _STEP) ** 2 / 2) / (0.37 * _STEP) - slope
    is_smooth = (bend.abs() * _STEP + error.abs() <= _SMOOTH * slope.abs() + rounding) & slope.isfinite()
    return slope.masked_fill(~is_smooth, torch.nan), 4 * error.abs() + rounding


def _run(program: Program, tensors: Tensors, values: Mapping[str, Number]) -> dict[str, torch.Tensor]:
    outputs = {t.name: torch.empty(shape_of(t, values), dtype=reference.torch_dtype(t.dtype)) for t in program.outputs}
    reference.run(plain(program), {**tensors, **outputs}, values)
    return outputs


def _steers_a_combiner(program: Program) -> bool:
    combiners = [node.how for node in nodes_in(*program.statements) if isinstance(node, Reduce | Scan)]
    inside = walk(*(result for how in combiners if isinstance(how, Combiner) for result in how.results))
    return any(isinstance(node, Op) and node.name == STEERED for node in inside)


def _in_f64(program: Program) -> Program:
    def widened(node: Expr) -> Expr:
        match node:
            case Reduce(how=Combiner() as how) | Scan(how=Combiner() as how):
                identity = tuple(const(c.value, F64) if c.dtype.is_float else c for c in how.identity)
                node = replace(node, how=replace(how, results=tuple(map(rewrite, how.results)), identity=identity))
            case Var() if node.dtype.is_float:
                return cast(node, F64)
            case Op(name="bitcast", args=(value,)):  # it has no derivative, and any steps will do
                return cast(cast(value, node.dtype) if node.dtype.is_float else op("gt", value, 0), _wide(node))
            case Const():
                return const(node.value, _wide(node))
        return folded(replace(node, dtype=F64)) if node.dtype.is_float else node  # type: ignore[type-var]

    def without_codes(node: Expr) -> Expr:
        """A value that is put together from bits, as a ranked one is, has the slope of the value that it stands for."""
        is_kinked = isinstance(node, Op) and node.name == KINKED
        from_bits = is_kinked and any(isinstance(n, Op) and n.name == "bitcast" for n in walk(node.children[0]))
        return node.children[1] if from_bits else in_combiner(node, decode)

    decode = rewriter(without_codes)
    program = replace(program, statements=tuple(store.map(decode) for store in program.statements))
    # What the host computes stays as it is, since it may be a size.
    nodes = nodes_in(*program.statements)
    rewrite = rewriter(widened, {node: node for node in nodes if not node.dtype.is_float and on_host(node)})
    program = replace(program, statements=tuple(store.map(rewrite) for store in program.statements))
    return with_tensors(program, lambda tensor: replace(tensor, dtype=F64) if tensor.dtype.is_float else tensor)


def _wide(node: Expr) -> DType:
    return F64 if node.dtype.is_float else node.dtype


def _with_still_twin(program: Program) -> tuple[Program, dict[str, str]]:
    """A Program whose slopes are what `with_gradient` asks for: a value stays still, and moves as its guide does.

    It runs a second time on inputs that do not move, whose names come with it.
    """
    if not any(isinstance(node, Op) and node.name == STEERED for node in nodes_in(*program.statements)):
        return program, {}
    taken = names_of(program)
    twins = {
        t: replace(t, name=fresh_name(t.name, taken), role="input" if t.role == "input" else "temporary")
        for t in (*program.interface, *program.temporaries)
    }
    twin = with_tensors(program, twins.__getitem__)
    indices: dict[Expr, Expr] = {node: node for node in nodes_in(*program.statements) if isinstance(node, Index)}
    still = rewriter(lambda n: replace(n, tensor=twins.get(n.tensor, n.tensor)) if isinstance(n, Read) else n, indices)

    def moving(node: Expr) -> Expr:
        if not (isinstance(node, Op) and node.name == STEERED):
            return node
        value, guide = node.args
        return op("add", still(value), op("sub", guide, still(guide)))

    move = rewriter(moving, indices)
    inputs = [entry for entry in twin.parameters if isinstance(entry, Tensor)]
    return replace(
        program,
        parameters=(*program.parameters, *inputs),
        temporaries=(*program.temporaries, *twin.outputs, *twin.temporaries),
        statements=(*twin.statements, *(store.map(move) for store in program.statements)),
    ), {tensor.name: other.name for tensor, other in twins.items() if tensor.role == "input"}
