"""Padding, concatenation, rearrangements, triangles and clipped windows, as PyTorch's users spell them."""

import numpy as np
import pytest
import torch
from plan.planning import definition_of, pinned, planned, random, run, whole_numbers
from torch.nn import functional

from dslc.plan.explain import temporaries
from dslc.plan.schedule import LaunchSchedule, Schedule
from dslc.program.ir import reads_in
from dslc.runtime import Kernel, synchronize
from dslc.runtime.derivatives import gradient_source
from dslc.runtime.variants import Variants

SIZES = {"M": 4096, "N": 4096}


def kernel(body, y="M, N", x="M, N"):
    return f"kernel f(x: f32[{x}]) -> (y: f32[{y}]) {{\n{body}\n}}"


def assert_one_plain_launch(source, backend, name=None, *, may_share=False):
    """With `may_share`, a first launch may store what several elements of a gather need."""
    plan = planned(source, SIZES, backend, name)
    assert len(plan.launches) <= 1 + may_share and len(temporaries(plan)) <= may_share
    assert not any(store.accumulate for stage in plan.stages for store in stage.group.statements)
    return Schedule(choices=plan.schedule.choices)


def patched(x):
    t = torch.where(x > 2, 2, x)
    t[:, 0] = 7
    return t


PIECES = {
    "padded": (
        "t: f32[M + 2, N + 2] = -1\nt[m + 1, n + 1] = x[m, n]\ny[m, n] = t[m + 0, n + 2] + t[m + 2, n + 0]",
        lambda x: (t := functional.pad(x, (1, 1, 1, 1), value=-1))[:-2, 2:] + t[2:, :-2],
    ),
    "concatenated": (
        "t: f32[M, 2 * N]\nt[m, n in 0..N] = x[m, n]\nt[m, N + n] = -x[m, n]\ny[m, n] = t[m, n + 3] * 2",
        lambda x: torch.cat([x, -x], 1)[:, 3 : 3 + x.shape[1]] * 2,
    ),
    "interleaved": (
        "t: f32[M, 2 * N]\nt[m, 2 * n] = x[m, n]\nt[m, 2 * n + 1] = x[m, n] + 5\ny[m, n] = t[m, n + 1]",
        lambda x: torch.stack([x, x + 5], 2).flatten(1)[:, 1 : 1 + x.shape[1]],
    ),
    "patched": (
        "t[m, n] = x[m, n]\nforall m, n { if x[m, n] > 2 { t[m, n] = 2 } }\nt[m, 0] = 7\ny[m, n] = t[m, n]",
        patched,
    ),
}


@pytest.mark.parametrize("name", PIECES)
def test_a_temporary_made_of_pieces_never_reaches_memory(name, backend, device):
    body, expected = PIECES[name]
    source, x = kernel(f"require N >= 3\n{body}"), whole_numbers(5, 37, device=device)
    assert torch.equal(run(source, backend, x, schedule=assert_one_plain_launch(source, backend)), expected(x))


def test_a_piece_may_be_one_element_of_a_shape_that_is_a_product(backend, device):
    body = "t: f32[M, 2 * N]\nt[m, 2 * n] = x[m, n]\nt[m in 0..M, 1] = 7\ny[m, n] = t[m, n + 0]"
    x = whole_numbers(1, 4, device=device)
    assert run(kernel(body), backend, x).tolist() == [[x[0, 0], 7, x[0, 1], 0]]


def test_a_store_that_never_runs_leaves_the_zeros_before_it(backend, device):
    body = "t: f32[M, N]\nforall m, n { if t[0, 0] > 0 { t[0, 0] += x[m, n] } }\ny[m, n] = t[m, n] + x[m, n]"
    x = whole_numbers(3, 4, device=device)
    assert torch.equal(run(kernel(body), backend, x), x)


def test_branches_that_never_run_leave_what_was_stored_before_them(backend, device):
    branches = "if u[n] > 0 { t[m, n] = 5 } else if u[n] < 0 { t[m, n] = 6 }"
    body = f"t[m, n] = x[m, n] + 1\nu: f32[N]\nforall m, n {{ {branches} }}\ny[m, n] = t[m, n]"
    x = whole_numbers(3, 4, device=device)
    assert torch.equal(run(kernel(body), backend, x), x + 1)


