"""Each way in which neighbouring points share work is reached, and gives what PyTorch gives."""

import re

import pytest
import torch
import torch.nn.functional as F
from plan.planning import described, example, pinned, planned, random, run, whole_numbers

from dslc.backends import BACKENDS
from dslc.lower import lower
from dslc.plan.schedule import Shape
from dslc.program.ir import nodes_in

PADDING = {"clamp": "replicate", "reflect": "reflect", "wrap": "circular", "fill(0)": "constant"}


@pytest.mark.parametrize("width", [44, 45])
def test_a_large_window_takes_one_pass_an_axis(backend, device, width):
    source = example("dilate.k")
    schedule = pinned(source, sizes := {"H": 37, "W": width}, backend, taking=["passes"])
    assert "out_rows" in described(source, sizes, backend, schedule=schedule)
    image = random(37, width, device=device)
    assert torch.equal(run(source, backend, image, schedule=schedule), F.max_pool2d(image[None], 15, 1, 7)[0])


def test_interleaved_pairs_share_wide_accesses(backend, device):
    source = """kernel f(x: bf16[M, 2 * N]) -> (y: bf16[M, 2 * N]) {
        forall m, n in 0..N { y[m, 2 * n] = -x[m, 2 * n + 1]; y[m, 2 * n + 1] = x[m, 2 * n] }
    }"""
    schedule = pinned(source, sizes := {"M": 5, "N": 24}, backend, copies=(("n", 4),))
    text = described(source, sizes, backend, schedule=schedule)
    assert "1 launch" in text and text.count("by 8 along") == 2
    x = random(5, 48, device=device).bfloat16()
    expected = torch.stack([-x[:, 1::2], x[:, ::2]], 2).flatten(1)
    assert torch.equal(run(source, backend, x, schedule=schedule), expected)


@pytest.mark.parametrize(
    ("mode", "first", "stop"), [("clamp", 0, 64), ("fill(0)", -3, 98), ("wrap", -40, 41), ("reflect", -600, 601)]
)
@pytest.mark.parametrize("sign", "+-")
def test_a_long_window_adds_up_blocks(backend, device, mode, first, stop, sign):
    source = f"""kernel f(x: f32[M, N]) -> (y: f32[M, N]) {{
        y[m, n] = sum(x.{mode}[m, n {sign} k] for k in {first}..{stop})
    }}"""
    schedule = pinned(source, sizes := {"M": 3, "N": 1301}, backend, taking=["passes"])
    assert "y_rows" in described(source, sizes, backend, schedule=schedule)
    x = whole_numbers(3, 1301, device=device)
    before, after = (-first, stop - 1) if sign == "+" else (stop - 1, -first)
    expected = F.pad(x[None], (before, after), PADDING[mode])[0].unfold(1, stop - first, 1).sum(2)
    assert torch.equal(run(source, backend, x, schedule=schedule), expected)


def test_a_long_window_keeps_its_filter_and_its_pairs(backend, device):
    source = """kernel f(x: f32[N]) -> (y: f32[N - 69], z: f32[N - 69]) {
        y[n] = mean(x[n + k] for k in 0..70 if x[n + k] > 0)
        z[n] = logsumexp(x[n + k] for k in 0..70)
    }"""
    schedule = pinned(source, {"N": 500}, backend, taking=["passes", 8])
    text = described(source, {"N": 500}, backend, schedule=schedule)
    assert "y_rows" in text and "z_rows" in text
    windows = (x := whole_numbers(500, device=device)).unfold(0, 70, 1)
    y, z = run(source, backend, x, schedule=schedule)
    assert torch.equal(y, windows.where(windows > 0, 0).sum(1) / (windows > 0).sum(1))
    torch.testing.assert_close(z, windows.logsumexp(1))


