"""How a call's arguments bind to a signature, and what is said when they do not."""

import numpy as np
import pytest
import torch

import dslc

ADD = "kernel add[E = f32](x: E[M, N], w: E[N], scale: f32 = 2) -> (y: E[M, N]) { y[m, n] = x[m, n] * scale + w[n] }"
HALVES = "kernel halves(x: f32[2 * N + 1]) -> (a: f32[N], b: f32[N]) { a[n in 0..N] = x[n]; b[n] = x[N + n] }"
GROUPS = """kernel groups[G = 2](x: f32[N]) -> (y: f32[N // G]) {
    require N % G == 0, "the width must be whole groups"
    y[g] = sum(x[g * G + k] for k in 0..G)
}"""
IOTA = "kernel iota(start: i32 = 0) -> (y: i32[N - 1]) { y[i] = start + i }"
BIAS = """kernel biased(x: f32[..., N], bias: f32[N] = none) -> (y: f32[..., N]) {
    if bias is not none { y[..., n] = x[..., n] + bias[n] } else { y[..., n] = x[..., n] }
}"""
X, W = torch.arange(6.0).view(2, 3), torch.ones(3)


def test_arguments_go_by_position_or_by_name():
    add = dslc.compile(ADD)
    assert torch.equal(add(X, W), X * 2 + 1)
    assert torch.equal(add(X, W, 3), X * 3 + 1)
    assert torch.equal(add(w=W, scale=np.float32(0.5), x=X, N=3, E="f32"), X / 2 + 1)


def test_a_dtype_comes_from_an_argument_then_a_keyword_then_the_default():
    cast = dslc.load("examples/quantization/cast.k")
    assert cast(W.half()).dtype == torch.float8_e4m3fn
    assert cast(W, Out=torch.bfloat16).dtype == torch.bfloat16
    assert cast(W, Out="float16").dtype == torch.float16
    assert cast(W, out=torch.empty(3, dtype=torch.float64)).dtype == torch.float64


def test_a_linear_dimension_is_solved_and_several_outputs_have_names():
    result = dslc.compile(HALVES)(torch.arange(5.0))
    assert (result.a.tolist(), result.b.tolist()) == ([0, 1], [2, 3])
    assert result._fields == ("a", "b")


def test_defaults_bind_before_solving():
    heads = dslc.compile("kernel heads[D = 2](x: f32[H * D]) -> (y: f32[H, D]) { y[h, d] = x[h * D + d] }")
    assert heads(X.flatten()).shape == (3, 2)
    assert heads(X.flatten(), D=3).shape == (2, 3)


def test_a_default_waits_for_a_solved_size():
    head = dslc.compile("kernel head[K = N // 2](x: f32[2 * N]) -> (y: f32[K]) { y[k in 0..K] = x[k] }")
    assert head(torch.arange(8.0)).tolist() == [0, 1]


def test_an_integer_scalar_is_a_dimension():
    first = dslc.compile("kernel first(x: f32[N], k: i32) -> (y: f32[k]) { y[i in 0..k] = x[i] }")
    assert first(torch.arange(5.0), 2).tolist() == [0, 1]
    with pytest.raises(dslc.ArgumentError, match="negative"):
        first(W, -1)
    with pytest.raises(dslc.ArgumentError, match="k = 4"):
        first(W, 4)


def test_a_kernel_without_tensors_takes_sizes_and_a_device():
    iota = dslc.compile(IOTA)
    assert iota(5, N=4).tolist() == [5, 6, 7]
    assert iota(N=4, device="meta").is_meta


def test_out_takes_any_strides_and_is_returned():
    out = torch.zeros(3, 4).t()[::2]
    assert dslc.compile(ADD)(X, W, out=out) is out
    assert torch.equal(out, X * 2 + 1)
    both = torch.zeros(2, 2)
    dslc.compile(HALVES)(torch.arange(5.0), out=(both[:, 0], both[:, 1]))
    assert both.tolist() == [[0, 2], [1, 3]]


def test_a_parameter_called_out_takes_precedence():
    kernel = dslc.compile("kernel f(out: f32[N]) -> (y: f32[N]) { y[i] = out[i] + 1 }")
    assert torch.equal(kernel(out=W), W + 1)