def test_a_sum_of_zeros_waits_for_the_loop_that_writes_them(backend, device):
    source = """kernel f(x: f32[M, N], k: i64[N]) -> (y: f32[M, N]) {
        s[m] = sum(y[m, k[n]] + x[m, n] for n)
        y[m, n] = x[m, n] + s[m]
    }"""
    schedule = planned(source, {"M": 4096, "N": 100_000}, backend).schedule
    x, k = whole_numbers(2, 40_000, device=device), torch.arange(40_000, device=device).flip(0)
    assert torch.equal(run(source, backend, x, k, schedule=schedule), x + x.sum(1, True))


def test_equal_sums_of_different_shapes_are_cut_into_chunks_apart(backend, device):
    source = kernel("t: f32[M, N] = 1\nforall m, n, k in 0..N { y[m, n] += t[m // 2, k]; y[m, n] += 1 }")
    schedule = pinned(source, {"M": 3, "N": 64}, backend, taking=[8])
    assert any(site.startswith("chunks") and length == 8 for site, length in schedule.choices)
    x = torch.zeros(3, 64, device=device)
    assert torch.equal(run(source, backend, x, schedule=schedule), x + 128)


@pytest.mark.parametrize("terms", ["inner * d + outer * (d + 1)", "outer * (d + 1) + inner * d"])
def test_a_gather_keeps_values_of_which_one_holds_the_other(terms, backend, device):
    values = "inner = tanh(exp(x[m, n]))\nouter = tanh(exp(inner))"
    source = kernel(f"forall m, n, d in 0..3 {{ {values}\ny[m, n + d] += {terms} }}", y="M, N + 2")
    x = random(3, 9, device=device)
    inner = x.exp().tanh()
    expected = sum(functional.pad(inner * d + inner.exp().tanh() * (d + 1), (d, 2 - d)) for d in range(3))
    torch.testing.assert_close(run(source, backend, x, schedule=Schedule(choices=(("gather y", True),))), expected)


def test_a_piece_faults_only_at_its_own_points(backend, device):
    source = """kernel f(x: f32[N], at: i64[N]) -> (y: f32[N]) {
        t: f32[N + 2]
        t[n + 1] = x[at[n] - 1]
        y[n] = t[n + 0] + t[n + 1] + t[n + 2]
    }"""
    schedule, x = pinned(source, {"N": 9}, backend, taking=[True]), whole_numbers(9, device=device)
    at = torch.arange(9, 0, -1, device=device)
    wider = functional.pad(x[at - 1], (1, 1))
    assert torch.equal(run(source, backend, x, at, schedule=schedule), wider.unfold(0, 3, 1).sum(1))
    synchronize()
    with pytest.raises(IndexError):
        run(source, backend, x, at + 1, schedule=schedule)
        synchronize()


@pytest.mark.parametrize("update", ["-= 1", "= t[m, label[m]] - 1", "= 2 * x[m, label[m]] - 1"])
def test_an_element_that_data_choose_is_a_piece(update, backend, device):
    source = f"""kernel f(x: f32[M, N], label: i64[M], other: i64[M]) -> (y: f32[M]) {{
        t[m, n] = 2 * x[m, n]
        t[m, label[m]] {update}
        y[m] = sum(t[m, n] * n for n) + t[m, other[m]]
    }}"""
    plan = planned(source, SIZES, backend)
    assert "t" not in [tensor.name for tensor in temporaries(plan)]
    f = Kernel(definition_of(source), backend=backend, schedule=Schedule(choices=plan.schedule.choices))
    x, (label, other) = whole_numbers(3, 9, device=device), torch.tensor([[8, 0, 4], [8, 1, 2]], device=device)
    t = 2 * x - functional.one_hot(label, 9)
    expected = (t * torch.arange(9, device=device)).sum(1) + t.gather(1, other[:, None])[:, 0]
    assert torch.equal(f(x, label, other), expected)
    for labels in [(label + 1, other), (label, other - 2)]:
        with pytest.raises(IndexError):
            f(x, *labels)
            synchronize()


def test_launches_that_were_pinned_keep_their_pieces(backend):
    launches = LaunchSchedule(("t", "t.2")), LaunchSchedule(("y",))
    plan = planned(kernel(PIECES["concatenated"][0]), SIZES, backend, schedule=Schedule(launches=launches))
    assert [tensor.name for tensor in temporaries(plan)] == ["t"]


