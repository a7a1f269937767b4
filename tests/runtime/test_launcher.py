"""The GPU's path, on the mock driver: prepared calls, packing, streams, contexts and the fault record."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import forward_ad

import dslc
from dslc.runtime import kernel as kernel_module
from dslc.runtime import variants

SCALE = "kernel scale(x: f32[M, N], by: f32 = 2) -> (y: f32[M, N]) { y[m, n] = x[m, n] * by }"
TAKE = "kernel take(x: f32[N], at: i64[M]) -> (y: f32[M]) {\n y[m] = x[at[m]] }"
SWAP = """kernel swap(inout a: f32[M, N], inout b: f32[M, N]) {
    forall m, n { t = a[m, n]; a[m, n] = b[m, n]; b[m, n] = t }
}"""
GOOD, BAD = torch.tensor([1, 0]), torch.tensor([1, 9])


@pytest.fixture
def checks(monkeypatch):
    """The calls that missed the fast path."""
    seen, check_call = [], kernel_module.check_call
    monkeypatch.setattr(kernel_module, "check_call", lambda *args: seen.append(args) or check_call(*args))
    return seen


def test_a_repeated_call_is_prepared_once_and_sees_new_data_scalars_and_streams(card, checks):
    scale = dslc.compile(SCALE)
    for stream, by in [(0x7000_0000_0010, 0.1), (0x7000_0000_0020, -3.0), (0x7000_0000_0030, 1e300)]:
        card.stream, x = stream, torch.rand(3, 8) + 1
        assert torch.equal(scale(x, by=by), x * torch.tensor(by, dtype=torch.float64).float())
        assert card.launches[-1].stream == stream
    assert len(checks) == 1


def test_views_that_differ_only_in_strides_alignment_or_sign_are_told_apart(card):
    scale, base = dslc.compile(SCALE), torch.rand(200)
    views = [base[:64].view(8, 8), base[1:65].view(8, 8), base[:64].view(8, 8).t(), base[:128].view(8, 16)[:, :8]]
    for x in [*views, torch._neg_view(views[0]), torch.nn.Parameter(views[0], requires_grad=False), *views]:
        assert torch.equal(scale(x), x * 2)


@pytest.mark.parametrize("first_row", [0, 1])
def test_a_gradient_of_zeros_that_has_no_memory_is_read_as_zeros(card, first_row):
    scale, x = dslc.compile(SCALE), torch.ones(3, 8, requires_grad=True)
    (zeros,) = torch.autograd.grad(x.sgn(), x, torch.ones(3, 8))
    assert zeros.data_ptr() == 0
    scale(torch.ones(3, 8)[first_row:])
    assert torch.equal(scale(zeros[first_row:]), torch.zeros(3 - first_row, 8))


@pytest.mark.parametrize("first_row", [0, 1])
def test_a_tensor_whose_storage_was_freed_is_refused(card, first_row):
    scale, x = dslc.compile(SCALE), torch.ones(3, 8)[first_row:]
    scale(x)
    x.untyped_storage().resize_(0)
    with pytest.raises(dslc.ArgumentError, match="x: expected a storage of at least 96 bytes, got one of 0"):
        scale(x)
    assert len(card.launches) == 1


def test_a_tangent_does_not_pass_for_a_prepared_call(card):
    scale, x = dslc.compile(SCALE), torch.ones(3, 8)
    with forward_ad.dual_level():
        assert torch.equal(scale(x), x * 2)
        assert torch.equal(forward_ad.unpack_dual(scale(forward_ad.make_dual(x, x + 1))).tangent, (x + 1) * 2)


def test_small_batches_share_a_plan_and_its_code(card, monkeypatch):
    plans, plan = [], variants.plan
    monkeypatch.setattr(variants, "plan", lambda *args: plans.append(args) or plan(*args))
    scale = dslc.compile(SCALE)
    for rows in (16, 1, 7):
        x = torch.rand(rows, 32)
        assert torch.equal(scale(x), x * 2)
    assert (len(plans), card.backends["first"].compiled) == (1, 1)
    loaded = card.modules_loaded
    dslc.compile(SCALE)(x)
    assert (card.backends["first"].compiled, card.modules_loaded) == (1, loaded)


def test_every_kind_of_scalar_arrives(card, checks):
    kernel = dslc.compile("""kernel mix(x: f64[N], a: i8, b: i32, c: i64, d: f64, e: f16, flag: bool) -> (y: f64[N]) {
        y[i] = x[i] + f64(a) + f64(b * 3) + f64(c) + d + f64(e) + where(flag, f64(1), f64(0))
    }""")
    x = torch.zeros(2, dtype=torch.float64)
    for a, b, c, d, e, flag in [(-3, 7, 2**40, 0.1, 0.1, True), (5, -9, -(2**41), 0.3, 0.7, False)]:
        expected = 0.0 + a + b * 3 + c + d + torch.tensor(e).half().item() + flag
        assert kernel(x, a, b, c, d, e, flag).tolist() == [expected] * 2
    with pytest.raises(dslc.ArgumentError, match="a: expected an integer that fits i8"):
        kernel(x, 128, b, c, d, e, flag)
    assert len(checks) == 1


def test_numbers_that_shape_a_call_are_part_of_its_key(card, checks):
    kernel = dslc.compile("""kernel ramp[STEP = 1](x: f32[N], k: i32, floor: f32) -> (y: f32[k, K]) {
        require floor >= 0
        y[i, j] = x[0] + i * STEP + floor
    }""")
    x = torch.zeros(1)
    for k, size, step in [(2, 1, 1), (3, 1, 1), (2, 2, 1), (2, 1, 5)] * 2:
        assert kernel(x, k, 0.0, K=size, STEP=step).tolist() == [[i * step] * size for i in range(k)]
    assert len(checks) == 4
    with pytest.raises(dslc.ArgumentError, match="floor"):
        kernel(x, 2, -1.0, K=1, STEP=1)


def test_several_launches_temporaries_and_outputs(card):
    source = (
        "kernel f(x: f32[N]) -> (y: f32[N], z: i64[]) { t[i] = x[i] + 1; y[i] = t[N - 1 - i]; z = argmax(t[i] for i) }"
    )
    kernel = dslc.runtime.Kernel(dslc.check.read(source, "f.k").kernels["f"], fuse=False)
    for _ in range(2):
        x = torch.rand(9)
        result = kernel(x)
        assert torch.equal(result.y, x.flip(0) + 1)
        assert result.z == x.argmax()
        out = torch.empty(18)[::2], torch.empty((), dtype=torch.int64)
        assert kernel(x, out=out).y is out[0]
        assert torch.equal(out[0], result.y)
    assert len(card.launches) >= 8


def test_leading_dimensions_take_the_fast_path_unless_they_need_a_copy(card, checks):
    kernel = dslc.compile("kernel f(x: f32[..., N]) -> (y: f32[..., N]) { y[..., n] = x[..., n] + 1 }")
    base = torch.rand(2, 3, 8)
    for x in (base[..., :4], base[..., :4], base.transpose(0, 1)):
        assert torch.equal(kernel(x), x + 1)
    assert len(checks) == 2


def test_nothing_is_launched_for_nothing(card):
    assert dslc.compile(SCALE)(torch.empty(0, 4)).shape == (0, 4)
    assert card.launches == []


def test_the_fast_path_checks_overlap_and_gradients_and_bumps_versions(card):
    swap, packed = dslc.compile(SWAP), torch.arange(96.0).view(4, 24)
    expected = packed[:, [*range(8, 16), *range(8), *range(16, 24)]]
    swap(packed[:, :8], packed[:, 8:16])
    assert torch.equal(packed, expected)
    with pytest.raises(dslc.ArgumentError, match=r"swap: a: .* overlaps b"):
        swap(packed[:, :8], packed[:, :8])
    version = packed._version
    swap(packed[:, :8], packed[:, 16:])
    assert packed._version > version
    scale, x = dslc.compile(SCALE), torch.rand(2, 2, requires_grad=True)
    with torch.no_grad():
        scale(x)
    assert torch.equal(torch.autograd.grad(scale(x).sum(), x)[0], torch.full((2, 2), 2.0))


def test_the_table_of_prepared_calls_is_bounded(card, monkeypatch):
    monkeypatch.setattr(kernel_module, "_MOST_PREPARED", 6)
    scale = dslc.compile(SCALE)
    for rows in range(1, 10):
        scale(torch.rand(rows, 4))
    assert len(scale._prepared) <= 6


def test_a_fault_is_raised_once_by_synchronize(card):
    take, x = dslc.compile(TAKE), torch.tensor([1.0, 2.0])
    assert take(x, BAD).tolist() == [2, 0]
    with pytest.raises(IndexError, match=r"<string>:2: .*`x`"):
        dslc.synchronize()
    dslc.synchronize()
    assert take(x, GOOD).tolist() == [2, 1]


def test_a_fault_stops_the_next_call_of_any_kernel(card):
    other = dslc.compile(TAKE.replace("x", "table"))
    other(torch.ones(2), GOOD)
    dslc.compile(TAKE)(torch.ones(2), BAD)
    launched = len(card.launches)
    with pytest.raises(IndexError, match="`x`"):
        other(torch.ones(2), GOOD)
    assert len(card.launches) == launched
    other(torch.ones(2), BAD)
    with pytest.raises(IndexError, match="`table`"):
        dslc.synchronize()


def test_capture_allows_a_first_call_and_leaves_the_record_alone(card):
    take = dslc.compile(TAKE)
    with card.capture():
        take(torch.ones(2), BAD)
        take(torch.ones(2), GOOD)
    with pytest.raises(IndexError):
        dslc.synchronize()


def test_a_launch_goes_to_the_tensors_device(card):
    card.device = 1
    dslc.compile(SCALE)(torch.rand(2, 2))
    assert (card.launches[-1].device, card.device) == (0, 1)


def test_new_threads_get_a_context_and_parameters_of_their_own(card):
    scale, x = dslc.compile(SCALE), torch.rand(2, 4)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda by: scale(x, float(by)), range(16)))
    assert all(torch.equal(result, x * by) for by, result in enumerate(results))
    assert card.backends["first"].compiled == 1


def test_a_refused_launch_is_an_error(card):
    card.failing = True
    with pytest.raises(dslc.Error, match="cuLaunchKernelEx failed with CUDA error 719: the mock said no"):
        dslc.compile(SCALE)(torch.rand(2, 2))