def test_names_that_python_reserves():
    kernel = dslc.compile(
        "kernel f(self: f32[N], lambda: f32) -> (class: f32[N], _z: f32[]) { class[i] = self[i] * lambda; _z = 1 }"
    )
    assert torch.equal(kernel(self=W, lambda_=3).class_, W * 3)
    assert torch.equal(kernel(W, **{"lambda": 4})[0], W * 4)


@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 0, 3), (2, 4, 5, 3)])
def test_leading_dimensions_and_optional_tensors(shape):
    biased, x = dslc.compile(BIAS), torch.rand(shape)
    assert torch.equal(biased(x), x)
    assert torch.equal(biased(x, None), x)
    assert torch.equal(biased(x, bias=W), x + 1)


def test_leading_dimensions_that_are_no_view_are_copied_in_and_out():
    base = torch.rand(4, 5, 3)
    expected = base.clone()
    expected[:, :2] *= 2
    dslc.compile("kernel twice(inout x: f32[..., N]) { x[..., n] = x[..., n] * 2 }")(base[:, :2].transpose(0, 1))
    assert torch.equal(base, expected)
    out = torch.zeros(5, 4, 3).transpose(0, 1)
    assert dslc.compile(BIAS)(base, out=out) is out
    assert torch.equal(out, base)


def test_a_lazily_negated_view_is_read_as_its_values(backend):
    x = torch.complex(W, W * 2).conj().imag
    assert dslc.load("examples/quantization/cast.k", backend=backend)(x, Out=torch.float32).tolist() == [-2, -2, -2]


@pytest.mark.parametrize(
    ("source", "args", "keywords", "message"),
    [
        (ADD, (X,), {}, r"add: w: expected E\[N\], got no argument"),
        (ADD, (X, W, 1, 2), {}, "at most 3 positional"),
        (ADD, (X, W), {"x": X}, "x: expected one argument, got two"),
        (ADD, (X, W), {"scael": 1}, "did you mean scale"),
        (ADD, (X, [1, 2, 3]), {}, "w: expected a tensor .* got list"),
        (ADD, (X, W.numpy()), {}, "w: expected a tensor .* got ndarray"),
        (ADD, (X, W.half()), {}, r"w: expected dtype f32 \(E from x\), got f16"),
        (ADD, (X.cfloat(), W), {}, "x: expected one of the dtypes .* got torch.complex64"),
        (ADD, (X.to(torch.float8_e4m3fnuz), W), {}, "x: .*fnuz"),
        (ADD, (X.to_sparse(), W), {}, "x: expected a dense tensor"),
        (ADD, (W, W), {}, "x: .* rank 2, got rank 1"),
        (ADD, (X, W[:2]), {}, r"w: .*N must be 3, not 2 \(N = 3 from x\)"),
        (ADD, (X, W.to("meta")), {}, "w: .* cpu, like x, got one on meta"),
        (ADD, (X, W), {"N": 4}, r"N: expected 3 \(from x\), got 4"),
        (ADD, (X, W), {"E": torch.float16}, "E: expected f32"),
        (ADD, (X, W, "2"), {}, "scale: expected a number, got '2'"),
        (ADD, (X, W, torch.tensor(2.0)), {}, "scale: expected a number, got a Tensor"),
        (ADD, (X, W), {"out": torch.empty(3, 3)}, "y: .*M must be 2, not 3"),
        (ADD, (X, W), {"out": X}, "y: .* overlaps x"),
        (ADD, (X, W), {"out": torch.empty(3).expand(2, 3)}, "y: .* overlaps itself"),
        (HALVES, (torch.ones(4),), {}, r"no whole N makes 2 \* N \+ 1 equal to 4"),
        (HALVES, (W,), {"out": W[:1]}, r"out: expected a tensor for each of \(a, b\), got 1"),
        (GROUPS, (W,), {}, "whole groups, got N = 3, G = 2"),
        (GROUPS, (W,), {"G": 1.5}, "G: expected an integer"),
        (IOTA, (), {}, "N: nothing gives it a value"),
        (IOTA, (), {"N": -1}, "N: a size cannot be negative"),
        (IOTA, (), {"N": 0}, "y: a size cannot be negative"),
        (IOTA, (2**31,), {"N": 2}, "start: expected an integer that fits i32"),
        (BIAS, (torch.tensor(1.0),), {}, "rank 1 or more"),
        (BIAS, (X,), {"out": torch.empty(1, 2, 3)}, "y: expected the leading dimensions"),
    ],
)
def test_wrong_arguments_are_named(source, args, keywords, message):
    with pytest.raises(dslc.ArgumentError, match=message) as caught:
        dslc.compile(source)(*args, **keywords)
    assert isinstance(caught.value, ValueError)
    assert isinstance(caught.value, TypeError)


