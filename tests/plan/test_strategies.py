"""Each strategy is reached, as the plan shows, and gives what PyTorch gives."""

import math
import re
from dataclasses import replace

import pytest
import torch
from plan.planning import described, example, pinned, planned, random, run, whole_numbers

import dslc
from dslc.plan.schedule import Schedule, Shape
from dslc.runtime import synchronize


def in_chunks(dimension, length):
    return Schedule(choices=((f"chunks of dimension {dimension} of x", length),))


def test_few_long_rows_are_split_across_blocks(backend, device):
    source = """kernel f(x: f32[M, N]) -> (total: f32[M], at: i64[M]) {
        total[m] = sum(x[m, n] for n)
        at[m] = argmax(x[m, n] for n)
    }"""
    assert "_part" in described(source, {"M": 2, "N": 2**26}, backend)
    x = whole_numbers(3, 100_003, device=device)
    x[1] = -math.inf
    x[2, [70_000, 90_000]] = math.nan
    total, at = run(source, backend, x, schedule=in_chunks(1, 8192))
    torch.testing.assert_close(total, x.sum(1), rtol=0, atol=0, equal_nan=True)
    assert at.tolist() == [x[0].argmax().item(), 0, 70_000]


def test_columns_are_reduced_in_strips(backend, device):
    source = "kernel f(x: f32[M, N]) -> (y: f32[N]) { y[n] = sum(x[m, n] for m) }"
    assert "y_value_part" in described(source, {"M": 2**22, "N": 40}, backend)
    x = whole_numbers(4099, 40, device=device)
    assert torch.equal(run(source, backend, x, schedule=in_chunks(0, 256)), x.sum(0))


@pytest.mark.parametrize("options", ["", ", reverse=true", ", exclusive=true"])
def test_one_long_scan_goes_by_chunks_and_keeps_its_epilogue(backend, device, options):
    source = f"kernel f(x: f32[N]) -> (y: f32[N]) {{ y[i] = 2 * cumsum(x[i], along=i{options}) + x[i] }}"
    assert "f32[N]" not in (text := described(source, {"N": 2**26}, backend)) and "across blocks" in text
    x = whole_numbers(70_001, device=device)
    sums = x.flip(0).cumsum(0).flip(0) if "reverse" in options else x.cumsum(0) - x * ("exclusive" in options)
    assert torch.equal(run(source, backend, x, schedule=in_chunks(0, 4096)), 2 * sums + x)


def test_a_long_reverse_recurrence_keeps_its_order(backend, device):
    source = (
        "kernel f(a: f32[N], b: f32[N]) -> (h: f32[N]) { h[t] = linrec(a[t], b[t], along=t, reverse=true, init=3) }"
    )
    a, b = random(70_001, device=device).sign(), whole_numbers(70_001, device=device)
    state, expected = 3.0, []
    for factor, term in zip(a.flip(0).tolist(), b.flip(0).tolist(), strict=True):
        expected.append(state := factor * state + term)
    schedule = Schedule(choices=(("chunks of dimension 0 of a", 4096),))
    assert run(source, backend, a, b, schedule=schedule).tolist() == expected[::-1]


def test_a_scan_down_columns_loads_ahead(backend, device):
    source = example("scans.k")
    sizes, tiles = {"M": 2000, "N": 32}, (("n", Shape(1, 32, 1)), ("m", Shape(8, 1, 1)))
    schedule = pinned(source, sizes, backend, "cumsum_cols", taking=["no"], tiles=tiles, loads_ahead=True)
    assert "x_next" in described(source, sizes, backend, "cumsum_cols", schedule=schedule)
    x = whole_numbers(2000, 32, device=device)
    assert torch.equal(run(source, backend, x, name="cumsum_cols", schedule=schedule), x.cumsum(0))


@pytest.mark.parametrize("rows", [61, 64])
def test_a_thread_takes_several_steps_of_a_reverse_scan_up_columns(backend, device, rows):
    source = """kernel f(a: f32[M, N], b: f32[M, N]) -> (h: f32[M, N]) {
        h[t, n] = linrec(a[t, n], b[t, n], along=t, reverse=true, init=3)
    }"""
    schedule = pinned(source, sizes := {"M": rows, "N": 32}, backend, taking=["no"], copies=(("t", 8),))
    assert "8 neighbouring values of t" in described(source, sizes, backend, schedule=schedule)
    a, b = random(rows, 32, device=device).sign(), whole_numbers(rows, 32, device=device)
    state = 3
    expected = [state := a[t] * state + b[t] for t in reversed(range(rows))]
    assert torch.equal(run(source, backend, a, b, schedule=schedule), torch.stack(expected[::-1]))


