"""Backward kernels, with the shapes that differentiation gives: row and column sums, reverse scans and scatters.

PyTorch's side is its own backward operator where it has one, and otherwise the formula.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16

from benchmarks.workloads.base import Arguments, Data
from benchmarks.workloads.field import program


def _halves(data: Data, count: int, *shape: int) -> Arguments:
    return tuple(data.normal(*shape, dtype=bfloat16) for _ in range(count))


def doubling_scan(a: Tensor, b: Tensor) -> Tensor:
    """h[t] = a[t] * h[t - 1] + b[t] along dimension 1, in log T steps."""
    step = 1
    while step < a.shape[1]:
        b = torch.cat([b[:, :step], b[:, step:] + a[:, step:] * b[:, :-step]], 1)
        a = torch.cat([a[:, :step], a[:, step:] * a[:, :-step]], 1)
        step *= 2
    return b


def _earlier(x: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(x[:, :1]), x[:, :-1]], 1)


def _adjoint_scan(a: Tensor, b: Tensor) -> Tensor:
    """g[t] = a[t + 1] * g[t + 1] + b[t]."""
    return doubling_scan(_earlier(a.flip(1)), b.flip(1)).flip(1)


def _rmsnorm_arguments(data: Data, M: int, N: int) -> Arguments:
    dy, dres, x = _halves(data, 3, M, N)
    return dy, dres, x, data.normal(N, dtype=bfloat16), (x.float().square().mean(1) + 1e-6).rsqrt()


def _rmsnorm_backward(dy: Tensor, dres: Tensor, x: Tensor, w: Tensor, inv: Tensor) -> tuple[Tensor, Tensor]:
    unit, g = x.float() * inv[:, None], dy.float() * w
    dx = (g - unit * (g * unit).mean(1, keepdim=True)) * inv[:, None] + dres
    return dx.to(bfloat16), (dy * unit).sum(0)


def _dyt_arguments(data: Data, M: int, N: int) -> Arguments:
    return *_halves(data, 2, M, N), data.full(0.5), data.normal(N)


def _dyt_backward(dy: Tensor, x: Tensor, alpha: Tensor, gamma: Tensor) -> tuple[Tensor, ...]:
    dy, x = dy.float(), x.float()
    t = torch.tanh(alpha * x)
    g = dy * gamma * (1 - t * t)
    return (g * alpha).to(bfloat16), (g * x).sum(), (dy * t).sum(0), dy.sum(0)


def _cross_entropy_arguments(data: Data, M: int, V: int) -> Arguments:
    return data.normal(M, V, dtype=bfloat16), torch.where(data.arange(M) % 7 == 3, -100, data.integers(V, M))


def _cross_entropy(logits: Tensor, target: Tensor, smooth: float = 0.1, z: float = 1e-4) -> Tensor:
    x, counts, v = logits.float(), target != -100, logits.shape[1]
    lse, share = x.logsumexp(1), counts / counts.sum()
    picked = x.gather(1, target.clamp(min=0)[:, None])[:, 0]
    loss = ((lse - (1 - smooth) * picked - smooth * x.mean(1) + z * lse * lse) * share).sum()
    hit = torch.arange(v, device=x.device) == target[:, None]
    grad = (x - lse[:, None]).exp() * (1 + 2 * z * lse[:, None]) - smooth / v - (1 - smooth) * hit
    logits.copy_(grad * share[:, None])
    return loss


def _mingru_backward(dh: Tensor, k: Tensor, v: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
    z = k.float().sigmoid()
    g = _adjoint_scan(1 - z, dh.float())
    return (g * (v.float() - _earlier(h)) * z * (1 - z)).to(bfloat16), (g * z).to(bfloat16)


def _mamba_arguments(data: Data, B: int, T: int, C: int) -> Arguments:
    step, rate = (data.uniform(B, T, C) * 0.1).bfloat16(), -data.uniform(C, 16) * 8
    return *_halves(data, 2, B, T, C), step, rate, *_halves(data, 2, B, T, 16), data.normal(C)


def _mamba_backward(
    dy: Tensor, x: Tensor, step: Tensor, rate: Tensor, write: Tensor, read: Tensor, skip: Tensor
) -> tuple[Tensor, ...]:
    dy, x, dt, write, read = dy.float(), x.float(), step.float(), write.float()[:, :, None], read.float()[:, :, None]
    a = (dt[..., None] * rate).exp()
    h = doubling_scan(a, (dt * x)[..., None] * write)
    g = _adjoint_scan(a, dy[..., None] * read)
    da, du = g * _earlier(h) * a, (g * write).sum(-1)
    return (
        (du * dt + dy * skip).to(bfloat16),
        (du * x + (da * rate).sum(-1)).to(bfloat16),
        (da * dt[..., None]).sum((0, 1)),
        (g * (dt * x)[..., None]).sum(2),
        (h * dy[..., None]).sum(2),
        (dy * x).sum((0, 1)),
    )


def _conv_arguments(data: Data, B: int, T: int, C: int) -> Arguments:
    return *_halves(data, 2, B, T, C), data.normal(4, C), data.normal(C)


def _conv_backward(dy: Tensor, x: Tensor, w: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    t, padded = x.shape[1], F.pad(x.float(), (0, 0, 3, 0))
    u = sum(padded[:, k : k + t] * w[k] for k in range(4)) + bias
    g = torch.ops.aten.silu_backward(dy.float(), u)
    later = F.pad(g, (0, 0, 0, 3))
    dx = sum(later[:, 3 - k : 3 - k + t] * w[k] for k in range(4))
    return dx.to(bfloat16), torch.stack([(g * padded[:, k : k + t]).sum((0, 1)) for k in range(4)]), g.sum((0, 1))


def _embedding_arguments(data: Data, T: int, V: int, D: int) -> Arguments:
    """The ids follow Zipf's law, as tokens do."""
    return data.normal(T, D, dtype=bfloat16), (V ** data.uniform(T)).long().clamp(1, V) - 1, V


