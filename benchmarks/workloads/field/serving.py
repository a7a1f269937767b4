"""The kernels around the matrix products of a language model's server."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, bfloat16, float8_e4m3fn, float32, int32, int64, uint8

from benchmarks.workloads.base import Arguments, Data, ragged_offsets
from benchmarks.workloads.field import program


def _iota(count: int, like: Tensor, dtype: torch.dtype = int64) -> Tensor:
    return torch.arange(count, device=like.device, dtype=dtype)


def _topk_softmax(logits: Tensor) -> tuple[Tensor, Tensor]:
    top, expert = logits.topk(8, -1)
    return top.softmax(-1), expert.int()


def _choices(data: Data, N: int) -> Arguments:
    return (data.integers(128, N, dtype=int32),)


def _moe_align(choice: Tensor, X: int = 128, BLOCK: int = 64) -> tuple[Tensor, ...]:
    n = len(choice)
    room = n + X * (BLOCK - 1)
    key, at = choice.sort(stable=True)
    edges = torch.searchsorted(key, _iota(X + 1, choice, int32))
    blocks = (edges.diff() + BLOCK - 1) // BLOCK
    end = blocks.cumsum(0)
    place = ((end - blocks) * BLOCK - edges[:-1])[key.long()] + _iota(n, choice)
    order = torch.full((room,), n, dtype=int32, device=choice.device).scatter(0, place, at.int())
    owner = torch.searchsorted(end, _iota((room + BLOCK - 1) // BLOCK, choice), right=True)
    return order, torch.where(owner < X, owner, -1).int(), (end[-1] * BLOCK).int()


def _min_p_arguments(data: Data, B: int, V: int) -> Arguments:
    """Quantized, so that no logit lies within a rounding of the cut."""
    return (data.normal(B, V) * 24).round() / 8, data.full(1.0, B), data.full(0.05, B)


def _min_p(logits: Tensor, temperature: Tensor, p: Tensor) -> None:
    z = logits / temperature[:, None]
    logits.copy_(z.masked_fill(z < z.amax(-1, keepdim=True) + p.log()[:, None], -torch.inf))


def _gumbel_arguments(data: Data, B: int, V: int) -> Arguments:
    temperature = (data.arange(B) + 1) % 4 * 0.4
    return data.normal(B, V) * 3, temperature, data.integers(2**30, B, dtype=int32), data.integers(4096, B, dtype=int32)


def _shr(h: Tensor, n: int) -> Tensor:
    return (h >> n) & ((1 << (32 - n)) - 1)


def _mix(a: Tensor) -> Tensor:
    b = (a ^ _shr(a, 16)) * 0x7FEB352D
    c = (b ^ _shr(b, 15)) * 0x2C1B3C6D
    return c ^ _shr(c, 16)


def _gumbel(logits: Tensor, temperature: Tensor, seed: Tensor, pos: Tensor) -> Tensor:
    heat = temperature[:, None]
    u = (
        _shr(_mix(_mix(seed + _mix(pos))[:, None] ^ _mix(_iota(logits.shape[1], logits, int32))), 9).float() + 0.5
    ) / 8388608
    return torch.where(heat == 0, logits, logits / heat - (-u.log()).log()).argmax(-1)


def _top_k_arguments(data: Data, B: int, V: int) -> Arguments:
    return (data.normal(B, V) * 3).bfloat16(), data.integers(64, B, dtype=int32) + 1


def _top_k_mask(logits: Tensor, k: Tensor) -> Tensor:
    cut = logits.topk(64, -1).values.gather(1, k.long()[:, None] - 1)
    return logits.masked_fill(logits < cut, -torch.inf)


def _nvfp4_arguments(data: Data, M: int, N: int) -> Arguments:
    return data.normal(M, N, dtype=bfloat16), data.full(417.3)


def _swizzle(scale: Tensor) -> Tensor:
    M, G = scale.shape
    return F.pad(scale, (0, 0, 0, -M % 128)).view(-1, 4, 32, G // 4, 4).permute(0, 3, 2, 1, 4).contiguous()


def _nvfp4(x: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
    v = x.float().unflatten(1, (-1, 16))
    scale = (v.abs().amax(-1) * gain / 6).clamp(max=448).to(float8_e4m3fn)
    s = scale.float()
    v = (v * torch.where(s == 0, 0, gain / s)[..., None]).flatten(1)
    a = v.abs()
    code = (
        (a > 0.25).to(uint8)
        + (a >= 0.75)
        + (a > 1.25)
        + (a >= 1.75)
        + (a > 2.5)
        + (a >= 3.5)
        + (a > 5)
        + 8 * (v < 0).to(uint8)
    )
    return code[:, 0::2] | code[:, 1::2] << 4, _swizzle(scale.view(uint8)).view(float8_e4m3fn)


def _mxfp4_arguments(data: Data, M: int, N: int) -> Arguments:
    return data.integers(256, M, N, dtype=uint8), data.integers(12, M, N // 16, dtype=uint8) + 118


def _mxfp4_dequant(q: Tensor, power: Tensor) -> Tensor:
    code = torch.stack((q & 15, q >> 4), -1).view(len(q), -1, 32)
    c = (code & 7).float()
    size = torch.where(c < 4, c * 0.5, torch.where(c == 7, 6, c - 2))
    return (torch.where(code >= 8, -size, size) * (power.int() << 23).view(float32)[..., None]).flatten(1).to(bfloat16)


def _hadamard(x: Tensor) -> Tensor:
    i = _iota(128, x, int32)
    both = i[:, None] & i
    both = both ^ both >> 4
    both = both ^ both >> 2
    both = both ^ both >> 1
    return x @ ((1 - 2 * (both & 1)) * 128**-0.5).to(bfloat16)


def _gather_arguments(data: Data, B: int, T: int, D: int) -> Arguments:
    start = ragged_offsets(data, B, T)
    width = (int(start.diff().max()) + 63) // 64
    cache, table = data.normal(B * width, 64, D).to(float8_e4m3fn), data.permutation(B * width).int().view(B, width)
    return cache, table, start, data.full(0.5), data.full(0, T, D, dtype=bfloat16)


def _gather_cache(cache: Tensor, table: Tensor, start: Tensor, scale: Tensor, flat: Tensor) -> None:
    t = _iota(len(flat), flat, int32)
    b = torch.searchsorted(start, t, right=True) - 1
    i = t - start[b]
    flat.copy_(cache.view(uint8)[table[b, i // 64], i % 64].view(float8_e4m3fn).float() * scale)


def _gather_traffic(cache: Tensor, table: Tensor, start: Tensor, scale: Tensor, flat: Tensor) -> int:
    return flat.numel() * (cache.itemsize + flat.itemsize)


def _paged_arguments(data: Data, B: int, H: int, HK: int, W: int) -> Arguments:
    keys, values = (data.normal(B * W, 16, HK, 128, dtype=bfloat16) for _ in range(2))
    table, length = data.permutation(B * W).view(B, W), W * 8 + (data.arange(B) * 397 + 3) % (W * 8)
    return data.normal(B, H, 128, dtype=bfloat16), keys, values, table.int(), length.int()


def _paged_attention(q: Tensor, keys: Tensor, values: Tensor, table: Tensor, length: Tensor) -> Tensor:
    k, v = (c[table].flatten(1, 2).transpose(1, 2) for c in (keys, values))
    live = (_iota(k.shape[2], q) < length[:, None])[:, None, None]
    return F.scaled_dot_product_attention(q.unflatten(1, (k.shape[1], -1)), k, v, attn_mask=live).flatten(1, 2)


def _paged_traffic(q: Tensor, keys: Tensor, values: Tensor, table: Tensor, length: Tensor) -> int:
    return int(length.sum()) * (keys[0, 0].nbytes + values[0, 0].nbytes)


def _gemv_arguments(data: Data, N: int, K: int) -> Arguments:
    words = data.integers(2**32, N, K // 8).int()
    return data.normal(K, dtype=bfloat16), words, (data.normal(N, K // 128) * 0.02).bfloat16()


def _gemv_int4(x: Tensor, w: Tensor, scale: Tensor) -> Tensor:
    codes = ((w[..., None] >> _iota(8, x, int32) * 4) & 15) - 8
    return (codes.view(len(w), -1, 128) * scale.float()[..., None] * x.float().view(-1, 128)).sum((1, 2)).to(bfloat16)


def _sinkhorn(x: Tensor) -> Tensor:
    y = x.softmax(-1) + 1e-6
    y = y / (y.sum(-2, keepdim=True) + 1e-6)
    for _ in range(19):
        y = y / (y.sum(-1, keepdim=True) + 1e-6)
        y = y / (y.sum(-2, keepdim=True) + 1e-6)
    return y


def _gated_arguments(data: Data, T: int, N: int) -> Arguments:
    return data.normal(T, N, dtype=bfloat16), data.normal(T, N, dtype=bfloat16), data.normal(N, dtype=bfloat16)


def _gated_rmsnorm(x: Tensor, z: Tensor, w: Tensor) -> Tensor:
    v = (x.float() * F.silu(z.float())).unflatten(1, (8, -1))
    return ((v * (v.square().mean(-1, keepdim=True) + 1e-5).rsqrt()).flatten(1) * w).to(bfloat16)


def _gdn_arguments(data: Data, B: int, HK: int = 16, H: int = 32, DK: int = 128, DV: int = 128) -> Arguments:
    q, k, v = (data.normal(B, *shape, dtype=bfloat16) for shape in ((HK, DK), (HK, DK), (H, DV)))
    slot = data.permutation(2 * B)[:B].int()
    return q, k, v, -data.uniform(B, H), data.uniform(B, H), slot, data.normal(2 * B, H, DV, DK)


def _gdn_decode(
    q: Tensor, k: Tensor, v: Tensor, gate: Tensor, beta: Tensor, slot: Tensor, state: Tensor
) -> Tensor:  # spared the test for padding
    def unit(x: Tensor) -> Tensor:
        x = x.float()
        return (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()).repeat_interleave(v.shape[1] // x.shape[1], 1)[
            :, :, None
        ]

    q, k = unit(q) * q.shape[-1] ** -0.5, unit(k)
    h = state[slot] * gate.exp()[..., None, None]
    h = h + (beta[..., None] * (v - (h * k).sum(-1)))[..., None] * k
    state[slot] = h
    return (h * q).sum(-1).to(bfloat16)


def _gdn_traffic(*arguments: Tensor) -> int:
    *_, slot, state = arguments
    return 2 * len(slot) * state[0].nbytes


# Several work around what rewritten.py says directly. Without a top-k, every expert counts those that beat it.
TOPK_SOFTMAX = program("sv_topk_softmax", "topk_softmax", lambda data, T, X: (data.normal(T, X),), _topk_softmax, 1e-4)
# Without a sort, there is one scan for each expert.
MOE_ALIGN = program("sv_moe_align", "moe_align", _choices, _moe_align, 0)
MIN_P = program("sv_min_p", "min_p", _min_p_arguments, _min_p, 1e-4, written=(0,), traffic=lambda x, *_: 2 * x.nbytes)
# Without random numbers and u32, the hash is written out, and each logical shift needs a mask.
GUMBEL = program("sv_gumbel", "gumbel", _gumbel_arguments, _gumbel, 1e-2)
GUMBEL_DECODE = replace(GUMBEL, norm_error=0)
# Without a rank, a radix select is spelled out, with one histogram for each byte.
TOP_K_MASK = program("sv_top_k_mask", "top_k_mask", _top_k_arguments, _top_k_mask, 0)
# Without 4-bit floats, these two round and pack by hand.
NVFP4_QUANT = program("sv_nvfp4_quant", "nvfp4", _nvfp4_arguments, _nvfp4, 3e-3)
MXFP4_DEQUANT = program("sv_mxfp4_dequant", "mxfp4_dequant", _mxfp4_arguments, _mxfp4_dequant, 0)
# Without a loop, these two repeat their statements.
HADAMARD128 = program(
    "sv_hadamard128", "hadamard", lambda data, M: (data.normal(M, 128, dtype=bfloat16),), _hadamard, 6e-3
)
SINKHORN = program("sv_sinkhorn", "sinkhorn", lambda data, T: (data.normal(T, 4, 4),), _sinkhorn, 1e-4)

GATHER_CACHE = program(
    "sv_gather_cache", "gather_cache", _gather_arguments, _gather_cache, 0, written=(4,), traffic=_gather_traffic
)
PAGED_ATTENTION = program(
    "sv_paged_attention", "paged_attention", _paged_arguments, _paged_attention, 1e-2, traffic=_paged_traffic
)
GEMV_INT4_DECODE = program("sv_gemv_int4_decode", "gemv_int4", _gemv_arguments, _gemv_int4, 3e-3)
GATED_RMSNORM = program("sv_gated_rmsnorm", "gated_rmsnorm", _gated_arguments, _gated_rmsnorm, 2e-3)
GDN_STEP = program("sv_gdn_step", "gdn_decode", _gdn_arguments, _gdn_decode, 3e-3, written=(6,), traffic=_gdn_traffic)