def assert_trains(source, expected, shape, backend, device, *, may_share=False):
    """The backward pass has no atomics either."""
    text = gradient_source([(Variants(definition_of(source)), {})], None)
    schedule = assert_one_plain_launch(text, backend, "f_backward", may_share=may_share)
    x = whole_numbers(*shape, device=device).requires_grad_()
    y = expected(x)
    seed = whole_numbers(*y.shape, device=device)
    [wanted] = torch.autograd.grad(y, x, seed)
    torch.testing.assert_close(run(source, backend, x.detach(), schedule=assert_one_plain_launch(source, backend)), y)
    torch.testing.assert_close(run(text, backend, x.detach(), seed, name="f_backward", schedule=schedule), wanted)


@pytest.mark.parametrize(
    ("source", "shape", "expected"),
    [
        (
            kernel("y[i, j] = x[i % 2 * 2 + j % 2, i // 2, j // 2]", "2 * M, 2 * N", "4, M, N"),
            (4, 3, 5),
            lambda x: functional.pixel_shuffle(x, 2)[0],
        ),
        (
            kernel("y[c, i, j] = x[2 * i + c // 2, 2 * j + c % 2]", "4, M, N", "2 * M, 2 * N"),
            (6, 10),
            lambda x: functional.pixel_unshuffle(x[None], 2),
        ),
        (
            kernel("y[t, n] = x[n // N, t, n % N]", "8, M * N", "M, 8, N"),
            (3, 8, 5),
            lambda x: x.transpose(0, 1).flatten(1),
        ),
    ],
    ids=["shuffle", "unshuffle", "heads"],
)
def test_a_rearrangement_goes_back_without_atomics(source, shape, expected, backend, device):
    assert_trains(source, expected, shape, backend, device)


def test_points_that_meet_after_a_split_still_add_up(backend, device):
    source, x = kernel("forall m, n { y[n % 2, n // 4] += x[m, n] }", "2, N // 4"), whole_numbers(3, 16, device=device)
    expected = x.sum(0).view(4, 2, 2).sum(1).T
    assert "split the indices of y" not in planned(source, SIZES, backend).context.choices.offered
    assert torch.equal(run(source, backend, x), expected)


def pooled(x, *arguments, **options):
    return functional.avg_pool2d(x[None], *arguments, count_include_pad=False, **options)[0]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            kernel("y[i, j] = mean(x[u, v] for u in max(i - 1, 0)..min(i + 2, M), v in max(j - 1, 0)..min(j + 2, N))"),
            lambda x: pooled(x, 3, 1, 1),
        ),
        (
            kernel("y[m, i] = mean(x[m, j] for j in 4 * i..min(4 * i + 4, N))", "M, (N + 3) // 4"),
            lambda x: pooled(x, (1, 4), ceil_mode=True),
        ),
    ],
    ids=["same", "ceil"],
)
def test_a_clipped_window_is_a_window(source, expected, backend, device):
    assert_trains(source, expected, (6, 37), backend, device, may_share=True)


def causal_softmax(x):
    return x.masked_fill(~torch.ones_like(x, dtype=torch.bool).tril(), -torch.inf).softmax(1)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("s[i] = logsumexp(x[i, j] for j in 0..=i)\ny[i, j in 0..=i] = exp(x[i, j] - s[i])", causal_softmax),
        ("y[i, j in i..N] = x[i, j] + 1", lambda x: (x + 1).triu()),
        (
            "y[i, j] = argmax(x[i, k] for k in i..N)",
            lambda x: (x - 99 * (x * 0 + 1).tril(-1)).argmax(1)[:, None] + 0 * x,
        ),
    ],
    ids=["softmax", "upper", "argmax"],
)
def test_a_triangle_runs_over_its_rectangle(body, expected, backend, device):
    source, x = kernel(body, "N, N", "N, N"), whole_numbers(37, 37, device=device)
    sites = planned(source, SIZES, backend).context.choices.offered
    schedule = Schedule(choices=tuple((site, True) for site in sites if site.startswith("enclose")))
    stages = planned(source, SIZES, backend, schedule=schedule).stages
    assert schedule.choices and not any(store.version == 0 for stage in stages for store in stage.group.statements)
    torch.testing.assert_close(run(source, backend, x, schedule=schedule), expected(x))


