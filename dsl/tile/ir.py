"""One launch, as backends print it.

A block computes on tiles. An expression is a tree of `Const`, `Op`, `Value` and `Position`; its tile has the axes of
its leaves, and operands broadcast by axis. Control flow is the same for all threads of a block, except as
`TileReduce` says. The grid is 1-D.

Lowering has already expanded whatever the backends would otherwise both have to get right, so an `Op` here is less
than the Program's:

- Arithmetic and comparisons see only i32, i64, f32 and f64, and `and`, `or`, `xor`, `not` also bools. Floats are IEEE,
  with subnormals, and without contraction or algebraic folding unless `fast_math`. Integers wrap.
- `index_add`, `index_sub` and `index_mul` are integer operations that wrap in no lane whose value matters.
- `floordiv` and `mod` are on integers, with a divisor above 0 and (in lanes that matter) a dividend of 0 or more.
  `udiv` and `umod` take both operands' bits as unsigned, with a divisor that is not 0. `fmod` is C's, on floats.
- `shl` and `shr` (arithmetic) have operands of one type, and a count from 0 to below the width.
- `min` and `max` propagate NaN. `where` sees bools and the four wide types. `isinf` and `sigmoid` do not occur.
- `fmin` and `fmax` are on f32, and may give either operand if one is NaN. With `views` they give the other.
- `seal` gives its operand, an i32 or i64, in a way that no compiler looks through. Compilers' faults call for it.
- `e2m1` gives the f4e2m1 code of an f32, as an i32. It rounds to nearest even, and saturates. NaN gives 6.
- The `SATURATING` ones, such as `round_i8`, are the language's casts of an f32, rounded or truncated, and give an i32.
- `element` is only the offset of an Access in a kernel with `views`. Its operands are the subscripts.
- The `ESTIMATES` are in f32. Each is its PTX instruction, or in emulation the correctly rounded value.
- `cast` is between two wide types, between f32 and a narrow float, or between i32 and bool, i8, u8 or i16 (never to
  bool). To a float it rounds to nearest even, and to either fp8 type it saturates, infinities too, and keeps NaN. From
  fp8 it is exact, for infinities and NaN too. Float to integer truncates a value that fits. Narrowing an integer wraps.
- `bitcast` is between types of one size, neither bool. Narrow types otherwise only pass through loads and stores, and
  there are no narrow constants except bools.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from dslc.dtypes import I32, DType
from dslc.program.expr import TRUE, Const, Expr, Op, rewriter, walk

SATURATING = frozenset(f"{how}_{dtype}" for how in ("round", "trunc") for dtype in ("i8", "u8", "i16", "i32"))


@dataclass(frozen=True)
class Axis:
    """A tile axis of 2 or more positions. Its numbers are powers of two, `registers` only with `Features.own_layout`.

    Thread `id` holds the positions `(r * threads + id // stride % threads) * vector + v`, for r below `registers` and v
    below `vector`. The axes of one tile use disjoint bits of the id; threads that differ only in other bits hold
    copies, of which one alone may store or add. A backend that lays tiles out itself needs only `size`.
    """

    name: str
    registers: int = 1
    threads: int = 1
    vector: int = 1
    stride: int = 1
    size_name: str = ""  # if printed code may name its size

    @property
    def size(self) -> int:
        return self.registers * self.threads * self.vector

    @property
    def held(self) -> int:
        """How many positions one thread holds."""
        return self.registers * self.vector

    @property
    def pairs_threads(self) -> bool:
        """Whether neighbouring positions are in different threads."""
        return self.vector == 1 and self.threads > 1

    @property
    def joint_levels(self) -> int:
        """How many levels of pairs can meet at one barrier: each lane of a warp then takes one warp's total."""
        lanes = max(32 // self.stride, 1)
        return min(self.threads, max(lanes * lanes, 2)).bit_length() - 1 if self.pairs_threads else 1

    def halved(self, name: str) -> Axis:
        """Position `p` of this axis lies in the threads that hold position `p // 2` of the new one."""
        if self.pairs_threads:
            return Axis(name, self.registers, self.threads // 2, 1, self.stride * 2 if self.threads > 2 else 1)
        registers, vector = (self.registers, self.vector // 2) if self.vector > 1 else (self.registers // 2, 1)
        return Axis(name, registers, self.threads, vector, self.stride)


@dataclass(frozen=True, eq=False)
class Value(Expr):
    """A tile, or with no axes a scalar, that one instruction or parameter defines."""

    dtype: DType
    name: str
    axes: tuple[Axis, ...] = ()  # in the order of `Kernel.axes`


@dataclass(frozen=True, eq=False)
class Position(Expr):
    """0, 1, 2, ... along an axis."""

    axis: Axis
    dtype: DType = I32


@dataclass(frozen=True, eq=False, repr=False)
class TileSize(Const):
    """A constant that is an axis's size, and may be printed by that name."""

    name: str

    def _identity(self) -> tuple[object, ...]:
        return *super()._identity(), self.name


@dataclass(frozen=True)
class Buffer:
    """Flat memory, from a tensor's first element on. A bool takes a byte that is 0 or 1.

    `host` memory is pinned on the CPU. A `shared` buffer is no parameter: each block has `size` elements of its own.
    """

    name: str
    dtype: DType
    alignment: int  # bytes
    written: bool = False  # by this launch, through this buffer or another view of its tensor
    space: Literal["global", "host", "shared"] = "global"
    size: int = 0


@dataclass(frozen=True)
class View:
    """A Buffer as a tensor. Its shape and strides are expressions of the kernel's parameters."""

    buffer: Buffer
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]


@dataclass(frozen=True)
class Scalar:
    """A parameter of type i32, i64, f32 or f64. An integer is promised to be a multiple of `multiple`."""

    value: Value
    multiple: int = 1
    least: int = 0  # what a size is promised to reach, in a kernel with `views`


@dataclass(frozen=True)
class Access:
    """The elements `buffer[offset]`, where `mask` holds. Elsewhere the offset is arbitrary and nothing is touched.

    With `along`, each aligned run of `width` positions on that axis has one value of each condition that the mask
    joins with `and`. It has consecutive offsets that start at an address aligned to the run's bytes (32 at most).
    `width` divides the axis's `vector`.

    `last_use` is a hint that the caches should give these elements up first.
    """

    buffer: Buffer
    offset: Expr  # i32 or i64
    mask: Expr = TRUE
    along: Axis | None = None
    width: int = 1
    last_use: bool = False


@dataclass(frozen=True)
class Comment:
    text: str  # one line of printable characters


@dataclass(frozen=True)
class Let:
    result: Value
    value: Expr
    label: str = ""  # the name that the source or lowering gave it, if it has not merely been cut from a longer line
    is_anonymous: bool = False  # its name only repeats its formula


@dataclass(frozen=True)
class Load:
    """`result` has the axes of the offset and the mask. Where the mask is false it holds any value, unless `zeroed`."""

    result: Value
    access: Access
    zeroed: bool = False


@dataclass(frozen=True)
class Prefetch:
    """A hint that the second-level cache should fetch the lines of these elements. It has no `along`."""

    access: Access


@dataclass(frozen=True)
class Store:
    """Offset, mask and value broadcast together. Of several values for one element, any one is kept."""

    access: Access
    value: Expr


@dataclass(frozen=True)
class Atomic:
    """As Store, but combines, with relaxed ordering. `add` is for the four wide types, the others for i32 and i64.

    One that `releases` adds to a single i32. What the block did before its last Barrier then happens before all that
    follows a Wait which sees this sum, or a later one.
    """

    access: Access
    value: Expr
    how: Literal["add", "max", "min"]
    releases: bool = False


@dataclass(frozen=True)
class Ticket:
    """Adds 1 to a single i32, once for the block. All threads get the value from before. It has no mask."""

    result: Value
    access: Access


@dataclass(frozen=True)
class Wait:
    """Goes on once each i32 element is `least` or more, which is above 0. It ends in a Barrier.

    Only the releases of blocks with earlier Tickets may be waited for. Those blocks have started, so they will finish
    whatever else runs on the card. An emulator runs blocks one by one, and reports a Wait that is not met at once.
    """

    access: Access
    least: Expr


@dataclass(frozen=True)
class Receive:
    """Reads i64 elements, with relaxed ordering, until they are not 0. Where the mask is false it gives 0.

    As with a Wait, only blocks with earlier Tickets may be waited for.
    """

    result: Value
    access: Access


@dataclass(frozen=True)
class Function:
    """An associative function on tuples of scalars (bools and wide types). `earlier` comes first in scan order."""

    name: str
    earlier: tuple[Value, ...]
    later: tuple[Value, ...]
    body: tuple[Let, ...]
    results: tuple[Expr, ...]

    @property
    def sole_operation(self) -> Op | None:
        """The operation, if the function only applies one to its two operands."""
        if len(self.results) != 1 or len(self.body) > 1:
            return None
        result = rewriter(lambda node: node, {let.result: let.value for let in self.body})(self.results[0])
        return result if isinstance(result, Op) and result.args == self.earlier + self.later else None


@dataclass(frozen=True)
class TileReduce:
    """Combines along `axis` in a fixed order, with a commutative function. All copies of a result get the same bits.

    The values are broadcast to the results' axes and `axis`. Padding already holds the identity.

    With `each_thread`, a thread combines only the positions that it holds, and so has results of its own. Those may
    choose between arms of an If that compute alike, or meet over an axis with one position in each of the same
    threads. With `into` as well, which is `axis` without its vector, it combines each of its vectors on its own.
    Neither is for a backend with `Features.own_layout`.

    With `into` alone, which is `axis` halved, only the two positions of each pair combine. The results have that axis.
    With more `levels`, so do the pairs of pairs, and so on, and `into` is halved as often, or is None if one position
    is left. The function then need not be commutative. `Axis.joint_levels` is the most, and `own_layout` allows none.
    In a cluster, all threads of an axis whose stride is 1 meet at once.
    """

    results: tuple[Value, ...]
    values: tuple[Expr, ...]
    axis: Axis
    function: Function
    each_thread: bool = False
    into: Axis | None = None
    levels: int = 1

    @property
    def meeting(self) -> Axis:
        """`axis`, with only those threads whose values are combined."""
        if self.each_thread or (self.into and not self.axis.pairs_threads):
            return replace(self.axis, threads=1, stride=1)
        return replace(self.axis, threads=1 << self.levels) if self.into else self.axis


@dataclass(frozen=True)
class Repeat:
    """Both positions of each pair of `axis` get the value that the pair has on `half`, which is that axis halved."""

    result: Value
    value: Expr
    axis: Axis
    half: Axis


@dataclass(frozen=True)
class TileScan:
    """An inclusive scan, from position 0 or with `reverse` from the last. The values are broadcast to the results.

    `totals`, unless empty, are the results at the scan's final position, without `axis`.

    With `step`, which is `function` for a later operand that is a single position, the scan goes on from `before`.
    That lacks `axis`. This is not for a backend with `Features.own_layout`.
    """

    results: tuple[Value, ...]
    totals: tuple[Value, ...]
    values: tuple[Expr, ...]
    axis: Axis
    function: Function
    reverse: bool = False
    step: Function | None = None
    before: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Swap:
    """Each position of `axis` gets the value (i32 or i64) of the one that differs from it in the bit `distance`."""

    result: Value
    value: Expr
    axis: Axis
    distance: int


@dataclass(frozen=True)
class Pick:
    """The value (i32 or i64) at one position of `axis`, whose threads share a warp. Not with `Features.own_layout`."""

    result: Value
    value: Expr
    axis: Axis
    position: int


@dataclass(frozen=True)
class Histogram:
    """Counts, in i32, how often each position of the result's one axis occurs in `bins` (i32) where `mask` holds.

    Only for a backend with `Features.histogram`.
    """

    result: Value
    bins: Expr
    mask: Expr


@dataclass(frozen=True)
class Unpack:
    """Takes a tile apart along its last axis, which has only a `vector`: one result a position. No narrow types."""

    results: tuple[Value, ...]
    value: Value


@dataclass(frozen=True)
class Pack:
    """The reverse of Unpack. The values are broadcast to the result's other axes."""

    result: Value
    values: tuple[Expr, ...]


@dataclass(frozen=True)
class Carried:
    """`value` starts as `initial`, becomes `update` after each pass (all at once), and is visible after the loop.

    Both are broadcast to its axes.
    """

    value: Value
    initial: Expr
    update: Expr
    label: str = ""  # what printed code calls it, if it is a state of a `for` loop


@dataclass(frozen=True)
class Loop:
    """`for counter in range(start, stop, step)`, on scalars of the counter's type, with a step above 0."""

    counter: Value
    start: Expr
    stop: Expr
    step: Expr
    carried: tuple[Carried, ...]
    body: tuple[Instruction, ...]


@dataclass(frozen=True)
class Merged:
    """`value` is what the arm that ran gives at its end, broadcast to its axes."""

    value: Value
    if_true: Expr
    if_false: Expr


@dataclass(frozen=True)
class If:
    """A branch on a scalar. What either arm defines ends with it, except for `merged`."""

    condition: Expr
    body: tuple[Instruction, ...]
    otherwise: tuple[Instruction, ...] = ()
    merged: tuple[Merged, ...] = ()

    @property
    def arms(self) -> list[tuple[tuple[Instruction, ...], list[Let]]]:
        """Each arm's body, and the assignments that end it."""
        return [
            (self.body, [Let(merged.value, merged.if_true) for merged in self.merged]),
            (self.otherwise, [Let(merged.value, merged.if_false) for merged in self.merged]),
        ]


@dataclass(frozen=True)
class Barrier:
    """The block's accesses before this, to any buffer, happen before those after it."""


Accessing = Load | Prefetch | Store | Atomic | Ticket | Wait | Receive
Rearranging = Swap | Pick | Repeat | Unpack | Pack
Instruction = Comment | Let | Accessing | TileReduce | TileScan | Rearranging | Histogram | Loop | If | Barrier
Body = tuple[Instruction, ...]


@dataclass(frozen=True)
class Kernel:
    """The names of parameters, values, axes and functions are distinct ASCII identifiers.

    None starts with an underscore, or is reserved by Python or in the backend's `Features.reserved`.

    To the instructions, a cluster is one block with `all_threads`. An axis that leaves one of its real blocks spans
    them all, and only a TileReduce may cross it. A cluster has no shared buffers, Tickets or Waits.
    """

    name: str
    parameters: tuple[Buffer | Scalar, ...]
    shared: tuple[Buffer, ...]
    axes: tuple[Axis, ...]  # outermost first
    threads: int  # a power of two from 32 to 1024
    block: Value  # the block's number, an i32
    body: tuple[Instruction, ...]
    fast_math: bool = False
    summary: str = ""  # what it does, in one line without quotes or backslashes
    views: tuple[View, ...] = ()  # of all buffers or of none
    cluster: int = 1  # of the launch's blocks, so many work as one; only for a backend with `Features.clusters`
    narrow: bool = False  # no access could be wide, so neighbouring positions belong in neighbouring threads

    @property
    def all_threads(self) -> int:
        """Those that axes divide."""
        return self.threads * self.cluster

    def axes_of(self, *exprs: Expr) -> tuple[Axis, ...]:
        """The axes of the tile that these expressions broadcast to."""
        used = axes_in(*exprs)
        return tuple(axis for axis in self.axes if axis in used)


def held(axes: Iterable[Axis]) -> int:
    """How many elements of a tile one thread holds."""
    return math.prod(axis.held for axis in axes)


def axes_in(*exprs: Expr) -> set[Axis]:
    used: set[Axis] = set()
    for node in walk(*exprs):
        if isinstance(node, Value):
            used.update(node.axes)
        elif isinstance(node, Position):
            used.add(node.axis)
    return used


def split_shift(offset: Expr) -> tuple[Expr, int]:
    """An offset without the constant that it ends in, and that constant, which a load or a store adds for free."""
    match offset:
        case Op(name="index_add", args=(start, Const(value=int(shift)))):
            return start, shift
    return offset, 0