@pytest.mark.parametrize(("size", "form", "loops"), [(7, "copies", 0), (13, "rows", 1)])
def test_a_large_window_with_weights_is_unrolled_whole_or_by_rows(backend, device, size, form, loops):
    source = f"""kernel f(x: f32[H, W], w: f32[{size}, {size}]) -> (y: f32[H, W]) {{
        y[i, j] = sum(x.fill(0)[i + a - {size // 2}, j + b - {size // 2}] * w[a, b] for a, b)
    }}"""
    schedule = pinned(source, sizes := {"H": 19, "W": 24}, backend, taking=[form, "no"])
    assert described(source, sizes, backend, schedule=schedule).count(": reduced") == loops
    x, w = whole_numbers(19, 24, device=device), whole_numbers(size, size, device=device)
    expected = F.conv2d(x.cpu()[None], w.cpu()[None, None], padding=size // 2)[0]
    assert torch.equal(run(source, backend, x, w, schedule=schedule).cpu(), expected)


@pytest.mark.parametrize("mode", ["wrap", "reflect"])
@pytest.mark.parametrize("length", [5, 9, 16, 17, 40])
def test_a_boundary_mode_divides_only_where_it_may_reach_further_than_a_whole_size(backend, device, mode, length):
    source = f"kernel f(x: f32[M, N]) -> (y: f32[M, N + 14]) {{ y[m, n] = x.{mode}[m, n - 7] }}"
    (stage,) = planned(source, {"M": 1, "N": length}, backend).stages
    assert any(getattr(node, "name", "") == "mod" for node in nodes_in(*stage.group.statements)) == (length < 9)
    x, at = random(1, length, device=device), torch.arange(-7, length + 7, device=device)
    turned = at % (2 * length - 2)
    expected = x[:, at % length if mode == "wrap" else turned.minimum(2 * length - 2 - turned)]
    assert torch.equal(run(source, backend, x), expected)


@pytest.mark.parametrize("radius", [0, 3, 20])
def test_a_window_of_run_time_width_gives_neighbouring_points_to_neighbouring_threads(backend, device, radius):
    source = "kernel f(x: f32[M, N], r: i64) -> (y: f32[M, N]) { y[m, n] = max(x.clamp[m, n + k] for k in -r..=r) }"
    stage = planned(source, {"M": 4096, "N": 4096, "r": radius}, backend).stages[0]
    assert any(index.name.startswith("n") and tile.threads >= 32 for index, tile in stage.tiles.items())
    x = random(3, 1000, device=device)
    assert torch.equal(run(source, backend, x, radius), F.max_pool1d(x, 2 * radius + 1, 1, radius))


def test_neighbours_that_unpack_one_word_load_it_once(backend, device):
    source = """kernel f(q: i32[M, 16 * G], s: f32[M, G]) -> (w: f16[M, 128 * G]) {
        w[m, n] = (q[m, n // 8] >> i32(4 * (n % 8)) & 15) * s[m, n // 128]
    }"""
    schedule = pinned(source, sizes := {"M": 5, "G": 3}, backend, copies=(("n", 8),))
    text = described(source, sizes, backend, schedule=schedule)
    assert text.count("load q_ptr") == text.count("load s_ptr") == 1 and "8 neighbouring values of n" in text
    q, s = random(5, 48, device=device).view(torch.int32), random(5, 3, device=device)
    nibbles = q[..., None] >> torch.arange(0, 32, 4, device=device) & 15
    expected = (nibbles.view(5, 3, 128) * s[..., None]).view(5, -1).half()
    assert torch.equal(run(source, backend, q, s, schedule=schedule), expected)


def test_short_upsampled_rows_share_a_flat_tile_on_triton(backend, device):
    source = "kernel f(x: f16[H, W]) -> (y: f16[2 * H, 2 * W]) { y[i, j] = x[i // 2, j // 2] }"
    tiles = (("j", Shape(1, 32, 1)), ("i", Shape(1, 4, 1)))
    schedule = pinned(source, sizes := {"H": 37, "W": 21}, backend, tiles=tiles)
    assert ("point_axis" in described(source, sizes, backend, schedule=schedule)) == (backend == "triton")
    x = random(37, 21, device=device).half()
    assert torch.equal(run(source, backend, x, schedule=schedule), x.repeat_interleave(2, 0).repeat_interleave(2, 1))


def test_costly_arithmetic_is_shared_along_an_index_that_it_ignores(backend, device):
    source = """kernel f(x: f32[B, T, D]) -> (y: f32[B, T, D]) {
        y[b, t, d] = x[b, t, d] + sin(t * exp(d * -0.01)) * cos(t * 0.5 + d)
    }"""
    schedule = pinned(source, sizes := {"B": 35, "T": 33, "D": 64}, backend, copies=(("b", 4),))
    (stage,) = planned(source, sizes, backend, schedule=schedule).stages
    names = [getattr(node, "name", "") for node in nodes_in(*stage.group.statements)]
    assert (len(stage.group.statements), names.count("sin"), names.count("cos")) == (4, 1, 1)
    x = random(35, 33, 64, device=device)
    t, d = torch.arange(33, device=device)[:, None], torch.arange(64, device=device)
    expected = x + (t * (d * -0.01).exp()).sin() * (t * 0.5 + d).cos()
    torch.testing.assert_close(run(source, backend, x, schedule=schedule), expected, atol=2e-5, rtol=0)


def test_triton_gives_neighbours_to_neighbouring_threads_if_no_access_can_be_wide():
    """`x[m, n]` is aligned, but its mask ends within a run. Triton would take runs, and load each piece by piece."""
    source = "kernel f(x: f32[M, N]) -> (y: f32[M, N - 3]) { y[m, n in 0..N - 3] = x[m, n] + x[m, n + 3] }"
    sizes = {"M": 64, "N": 4096}
    schedule = pinned(source, sizes, "triton", tiles=(("n", Shape(4, 128, 1)),))
    [launch] = lower(planned(source, sizes, schedule=schedule)).launches
    layouts = BACKENDS["triton"].emit(launch.kernel, "sm_90", "ttgir")
    assert set(re.findall(r"sizePerThread = (\S+),", layouts)) == {"[1]"}
    assert "do_not_specialize_on_alignment" in BACKENDS["triton"].source(launch.kernel).definition