def test_an_argmax_over_a_window_gives_the_index_itself(backend, device):
    source = kernel("y[m, i] = argmax(x[m, j] for j in max(i - 2, 0)..=i)")
    x = torch.randn(3, 20, generator=torch.Generator().manual_seed(0)).to(device)
    expected = functional.pad(x, (2, 0), value=-torch.inf).unfold(1, 3, 1).argmax(2) + torch.arange(-2, 18).to(device)
    assert torch.equal(
        run(source, backend, x, schedule=pinned(source, SIZES, backend, taking=[True])), expected.float()
    )


@pytest.mark.parametrize("width", ["radius", "M"])
def test_a_band_of_any_width_is_left_as_it_is(width, backend):
    """Around it, the only rectangle is the whole square."""
    body = f"y[m, i] = sum(x[m, j] for j in max(i - {width}, 0)..=i)"
    source = f"kernel f(x: f32[M, N], radius: i64) -> (y: f32[M, N]) {{ {body} }}"
    assert not any(site.startswith("enclose") for site in planned(source, SIZES, backend).context.choices.offered)


def test_a_plane_of_odd_rows_has_vectors_if_their_number_is_even(backend, device):
    source = """kernel f(w: f32[C, J, K]) -> (y: f32[C, J, K]) {
        y[c, j, k] = w[c, j, k] - sum(w[c, a, b] for a, b)
    }"""
    for rows, vector in ((512, 4), (511, 1)):
        [stage] = planned(source, {"C": 4096, "J": rows, "K": 9}, backend).stages
        assert max(tile.vector for tile in stage.tiles.values()) == vector
    w = whole_numbers(3, 12, 9, device=device)
    assert torch.equal(run(source, backend, w), w - w.sum((1, 2), keepdim=True))


def test_a_last_state_costs_no_state_for_each_step(backend):
    source = """kernel f(q: f32[B, T, 64], k: f32[B, T, 64], v: f32[B, T, 64])
    -> (o: f32[B, T, 64], h: f32[B, 64, 64]) {
        s[b, t, i, j] = linrec(k[b, t, i], v[b, t, j], along=t)
        o[b, t, j] = sum(q[b, t, i] * s[b, t, i, j] for i)
        h[b, i, j] = s[b, T - 1, i, j]
    }"""
    assert "s_value" not in [tensor.name for tensor in temporaries(planned(source, {"B": 32, "T": 2048}, backend))]


def test_a_norm_behind_an_activation_goes_back_in_two_passes(backend, device):
    source = """kernel f(x: f32[M, N], w: f32[N], b: f32[N]) -> (y: f32[M, N]) {
        mu[n] = mean(x[m, n] for m)
        inv[n] = rsqrt(mean((x[m, n] - mu[n]) ** 2 for m) + 1e-5)
        y[m, n] = max((x[m, n] - mu[n]) * inv[n] * w[n] + b[n], 0)
    }"""
    text = gradient_source([(Variants(definition_of(source)), {})], None)
    plan = planned(text, {"M": 65536, "N": 1024}, backend, "f_backward", schedule=Schedule(choices=(("chain", False),)))
    readers = [stage for stage in plan.stages if any(r.tensor.name == "x" for r in reads_in(*stage.group.statements))]
    assert len(readers) == 2
    generator = torch.Generator().manual_seed(0)
    x, w, b, seed = (torch.randn(shape, generator=generator).to(device) for shape in [(40, 6), (6,), (6,), (40, 6)])
    b[0] = -99  # nothing passes, so that all sums of this column are 0
    given = [each.requires_grad_() for each in (x, w, b)]
    expected = torch.autograd.grad(functional.batch_norm(x, None, None, w, b, training=True).relu(), given, seed)
    found = torch.autograd.grad(Kernel(definition_of(source), backend=backend)(*given), given, seed)
    torch.testing.assert_close(found, expected)


def padded(x, mode, before, after):
    """Unlike PyTorch's, NumPy's padding may be wider than the tensor."""
    rows, columns = (np.pad(np.arange(size), (before, after), mode) for size in x.shape)
    return x[torch.from_numpy(rows).to(x.device)][:, torch.from_numpy(columns).to(x.device)]


