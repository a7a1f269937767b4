"""How a tile-level kernel gets its tensors: as torch's own, with their sizes, or as addresses."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from dslc.backends.base import TakingTensors
from dslc.backends.tidying import with_bodies
from dslc.backends.tilelang.tile_level.indices import is_plain
from dslc.dtypes import BOOL, I32, I64
from dslc.lower.arithmetic import convert
from dslc.lower.pipeline import Launch
from dslc.program.build import const
from dslc.program.expr import Const, Expr, Op, Tensor, walk
from dslc.tile import ir, walking


def taking_tensors(launch: Launch) -> Launch:
    """The launch for contiguous tensors, if TileLang can read their sizes and check their shapes and types."""
    narrowed = reduce(_with_narrow_subscripts, launch.kernel.views, launch.kernel)
    views = tuple(
        ir.View(view.buffer, *(tuple(map(_in_32_bits, sizes)) for sizes in (view.shape, view.strides)))
        for view in narrowed.views
    )
    own = replace(launch, kernel=replace(narrowed, views=views))
    own = own if _is_readable(own.kernel) else _plain_shapes_first(own)
    kernel = own.kernel
    ranks = {view.buffer: len(view.shape) for view in kernel.views}
    are_plain = all(
        isinstance(buffer, ir.Buffer)
        and buffer.dtype == source.dtype != BOOL
        and ranks.get(buffer) in (1, len(source.shape))
        for buffer, source in zip(kernel.parameters, own.arguments, strict=True)
        if isinstance(source, Tensor)
    )
    if kernel.views and _is_readable(kernel) and are_plain and all(map(is_contiguous, kernel.views)):
        return replace(own, kernel=TakingTensors(**vars(kernel)))
    return launch


def _is_readable(kernel: ir.Kernel) -> bool:
    """For a wide access, TileLang must know what divides the length of a row."""
    is_narrow = all(size.dtype == I32 for view in kernel.views for size in view.shape)
    steps = walking.instructions(kernel.body)
    wide = {step.access.buffer for step in steps if isinstance(step, ir.Accessing) and step.access.along}
    inner = {size for view in kernel.views if view.buffer in wide for size in view.shape[1:]}
    return is_narrow and inner.isdisjoint(unchecked_dimensions(kernel))


def _plain_shapes_first(launch: Launch) -> Launch:
    """TileLang reads the sizes in the order of the parameters."""
    plain = {view.buffer for view in launch.kernel.views if not any(isinstance(size, Op) for size in view.shape)}
    pairs = sorted(zip(launch.kernel.parameters, launch.arguments, strict=True), key=lambda pair: pair[0] not in plain)
    kernel = replace(launch.kernel, parameters=tuple(parameter for parameter, _ in pairs))
    return replace(launch, kernel=kernel, arguments=tuple(argument for _, argument in pairs))


def _with_narrow_subscripts(kernel: ir.Kernel, view: ir.View) -> ir.Kernel:
    """For a matrix that may have 2^31 elements. TileLang widens its offsets, but only if all their parts are i32."""
    accesses = (step.access for step in walking.instructions(kernel.body) if isinstance(step, ir.Accessing))
    offsets = [access.offset for access in accesses if access.buffer == view.buffer]
    parts = [*view.shape, *view.strides, *(at for offset in offsets for at in offset.children)]
    if len(view.shape) != 2 or not all(map(_is_widened, parts)) or not all(map(_is_element, offsets)):
        return kernel

    def narrow(wide: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(convert(each, I32) for each in wide)

    def narrowed(step: ir.Instruction) -> ir.Instruction:
        if not (isinstance(step, ir.Load | ir.Store) and step.access.buffer == view.buffer):
            return step
        offset = Op(I64, "element", narrow(step.access.offset.children))
        return replace(step, access=replace(step.access, offset=offset))

    own = ir.View(view.buffer, narrow(view.shape), narrow(view.strides))
    kernel = replace(kernel, views=tuple(own if each == view else each for each in kernel.views))
    return with_bodies(kernel, lambda body: map(narrowed, body))


def _is_element(offset: Expr) -> bool:
    return isinstance(offset, Op) and offset.name == "element"


def _is_widened(value: Expr) -> bool:
    if isinstance(value, Const):
        return value.dtype == I64 and 0 <= value.value <= I32.largest
    return isinstance(value, Op) and (value.name, value.dtype, value.args[0].dtype) == ("cast", I64, I32)


def _in_32_bits(size: Expr) -> Expr:
    """A dimension such as `2 * N`, which is worked out in 64 bits although it fits in 32."""
    match size:
        case Op(name="cast", args=(Op(name="index_mul", args=(Const() as factor, Op(name="cast", args=(name,)))),)):
            if size.dtype == name.dtype == I32 and abs(factor.value) <= I32.largest:
                return Op(I32, "index_mul", (name, const(factor.value, I32)))
        case Op(name="cast", args=(Op(name="floordiv", args=(product, Const(value=divisor))),)) if size.dtype == I32:
            match _in_32_bits(Op(I32, "cast", (product,))):
                case Op(name="index_mul", args=(name, Const(value=times))) if 0 < times < divisor <= I32.largest:
                    if divisor % times == 0:
                        return Op(I32, "floordiv", (name, const(divisor // times, I32)))
    return size


def read_sizes(kernel: ir.Kernel) -> list[ir.Value]:
    """The parameters that are a tensor's dimension."""
    return list(dict.fromkeys(size for view in kernel.views for size in view.shape if isinstance(size, ir.Value)))


def unchecked_dimensions(kernel: ir.Kernel) -> list[Expr]:
    """Those that TileLang cannot work out from the sizes that it has read by then, such as a flattened one."""
    shapes = {view.buffer: view.shape for view in kernel.views}
    known: set[Expr] = set()
    unchecked = []
    for size in (size for each in kernel.parameters if isinstance(each, ir.Buffer) for size in shapes.get(each, ())):
        if isinstance(size, ir.Value):
            known.add(size)
        elif not all(node in known if isinstance(node, ir.Value) else is_plain(node) for node in walk(size)):
            unchecked.append(size)
    return list(dict.fromkeys(unchecked))


def tensor_arguments(kernel: ir.Kernel, arguments: Sequence[str]) -> list[str]:
    """Without the sizes. The fault record goes as an address, since TileLang takes only tensors on the GPU."""
    sizes, addressed = read_sizes(kernel), without_views(kernel)
    return [
        f"{argument}.data_ptr()" if parameter in addressed else argument
        for parameter, argument in zip(kernel.parameters, arguments, strict=True)
        if not (isinstance(parameter, ir.Scalar) and parameter.value in sizes)
    ]


def without_views(kernel: ir.Kernel) -> list[ir.Buffer]:
    shaped = {view.buffer for view in kernel.views}
    return [each for each in kernel.parameters if isinstance(each, ir.Buffer) and each not in shaped]


def is_contiguous(view: ir.View) -> bool:
    def factors(expr: Expr) -> list[Expr]:
        is_product = isinstance(expr, Op) and expr.name == "index_mul"
        return [factor for child in expr.children for factor in factors(child)] if is_product else [expr]

    def product(exprs: Sequence[Expr]) -> tuple[int, list[Expr]]:
        found = [factor for expr in exprs for factor in factors(expr)]
        number = math.prod(int(each.value) for each in found if isinstance(each, Const))
        return number, sorted((each for each in found if not isinstance(each, Const)), key=id)

    return all(product([stride]) == product(view.shape[dim + 1 :]) for dim, stride in enumerate(view.strides))
