"""Boundary modes, and what happens when a gather or a scatter leaves its tensor."""

import numpy as np
import pytest
import torch

import dslc
from semantics.common import assert_same

MODES = {"clamp": {"mode": "edge"}, "reflect": {"mode": "reflect"}, "wrap": {"mode": "wrap"}}
MODES["fill(-7)"] = {"mode": "constant", "constant_values": -7}
GATHER = "kernel k(x: f32[N], at: i64[M]) -> (y: f32[M]) {\n    y[m] = x[at[m]]\n}"
FAR = [-1, 5, 2**31, 2**32, 2**32 + 1, -(2**32), 2**62, -(2**63)]


def with_each_mode(parameters, shape, statement):
    outputs = ", ".join(f"y{n}: f32[{shape}]" for n in range(len(MODES)))
    body = "\n".join(f"y{n}{statement.replace('MODE', mode)}" for n, mode in enumerate(MODES))
    return f"kernel k({parameters}) -> ({outputs}) {{\n{body}\n}}"


def padded(x, reach):
    return [torch.from_numpy(np.pad(x.numpy(), reach, **options)) for options in MODES.values()]


def test_boundary_modes_at_any_distance(build):
    kernel = build(with_each_mode("x: f32[N]", "N + 40", "[i] = x.MODE[i - 20]"))
    for size in (1, 2, 3, 1500):
        x = torch.arange(1.0, size + 1)
        for mode, actual, expected in zip(MODES, kernel(x), padded(x, 20), strict=True):
            assert_same(actual, expected, f"{mode} of {size}")


@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (40, 136)], ids=str)
def test_boundary_modes_in_a_window(shape, build):
    window = "[r, c] = sum(x.MODE[r + dr, c + dc] * (3 * dr + dc) for dr in -1..=1, dc in -2..=2)"
    x = torch.randint(100, shape, generator=torch.Generator().manual_seed(0)).float()
    weights = 3 * torch.arange(-1, 2)[:, None] + torch.arange(-2, 3)
    results = build(with_each_mode("x: f32[H, W]", "H, W", window))(x)
    for mode, actual, image in zip(MODES, results, padded(x, ((1, 1), (2, 2))), strict=True):
        assert_same(actual, (image.unfold(0, 3, 1).unfold(1, 5, 1) * weights).sum((2, 3)), mode, signed_zeros=False)


def test_boundary_modes_on_subscripts_from_data(build):
    x, places = torch.tensor([10.0, 11, 12, 13, 14]), [*range(-12, 13), *FAR, 2**63 - 1]
    results = build(with_each_mode("x: f32[N], at: i64[M]", "M", "[m] = x.MODE[at[m]]"))(x, torch.tensor(places))
    assert results[0].tolist() == [10 + min(max(place, 0), 4) for place in places]
    assert results[1].tolist() == [14 - abs(place % 8 - 4) for place in places]
    assert results[2].tolist() == [10 + place % 5 for place in places]
    assert results[3].tolist() == [10 + place if 0 <= place < 5 else -7 for place in places]


def test_only_fill_reads_an_empty_tensor(build):
    text = "kernel k(x: f32[N]) -> (y: f32[3]) { y[i] = x.MODE[i] }"
    assert build(text.replace("MODE", "fill(2)"))(torch.empty(0)).tolist() == [2, 2, 2]
    with pytest.raises((dslc.ArgumentError, IndexError), match="x"):
        build(text.replace("MODE", "wrap"))(torch.empty(0))


def test_a_gather_out_of_range_raises_and_the_next_call_works(build):
    kernel, x = build(GATHER), torch.arange(5.0)
    for place in FAR:
        with pytest.raises(IndexError, match=r"(?s)\bx\b.*y\[m\] = x\[at\[m\]\]"):
            kernel(x, torch.tensor([0, place, 4]))
        assert kernel(x, torch.tensor([4, 0, 2])).tolist() == [4, 0, 2]


def test_each_subscript_is_checked_and_not_their_sum(build):
    kernel = build("kernel k(x: f32[R, C], r: i32[M], c: i32[M]) -> (y: f32[M]) { y[m] = x[r[m], c[m]] }")
    x = torch.arange(12.0).view(3, 4)
    for row, column in ((0, 4), (1, -1), (2**30, 0)):
        with pytest.raises(IndexError):
            kernel(x, torch.tensor([row], dtype=torch.int32), torch.tensor([column], dtype=torch.int32))


@pytest.mark.parametrize("operator", ["=", "+=", "max="])
def test_a_scatter_out_of_range_touches_nothing_outside(operator, build, device):
    kernel = build(f"kernel k(inout y: f32[N], at: i64[M]) {{ y[at[m]] {operator} 1 }}")
    memory = torch.zeros(13, device=device)
    with pytest.raises(IndexError, match=r"\by\b"):
        kernel(memory[4:9], torch.tensor([2, *FAR]))
    kernel(memory[4:9], torch.tensor([4]))
    assert memory.tolist() == [0] * 4 + [0, 0, 1, 0, 1] + [0] * 4


def test_reads_that_are_not_chosen_cannot_fault(build):
    text = """kernel k(x: f32[N], at: i64[M]) -> (a: f32[M], b: bool[M], c: bool[M], d: f32[M], e: f32[]) {
        forall m {
            inside = 0 <= at[m] < N
            a[m] = where(inside, x[at[m]], -1)
            b[m] = inside and x[at[m]] > 0
            c[m] = not inside or x[at[m]] < 0
            if inside { d[m] = x[at[m]] }
        }
        e = sum(x[at[m]] for m if 0 <= at[m] < N)
    }"""
    results = build(text)(torch.arange(5.0), torch.tensor([3, *FAR]))
    far = len(FAR)
    expected = [[3] + [-1] * far, [True] + [False] * far, [False] + [True] * far, [3] + [0] * far, 3]
    assert [each.tolist() for each in results] == expected


@pytest.mark.gpu
def test_on_a_gpu_a_fault_is_raised_once_and_later(backend):
    kernel, x = dslc.compile(GATHER, backend=backend), torch.arange(5.0, device="cuda")
    good, bad = torch.tensor([[1], [5]], device="cuda")
    assert kernel(x, bad).item() == 0
    with pytest.raises(IndexError):
        kernel(x, good)
    dslc.synchronize()
    assert kernel(x, good).item() == 1
