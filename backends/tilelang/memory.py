"""Prints loads, stores and atomics. A run that an Access promises becomes one access of just that width."""

from collections.abc import Iterator
from contextlib import contextmanager

from dslc.backends.tilelang.body import Body
from dslc.backends.tilelang.tiles import Nest, Tile, layout, thread_bits
from dslc.dtypes import BOOL, F32, I16, I32, U8, DType
from dslc.program.build import all_of, cast, const, op
from dslc.program.expr import FALSE, TRUE, Expr
from dslc.tile.ir import Access, Atomic, Axis, Load, Prefetch, Receive, Store, Ticket, Value, Wait, held

_HINTED_BYTES = 16  # of the accesses that can say that they are the last


def stored_type(dtype: DType) -> DType:
    """TileLang has no wide vectors of bools."""
    return U8 if dtype == BOOL else dtype


def print_load(body: Body, load: Load) -> None:
    result, access = load.result, load.access
    axes = layout(result.axes, access.along)
    if result.dtype == BOOL:
        byte = Value(U8, body.names.fresh(f"{result.name}_byte"), result.axes)
        print_load(body, Load(byte, access, load.zeroed))
        body.define(result, op("ne", cast(byte, I32), 0), axes)
        return
    offset, mask = body.prepared(access.offset), body.prepared(access.mask)
    width = _width(access)
    if held(axes) == width and not _is_hinted(access) and not _is_viewed(access, width):
        arguments = [body.names.of(access.buffer.name), body.untyped(offset), *[str(width)] * (width > 1)]
        arguments += [f"mask={body.show(mask)}"] * (mask != TRUE)
        arguments += ["clear=_clear"] * load.zeroed
        body.allocated_by(result, axes, f"_load({', '.join(arguments)})")
        return
    tile = body.declare(result, axes)
    if load.zeroed:
        body.line(f"_clear({tile.name})")
    with _each_access(body, axes, [offset, mask], tile, width=width) as nest:
        if _is_hinted(access):
            body.line(f"_load_last({nest.element(tile)}, {_place(body, access, offset, nest, 1)})")
        else:
            body.line(f"{_run(access, tile, nest, width)} = {_place(body, access, offset, nest, width)}")


def print_prefetch(body: Body, prefetch: Prefetch) -> None:
    offset, mask = exprs = [body.prepared(prefetch.access.offset), body.prepared(prefetch.access.mask)]
    with _each_access(body, layout(body.kernel.axes_of(offset, mask)), exprs) as nest:
        body.line(f"_prefetch({_place(body, prefetch.access, offset, nest, 1)})")


def print_write(body: Body, write: Store | Atomic, thread: Value) -> None:
    access = write.access
    value = cast(cast(write.value, I32), U8) if write.value.dtype == BOOL else write.value
    all_axes = body.kernel.axes_of(access.offset, access.mask, value)
    copies = (body.kernel.all_threads - 1) & ~thread_bits(all_axes)
    owner = (
        op("eq", thread if copies == body.kernel.all_threads - 1 else op("and", thread, copies), 0) if copies else TRUE
    )
    offset, mask = body.prepared(access.offset), body.prepared(all_of([owner, access.mask]))
    axes = layout(all_axes, access.along)
    width = _width(access) if isinstance(write, Store) else _atomic_width(write)
    if isinstance(write, Store) and axes and not body.kernel.axes_of(offset, value):
        # All points store the same, as those that report a fault do. One store serves those of a thread.
        wanted = body.temporary(f"{access.buffer.name.removesuffix('_ptr')}_seen", FALSE)
        with _each_access(body, axes, [mask, TRUE]) as nest:
            body.line(f"{body.show(wanted)} = {body.show(wanted)} | ({body.show(mask, nest)})")
        axes, mask = (), wanted
    if width == 1:
        value = body.prepared(value)
        with _each_access(body, axes, [offset, mask, value]) as nest:
            body.line(_write(write, _place(body, access, offset, nest, 1), body.show(value, nest), 1))
        return
    spanned = [axis for axis in axes if axis == access.along or axis in body.kernel.axes_of(value)]
    tile = body.array_of(value, tuple(spanned), f"{access.buffer.name.removesuffix('_ptr')}_new")
    with _each_access(body, axes, [offset, mask], tile, width=width) as nest:
        lanes = width if isinstance(write, Store) and not _is_hinted(access) else 1  # a call gets the first elements
        body.line(_write(write, _place(body, access, offset, nest, lanes), _run(access, tile, nest, lanes), width))


