"""Checks that a kernel keeps the tile IR's rules, so that a fault in lowering stops here and not in a backend."""

from collections.abc import Iterable

from dslc.dtypes import BOOL, F32, I32, I64
from dslc.program.expr import Const, Expr, Op, walk
from dslc.tile.ir import (
    SATURATING,
    Access,
    Atomic,
    Axis,
    Histogram,
    If,
    Instruction,
    Kernel,
    Let,
    Load,
    Loop,
    Pick,
    Position,
    Prefetch,
    Receive,
    Repeat,
    Scalar,
    Store,
    Swap,
    Ticket,
    TileReduce,
    TileScan,
    Value,
    Wait,
    axes_in,
)
from dslc.tile.walking import operands, results


class InvalidKernelError(AssertionError):
    """A fault in the compiler, never in a user's program."""


def _require(holds: bool, rule: str, subject: object) -> None:
    if not holds:
        raise InvalidKernelError(f"{rule}: {getattr(subject, 'name', type(subject).__name__)}")


def verify(kernel: Kernel) -> None:
    _require(kernel.threads.bit_count() == 1 and 32 <= kernel.threads <= 1024, "a block's size is not allowed", kernel)
    for axis in kernel.axes:
        _require((axis.threads * axis.vector).bit_count() == 1 and axis.size > 1, "an axis is no power of two", axis)
        _require(axis.threads * axis.stride <= kernel.all_threads, "an axis has threads that the block lacks", axis)
    _require(kernel.cluster == 1 or not kernel.shared, "a cluster has a shared buffer", kernel)
    scalars = {parameter.value for parameter in kernel.parameters if isinstance(parameter, Scalar)}
    _block(kernel.body, {kernel.block, *scalars}, kernel)


def _block(body: tuple[Instruction, ...], defined: set[Value], kernel: Kernel) -> None:
    for instruction in body:
        if isinstance(instruction, Loop):
            _loop(instruction, defined, kernel)
        elif isinstance(instruction, If):
            _expressions([instruction.condition], defined)
            _require(not axes_in(instruction.condition), "a condition is no scalar", instruction)
            for arm, ends in instruction.arms:
                _block((*arm, *ends), set(defined), kernel)
        else:
            _expressions(operands(instruction), defined)
            sides = axes_in(*operands(instruction)), axes_in(*results(instruction))
            reshapes = isinstance(instruction, Histogram | Repeat) or getattr(instruction, "into", None)
            for axes in sides if reshapes else [sides[0] | sides[1]]:
                _tile(axes, instruction)
            _instruction(instruction, kernel)
        for result in results(instruction):
            _require(result not in defined, "a value is defined twice", result)
            defined.add(result)


def _loop(loop: Loop, defined: set[Value], kernel: Kernel) -> None:
    bounds = (loop.start, loop.stop, loop.step)
    _expressions([*bounds, *(carried.initial for carried in loop.carried)], defined)
    _require(not axes_in(*bounds), "a loop's bounds are no scalars", loop.counter)
    _require(all(bound.dtype == loop.counter.dtype for bound in bounds), "a loop's types differ", loop.counter)
    inside = {*defined, loop.counter, *results(loop)}
    _block(loop.body, inside, kernel)
    for carried in loop.carried:
        _expressions([carried.update], inside)
        _assignment(carried.value, carried.initial, carried.update)


