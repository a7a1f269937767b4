"""Classes of arguments. All calls in one class share a plan, and so their compiled code."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from dslc.program.build import evaluate
from dslc.program.expr import Expr, Reduce, Scan, Tensor, Var, walk
from dslc.program.ir import Program, nodes_in, reads_in

NARROW_SIZE = 2**30  # sizes up to this are i32, with room for a tile's overhang
NARROW_SPAN = 2**31 - 1  # tensors that span up to this many elements have i32 offsets
SMALL_BATCH = 16
_LARGE_SAMPLE = 4 << 20  # bytes, which take longer to move than a launch takes to start
_USUAL_REACH = 64  # of a window; a higher promise would narrow the fast path of a standalone module
_WHOLE_RUNS = 16  # the most steps of a scan that a thread takes in a row
_FINE_ROWS = 16  # longer rows have four classes for each doubling, since padding them is costly
_OPEN_FINE_ROWS = 512  # the same, where code has to serve rows of other lengths too
_STORED_FINE_ROWS = 2048


@dataclass(frozen=True)
class Layout:
    """What is promised of one tensor. The strides of other dimensions are passed at run time."""

    dense: int  # this many trailing dimensions have a contiguous tensor's strides
    unit: int | None  # a dimension with stride 1
    alignment: int  # bytes that divide the address and each stride that is passed
    wide: bool  # it may span more than NARROW_SPAN elements

    def passed(self, rank: int) -> list[int]:
        """The dimensions whose strides are passed."""
        return [dim for dim in range(rank - self.dense) if dim != self.unit]


@dataclass(frozen=True)
class SizeClass:
    """All but `hint` and `usual` are promises. A plan that relies on `hint` as a bound says so in its assumptions."""

    hint: int
    multiple: int = 1
    wide: bool = False  # may exceed NARROW_SIZE
    least: int = 0
    usual: int = 0  # what the cost model takes it to be, if not `hint`


@dataclass(frozen=True)
class ArgumentClass:
    layouts: tuple[Layout, ...]  # for `Program.interface`
    sizes: tuple[SizeClass, ...]  # for `Program.sizes`
    bounded: bool = True  # plans may assume that sizes are at most their hints


def classify(
    program: Program,
    values: Mapping[str, int],
    views: Sequence[tuple[Sequence[int], int]],
    access_bytes: int,
    *,
    exact_rows: bool = True,
    stored: bool = False,
) -> ArgumentClass:
    """The class of one call: `values` has the sizes, and `views` each interface tensor's strides and address.

    With `exact_rows`, a row length that fills its class has a class to itself, whose code needs no masks.
    `stored` gives the coarser classes that name tuning results. Those are part of the stored form, and never change.
    """
    layouts = tuple(
        _layout([evaluate(dim, values) for dim in tensor.shape], strides, address, tensor.dtype.size, access_bytes)
        for tensor, (strides, address) in zip(program.interface, views, strict=True)
    )
    matrices = [tensor for tensor in program.interface if len(tensor.shape) > 1]
    rows = {size for tensor in matrices for size in _sizes_in(tensor, -1)}
    batches = {size for tensor in program.interface for size in _sizes_in(tensor, 0)} - rows
    outer = {size for tensor in matrices for dim in range(len(tensor.shape)) for size in _sizes_in(tensor, dim)} - rows
    longest_vector: dict[Var, int] = {}
    for tensor, layout in zip(program.interface, layouts, strict=True):
        # A vector with one element a row, such as positions, is too small to be worth classes of its own.
        for size in set(_sizes_in(tensor, layout.unit)) - (outer if len(tensor.shape) == 1 else set()):
            longest_vector[size] = max(longest_vector.get(size, 1), access_bytes // tensor.dtype.size)

    planes = {} if stored or not exact_rows else _planes(program, layouts, values, access_bytes)
    longest_vector |= {size: max(vector, longest_vector.get(size, 1)) for size, vector in planes.items()}
    useful_least, (forward, backward) = _useful_least(program), _scan_lengths(program)
    fine_rows = _STORED_FINE_ROWS if stored else _FINE_ROWS if exact_rows else _OPEN_FINE_ROWS
    # Each step of a thread's run needs a mask of its own unless runs are whole. That weighs most in a replay.
    in_runs = set() if stored else forward | backward if exact_rows else forward & backward

    def size_class(size: Var) -> SizeClass:
        value = values[size.name]
        hint = 1 << max(value - 1, 0).bit_length()
        if size in batches and value <= SMALL_BATCH:
            # With large samples, their number decides how to fill the card.
            batched = (tensor for tensor in program.interface if size in _sizes_in(tensor, 0))
            is_large = any(_sample_bytes(tensor, values) >= _LARGE_SAMPLE for tensor in batched)
            return SizeClass(SMALL_BATCH, usual=hint if is_large else math.isqrt(SMALL_BATCH))
        if (size in rows or size in planes) and hint > fine_rows:
            hint = -(-value // (hint // 8)) * (hint // 8)
        exact = exact_rows and size in rows and value == hint
        multiple = hint if exact else math.gcd(value, hint, longest_vector.get(size, 1))
        if size in in_runs and value % _WHOLE_RUNS == 0 < value:
            multiple = max(multiple, _WHOLE_RUNS)
        return SizeClass(hint, multiple, value > NARROW_SIZE, min(hint // 2, useful_least.get(size, 0)))

    return ArgumentClass(layouts, tuple(map(size_class, program.sizes)))


def any_arguments(program: Program, like: ArgumentClass) -> ArgumentClass:
    """The class that holds every call, planned for sizes like those of `like`."""
    layouts = tuple(Layout(0, None, tensor.dtype.size, wide=True) for tensor in program.interface)
    return ArgumentClass(
        layouts, tuple(SizeClass(size.hint, wide=True, usual=size.usual) for size in like.sizes), bounded=False
    )


def _planes(
    program: Program, layouts: Sequence[Layout], values: Mapping[str, int], access_bytes: int
) -> dict[Var, int]:
    """The sizes that are reduced with a row and so lengthen it, each with what it would add to the row's vectors."""
    found: dict[Var, int] = {}
    for tensor, layout in zip(program.interface, layouts, strict=True):
        vector = access_bytes // tensor.dtype.size
        for outer, inner in reversed(list(pairwise(tensor.shape[1:]))) if layout.dense == len(tensor.shape) else ():
            if not any({outer, inner} <= sizes for sizes in _reduced_together(program)):
                break
            vector //= math.gcd(vector, int(evaluate(inner, values)))
            if isinstance(outer, Var):
                found[outer] = max(found.get(outer, 1), vector)
    return found


