"""Tile kernels built by hand, with what they must compute. Every backend runs them with `check`."""

import itertools
import math
import runpy
from dataclasses import dataclass

import torch

from dslc.dtypes import BF16, BOOL, F8E4M3, F8E5M2, F16, F32, F64, I8, I16, I32, I64, U8
from dslc.program.build import bitcast, cast, const, op
from dslc.program.expr import Op
from dslc.tile import ir

BLOCK = ir.Value(I32, "block")
LANE = ir.Axis("lane", threads=32)
ROW = ir.Axis("row", registers=2, threads=4, stride=16)
COL = ir.Axis("col", threads=16, vector=4)
SPECIALS = [0.0, -0.0, 1.0, -2.5, 0.1, math.inf, -math.inf, math.nan, 1e-40, -3e-39, 3e38, 4.6875, 0.9375]


@dataclass(frozen=True)
class Case:
    kernel: ir.Kernel
    blocks: int
    arguments: list
    expected: dict  # by parameter position
    tolerance: float = 0  # relative; 0 asks for the same bits


def check(backend, case, device, folder):
    """Runs the case in emulation, or on a GPU as a standalone module would."""
    arguments = [each.to(device, copy=True) if torch.is_tensor(each) else each for each in case.arguments]
    if device == "cpu":
        backend.emulator(case.kernel, "sm_100")(case.blocks, arguments)
    else:
        path = folder / "module.py"
        launch = backend.launch_source(case.kernel, str(case.blocks), [f"given[{n}]" for n in range(len(arguments))])
        path.write_text(f"import torch\n{backend.source(case.kernel)}\n{launch}\n")
        runpy.run_path(str(path), {"given": arguments})
    for position, expected in case.expected.items():
        actual = arguments[position].cpu()
        assert actual.dtype == expected.dtype
        if expected.is_floating_point():
            actual, expected = actual.double(), expected.double()
            zeros = expected == 0
            assert case.tolerance or torch.equal(actual[zeros].signbit(), expected[zeros].signbit()), position
        torch.testing.assert_close(actual, expected, rtol=case.tolerance, atol=0, equal_nan=True)


def torch_type(dtype):
    return getattr(torch, dtype.torch_name)