def test_rows_are_scattered_with_wide_atomics(backend, device):
    source = "kernel f(g: f32[T, D], ids: i64[T], inout w: f32[V, D]) { w[ids[t], d] += g[t, d] }"
    tiles = (("d", Shape(1, 16, 4)), ("t", Shape(1, 8, 1)))
    schedule = pinned(source, sizes := {"T": 50, "D": 36, "V": 9000}, backend, tiles=tiles)
    assert re.search(r"atomic add .* by 4 along", described(source, sizes, backend, schedule=schedule))
    g, w = whole_numbers(50, 36, device=device), whole_numbers(9000, 36, device=device)
    ids = torch.arange(50, device=device) % 7 * 1000
    expected = w.index_add(0, ids, g)
    run(source, backend, g, ids, w, schedule=schedule)
    assert torch.equal(w, expected)


def test_a_long_softmax_takes_its_maximum_and_sum_in_one_pass(backend, device):
    source = example("rows.k")
    sizes, tiles = {"M": 4, "N": 20_000}, (("n", Shape(2, 256, 4)),)
    schedule = pinned(source, sizes, backend, "softmax", taking=["no"], tiles=tiles)
    schedule = replace(schedule, choices=tuple((site, "one pass" in site or pick) for site, pick in schedule.choices))
    text = described(source, sizes, backend, "softmax", schedule=schedule)
    assert "1 launch" in text and text.count("in range(") == 2
    x = random(4, 20_000, device=device)
    x[1, :9000], x[2], x[3, 5] = -math.inf, -math.inf, math.inf
    y = run(source, backend, x, name="softmax", schedule=schedule)
    torch.testing.assert_close(y, x.softmax(1), atol=0, rtol=1e-5, equal_nan=True)


def test_sibling_reductions_share_one_loop(backend, device):
    source = "kernel f(x: f32[M, N]) -> (y: f32[M]) { y[m] = sum(x[m, n] for n) + max(x[m, n] for n if x[m, n] < 2) }"
    sizes, tiles = {"M": 3, "N": 20_000}, (("n", Shape(2, 256, 4)),)
    schedule = pinned(source, sizes, backend, taking=["no"], tiles=tiles, loads_ahead=False)
    assert described(source, sizes, backend, schedule=schedule).count("load x_ptr") == 1
    x = whole_numbers(3, 20_000, device=device)
    assert torch.equal(run(source, backend, x, schedule=schedule), x.sum(1) + 1)


def test_a_row_that_is_no_power_of_two_is_padded_little(backend, device):
    source, sizes, tiles = example("scans.k"), {"M": 3, "N": 5000}, (("n", Shape(8, 256, 4)),)
    schedule = pinned(source, sizes, backend, "cumsum_rows", taking=["no"], tiles=tiles)
    text = described(source, sizes, backend, "cumsum_rows", schedule=schedule)
    assert ("tile 5120" in text) == (backend == "tilelang")
    x = whole_numbers(3, 5000, device=device)
    assert torch.equal(run(source, backend, x, name="cumsum_rows", schedule=schedule), x.cumsum(1))


def test_a_large_histogram_counts_in_each_block(backend, device):
    source = "kernel f(k: i64[N], inout h: i64[100]) { forall i { if k[i] >= 0 { h[k[i]] += 2 } } }"
    assert "a table of its own" in described(source, {"N": 2**26}, backend)
    keys = (random(20_001, device=device) * 10).long().clamp(max=99)
    counts = torch.ones(100, dtype=torch.int64, device=device)
    run(source, backend, keys, counts, schedule=pinned(source, {"N": 20_001}, backend, tables=True))
    assert torch.equal(counts, 1 + 2 * torch.bincount(keys[keys >= 0], minlength=100))


def test_each_row_of_a_batch_counts_in_a_table_of_its_own(backend, device):
    source = "kernel f(k: i64[B, N], inout h: i32[B, 100]) { forall b, i { if k[b, i] >= 0 { h[b, k[b, i]] += 2 } } }"
    assert "a table of its own" in described(source, {"B": 256, "N": 2**17}, backend)
    keys = (random(70, 701, device=device) * 10).long().clamp(max=99)
    counts = torch.ones(70, 100, dtype=torch.int32, device=device)
    expected = counts.scatter_add(1, keys.clamp(min=0), 2 * (keys >= 0).int())
    run(source, backend, keys, counts, schedule=pinned(source, {"B": 70, "N": 701}, backend, tables=True))
    assert torch.equal(counts, expected)


@pytest.mark.parametrize("size", [5000, 70_000])
def test_an_update_that_would_race_reads_a_copy(backend, device, size):
    source = "kernel f(inout x: f32[N]) { old[i in 0..N] = x[N - 1 - i]; x[i] = x.clamp[i - 1] + old[i] }"
    assert "x_before" in described(source, {"N": size}, backend)
    x = whole_numbers(size, device=device)
    expected = torch.cat([x[:1], x[:-1]]) + x.flip(0)
    run(source, backend, x)
    assert torch.equal(x, expected)


