"""The accesses that `T.copy` can make: a box of a tensor, cut off only by the tensor's own ends."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from dslc.backends.tidying import inliner, rewritten, scalar_definitions, with_bodies, without_lets
from dslc.backends.tilelang.names import Names
from dslc.backends.tilelang.tile_level.indices import unsigned_subscripts
from dslc.dtypes import BOOL, F32, I32
from dslc.program.build import all_of, conjuncts, const
from dslc.program.expr import TRUE, Const, Expr, Op, rewriter, walk
from dslc.tile import ir, walking
from dslc.tile.runs import LONGEST_RUN, Runs


@dataclass(frozen=True)
class Box:
    """A load of one gives 0 beyond the tensor's ends."""

    corner: tuple[Expr, ...]
    guard: Expr  # the part of the mask that is the same for all elements
    assumed: Expr = TRUE  # what TileLang must be told of a row's length, to keep the copy wide


class Boxes:
    """Those of a kernel that is `spelled_out`."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self._runs = Runs(kernel)
        self._views = {view.buffer: view for view in kernel.views}
        self._least: dict[Expr, int] = {s.value: s.least for s in kernel.parameters if isinstance(s, ir.Scalar)}
        self._resolved = inliner(scalar_definitions(kernel))

    def of(self, access: ir.Access, frame: tuple[ir.Axis, ...]) -> Box | None:
        view, places = self._views.get(access.buffer), access.offset.children
        if view is None or not 0 < len(frame) <= len(view.shape) or access.buffer.dtype == BOOL:
            return None
        if unsigned_subscripts(access, view):
            return None  # a copy would work out each element's offset in 64 bits
        outer, tiled = places[: -len(frame)], places[-len(frame) :]
        starts = [_start(at, axis) for at, axis in zip(tiled, frame, strict=True)]
        if ir.axes_in(*outer) or None in starts:
            return None
        ends = [Op(BOOL, "lt", pair) for pair in zip(tiled, view.shape[-len(frame) :], strict=True)]
        tests = conjuncts(access.mask)
        if not {self._resolved(test) for test in tests if ir.axes_in(test)} <= set(map(self._resolved, ends)):
            return None
        assumed = TRUE
        if access.along and not self._stays_wide(ends[-1], access.along, min(access.width, LONGEST_RUN)):
            start, least = starts[-1], self._least.get(length := view.shape[-1], 0)
            if not (type(start) is Const and 0 <= start.value <= least - frame[-1].size):
                return None
            assumed = Op(BOOL, "ge", (length, const(least, length.dtype)))
        if any(isinstance(node, Op) and node.name == "cast" for node in walk(*ends)):
            return None  # TileLang 0.1.9 takes the copy to convert, and then loads beyond the ends
        return Box((*outer, *filter(None, starts)), all_of(test for test in tests if not ir.axes_in(test)), assumed)

    def _stays_wide(self, end: Op, along: ir.Axis, width: int) -> bool:
        """TileLang does not see that a run lies on one side of an unknown end if a constant is added to its place."""
        place, length = end.args
        is_shifted = any(isinstance(part, Const) for part in place.children)
        return (isinstance(length, Const) or not is_shifted) and self._runs.is_uniform(end, along, width)


def _start(subscript: Expr, axis: ir.Axis) -> Expr | None:
    """The scalar to which a subscript adds the positions of an axis."""
    match subscript:
        case ir.Position() if subscript == ir.Position(axis):
            return const(0, I32)
        case Op(name="index_add", args=args) if sum(bool(ir.axes_in(arg)) for arg in args) == 1:
            scalar, varying = sorted(args, key=lambda arg: bool(ir.axes_in(arg)))
            if (rest := _start(varying, axis)) is not None:
                return scalar if rest == const(0, I32) else Op(I32, "index_add", (rest, scalar))
    return None


def with_widened_boxes(kernel: ir.Kernel, names: Names) -> ir.Kernel:
    """A narrow float that is only widened is loaded as an f32, unless the tensor's ends cut its box off.

    TileLang moves a load that converts out of its mask.
    """
    boxes, steps = Boxes(kernel), list(walking.instructions(kernel.body))
    operands = [operand for step in steps for operand in walking.operands(step)]
    lets: Mapping[Expr, ir.Value] = {step.value: step.result for step in steps if isinstance(step, ir.Let)}
    results: dict[Expr, ir.Value] = {}
    for load in (step for step in steps if isinstance(step, ir.Load)):
        narrow, wide = load.result, Op(F32, "cast", (load.result,))
        is_narrow = narrow.dtype.is_float and narrow.dtype.size < F32.size
        is_whole = not ir.axes_in(load.access.mask) and boxes.of(load.access, narrow.axes)
        if is_narrow and is_whole and narrow not in walk(*operands, stop={wide}.__contains__):
            wish = f"{narrow.name.partition(f'_{narrow.dtype}')[0]}_local"
            is_named = wide in lets and lets[wide].axes == narrow.axes
            results[narrow] = lets[wide] if is_named else ir.Value(F32, names.fresh(wish), narrow.axes)
    widened: dict[Expr, Expr] = {Op(F32, "cast", (narrow,)): wide for narrow, wide in results.items()}
    kernel = without_lets(kernel, set(results.values()))
    kernel = rewritten(kernel, rewriter(lambda node: node, widened))
    return with_bodies(
        kernel,
        lambda body: (
            replace(step, result=results.get(step.result, step.result)) if isinstance(step, ir.Load) else step
            for step in body
        ),
    )
