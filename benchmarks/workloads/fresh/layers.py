"""Layers and losses of several kinds."""

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, float16, int8, int32

from benchmarks.workloads.base import Arguments, Data, ragged_offsets
from benchmarks.workloads.fresh import program


def _head_l2norm(qk: Tensor) -> tuple[Tensor, Tensor]:
    wide = qk.float()
    q, k = (wide * (wide.square().sum(3, keepdim=True) + 1e-6).rsqrt()).unbind(1)
    return (q * q.shape[2] ** -0.5).bfloat16(), k.bfloat16()


def _swiglu_arguments(data: Data, M: int, N: int) -> Arguments:
    return data.normal(M, 2 * N, dtype=bfloat16) * 3, data.normal(M, N, dtype=bfloat16)


def _swiglu_bwd(x: Tensor, dy: Tensor) -> Tensor:
    gate, value = x[:, 0::2].float().clamp(max=7), x[:, 1::2].float()
    s = gate.sigmoid()
    d_gate = torch.where(gate < 7, dy * value * s * (1 + gate * (1 - s)), 0)
    return torch.stack((d_gate, dy * gate * s), 2).flatten(1).bfloat16()


def _focal_arguments(data: Data, B: int, A: int, C: int) -> Arguments:
    return data.normal(B, A, C), data.integers(C + 1, B, A)


def _focal_loss(x: Tensor, label: Tensor) -> Tensor:
    z = torch.where(label[..., None] == torch.arange(x.shape[2], device=x.device), -x, x)
    return (z.sigmoid().square() * F.softplus(z)).sum((1, 2))


def _entropy_arguments(data: Data, T: int, V: int) -> Arguments:
    return data.normal(T, V, dtype=bfloat16), data.integers(V, T)


def _token_entropy(x: Tensor, token: Tensor) -> tuple[Tensor, Tensor]:
    logprobs = x.float().log_softmax(1)
    return logprobs.gather(1, token[:, None])[:, 0], -(logprobs.exp() * logprobs).sum(1)


def _adain_arguments(data: Data, B: int, C: int, H: int, W: int) -> Arguments:
    return data.normal(B, C, H, W, dtype=float16), data.normal(B, 2, C)


def _adain(x: Tensor, style: Tensor) -> Tensor:
    scale, shift = style[..., None, None].unbind(1)
    return (F.instance_norm(x.float()) * scale + shift).half()


def _blur_pool(x: Tensor) -> Tensor:
    padded, (height, width) = F.pad(x, (1, 1, 1, 1), "replicate"), x.shape[2:]
    taps = ((p, q, (2 - abs(p - 1)) * (2 - abs(q - 1)) / 16) for p in range(3) for q in range(3))
    first, *others = (padded[..., p : p + height : 2, q : q + width : 2] * weight for p, q, weight in taps)
    return sum(others, first)


def _returns(reward: Tensor, done: Tensor) -> Tensor:
    """A doubling scan."""
    factor, value, step = torch.where(done, 0, 0.99), reward, 1
    while step < len(value):
        value = value + factor * F.pad(value[step:], (0, 0, 0, step))
        factor, step = factor * F.pad(factor[step:], (0, 0, 0, step)), 2 * step
    return value


def _segment_arguments(data: Data, N: int, D: int, G: int) -> Arguments:
    return data.normal(N, D, dtype=bfloat16), ragged_offsets(data, G, N)


def _segment_max(x: Tensor, start: Tensor) -> Tensor:
    return torch.segment_reduce(x, "max", offsets=start, unsafe=True)


def _page_arguments(data: Data, N: int, S: int, H: int, D: int) -> Arguments:
    cache = data.integers(127, N, S, H, D, dtype=int8)
    return cache, data.uniform(N, S, H), data.permutation(N).to(int32)


def _page_dequant(cache: Tensor, scale: Tensor, page: Tensor) -> Tensor:
    return (cache[page] * scale[page][..., None]).bfloat16()


def _calibrate(x: Tensor) -> tuple[Tensor, ...]:
    return x.amin((0, 1)).float(), x.amax((0, 1)).float(), x.float().square().mean((0, 1)), x.abs().amax(2).float()


HEAD_L2NORM = program(
    "fr_head_l2norm",
    "head_l2norm",
    lambda data, T, H, D: (data.normal(T, 2, H, D, dtype=bfloat16),),
    _head_l2norm,
    1e-3,
)
SWIGLU_BWD = program("fr_swiglu_bwd", "swiglu_bwd", _swiglu_arguments, _swiglu_bwd, 1e-3)
FOCAL_LOSS = program("fr_focal_loss", "focal_loss", _focal_arguments, _focal_loss, 1e-5)
TOKEN_ENTROPY = program("fr_token_entropy", "token_entropy", _entropy_arguments, _token_entropy, 1e-5)
ADAIN = program("fr_adain", "adain", _adain_arguments, _adain, 1e-3)
BLUR_POOL = program("fr_blur_pool", "blur_pool", lambda data, B, C, H, W: (data.normal(B, C, H, W),), _blur_pool, 1e-6)
RETURNS = program(
    "fr_returns", "returns", lambda data, T, E: (data.normal(T, E), data.uniform(T, E) < 0.01), _returns, 1e-5
)
SEGMENT_MAX = program("fr_segment_max", "segment_max", _segment_arguments, _segment_max, 0)
PAGE_DEQUANT = program("fr_page_dequant", "page_dequant", _page_arguments, _page_dequant, 0)
CALIBRATE = program(
    "fr_calibrate", "calibrate", lambda data, B, T, C: (data.normal(B, T, C, dtype=bfloat16),), _calibrate, 1e-5
)