def print_ticket(body: Body, ticket: Ticket, thread: Value) -> None:
    slot = body.names.fresh(f"{ticket.result.name}_slot")
    body.line(f"{slot} = _shared((1,), T.int32)")
    with _each_access(body, (), [ticket.access.offset, op("eq", thread, 0)]) as nest:
        body.line(f"{slot}[0] = _ticket({_place(body, ticket.access, ticket.access.offset, nest, 1)})")
    body.line("T.sync_threads()")
    body.line(f"{body.declare(ticket.result).name} = {slot}[0]")


def print_receive(body: Body, receive: Receive) -> None:
    offset, _ = exprs = [body.prepared(receive.access.offset), body.prepared(receive.access.mask)]
    tile = body.define(receive.result, const(0))
    with _each_access(body, tile.axes, exprs, tile) as nest:  # all at once, since most have arrived
        body.line(f"{nest.element(tile)} = _peek({_place(body, receive.access, offset, nest, 1)})")
    with _each_access(body, tile.axes, exprs, tile) as nest:
        place = _place(body, receive.access, offset, nest, 1)
        body.line(f"{nest.element(tile)} = _receive({place}, {nest.element(tile)})")
    body.line("T.sync_warp()")


def print_wait(body: Body, wait: Wait) -> None:
    offset, mask, least = exprs = [body.prepared(expr) for expr in (wait.access.offset, wait.access.mask, wait.least)]
    with _each_access(body, layout(body.kernel.axes_of(offset, mask, least)), exprs) as nest:
        body.line(f"_wait({_place(body, wait.access, offset, nest, 1)}, {body.show(least, nest)})")
    body.line("T.sync_threads()")


def _is_hinted(access: Access) -> bool:
    return access.last_use and _width(access) * access.buffer.dtype.size == _HINTED_BYTES


def _width(access: Access) -> int:
    return 1 if access.along is None else access.width


def _atomic_width(atomic: Atomic) -> int:
    """The hardware's only wide atomic adds up to four f32 to global memory."""
    buffer = atomic.access.buffer
    return min(_width(atomic.access), 4) if buffer.dtype == F32 and buffer.space == "global" else 1


@contextmanager
def _each_access(body: Body, axes: tuple[Axis, ...], exprs: list[Expr], *tiles: Tile, width: int = 1) -> Iterator[Nest]:
    """Loops over a thread's runs, under the mask. `exprs` are the offset, the mask and whatever else is read."""
    nest, mask = body.nest(axes, exprs, *tiles, width=width), exprs[1]
    guards = [] if mask == TRUE else [f"if {body.show(mask, nest)}:"]
    with body.block(*[counter.header for counter in nest.counters], *guards):
        yield nest


def _place(body: Body, access: Access, offset: Expr, nest: Nest, width: int) -> str:
    length = f", {width}" if width > 1 else ""
    array = _array_as_moved(body.names.of(access.buffer.name), access, width)
    return f"{array}[_at({body.untyped(offset, nest)}{length})]"


def _run(access: Access, tile: Tile, nest: Nest, width: int) -> str:
    if width == 1:
        return nest.element(tile)
    return f"{_array_as_moved(tile.name, access, width)}[T.Ramp({nest.index(tile)}, 1, {width})]"


def _is_viewed(access: Access, width: int) -> bool:
    """TileLang has a vector of sixteen f16, but none of as many i16."""
    return (access.buffer.dtype, width) == (I16, 16)


def _array_as_moved(array: str, access: Access, width: int) -> str:
    return f"T.view({array}, dtype=T.float16)" if _is_viewed(access, width) else array


def _write(write: Store | Atomic, place: str, value: str, width: int) -> str:
    if isinstance(write, Store):
        return f"_store_last({place}, {value})" if _is_hinted(write.access) else f"{place} = {value}"
    if write.releases:
        return f"_release({place}, {value})"
    return f"T.atomic_{write.how}{f'x{width}' if width > 1 else ''}({place}, {value})"
