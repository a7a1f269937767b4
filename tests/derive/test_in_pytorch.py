"""Derived gradients among PyTorch's own machinery."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import dslc
from dslc.runtime import runner

NORM = """kernel norm[E, W = E](x: E[..., N], w: W[N] = none, eps: f32 = 0.125) -> (y: E[..., N], top: i64[...]) {
    inv[...] = rsqrt(mean(x[..., n] ** 2 for n) + eps)
    y[..., n] = x[..., n] * inv[...] * where(w is none, 1, w[n])
    top[...] = argmax(x[..., n] for n)
}"""
ADD_INTO = """kernel add_into(inout total: f32[M, N], x: f32[M, N]) -> (squares: f32[M]) {
    total[m, n in 1..N] = total[m, n] * x[m, n]
    squares[m] = sum(total[m, n] ** 2 for n)
}"""


@pytest.fixture
def norm():
    kernel = dslc.compile(NORM)
    return lambda *args: kernel(*args).y


@pytest.fixture
def programs(monkeypatch):
    """The name of each Program that is run, in order."""
    names, run = [], runner.Runner.run
    monkeypatch.setattr(runner.Runner, "run", lambda self, call: names.append(call.program.name) or run(self, call))
    return names


def stock(x, w=None, eps=0.125):
    return functional.rms_norm(x, x.shape[-1:], w, eps)


def add_into(total, x):
    total[:, 1:] = total[:, 1:].clone() * x[:, 1:]
    return total.square().sum(1)


def inputs(*shapes, device="cpu", dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(device, dtype).requires_grad_() for shape in shapes]


def assert_trains_alike(ours, theirs, *args, **tolerances):
    tensors = [each for each in args if isinstance(each, torch.Tensor) and each.requires_grad]
    results = [(y := function(*args), torch.autograd.grad(y.sin().sum(), tensors)) for function in (ours, theirs)]
    torch.testing.assert_close(*results, **tolerances)


@pytest.mark.parametrize("leading", [(), (3,), (2, 3), (2, 0)])
def test_any_leading_dimensions_and_optional_tensors(norm, leading, device):
    x, w = inputs((*leading, 8), 8, device=device)
    assert_trains_alike(norm, stock, x, w)
    assert_trains_alike(norm, stock, x, None, 0.5)


def test_a_wide_weight_gets_a_wide_gradient_under_autocast(norm, device):
    x, w, matrix = inputs((4, 8), 8, (8, 8), device=device)
    with torch.autocast(device, torch.bfloat16):
        theirs = lambda x, w: stock((x @ matrix).float(), w).bfloat16()  # noqa: E731
        assert_trains_alike(lambda x, w: norm(x @ matrix, w), theirs, x, w, rtol=0.02, atol=0.02)


def test_only_what_is_needed_is_saved_and_computed(programs):
    source = "kernel two(x: f32[M, N], b: f32[M, N]) -> (y: f32[M], z: f32[M, N]) {{ {} }}"
    two = dslc.compile(source.format("y[m] = sqrt(sum(x[m, n] ** 2 for n)); z[m, n] = x[m, n] + b[m, n]"))
    (x, b), saved = inputs((4, 8), (4, 8)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.shape) or t.clone(), lambda t: t):
        y = two(x, b).y
    assert saved == [(4, 8), (4,)] and y.grad_fn.name() == "twoBackward"
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], functional.normalize(x))
    assert programs == ["two_forward", "two_backward"]
    assert two(x.detach(), b).z.requires_grad and not dslc.compile(NORM)(x).top.requires_grad


RESIDUAL = """
kernel residual(x: f32[M, N], skip: f32[M, N]) -> (y: f32[M, N], total: f32[M, N]) {
    total[m, n] = x[m, n] + skip[m, n]
    y[m, n] = tanh(total[m, n]) * total[m, n]
}
"""


def test_a_result_that_spares_two_inputs_is_saved_and_equal_gradients_share_a_tensor():
    kernel, given, saved = dslc.compile(RESIDUAL), inputs((4, 8), (4, 8)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.data_ptr()) or t, lambda t: t):
        y, total = kernel(*given)
    assert saved == [total.data_ptr()]
    ours = torch.autograd.grad((y * total).sum(), given)
    expected = torch.autograd.grad((sum(given).tanh() * sum(given) ** 2).sum(), given)
    torch.testing.assert_close(ours, expected)
    assert ours[0].data_ptr() == ours[1].data_ptr()
    wide, given = dslc.compile(RESIDUAL.replace("f32", "f64")), [each.double() for each in inputs((2, 3), (2, 3))]
    assert torch.autograd.gradcheck(wide, given, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(wide, given, check_fwd_over_rev=True)


def test_a_saved_input_that_changed_is_noticed(norm):
    [x] = inputs((4, 8))
    y = norm(copy := x * 1)
    copy.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(norm, reentrant):
    x, w = inputs((4, 8), 8)
    checkpoint(norm, x, w, use_reentrant=reentrant).sin().sum().backward()
    torch.testing.assert_close((x.grad, w.grad), torch.autograd.grad(stock(x, w).sin().sum(), (x, w)))


def test_first_and_second_derivatives_in_both_modes(norm):
    given = inputs((2, 3, 4), 4, dtype=torch.float64)
    assert torch.autograd.gradcheck(norm, given, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(norm, given, check_fwd_over_rev=True)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: torch.func.grad(lambda x, w: f(x, w).sin().sum(), (0, 1)),
        lambda f: torch.vmap(torch.func.grad(lambda x, w: f(x, w).sin().sum(), 1), (0, None)),
        lambda f: torch.func.grad(lambda x, w: torch.vmap(f, (1, None))(x, w).sin().sum()),
        lambda f: lambda x, w: torch.vmap(torch.vmap(f, (None, 0)), (0, None))(x, torch.stack([w, -w])),
        lambda f: lambda x, w: torch.func.jvp(f, (x, w), (x.cos(), w.sin())),
        lambda f: torch.func.jacfwd(f, 1),
        lambda f: torch.func.jacrev(f),
        lambda f: torch.func.hessian(lambda x, w: f(x, w).sin().sum()),
        lambda f: torch.func.functionalize(f),
    ],
)
def test_torch_func(norm, transform, device):
    x, w = (each.detach() for each in inputs((2, 3, 4), 4, device=device))
    torch.testing.assert_close(transform(norm)(x, w), transform(stock)(x, w), rtol=1e-4, atol=1e-4)


def test_vmap_is_one_call(norm, programs):
    torch.vmap(norm)(torch.rand(5, 3, 4), torch.rand(5, 4))
    assert len(programs) == 1


def test_a_tangent_passes_through_the_operator_too():
    kernel, x = dslc.compile(NORM), torch.rand(3, 4)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x.cos())
        torch.testing.assert_close(*(forward_ad.unpack_dual(y).tangent for y in (kernel.op(dual)[0], stock(dual))))


def test_compiled_with_dynamic_sizes_and_floats(norm, device):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")
    compiled = torch.compile(norm, backend=counter, fullgraph=True, dynamic=True)
    for rows, eps in [(3, 0.25), (5, 0.5), (9, 0.75), (11, 1.5)]:
        assert_trains_alike(compiled, stock, *inputs((2, rows, 8 + rows), 8 + rows, device=device), eps)
    assert counter.frame_count <= 2


def test_an_exported_program_trains(norm):
    class Model(torch.nn.Module):
        def forward(self, x, w):
            return norm(x, w)

    shapes = {"x": {0: torch.export.Dim("rows")}, "w": None}
    exported = torch.export.export(Model(), tuple(inputs((4, 8), 8)), dynamic_shapes=shapes)
    assert_trains_alike(exported.module(), stock, *inputs((6, 8), 8))


def test_a_dispatch_mode_sees_both_passes(norm):
    seen = []

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args, kwargs):
            seen.append(function.name())
            return function(*args, **kwargs)

    with Watcher():
        assert_trains_alike(norm, stock, *inputs((4, 8), 8))
    assert [name.rsplit("_", 1)[0] for name in seen if "dslc" in name] == ["dslc::norm_forward", "dslc::norm_backward"]


@pytest.mark.parametrize("compiled", [False, True])
def test_inout_is_an_in_place_operation(compiled, device):
    def around(function):
        def run(total, x):
            whole = torch.cat([total, x], 1)
            return function(whole[:, :8], x)[:, None] + whole

        return run

    torch.compiler.reset()
    ours = around(dslc.compile(ADD_INTO))
    ours = torch.compile(ours, backend="aot_eager", fullgraph=True) if compiled else ours
    assert_trains_alike(ours, around(add_into), *inputs((3, 8), (3, 8), device=device), rtol=1e-4, atol=1e-4)


def test_what_pytorch_refuses_is_refused_before_anything_is_written():
    total, x = inputs((3, 8), (3, 8))
    kept, kernel = total.detach().clone(), dslc.compile(ADD_INTO)
    with pytest.raises(dslc.ArgumentError, match="total: it is written in place"):
        kernel(total[:], x)
    with pytest.raises(dslc.ArgumentError, match="out: it cannot be used"):
        kernel(kept, x, out=torch.empty(3))
    with pytest.raises(dslc.ArgumentError, match="overlaps x"):
        kernel(both := x * 1, both)
    assert torch.equal(total, kept)


def test_a_bad_subscript_is_still_reported():
    pick = dslc.compile("kernel pick(x: f32[N], at: i64[M]) -> (y: f32[M]) { y[m] = x[at[m]] }")
    with pytest.raises(IndexError, match="`x`"):
        pick(torch.ones(3, requires_grad=True), torch.tensor([0, 3]))


@pytest.mark.gpu
def test_a_step_replays_from_a_cuda_graph_and_shows_in_the_profiler(norm):
    step = torch.cuda.make_graphed_callables(norm, tuple(inputs((64, 256), 256, device="cuda")))
    x, w = inputs((64, 256), 256, device="cuda")
    assert_trains_alike(step, stock, x * 2, w, rtol=1e-4, atol=1e-4)
    with torch.profiler.profile() as profile:
        norm(x, w).sum().backward()
        torch.cuda.synchronize()
    assert "normBackward" in {event.name for event in profile.events()}
