"""How a tile-level kernel gets its tensors: as torch's own, with their sizes, or as addresses."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dslc.backends.base import TakingTensors
from dslc.backends.tilelang.tile_level.indices import is_plain
from dslc.dtypes import BOOL, I32
from dslc.lower.pipeline import Launch
from dslc.program.build import const
from dslc.program.expr import Const, Expr, Op, Tensor, walk
from dslc.tile import ir


def taking_tensors(launch: Launch) -> Launch:
    """The launch for contiguous tensors, if TileLang can read their sizes and check their shapes and types."""
    views = (replace(view, shape=tuple(map(_in_32_bits, view.shape))) for view in launch.kernel.views)
    kernel = replace(launch.kernel, views=tuple(views))
    is_narrow = all(size.dtype == I32 for view in kernel.views for size in view.shape)
    inner = {size for view in kernel.views for size in view.shape[1:]}
    is_readable = is_narrow and inner.isdisjoint(unchecked_dimensions(kernel))
    ranks = {view.buffer: len(view.shape) for view in kernel.views}
    are_plain = all(
        isinstance(buffer, ir.Buffer)
        and buffer.dtype == source.dtype != BOOL
        and ranks.get(buffer) in (1, len(source.shape))
        for buffer, source in zip(kernel.parameters, launch.arguments, strict=True)
        if isinstance(source, Tensor)
    )
    if kernel.views and is_readable and are_plain and all(map(is_contiguous, kernel.views)):
        return replace(launch, kernel=TakingTensors(**vars(kernel)))
    return launch


def _in_32_bits(size: Expr) -> Expr:
    """A dimension such as `2 * N`, which is worked out in 64 bits although it fits in 32."""
    match size:
        case Op(name="cast", args=(Op(name="index_mul", args=(Const() as factor, Op(name="cast", args=(name,)))),)):
            if size.dtype == name.dtype == I32 and abs(factor.value) <= I32.largest:
                return Op(I32, "index_mul", (name, const(factor.value, I32)))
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
