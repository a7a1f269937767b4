"""Norms, softmax, quantization and other reductions."""

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, float8_e4m3fn

from benchmarks.workloads.base import Arguments, Data, Workload
from benchmarks.workloads.pointwise import FP8_MAX, rotary_table, rotated

EPS = 1e-6
IGNORED = -100
GROUP = 128


def _rows(data: Data, M: int, N: int, dtype: torch.dtype = bfloat16) -> Arguments:
    """Their mean is not 0, so that a padded lane shows."""
    return (data.normal(M, N, dtype=dtype).add_(0.5),)


def _rows_and_weight(data: Data, M: int, N: int, dtype: torch.dtype = bfloat16) -> Arguments:
    return *_rows(data, M, N, dtype), data.normal(N, dtype=dtype)


def _two_rows_and_weight(data: Data, M: int, N: int, dtype: torch.dtype = bfloat16) -> Arguments:
    return *_rows(data, M, N, dtype), *_rows_and_weight(data, M, N, dtype)


def _rmsnorm(x: Tensor, w: Tensor) -> Tensor:
    return F.rms_norm(x, w.shape, w, EPS)


def _add_rmsnorm(x: Tensor, residual: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return _rmsnorm(total, w), total


def _add_rmsnorm_inplace(x: Tensor, residual: Tensor, w: Tensor) -> None:
    x.copy_(_rmsnorm(residual.add_(x), w))


def _quantized(v: Tensor) -> tuple[Tensor, Tensor]:
    scale = v.abs().amax(-1, keepdim=True).clamp(min=1e-10) / FP8_MAX
    return (v / scale).to(float8_e4m3fn), scale.squeeze(-1)


def _silu_mul_quant(x: Tensor, G: int = GROUP) -> tuple[Tensor, Tensor]:
    gate, up = x.float().chunk(2, 1)
    q, scale = _quantized((F.silu(gate) * up).unflatten(1, (-1, G)))
    return q.flatten(1), scale


def _block_fp8(w: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = w.shape
    padded = F.pad(w, (0, -columns % GROUP, 0, -rows % GROUP)) if rows % GROUP or columns % GROUP else w
    blocks = padded.unflatten(1, (-1, GROUP)).unflatten(0, (-1, GROUP))
    fraction, exponent = torch.frexp(blocks.abs().amax((1, 3)).float().clamp(min=1e-10))
    scale = torch.exp2((exponent - 9 + (fraction > FP8_MAX / 2**9)).float())
    return (blocks / scale[:, None, :, None]).to(float8_e4m3fn).view(padded.shape)[:rows, :columns], scale


def _qk_norm_arguments(data: Data, T: int, D: int = 128) -> Arguments:
    weights = data.normal(D, dtype=bfloat16), data.normal(D, dtype=bfloat16)
    return data.normal(T, 48, D, dtype=bfloat16), *weights, *rotary_table(data, T, D, bfloat16)


def _qk_norm_rope(qkv: Tensor, q_weight: Tensor, k_weight: Tensor, pos: Tensor, cache: Tensor) -> None:
    row = cache[pos]
    for part, weight in ((qkv[:, :32], q_weight), (qkv[:, 32:40], k_weight)):
        part.copy_(rotated(_rmsnorm(part.float(), weight.float()), row))


def _logits_and_targets(data: Data, M: int, V: int) -> Arguments:
    return *_rows(data, M, V), data.integers(V, M).masked_fill(data.uniform(M) < 0.1, IGNORED)


def _cross_entropy_grad(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    logs = logits.log_softmax(1, dtype=torch.float32)
    hit = torch.arange(logits.shape[1], device=logits.device) == target[:, None]
    grad = torch.where(target[:, None] != IGNORED, logs.exp() - hit.float(), 0)
    return F.nll_loss(logs, target, reduction="none"), grad.to(logits.dtype)


def _layer_norm_backward(dy: Tensor, x: Tensor, w: Tensor) -> tuple[Tensor, ...]:
    """What autograd calls, after the statistics. The CPU's version would sum bf16 gradients in bf16."""
    dtype = x.dtype
    if not x.is_cuda:
        dy, x, w = dy.float(), x.float(), w.float()
    _, centre, inv = torch.native_layer_norm(x, w.shape, None, None, 1e-5)
    gradients = torch.ops.aten.native_layer_norm_backward(dy, x, w.shape, centre, inv, w, w, [True] * 3)
    return tuple(gradient.to(dtype) for gradient in gradients)


RMSNORM = Workload("examples/norms/rows.k", "rmsnorm", _rows_and_weight, _rmsnorm)
SOFTMAX = Workload("examples/norms/rows.k", "softmax", _rows, lambda x: x.softmax(1))
GREEDY = Workload("examples/norms/rows.k", "greedy", _rows, lambda logits: logits.argmax(1))
ADD_RMSNORM = Workload("examples/norms/add_rmsnorm.k", "add_rmsnorm", _two_rows_and_weight, _add_rmsnorm)
ADD_RMSNORM_INPLACE = Workload(
    "examples/norms/add_rmsnorm.k", "add_rmsnorm_inplace", _two_rows_and_weight, _add_rmsnorm_inplace, written=(0, 1)
)
RMSNORM_FP8 = Workload(
    "examples/quantization/rmsnorm_fp8.k",
    "rmsnorm_fp8",
    _rows_and_weight,
    lambda x, w: _quantized(_rmsnorm(x.float(), w.float())),
)
SILU_MUL_QUANT = Workload(
    "examples/quantization/silu_mul_quant.k",
    "silu_mul_quant",
    lambda data, M, N: _rows(data, M, 2 * N),
    _silu_mul_quant,
)
BLOCK_FP8 = Workload("examples/quantization/block_fp8.k", "block_fp8", _rows, _block_fp8, tolerance=0)
QK_NORM_ROPE = Workload(
    "examples/attention/qk_norm_rope.k",
    "qk_norm_rope",
    _qk_norm_arguments,
    _qk_norm_rope,
    written=(0,),
    traffic=lambda qkv, *rest: 2 * qkv[:, :40].nbytes + sum(each.nbytes for each in rest),
)
CROSS_ENTROPY = Workload(
    "examples/training/cross_entropy.k",
    "cross_entropy",
    _logits_and_targets,
    lambda logits, target: F.nll_loss(logits.log_softmax(1, dtype=torch.float32), target),
)
CROSS_ENTROPY_GRAD = Workload(
    "examples/training/cross_entropy.k", "cross_entropy_grad", _logits_and_targets, _cross_entropy_grad
)
LAYER_NORM_BACKWARD = Workload(
    "examples/norms/layer_norm_backward.k", "layer_norm_backward", _two_rows_and_weight, _layer_norm_backward
)
COLUMN_MEAN = Workload("benchmarks/variations.k", "column_mean", _rows, lambda x: x.mean(0, dtype=torch.float32))
LOG_SOFTMAX = Workload("benchmarks/variations.k", "log_softmax", _rows, lambda x: x.log_softmax(1))
LAYER_NORM = Workload(
    "benchmarks/variations.k",
    "layer_norm",
    lambda data, M, N: (*_rows_and_weight(data, M, N), data.normal(N, dtype=bfloat16)),
    lambda x, w, b: F.layer_norm(x, w.shape, w, b),
)
