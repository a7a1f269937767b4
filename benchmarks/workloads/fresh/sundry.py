"""Losses, pooling, padding and filters, which the cost model was not fitted to."""

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, float16

from benchmarks.workloads.base import Arguments, Data, ragged_offsets
from benchmarks.workloads.fresh import program

_PADDED_LENGTH, _CODES = 2048, 8192  # the programs' defaults


def _logits(data: Data, T: int, V: int) -> Arguments:
    return data.normal(T, V, dtype=bfloat16), data.integers(V, T)


def _smoothed_loss_grad(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    logs = logits.float().log_softmax(1)
    is_target = torch.arange(logits.shape[1], device=logits.device) == target[:, None]
    loss = -0.9 * logs.gather(1, target[:, None])[:, 0] - 0.1 * logs.mean(1)
    return loss, (logs.exp() - 0.9 * is_target - 0.1 / logits.shape[1]).bfloat16()


def _filters(data: Data, outputs: int, inputs: int) -> Arguments:
    return data.normal(outputs, inputs, 3, 3), data.normal(outputs)


def _weight_standardize(w: Tensor, gain: Tensor) -> Tensor:
    variance, centre = torch.var_mean(w, (1, 2, 3), correction=0, keepdim=True)
    return ((w - centre) * ((variance * w[0].numel()).clamp(min=1e-4).rsqrt() * gain[:, None, None, None])).bfloat16()


def _modulated(data: Data, B: int, T: int, C: int) -> Arguments:
    return *(data.normal(B, T, C, dtype=bfloat16) for _ in "dx"), data.normal(B, C), data.normal(B, C)


def _film_bwd(dy: Tensor, x: Tensor, scale: Tensor, shift: Tensor) -> tuple[Tensor, ...]:
    gain = 1 + scale[:, None]
    dz = torch.ops.aten.silu_backward(dy.float(), torch.addcmul(shift[:, None], x, gain))
    return (dz * gain).bfloat16(), (dz * x).sum(1), dz.sum(1)


def _packed(data: Data, B: int, T: int, D: int) -> Arguments:
    return data.normal(T, D, dtype=bfloat16), ragged_offsets(data, B, T)


def _pad_sequences(x: Tensor, start: Tensor) -> Tensor:
    rows = start[:-1, None] + torch.arange(_PADDED_LENGTH, device=x.device)
    return torch.where((rows < start[1:, None])[..., None], x[rows.clamp(max=len(x) - 1)], 0)


def _assigned(data: Data, N: int, D: int) -> Arguments:
    return data.normal(N, D), data.integers(_CODES, N)


def _cluster_sums(x: Tensor, code: Tensor) -> tuple[Tensor, Tensor]:
    count = x.new_zeros(_CODES).index_add_(0, code, x.new_ones(len(x)))
    return count, x.new_zeros(_CODES, x.shape[1]).index_add_(0, code, x)


def _images(data: Data, B: int, H: int, W: int) -> Arguments:
    return data.uniform(B, H, W), data.normal(5).softmax(0)


def _unsharp_mask(x: Tensor, taps: Tensor) -> Tensor:
    padded, (height, width) = F.pad(x, (2, 2, 2, 2), "replicate"), x.shape[1:]
    across = sum(taps[k] * padded[:, :, k : k + width] for k in range(5))
    blurred = sum(taps[k] * across[:, k : k + height] for k in range(5))
    return (x + 1.5 * (x - blurred)).clamp(0, 1)


def _halves(data: Data, **sizes: int) -> Arguments:
    return (data.normal(*sizes.values(), dtype=float16),)


def _cumulative_softmax(x: Tensor) -> Tensor:
    return x.softmax(1, dtype=torch.float32).cumsum(1).half()


def _haar(x: Tensor) -> Tensor:
    p, q, r, s = (x[:, i::2, j::2].float() for i in (0, 1) for j in (0, 1))
    return (torch.stack([p + q + r + s, p + q - r - s, p - q + r - s, p - q - r + s], 1) / 2).half()


def _frames(data: Data, B: int, C: int, T: int) -> Arguments:
    return data.normal(B, C, T) + 1, data.normal(B, C, T)


def _stats_pool(x: Tensor, score: Tensor) -> tuple[Tensor, Tensor]:
    weight = score.softmax(2)
    centre = (weight * x).sum(2)
    return centre, ((weight * (x - centre[..., None]).square()).sum(2) + 1e-6).sqrt()


def _layers(data: Data, L: int, T: int, D: int) -> Arguments:
    return data.normal(L, T, D, dtype=bfloat16), data.normal(T, L)


def _mix_layers(h: Tensor, score: Tensor) -> Tensor:
    return (score.softmax(1).T[..., None] * h).sum(0).bfloat16()


SMOOTHED_LOSS_GRAD = program("fr_smoothed_loss_grad", "smoothed_loss_grad", _logits, _smoothed_loss_grad, 1e-3)
WEIGHT_STANDARDIZE = program("fr_weight_standardize", "weight_standardize", _filters, _weight_standardize, 1e-3)
FILM_BWD = program("fr_film_bwd", "film_bwd", _modulated, _film_bwd, 1e-3)
PAD_SEQUENCES = program("fr_pad_sequences", "pad_sequences", _packed, _pad_sequences, 0)
CLUSTER_SUMS = program("fr_cluster_sums", "cluster_sums", _assigned, _cluster_sums, 1e-5)
UNSHARP_MASK = program("fr_unsharp_mask", "unsharp_mask", _images, _unsharp_mask, 1e-5)
CUMULATIVE_SOFTMAX = program("fr_cumulative_softmax", "cumulative_softmax", _halves, _cumulative_softmax, 1e-3)
HAAR = program("fr_haar", "haar", _halves, _haar, 0)
STATS_POOL = program("fr_stats_pool", "stats_pool", _frames, _stats_pool, 1e-5)
MIX_LAYERS = program("fr_mix_layers", "mix_layers", _layers, _mix_layers, 1e-3)