@pytest.mark.parametrize("shape", [(3, 87_383), (87_383, 3)])
def test_odd_rows_of_contiguous_tensors_still_move_in_vectors(backend, device, shape):
    source = "kernel f(inout x: bf16[M, N], s: f32[]) -> (y: f32[M, N]) { y[m, n] = x[m, n] * s; x[m, n] = -x[m, n] }"
    sizes = dict(zip("MN", shape, strict=True))
    schedule = pinned(source, sizes, backend, flatten=True, tiles=(("n", Shape(1, 128, 8)),))
    text = described(source, sizes, backend, schedule=schedule)
    assert "0..M * N" in text.replace("N * M", "M * N") and "along" in text
    x = random(*shape, device=device).bfloat16()
    before = x.clone()
    y = run(source, backend, x, torch.tensor(3.0, device=device), schedule=schedule)
    assert torch.equal(y, before.float() * 3)
    assert torch.equal(x, -before)


def test_a_count_on_the_device_is_spread_over_blocks(backend, device):
    source = """kernel f(inout x: f32[M, N], count: i64[]) -> (total: f32[]) {
        total = mean(x[m, 0] for m in 0..count)
        x[m in 0..count, n] = 2 * x[m, n]
    }"""
    stages = planned(source, {"M": 2**20, "N": 8}, backend).stages
    assert all(stage.group.grid for stage in stages if any(s.tensor.name == "x" for s in stage.group.statements))
    x = whole_numbers(40, 8, device=device)
    expected = torch.cat([2 * x[:16], x[16:]])
    assert run(source, backend, x, torch.tensor(16, device=device)) == expected[:16, 0].mean() / 2
    assert torch.equal(x, expected)
    with pytest.raises(IndexError, match="`x`"):
        run(source, backend, x, torch.tensor(41, device=device))
        synchronize()


@pytest.mark.parametrize(
    ("shape", "use", "expected"),
    [
        ("B, D", "z[b, d] = s[b, T - 1, d]", lambda s: s[:, -1]),
        ("D", "z[d] = max(s[b, 0, d] + s[b, T - 1, d] for b)", lambda s: (s[:, 0] + s[:, -1]).amax(0)),
    ],
    ids=["stored", "reduced"],
)
def test_the_ends_of_a_scan_need_no_temporary_for_all_of_it(backend, device, shape, use, expected):
    source = f"""kernel f(x: f32[B, T, D]) -> (y: f32[B, T, D], z: f32[{shape}]) {{
        s[b, t, d] = cumsum(x[b, t, d], along=t); y[b, t, d] = 2 * s[b, t, d]; {use}
    }}"""
    kernel = dslc.compile(source, backend=backend)
    assert "[B, T, D]" not in kernel.emit("plan", defines={"B": 64, "T": 512, "D": 1024})
    x = torch.randint(-9, 9, (3, 70, 40), generator=torch.Generator().manual_seed(0)).float().to(device)
    torch.testing.assert_close(kernel(x), (2 * x.cumsum(1), expected(x.cumsum(1))), rtol=0, atol=0)


PLANES = """kernel f(x: f32[B, C, H, W], g: f32[C]) -> (y: f32[B, C, H, W], top: f32[B, H, W]) {
    mu[c] = sum(x[b, c, h, w] for b, h, w)
    top[b, h, w] = max(x[b, c, h, w] for c)
    y[b, c, h, w] = (x[b, c, h, w] - mu[c]) * g[c] + EXTRA
}"""


@pytest.mark.parametrize(("extra", "merges"), [("top[b, h, w]", True), ("w", False), ("top[b, 0, w]", False)])
def test_planes_merge_unless_something_looks_at_their_rows(backend, device, extra, merges):
    source, x = PLANES.replace("EXTRA", extra), whole_numbers(3, 5, 6, 7, device=device)
    assert ("h_w in 0.." in described(source, dict(zip("BCHW", x.shape, strict=True)), backend)) == merges
    g, top = whole_numbers(5, device=device), x.amax(1, True)
    added = {"top[b, h, w]": top, "w": torch.arange(7, device=device), "top[b, 0, w]": top[:, :, :1]}[extra]
    expected = (x - x.sum((0, 2, 3), True)) * g[:, None, None] + added
    for given in (x, x.mT.contiguous().mT)[: 1 + merges]:
        y, found = run(source, backend, given, g)
        assert torch.equal(y, expected) and torch.equal(found, top[:, 0])


def test_a_fill_does_not_squeeze_an_earlier_launch_into_one_block(backend):
    source = """kernel f(x: f32[M, N], at: i64[T]) -> (y: f32[N, M], count: i32[128]) {
        s[m, n] = cumsum(x[m, n], along=n)
        y[n, m] = cumsum(s[m, n], along=m)
        count[e] = 1
        count[at[t]] += 1
    }"""
    assert all(stage.group.grid for stage in planned(source, {"M": 4096, "N": 4096, "T": 1000}, backend).stages)
