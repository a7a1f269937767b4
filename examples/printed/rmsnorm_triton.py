import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.libdevice import mul_rn as _mul  # never fused into an FMA


@triton.jit
def rmsnorm_kernel(
    y_ptr: tl.pointer_type(tl.bfloat16), x_ptr: tl.pointer_type(tl.bfloat16), w_ptr: tl.pointer_type(tl.bfloat16),
    N: tl.int32, eps: tl.float32, BLOCK_N: tl.constexpr,
):
    """Writes y. A block takes one m and all of n."""
    N = N // 8 * 8  # allows vector accesses
    block = tl.program_id(0)
    n = tl.arange(0, BLOCK_N)
    offset = block * N + n
    n_ok = n < N
    x = tl.load(x_ptr + offset, mask=n_ok, other=0.0).to(tl.float32)
    inv_sum = tl.sum(_mul(x, x), 0)
    w_bf16 = tl.load(w_ptr + n, mask=n_ok)

    # y[m, n] = x[m, n] * inv[m] * w[n]
    # inv[m] = rsqrt(mean(x[m, n] ** 2 for n) + eps)
    inv = libdevice.rsqrt(tl.div_rn(inv_sum, N.to(tl.float32)) + eps)
    tl.store(y_ptr + offset, _mul(_mul(x, inv), w_bf16.to(tl.float32)).to(tl.bfloat16), mask=n_ok)


def rmsnorm(x, w, eps=1e-06):
    M, N = x.shape
    assert w.shape == (N,) and x.dtype == w.dtype == torch.bfloat16
    assert all(t.is_cuda and t.is_contiguous() and t.data_ptr() % 16 == 0 for t in (x, w))
    assert N % 8 == 0 and N <= 4096 and M * N < 2**31 and max(M, N) <= 2**30
    y = torch.empty((M, N), dtype=torch.bfloat16, device=x.device)
    if blocks := M:
        rmsnorm_kernel[(blocks,)](
            y, x, w, N, eps, BLOCK_N=4096, num_warps=4, enable_fp_fusion=False, enable_reflect_ftz=False,
        )
    return y
