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
        pos: T.Tensor((T_1,), T.int64), fault_ptr: T.int64, cache: T.Tensor((P, 128), T.bfloat16),
    ):
        T.annotate_pass_configs({"tl.disable_safe_memory_legalize": True, "tl.enable_lower_ldgstg": True})
        fault = T.make_tensor_from_addr(fault_ptr, (1,), T.int32)
        with T.Kernel(blocks, threads=THREADS_H * THREADS_D) as block:
            T.attr(None, "tl.min_blocks_per_sm", 0)  # or each block would take all registers
            a_bf16, b_bf16 = map(T.alloc_fragment, 2 * [tile], 2 * [T.bfloat16])
            c, s = map(T.alloc_fragment, 2 * [(BLOCK_D,)], 2 * [T.float32])
            a, b, y_new, y_new_2 = map(T.alloc_fragment, 4 * [tile], 4 * [T.float32])
            T.annotate_layout({a_bf16: layout, b_bf16: layout})
            h_tiles = T.alloc_var(T.uint32, init=T.ceildiv(H, BLOCK_H))
            t, h_block = T.int32(block // h_tiles), T.int32(block % h_tiles)
            pos_local = T.alloc_var(T.int64, init=pos[t])
            T.copy(x[t, h_block * BLOCK_H, 0], a_bf16)
            T.copy(x[t, h_block * BLOCK_H, 64], b_bf16)
            p = T.if_then_else(pos_local < 0, T.int64(P) + pos_local, pos_local)
            T.clear(c)
            T.clear(s)
            if p >= 0 and p < T.int64(P):
                T.copy(cache[p, 0], c)
                T.copy(cache[p, 64], s)
            else:
                fault[0] = T.int32(1)
            T.copy(a_bf16, a)
            T.copy(b_bf16, b)
            for i, d in T.Parallel(BLOCK_H, BLOCK_D):
                # y[t, h, d] = a * c - b * s
                y_new[i, d] = T.ieee_mul(a[i, d], c[d]) - T.ieee_mul(b[i, d], s[d])
                # y[t, h, d + half] = b * c + a * s
                y_new_2[i, d] = T.ieee_mul(b[i, d], c[d]) + T.ieee_mul(a[i, d], s[d])
            T.copy(y_new, y[t, h_block * BLOCK_H, 0])
            T.copy(y_new_2, y[t, h_block * BLOCK_H, 64])

    return rope_kernel


def rope(x, pos, cache):
    """Rotary position embedding. Row pos[t] of the cache holds D/2 cosines, then D/2 sines."""
    T, H, P = x.shape[0], x.shape[1], cache.shape[0]
    assert x.shape == (T, H, 128) and pos.shape == (T,) and cache.shape == (P, 128)
    assert x.dtype == cache.dtype == torch.bfloat16 and pos.dtype == torch.int64
    assert all(t.is_cuda and t.is_contiguous() and t.data_ptr() % 32 == 0 for t in (x, pos, cache))
    assert max(T * H * 128, P * 128) < 2**31 and max(T, H, P) <= 2**30
    assert not _fault_record().item(), "an earlier call met a subscript out of range"
    y = torch.empty((T, H, 128), dtype=torch.bfloat16, device=x.device)
    if blocks := T * ((H + 31) // 32):
        kernel = rope_kernel(BLOCK_H=32, BLOCK_D=64, THREADS_H=16, THREADS_D=4, VECTOR_D=16)
        kernel(blocks, y, x, pos, _fault_record().data_ptr(), cache)
    return y


# Kernels set this flag on meeting a subscript out of range. It is pinned, so the host reads it without waiting.
_fault_record = functools.cache(lambda: torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True))
