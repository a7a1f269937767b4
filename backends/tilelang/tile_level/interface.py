"""How a tile-level kernel gets its tensors: as torch's own, with their sizes, or as addresses."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dslc.backends.base import TakingTensors
from dslc.backends.tilelang.tile_level.indices import is_plain
from dslc.dtypes import BOOL, I32, I64
from dslc.lower.pipeline import Launch
from dslc.program.build import const
from dslc.program.expr import Const, Expr, Op, Tensor, walk
from dslc.tile import ir, walking


def taking_tensors(launch: Launch) -> Launch:
    """The launch for contiguous tensors, if TileLang can read their sizes and check their shapes and types."""
    views = tuple(map(_with_narrow_sizes, launch.kernel.views))
    own = replace(launch, kernel=replace(launch.kernel, views=views))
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


def _with_narrow_sizes(view: ir.View) -> ir.View:
    """A matrix of 2^31 elements or more keeps its subscripts of 64 bits. Its strides are no products."""

    def narrow(size: Expr) -> Expr:
        is_widened = isinstance(size, Op) and size.name == "cast" and size.dtype == I64 and size.args[0].dtype == I32
        return size.children[0] if is_widened and len(view.shape) <= 2 else _in_32_bits(size)

    return ir.View(view.buffer, tuple(map(narrow, view.shape)), tuple(map(narrow, view.strides)))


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
