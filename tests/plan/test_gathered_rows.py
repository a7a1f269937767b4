"""What a gather or a padded read costs beyond its loads: nothing for each element."""

import re

import pytest
import torch
from plan.planning import described, pinned, run

import dslc
from dslc.plan.schedule import Shape

ROWS = "kernel f(x: {E}[V, D], at: i64[M]) -> (y: {E}[M, D]) {{ y[m, d] = x{mode}[at[m], d] }}"
SIZES = {"V": 7, "M": 5, "D": 48}
TILES = (("d", Shape(1, 8, 8)), ("m", Shape(1, 4, 1)))


def test_a_gathered_row_is_checked_once(backend, device):
    source = ROWS.format(E="bf16", mode="")
    schedule = pinned(source, SIZES, backend, tiles=TILES)
    [fault] = re.findall(r"x_fault\b[^=\n]*=", described(source, SIZES, backend, schedule=schedule))
    assert "m_axis" in fault and "d_axis" not in fault
    x = torch.ones(7, 48, dtype=torch.bfloat16, device=device)
    with pytest.raises(IndexError, match=r"\bx\b"):
        run(source, backend, x, torch.tensor([0, 1, 2, 3, 7], device=device), schedule=schedule)
        dslc.synchronize()


def test_an_empty_row_has_no_subscript_out_of_range(backend, device):
    source = "kernel f(x: f32[V, D], at: i64[M]) -> (y: f32[M]) { y[m] = sum(x[at[m], d] for d) }"
    y = run(source, backend, torch.empty(7, 0, device=device), torch.tensor([0, 9], device=device))
    dslc.synchronize()
    assert y.tolist() == [0, 0]


@pytest.mark.parametrize(("name", "dtype"), [("f8e4m3", torch.float8_e4m3fn), ("f16", torch.half), ("i64", torch.long)])
def test_a_load_gives_the_zeros_of_its_padding(backend, device, name, dtype):
    source = f"""kernel f(x: {name}[V, D], first: i32) -> (y: f32[D]) {{
        y[d] = sum(f32(x.fill(0)[first + m, d]) for m in 0..40)
    }}"""
    schedule = pinned(source, SIZES, backend, taking=["loop"], tiles=TILES, loads_ahead=True)
    assert " or 0" in described(source, SIZES, backend, schedule=schedule)
    x = (torch.arange(7 * 48).view(7, 48) % 15 + 1).float()
    y = run(source, backend, x.to(device, dtype), -35, schedule=schedule)
    assert torch.equal(y.cpu(), x[:5].sum(0))


def test_reads_of_one_place_keep_their_own_fills(backend, device):
    source = """kernel f(x: f32[N], at: i64[M]) -> (a: f32[M], b: f32[M], c: f32[M]) {
        forall m { a[m] = x.fill(0)[at[m]]; b[m] = x.fill(5)[at[m]]; c[m] = 1 / x.fill(-0.0)[at[m]] }
    }"""
    results = run(source, backend, torch.tensor([2.0], device=device), torch.tensor([0, 1], device=device))
    assert [each.tolist() for each in results] == [[2, 0], [2, 5], [0.5, -torch.inf]]
