# mypy: ignore-errors
"""TileLang code that printed kernels share. It is never imported: `source` copies what a kernel uses."""

import contextlib
import ctypes
import functools
import sys

import tilelang
import tilelang.language as T
import torch

# The kernels place their own masks and barriers, and leave nothing for a solver to prove.
_PASSES = {
    "tl.disable_safe_memory_legalize": True,
    "tl.disable_thread_storage_sync": True,
    "tl.disable_shared_memory_reuse": True,
    "tl.disable_buffer_init_check": True,
    "tl.disable_warp_specialized": True,
    "tl.disable_loop_unswitching": True,
    "tl.if_stmt_binding_inline_replayable_binds": False,
    "arith.z3_rlimit": 1,
}


@functools.cache
def _compiled(kernel, device):
    with contextlib.redirect_stdout(sys.stderr):
        return tilelang.compile(kernel, target="cuda", execution_backend="tvm_ffi")


def _launch(kernel, *arguments):
    """Launches on torch's current stream. Tensors go as addresses, since the kernels take their strides apart."""
    raw = [ctypes.c_void_p(value.data_ptr()) if torch.is_tensor(value) else value for value in arguments]
    with tilelang.tvm.ffi.use_torch_stream():
        _compiled(kernel, torch.cuda.current_device())(*raw)


def _known(passes):
    """An older TileLang lacks some of the settings, and would refuse them."""
    known = tilelang.tvm.transform.PassContext.list_configs()
    return {name: value for name, value in passes.items() if name in known}


def _memory(address):
    """Flat memory. Its extent is never used."""
    return T.Tensor((1,), address.type_annotation.element_type.dtype, data=address)


def _shared(shape, dtype):
    """Memory of its own. TileLang 0.1.9 cannot be kept from overlapping dynamic buffers, so there it is static."""
    stays_apart = "tl.disable_shared_memory_reuse" in _known(_PASSES)
    return T.alloc_shared(shape, dtype, "shared.dyn" if stays_apart else "shared")


def _variable(value, dtype=None):
    """TileLang 0.1.9 would set a constant only once, even where the variable is made inside a loop."""
    dtype = dtype or getattr(value, "dtype", T.int32)
    variable = T.alloc_var(dtype)
    T.buffer_store(variable, value if isinstance(value, T.PrimExpr) else dtype(value), 0)
    return variable


@T.macro
def _named(value):
    """A macro's assignment binds the value to a variable, or gives an array the name that TileLang 0.1.9 needs."""
    base = value
    return base


def _at(offset, count=1):
    """`count` elements from `offset` on, as one access. Unsigned, or TileLang would wrap negative offsets."""
    first = T.call_extern("uint64", "uint64_t", offset)
    return first if count == 1 else T.Ramp(_named(first), T.uint64(1), count)


