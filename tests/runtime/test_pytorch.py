"""A kernel among PyTorch's own machinery."""

import contextlib
import copy
import inspect
import io
import pickle

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch._functorch.aot_autograd import make_boxed_func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

import dslc

GATE = """# Multiplies the halves of each row.
kernel gate[Out = f32](x: f32[..., 2 * N], bias: f32[N] = none, gain: f32 = 1) -> (y: Out[..., N]) {
    if bias is none {
        y[..., n in 0..N] = x[..., n] * x[..., N + n] * gain
    } else {
        y[..., n in 0..N] = x[..., n] * x[..., N + n] * gain + bias[n]
    }
}"""
ADD_INTO = """kernel add_into(inout total: f32[M, N], x: f32[M, N]) -> (top: f32[M], at: i64[M]) {
    total[m, n] = total[m, n] + x[m, n]
    top[m] = max(total[m, n] for n)
    at[m] = argmax(total[m, n] for n)
}"""
CLEAR = "kernel clear(inout x: f32[N], lambda: i64, on: bool = true) { if on { x[i] = lambda } }"
IOTA = "kernel iota() -> (y: i64[N]) { y[i] = i }"


def halves_product(x):
    return torch.mul(*x.chunk(2, -1))


def test_opcheck(device):
    x = torch.rand(3, 8, device=device)
    torch.library.opcheck(dslc.compile(GATE).op, (x, x[0, :4].clone(), 2.0, torch.float16))
    torch.library.opcheck(dslc.compile(ADD_INTO).op, (x.clone(), x))
    torch.library.opcheck(dslc.compile(CLEAR).op, (x[0].clone(), 3))


def test_one_dynamic_graph_serves_every_shape(device):
    gate, add_into, iota = map(dslc.compile, (GATE, ADD_INTO, IOTA))

    def step(x, total):
        found = add_into(total, gate(x, gain=2.0, Out=torch.float32))
        return found.top + found.at + iota(N=x.shape[0], device=x.device)

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend=counter)
    for rows, width in [(3, 4), (5, 7), (9, 6)]:
        x, total = torch.rand(rows, 2 * width, device=device), torch.rand(rows, width, device=device)
        expected = total + halves_product(x) * 2
        result = compiled(x, total)
        assert torch.equal(total, expected)
        assert torch.equal(result, expected.amax(1) + expected.argmax(1) + torch.arange(rows, device=device))
    assert counter.frame_count == 1


def test_compiled_calls_write_to_out_and_to_views(device):
    gate, clear = dslc.compile(GATE), dslc.compile(CLEAR)

    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(x, out):
        gate(x, out=out)
        clear(x[0], lambda_=7)

    x, out = torch.rand(2, 4, device=device), torch.empty(2, 2, dtype=torch.float64, device=device)
    expected = halves_product(x).double()
    step(x, out)
    assert torch.equal(out, expected)
    assert x.eq(7).sum(1).tolist() == [4, 0]


def compiled_afresh(function, backend="aot_eager", **options):
    torch._dynamo.reset()
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def count_compiles(function):
    """The function compiled, and a list that grows with each graph that is finished."""
    graphs = []

    def keep(graph, _):
        graphs.append(graph)
        return make_boxed_func(graph)

    return compiled_afresh(function, aot_autograd(fw_compiler=keep)), graphs


@pytest.mark.parametrize("shape", ["S", "2 * S + 1"])
def test_sizes_that_only_out_gives_bind_when_compiled(shape, device):
    count = dslc.compile(f"kernel count(p: i64[N]) -> (h: i64[{shape}]) {{ h[p[i]] += 1 }}")
    counter = CompileCounterWithBackend("aot_eager")
    compiled = compiled_afresh(lambda p, out: count(p, out=out), counter, dynamic=True)
    p = torch.tensor([0, 2, 2, 4], device=device)
    for size in (7, 9):
        out = torch.full((size,), -1, device=device)
        compiled(p, out)
        assert torch.equal(out, torch.bincount(p, minlength=size))
    assert counter.frame_count == 1


