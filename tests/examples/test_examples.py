"""Every example against PyTorch, at sizes that are 0, 1, odd, and larger than a tile."""

import fcntl
from functools import cache

import pytest
import torch
import torch.nn.functional as F
from shipped import CORE, EXAMPLES
from torch import bfloat16, float8_e4m3fn, float16, float32

import dslc
from benchmarks.workloads import pointwise, reductions, routing, scans, windows
from benchmarks.workloads.base import ROOT, Data, compare
from dslc.check import read

ROWS = [(0, 8), (1, 1), (5, 37), (19, 1032)]
IMAGES = [(1, 1), (7, 13), (70, 300)]
LENGTHS = [(0,), (1,), (37,), (20011,)]
SEQUENCES = [(0, 3, 8), (1, 1, 1), (3, 7, 5), (2, 300, 136)]
TOKENS = [(0,), (1,), (19,)]

# A workload, its keywords, and the sizes for its arguments.
CASES = [
    (pointwise.ROPE, {}, [*TOKENS, (37, 5, 6), (3, 70, 64, float16)]),
    (pointwise.ROPE_INPLACE, {}, [*TOKENS, (37, 5, 6)]),
    (pointwise.ROPE_QK, {}, [*TOKENS, (7, 5, 3, 10, 6)]),
    (pointwise.ROPE_QK, {"NEOX": False}, [(19, 32, 8, 128, 64), (7, 5, 3, 10, 6)]),
    (pointwise.KV_WRITE, {}, [*TOKENS, (37, 3, 5)]),
    (pointwise.MERGE_ATTENTION, {}, [*TOKENS, (37, 3, 5)]),
    (pointwise.CAST, {"Out": float8_e4m3fn}, LENGTHS),
    (pointwise.CAST, {"Out": float32}, [(20000, bfloat16)]),
    (pointwise.DEQUANTIZE_INT4, {}, [(0, 16), (1, 16), (7, 48), (3, 1040)]),
    (pointwise.TRANSPOSE, {}, [(0, 8), *IMAGES, (136, 264)]),
    (reductions.RMSNORM, {}, [*ROWS, (2, 40001, float32)]),
    (reductions.SOFTMAX, {}, [*ROWS, (2, 70001, float32)]),
    (reductions.GREEDY, {}, [*ROWS, (1, 70001)]),
    (reductions.ADD_RMSNORM, {}, ROWS),
    (reductions.ADD_RMSNORM_INPLACE, {}, [*ROWS, (2, 40001)]),
    (reductions.RMSNORM_FP8, {}, ROWS),
    (reductions.SILU_MUL_QUANT, {}, [(0, 128), (1, 128), (19, 1408)]),
    (reductions.SILU_MUL_QUANT, {"G": 5}, [(3, 35)]),
    (reductions.BLOCK_FP8, {}, [(0, 128), *IMAGES, (256, 384)]),
    (reductions.QK_NORM_ROPE, {}, [*TOKENS, (5, 6)]),
    (reductions.CROSS_ENTROPY, {}, [*ROWS, (3, 70001)]),
    (reductions.CROSS_ENTROPY_GRAD, {}, [*ROWS, (3, 70001)]),
    (reductions.LAYER_NORM_BACKWARD, {}, [(0, 8), (1, 3, float32), (5, 37, float32), (300, 520)]),
    (windows.CONTRAST, {}, IMAGES),
    (windows.BINARIZE, {}, IMAGES),
    (windows.DILATE, {"R": 7}, IMAGES),
    (windows.MOVING_MEAN, {}, [*IMAGES, (3, 5000)]),
    (windows.CAUSAL_CONV, {}, [*SEQUENCES, (2, 0, 8), (2, 2, 8)]),
    (windows.RESIZE, {}, [(1, 1, 1, 1, 1), (3, 7, 13, 11, 5), (2, 30, 100, 70, 300)]),
    (scans.CUMSUM_1D, {}, [*LENGTHS, (300000,)]),
    (scans.CUMSUM_ROWS, {}, [*ROWS, (2, 40001)]),
    (scans.CUMSUM_COLS, {}, [*ROWS, (1100, 72)]),
    (scans.RECURRENCE, {}, SEQUENCES),
    (scans.SELECTIVE_SCAN, {}, SEQUENCES),
    (scans.INTEGRAL_IMAGE, {}, [(0, 8), *IMAGES]),
    (scans.COMPACT, {}, LENGTHS),
    (routing.HISTOGRAM, {}, LENGTHS),
    (routing.EXPERT_OFFSETS, {}, [*TOKENS, (3001, 3)]),
    (routing.EXPERT_COMBINE, {}, [*ROWS, (7, 37, 3)]),
    (routing.EMBEDDING_BAG, {}, [(0, 5), (1, 1, 1), (37, 50), (7, 11, 37, True), (3, 9, 1032)]),
]