def _embedding_backward(dy: Tensor, ids: Tensor, V: int) -> Tensor:
    return torch.ops.aten.embedding_dense_backward(dy, ids, V, -1, False)


def _ssim_arguments(data: Data, C: int, H: int, W: int) -> Arguments:
    taps = torch.exp(-((data.arange(11) - 5) ** 2) / 4.5)
    return data.uniform(C, H, W), data.uniform(C, H, W), taps / taps.sum()


def _ssim(x: Tensor, y: Tensor, taps: Tensor) -> tuple[Tensor, Tensor]:
    def blur(v: Tensor) -> Tensor:
        v = F.conv2d(v[:, None], taps.view(1, 1, 1, 11), padding=(0, 5))
        return F.conv2d(v, taps.view(1, 1, 11, 1), padding=(5, 0))[:, 0]

    mx, my = blur(x), blur(y)
    a, b = 2 * mx * my + 1e-4, 2 * (blur(x * y) - mx * my) + 9e-4
    c, d = mx * mx + my * my + 1e-4, blur(x * x + y * y) - mx * mx - my * my + 9e-4
    s = a * b / (c * d)
    dm = 2 * my * (b - a) / (c * d) + 2 * mx * s * (1 / d - 1 / c)
    return s.mean(), (blur(dm) - 2 * x * blur(s / d) + y * blur(2 * a / (c * d))) / x.numel()


ADD_RMSNORM_BWD = program("tr_add_rmsnorm_bwd", "add_rmsnorm_bwd", _rmsnorm_arguments, _rmsnorm_backward, 5e-3)
DYT_BWD = program("tr_dyt_bwd", "dyt_bwd", _dyt_arguments, _dyt_backward, 5e-3)
CROSS_ENTROPY_INPLACE = program(
    "tr_cross_entropy_inplace", "cross_entropy", _cross_entropy_arguments, _cross_entropy, 5e-3, written=(0,)
)
MINGRU_BWD = program(
    "tr_mingru_bwd", "mingru_bwd", lambda data, B, T, C: _halves(data, 4, B, T, C), _mingru_backward, 5e-3
)
SELECTIVE_SCAN_BWD = program("tr_selective_scan_bwd", "selective_scan_bwd", _mamba_arguments, _mamba_backward, 5e-3)
CONV_BWD = program("tr_conv_bwd", "conv_bwd", _conv_arguments, _conv_backward, 5e-3)
CONV_BWD_SCATTER = program("tr_conv_bwd_scatter", "conv_bwd", _conv_arguments, _conv_backward, 1e-2)
EMBEDDING_BWD = program("tr_embedding_bwd", "embedding_bwd", _embedding_arguments, _embedding_backward, 1e-2)
# cuDNN may use TF32.
SSIM_LOSS_GRAD = program("tr_ssim_loss_grad", "ssim", _ssim_arguments, _ssim, 2e-2)