def _instruction(instruction: Instruction, kernel: Kernel) -> None:
    if isinstance(instruction, TileReduce | TileScan | Swap):
        axis = instruction.meeting if isinstance(instruction, TileReduce) else instruction.axis
        end = axis.threads * axis.stride
        spans = isinstance(instruction, TileReduce) and axis.stride <= kernel.threads and end == kernel.all_threads
        _require(spans or end <= kernel.threads, "a cluster cannot combine this axis", axis)
    match instruction:
        case Let():
            _assignment(instruction.result, instruction.value)
        case Swap():
            _assignment(instruction.result, instruction.value)
            _require(instruction.distance < instruction.axis.size, "a partner is beyond its tile", instruction.result)
        case Pick(result, value, axis, position):
            _require(set(result.axes) == axes_in(value) ^ {axis}, "a picked value's axes differ", result)
            _require(position < axis.size and axis.threads * axis.stride <= 32, "a pick leaves its warp", result)
        case Repeat(result, value, axis, half):
            _require(half == axis.halved(half.name), "an axis is not the half of its own", half)
            _require(set(result.axes) == axes_in(value) ^ {axis, half}, "a repeated value's axes differ", result)
        case Load():
            _access(instruction.access, instruction.result, kernel)
        case Prefetch(access):
            _access(access, Value(access.buffer.dtype, "line"), kernel)
            _require(
                access.buffer.space == "global" and not access.along, "a prefetch is shared, or wide", access.buffer
            )
        case Store() | Atomic():
            _access(instruction.access, instruction.value, kernel)
            _require(instruction.access.buffer.written, "a read-only buffer is written", instruction.access.buffer)
        case Ticket(access=access, result=count) | Wait(access=access, least=count):
            _access(access, count, kernel)
            _require(count.dtype == I32 and access.buffer.written, "a counter is no i32, or read-only", access.buffer)
        case Receive(result, access):
            _access(access, result, kernel)
            _require(result.dtype == I64 and access.buffer.written, "a mailbox is no i64, or read-only", access.buffer)
        case TileReduce(axis=axis, levels=levels) if levels > axis.joint_levels and (
            kernel.cluster == 1 or axis.stride > 1
        ):
            _require(False, "too many levels of pairs meet at once", axis)
        case TileReduce() | TileScan():
            for result, value, argument in zip(
                instruction.results, instruction.values, instruction.function.earlier, strict=True
            ):
                _require(result.dtype == value.dtype == argument.dtype, "a combined value's types differ", result)
                _require(axes_in(value) <= {*result.axes, instruction.axis}, "a result lacks an axis", result)


def _assignment(result: Value, *values: Expr) -> None:
    _require(all(value.dtype == result.dtype for value in values), "a value gets another type", result)
    _require(axes_in(*values) <= set(result.axes), "a value lacks an axis", result)


def _access(access: Access, value: Expr, kernel: Kernel) -> None:
    buffer = access.buffer
    _require(buffer in (*kernel.parameters, *kernel.shared), "a buffer is not declared", buffer)
    _require(value.dtype == buffer.dtype, "an access has another type than its buffer", buffer)
    _require(access.offset.dtype in (I32, I64) and access.mask.dtype == BOOL, "an access is ill-typed", buffer)
    _require(access.width * buffer.dtype.size <= buffer.alignment, "an access is wider than its alignment", buffer)
    _require((access.along.vector if access.along else 1) % access.width == 0, "an access exceeds its vector", buffer)


def _tile(axes: Iterable[Axis], subject: object) -> None:
    used = 0
    for axis in axes:
        bits = (axis.threads - 1) * axis.stride
        _require(not used & bits, "two axes of one tile share threads", subject)
        used |= bits


def _expressions(roots: Iterable[Expr], defined: set[Value]) -> None:
    for node in walk(*roots):
        _require(isinstance(node, Const | Op | Value | Position), "a node is not of the tile IR", node)
        if isinstance(node, Value):
            _require(node in defined, "a value is used before it is defined", node)
        elif isinstance(node, Op):
            _operation(node)


def _operation(node: Op) -> None:
    types = [arg.dtype for arg in node.args[node.name == "where" :]]
    if node.name == "element":
        _require(set(types) <= {I32, I64}, "a subscript is no integer", node)
    elif node.name == "e2m1" or node.name in SATURATING:
        _require((types[0], node.dtype) == (F32, I32), "ill-typed", node)
    elif node.name == "bitcast":
        _require(types[0].size == node.dtype.size and BOOL not in (types[0], node.dtype), "ill-typed", node)
    elif node.name == "cast":
        narrow, wide = sorted((types[0], node.dtype), key=lambda dtype: dtype.size)
        allowed = narrow.size >= 4 or wide == (F32 if narrow.is_float else I32)
        _require(allowed and node.dtype != BOOL, f"no cast from {types[0]} to {node.dtype}", node)
    else:
        _require(len(set(types)) == 1 and node.dtype in (types[0], BOOL), "operand types differ", node)
        _require(types[0] == BOOL or types[0].size >= 4, "arithmetic on a narrow type", node)