def test_a_require_on_compile_time_parameters_is_an_argument_error():
    with pytest.raises(dslc.ArgumentError, match=r"D % 2 == 0.* D = 3"):
        dslc.load("examples/attention/rope.k")(X[None], torch.tensor([0]), X)


def test_loading_names_what_is_wrong():
    with pytest.raises(dslc.ArgumentError, match="rmsnorm, softmax, greedy"):
        dslc.load("examples/norms/rows.k")
    with pytest.raises(dslc.ArgumentError, match="no kernel called norm"):
        dslc.load("examples/norms/rows.k", name="norm")
    with pytest.raises(dslc.ArgumentError, match=r"backend: .* got 'cuda'"):
        dslc.compile(ADD, backend="cuda")
    with pytest.raises(dslc.CompileError, match="<string>:1:"):
        dslc.compile("kernel f(x: f32[N]) -> (y: f32[N]) { y[i] = z[i] }")
    with pytest.warns(SyntaxWarning, match="linrec"):
        dslc.compile("kernel f(inout h: f32[T]) { h[t in 1..T] = h[t - 1] + 1 }")


def test_emulation_raises_a_fault_at_once(backend):
    take = dslc.compile("kernel take(x: f32[N], at: i64[M]) -> (y: f32[M]) { y[m] = x[at[m]] }", backend=backend)
    with pytest.raises(IndexError, match="`x`"):
        take(W, torch.tensor([0, -1]))
    assert take(W, torch.tensor([0, 2])).tolist() == [1, 1]


def test_tensors_at_odd_addresses_are_copied_on_the_cpu(backend):
    x, out = (torch.frombuffer(bytearray(25), dtype=torch.float32, offset=1).view(2, 3) for _ in range(2))
    dslc.compile(ADD, backend=backend)(x.copy_(X), W, out=out)
    assert torch.equal(out, X * 2 + 1)


def test_defaults_that_square_each_other_stop_at_the_first_that_does_not_fit():
    defaults = ", ".join(f"A{n + 1} = A{n} * A{n}" for n in range(40))
    kernel = dslc.compile(f"kernel f[A0 = 2, {defaults}](x: f32[N]) -> (y: i64[N]) {{ y[i] = A40 }}")
    assert kernel(W, A0=-1).tolist() == [1] * 3
    with pytest.raises(dslc.CompileError, match="the default of `A6` does not fit in i64"):
        kernel(W)


def test_an_output_size_past_i64_is_refused():
    with pytest.raises(dslc.ArgumentError, match="does not fit in i64"):
        dslc.compile("kernel f(k: i64) -> (y: f32[k * k]) { y[i] = 0 }")(2**32)


@pytest.mark.parametrize("rank", [33, 64, 65])
def test_the_reference_takes_64_dimensions_and_names_that_limit(rank):
    dims, indices = (", ".join(f"{letter}{n}" for n in range(100, 100 + rank)) for letter in "Di")
    kernel = dslc.compile(f"kernel f(x: f32[{dims}]) -> (y: f32[{dims}]) {{ y[{indices}] = x[{indices}] + 1 }}")
    x = torch.arange(2.0).view(2, *[1] * (rank - 1))
    if rank > 64:
        with pytest.raises(dslc.Error, match="limit of 64 dimensions"):
            kernel(x)
    else:
        assert kernel(x).flatten().tolist() == [1, 2]