@pytest.mark.parametrize(
    ("pick", "message"),
    [
        (lambda t: (t[:4], t[4:8], t[4:8]), "a: .* overlaps b"),
        (lambda t: (t[:4], t[4:8], t[7:11]), "a: .* overlaps b"),
        (lambda t: (t[:4], t[4:8], t[:4]), "b: .* overlaps x"),
        (lambda t: (t[:4], t[4:5].expand(4), t[8:]), "a: .* overlaps itself"),
        (lambda t: (t[:4], t[4:8], t[8:]), None),
    ],
)
def test_written_tensors_must_not_overlap_when_traced(pick, message, device):
    fill = dslc.compile("kernel fill(inout x: f32[N]) -> (a: f32[N], b: f32[N]) { x[i] = 1; a[i] = 2; b[i] = 3 }")

    def step(memory):
        x, *outs = pick(memory)
        fill(x, out=outs)

    for run in (compiled_afresh(step), make_fx(step)):
        memory = torch.zeros(12, device=device)
        with pytest.raises(Exception, match=message) if message else contextlib.nullcontext():
            run(memory)
        assert memory.tolist() == ([0] * 12 if message else [1] * 4 + [2] * 4 + [3] * 4)


@pytest.mark.parametrize("dtype", ["f64", "E"])
def test_a_float_that_changes_stops_recompiling(dtype, device):
    scale = dslc.compile(f"""kernel scale[E = f64](x: E[N], gain: {dtype}, bias: f64 = 0, idle: f32 = 1) -> (y: E[S]) {{
        y[i in 0..S] = x[0] * gain + bias
    }}""")
    compiled, graphs = count_compiles(lambda x, gain, out: scale(x, gain, bias=2, out=out))
    x, out = torch.ones(1, dtype=torch.float64, device=device), torch.empty(3, dtype=torch.float64, device=device)
    for gain in (0.1, 0.2, 0.3, -1e300, 0.7):
        assert compiled(x, gain, out).tolist() == [gain + 2] * 3
    assert len(graphs) == 2  # as for PyTorch's own operators: one for the first value, and one for any


def test_a_float_that_gives_a_size_is_fixed_in_each_graph(device):
    spread = dslc.compile("kernel spread(x: f32[N], s: f32) -> (y: f32[i64(s * 4)]) { y[i] = x[0] }")
    compiled = compiled_afresh(lambda x, s: spread(x, s))
    assert [len(compiled(torch.ones(2, device=device), s)) for s in (0.5, 1.0, 1.5)] == [2, 4, 6]


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor_never_keeps_an_old_float(mode):
    gate, x = dslc.compile(GATE), torch.rand(3, 8, device="cuda")
    compiled = compiled_afresh(lambda x, gain: gate(x + 1, gain=gain) + 1, "inductor", mode=mode)
    for gain in range(1, 13):
        torch.testing.assert_close(compiled(x, gain / 4), halves_product(x + 1) * (gain / 4) + 1)


class Gated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = dslc.compile(GATE)
        self.bias = torch.nn.Parameter(torch.rand(4), requires_grad=False)

    def forward(self, x):
        return self.gate(x, self.bias)


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_a_dynamic_batch(strict, device):
    model = Gated().to(device)
    shapes = {"x": {0: torch.export.Dim("batch")}}
    exported = torch.export.export(model, (torch.rand(3, 8, device=device),), dynamic_shapes=shapes, strict=strict)
    torch.export.save(exported, saved := io.BytesIO())
    x = torch.rand(6, 8, device=device)
    assert torch.equal(torch.export.load(saved).module()(x), halves_product(x) + model.bias)


def test_tracing_real_tensors_records_the_operator(device):
    gate = dslc.compile(GATE)
    traced = make_fx(lambda x: gate(x))(torch.rand(2, 4, device=device))
    x = torch.rand(2, 4, device=device)
    assert torch.equal(traced(x), halves_product(x))


def test_dispatch_modes_see_the_operator_unless_they_are_switched_off():
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    gate, x, seen = dslc.compile(GATE), torch.rand(4), []
    with Watch():
        watched = gate(x)
        with no_dispatch():
            unwatched = gate(x)
    assert seen == [gate.op]
    assert torch.equal(watched, unwatched)