def random(*shape, dtype=torch.float32):
    """Small whole numbers, so that sums are exact in any order."""
    return torch.randint(1, 9, shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def at(axis):
    return ir.Position(axis)


def index(major, size, minor):
    return Op(I32, "index_add", (Op(I32, "index_mul", (major, const(size, I32) if type(size) is int else size)), minor))


def kernel(name, parameters, axes, body, threads=64):
    return ir.Kernel(name, tuple(parameters), (), tuple(axes), threads, BLOCK, tuple(body))


def function(name, dtypes, combine):
    earlier = tuple(ir.Value(dtype, f"{name}_a{n}") for n, dtype in enumerate(dtypes))
    later = tuple(ir.Value(dtype, f"{name}_b{n}") for n, dtype in enumerate(dtypes))
    return ir.Function(name, earlier, later, (), tuple(combine(*earlier, *later)))


def elementwise(name, inputs, results, tolerance=0):
    """`inputs` are (dtype, 1-D tensor). `results` maps the loaded values to pairs of (expression, expected tensor)."""
    axis = ir.Axis("lane", threads=64, vector=4)
    size, i = ir.Value(I32, "size"), ir.Value(I32, "i", (axis,))
    values = [ir.Value(dtype, f"v{n}", (axis,)) for n, (dtype, _) in enumerate(inputs)]
    pairs = results(*values)
    sources = [ir.Buffer(f"x{n}", dtype, 16) for n, (dtype, _) in enumerate(inputs)]
    targets = [ir.Buffer(f"y{n}", expr.dtype, 16, written=True) for n, (expr, _) in enumerate(pairs)]
    inside = op("lt", i, size)
    body = [ir.Let(i, index(BLOCK, axis.size, at(axis)))]
    body += [ir.Load(value, ir.Access(buffer, i, inside)) for value, buffer in zip(values, sources, strict=True)]
    body += [ir.Store(ir.Access(buffer, i, inside), expr) for (expr, _), buffer in zip(pairs, targets, strict=True)]
    count = len(inputs[0][1])
    outputs = [torch.zeros(count, dtype=torch_type(expr.dtype)) for expr, _ in pairs]
    return Case(
        kernel(name, [*sources, *targets, ir.Scalar(size)], [axis], body),
        math.ceil(count / axis.size),
        [*[data for _, data in inputs], *outputs, count],
        {len(inputs) + n: expected for n, (_, expected) in enumerate(pairs)},
        tolerance,
    )


def float_arithmetic(dtype):
    specials = torch.tensor(SPECIALS, dtype=torch_type(dtype))
    x, y = (column.contiguous() for column in torch.cartesian_prod(specials, specials).T)
    return elementwise(
        "arithmetic",
        [(dtype, x), (dtype, y)],
        lambda a, b: [
            (op("sub", a, op("sub", b, op("mul", a, b))), x - (y - x * y)),
            (op("div", a, b), x / y),
            (op("neg", a), -x),
            (op("sqrt", op("abs", a)), torch.from_numpy(abs(x.numpy()) ** 0.5)),
            (op("abs", op("max", a, b)), torch.maximum(x, y).abs()),
            (op("abs", op("min", a, 0.1)), x.clamp(max=0.1).abs()),
            (op("floor", a), x.floor()),
            (op("round", a), x.round()),
            (op("or", op("isnan", a), op("isnan", op("mul", b, 0.0))), x.isnan() | (y * 0).isnan()),
            (op("where", op("le", a, 0.1), b, -0.0), torch.where(x <= 0.1, y, -0.0)),
            (op("ne", a, b), x != y),
        ],
    )


def constants(dtype):
    x = torch.ones(3, dtype=torch_type(dtype))
    numbers = [*SPECIALS, dtype.largest, 1e-320] if dtype.is_float else [0, -1, dtype.smallest, dtype.largest, 2**31]
    consts = [const(number, dtype) for number in numbers]
    return elementwise(
        "constants",
        [(dtype, x)],
        lambda a: [
            (expr, torch.full_like(x, each.value))
            for each in consts
            for expr in (each, op("mul", each, a), op("where", op("gt", a, 0), each, const(7, dtype)))
        ],
    )


def fused_multiply_add(dtype):
    step = 2.0 ** -(dtype.mantissa // 2 + 1)
    x = torch.tensor([1 + step], dtype=torch_type(dtype))
    return elementwise(
        "fused",
        [(dtype, x), (dtype, -x * x)],
        lambda a, c: [(op("fma", a, a, c), torch.full_like(x, step**2)), (op("add", op("mul", a, a), c), x * 0)],
    )


def library(dtype):
    x = torch.linspace(0.1, 3, 50, dtype=torch_type(dtype))
    return elementwise(
        "library",
        [(dtype, x)],
        lambda a: [
            *[(op(name, a), getattr(torch, name)(x)) for name in ("exp", "log1p", "erf", "tanh", "rsqrt")],
            (op("pow", a, 0.3), x**0.3),
            (op("atan2", 0.3, a), torch.full_like(x, 0.3).atan2(x)),
            (Op(dtype, "fmod", (a, const(0.75, dtype))), x.fmod(0.75)),
        ],
        tolerance=2.0 ** (4 - dtype.mantissa),
    )


def integer_arithmetic(dtype):
    numbers = [0, 1, 7, -7, 100, dtype.smallest, dtype.largest]
    pairs = [(a, b) for a in numbers for b in numbers if b]
    x, y = (torch.tensor(column, dtype=torch_type(dtype)) for column in zip(*pairs, strict=True))

    def unsigned(divide):
        return x.new_tensor([dtype.convert(divide(a % 2**dtype.bits, b % 2**dtype.bits)) for a, b in pairs])

    return elementwise(
        "integers",
        [(dtype, x), (dtype, y)],
        lambda a, b: [
            (op("add", op("mul", a, b), op("neg", op("abs", a))), x * y - x.abs()),
            (Op(dtype, "udiv", (a, b)), unsigned(int.__floordiv__)),
            (Op(dtype, "umod", (a, b)), unsigned(int.__mod__)),
            (op("floordiv", op("max", a, 0), op("max", b, 1)), x.clamp(min=0) // y.clamp(min=1)),
            (op("mod", op("max", a, 0), 3), x.clamp(min=0) % 3),
            (op("shr", a, op("and", b, 31)), x >> (y & 31)),
            (op("shl", 1, op("and", b, dtype.bits - 1)), 1 << (y & (dtype.bits - 1))),
            (op("xor", op("not", a), op("or", a, b)), ~x ^ (x | y)),
            (
                op("and", op("lt", a, b), op("not", op("xor", op("gt", a, 0), op("gt", b, 0)))),
                (x < y) & ((x > 0) == (y > 0)),
            ),
            (cast(a, F32), x.float()),
        ],
    )


def narrow_integers():
    x = torch.tensor([0, 1, -1, 127, 128, 255, 256, 40000, -40000], dtype=torch.int32)
    flags = x > 1
    return elementwise(
        "narrow",
        [(I32, x), (BOOL, flags)],
        lambda a, flag: [
            *[(cast(cast(a, dtype), I32), x.to(torch_type(dtype)).int()) for dtype in (I8, U8, I16)],
            (cast(a, U8), x.to(torch.uint8)),
            (op("add", cast(flag, I32), cast(flag, I32)), 2 * flags.int()),
            (op("not", flag), ~flags),
        ],
    )


def narrow_floats(dtype):
    """Widens 256 bit patterns, and rounds the ties between neighbours and the numbers beside those."""
    patterns = torch.arange(256).to(torch.int8) if dtype.size == 1 else (torch.arange(256) * 256 + 128).to(torch.int16)
    narrow = patterns.view(torch_type(dtype))
    ties = (narrow.double() / 2 + (patterns + 1).view(narrow.dtype).double() / 2).float()
    wide = torch.cat([ties, ties.nextafter(ties * 2), ties.nextafter(ties * 0), torch.tensor(SPECIALS)])
    narrow = patterns.repeat(4)[: len(wide)].view(narrow.dtype)
    rounded = (wide.clamp(-dtype.largest, dtype.largest) if dtype.size == 1 else wide).to(narrow.dtype)
    return elementwise(
        "conversions",
        [(dtype, narrow), (F32, wide)],
        lambda a, b: [
            (cast(a, F32), narrow.float()),
            (cast(b, dtype), rounded),
            (cast(cast(b, dtype), F32), rounded.float()),
            (bitcast(a, I8 if dtype.size == 1 else I16), narrow.view(patterns.dtype)),
        ],
    )


def scalars():
    given = [(I32, 1), (I64, 1), (I64, 2**40 + 1), (F32, 0.1), (F64, 0.1)]
    values = [ir.Value(dtype, f"s{n}") for n, (dtype, _) in enumerate(given)]
    targets = [ir.Buffer(f"y{n}", value.dtype, value.dtype.size, written=True) for n, value in enumerate(values)]
    big = [op("mul", value, 2**33 if value.dtype == I64 else 3) for value in values]
    body = [ir.Store(ir.Access(buffer, const(0, I32)), value) for buffer, value in zip(targets, big, strict=True)]
    tensors = [torch.tensor([number], dtype=torch_type(dtype)) for dtype, number in given]
    return Case(
        kernel("scalars", [*targets, *map(ir.Scalar, values)], [], body, threads=32),
        1,
        [*map(torch.zeros_like, tensors), *[number for _, number in given]],
        {n: tensor * (2**33 if tensor.dtype == torch.int64 else 3) for n, tensor in enumerate(tensors)},
    )


def gathered_rows(dtype=BF16, alignment=16, width=8):
    """y[r, c] = x[r, c] * table[pick[block], c], with a size and a stride that are only multiples of `width`."""
    row, col = ir.Axis("row", threads=16, stride=8), ir.Axis("col", threads=8, vector=width)
    x, table = ir.Buffer("x", dtype, alignment), ir.Buffer("table", dtype, alignment)
    pick, y = ir.Buffer("pick", I32, 4), ir.Buffer("y", dtype, alignment, written=True)
    size, p = ir.Value(I32, "size"), ir.Value(I32, "p")
    place = ir.Value(I32, "place", (row, col))
    a, b = ir.Value(dtype, "a", (row, col)), ir.Value(dtype, "b", (col,))
    inside = op("lt", at(col), size)
    body = [
        ir.Comment("y[r, c] = x[r, c] * table[pick[block], c]"),
        ir.Let(place, index(index(BLOCK, row.size, at(row)), size, at(col))),
        ir.Load(p, ir.Access(pick, BLOCK)),
        ir.Load(a, ir.Access(x, place, inside, col, width)),
        ir.Load(b, ir.Access(table, index(p, size, at(col)), inside, col, width)),
        ir.Store(ir.Access(y, place, inside, col, width), cast(op("mul", cast(a, F32), cast(b, F32)), dtype)),
    ]
    data, rows = random(3, 16, 5 * width, dtype=torch_type(dtype)), random(4, 5 * width, dtype=torch_type(dtype))
    picks = torch.tensor([3, 0, 2], dtype=torch.int32)
    return Case(
        kernel("gathered", [x, table, pick, y, ir.Scalar(size, width)], [row, col], body, threads=128),
        3,
        [data, rows, picks, torch.zeros_like(data), 5 * width],
        {3: data * rows[picks, None]},
    )


def wider_view():
    x, y = ir.Buffer("x", I32, 16), ir.Buffer("y", I32, 16, written=True)
    word = ir.Value(I32, "word", (LANE,))
    body = [ir.Load(word, ir.Access(x, at(LANE))), ir.Store(ir.Access(y, at(LANE)), word)]
    data = torch.arange(128).to(torch.uint8)
    return Case(kernel("view", [x, y], [LANE], body, threads=32), 1, [data, torch.zeros_like(data)], {1: data})


def _on_one_tile(name, data, instructions, outputs, axes=(ROW, COL)):
    """Loads `data` as the value `v`, runs `instructions(v)`, and stores each of `outputs`: {value: expected}."""
    x, v = ir.Buffer("x", F32, 16), ir.Value(F32, "v", axes)

    def dense(axes):
        offset = const(0, I32)
        for axis in axes:
            offset = op("add", op("mul", offset, axis.size), at(axis))
        return offset

    targets = [ir.Buffer(f"y{n}", value.dtype, 16, written=True) for n, value in enumerate(outputs)]
    stores = [ir.Store(ir.Access(y, dense(value.axes)), value) for y, value in zip(targets, outputs, strict=True)]
    return Case(
        kernel(name, [x, *targets], axes, [ir.Load(v, ir.Access(x, dense(axes))), *instructions(v), *stores]),
        1,
        [data, *[torch.zeros(expected.shape, dtype=expected.dtype) for expected in outputs.values()]],
        dict(enumerate(outputs.values(), 1)),
    )


def reductions():
    data = random(ROW.size, COL.size)
    data[1, 5] = math.nan
    total, top, best = (ir.Value(F32, name, (ROW,)) for name in ("total", "top", "best"))
    where, count = ir.Value(I32, "first", (ROW,)), ir.Value(I32, "count", (ROW,))
    low, every = ir.Value(F32, "low", (COL,)), ir.Value(BOOL, "every")

    def argmax(a, i, b, j):
        tie = op("and", op("eq", a, b), op("lt", i, j))
        keep = op("or", op("or", op("gt", a, b), op("isnan", a)), tie)
        return op("where", keep, a, b), op("where", keep, i, j)

    def single(result, value, axis, name):
        combine = function(f"{result.name}_of", [result.dtype], lambda a, b: [op(name, a, b)])
        return ir.TileReduce((result,), (value,), axis, combine)

    return _on_one_tile(
        "reductions",
        data,
        lambda v: [
            single(total, v, COL, "add"),
            single(top, v, COL, "max"),
            single(low, v, ROW, "min"),
            single(count, at(ROW), COL, "add"),
            single(every, op("gt", top, 0.0), ROW, "and"),
            ir.TileReduce((best, where), (v, at(COL)), COL, function("argmax", [F32, I32], argmax)),
        ],
        {
            total: data.sum(1),
            top: data.amax(1),
            low: data.amin(0),
            count: torch.arange(ROW.size, dtype=torch.int32) * COL.size,
            every: torch.tensor(False),
            where: data.argmax(1).int(),
        },
    )


def scans(dim, reverse, axes=(ROW, COL)):
    """A sum, and a function that does not commute: the latest value above 6, and whether there was one."""
    data = random(*[axis.size for axis in axes])
    data[0], data[-1, -1] = -0.0, math.nan
    rest = axes[:dim] + axes[dim + 1 :]
    running, latest, seen = ir.Value(F32, "running", axes), ir.Value(F32, "latest", axes), ir.Value(BOOL, "seen", axes)
    total, final, ever = ir.Value(F32, "total", rest), ir.Value(F32, "final", rest), ir.Value(BOOL, "ever", rest)
    add = function("plus", [F32], lambda a, b: [op("add", a, b)])
    keep = function("keep", [F32, BOOL], lambda a, p, b, q: [op("where", q, b, a), op("or", p, q)])
    steps = list(data.unbind(dim))[:: -1 if reverse else 1]
    states = [(steps[0], steps[0], steps[0] > 6)]
    for step in steps[1:]:
        before, kept, found = states[-1]
        states.append((before + step, torch.where(step > 6, step, kept), found | (step > 6)))
    scanned = [torch.stack(column[:: -1 if reverse else 1], dim) for column in zip(*states, strict=True)]
    return _on_one_tile(
        "scans",
        data,
        lambda v: [
            ir.TileScan((running,), (total,), (v,), axes[dim], add, reverse),
            ir.TileScan((latest, seen), (final, ever), (v, op("gt", v, 6.0)), axes[dim], keep, reverse),
        ],
        dict(zip([running, latest, seen, total, final, ever], [*scanned, *states[-1]], strict=True)),
        axes,
    )


def loops():
    """Carried values change all at once, start from scalars, and survive a loop of no passes."""
    y, passes = ir.Buffer("y", I64, 16, written=True), ir.Value(I64, "passes")
    a, b, c = ir.Value(I64, "a", (LANE,)), ir.Value(I64, "b", (LANE,)), ir.Value(I64, "c")
    k, j = ir.Value(I64, "k"), ir.Value(I64, "j")
    fibonacci = (ir.Carried(a, const(1), b), ir.Carried(b, ir.Position(LANE, I64), op("add", a, b)))
    access = ir.Access(y, index(BLOCK, LANE.size, at(LANE)))
    body = [
        ir.Loop(k, const(0), op("mul", passes, cast(BLOCK, I64)), const(1), fibonacci, ()),
        ir.Loop(j, const(2), const(9), const(3), (ir.Carried(c, const(0), op("add", c, op("shl", j, 32))),), ()),
        ir.If(op("eq", BLOCK, 1), (ir.Store(access, op("add", a, c)),), (ir.Store(access, a),)),
    ]
    lanes = torch.arange(LANE.size)
    return Case(
        kernel("loops", [y, ir.Scalar(passes)], [LANE], body, threads=32),
        2,
        [torch.zeros(2, LANE.size, dtype=torch.int64), 10],
        {0: torch.stack([torch.ones_like(lanes), 34 + 55 * lanes + (15 << 32)])},
    )


def merged_branch():
    """A tile from one arm, and a scalar that is broadcast from the other."""
    y, v, twice = ir.Buffer("y", I32, 16, written=True), ir.Value(I32, "v", (LANE,)), ir.Value(I32, "twice", (LANE,))
    body = [
        ir.If(op("eq", BLOCK, 1), (ir.Let(twice, op("mul", at(LANE), 2)),), (), (ir.Merged(v, twice, BLOCK),)),
        ir.Store(ir.Access(y, index(BLOCK, LANE.size, at(LANE))), v),
    ]
    lanes = torch.arange(LANE.size, dtype=torch.int32)
    expected = torch.stack([lanes * 0, lanes * 2, lanes * 0 + 2])
    return Case(kernel("merged", [y], [LANE], body, threads=32), 3, [torch.ones_like(expected)], {0: expected})


def atomics():
    """Colliding updates, one from a scalar, and accesses whose mask has more axes than their offset."""
    kinds = [(F32, "add"), (F64, "add"), (I64, "add"), (I32, "max"), (I64, "min"), (I32, "add"), (I32, "add")]
    targets = [ir.Buffer(f"y{n}", dtype, 16, written=True) for n, (dtype, _) in enumerate(kinds)]
    flag, zero = ir.Buffer("flag", I32, 16, written=True), const(0, I32)
    value, slot, some = op("sub", at(COL), 9), op("mod", at(COL), 4), op("lt", at(COL), 50)
    body = [
        *[
            ir.Atomic(ir.Access(y, slot, some), cast(value, y.dtype), how)
            for y, (_, how) in zip(targets[:5], kinds, strict=False)
        ],
        ir.Atomic(ir.Access(targets[5], zero, some), const(1, I32), "add"),
        ir.Atomic(ir.Access(targets[6], BLOCK), const(5, I32), "add"),
        ir.Store(ir.Access(flag, zero, op("eq", at(COL), 17)), const(3, I32)),
        ir.Store(ir.Access(flag, const(1, I32), op("lt", at(COL), 0)), const(4, I32)),
    ]
    outputs = [torch.zeros(4, dtype=torch_type(y.dtype)) for y in [*targets, flag]]
    names = {"add": "sum", "max": "amax", "min": "amin"}
    lanes = torch.arange(50).repeat(2)
    expected = [
        y.scatter_reduce(0, lanes % 4, (lanes - 9).to(y.dtype), names[how])
        for y, (_, how) in zip(outputs[:5], kinds, strict=False)
    ]
    expected += torch.tensor([[100, 0, 0, 0], [5, 5, 0, 0], [3, 0, 0, 0]], dtype=torch.int32)
    return Case(kernel("atomics", [*targets, flag], [COL], body, threads=32), 2, outputs, dict(enumerate(expected)))


def runs(count):
    """Takes each run of neighbours apart, and joins running maxima of them."""
    axes = ir.Axis("row", threads=64), ir.Axis("run", vector=count)
    data = random(64, count)
    data[3, 1] = math.nan
    parts = tuple(ir.Value(F32, f"part{n}", axes[:1]) for n in range(count))
    packed = ir.Value(F32, "packed", axes)
    maxima = tuple(itertools.accumulate(parts, lambda a, b: op("max", a, b)))
    expected = {packed: data.cummax(1).values}
    return _on_one_tile("runs", data, lambda v: [ir.Unpack(parts, v), ir.Pack(packed, maxima)], expected, axes)


def histogram():
    """Needs `Features.histogram`."""
    data, counts = random(ROW.size, COL.size), ir.Value(I32, "counts", (ROW,))
    return _on_one_tile(
        "histogram",
        data,
        lambda v: [ir.Histogram(counts, cast(v, I32), op("lt", at(COL), 50))],
        {counts: data[:, :50].flatten().long().bincount()[: ROW.size].int()},
    )


_TINY = (ir.Axis("row", registers=2), ir.Axis("col", threads=4))

CASES = {
    **{
        f"{make.__name__}-{dtype}": make(dtype)
        for make, dtypes in (
            (float_arithmetic, (F32, F64)),
            (fused_multiply_add, (F32, F64)),
            (library, (F32, F64)),
            (constants, (F32, F64, I32, I64)),
            (integer_arithmetic, (I32, I64)),
            (narrow_floats, (F8E4M3, F8E5M2, F16, BF16)),
        )
        for dtype in dtypes
    },
    **{
        make.__name__: make()
        for make in (narrow_integers, scalars, gathered_rows, wider_view, reductions, loops, atomics)
    },
    **{f"scans-{dim}-{reverse}": scans(dim, reverse) for dim in (0, 1) for reverse in (False, True)},
    **{f"runs-{count}": runs(count) for count in (2, 8)},
    "merged_branch": merged_branch(),
    "scans-tiny": scans(1, True, _TINY),
}
