"""Each construct's gradient, against PyTorch's autograd on the same function."""

import math

import pytest
import torch
from torch.nn import functional

import dslc
from dslc.operations import IN_LANGUAGE, Typing

M, N = 3, 7
FUNCTIONS = """
fn affine((a, b), (c, d)) = a * c, b * c + d
fn second((a, b)) = b
fn logadd(a, b) = where(a == -inf, b, where(b == -inf, a, log(exp(a) + exp(b))))
fn merge((count_a, mean_a), (count_b, mean_b)) {
    count = count_a + count_b
    count, mean_a + (mean_b - mean_a) * count_b / max(count, 1)
}
"""
KEYS = torch.tensor([2, 0, 2, 5, 5, 2, 6])
EDGES = torch.tensor([0, 3, 3, 7])
RESETS = KEYS == 5


def steps(x, w, step, first=None, resets=None, reverse=False):
    """A scan along the rows, as a loop."""
    states, state = {}, first
    for n in reversed(range(x.shape[1])) if reverse else range(x.shape[1]):
        state = first if resets is not None and resets[n] else state
        states[n] = state = step(state, x[:, n], w[:, n])
    return torch.stack([states[n] for n in sorted(states)], 1)


def linear(h, a, b):
    return b if h is None else a * h + b


def bags(x, w, function):
    parts = [function(x[m : m + 1, a:b], w[m : m + 1, a:b]) for m, (a, b) in enumerate(EDGES.unfold(0, 2, 1)) if a < b]
    return torch.cat(parts, 1).expand(M, N)


def rows(values):
    return values[:, None].expand(M, N)


def before(x, first):
    return functional.pad(x, (1, 0), value=first)[:, :-1]


def rewritten(x, w):
    y = x * w
    return torch.cat([y[:, :2], y[:, 1:-1] * y[:, 2:]], 1)


