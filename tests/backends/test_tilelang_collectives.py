"""TileLang's reductions and scans, with an axis's threads placed anywhere in the block."""

import re
from dataclasses import replace

import pytest
import torch

from backends import tile_cases
from backends.tile_cases import BLOCK, Case, at, function, index, kernel
from dslc.backends.tilelang import TileLangBackend
from dslc.dtypes import BOOL, F32, I32, I64
from dslc.program.build import const, op
from dslc.tile import ir

BACKEND = TileLangBackend()
PRIME = 32749

# The block's threads; then the registers, threads, vector and stride of the scanned axis, and of the other.
LAYOUTS = {
    "one thread": (32, (2, 1, 4, 1), (1, 32, 1, 1)),
    "one warp": (32, (2, 32, 2, 1), (2, 1, 1, 1)),
    "middle lanes": (64, (1, 4, 2, 2), (1, 2, 2, 1)),
    "two warps": (128, (2, 64, 1, 1), (1, 2, 1, 64)),
    "whole block": (1024, (2, 1024, 2, 1), (2, 1, 1, 1)),
    "eight lanes of eight warps": (256, (1, 64, 2, 4), (1, 4, 1, 1)),
    "two lanes of eight warps": (256, (2, 16, 1, 16), (1, 16, 2, 1)),
    "warps alone": (256, (1, 4, 4, 32), (1, 32, 2, 1)),
    "far warps, with copies": (256, (1, 2, 1, 128), (1, 8, 1, 2)),
    "several trades": (1024, (1, 2, 1, 512), (1, 512, 4, 1)),
    "more values than one trade takes, and fewer than two": (256, (1, 2, 1, 128), (3, 128, 4, 1)),
}


def compose(a, b, c, d):
    """Two maps x -> a * x + b modulo a prime, one after the other. It does not commute."""
    return op("mod", op("mul", a, c), PRIME), op("mod", op("add", op("mul", b, c), d), PRIME)


def composed(data, reverse):
    """The constant terms of the running composition along dimension 0, with the factor `data + 1`."""
    state, states = torch.zeros_like(data[0]), []
    for step in data.flip(0) if reverse else data:
        state = (state * (step + 1) + step) % PRIME
        states.append(state)
    return torch.stack(states[::-1] if reverse else states), state


def looped(name, reverse, passes=3):
    """Each pass scans and reduces a new tile, so that a warp that ran ahead would spoil what another still reads."""
    threads, *shapes = LAYOUTS[name]
    line, other = axes = [ir.Axis(axis, *shape) for axis, shape in zip(("line", "other"), shapes, strict=True)]
    x, k = ir.Buffer("x", I64, 8), ir.Value(I32, "k")
    v, factor, term = (ir.Value(I64, value, tuple(axes)) for value in ("v", "factor", "term"))
    last_factor, last, total = (ir.Value(I64, value, (other,)) for value in ("last_factor", "last", "total"))
    outputs = [ir.Buffer(f"y{n}", I64, 8, written=True) for n in range(3)]
    tile = index(BLOCK, passes, k)
    cell, end = index(index(tile, line.size, at(line)), other.size, at(other)), index(tile, other.size, at(other))
    maps, plus = function("maps", [I64, I64], compose), function("plus", [I64], lambda a, b: [op("add", a, b)])
    body = (
        ir.Load(v, ir.Access(x, cell)),
        ir.TileScan((factor, term), (last_factor, last), (op("add", v, 1), v), line, maps, reverse),
        ir.TileReduce((total,), (term,), line, plus),
        *map(ir.Store, map(ir.Access, outputs, (cell, end, end)), (term, last, total)),
    )
    loop = ir.Loop(k, const(0, I32), const(passes, I32), const(1, I32), (), body)
    data = torch.randint(1000, (2 * passes, line.size, other.size), generator=torch.Generator().manual_seed(0))
    terms, lasts = composed(data.transpose(0, 1), reverse)
    expected = [terms.transpose(0, 1).contiguous(), lasts, terms.sum(0)]
    arguments = [data, *map(torch.zeros_like, expected)]
    return Case(kernel("looped", [x, *outputs], axes, [loop], threads), 2, arguments, dict(enumerate(expected, 1)))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", LAYOUTS)
