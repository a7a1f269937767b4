import contextlib
import ctypes
import functools
import sys

import tilelang
import tilelang.language as T
import torch


@functools.cache
def rope_kernel(BLOCK_H, BLOCK_D, THREADS_H, THREADS_D, VECTOR_D):
    """Writes y. A block takes one t, a tile of h and all of d."""

    @T.prim_func
    def rope_kernel(
        blocks: T.int32, y_ptr: T.handle(T.bfloat16), x_ptr: T.handle(T.bfloat16), pos_ptr: T.handle(T.int64),
        fault_ptr: T.handle(T.int32), cache_ptr: T.handle(T.bfloat16), H: T.int32, T_1: T.int32, P: T.int32,
        fault_base: T.int32,
    ):
        T.annotate_pass_configs(_known(_TILE_PASSES | _WHOLE_STORES))
        T.annotate_compile_flags(["--fmad=false"])
        y = T.Tensor((T_1, H, 128), T.bfloat16, data=y_ptr)
        x = T.Tensor((T_1, H, 128), T.bfloat16, data=x_ptr)
        pos = T.Tensor((T_1,), T.int64, data=pos_ptr)
        fault = T.Tensor((1,), T.int32, data=fault_ptr)
        cache = T.Tensor((P, 128), T.bfloat16, data=cache_ptr)
        with T.Kernel(blocks, threads=THREADS_H * THREADS_D, prelude=_CHOICE) as block:
            T.attr(None, "tl.min_blocks_per_sm", 0)  # or each block would take all registers
            T.annotate_restrict_buffers(y, fault)  # these may alias
            a_bf16, b_bf16, y_new_bf16, y_new_bf16_2 = _fragments(4, (BLOCK_H, BLOCK_D), T.bfloat16)
            c_bf16, s_bf16 = _fragments(2, (BLOCK_D,), T.bfloat16)
            a, b, y_new, y_new_2 = _fragments(4, (BLOCK_H, BLOCK_D), T.float32)
            c, s = _fragments(2, (BLOCK_D,), T.float32)
            T.annotate_layout(
                _spread(
                    [a_bf16, b_bf16, y_new_bf16, y_new_bf16_2, a, b, y_new, y_new_2], (THREADS_H, THREADS_D), VECTOR_D
                )
            )
            h_tiles = (H + BLOCK_H - 1) // BLOCK_H
            t = _div(block, h_tiles)
            h_block = _mod(block, h_tiles)
            for i, d in T.Parallel(BLOCK_H, BLOCK_D):
                if h_block * BLOCK_H + i < H:
                    a_bf16[i, d] = x[t, h_block * BLOCK_H + i, d]
                    b_bf16[i, d] = x[t, h_block * BLOCK_H + i, d + 64]
            pos_local = T.alloc_var(T.int64)
            pos_local = pos[t]
            p = _where(pos_local < 0, _signed(_unsigned(T.int64(P)) + _unsigned(pos_local)), pos_local)
            cache_mask = p >= 0 and p < T.int64(P)
            if not cache_mask:
                fault[0] = fault_base
            for d in T.Parallel(BLOCK_D):
                if cache_mask:
                    c_bf16[d] = cache[p, d]
                    s_bf16[d] = cache[p, d + 64]
            if not cache_mask:
                fault[0] = fault_base + 1
            T.copy(a_bf16, a)
            T.copy(b_bf16, b)
            for d in T.Parallel(BLOCK_D):
                c[d] = _where(cache_mask, T.cast(c_bf16[d], T.float32), T.float32(0.0))
                s[d] = _where(cache_mask, T.cast(s_bf16[d], T.float32), T.float32(0.0))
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
    for tensor in (x, pos, cache):
        assert tensor.is_cuda and tensor.is_contiguous() and tensor.data_ptr() % 32 == 0
    assert max(T * H * 128, T, P * 128) < 2**31 and max(T, H, P) <= 2**30
    record = _fault_record()
    assert not record.item(), "an earlier call met a subscript out of range"
    y = torch.empty((T, H, 128), dtype=torch.bfloat16, device=x.device)
    if blocks := T * ((H + 63) // 64):
        _launch(
            rope_kernel(BLOCK_H=64, BLOCK_D=64, THREADS_H=32, THREADS_D=4, VECTOR_D=16), blocks, y, x, pos,
            record, cache, H, T, P, 1,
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


def _integer(value, dtype):
    """C's conversion. Of a T.cast, the simplifier would assume that the value fits."""
    return T.call_extern(dtype, f"{dtype}_t", value)


def _unsigned(value):
    """The same bits, in a type whose arithmetic wraps."""
    return _integer(value, f"uint{value.dtype.bits}")


def _signed(value):
    return _integer(value, f"int{value.dtype.bits}")


def _div(a, b):
    """Unsigned, so it needs no correction for the sign."""
    return _signed(T.truncdiv(_unsigned(a), _integer(b, f"uint{a.dtype.bits}")))


def _mod(a, b):
    return _signed(T.truncmod(_unsigned(a), _integer(b, f"uint{a.dtype.bits}")))


def _where(condition, a, b):
    return T.call_extern(a.dtype, "choose", condition, a, b)


@functools.cache
def _fault_record():
    """A pinned word, which a kernel sets if it skips an access that is out of range."""
    return torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True)
