"""Elements that meet their neighbours: windows, exchange within a row, and packed formats."""

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, int32, uint8

from benchmarks.workloads.base import Arguments, Data
from benchmarks.workloads.fresh import program


def _relu_maxpool2d(x: Tensor) -> Tensor:
    return F.max_pool2d(x, 3, 2, 1).relu()


def _depthwise_arguments(data: Data, B: int, H: int, W: int, C: int) -> Arguments:
    return tuple(data.normal(*shape, dtype=bfloat16) for shape in ((B, H, W, C), (5, 5, C), (C,)))


def _depthwise(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    y = F.conv2d(x.permute(0, 3, 1, 2), w.permute(2, 0, 1)[:, None], bias, padding=2, groups=len(bias))
    return y.permute(0, 2, 3, 1)


def _halves(data: Data, **sizes: int) -> Arguments:
    return (data.normal(*sizes.values(), dtype=bfloat16),)


def _prune_2_of_4(w: Tensor) -> Tensor:
    size, place = w.abs().unflatten(1, (-1, 4)), torch.arange(4, device=w.device)
    own, other = size[..., None], size[..., None, :]
    beaten = torch.where(place < place[:, None], other >= own, other > own).sum(-1, dtype=uint8)
    return w.where(beaten.flatten(1) < 2, 0)


def _rope_arguments(data: Data, B: int, T: int, H: int) -> Arguments:
    angle = (data.arange(T)[:, None] * 10000 ** (-data.arange(64) / 64)).repeat_interleave(2, 1)
    return data.normal(B, T, H, 128, dtype=bfloat16), data.normal(128), angle.cos(), angle.sin()


def _norm_rope_pairs(x: Tensor, w: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    v = F.rms_norm(x.float(), w.shape, w, 1e-6)
    turned = torch.stack((-v[..., 1::2], v[..., 0::2]), -1).flatten(3)
    return (v * cos[:, None] + turned * sin[:, None]).bfloat16()


def _awq_arguments(data: Data, K: int, N: int) -> Arguments:
    q, zeros = (data.integers(2**32, rows, N // 8).int() for rows in (K, K // 128))
    return q, zeros, (data.uniform(K // 128, N) * 0.02).half()


def _awq_dequant(q: Tensor, zeros: Tensor, scale: Tensor) -> Tensor:
    shifts = torch.arange(0, 32, 4, device=q.device, dtype=int32).view(2, 4).T.flatten()
    codes, zero = ((words[..., None] >> shifts & 15).flatten(1) for words in (q, zeros))
    return ((codes.unflatten(0, (-1, 128)) - zero[:, None]) * scale[:, None]).flatten(0, 1)


def _kv_int4(x: Tensor) -> tuple[Tensor, ...]:
    low, high = x.float().aminmax(dim=2)
    scale = ((high - low) / 15).clamp(min=1e-4).half()
    code = ((x - low[..., None]) / scale[..., None]).round().clamp(0, 15).to(uint8)
    return code[..., 0::2] | code[..., 1::2] << 4, scale, low.bfloat16()


RELU_MAXPOOL2D = program(
    "fr_relu_maxpool2d", "relu_maxpool2d", lambda data, B, C, H, W: (data.normal(B, C, H, W),), _relu_maxpool2d, 0
)
# PyTorch may round before it adds the bias.
DEPTHWISE_NHWC = program("fr_depthwise_nhwc", "depthwise_nhwc", _depthwise_arguments, _depthwise, 5e-3)
PRUNE_2_OF_4 = program("fr_prune_2_of_4", "prune_2_of_4", _halves, _prune_2_of_4, 0)
NORM_ROPE_PAIRS = program("fr_norm_rope_pairs", "norm_rope_pairs", _rope_arguments, _norm_rope_pairs, 1e-3)
AWQ_DEQUANT = program("fr_awq_dequant", "awq_dequant", _awq_arguments, _awq_dequant, 0)
KV_INT4 = program("fr_kv_int4", "kv_int4", _halves, _kv_int4, 1e-3)