@pytest.mark.parametrize(("mode", "in_numpy"), [("clamp", "edge"), ("reflect", "reflect"), ("wrap", "wrap")])
def test_a_boundary_mode_goes_back_without_atomics(mode, in_numpy, backend, device):
    source = kernel(f"y[m, n] = x[m, n] + sum((d + 3) * x.{mode}[m + d, n - d - 1] for d in -2..=1)")
    text = gradient_source([(Variants(definition_of(source)), {})], None)
    plan = planned(text, SIZES, backend, "f_backward")
    assert not any(store.accumulate for stage in plan.stages for store in stage.group.statements)
    backward = Kernel(definition_of(text, "f_backward"), backend=backend, schedule=plan.schedule)
    reference = Kernel(definition_of(text, "f_backward"), backend="reference")
    for rows, columns in [(9, 16), (1, 2), (2, 1), (3, 5), (4, 3)]:
        x, seed = (whole_numbers(rows, columns, device=device) + at for at in range(2))
        wide = padded(x.requires_grad_(), in_numpy, 2, 1)
        y = x + sum((d + 3) * wide[2 + d :][:rows, 1 - d :][:, :columns] for d in range(-2, 2))
        [expected] = torch.autograd.grad(y, x, seed)
        assert torch.equal((backward if columns == 16 else reference)(x.detach(), seed), expected)


def test_bilinear_upsampling_goes_back_without_atomics(backend, device):
    weight = "where(u == i % 2, 0.25, 0.75) * where(v == j % 2, 0.25, 0.75)"
    body = f"y[i, j] = sum(x.clamp[(i - 1) // 2 + u, (j - 1) // 2 + v] * {weight} for u in 0..2, v in 0..2)"
    text = gradient_source([(Variants(definition_of(kernel(body, "2 * M, 2 * N"))), {})], None)
    plan = planned(text, SIZES, backend, "f_backward")
    assert not any(store.accumulate for stage in plan.stages for store in stage.group.statements)
    x, seed = whole_numbers(5, 8, device=device).requires_grad_(), whole_numbers(10, 16, device=device)
    y = functional.interpolate(x[None, None], scale_factor=2, mode="bilinear")[0, 0]
    found = run(text, backend, x.detach(), seed, name="f_backward", schedule=Schedule(choices=plan.schedule.choices))
    torch.testing.assert_close(found, torch.autograd.grad(y, x, seed)[0])


@pytest.mark.parametrize(("before", "after"), [(1, 0), (0, 3), (2, 5)])
def test_only_the_margins_of_a_shifted_store_are_filled(backend, device, before, after):
    source = f"""kernel f(x: f32[M, N]) -> (y: f32[M, N + {before + after}]) {{
        y[m, n + {before}] = cumsum(x[m, n], along=n)
    }}"""
    plan = planned(source, {"M": 4096, "N": 4096}, backend)
    (fill,) = (store for stage in plan.stages for store in stage.group.statements if store.version == 0)
    assert plan.context.length(fill.axes[-1]) == before + after
    x = whole_numbers(3, 21, device=device)
    assert torch.equal(run(source, backend, x, schedule=plan.schedule), functional.pad(x.cumsum(1), (before, after)))


def test_a_row_and_its_groups_share_one_load(backend, device):
    source = """kernel f(x: f32[T, N]) -> (y: f32[T, N], at: i64[T]) {
        require N % 32 == 0
        u[t, n] = x[t, n] - sum(x[t, k] for k)
        top[t, g in 0..N // 32] = max(u[t, 32 * g + k] for k in 0..32)
        y[t, n] = u[t, n] - top[t, n // 32]
        at[t] = argmax(x[t, n] for n)
    }"""
    plan = planned(source, {"T": 8192, "N": 3072}, backend)
    assert dict(plan.schedule.choices)["reduce rows in groups of 32"]
    x = whole_numbers(3, 96, device=device)
    y, at = run(source, backend, x, schedule=Schedule(choices=plan.schedule.choices))
    groups = (x - x.sum(1, keepdim=True)).view(3, 3, 32)
    assert torch.equal(y, (groups - groups.amax(2, keepdim=True)).view(3, 96)) and torch.equal(at, x.argmax(1))


def test_groups_of_a_run_time_size_take_vectors(backend):
    source = """kernel f(x: bf16[M, C]) -> (y: f32[M, 32]) {
        require C % 32 == 0
        y[m, g] = sum(x[m, g * (C // 32) + k] for k in 0..C // 32)
    }"""
    (stage,) = planned(source, {"M": 65536, "C": 256}, backend).stages
    assert stage.tiles[next(index for index in stage.tiles if index.name == "k")].vector == 8