@cache
def kernel_of(workload, backend):
    return workload.kernel(backend)


def assert_matches(workload, backend, make_arguments, **keywords):
    given, fresh = make_arguments(), make_arguments()
    actual = workload.results(given, kernel_of(workload, backend)(*given, **keywords))
    dslc.synchronize()
    expected = workload.results(fresh, workload.eager(*fresh, **keywords))
    compare(actual, expected, workload.tolerance, workload.mismatches)


@pytest.mark.parametrize(
    ("workload", "keywords", "sizes"),
    [
        pytest.param(workload, keywords, sizes, id="-".join(map(str, [workload.name, *keywords.values(), *sizes])))
        for workload, keywords, each in CASES
        for sizes in each
    ],
)
def test_matches_pytorch(workload, keywords, sizes, backend, device):
    assert_matches(workload, backend, lambda: workload.arguments(Data(device), *sizes), **keywords)


def test_every_example_is_tested_and_earns_no_warning():
    tested = {(workload.file, workload.name) for workload, _, _ in CASES}
    for path in set(CORE) - {EXAMPLES["llama"]}:
        module = read(path.read_bytes(), path.name)
        assert not module.warnings
        assert {(str(path.relative_to(ROOT)), name) for name in module.kernels} <= tested


@pytest.mark.parametrize("workload", [windows.CONTRAST, windows.BINARIZE, windows.DILATE], ids=lambda each: each.name)
def test_an_empty_image_gives_an_empty_one(workload, backend, device):
    assert kernel_of(workload, backend)(torch.empty(0, 5, device=device)).shape == (0, 5)


def test_resize_to_nothing(backend, device):
    assert kernel_of(windows.RESIZE, backend)(torch.ones(2, 3, 4, device=device), 0, 5).shape == (2, 0, 5)


def test_kv_write_skips_padding(backend, device):
    k, slot, scale, cache = pointwise.KV_WRITE.arguments(Data(device), 37)
    slot[::3] = -1
    expected = cache.clone()
    pointwise.KV_WRITE.eager(k[slot >= 0], slot[slot >= 0], scale, expected)
    kernel_of(pointwise.KV_WRITE, backend)(k, slot, scale, cache)
    compare([cache], [expected], tolerance=0)


def test_a_position_outside_the_cache_raises_and_the_next_call_works(backend, device):
    x, pos, cache = pointwise.ROPE.arguments(Data(device), 19)
    with pytest.raises(IndexError, match="cache"):
        kernel_of(pointwise.ROPE, backend)(x, pos + len(cache), cache)
        dslc.synchronize()
    assert_matches(pointwise.ROPE, backend, lambda: (x, pos - len(cache), cache))


def test_causal_conv_in_chunks_is_one_convolution(backend, device):
    x, w, state = (each.float() for each in windows.CAUSAL_CONV.arguments(Data(device), 2, 12, 8))
    expected = F.conv1d(torch.cat([state, x], 1).mT.cpu(), w.T[:, None].cpu(), groups=8).mT
    chunks = [kernel_of(windows.CAUSAL_CONV, backend)(chunk, w, state) for chunk in x.split([5, 1, 2, 4], 1)]
    torch.testing.assert_close(torch.cat(chunks, 1).cpu(), expected)


