"""Norms and softmaxes, and their backward passes."""

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, int8

from benchmarks.workloads.base import Arguments, Data
from benchmarks.workloads.fresh import program


def _logits(data: Data, B: int, V: int) -> Arguments:
    return (data.normal(B, V, dtype=bfloat16) * 8,)


def _softcap_logprobs(logits: Tensor) -> Tensor:
    return F.log_softmax(30 * torch.tanh(logits.float() / 30), 1).bfloat16()


def _image_and_affine(data: Data, B: int, C: int, H: int, W: int) -> Arguments:
    return data.normal(B, C, H, W, dtype=bfloat16) + 0.5, data.normal(C), data.normal(C)


def _layernorm2d(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    var, mean = torch.var_mean(x.float(), 1, correction=0, keepdim=True)
    return ((x - mean) * (var + 1e-6).rsqrt() * weight[:, None, None] + bias[:, None, None]).bfloat16()


def _groupnorm_arguments(data: Data, **sizes: int) -> Arguments:
    return tuple(each.bfloat16() for each in _image_and_affine(data, **sizes))


def _two_halves(data: Data, **sizes: int) -> Arguments:
    return tuple(data.normal(*sizes.values(), dtype=bfloat16) for _ in range(2))


def _reverse_kl(student: Tensor, teacher: Tensor) -> tuple[Tensor, Tensor]:
    own = F.log_softmax(student, 1, dtype=torch.float32)
    p, gap = own.exp(), own - F.log_softmax(teacher, 1, dtype=torch.float32)
    loss = (p * gap).sum(1)
    return loss, (p * (gap - loss[:, None])).bfloat16()


def _rows_and_affine(data: Data, T: int, N: int) -> Arguments:
    return data.normal(T, N, dtype=bfloat16) + 0.5, data.normal(N), data.normal(N)


def _layernorm_int8(x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    y = F.layer_norm(x.float(), weight.shape, weight, bias)
    scale = y.abs().amax(1) / 127
    return (y / scale[:, None]).round().to(int8), scale


def _adaln_arguments(data: Data, B: int, T: int, N: int) -> Arguments:
    dy, x = _two_halves(data, B=B, T=T, N=N)
    var, mean = torch.var_mean(x.float(), 2, correction=0)
    return dy, x, data.normal(B, N, dtype=bfloat16), mean, (var + 1e-6).rsqrt()


def _adaln_backward(dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor, inv: Tensor) -> tuple[Tensor, ...]:
    unit, g = (x - mean[..., None]) * inv[..., None], dy * (1 + scale.float()[:, None])
    dx = (g - g.mean(2, keepdim=True) - unit * (g * unit).mean(2, keepdim=True)) * inv[..., None]
    return dx.bfloat16(), (dy * unit).sum(1), dy.sum(1, dtype=torch.float32)


def _batchnorm_arguments(data: Data, B: int, C: int, H: int, W: int) -> Arguments:
    x = data.normal(B, C, H, W) + 0.5
    var, mean = torch.var_mean(x, (0, 2, 3), correction=0)
    return data.normal(B, C, H, W), x, data.normal(C), mean, (var + 1e-5).rsqrt()


def _batchnorm_backward(dy: Tensor, x: Tensor, weight: Tensor, mean: Tensor, inv: Tensor) -> tuple[Tensor, ...]:
    return torch.ops.aten.native_batch_norm_backward(dy, x, weight, None, None, mean, inv, True, 1e-5, [True] * 3)


def _two_halves_and_vector(data: Data, **sizes: int) -> Arguments:
    dy, x = _two_halves(data, **sizes)
    return dy, x, data.normal(x.shape[-1])


def _bias_gelu_backward(dy: Tensor, x: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    g = torch.ops.aten.gelu_backward(dy.float(), x + bias)
    return g.bfloat16(), g.sum(0)


def _head_norm_backward(dy: Tensor, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    inv = (x.float().square().mean(2, keepdim=True) + 1e-6).rsqrt()
    unit, g = x * inv, dy * w
    return ((g - unit * (g * unit).mean(2, keepdim=True)) * inv).bfloat16(), (dy * unit).sum((0, 1))


SOFTCAP_LOGPROBS = program("fr_softcap_logprobs", "softcap_logprobs", _logits, _softcap_logprobs, 1e-3)
CHANNEL_SOFTMAX = program(
    "fr_channel_softmax",
    "channel_softmax",
    lambda data, B, C, H, W: (data.normal(B, C, H, W) * 3,),
    lambda x: x.softmax(1),
    1e-5,
)
LAYERNORM2D = program("fr_layernorm2d", "layernorm2d", _image_and_affine, _layernorm2d, 1e-3)
# PyTorch rounds the statistics and the norm's result to bf16.
GROUPNORM_SILU = program(
    "fr_groupnorm_silu", "groupnorm_silu", _groupnorm_arguments, lambda x, w, b: F.silu(F.group_norm(x, 32, w, b)), 1e-2
)
REVERSE_KL = program("fr_reverse_kl", "reverse_kl", _two_halves, _reverse_kl, 1e-3)
LAYERNORM_INT8 = program("fr_layernorm_int8", "layernorm_int8", _rows_and_affine, _layernorm_int8, 1e-3)
ADALN_BWD = program("fr_adaln_bwd", "adaln_bwd", _adaln_arguments, _adaln_backward, 1e-3)
BATCHNORM_BWD = program("fr_batchnorm_bwd", "batchnorm_bwd", _batchnorm_arguments, _batchnorm_backward, 1e-4)
BIAS_GELU_BWD = program("fr_bias_gelu_bwd", "bias_gelu_bwd", _two_halves_and_vector, _bias_gelu_backward, 1e-3)
HEAD_NORM_BWD = program("fr_head_norm_bwd", "head_norm_bwd", _two_halves_and_vector, _head_norm_backward, 1e-3)