def _clear(tile):
    """Sets a variable or an array to 0, in whole words."""
    words = tile if tile.dtype.bits >= 32 else T.view(tile, (tile.shape[0] * tile.dtype.bits // 32,), T.int32)
    for word in range(int(words.shape[0])):
        T.buffer_store(words, T.cast(0, words.dtype), word)


def _load(memory, offset, count=None, mask=None, clear=None):
    """A variable, or an array of `count`, read in one access. Without `clear`, a false `mask` leaves anything in it."""
    loaded = T.alloc_local((count,), memory.dtype) if count else T.alloc_var(memory.dtype)
    if clear:
        clear(loaded)
    elif count == 1:  # a variable starts as 0 too. Without that, CUDA would branch around the load
        T.buffer_store(loaded, T.cast(0, memory.dtype), 0)
    at = _at(offset, count or 1)  # out here: TileLang 0.1.9 cannot end a branch in which a variable was bound
    with contextlib.ExitStack() as frames:
        if mask is not None:
            frames.enter_context(T.If(mask))
            frames.enter_context(T.Then())
        T.buffer_store(loaded, memory[at], 0 if count in (None, 1) else T.Ramp(0, 1, count))
    return loaded


def _load_row(memory, start, runs, mask=None):
    """A window's row, as one array. Each run is an offset from `start` and a count, and is read in one access."""
    parts = [(_named(_load(memory, start + offset, count, mask)), count) for offset, count in runs]
    items = [part[at] for part, count in parts for at in range(count)]
    row = T.alloc_local((len(items),), memory.dtype)
    for at, item in enumerate(items):
        T.buffer_store(row, item, at)
    return row


def _opaque(value):
    """Hides a value from the simplifier, which would fold x * 0, x - x and x != x."""
    return T.call_extern(value.dtype, "", value)


def _ieee(comparison):
    """Keeps a comparison of floats from being turned into its opposite, which differs for NaN."""
    return T.call_extern("bool", "", comparison)


def _integer(value, dtype):
    """C's conversion. Of a T.cast, the simplifier would assume that the value fits."""
    return T.call_extern(dtype, f"{dtype}_t", value)


def _unsigned(value):
    """The same bits, in a type whose arithmetic wraps."""
    return _integer(value, f"uint{value.dtype.bits}")


def _signed(value):
    return _integer(value, f"int{value.dtype.bits}")


def _div(a, b):
    """Unsigned, so it needs no correction for the sign."""
    return _signed(T.truncdiv(_unsigned(a), _integer(b, f"uint{a.dtype.bits}")))


def _mod(a, b):
    return _signed(T.truncmod(_unsigned(a), _integer(b, f"uint{a.dtype.bits}")))


def _sealed(value):
    return T.call_extern(value.dtype, f"sealed<{value.dtype}_t>", value)


def _abs(value):
    return T.call_extern(value.dtype, f"magnitude<{value.dtype}_t>", value)


def _math(name, *operands):
    """A function of CUDA's math library, by its name for doubles."""
    dtype = operands[0].dtype
    return T.call_extern(dtype, f"{name}f" if dtype == T.float32 else name, *operands)


def _where(condition, a, b):
    return T.call_extern(a.dtype, "choose", condition, a, b)


def _min(*values):
    return T.call_extern(values[0].dtype, "min_nan", _min(*values[:-1]), values[-1]) if values[1:] else values[0]


def _max(*values):
    return T.call_extern(values[0].dtype, "max_nan", _max(*values[:-1]), values[-1]) if values[1:] else values[0]


def _to_e2m1(value):
    return T.call_extern(T.int32, "to_e2m1", value)


def _size_key(x):
    """An integer that grows with a float's magnitude, but is greatest for zero."""
    return T.reinterpret(T.reinterpret(x, T.uint32) * 2 + 0x7FFFFFFF, T.int32)


def _philox(*arguments):
    return T.call_extern(T.int32, "philox", *arguments)


def _ticket(counter):
    return T.call_extern(T.int32, "take_ticket", T.address_of(counter))


def _release(counter, step):
    return T.call_extern("handle", "release_count", T.address_of(counter), step)


def _wait(counter, least):
    return T.call_extern("handle", "await_count", T.address_of(counter), least)


def _peek(mailbox):
    return T.call_extern(T.int64, "peek_mail", T.address_of(mailbox))


def _receive(mailbox, seen):
    return T.call_extern(T.int64, "receive_mail", T.address_of(mailbox), seen)


def _cluster(step, *arguments):
    return T.call_extern("handle", f"cluster_{step}", *arguments)


def _prefetch(element):
    return T.call_extern("handle", "prefetch_line", T.access_ptr(element, "r"))


def _load_last(run, source):
    return T.call_extern("handle", "load_last", T.address_of(run), T.address_of(source))


def _store_last(target, run):
    return T.call_extern("handle", "store_last", T.address_of(target), T.address_of(run))


@T.macro
def _convert(source, target):
    """Casts between float types, two elements an instruction."""
    for pair in T.unroll(source.shape[0] // 2):
        target[T.Ramp(2 * pair, 1, 2)] = T.cast(source[T.Ramp(2 * pair, 1, 2)], f"{target.dtype}x2")
    if source.shape[0].value % 2:
        target[source.shape[0] - 1] = T.cast(source[source.shape[0] - 1], target.dtype)


def _converted(source, dtype):
    target = T.alloc_local(source.shape, dtype)
    _convert(source, target)
    return target


def _get(arrays, *index):
    return [array[index] for array in arrays]


def _put(arrays, values, *index):
    for array, value in zip(arrays, values, strict=True):
        T.buffer_store(array, value, index)


def _arrays_like(arrays, size):
    return [_named(T.alloc_local((size,), array.dtype)) for array in arrays]


def _picked(values, item, length, inner, rank, threads, stride):
    """What the thread `rank` of `threads`, `stride` apart, holds as `item` of `length`. Those lie `inner` apart."""
    picked = T.alloc_local((int(values.shape[0]) // length,), values.dtype)
    lane = rank * stride + T.get_thread_binding() % stride
    for at in range(int(picked.shape[0])):
        own = values[(at // inner * length + item) * inner + at % inner]
        T.buffer_store(picked, T.shfl_sync(own, lane, threads * stride) if threads > 1 else own, at)
    return picked


class _Group:
    """The `size` threads, `stride` apart, that share a line of a tile: `lanes` in each of `warps` warps.

    Warps trade values through `scratch`, whose two halves they use in turn, so that a trade needs only one barrier.
    With `reverse`, threads are ranked from the last.
    """

    def __init__(self, size, stride, scratch=(), turn=None, reverse=False):
        self.size, self.stride, self.scratch, self.turn, self.reverse = size, stride, scratch, turn, reverse
        self.lanes = max(min(32 // stride, size), 1)
        self.warps = size // self.lanes
        self.slots = T.KernelLaunchFrame.Current().get_thread_extent(0) // self.lanes
        thread = T.get_thread_binding()
        self.rank = self.ordered(thread // stride % size, size)
        self.lane, self.warp = self.rank % self.lanes, self.rank // self.lanes
        self.first_slot = thread // (stride * size) * (stride * self.warps) + thread % stride

    def ordered(self, index, count):
        return count - 1 - index if self.reverse else index

    def from_lane(self, values, lane):
        source = self.ordered(lane, self.lanes) * self.stride + T.get_thread_binding() % self.stride
        return [T.shfl_sync(value, source, self.lanes * self.stride) for value in values]

    def from_earlier(self, values, distance):
        shift = T.shfl_down if self.reverse else T.shfl_up
        return [shift(value, distance * self.stride) for value in values]

    def batch(self, count):
        """How many of a thread's `count` values each of several equal trades takes."""
        room = min(int(array.shape[1]) // self.slots for array in self.scratch)
        return max(size for size in range(1, room + 1) if count % size == 0)

    def slot(self, item, warp):
        return self.turn[0], item * self.slots + self.first_slot + warp * self.stride


@T.macro
def _trade(group, arrays, first, count, lane):
    """Shows the other warps `count` values of this warp's `lane`."""
    group.turn[0] = 1 - group.turn[0]
    if group.lane == lane:
        for item in T.unroll(count):
            _put(group.scratch, _get(arrays, first + item), *group.slot(item, group.warp))
    T.sync_threads()


@T.macro
def _reduce_lanes(combine, arrays, index, lanes, stride):
    for step in T.unroll(lanes.bit_length() - 1):
        own = _get(arrays, index)
        _put(arrays, combine(*own, *[T.shfl_xor(value, stride << step) for value in own]), index)


@T.macro
def _reduce_warps(combine, arrays, group):
    count = int(arrays[0].shape[0])
    batch = group.batch(count)
    readers = min(group.lanes, group.warps)
    for part in T.unroll(count // batch):
        _trade(group, arrays, part * batch, batch, 0)
        for item in T.unroll(batch):
            index = part * batch + item
            _put(arrays, _get(group.scratch, *group.slot(item, group.lane % readers)), index)
            for step in T.unroll(1, group.warps // readers):
                partial = _get(group.scratch, *group.slot(item, step * readers + group.lane % readers))
                _put(arrays, combine(*_get(arrays, index), *partial), index)
            _reduce_lanes(combine, arrays, index, readers, group.stride)


@T.macro
def _reduce_in_warp(combine, values, results, lanes, stride=1, symmetric=False):
    """Combines each line of `values`. Unless combine(a, b) has the bits of combine(b, a), one lane's result is kept."""
    lines = int(results[0].shape[0])
    length = int(values[0].shape[0]) // lines
    for line in T.unroll(lines):
        _put(results, _get(values, line * length), line)
        for item in T.unroll(1, length):
            _put(results, combine(*_get(results, line), *_get(values, line * length + item)), line)
        _reduce_lanes(combine, results, line, lanes, stride)
    if lanes > 1 and not symmetric:
        for line in T.unroll(lines):
            first = T.get_thread_binding() % stride
            _put(results, [T.shfl_sync(value, first, lanes * stride) for value in _get(results, line)], line)


@T.macro
def _reduce(combine, values, results, group, symmetric=False):
    """As `_reduce_in_warp`, for a group of several warps."""
    _reduce_in_warp(combine, values, results, group.lanes, group.stride, symmetric=True)
    _reduce_warps(combine, results, group)
    if group.lanes > 1 and not symmetric:
        for line in T.unroll(int(results[0].shape[0])):
            _put(results, group.from_lane(_get(results, line), 0), line)


class _Peers:
    """The `size` blocks of a cluster. In each, `width` neighbouring threads have results of their own.

    Blocks trade `batch` values at a time through `scratch`, whose two halves they use in turn.
    """

    def __init__(self, size, width, batch, scratch, turn):
        self.size, self.width, self.batch, self.scratch, self.turn = size, width, batch, scratch, turn
        self.copies = T.KernelLaunchFrame.Current().get_thread_extent(0) // width
        self.copy, self.column = T.get_thread_binding() // width, T.get_thread_binding() % width
        self.rank = T.get_block_binding() % size
        self.readers = _Group(min(max(32 // width, 1), size), width)
        self.bytes = batch * size * width * sum(array.dtype.bits // 8 for array in scratch)

    def slot(self, item, block):
        return self.turn[0] & 1, (item * self.size + block) * self.width + self.column

    def send(self, values, item, block):
        for slot, value in zip(_get(self.scratch, *self.slot(item, self.rank)), values, strict=True):
            T.evaluate(_cluster("send", T.address_of(slot), value, block, self.turn[0]))

    def received(self, like, item, block):
        values = _get(self.scratch, *self.slot(item, block))
        return [T.cast(value, array.dtype) for value, array in zip(values, like, strict=True)]


@T.macro
def _reduce_blocks(combine, results, peers, symmetric=False):
    """Combines the results of a cluster's blocks, neighbours first. Each block sends its own to all."""
    readers = peers.readers
    leaves = peers.size // readers.size
    tree = _arrays_like(results, 2 * leaves)
    for part in T.unroll(int(results[0].shape[0]) // peers.batch):
        T.sync_threads()  # no peer may get two turns ahead of a warp that still reads
        for item in T.unroll(peers.batch):
            for step in T.unroll(max(peers.size // peers.copies, 1)):
                if step * peers.copies + peers.copy < peers.size:
                    peers.send(_get(results, part * peers.batch + item), item, step * peers.copies + peers.copy)
        _cluster("receive", peers.bytes, peers.turn[0])
        for item in T.unroll(peers.batch):
            for leaf in T.unroll(leaves):
                _put(tree, peers.received(results, item, readers.lane * leaves + leaf), leaves + leaf)
            for step in T.unroll(leaves - 1):
                node = leaves - 1 - step
                _put(tree, combine(*_get(tree, 2 * node), *_get(tree, 2 * node + 1)), node)
            _reduce_lanes(combine, tree, 1, readers.size, readers.stride)
            if readers.size > 1 and not symmetric:
                _put(tree, readers.from_lane(_get(tree, 1), 0), 1)
            _put(results, _get(tree, 1), part * peers.batch + item)
        peers.turn[0] += 1


@T.macro
def _scan_in_warp(combine, values, results, reverse=False):
    """Scans one line, of which each thread of a warp holds one run of neighbours."""
    size = int(values[0].shape[0])
    first, step, shift = (size - 1, -1, T.shfl_down) if reverse else (0, 1, T.shfl_up)
    rank = 31 - T.get_thread_binding() % 32 if reverse else T.get_thread_binding() % 32
    _put(results, _get(values, first), first)
    for item in T.unroll(1, size):
        at = first + step * item
        _put(results, combine(*_get(results, at - step), *_get(values, at)), at)
    sums = _arrays_like(values, 2)  # of the runs up to this thread's, and what an earlier thread has
    _put(sums, _get(results, size - 1 - first), 0)
    for level in T.unroll(5):
        _put(sums, [shift(value, 1 << level) for value in _get(sums, 0)], 1)
        if rank >= 1 << level:
            _put(sums, combine(*_get(sums, 1), *_get(sums, 0)), 0)
    _put(sums, [shift(value, 1) for value in _get(sums, 0)], 1)
    if rank > 0:
        for item in T.unroll(size):
            _put(results, combine(*_get(sums, 1), *_get(results, item)), item)


@T.macro
def _prepend(combine, earlier, arrays, index, filled):
    """Combines `earlier` with what the arrays hold, or where they are not yet `filled`, takes it as it is."""
    if filled:
        _put(arrays, combine(*earlier, *_get(arrays, index)), index)
    else:
        _put(arrays, earlier, index)


@T.macro
def _scan_lanes(combine, arrays, index, group, lanes):
    earlier = _arrays_like(arrays, 1)
    for step in T.unroll(lanes.bit_length() - 1):
        _put(earlier, group.from_earlier(_get(arrays, index), 1 << step), 0)
        if group.lane >= 1 << step:
            _put(arrays, combine(*_get(earlier, 0), *_get(arrays, index)), index)


@T.macro
def _scan_warps(combine, sums, before, group):
    """Turns the warps' `sums` into the group's, and prepends the earlier warps' to `before`."""
    count = int(sums[0].shape[0])
    batch = group.batch(count)
    earlier = _arrays_like(sums, 1)
    for part in T.unroll(count // batch):
        _trade(group, sums, part * batch, batch, group.lanes - 1)
        for item in T.unroll(batch):
            run = part * batch + item
            if group.lanes >= group.warps > 4:
                _put(sums, _get(group.scratch, *group.slot(item, group.lane % group.warps)), run)
                _scan_lanes(combine, sums, run, group, group.warps)
                _put(earlier, group.from_lane(_get(sums, run), T.max(group.warp - 1, 0)), 0)
                _put(sums, group.from_lane(_get(sums, run), group.warps - 1), run)
            else:
                _put(sums, _get(group.scratch, *group.slot(item, 0)), run)
                for warp in T.unroll(1, group.warps):
                    if warp <= group.warp:
                        _put(earlier, _get(sums, run), 0)
                    _put(sums, combine(*_get(sums, run), *_get(group.scratch, *group.slot(item, warp))), run)
            if group.warp > 0:
                _prepend(combine, _get(earlier, 0), before, run, group.lane > 0)


@T.macro
def _scan(combine, values, totals, runs, length, group):
    """Scans each line of `values` in place. Of a line, a thread holds `runs` runs of `length` neighbours."""
    size = int(values[0].shape[0])
    count = size // length
    sums = _arrays_like(values, count)
    before = _arrays_like(values, count)  # all that precedes a run, if anything does
    for run in T.unroll(count):
        for item in T.unroll(1, length):
            previous = _get(values, group.ordered(run * length + item - 1, size))
            _prepend(combine, previous, values, group.ordered(run * length + item, size), True)
        _put(sums, _get(values, group.ordered(run * length + length - 1, size)), run)
        if group.lanes > 1:
            _scan_lanes(combine, sums, run, group, group.lanes)
            _put(before, group.from_earlier(_get(sums, run), 1), run)
            if group.warps == 1 and (runs > 1 or len(totals) > 0):
                _put(sums, group.from_lane(_get(sums, run), group.lanes - 1), run)
    if group.warps > 1:
        _scan_warps(combine, sums, before, group)
    for run in T.unroll(count):
        if run % runs > 0:
            _prepend(combine, _get(sums, run - 1), before, run, group.rank > 0)
            _prepend(combine, _get(sums, run - 1), sums, run, True)
        if run % runs > 0 or group.rank > 0:
            for item in T.unroll(length):
                _prepend(combine, _get(before, run), values, group.ordered(run * length + item, size), True)
    if len(totals) > 0:
        for line in T.unroll(count // runs):
            _put(totals, _get(sums, line * runs + runs - 1), group.ordered(line, count // runs))


@T.macro
def _scan_on(combine, step, values, states, runs, length, group):
    """As `_scan`, from each line's state on, which it updates. Threads meet first, and then step through their runs."""
    size = int(values[0].shape[0])
    count = size // length
    sums = _arrays_like(values, count)
    before = _arrays_like(values, count)
    state = _arrays_like(values, 1)
    if group.size > 1:
        for run in T.unroll(count):
            _put(sums, _get(values, group.ordered(run * length, size)), run)
            for item in T.unroll(1, length):
                _put(sums, step(*_get(sums, run), *_get(values, group.ordered(run * length + item, size))), run)
            if group.lanes > 1:
                _scan_lanes(combine, sums, run, group, group.lanes)
                _put(before, group.from_earlier(_get(sums, run), 1), run)
                if group.warps == 1:
                    _put(sums, group.from_lane(_get(sums, run), group.lanes - 1), run)
    if group.warps > 1:
        _scan_warps(combine, sums, before, group)
    for run in T.unroll(count):
        line = group.ordered(run // runs, count // runs)
        _put(state, _get(states, line), 0)
        if group.size > 1 and group.rank > 0:
            _put(state, combine(*_get(state, 0), *_get(before, run)), 0)
        for item in T.unroll(length):
            _put(state, step(*_get(state, 0), *_get(values, group.ordered(run * length + item, size))), 0)
            _put(values, _get(state, 0), group.ordered(run * length + item, size))
        _put(states, combine(*_get(states, line), *_get(sums, run)) if group.size > 1 else _get(state, 0), line)