@lru_cache(maxsize=256)
def _reduced_together(program: Program) -> list[set[Expr]]:
    reductions = (node for node in nodes_in(*program.statements) if isinstance(node, Reduce))
    return [{axis.stop for axis in node.axes} for node in reductions if len(node.axes) > 1]


@lru_cache(maxsize=256)
def _useful_least(program: Program) -> dict[Expr, int]:
    """The lower bounds that spare reads their masks, and those that wrap or reflect a division."""
    reads = sorted(reads_in(*program.statements), key=lambda read: read.boundary != "clamp")
    scanned = set(walk(*(node.along for node in nodes_in(*program.statements) if isinstance(node, Scan))))
    fixed = (
        size for r in reads for at, size in zip(r.subscripts, r.tensor.shape, strict=True) if r.version and not at.free
    )
    least = {size: 1 for size in walk(*fixed) if size in scanned}  # a scan then has the point that is read
    for read in (read for read in reads if read.boundary):
        least |= dict.fromkeys(walk(*read.tensor.shape), 1 if read.boundary == "clamp" else _USUAL_REACH)
    return least


@lru_cache(maxsize=256)
def _scan_lengths(program: Program) -> tuple[set[Expr], set[Expr]]:
    """Of the scans that run forward, and of the others."""
    scans = [node for node in nodes_in(*program.statements) if isinstance(node, Scan)]
    forward, backward = ({scan.along.stop for scan in scans if scan.reverse == way} for way in (False, True))
    return forward, backward


def _sample_bytes(tensor: Tensor, values: Mapping[str, int]) -> int:
    return math.prod(evaluate(dim, values) for dim in tensor.shape[1:]) * tensor.dtype.size


def _sizes_in(tensor: Tensor, dim: int | None) -> list[Var]:
    if dim is None or not tensor.shape:
        return []
    return [node for node in walk(tensor.shape[dim]) if isinstance(node, Var) and node.is_size]


def _layout(shape: Sequence[int], strides: Sequence[int], address: int, itemsize: int, access_bytes: int) -> Layout:
    rank = len(shape)
    dense = 0
    while dense < rank and strides[rank - 1 - dense] == math.prod(shape[rank - dense :]):
        dense += 1
    units = [dim for dim in range(rank) if strides[dim] == 1]
    unit = rank - 1 if dense else max(units, key=lambda dim: shape[dim], default=None)
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    wide = max([span, *strides]) > NARROW_SPAN
    passed = Layout(dense, unit, itemsize, wide).passed(rank)
    return Layout(dense, unit, math.gcd(access_bytes, address, *(strides[dim] * itemsize for dim in passed)), wide)
