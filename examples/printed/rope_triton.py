import functools

import torch
import triton
import triton.language as tl
from triton.language.extra.libdevice import mul_rn as _mul  # never fused into an FMA


@triton.jit
def rope_kernel(
    y_ptr: tl.pointer_type(tl.bfloat16), x_ptr: tl.pointer_type(tl.bfloat16), pos_ptr: tl.pointer_type(tl.int64),
    fault_ptr: tl.pointer_type(tl.int32), cache_ptr: tl.pointer_type(tl.bfloat16), H: tl.int32, P: tl.int32,
    BLOCK_H: tl.constexpr, BLOCK_D: tl.constexpr,
):
    """Writes y. A block takes one t, a tile of h and all of d."""
    block = tl.program_id(0)
    h_tiles = tl.cdiv(H, BLOCK_H)
    t = block // h_tiles
    h = block % h_tiles * BLOCK_H + tl.arange(0, BLOCK_H)
    d = tl.arange(0, BLOCK_D)
    offset = t * (H * 128) + h[:, None] * 128 + d[None, :]
    h_ok = h < H
    a = tl.load(x_ptr + offset, mask=h_ok[:, None]).to(tl.float32)
    pos = tl.load(pos_ptr + t)
    p = tl.where(pos < 0, P.to(tl.int64) + pos, pos)
    cache_mask = (p >= 0) & (p < P.to(tl.int64))
    cache_offset = p.to(tl.int32) * 128 + d
    c_bf16 = tl.load(cache_ptr + cache_offset, mask=cache_mask, other=0.0)
    b = tl.load(x_ptr + offset + 64, mask=h_ok[:, None]).to(tl.float32)
    tl.store(fault_ptr, 1, mask=~cache_mask)
    s_bf16 = tl.load(cache_ptr + cache_offset + 64, mask=cache_mask, other=0.0)

    # y[t, h, d] = a * c - b * s
    c = c_bf16.to(tl.float32)
    s = s_bf16.to(tl.float32)
    tl.store(y_ptr + offset, (_mul(a, c[None, :]) - _mul(b, s[None, :])).to(tl.bfloat16), mask=h_ok[:, None])

    # y[t, h, d + half] = b * c + a * s
    tl.store(y_ptr + offset + 64, (_mul(b, c[None, :]) + _mul(a, s[None, :])).to(tl.bfloat16), mask=h_ok[:, None])


def rope(x, pos, cache):
    """Rotary position embedding. Row pos[t] of the cache holds D/2 cosines, then D/2 sines."""
    T, H, P = x.shape[0], x.shape[1], cache.shape[0]
    assert x.shape == (T, H, 128) and pos.shape == (T,) and cache.shape == (P, 128)
    assert x.dtype == cache.dtype == torch.bfloat16 and pos.dtype == torch.int64
    assert all(t.is_cuda and t.is_contiguous() and t.data_ptr() % 16 == 0 for t in (x, pos, cache))
    assert max(T * H * 128, P * 128) < 2**31 and max(T, H, P) <= 2**30
    assert not _fault_record().item(), "an earlier call met a subscript out of range"
    y = torch.empty((T, H, 128), dtype=torch.bfloat16, device=x.device)
    if blocks := T * ((H + 31) // 32):
        rope_kernel[(blocks,)](
            y, x, pos, _fault_record(), cache, H, P, BLOCK_H=32, BLOCK_D=64, num_warps=2, enable_fp_fusion=False,
            enable_reflect_ftz=False,
        )
    return y


# Kernels set this flag on meeting a subscript out of range. It is pinned, so the host reads it without waiting.
_fault_record = functools.cache(lambda: torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True))