CASES = {
    "y[m, n] = x[m, keys[n]] * w[m, n]": lambda x, w: x[:, KEYS] * w,
    "y[m, keys[n]] += x[m, n] * w[m, n]": lambda x, w: torch.zeros_like(x).index_add(1, KEYS, x * w),
    "y[m, n] = w[m, n]; y[m, keys[n]] max= x[m, n]": lambda x, w: w.scatter_reduce(1, KEYS.expand(M, N), x, "amax"),
    "y[m, n] = w[m, n]; y[m, keys[n]] min= x[m, n]": lambda x, w: w.scatter_reduce(1, KEYS.expand(M, N), x, "amin"),
    "y[m, n] = w[m, n]; y[m, n in 2..4] = x[m, n]": lambda x, w: torch.cat([w[:, :2], x[:, 2:4], w[:, 4:]], 1),
    "y[m, n] = w[m, n]; forall m, n in 1..4 { y[m, keys[n]] = x[m, n] }": lambda x, w: w.index_copy(
        1, KEYS[1:4], x[:, 1:4]
    ),
    "y[m, n] = x[m, n] * w[m, n]; y[m, n in 2..N] = y[m, n - 1] * y[m, n]": rewritten,
    "y[m, n] = x.clamp[m, n - 2] * w.wrap[m + 1, n + 3]": lambda x, w: (
        functional.pad(x, (2, 0), "replicate")[:, :N] * w.roll((-1, -3), (0, 1))
    ),
    "y[m, n] = x.reflect[m, n + 2] * x.fill(w[m, n])[m, n - 1]": lambda x, w: (
        functional.pad(x, (0, 2), "reflect")[:, 2:] * torch.cat([w[:, :1], x[:, :-1]], 1)
    ),
    "y[m, n] = sum(w[0, k] * x.fill(0)[m, n + k - 1] for k in 0..3)": lambda x, w: functional.conv1d(
        x[:, None], w[None, :1, :3], padding=1
    )[:, 0],
    "y[m, n] = mean(x[m, k] * w[m, k] for k if keys[k] > 1)": lambda x, w: rows((x * w)[:, KEYS > 1].mean(1)),
    "y[m, n] = x[m, n] - logsumexp(x[m, k] * w[m, k] for k)": lambda x, w: x - rows((x * w).logsumexp(1)),
    "y[m, n] = max(x[m, k] for k) * min(w[j, k] for j, k)": lambda x, w: rows(x.amax(1) * w.amin()),
    "y[m, n] = prod(x[m, k] for k) + prod(w[j, k] for j, k in 0..2)": lambda x, w: rows(x.prod(1) + w[:, :2].prod()),
    "y[m, n] = w[m, argmax(x[m, k] for k)] * x[m, n]": lambda x, w: w.gather(1, x.argmax(1, keepdim=True)) * x,
    "y[m, n] = reduce(logadd, x[m, k] * w[m, k] for k, identity=-inf)": lambda x, w: rows((x * w).logsumexp(1)),
    "y[m, n] = second(reduce(merge, (1 + exp(w[j, k]), x[j, k]) for j, k, identity=(0, 0)))": lambda x, w: (
        ((1 + w.exp()) * x).sum() / (1 + w.exp()).sum()
    ).expand(M, N),
    "y[m, n] = cumsum(x[m, n], along=n, exclusive=true) * w[m, n]": lambda x, w: before(x.cumsum(1), 0) * w,
    "y[m, n] = cumsum(x[m, n] * w[m, n], along=n, reverse=true, reset=keys[n] == 5)": lambda x, w: steps(
        x, w, lambda h, a, b: a * b + (0 if h is None else h), resets=RESETS, reverse=True
    ),
    "y[m, n] = cumprod(x[m, n], along=n) * cumprod(w[m, n], along=n, exclusive=true)": lambda x, w: (
        x.cumprod(1) * before(w.cumprod(1), 1)
    ),
    "y[m, n] = cummax(x[m, n], along=n) * cummin(w[m, n], along=n, reverse=true)": lambda x, w: (
        x.cummax(1).values * w.flip(1).cummin(1).values.flip(1)
    ),
    "y[m, n] = linrec(x[m, n], w[m, n], along=n, init=x[m, 3], reset=keys[n] == 5)": lambda x, w: steps(
        x, w, linear, x[:, 3], RESETS
    ),
    "y[m, n] = linrec(x[m, 0], w[m, n], along=n, reverse=true)": lambda x, w: steps(
        rows(x[:, 0]), w, linear, reverse=True
    ),
    "y[m, n] = second(scan(affine, (x[m, n], w[m, n]), along=n, identity=(1, 0), reset=keys[n] == 5))": lambda x, w: (
        steps(x, w, linear, resets=RESETS)
    ),
    "y[m, n] = scan(logadd, x[m, n] * w[m, n], along=n, identity=-inf)": lambda x, w: (x * w).logcumsumexp(1),
    "forall m in 0..M, k in edges[m]..edges[m + 1] { y[0, k] = linrec(x[m, k], w[m, k], along=k) }\n"
    "y[m in 1..M, n] = y[0, n]": (lambda x, w: bags(x, w, lambda a, b: steps(a, b, linear))),
    "y[m in 0..M, n] = sum(x[m, k] * w[m, n] for k in edges[m]..edges[m + 1])": lambda x, w: (
        rows(torch.stack([x[m, a:b].sum() for m, (a, b) in enumerate(EDGES.unfold(0, 2, 1))])) * w
    ),
    "y[m in 0..M, n] = prod(x[m, k] for k in edges[m]..edges[m + 1]) * w[m, n]": lambda x, w: (
        rows(torch.stack([x[m, a:b].prod() for m, (a, b) in enumerate(EDGES.unfold(0, 2, 1))])) * w
    ),
    "y[m, n] = abs(x[m, n]) + max(x[m, n], w[m, n]) + 3 * min(w[m, n], 1)": lambda x, w: (
        x.abs() + x.maximum(w) + 3 * w.minimum(w.new_ones(()))
    ),
    "y[m, n] = max(x[m, n], w[m, n], x[m, 0])": lambda x, w: torch.stack([x, w, rows(x[:, 0])]).amax(0),
    "y[m, n] = clamp(x[m, n], -1, 1) + clamp(x[m, n], w[m, n], w[m, n] + 1)": lambda x, w: (
        x.clamp(-1, 1) + x.clamp(w, w + 1)
    ),
    "y[m, n] = x[m, n] * detach(x[m, n] * w[m, n]) + with_gradient(round(x[m, n]), w[m, n] ** 3)": lambda x, w: (
        x * (x * w).detach() + x.round().detach() + (w**3 - (w**3).detach())
    ),
    "y[m, n] = f32(x[m, n]) * floor(w[m, n]) + i32(x[m, n]) * w[m, n]": lambda x, w: x * w.floor() + x.int() * w,
}


def kernel(body, backend="reference", dtype="f64"):
    header = f"kernel k(x: {dtype}[M, N], w: {dtype}[M, N], keys: i64[N], edges: i64[M + 1]) -> (y: {dtype}[M, N])"
    return dslc.compile(f"{FUNCTIONS}{header} {{ {body} }}", backend=backend)