def test_scan_and_reduce(name, reverse, device, tmp_path):
    case = looped(name, reverse)
    tile_cases.check(BACKEND, case, device, tmp_path)
    assert BACKEND.compile(case.kernel, "sm_100").shared_bytes <= 48 * 1024


@pytest.mark.parametrize(("name", "barriers"), [("one warp", 0), ("two warps", 2), ("whole block", 2)])
def test_a_trade_between_warps_takes_one_barrier(name, barriers):
    ptx = BACKEND.emit(looped(name, False, passes=1).kernel, "sm_100", "ptx")
    assert len(re.findall(r"\bbar(?:rier)?\.sync", ptx)) == barriers
    assert ".local" not in ptx


@pytest.mark.parametrize("threads", [32, 128])
def test_all_copies_of_a_result_have_the_same_bits(threads, device, tmp_path):
    """This maximum keeps its first operand on a tie, so the order of the operands decides the sign of a zero."""
    lane = ir.Axis("lane", threads=threads)
    x, y = ir.Buffer("x", F32, 4), ir.Buffer("y", F32, 4, written=True)
    v, top = ir.Value(F32, "v", (lane,)), ir.Value(F32, "top")
    first = function("first", [F32], lambda a, b: [op("where", op("ge", a, b), a, b)])
    body = [
        ir.Load(v, ir.Access(x, at(lane))),
        ir.TileReduce((top,), (v,), lane, first),
        ir.Store(ir.Access(y, at(lane)), top),
    ]
    data = torch.tensor([-0.0] + [0.0] * (threads - 1))
    expected = torch.full_like(data, -0.0)
    case = Case(kernel("ties", [x, y], [lane], body, threads), 1, [data, torch.ones(threads)], {1: expected})
    tile_cases.check(BACKEND, case, device, tmp_path)


# The blocks and the threads of each; then the two axes, as in LAYOUTS.
CLUSTERS = {
    "a warp each": (2, 32, (2, 64, 2, 1), (2, 1, 1, 1)),
    "sixteen blocks": (16, 64, (1, 1024, 1, 1), (3, 1, 1, 1)),
    "four columns": (16, 64, (1, 256, 1, 4), (1, 4, 2, 1)),
    "a column for each thread, in several trades": (8, 128, (1, 8, 1, 128), (3, 128, 1, 1)),
}


@pytest.mark.parametrize("name", CLUSTERS)
def test_a_cluster_reduces_as_one_block(name, device, tmp_path):
    """Each pass reduces a new tile, so that a block that ran ahead would spoil what another still reads."""
    blocks, threads, *shapes = CLUSTERS[name]
    line, other = axes = [ir.Axis(axis, *shape) for axis, shape in zip(("line", "other"), shapes, strict=True)]
    x, k, v = ir.Buffer("x", I64, 8), ir.Value(I32, "k"), ir.Value(I64, "v", tuple(axes))
    total, found = ir.Value(I64, "total", (other,)), ir.Value(BOOL, "found", (other,))
    outputs = [ir.Buffer(f"y{n}", dtype, dtype.size, written=True) for n, dtype in enumerate((I64, BOOL))]
    tile = index(BLOCK, 3, k)
    cell, end = index(index(tile, line.size, at(line)), other.size, at(other)), index(tile, other.size, at(other))
    both = function("both", [I64, BOOL], lambda a, b, c, d: [op("add", a, c), op("or", b, d)])
    body = (
        ir.Load(v, ir.Access(x, cell)),
        ir.TileReduce((total, found), (v, op("eq", v, 0)), line, both),
        *map(ir.Store, (ir.Access(y, end) for y in outputs), (total, found)),
    )
    loop = ir.Loop(k, const(0, I32), const(3, I32), const(1, I32), (), body)
    data = torch.randint(line.size, (6, line.size, other.size), generator=torch.Generator().manual_seed(0))
    expected = [data.sum(1), (data == 0).any(1)]
    whole = replace(kernel("spread", [x, *outputs], axes, [loop], threads), cluster=blocks)
    case = Case(whole, 2 * blocks, [data, *map(torch.zeros_like, expected)], dict(enumerate(expected, 1)))
    tile_cases.check(BACKEND, case, device, tmp_path)
