import ctypes
import functools

import tilelang
import tilelang.language as T
import torch


@tilelang.jit(execution_backend="tvm_ffi", compile_flags=["--fmad=false"])
def rope_kernel(BLOCK_H, BLOCK_D, THREADS_H, THREADS_D, VECTOR_D):
    """Writes y. A block takes one t, a tile of h and all of d."""
    T_1, H, P = T.dynamic("T_1, H, P")
    tile = (BLOCK_H, BLOCK_D)
    layout = T.Fragment(tile, forward_thread_fn=lambda i, d: i % THREADS_H * THREADS_D + d // VECTOR_D % THREADS_D)

    @T.prim_func
    def rope_kernel(
        blocks: T.int32, y: T.Tensor((T_1, H, 128), T.bfloat16), x: T.Tensor((T_1, H, 128), T.bfloat16),
        pos: T.Tensor((T_1,), T.int64), fault_ptr: T.handle(T.int32), cache: T.Tensor((P, 128), T.bfloat16),
    ):
        T.annotate_pass_configs({"tl.disable_safe_memory_legalize": True, "tl.enable_lower_ldgstg": True})
        fault = T.Tensor((1,), T.int32, data=fault_ptr)
        with T.Kernel(blocks, threads=THREADS_H * THREADS_D) as block:
            T.attr(None, "tl.min_blocks_per_sm", 0)  # or each block would take all registers
            a_bf16, b_bf16, y_new_bf16, y_new_bf16_2 = _fragments(4, tile, T.bfloat16)
            c_bf16, s_bf16 = _fragments(2, (BLOCK_D,), T.bfloat16)
            a, b, y_new, y_new_2 = _fragments(4, tile, T.float32)
            c, s = _fragments(2, (BLOCK_D,), T.float32)
            T.annotate_layout(dict.fromkeys([a_bf16, b_bf16, y_new_bf16, y_new_bf16_2, a, b, y_new, y_new_2], layout))
            h_tiles = T.alloc_var(T.uint32, init=T.ceildiv(H, BLOCK_H))
            t = T.int32(block // h_tiles)
            h_block = T.int32(block % h_tiles)
            for i, d in T.Parallel(BLOCK_H, BLOCK_D):
                if h_block * BLOCK_H + i < H:
                    a_bf16[i, d] = x[t, h_block * BLOCK_H + i, d]
                    b_bf16[i, d] = x[t, h_block * BLOCK_H + i, d + 64]
            pos_local = T.alloc_var(T.int64, init=pos[t])
            p = T.Select(pos_local < 0, T.int64(P) + pos_local, pos_local)
            cache_mask = p >= 0 and p < T.int64(P)
            T.clear(c_bf16)
            T.clear(s_bf16)
            for d in T.Parallel(BLOCK_D):
                if cache_mask:
                    c_bf16[d] = cache[p, d]
                    s_bf16[d] = cache[p, d + 64]
            if not cache_mask:
                fault[0] = T.int32(1)
            T.copy(a_bf16, a)
            T.copy(c_bf16, c)
            T.copy(b_bf16, b)
            T.copy(s_bf16, s)
            for i, d in T.Parallel(BLOCK_H, BLOCK_D):
                # y[t, h, d] = a * c - b * s
                y_new[i, d] = T.ieee_mul(a[i, d], c[d]) - T.ieee_mul(b[i, d], s[d])
                # y[t, h, d + half] = b * c + a * s
                y_new_2[i, d] = T.ieee_mul(b[i, d], c[d]) + T.ieee_mul(a[i, d], s[d])
            T.copy(y_new, y_new_bf16)
            T.copy(y_new_2, y_new_bf16_2)
            for i, d in T.Parallel(BLOCK_H, BLOCK_D):
                if h_block * BLOCK_H + i < H:
                    y[t, h_block * BLOCK_H + i, d] = y_new_bf16[i, d]
                    y[t, h_block * BLOCK_H + i, d + 64] = y_new_bf16_2[i, d]

    return rope_kernel


def rope(x, pos, cache):
    """Rotary position embedding. Row pos[t] of the cache holds D/2 cosines, then D/2 sines."""
    T, H, _ = x.shape
    P = cache.shape[0]
    assert x.shape == (T, H, 128) and x.dtype == torch.bfloat16
    assert pos.shape == (T,) and pos.dtype == torch.int64
    assert cache.shape == (P, 128) and cache.dtype == torch.bfloat16
    assert all(t.is_cuda and t.is_contiguous() and t.data_ptr() % 32 == 0 for t in (x, pos, cache))
    assert max(T * H * 128, P * 128) < 2**31 and max(T, H, P) <= 2**30
    assert not _fault_record().item(), "an earlier call met a subscript out of range"
    y = torch.empty((T, H, 128), dtype=torch.bfloat16, device=x.device)
    if blocks := T * ((H + 31) // 32):
        kernel = rope_kernel(BLOCK_H=32, BLOCK_D=64, THREADS_H=16, THREADS_D=4, VECTOR_D=16)
        kernel(blocks, y, x, pos, ctypes.c_void_p(_fault_record().data_ptr()), cache)
    return y


def _fragments(count, shape, dtype):
    return [T.alloc_fragment(shape, dtype) for _ in range(count)]


@functools.cache
def _fault_record():
    """A pinned word, which a kernel sets if it skips an access that is out of range."""
    return torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True)