def gradients(function, x, w, seed, device="cpu"):
    x, w = (each.to(device).detach().requires_grad_() for each in (x, w))
    y = function(x, w)
    return [each.cpu() for each in (y, *torch.autograd.grad(y, (x, w), seed.to(device), materialize_grads=True))]


def samples():
    """Smooth data, then small integers, among which are ties, zeros and bounds."""
    generator = torch.Generator().manual_seed(0)
    yield torch.randn(3, M, N, dtype=torch.float64, generator=generator)
    yield torch.randint(-1, 3, (3, M, N), generator=generator).double()


def compare(body, backend, device, data):
    ours = kernel(body, backend)
    for x, w, seed in data:
        got = gradients(lambda x, w: ours(x, w, KEYS.to(device), EDGES.to(device)), x, w, seed, device)
        torch.testing.assert_close(got, gradients(CASES[body], x, w, seed), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("body", CASES)
def test_the_reference_gives_pytorchs_gradients(body):
    compare(body, "reference", "cpu", samples())


@pytest.mark.parametrize("body", CASES)
def test_a_backend_gives_pytorchs_gradients(body, device):
    for backend in ["triton", "tilelang"] if device == "cuda" or list(CASES).index(body) % 4 == 0 else ["triton"]:
        compare(body, backend, device, samples())


@pytest.mark.parametrize("body", CASES)
def test_the_printed_kernels_give_them_too(body):
    text = kernel(body, "triton").emit("grad")
    forward, backward = (dslc.compile(text, name=name, backend="reference") for name in ("k_forward", "k_backward"))
    for x, w, seed in samples():
        results = forward(x, w, KEYS, EDGES)
        y, *saved = [results] if isinstance(results, torch.Tensor) else results
        got = [y, *backward(x, w, KEYS, EDGES, *saved, seed)]
        torch.testing.assert_close(got, gradients(CASES[body], x, w, seed), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("body", list(CASES)[:-2])
def test_second_derivatives_match_finite_differences(body):
    ours, (x, w, _) = kernel(body), next(samples())
    inputs = [each.requires_grad_() for each in (x, w)]
    assert torch.autograd.gradgradcheck(lambda x, w: ours(x, w, KEYS, EDGES), inputs, fast_mode=True)


@pytest.mark.parametrize(
    "name", [name for name, row in IN_LANGUAGE.items() if row.typing in (Typing.FLOAT, Typing.NUMERIC)]
)
def test_every_operation_on_floats(name):
    row = IN_LANGUAGE[name]
    operands = ["x[m, n]", "w[m, n]", "x[m, 0]"][: row.arity]
    call = f"{name}({', '.join(operands)})"
    text = f" {row.symbol} ".join([""] * (row.arity == 1) + operands) if row.symbol else call
    others = {"fma": lambda a, b, c: a * b + c, "mod": torch.remainder, "floordiv": lambda a, b: (a / b).floor()}
    function, ours = others.get(name) or getattr(torch, row.torch), kernel(f"y[m, n] = {text}")
    x, w, seed = next(samples()).abs()
    x = x / (1 + x) if name in ("asin", "acos", "erfinv") else x
    got = gradients(lambda x, w: ours(x, w, KEYS, EDGES), x, w, seed)
    torch.testing.assert_close(got, gradients(lambda x, w: function(*[x, w, rows(x[:, 0])][: row.arity]), x, w, seed))


def test_lgamma_far_from_one():
    x = torch.tensor([-30.3, -2.5, -0.01, 1e-8, 0.49, 0.5, 1.46, 9, 1e6], dtype=torch.float64, requires_grad=True)
    ours = dslc.compile("kernel k(x: f64[N]) -> (y: f64[N]) { y[n] = lgamma(x[n]) }")
    torch.testing.assert_close(torch.autograd.grad(ours(x).sum(), x)[0], x.digamma(), rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize(
    "body",
    [
        "y[m, n] = where(x[m, n] > 0, sqrt(x[m, n]), 0)",
        "forall m, n { if x[m, n] > 0 { y[m, n] = sqrt(x[m, n]) } }",
        "root[m, n] = sqrt(x[m, n]); y[m, n] = where(x[m, n] > 0, root[m, n], 0)",
        "y[m, n] = sqrt(x[m, n]); forall m, n { if x[m, n] <= 0 { y[m, n] = 0 } }",
        "y[m, n] = sum(sqrt(x[m, n]) for k in 0..N if k == 0 and x[m, n] > 0)",
        "forall m, n { root = sqrt(x[m, n]); y[m, n] = sum(root for k in 0..N if k == 0 and x[m, n] > k) }",
    ],
)
def test_what_a_choice_leaves_out_gives_exactly_zero(body, backend, device):
    ours, x = kernel(body, backend, "f32"), torch.tensor([-1.0, 0, 4, 0, 1, -math.inf, 16]).expand(M, N)
    got = gradients(lambda x, w: ours(x, w, KEYS.to(device), EDGES.to(device)), x, x, torch.ones(M, N), device)
    assert got[1].tolist() == [[0, 0, 0.25, 0, 0.5, 0, 0.125]] * M


@pytest.mark.parametrize("kept", ["", " if x[m, n] > -9", " if x[m, n] > 9"])
def test_a_nan_seed_passes_a_sum_that_cancels_but_none_that_is_empty(kept):
    source = f"""kernel k(x: f32[M, N], w: f32[M]) -> (y: f32[M, 2]) {{
        s[m] = sum(x[m, n] * w[m] for n{kept})
        y[m, j] = where(j < N, s[m], 0)
    }}"""
    w, seed = torch.ones(1, requires_grad=True), torch.tensor([[math.nan, 1]])
    [found] = torch.autograd.grad(dslc.compile(source, backend="reference")(torch.tensor([[1.0, -1]]), w), w, seed)
    assert found == 0 if "> 9" in kept else found.isnan()


@pytest.mark.parametrize(("value", "length"), [("mean({} for n)", 0), ("sqrt(sum({} for n in 1..N))", 1)])
def test_a_sum_over_an_empty_range_gives_no_gradient(value, length):
    source = f"kernel k(x: f32[N], w: f32[]) -> (y: f32[]) {{ y = {value.format('x[n] * w')} }}"
    w = torch.ones((), requires_grad=True)
    assert torch.autograd.grad(dslc.compile(source, backend="reference")(torch.ones(length), w), w) == (0,)


def test_a_product_of_the_forward_pass_is_not_taken_apart():
    source = "kernel k(x: f32[N], w: f32[], c: f32) -> (y: f32[N]) { y[n] = w * (x[n] * c) }"
    x, w, seed = torch.full([2], 1e30), torch.ones((), requires_grad=True), torch.full([2], 1e10)
    found = torch.autograd.grad(dslc.compile(source, backend="reference")(x, w, 1e-30), w, seed)
    torch.testing.assert_close(found, torch.autograd.grad(w * (x * 1e-30), w, seed))


@pytest.mark.parametrize(
    ("value", "expected"),
    [("x.clamp[m, n + 1]", lambda x: x[:, [1, 2, 2]]), ("x[m, n] * x[0, n]", lambda x: x * x[0])],
)
def test_a_shape_may_be_a_product(value, expected):
    source = f"kernel k(x: f32[2 * M, N]) -> (y: f32[2 * M, N]) {{ y[m, n] = {value} }}"
    ours, x = dslc.compile(source, backend="reference"), torch.arange(12.0).view(4, 3).requires_grad_()
    assert torch.equal(*(torch.autograd.grad(function(x), x, x.detach())[0] for function in (ours, expected)))


def test_of_the_points_that_store_to_one_element_the_last_gets_its_gradient():
    x, w, seed = next(samples())
    y, gradient, _ = gradients(lambda x, w: kernel("y[m, keys[n]] = x[m, n]")(x, w, KEYS, EDGES), x, w, seed)
    stayed = y[:, KEYS] == x
    assert stayed.sum() == M * len(KEYS.unique()) and torch.equal(gradient, seed[:, KEYS] * stayed)


def test_a_narrow_gradient_is_rounded_once(backend, device):
    """In bf16, 256 + 1 is 256."""
    ours = kernel("y[m, n] = x[0, keys[n] * 0] + x[m, n] * 256", backend, "bf16")
    x = torch.ones(M, N, dtype=torch.bfloat16)
    got = gradients(lambda x, w: ours(x, w, KEYS.to(device), EDGES.to(device)), x, x, x, device)
    assert got[1][0, 0] == torch.tensor(256.0 + M * N).bfloat16()


@pytest.mark.parametrize(
    ("body", "message"), [("with_gradient(n, x[m, n])", "takes a float"), ("detach(x[m, n], 1)", "detach")]
)
def test_a_wrong_use_is_refused(body, message):
    with pytest.raises(dslc.CompileError, match=message):
        kernel(f"y[m, n] = {body}")


def test_a_function_of_the_same_name_still_wins():
    ours = dslc.compile(
        "fn detach(v) = v * 2\nkernel k(x: f32[]) -> (with_gradient: f32[]) { with_gradient = detach(x) }"
    )
    x = torch.ones((), requires_grad=True)
    assert torch.autograd.grad(ours(x), x)[0] == 2
