import contextlib
import ctypes
import functools
import sys

import tilelang
import tilelang.language as T
import torch


@functools.cache
def rmsnorm_kernel(BLOCK_M, BLOCK_N, THREADS_M, THREADS_N, VECTOR_N):
    """Writes y. A block takes a tile of m and all of n."""

    @T.prim_func
    def rmsnorm_kernel(
        blocks: T.int32, y_ptr: T.handle(T.bfloat16), x_ptr: T.handle(T.bfloat16), w_ptr: T.handle(T.bfloat16),
        N: T.int32, M: T.int32, eps: T.float32,
    ):
        T.annotate_pass_configs(_known(_TILE_PASSES | _WHOLE_STORES))
        T.annotate_compile_flags(["--fmad=false"])
        y = T.Tensor((M, N), T.bfloat16, data=y_ptr)
        x = T.Tensor((M, N), T.bfloat16, data=x_ptr)
        w = T.Tensor((N,), T.bfloat16, data=w_ptr)
        with T.Kernel(blocks, threads=THREADS_M * THREADS_N, prelude=_CHOICE) as block:
            T.attr(None, "tl.min_blocks_per_sm", 0)  # or each block would take all registers
            T.annotate_restrict_buffers(y)  # these may alias
            T.assume(N % 16 == 0)
            x_bf16, y_new_bf16 = _fragments(2, (BLOCK_M, BLOCK_N), T.bfloat16)
            x_local, inv_sum_terms, y_new = _fragments(3, (BLOCK_M, BLOCK_N), T.float32)
            inv_sum, inv = _fragments(2, (BLOCK_M,), T.float32)
            w_bf16 = T.alloc_fragment((BLOCK_N,), T.bfloat16)
            T.annotate_layout(
                _spread([x_bf16, y_new_bf16, x_local, inv_sum_terms, y_new], (THREADS_M, THREADS_N), VECTOR_N)
            )
            for i, n in T.Parallel(BLOCK_M, BLOCK_N):
                if block * BLOCK_M + i < M and n < N:
                    x_bf16[i, n] = x[block * BLOCK_M + i, n]
            T.copy(x_bf16, x_local)
            for i, n in T.Parallel(BLOCK_M, BLOCK_N):
                inv_sum_terms[i, n] = _where(n < N, T.ieee_mul(x_local[i, n], x_local[i, n]), T.float32(0.0))
            T.reduce_sum(inv_sum_terms, inv_sum, dim=1)
            for n in T.Parallel(BLOCK_N):
                if n < N:
                    w_bf16[n] = w[n]
            for i in T.Parallel(BLOCK_M):
                # inv[m] = rsqrt(mean(x[m, n] ** 2 for n) + eps)
                inv[i] = _math("rsqrt", inv_sum[i] / _opaque(T.cast(N, T.float32)) + eps)
            for i, n in T.Parallel(BLOCK_M, BLOCK_N):
                # y[m, n] = x[m, n] * inv[m] * w[n]
                y_new[i, n] = T.ieee_mul(T.ieee_mul(x_local[i, n], inv[i]), T.cast(w_bf16[n], T.float32))
            T.copy(y_new, y_new_bf16)
            for i, n in T.Parallel(BLOCK_M, BLOCK_N):
                if block * BLOCK_M + i < M and n < N:
                    y[block * BLOCK_M + i, n] = y_new_bf16[i, n]

    return rmsnorm_kernel


def rmsnorm(x, w, eps=1e-06):
    M, N = x.shape
    assert x.shape == (M, N) and x.dtype == torch.bfloat16
    assert w.shape == (N,) and w.dtype == torch.bfloat16
    for tensor in (x, w):
        assert tensor.is_cuda and tensor.is_contiguous() and tensor.data_ptr() % 32 == 0
    assert N % 16 == 0 and N <= 4096 and max(M * N, N) < 2**31 and max(M, N) <= 2**30
    y = torch.empty((M, N), dtype=torch.bfloat16, device=x.device)
    if blocks := (M + 1) // 2:
        _launch(
            rmsnorm_kernel(BLOCK_M=2, BLOCK_N=4096, THREADS_M=1, THREADS_N=256, VECTOR_N=16), blocks, y, x,
            w, N, M, eps,
        )
    return y


# The kernels place their own masks, stores may collide, and a replayed index would be defined twice.
_TILE_PASSES = {
    "tl.disable_safe_memory_legalize": True,
    "tl.disable_data_race_check": True,
    "tl.if_stmt_binding_inline_replayable_binds": False,
}


# nvcc may split a wide store whose offset has 64 bits, but not one in inline PTX.
_WHOLE_STORES = {"tl.enable_lower_ldgstg": True}


# A choice that needs no branch, and that TileLang does not rewrite.
_CHOICE = "template <class A, class B> __device__ auto choose(bool first, A a, B b) { return first ? a : b; }\n"


@functools.cache
def _compiled(kernel, device):
    with contextlib.redirect_stdout(sys.stderr):
        return tilelang.compile(kernel, target="cuda", execution_backend="tvm_ffi")


def _launch(kernel, *arguments):
    """Launches on torch's current stream. Tensors go as addresses, since the kernels take their strides apart."""
    raw = [ctypes.c_void_p(value.data_ptr()) if torch.is_tensor(value) else value for value in arguments]
    with tilelang.tvm.ffi.use_torch_stream():
        _compiled(kernel, torch.cuda.current_device())(*raw)


def _known(passes):
    """An older TileLang lacks some of the settings, and would refuse them."""
    known = tilelang.tvm.transform.PassContext.list_configs()
    return {name: value for name, value in passes.items() if name in known}


def _fragments(count, shape, dtype):
    return [T.alloc_fragment(shape, dtype) for _ in range(count)]


def _spread(fragments, threads, vector):
    """Their layout: `threads` lie side by side along each axis, and on the last each takes `vector` neighbours."""
    shape, runs = fragments[0].shape, [1] * (len(threads) - 1) + [vector]

    def place(*index):
        thread = register = 0
        for at, size, count, run in zip(index, shape, threads, runs, strict=True):
            thread = thread * count + at // run % count
            register = register * (size // count) + at // (run * count) * run + at % run
        return thread, register

    return dict.fromkeys(fragments, T.Fragment(shape, place))


def _opaque(value):
    """Hides a value from the simplifier, which would fold x * 0, x - x and x != x."""
    return T.call_extern(value.dtype, "", value)


def _math(name, *operands):
    """A function of CUDA's math library, by its name for doubles."""
    dtype = operands[0].dtype
    return T.call_extern(dtype, f"{name}f" if dtype == T.float32 else name, *operands)


def _where(condition, a, b):
    return T.call_extern(a.dtype, "choose", condition, a, b)
