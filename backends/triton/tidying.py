"""Joins the lines that Triton's users would write as one, in kernels that people read."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from dslc.backends.base import Source
from dslc.backends.tidying import rewritten, rounded_up, with_bodies, with_zeroed_loads, without_lets
from dslc.backends.triton.helpers import HELPERS, MUL_IMPORT, TO_FP8, by_fours, estimate_of
from dslc.lower.names import Names, names_in
from dslc.operations import ESTIMATES
from dslc.program.depth import deep_recursion
from dslc.program.expr import Expr, Op, rewriter, walk
from dslc.tile import ir, walking
from dslc.tile.ir import Body


@dataclass(frozen=True)
class Joined(ir.Kernel):
    """A kernel that people read."""


@dataclass(frozen=True)
class Pasted(Joined):
    """Its text serves only the sizes of tiles that it was planned with."""


@deep_recursion()
def joined(kernel: ir.Kernel) -> Joined:
    kernel = with_zeroed_loads(kernel)
    uses: Counter[Expr] = Counter()
    frames = set()
    for step in walking.instructions(kernel.body):
        operands = walking.operands(step)
        frames.add(frozenset(ir.axes_in(*operands)))
        uses.update([*operands, *(child for node in walk(*operands) for child in node.children)])
    kernel = with_bodies(kernel, partial(_widening_loads, uses=uses, frames=frames))
    kernel = with_bodies(kernel, partial(_naming_scalar_choices, names=Names(names_in(kernel))))
    return Joined(**vars(rewritten(_without_short_scalars(kernel), rewriter(_as_cdiv))))


def with_short_helpers(source: Source, kernel: Joined) -> Source:
    """A helper that only renames a function is an import, and one with two cases keeps that which is taken."""
    helpers, definition = list(map(_with_own_estimates, source.helpers)), source.definition
    for name in (f"_{name}" for name in ESTIMATES):
        if _has_no_callers(name, [definition, *helpers]):
            helpers.remove(HELPERS[name])
    imports = list(source.imports)
    if HELPERS["_mul"] in helpers:
        helpers.remove(HELPERS["_mul"])
        needs_module = any("libdevice." in text for text in (definition, *helpers))
        imports = [*(line for line in imports if needs_module or "libdevice" not in line), MUL_IMPORT]
    if isinstance(kernel, Pasted) and _converts_by_fours(kernel):
        for name in (name for name in TO_FP8 if _has_no_callers(name, helpers)):  # a combiner converts single values
            own, helpers[helpers.index(HELPERS[name])] = by_fours(name)
            definition = re.sub(rf"\b{name}\(", f"{own}(", definition)
    return replace(source, imports=tuple(imports), helpers=tuple(helpers), definition=definition)


def _has_no_callers(name: str, texts: Sequence[str]) -> bool:
    """Whether this helper is among the texts, and none of them calls it."""
    return HELPERS.get(name) in texts and len(re.findall(rf"\b{name}\(", "\n".join(texts))) == 1


def _with_own_estimates(helper: str) -> str:
    """A helper that refines an estimate names the instruction itself."""
    pattern = rf"(?<== )_({'|'.join(ESTIMATES)})\((\w+)\)$"
    return re.sub(pattern, lambda found: estimate_of(ESTIMATES[found[1]], found[2]), helper, flags=re.MULTILINE)


def _converts_by_fours(kernel: ir.Kernel) -> bool:
    """Whether each thread has four elements or more of every tile that is cast to fp8."""
    nodes = walk(*(operand for step in walking.instructions(kernel.body) for operand in walking.operands(step)))
    casts = (node for node in nodes if isinstance(node, Op) and node.dtype.is_float and node.dtype.size == 1)
    return all(math.prod(axis.size for axis in ir.axes_in(cast)) >= 4 * kernel.threads for cast in casts)


def _widening_loads(body: Body, uses: Counter[Expr], frames: set[frozenset[ir.Axis]]) -> Iterator[ir.Instruction]:
    """A load that is only widened, or only renamed, takes the name and the type of that result.

    Not if it is broadcast later: Triton would change its layout at once, behind a barrier that holds up later loads.
    """
    once = (step.result for step in body if isinstance(step, ir.Load) and uses[step.result] == 1)
    loads = {tile for tile in once if not any(set(tile.axes) < frame for frame in frames)}
    results: dict[Expr, ir.Value] = {}
    for let in (step for step in body if isinstance(step, ir.Let)):
        source = let.value.children[0] if _widens(let.value) else let.value
        if isinstance(source, ir.Value) and source in loads and uses[let.value] == 1 and source.axes == let.result.axes:
            results[source] = let.result
    for step in body:
        if isinstance(step, ir.Load):
            yield replace(step, result=results.get(step.result, step.result))
        elif not (isinstance(step, ir.Let) and step.result in results.values()):
            yield step


def _naming_scalar_choices(body: Body, names: Names) -> Iterator[ir.Instruction]:
    """A scalar that is chosen and converted would fill the line of the tile that it goes into."""
    for step in body:
        named: dict[Expr, Expr] = {}
        for node in walk(step.value) if isinstance(step, ir.Let) and step.result.axes else ():
            match node:
                case Op(name="cast", args=(Op(name="where", args=(_, ir.Value(name=name), _)),)):
                    if not ir.axes_in(node):
                        named[node] = result = ir.Value(node.dtype, names.new(f"{name}_{node.dtype}"))
                        yield ir.Let(result, node)
        yield walking.map_operands(step, rewriter(lambda node: node, named)) if named else step


def _widens(value: Expr) -> bool:
    match value:
        case Op(name="cast", args=(source,)):
            return value.dtype.size > source.dtype.size and value.dtype.kind == source.dtype.kind
    return False


def _without_short_scalars(kernel: ir.Kernel) -> ir.Kernel:
    """A converted parameter, or the opposite of a scalar condition, is as short as a name for it."""
    parameters = {each.value for each in kernel.parameters if isinstance(each, ir.Scalar)}
    short: dict[Expr, Expr] = {}
    for step in kernel.body:
        match step:
            case ir.Let(result, Op(name="cast" | "not", args=(ir.Value() as source,)) as value) if not result.axes:
                if source not in short and (source in parameters or value.name == "not"):
                    short[result] = value
    return rewritten(without_lets(kernel, short), rewriter(lambda node: node, short))


def _as_cdiv(node: Expr) -> Expr:
    dividend = rounded_up(node)
    return Op(node.dtype, "cdiv", (dividend, node.children[1])) if dividend else node