def test_meta_tensors_are_checked_and_give_shapes(backend):
    gate = dslc.compile(GATE, backend=backend)
    y = gate(torch.empty(2, 3, 8, device="meta"), Out=torch.bfloat16)
    assert (y.shape, y.dtype, y.is_meta) == ((2, 3, 4), torch.bfloat16, True)
    with pytest.raises(dslc.ArgumentError):
        gate(torch.empty(7, device="meta"))


@pytest.mark.parametrize("name", ["reference", "triton"])
def test_writes_bump_versions_and_work_in_inference_mode(name, device):
    clear, x = dslc.compile(CLEAR, backend=name), torch.ones(4, device=device)
    product = (torch.ones(4, device=device, requires_grad=True) * x).sum()
    clear(x, 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()
    with torch.inference_mode():
        clear(fresh := torch.ones(4, device=device), 3)
    assert fresh.tolist() == [3] * 4


def test_a_function_may_bring_its_own_derivatives(device):
    gate, x = dslc.compile(GATE), torch.rand(4, device=device)

    class Gate(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_forward(x)
            return gate(x)

        @staticmethod
        def jvp(ctx, tangent):
            x = ctx.saved_tensors[0].detach()
            return gate(torch.cat([x[:2], tangent[2:]])) + gate(torch.cat([tangent[:2], x[2:]]))

    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.rand_like(x))
        got, wanted = (forward_ad.unpack_dual(y).tangent for y in (Gate.apply(dual), halves_product(dual)))
    torch.testing.assert_close(got, wanted)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_jit_trace_records_the_operator(device):
    gate, x = dslc.compile(GATE), torch.rand(3, 4, device=device)
    traced = torch.jit.trace(lambda x: gate(x) + 1, (x[:1],))
    assert torch.equal(traced(x), halves_product(x) + 1)
    traced = torch.jit.trace(lambda x, out: gate(x, out=out), (x + 1, torch.empty(3, 2, device=device)))
    assert torch.equal(traced(x, torch.empty(3, 2, device=device)), halves_product(x))


def test_pickling_and_copying_keep_the_options():
    gate, x = dslc.compile(GATE, backend="reference", fast_math=True), torch.rand(4)
    gate(x)
    for twin in (pickle.loads(pickle.dumps(gate)), copy.deepcopy(gate)):
        assert repr(twin) == repr(gate)
        assert twin.op is gate.op
        assert torch.equal(twin(x), halves_product(x))


def test_several_outputs_can_be_pickled():
    ends = dslc.compile("kernel ends(x: f32[N]) -> (first: f32[], last: f32[]) { first = x[0]; last = x[N - 1] }")
    result = ends(torch.arange(4.0))
    restored = pickle.loads(pickle.dumps(result))
    assert (type(restored), restored.first.item(), restored.last.item()) == (type(result), 0, 3)


def test_a_kernel_describes_itself():
    gate = dslc.compile(GATE, fast_math=True)
    parameters = inspect.signature(gate).parameters
    assert list(parameters) == ["x", "bias", "gain", "Out", "N", "out"]
    assert (parameters["bias"].default, parameters["gain"].default) == (None, 1)
    assert parameters["Out"].kind is inspect.Parameter.KEYWORD_ONLY
    assert (gate.__name__, gate.__doc__) == ("gate", "Multiplies the halves of each row.")
    assert "gate[Out = f32](x: f32[..., 2 * N]" in repr(gate)
    assert repr(gate).endswith("backend='auto', fast_math=True>")
    assert list(inspect.signature(dslc.compile(CLEAR)).parameters) == ["x", "lambda_", "on", "N"]


def test_a_kernel_with_more_arguments_than_an_operator_takes_still_runs():
    names = [f"x{number}" for number in range(70)]
    parameters, total = ", ".join(f"{name}: f32[N]" for name in names), " + ".join(f"{name}[i]" for name in names)
    kernel = dslc.compile(f"kernel many({parameters}) -> (y: f32[N]) {{ y[i] = {total} }}")
    assert kernel(*[torch.ones(2)] * 70).tolist() == [70, 70]
    with pytest.raises(dslc.Error, match="at most 64"):
        _ = kernel.op
