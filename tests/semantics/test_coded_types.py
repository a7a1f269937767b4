"""Unsigned, packed and e8m0 types, against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
import torch

import dslc
from semantics.common import INF, NAN, assert_same


def edges(dtype):
    top = np.iinfo(dtype).max
    values = np.array([0, 1, 2, 7, 31, 32, 63, 64, top // 3, top // 2, top // 2 + 1, top - 1, top], dtype)
    return [np.ascontiguousarray(grid).ravel() for grid in np.meshgrid(values, values)]


def packed(codes):
    return torch.from_numpy(codes[..., 0::2] & 15 | codes[..., 1::2] << 4)


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_unsigned_arithmetic(evaluate, dtype):
    a, b = edges(dtype)
    with np.errstate(all="ignore"):
        texts = [f"a {sign} b" for sign in ["+", "-", "*", "//", "%", "&", "^", "<<", ">>", "<", ">=", "=="]]
        expected = {text: eval(text, {"a": a, "b": b}) for text in texts}
        expected |= {"max(a, b)": np.maximum(a, b), "~a": ~a, "a >> 3": a >> dtype(3), "i64(a)": a.astype(np.int64)}
        expected |= {"f32(a)": a.astype(np.float32), "f64(a)": a.astype(np.float64), "u16(a)": a.astype(np.uint16)}
        expected["popcount(a)"] = np.array([int(each).bit_count() for each in a], np.int32)
    expected = {text: torch.from_numpy(values) for text, values in expected.items()}
    actual = evaluate({text: each.dtype for text, each in expected.items()}, torch.from_numpy(a), torch.from_numpy(b))
    for text, values in expected.items():
        assert actual[text].tolist() == values.tolist(), text


def test_floats_saturate_in_unsigned_types(evaluate):
    values = [NAN, -INF, -1.5, 0.9, 65535.5, 7e4, 2.0**31, 2.0**32, 2.0**63, 1.5 * 2.0**63, 2.0**64, INF]
    types = {"u16(a)": torch.uint16, "u32(a)": torch.uint32, "u64(a)": torch.uint64}
    for text, actual in evaluate(types, torch.tensor(values)).items():
        top = torch.iinfo(types[text]).max
        assert actual.tolist() == [0 if value != value else int(min(max(value, 0), top)) for value in values]


def test_unsigned_reductions():
    text = """kernel k(x: u32[N]) -> (top: u32[], at: i64[], total: i64[], low: u32[N]) {
        top = max(x[n] for n); at = argmax(x[n] for n); total = sum(x[n] for n); low[n] = cummin(x[n], along=n)
    }"""
    x = np.array([2**31, 5, 2**32 - 2, 3], np.uint32)
    results = dslc.compile(text)(torch.from_numpy(x))
    assert [each.tolist() for each in results] == [x.max(), x.argmax(), x.sum(), np.minimum.accumulate(x).tolist()]


def near(values):
    values = np.asarray(values, np.float32)
    return np.concatenate([values, np.nextafter(values, np.float32(0)), np.nextafter(values, np.float32(INF))])


def test_every_f4e2m1_code_and_tie(build):
    kernel = build("kernel k(x: f32[N], c: f4e2m1[C]) -> (q: f4e2m1[N], y: f32[C]) { q[n] = x[n]; y[i] = c[i] }")
    x, codes = near([*np.arange(-32, 33) / 4, INF, -INF, -0.0]), np.arange(16, dtype=np.uint8)
    q, y = kernel(torch.from_numpy(x), packed(codes).view(torch.float4_e2m1fn_x2))
    assert q.dtype == torch.float4_e2m1fn_x2
    assert_same(q.view(torch.uint8), packed(x.astype(ml_dtypes.float4_e2m1fn).view(np.uint8)))
    assert_same(y, torch.from_numpy(codes.view(ml_dtypes.float4_e2m1fn).astype(np.float32)))


def test_every_f8e8m0_code_and_tie(build):
    kernel = build("kernel k(x: f32[N], c: f8e8m0[C]) -> (q: f8e8m0[N], y: f32[C]) { q[n] = x[n]; y[i] = c[i] }")
    powers, codes = 2.0 ** np.arange(-130, 128), np.arange(256, dtype=np.uint8)
    x = near([*powers, *(1.5 * powers), 0, -1, INF, NAN])
    q, y = kernel(torch.from_numpy(x), torch.from_numpy(codes).view(torch.float8_e8m0fnu))
    with np.errstate(all="ignore"):
        expected = x.astype(ml_dtypes.float8_e8m0fnu).view(np.uint8)
    expected[(x > 2.0**-127) & (x < 1.5 * 2.0**-127)] = 0  # the nearest, as ml_dtypes has it from 0.7 on
    assert_same(q.view(torch.uint8), torch.from_numpy(expected))
    assert_same(y, torch.from_numpy(codes.view(ml_dtypes.float8_e8m0fnu).astype(np.float32)))


NIBBLES = "kernel k(inout a: i4[M, N], b: u4[M, N]) -> (y: i32[M, N]) { y[m, n] = a[m, n] * b[m, n]; a[m, 1] = -3 }"


def test_nibbles_count_elements_and_keep_their_neighbours(build, device):
    a, b = np.arange(-8, 8, dtype=np.int8).reshape(2, 8), np.arange(16, dtype=np.uint8).reshape(2, 8)
    held = packed(a.view(np.uint8)).to(device)
    assert build(NIBBLES)(held, packed(b)).tolist() == (a * b).tolist()
    a[:, 1] = -3
    assert_same(held, packed(a.view(np.uint8)))


def test_an_odd_packed_length_is_refused():
    with pytest.raises(dslc.ArgumentError, match="even length"):
        dslc.compile("kernel k(x: f32[N]) -> (q: u4[N]) { q[n] = u4(x[n]) }")(torch.zeros(3))


def test_compiled_and_trained_calls_keep_the_types():
    text = "kernel k(x: f32[N], c: u4[N]) -> (y: f32[N], q: f4e2m1[N]) { q[n] = x[n]; y[n] = f4e2m1(x[n]) * c[n] }"
    kernel, codes = dslc.compile(text), np.array([1, 2, 3, 15], np.uint8)
    for call in (kernel, torch.compile(kernel, backend="aot_eager", fullgraph=True)):
        x = torch.tensor([0.4, 1.1, -2.6, 9], requires_grad=True)
        y, q = call(x, packed(codes))
        assert (y.tolist(), q.dtype, q.shape, q.requires_grad) == (
            [0.5, 2, -9, 90],
            torch.float4_e2m1fn_x2,
            (2,),
            False,
        )
        assert torch.autograd.grad(y.sum(), x)[0].tolist() == codes.tolist()
