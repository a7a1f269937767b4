import tilelang
import tilelang.language as T
import torch


@tilelang.jit(execution_backend="tvm_ffi", compile_flags=["--fmad=false"])
def rmsnorm_kernel(BLOCK_M, BLOCK_N, THREADS_M, THREADS_N, VECTOR_N):
    """Writes y. A block takes a tile of m and all of n."""
    M, N = T.dynamic("M, N")
    tile = (BLOCK_M, BLOCK_N)
    layout = T.Fragment(tile, forward_thread_fn=lambda i, n: i % THREADS_M * THREADS_N + n // VECTOR_N % THREADS_N)

    @T.prim_func
    def rmsnorm_kernel(
        blocks: T.int32, y: T.Tensor((M, N), T.bfloat16), x: T.Tensor((M, N), T.bfloat16),
        w: T.Tensor((N,), T.bfloat16), eps: T.float32,
    ):
        T.annotate_pass_configs({"tl.disable_safe_memory_legalize": True, "tl.enable_lower_ldgstg": True})
        with T.Kernel(blocks, threads=THREADS_M * THREADS_N) as block:
            T.attr(None, "tl.min_blocks_per_sm", 0)  # or each block would take all registers
            T.assume(N % 16 == 0)
            x_bf16 = T.alloc_fragment(tile, T.bfloat16)
            x_local, inv_sum_terms, y_new = map(T.alloc_fragment, 3 * [tile], 3 * [T.float32])
            inv_sum, inv = map(T.alloc_fragment, 2 * [(BLOCK_M,)], 2 * [T.float32])
            w_bf16 = T.alloc_fragment((BLOCK_N,), T.bfloat16)
            w_f32 = T.alloc_fragment((BLOCK_N,), T.float32)
            T.annotate_layout({x_bf16: layout})
            T.copy(x[block * BLOCK_M, 0], x_bf16)
            T.copy(w[0], w_bf16)
            T.copy(x_bf16, x_local)
            for i, n in T.Parallel(BLOCK_M, BLOCK_N):
                inv_sum_terms[i, n] = T.ieee_mul(x_local[i, n], x_local[i, n])
            T.reduce_sum(inv_sum_terms, inv_sum, dim=1)
            for i in T.Parallel(BLOCK_M):
                # inv[m] = rsqrt(mean(x[m, n] ** 2 for n) + eps)
                inv[i] = T.rsqrt(T.ieee_fdiv(inv_sum[i], T.float32(N)) + eps)
            T.copy(w_bf16, w_f32)
            for i, n in T.Parallel(BLOCK_M, BLOCK_N):
                # y[m, n] = x[m, n] * inv[m] * w[n]
                y_new[i, n] = T.ieee_mul(T.ieee_mul(x_local[i, n], inv[i]), w_f32[n])
            T.copy(y_new, y[block * BLOCK_M, 0])

    return rmsnorm_kernel


def rmsnorm(x, w, eps=1e-06):
    M, N = x.shape
    assert w.shape == (N,) and x.dtype == w.dtype == torch.bfloat16
    assert all(t.is_cuda and t.is_contiguous() and t.data_ptr() % 32 == 0 for t in (x, w))
    assert N % 16 == 0 and N <= 4096 and M * N < 2**31 and max(M, N) <= 2**30
    y = torch.empty((M, N), dtype=torch.bfloat16, device=x.device)
    if blocks := (M + 1) // 2:
        rmsnorm_kernel(BLOCK_M=2, BLOCK_N=4096, THREADS_M=1, THREADS_N=256, VECTOR_N=16)(blocks, y, x, w, eps)
    return y
