"""The examples that are no benchmark rows, against PyTorch and SciPy."""

import ml_dtypes
import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.stats
import torch
import torch.nn.functional as F
from shipped import EXAMPLES

import dslc
from dslc.cli import main


@pytest.fixture
def recipe(backend, device):
    torch.manual_seed(0)
    with torch.device(device):
        yield lambda file, name=None: dslc.load(EXAMPLES[file], name=name, backend=backend)


def test_they_are_formatted_and_clean(capsys):
    paths = [str(path) for path in EXAMPLES.values()]
    assert main(["fmt", "--check", *paths]) == main(["check", *paths]) == 0
    assert "warning" not in capsys.readouterr().err


def test_route(recipe):
    logits = torch.randn(5, 40)
    weight, expert = recipe("moe", "route")(logits, K=4)
    top = logits.topk(4)
    assert torch.equal(expert.long(), top.indices)
    torch.testing.assert_close(weight, top.values.softmax(1))


def test_align(recipe):
    choice = torch.randint(5, (37,), dtype=torch.int32)
    order, padded = recipe("moe", "align")(choice, X=6, BLOCK=4)
    runs = [(choice == expert).nonzero().flatten().tolist() for expert in range(6)]
    expected = [n for run in runs for n in run + [37] * (-len(run) % 4)]
    assert padded == len(expected) and order.tolist() == expected + [37] * (len(order) - len(expected))


def test_sample():
    chances, rows = torch.tensor([0.05, 0.4, 0.1, 0.25, 0.2]), 2000
    kernel = dslc.load(EXAMPLES["sample"])
    for top_k, top_p, kept in [(2, 1.0, [1, 3]), (9, 0.7, [1, 3, 4]), (0, 2.0, [0, 1, 2, 3, 4])]:
        limits = torch.full((rows,), top_k, dtype=torch.int32), torch.full((rows,), top_p)
        counts = kernel(chances.log().expand(rows, 5), *limits, torch.tensor(1)).bincount(minlength=5)
        assert counts.nonzero().flatten().tolist() == kept
        share = chances[kept].double()
        assert scipy.stats.chisquare(counts[kept], rows * share / share.sum()).pvalue > 0.001


def tiled(scales, fill):
    rows, groups = scales.shape
    padded = F.pad(scales, (0, 0, 0, -rows % 128), value=fill)
    return padded.view(-1, 4, 32, groups // 4, 4).permute(0, 3, 2, 1, 4)


def test_nvfp4(recipe):
    x, gain = torch.randn(35, 128).bfloat16(), torch.tensor(16.0)
    q, tiles = recipe("block_scaled", "nvfp4")(x, gain)
    scale = (x.cpu().float().view(35, 8, 16).abs().amax(2) / 6 * 16).to(torch.float8_e4m3fn).float()
    scaled = x.cpu().float() * (gain.cpu() / scale).repeat_interleave(16, 1)
    codes = scaled.numpy().astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    assert q.view(torch.uint8).tolist() == (codes[:, ::2] | codes[:, 1::2] << 4).tolist()
    assert torch.equal(tiles.cpu().float(), tiled(scale, 0))


def test_mxfp8(recipe):
    x = (torch.randn(35, 128) * 10 ** torch.linspace(-9, 9, 35)[:, None]).bfloat16()
    q, tiles = recipe("block_scaled", "mxfp8")(x)
    scale = (x.double().view(35, 4, 32).abs().amax(2) / 448).log2().ceil().exp2().float()
    assert torch.equal(q.float(), (x / scale.repeat_interleave(32, 1)).to(torch.float8_e4m3fn).float())
    assert torch.equal(tiles.float(), tiled(scale, 1))


def test_nf4(recipe):
    below, above = (scipy.stats.norm.ppf(np.linspace(0.9677083, 0.5, count)[:-1]) for count in (8, 9))
    levels = torch.tensor(sorted([*-below, 0, *above]) / above[0])
    codes, absmax = torch.arange(256, dtype=torch.uint8), torch.rand(8)
    expected = levels[torch.stack([codes >> 4, codes & 15], 1).view(8, 64).long()] * absmax[:, None]
    torch.testing.assert_close(recipe("nf4")(codes, absmax), expected.flatten().bfloat16())


def test_dropout_saves_no_mask(recipe):
    x, residual, w = torch.ones(8, 256).bfloat16().requires_grad_(), torch.zeros(8, 256).bfloat16(), torch.rand(256)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        y, h = recipe("dropout")(x, residual, w.bfloat16(), 3, 0.75)
    assert h.unique().tolist() == [0, 4] and abs((h == 0).float().mean() - 0.75) < 0.03
    torch.testing.assert_close(y, F.rms_norm(h.float(), [256], w.bfloat16().float(), 1e-6).bfloat16())
    assert torch.equal(torch.autograd.grad(h.sum(), x)[0], h)
    known = {each.data_ptr() for each in (x, residual, y, h)}
    assert all(each.data_ptr() in known for each in saved if each.numel() >= x.numel())


def test_adamw_keeps_small_updates(recipe):
    w, g, m, v = torch.ones(4096).bfloat16(), torch.ones(4096).bfloat16(), torch.zeros(4096), torch.zeros(4096)
    exact = torch.ones(4096, requires_grad=True)
    exact.grad, optimizer, kernel = g.float(), torch.optim.AdamW([exact]), recipe("adamw")
    for step in (1, 2, 3):
        kernel(w, m, v, g, step, 7)
        optimizer.step()
    torch.testing.assert_close([m, v], [optimizer.state[exact][name] for name in ("exp_avg", "exp_avg_sq")])
    assert abs(w.float().mean() - exact.mean()) < 2e-4 < 1 - exact.mean()


def test_hadamard(recipe):
    x = torch.randn(3, 128)
    torch.testing.assert_close(recipe("hadamard")(x), x @ torch.tensor(scipy.linalg.hadamard(128) / 128**0.5).float())


def test_median(recipe):
    img = torch.randint(256, (9, 37), dtype=torch.uint8)
    assert recipe("median")(img).tolist() == scipy.ndimage.median_filter(img.cpu(), 3, mode="nearest").tolist()


def test_fake_quantization_trains(recipe):
    x, step, seed = torch.randn(3, 40, requires_grad=True), (torch.rand(3) / 4).requires_grad_(), torch.randn(3, 40)
    level = (x / step[:, None]).clamp(-8, 7)
    results = recipe("fake_quant")(x, step), (level.round().detach() + (level - level.detach())) * step[:, None]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y, (x, step), seed) for y in results), atol=1e-4, rtol=1e-5)


def test_spiking(recipe):
    current = torch.randn(2, 11, 5, requires_grad=True)
    potential, expected = torch.zeros(2, 5), []
    for each in current.unbind(1):
        potential = 0.9 * potential + each
        smooth = torch.sigmoid(4 * (potential - 1))
        expected.append(spike := (potential >= 1) + (smooth - smooth.detach()))
        potential = potential - spike
    spikes, wanted = recipe("spiking")(current), torch.stack(expected, 1)
    torch.testing.assert_close(spikes, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), current) for each in (spikes, wanted)))
