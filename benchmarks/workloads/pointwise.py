"""Casts, transposes, rotary embeddings and other work without a long reduction."""

import torch
from torch import Tensor, bfloat16, float8_e4m3fn, float16, float32

from benchmarks.workloads.base import Arguments, Data, Workload

POSITIONS = 8192
PAGE = 16
FP8_MAX = 448.0


def rotated(x: Tensor, row: Tensor, neox: bool = True) -> Tensor:
    """x [T, H, D] in f32, turned by each token's row of cosines and sines."""
    c, s = row.float()[:, None].chunk(2, -1)
    a, b = x.float().chunk(2, -1) if neox else (x[..., ::2].float(), x[..., 1::2].float())
    pair = a * c - b * s, b * c + a * s
    return torch.cat(pair, -1) if neox else torch.stack(pair, -1).flatten(-2)


def rotary_table(data: Data, T: int, width: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Positions, and the cache that they pick rows of."""
    angles = data.uniform(min(POSITIONS, T + 1), width // 2) * 2 * torch.pi
    return data.integers(len(angles), T), torch.cat([angles.cos(), angles.sin()], 1).to(dtype)


def _rope_arguments(data: Data, T: int, H: int = 32, D: int = 128, dtype: torch.dtype = bfloat16) -> Arguments:
    qkv = data.normal(T, H + 2 * (H // 4), D, dtype=dtype)
    return qkv[:, :H], *rotary_table(data, T, D, dtype)


def _rope(x: Tensor, pos: Tensor, cache: Tensor) -> Tensor:
    return rotated(x, cache[pos]).to(x.dtype)


def _rope_inplace(x: Tensor, pos: Tensor, cache: Tensor) -> None:
    x.copy_(rotated(x, cache[pos]))


def _rope_qk_arguments(data: Data, T: int, HQ: int = 32, HK: int = 8, D: int = 128, ROT: int = 128) -> Arguments:
    q, k, _ = data.normal(T, HQ + 2 * HK, D, dtype=bfloat16).split([HQ, HK, HK], 1)
    return q, k, *rotary_table(data, T, ROT, bfloat16)


def _rope_qk(q: Tensor, k: Tensor, pos: Tensor, cache: Tensor, NEOX: bool = True) -> None:
    row = cache[pos]
    for part in (q[..., : cache.shape[1]], k[..., : cache.shape[1]]):
        part.copy_(rotated(part, row, NEOX))


def _rope_qk_traffic(q: Tensor, k: Tensor, pos: Tensor, cache: Tensor) -> int:
    return 2 * (q.nbytes + k.nbytes) * cache.shape[1] // q.shape[2] + pos.nbytes + cache.nbytes


def _kv_write_arguments(data: Data, T: int, H: int = 8, D: int = 128) -> Arguments:
    k, pages = data.normal(T, H, D, dtype=bfloat16), T // PAGE * 2 + 1
    cache = data.integers(100, pages, PAGE, H, D, dtype=torch.uint8).view(float8_e4m3fn)
    return k, data.permutation(pages * PAGE)[:T], k.new_tensor(0.01, dtype=float32), cache


def _kv_write(k: Tensor, slot: Tensor, scale: Tensor, cache: Tensor) -> None:
    """Without the kernel's test for padding, which would cost PyTorch a synchronisation."""
    values = (k.float() / scale).clamp(-FP8_MAX, FP8_MAX).to(cache.dtype)
    cache.flatten(0, 1)[slot] = values


def _merge_arguments(data: Data, T: int, H: int = 32, D: int = 128) -> Arguments:
    a, b = data.normal(T, H, D, dtype=bfloat16), data.normal(T, H, D, dtype=bfloat16)
    a_lse, b_lse = ((5 * data.normal(T, H)).masked_fill(data.uniform(T, H) < 0.2, -torch.inf) for _ in range(2))
    return a, a_lse, b, b_lse


def _merge(a: Tensor, a_lse: Tensor, b: Tensor, b_lse: Tensor) -> tuple[Tensor, Tensor]:
    lse = torch.logaddexp(a_lse, b_lse)
    a_share, b_share = ((each - lse).exp().nan_to_num(0)[..., None] for each in (a_lse, b_lse))
    return (a * a_share + b * b_share).to(a.dtype), lse


def _vector(data: Data, N: int, dtype: torch.dtype = float32) -> Arguments:
    return (data.normal(N, dtype=dtype),)


def matrix(data: Data, M: int, N: int, dtype: torch.dtype = float32) -> Arguments:
    return (data.normal(M, N, dtype=dtype),)


def _transpose(x: Tensor, Out: torch.dtype = float16) -> Tensor:
    return x.new_empty(x.T.shape, dtype=Out).copy_(x.T)


def _int4_arguments(data: Data, M: int, N: int) -> Arguments:
    return data.integers(2**32, M, N).to(torch.int32), data.normal(M, N // 16, dtype=torch.float16)


def _dequantize_int4(q: Tensor, scale: Tensor) -> Tensor:
    nibbles = q[..., None] >> torch.arange(0, 32, 4, dtype=torch.int32, device=q.device) & 15
    return ((nibbles - 8).view(*scale.shape, 128) * scale[..., None].float()).flatten(1).to(scale.dtype)


ROPE = Workload("examples/attention/rope.k", "rope", _rope_arguments, _rope, tolerance=0)
ROPE_INPLACE = Workload(
    "examples/attention/rope_inplace.k", "rope_inplace", _rope_arguments, _rope_inplace, written=(0,), tolerance=0
)
ROPE_QK = Workload(
    "examples/attention/rope_qk.k",
    "rope_qk",
    _rope_qk_arguments,
    _rope_qk,
    written=(0, 1),
    tolerance=0,
    traffic=_rope_qk_traffic,
)
KV_WRITE = Workload(
    "examples/attention/kv_write.k",
    "kv_write",
    _kv_write_arguments,
    _kv_write,
    written=(3,),
    tolerance=0,
    traffic=lambda k, slot, *_: k.nbytes + k.numel() + slot.nbytes,
)
# PyTorch's shares carry the rounding of an lse as large as 25.
MERGE_ATTENTION = Workload(
    "examples/attention/merge_attention.k", "merge_attention", _merge_arguments, _merge, tolerance=5e-5
)
CAST = Workload("examples/quantization/cast.k", "cast", _vector, lambda x, Out: x.to(Out), tolerance=0)
DEQUANTIZE_INT4 = Workload(
    "examples/quantization/dequantize_int4.k", "dequantize_int4", _int4_arguments, _dequantize_int4, tolerance=0
)
TRANSPOSE = Workload("examples/images/transpose.k", "transpose", matrix, _transpose, tolerance=0)
TRANSPOSE_SCALED = Workload(
    "benchmarks/variations.k",
    "transpose_scaled",
    lambda data, M, N: (data.normal(M, N, dtype=bfloat16), data.normal(M)),
    lambda x, scale: _transpose(x * scale[:, None], x.dtype),
    tolerance=0,
)
