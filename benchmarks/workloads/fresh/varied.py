"""Losses, quantizers, state updates and more, which the cost model was not fitted to."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, float8_e4m3fn, float16, int8

from benchmarks.workloads.base import Arguments, Data
from benchmarks.workloads.field.training import doubling_scan
from benchmarks.workloads.fresh import program


def _guesses(data: Data, M: int, N: int) -> Arguments:
    return data.normal(M, N), data.normal(M, N)


def _filters(data: Data, B: int, C: int, H: int, W: int) -> Arguments:
    return tuple(data.normal(*shape, dtype=float16) for shape in ((B, C, H, W), (C, 3, 3), (C,)))


def _strided_depthwise(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return F.relu6(F.conv2d(x, w[:, None], bias, stride=2, padding=1, groups=len(bias)))


def _advantages(data: Data, B: int, T: int) -> Arguments:
    return data.normal(B, T) + 1, data.uniform(B, T) < 0.8


def _whiten(x: Tensor, counts: Tensor) -> Tensor:
    count = counts.sum(1, keepdim=True)
    centred = (x - (x * counts).sum(1, keepdim=True) / count) * counts
    return centred * (centred.square().sum(1, keepdim=True) / count + 1e-8).rsqrt()


def _projections(data: Data, T: int, N: int) -> Arguments:
    return (data.normal(T, 2 * N, dtype=bfloat16),)


def _geglu_int8(x: Tensor) -> tuple[Tensor, Tensor]:
    gate, up = x.float().chunk(2, 1)
    y = F.gelu(gate, approximate="tanh") * up
    scale = y.abs().amax(1) / 127
    return (y / scale[:, None]).round().to(int8), scale


def _samples(data: Data, T: int, V: int) -> Arguments:
    return data.normal(T, V, dtype=bfloat16), data.integers(V, T)


def _token_rank(logits: Tensor, token: Tensor) -> tuple[Tensor, Tensor]:
    own = logits.gather(1, token[:, None])
    return own[:, 0] - logits.float().logsumexp(1), (logits >= own).sum(1)


def _states(data: Data, B: int, H: int, D: int) -> Arguments:
    return *(data.normal(B, H, D, dtype=bfloat16) for _ in "qkv"), data.uniform(H), data.normal(B, H, D, D)


def _lightning_step(q: Tensor, k: Tensor, v: Tensor, rate: Tensor, state: Tensor) -> Tensor:
    state.mul_((-rate).exp()[:, None, None]).addcmul_(k.float()[..., None], v.float()[:, :, None])
    return (q.float()[..., None] * state).sum(2).bfloat16()


def _activations(data: Data, B: int, C: int, H: int, W: int) -> Arguments:
    return *(data.normal(B, C, H, W, dtype=bfloat16) for _ in "dx"), data.uniform(C)


def _prelu_bwd(dy: Tensor, x: Tensor, slope: Tensor) -> tuple[Tensor, Tensor]:
    return torch.where(x > 0, dy, dy * slope[:, None, None]).bfloat16(), (dy.float() * x.clamp(max=0)).sum((0, 2, 3))


def _signals(data: Data, B: int, C: int, T: int) -> Arguments:
    return data.normal(B, C, T), data.uniform(C)


def _two_way_smoothing(x: Tensor, keep: Tensor) -> Tensor:
    fresh = (1 - keep) * x.mT
    factors = keep.expand_as(fresh)
    return (doubling_scan(factors, fresh) + doubling_scan(factors, fresh.flip(1)).flip(1)).mT


def _clips(data: Data, B: int, T: int, C: int, H: int, W: int) -> Arguments:
    return (data.normal(B, T, C, H, W, dtype=float16),)


def _temporal_shift(x: Tensor) -> Tensor:
    eighth, quarter = x.shape[2] // 8, x.shape[2] // 4
    y = torch.zeros_like(x)
    y[:, :-1, :eighth] = x[:, 1:, :eighth]
    y[:, 1:, eighth:quarter] = x[:, :-1, eighth:quarter]
    y[:, :, quarter:] = x[:, :, quarter:]
    return y


def _keys(data: Data, T: int, H: int, D: int) -> Arguments:
    cache = data.full(0, 2 * T, H, D, dtype=int8).view(float8_e4m3fn)
    return data.normal(T, H, D, dtype=bfloat16), data.permutation(2 * T)[:T], cache, data.full(0, 2 * T, H)


def _fp8_cache_write(key: Tensor, slot: Tensor, cache: Tensor, scale: Tensor) -> None:
    scale[slot] = step = key.abs().amax(2).float() / 448
    cache.view(int8)[slot] = (key / step[..., None]).to(float8_e4m3fn).view(int8)


def _written_bytes(key: Tensor, slot: Tensor, _cache: Tensor, scale: Tensor) -> int:
    return key.nbytes + slot.nbytes + key.numel() + len(slot) * scale[0].nbytes


HUBER_LOSS = program("fr_huber_loss", "huber_loss", _guesses, F.huber_loss, 1e-4)
STRIDED_DEPTHWISE = program("fr_strided_depthwise", "strided_depthwise", _filters, _strided_depthwise, 1e-3)
WHITEN = program("fr_whiten", "whiten", _advantages, _whiten, 1e-5)
GEGLU_INT8 = program("fr_geglu_int8", "geglu_int8", _projections, _geglu_int8, 1e-3)
TOKEN_RANK = program("fr_token_rank", "token_rank", _samples, _token_rank, 1e-5)
LIGHTNING_STEP = replace(program("fr_lightning_step", "lightning_step", _states, _lightning_step, 1e-3), written=(4,))
PRELU_BWD = program("fr_prelu_bwd", "prelu_bwd", _activations, _prelu_bwd, 1e-3)
TWO_WAY_SMOOTHING = program("fr_two_way_smoothing", "two_way_smoothing", _signals, _two_way_smoothing, 1e-5)
TEMPORAL_SHIFT = program("fr_temporal_shift", "temporal_shift", _clips, _temporal_shift, 0)
FP8_CACHE_WRITE = replace(
    program("fr_fp8_cache_write", "fp8_cache_write", _keys, _fp8_cache_write, 1e-2),
    written=(2, 3),
    traffic=_written_bytes,
)
