"""A transposition whose rows are misaligned still moves whole sectors."""

import pytest
import torch
from plan.planning import described, planned, random, run

from dslc.plan.schedule import LaunchSchedule, Schedule, Shape

ODD = {"M": 8191, "N": 8191}
TILES = (("m", Shape(2, 32, 1)), ("n", Shape(16, 2, 1)))
ALONG_STORES = Schedule(launches=(LaunchSchedule(tiles=TILES),))


def transposition(dtype="f32", value="x[m, n]"):
    return f"kernel f(x: {dtype}[M, N], on: bool[N]) -> (y: {dtype}[N, M]) {{ y[n, m] = {value} }}"


def test_only_misaligned_tiles_turn_in_shared_memory():
    assert "turns its tile of `x`" in described(transposition(), ODD, "tilelang")
    assert "turns its tile" not in described(transposition(), {"M": 8192, "N": 8192}, "tilelang")


def test_blocks_that_share_a_stored_sector_are_neighbours(backend):
    [stage] = planned(transposition(value="x[m, n] * x[m, n]"), ODD, backend).stages
    assert stage.block_order[-1].name == "m"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool, torch.int64])
def test_a_turned_tile_keeps_its_elements(device, dtype):
    name = {torch.float32: "f32", torch.bfloat16: "bf16", torch.bool: "bool", torch.int64: "i64"}[dtype]
    assert "x_turned" in described(transposition(name), {"M": 71, "N": 45}, "tilelang", schedule=ALONG_STORES)
    x, on = (random(71, 45, device=device) * 3).round().to(dtype), torch.ones(45, dtype=torch.bool, device=device)
    assert torch.equal(run(transposition(name), "tilelang", x, on, schedule=ALONG_STORES), x.T)


@pytest.mark.parametrize("value", ["where(on[n], x[m, n], 0)", "x.fill(0)[m - 1, n] * on[n]"])
def test_a_turned_tile_may_be_masked(device, value):
    x, on = random(71, 45, device=device), random(45, device=device) > 0
    shifted = torch.cat([torch.zeros_like(x[:1]), x[:-1]]) if "fill" in value else x
    result = run(transposition(value=value), "tilelang", x, on, schedule=ALONG_STORES)
    assert torch.equal(result, (shifted * on).T)