def test_cross_entropy_grad_is_what_autograd_gives(backend, device):
    logits, target = reductions.CROSS_ENTROPY_GRAD.arguments(Data(device), 5, 37)
    logits, target[1] = logits.float(), reductions.IGNORED
    _, grad = kernel_of(reductions.CROSS_ENTROPY_GRAD, backend)(logits, target)
    F.cross_entropy(logits.requires_grad_(), target, reduction="sum").backward()
    torch.testing.assert_close(grad, logits.grad)


def test_norms_take_any_leading_dimensions(backend, device):
    x, residual, w = reductions.ADD_RMSNORM.arguments(Data(device), 6, 40)
    for shaped in (lambda rows: rows[0], lambda rows: rows.view(2, 3, 40)):
        assert_matches(reductions.ADD_RMSNORM, backend, lambda shaped=shaped: (shaped(x), shaped(residual), w))


def misaligned(tensor):
    """An equal tensor whose address is only a multiple of its element's size."""
    memory = tensor.new_empty(tensor.numel() + 1)
    return memory[1:].view(tensor.shape).copy_(tensor)


COPIES = [
    pytest.param(pointwise.ROPE, {}, (19,), id="rope"),
    pytest.param(pointwise.ROPE_INPLACE, {}, (19,), id="rope_inplace"),
    pytest.param(pointwise.CAST, {"Out": bfloat16}, (4096,), id="cast"),
    pytest.param(pointwise.TRANSPOSE, {}, (136, 264), id="transpose"),
    pytest.param(pointwise.KV_WRITE, {}, (19,), id="kv_write"),
]


@pytest.mark.parametrize(("workload", "keywords", "sizes"), COPIES)
def test_misaligned_tensors_give_the_same_bits(workload, keywords, sizes, backend, device):
    assert_matches(workload, backend, lambda: [*map(misaligned, workload.arguments(Data(device), *sizes))], **keywords)


def test_rope_in_place_leaves_the_rest_of_a_packed_projection(backend, device):
    x, pos, cache = pointwise.ROPE.arguments(Data(device), 19)
    rest = x._base[:, x.shape[1] :]
    before = rest.clone()
    kernel_of(pointwise.ROPE_INPLACE, backend)(x, pos, cache)
    assert torch.equal(rest, before)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("workload", "keywords", "sizes"),
    [
        pytest.param(pointwise.ROPE, {}, (2**19 + 3,), id="rope"),
        pytest.param(pointwise.ROPE_INPLACE, {}, (2**19 + 3,), id="rope_inplace"),
        pytest.param(pointwise.CAST, {"Out": float8_e4m3fn}, (2**31 + 5, bfloat16), id="cast"),
        pytest.param(pointwise.TRANSPOSE, {}, (2**16 + 8, 2**15, bfloat16), id="transpose"),
        pytest.param(pointwise.KV_WRITE, {}, (2**21 + 3,), id="kv_write"),
    ],
)
def test_more_than_2_to_the_31_elements(workload, keywords, sizes, backend, tmp_path_factory):
    with (tmp_path_factory.getbasetemp().parent / "large.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # several at once, from parallel workers, would not fit the card
        assert_matches(workload, backend, lambda: workload.arguments(Data("cuda"), *sizes), **keywords)
        torch.cuda.empty_cache()


def test_compare_notices_what_it_should():
    x = torch.linspace(1, 2, 100)
    compare([x * (1 + 1e-6)], [x], tolerance=1e-5)
    for wrong, right, tolerance in ((x + 1e-3, x, 1e-5), (x.nextafter(x + 1), x, 0), (x * torch.nan, x, 1e-5)):
        with pytest.raises(AssertionError, match="differ"):
            compare([wrong], [right], tolerance)
    with pytest.raises(AssertionError, match="differ"):
        compare([(x * 1.03).bfloat16()], [x.bfloat16()], 1e-5)
